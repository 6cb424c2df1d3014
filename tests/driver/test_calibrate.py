import json
import math
import os
import select
import subprocess
import time
from contextlib import closing, nullcontext
from pathlib import Path

import numpy as np
import pytest

from servo_rl.bench.file import load_bench
from servo_rl.driver import scan
from servo_rl.driver.calibrate import Sweep
from servo_rl.driver.mock import MockBackend
from servo_rl.emulator.pty import serving
from servo_rl.errors import SetupError
from servo_rl.event_bus import EventBus
from servo_rl.servos.registers import Reg
from tests.commands import SERVO_RL, invoke, needs_any_baud
from tests.emulated import fresh

FAMILIES = ["XL330-M288", "XL-320", "AX-12A", "MX-64", "STS3215"]
RANGE = "--range-deg -60 60"
ANOTHER_SERVO = '[[servo]]\nid = {}\nmodel = "XL330-M288"\nrange_deg = [-60, 60]\n'
USERS_FILE = """\
# My desk rig
baud = 57600  # as it came

[[servo]]
name = "shoulder"  # the big one
id = 1
model = "XL330-M288"
zero = 2000  # by eye
range_deg = [-30, 30]
twin = "shoulder.twin.json"

[servo.load]
mass_kg = 0.05  # two bolts
length_m = 0.1

# Gently!
[limits]
max_effort = 0.3
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bench.toml"


@pytest.fixture
def calibrate(path, monkeypatch):
    """The command, on an emulated bus's own clock."""

    def run(bus, arguments=RANGE):
        monkeypatch.setattr(
            scan, "open_line", lambda port: nullcontext(scan.OpenPort(port, bus.open_serial(57600), bus))
        )
        result = invoke("calibrate", "--port", "emulated", "--out", path, *arguments.split())
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run


def angle_that_the_driver_reads_deg(path, bus):
    with closing(MockBackend(load_bench(path), "position", EventBus(), bus)) as backend:
        return math.degrees(backend.reset().angle_rad.item())


@pytest.mark.parametrize("name", FAMILIES)
def test_the_present_position_becomes_zero_and_nothing_is_written_to_the_servo(calibrate, path, name):
    bus = fresh(name, ids=[42], at_deg=25)
    result = calibrate(bus, f"{RANGE} --json")
    assert json.loads(result.stdout)["bench"] == str(path)
    assert bus.servos[0].writes == 0
    bench = load_bench(path)
    (joint,) = bench.joints
    assert (bench.port, bench.baud, joint.id, joint.model.name) == ("emulated", bus.servos[0].baud, 42, name)
    assert np.degrees([joint.low_rad, joint.high_rad]) == pytest.approx([-60, 60])
    bus.place(math.radians(35))
    assert angle_that_the_driver_reads_deg(path, bus) == pytest.approx(10, abs=0.6)


@pytest.mark.parametrize(
    ("name", "history", "turns"),
    [
        ("XL330-M288", "", -2),
        ("XL330-M288", "inherit.homing_offset=700, inherit.drive_mode=1", 0),
        ("XL330-M288", "inherit.operating_mode=4, inherit.homing_offset=-90000, inherit.startup_configuration=1", 0),
        ("STS3215", "inherit.homing_offset=-900", 1),
        ("STS3215", "inherit.phase=28", -1),
    ],
)
def test_a_pose_reads_the_same_after_a_power_cycle_whatever_the_servos_history(calibrate, path, name, history, turns):
    bus = fresh(name, at_deg=25 + 360 * turns)
    bus.inject(history)
    assert calibrate(bus, f"{RANGE} --reverse").exit_code == 0
    bus.place(math.radians(45))
    bus.inject("brownout")
    assert angle_that_the_driver_reads_deg(path, bus) == pytest.approx(-20, abs=0.6)


@pytest.mark.parametrize(
    ("bus", "arguments", "advice"),
    [
        ({"name": "MX-64", "at_deg": 150}, f"{RANGE} --set-id 9", "rollover"),
        ({"name": "AX-12A", "at_deg": -100}, RANGE, "rollover"),
        ({}, "--range-deg 60 -60", "lower end first"),
        ({}, "--range-deg 0 0", "span"),
        ({}, "--range-deg -inf 60", "finite"),
        ({}, "--range-deg nan 60", "finite"),
        ({}, "", "needs a terminal"),
        ({}, f"{RANGE} --continuous", "one of"),
        ({"name": "STS3215"}, "--continuous", "position control only"),
        ({}, f"{RANGE} --id 2", "from: 1 (XL330-M288"),
        ({"ids": [1, 2]}, RANGE, "several servos"),
        ({"ids": [1, 2]}, f"{RANGE} --id 1 --set-id 2", "already has id 2"),
        ({}, f"{RANGE} --set-id 253", "Use 0 to 252"),
        ({}, f"{RANGE} --set-baud 0", "Choose from"),
        ({}, f"{RANGE} --set-return-delay-us 600", "Use 0 to 508"),
    ],
)
def test_a_refusal_gives_advice_and_writes_nothing(calibrate, path, bus, arguments, advice):
    bus = fresh(**bus)
    result = calibrate(bus, arguments)
    assert (result.exit_code, path.exists(), bus.servos[0].writes) == (2, False, 0)
    assert advice in result.stderr


@pytest.mark.parametrize("name", FAMILIES)
def test_a_new_id_baud_rate_and_return_delay_survive_a_power_cycle(calibrate, path, name):
    bus = fresh(name)
    bus.inject("inherit.torque_enable=1")
    assert calibrate(bus, f"{RANGE} --set-id 7 --set-baud 115200 --set-return-delay-us 20").exit_code == 0
    (servo,), bench = bus.servos, load_bench(path)
    assert not servo.torque_on
    bus.inject("brownout")
    assert (servo.id, servo.baud, servo[Reg.RETURN_DELAY_TIME]) == (7, 115_200, 10)
    assert (bench.joints[0].id, bench.baud) == (7, 115_200)


def test_a_continuous_joint_and_a_measured_supply(calibrate, path):
    bus = fresh("XL430-W250")
    bus.inject("supply=9")
    calibrate(bus, "--continuous --name pivot")
    (joint,) = load_bench(path).joints
    assert (joint.name, joint.continuous, joint.supply_v) == ("pivot", True, 9)


def test_a_supply_beyond_the_rating_is_named(calibrate):
    bus = fresh()
    bus.inject("supply=6.8")
    assert "rated for 3.7 to 6.0 V" in calibrate(bus).stdout


@pytest.mark.parametrize("saved", [USERS_FILE, "\ufeff" + USERS_FILE.replace("\n", "\r\n")], ids=["plain", "notepad"])
def test_a_second_servo_is_added_and_every_line_of_the_file_is_kept(calibrate, path, saved):
    path.write_bytes(saved.encode())
    assert calibrate(fresh(), f"{RANGE} --set-id 2 --name elbow").exit_code == 0
    assert [(joint.name, joint.id) for joint in load_bench(path, twins=False).joints] == [("shoulder", 1), ("elbow", 2)]
    assert set(saved.lstrip("\ufeff").splitlines(True)) <= set(path.read_bytes().decode().splitlines(True))


@pytest.mark.parametrize(
    ("text", "bus", "advice"),
    [
        (USERS_FILE, {}, "--overwrite"),
        (USERS_FILE, {"ids": [2], "baud": 1_000_000}, "--set-baud 57600"),
        ("My notes, not a bench.", {}, "left as it is"),
        (USERS_FILE + "".join(map(ANOTHER_SERVO.format, range(2, 13))), {"ids": [13]}, "1 to 12"),
    ],
)
def test_a_file_is_never_overwritten_unasked(calibrate, path, text, bus, advice):
    path.write_text(text)
    result = calibrate(fresh(**bus))
    assert (result.exit_code, path.read_text()) == (2, text)
    assert advice in result.stderr


@pytest.mark.parametrize(("zero", "keeps_twin"), [(2001, True), (2300, False)])
def test_overwriting_changes_only_the_mounting_and_drops_a_twin_that_no_longer_fits(calibrate, path, zero, keeps_twin):
    path.write_text(USERS_FILE)
    assert calibrate(fresh(at_deg=(zero - 2048) * 360 / 4096), f"{RANGE} --overwrite").exit_code == 0
    text = path.read_text()
    assert f"zero = {zero}  # by eye" in text
    assert ("twin" in text) == keeps_twin
    assert {line for line in USERS_FILE.splitlines() if not line.startswith(("zero", "range", "twin"))} <= set(
        text.splitlines()
    )


def swept(zero, *stops_deg):
    """The first stop is on the positive side."""
    sweep = Sweep(zero, math.tau / 4096)
    for index, (start_deg, end_deg) in enumerate(zip((0, *stops_deg), stops_deg, strict=False)):
        for angle_deg in np.linspace(start_deg, end_deg, 50):
            sweep.add(round(zero + angle_deg * 4096 / 360) % 4096)
        if index == 0:
            sweep.face_positive()
    return sweep.mounting()


def test_a_sweep_gives_a_range_with_a_margin_in_the_users_direction():
    assert swept(2048, 20, 80.5, -40.5) == (2048, 1, (-35, 75))
    assert swept(2048, -20, 80.5, -40.5) == (2048, -1, (-75, 35))
    assert swept(2048, 20, 400) == (2048, 1, None)


def test_a_sweep_through_the_rollover_is_not_mistaken_for_a_wide_range():
    assert swept(50, 20, 30.5, -30.5).range_deg == (-25, 25)


@pytest.mark.parametrize(("stops_deg", "advice"), [((0,), "Turn it further"), ((8, -8), "moved only 16°")])
def test_a_sweep_with_no_travel_is_refused(stops_deg, advice):
    with pytest.raises(SetupError, match=advice):
        swept(2048, *stops_deg)


@needs_any_baud
def test_the_guide_in_a_terminal(path):
    bus, (ours, theirs) = fresh(), os.openpty()
    bus.inject("inherit.torque_enable=1")

    def wait_for(words):
        shown, deadline_s = "", time.monotonic() + 60
        while words not in shown:
            assert time.monotonic() < deadline_s, shown
            shown += os.read(ours, 4096).decode(errors="replace") if select.select([ours], [], [], 0.1)[0] else ""

    def answer(question, text=""):
        wait_for(question)
        os.write(ours, f"{text}\n".encode())

    def turn_to(angle_deg):
        bus.place(math.radians(angle_deg))

    command = [*SERVO_RL, "calibrate", "--id", "1", "--json"]
    with serving(bus) as port:
        streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
        child = subprocess.Popen([*command, "--port", port, "--out", path], **streams, start_new_session=True)
        try:
            for question, text in [("A name", "wrist"), ("Change its id", "y"), ("Id (", "4"), ("Baud rate (", "")]:
                answer(question, text)
            answer("Return delay")
            answer("Hold the load")
            answer("count 2048")
            answer("+0.0 deg")  # without having moved it
            answer("Try again", "y")
            assert not bus.servos[0].torque_on
            turn_to(22.5)
            answer("count 2304")
            wait_for("+0.0 deg")
            turn_to(0)
            answer("-22.5 deg")
            wait_for("+22.5 deg")
            turn_to(-45)
            wait_for("+67.5 deg")
            turn_to(56.25)
            answer("-33.8 deg")
            wait_for("Next:")
            printed, _ = child.communicate(timeout=60)
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)
    bench = load_bench(json.loads(printed)["bench"])
    (joint,) = bench.joints
    assert (joint.name, joint.id, joint.zero, joint.direction, bench.baud) == ("wrist", 4, 2304, -1, 1_000_000)
    assert np.degrees([joint.low_rad, joint.high_rad]) == pytest.approx([-28, 62])
    assert (bus.servos[0].id, bus.servos[0].baud) == (4, 1_000_000)


@pytest.mark.parametrize(
    "example", sorted((Path(__file__).parents[2] / "hardware").glob("*.toml")), ids=lambda p: p.name
)
def test_each_example_bench_arms_on_the_mock(example):
    with closing(MockBackend(load_bench(example), "position", EventBus())) as backend:
        backend.reset()
        assert all(servo.torque_on for servo in backend.bus.servos)

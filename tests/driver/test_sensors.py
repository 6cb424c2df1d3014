import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

from servo_rl.bench.file import load_bench
from servo_rl.driver.mock import MockBackend
from servo_rl.emulator import REALISTIC, EmulatedBus, emulated_reading
from servo_rl.errors import SafetyStop, SetupError
from servo_rl.event_bus import EventBus
from tests.driver.rigs import armed, constant, drive, mock, torque_on
from tests.sensor_rigs import beam_file, pendulum_file


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    """Its sensor's count rolls over 4° from where it hangs."""
    return load_bench(pendulum_file(tmp_path_factory.mktemp("pendulum"), "zero = 45\nscale = -0.087890625"))


@pytest.fixture(scope="module")
def beam(tmp_path_factory):
    return load_bench(beam_file(tmp_path_factory.mktemp("beam")))


def swaying(size):
    return lambda time_s: size * math.sin(5 * time_s)


def test_a_reading_follows_the_pendulum_through_whole_turns(pendulum):
    backend = armed(pendulum, imperfections=REALISTIC)
    backend.bus.extra_torque_nm = lambda _angles, speeds, _time_s: [0.0, 0.02 - 0.002 * speeds[1]]
    reading = drive(backend, constant(0.0), 3.0)
    assert backend.bus.pose[1] > 3 * math.tau
    assert reading.passive.position[0, 0] == pytest.approx(backend.bus.pose[1], abs=0.25)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("sensor-silent", "silent sensor"),
        ("sensor-unplug", "silent sensor"),
        ("sensor-jump", "sensor jump"),
        ("sensor-freeze", "frozen sensor"),
    ],
)
@pytest.mark.parametrize("rig", ["pendulum", "beam"])
def test_a_fault_stops_the_run_by_name(request, rig, fault, cause):
    bench = request.getfixturevalue(rig)
    backend = armed(bench, imperfections=REALISTIC)
    drive(backend, swaying(0.05), 1.0)
    backend.bus.inject(fault)
    with pytest.raises(SafetyStop, match=repr(bench.sensors[0].name)) as stop:
        drive(backend, swaying(0.35), 2.5 if "frozen" in cause else 0.6)
    assert stop.value.cause == cause
    assert not torque_on(backend.bus)


@pytest.mark.parametrize(("rig", "angle_rad"), [("pendulum", 0.0), ("beam", 0.0), ("beam", 0.3)])
def test_a_joint_that_really_rests_stops_nothing_though_its_sensor_has_no_noise(request, rig, angle_rad):
    bench = request.getfixturevalue(rig)
    backend = armed(bench, passives=[bench.sensors[0].known._replace(noise_rad=0.0)])
    settled = drive(backend, constant(angle_rad), 3.0).passive.position
    assert drive(backend, constant(angle_rad), 10.0).passive.position == settled


def test_garbled_lines_do_not_reach_the_reading(pendulum):
    backend = armed(pendulum, faults="sensor-garble=0.1")
    for step in range(250):
        reading = backend.step(np.array([[swaying(0.2)(step / 25)]]))
        assert reading.passive.position[0, 0] == pytest.approx(backend.bus.pose[1], abs=0.15)


def test_a_sensor_whose_zero_is_wrong_is_refused_before_torque_goes_on(pendulum):
    wrong = replace(pendulum, sensors=(replace(pendulum.sensors[0], zero=500),))
    backend = MockBackend(wrong, "position", EventBus(), EmulatedBus.from_bench(pendulum))
    with pytest.raises(SetupError, match="its zero is wrong"):
        backend.reset()
    assert backend.torque_s < 0.5


def test_a_sensor_that_is_not_needed_may_be_unplugged(pendulum):
    backend = armed(pendulum.needing(()), faults="sensor-unplug")
    assert drive(backend, constant(0.5), 2.0).angle_rad[0, 0] == pytest.approx(0.55, abs=0.05)


def test_two_sensors_share_one_board(tmp_path):
    path = pendulum_file(tmp_path, 'port = "board"\ncolumn = 3\n[[sensor]]\njoint = "second"\nport = "board"')
    second = '<body pos="-0.08 0 0"><joint name="second" axis="1 0 0"/><geom size="0.01" pos="0 0 -0.1"/></body>'
    (tmp_path / "rig.xml").write_text((tmp_path / "rig.xml").read_text().replace("</body>", f"</body>{second}", 1))
    reading = mock(load_bench(path)).reset(np.array([[0.0, 0.3, -0.7]]))
    assert reading.passive.position[0] == pytest.approx([0.3, -0.7], abs=0.01)


@pytest.mark.parametrize(
    ("failure", "words"),
    [(lambda: 1 / 0, "raised ZeroDivisionError"), (lambda: None, "None"), (lambda: math.nan, "nan")],
)
def test_a_function_may_fail_now_and_then_but_not_for_long(beam, failure, words):
    calls, broken = itertools.count(), []
    backend = armed(beam.with_functions({"ball": lambda: failure() if broken or next(calls) % 3 == 0 else 200}))
    drive(backend, constant(0.0), 2.0)
    broken.append(True)
    with pytest.raises(SafetyStop, match=words) as stop:
        drive(backend, constant(0.0), 0.6)
    assert stop.value.cause == "silent sensor"


def test_a_function_stands_in_for_the_port(beam):
    backend = armed(beam.with_functions({"ball": lambda: emulated_reading("ball") + 30}))
    assert backend.reset(np.array([[0.0, 0.05]])).passive.position[0, 0] == pytest.approx(0.08, abs=0.003)


def test_a_beam_that_its_ball_would_tip_out_of_range_needs_a_support(tmp_path):
    path = beam_file(tmp_path, ball_kg=0.06)
    path.write_text(path.read_text().replace("supported = true", ""))
    with pytest.raises(SetupError, match="would fall"):
        mock(load_bench(path)).reset()

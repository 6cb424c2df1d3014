"""`calibrate` for a whole arm, on the emulated bus's own clock."""

import json
import tomllib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from servo_rl.bench.effort import lifting_efforts
from servo_rl.bench.file import load_bench, parse_bench
from servo_rl.bench.lerobot import write_lerobot
from servo_rl.driver import scan
from servo_rl.driver.arm_writer import ArmDraft
from servo_rl.driver.mock import MockBackend
from servo_rl.emulator import REALISTIC, EmulatedBus
from servo_rl.emulator.lerobot import lerobot_calibration
from servo_rl.errors import SetupError
from servo_rl.event_bus import EventBus
from servo_rl.servos.registers import Reg
from servo_rl.ui import arm_guide
from tests.commands import invoke
from tests.emulated_arm import JOINTS, emulated_so101, so101, so101_keys
from tests.table_sweeps import Hand, sweep

FOLDED_DEG = [4, -99, 90, 65, -20, -9]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "arm.toml"


@pytest.fixture
def calibrate(path, monkeypatch):
    def run(bus, *arguments, entries=None):
        line = scan.OpenPort("emulated", bus.open_serial(57600), bus)
        monkeypatch.setattr(scan, "open_line", lambda _: nullcontext(line))
        if "--touch" in arguments:
            return invoke("calibrate", "--bench", path, *arguments)
        file = path.with_suffix(".json")
        file.write_text(json.dumps(entries or lerobot_entries()))
        arm = () if "--urdf" in arguments else ("--robot", "so101")
        return invoke("calibrate", "--port", "emulated", *arm, "--from-lerobot", file, "--out", path, *arguments)

    return run


def lerobot_entries(bench=None):
    return {name: entry.model_dump() for name, entry in lerobot_calibration(bench or so101()).items()}


def folded(bench=None, pose_deg=FOLDED_DEG, **truth):
    return EmulatedBus.from_bench(bench or so101(), start_rad=np.radians(pose_deg), **truth)


def refused(result, path, *words):
    assert (result.exit_code, path.exists()) == (2, False), result.output
    assert all(each in result.stderr for each in words), result.stderr


def zero_errors_deg(found, true):
    counts = np.array([[joint.zero for joint in bench.joints] for bench in (found, true)])
    return ((counts[0] - counts[1] + 2048) % 4096 - 2048) * 360 / 4096


@pytest.mark.parametrize("seed", range(4))
def test_lerobots_file_gives_the_zeros_and_nothing_is_written_to_a_servo(calibrate, path, seed):
    true = so101(seed, supply_v=12)
    bus = folded(true, imperfections=REALISTIC, seed=seed)
    result = calibrate(bus, "--json", entries=lerobot_entries(true))
    assert [servo["name"] for servo in json.loads(result.stdout)["servos"]] == list(JOINTS), result.stderr
    assert not any(servo.writes for servo in bus.servos)
    bench = load_bench(path)
    assert zero_errors_deg(bench, true) == pytest.approx(0, abs=0.2)
    assert np.degrees(bench.resting_rad) == pytest.approx(np.degrees(bus.angle_rad), abs=0.5)
    assert np.degrees(bench.ranges_rad) == pytest.approx(np.degrees(true.ranges_rad), abs=0.9)
    assert bench.held.tolist() == [False] * 5 + [True] and (bench.table_m, bench.touched) == (0, False)
    assert MockBackend(bench, "position", EventBus(), bus).reset().angle_rad[0] == pytest.approx(
        bus.angle_rad, abs=0.01
    )


def test_the_arithmetic_on_a_file_like_a_real_arms(calibrate, path):
    """Its shoulder folds beyond the description's limit, and its gripper opens wider."""
    rows = [
        (1600, 750, 3170),
        (-1150, 820, 3250),
        (1120, 840, 3070),
        (1800, 850, 3190),
        (450, 0, 4095),
        (-2000, 2030, 3480),
    ]
    keys, bus = ("homing_offset", "range_min", "range_max"), emulated_so101()
    entries = {
        name: {"id": at + 1, "drive_mode": 0, **dict(zip(keys, rows[at], strict=True))}
        for at, name in enumerate(JOINTS)
    }
    for servo, (offset, *_), reported in zip(bus.servos, rows, [2000, 825, 3060, 2800, 2047, 2035], strict=True):
        servo.set(Reg.HOMING_OFFSET, offset)
        servo.encoder.zero += reported - servo.sense()[Reg.PRESENT_POSITION]
    assert calibrate(bus, entries=entries).exit_code == 0
    servos = tomllib.loads(path.read_text())["servo"]
    assert [servo["zero"] for servo in servos] == [3560, 885, 3075, 3820, 2498, 144]
    assert [servo["rest_deg"] for servo in servos] == [3.5, -106.3, 97.1, 68.6, -0.1, -9.6]
    assert [servo["range_deg"] for servo in servos[:3]] == [[-106.3, 106.3], [-104.3, 100], [-96.8, 96.8]]
    assert servos[5]["range_deg"] == [-10, 100]


@pytest.mark.parametrize(("model", "supply_v"), [("STS3215", 5.0), ("STS3215-12V", 12.0)])
def test_effort_limits_follow_the_supply_and_the_load(calibrate, path, model, supply_v):
    assert calibrate(folded(so101(model=model, supply_v=supply_v))).exit_code == 0
    bench = load_bench(path)
    assert {(joint.model.name, joint.supply_v) for joint in bench.joints} == {(model, supply_v)}
    pan, lift, elbow, wrist, _, gripper = bench.max_effort
    assert lift >= elbow > wrist >= pan > gripper == 0.25
    if supply_v == 5:
        assert lift == 1
    else:
        assert (lifting_efforts(bench, 0.1) + 0.3 < bench.max_effort)[:5].all() and lift < 1


def test_dynamixels_of_mixed_models_and_supplies(calibrate, path):
    keys, entries = so101_keys(model="XL330-M288"), lerobot_entries()
    for servo in keys["servo"][:2]:
        servo["model"] = "XL430-W250"
    true = parse_bench(keys)
    bus = folded(true)
    for servo, entry in zip(bus.servos, entries.values(), strict=True):
        entry["homing_offset"] *= -1
        bus.inject(f"inherit.operating_mode=4#{servo.id} inherit.homing_offset={entry['homing_offset']}#{servo.id}")
    result = calibrate(bus, entries=entries)
    assert result.exit_code == 0 and not any(servo.writes for servo in bus.servos), result.stderr
    bench = load_bench(path)
    assert zero_errors_deg(bench, true) == pytest.approx(0, abs=0.2)
    assert [joint.supply_v for joint in bench.joints] == [11.1] * 2 + [5.0] * 4


def test_a_urdf_gives_the_same_calibration(calibrate, path, reference_data):
    urdf = reference_data / "robots/so101/so101_new_calib.urdf"
    assert calibrate(folded(), "--urdf", urdf, "--tip", "gripper_frame_link").exit_code == 0
    bench = load_bench(path)
    assert zero_errors_deg(bench, so101()) == pytest.approx(0, abs=0.2)
    assert bench.mechanism.tip_m(bench.resting_rad) == pytest.approx(
        so101().mechanism.tip_m(bench.resting_rad), abs=1e-3
    )
    assert bench.held[-1] and bench.table_m == 0


def changed(name, **keys):
    entries = lerobot_entries()
    return entries | {name: entries[name] | keys}


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        (lerobot_entries(so101(7)), "another arm's"),
        (changed("elbow_flex", homing_offset=5), "replaced or calibrated since"),
        (changed("elbow_flex", id=4) | {"wrist_flex": changed("wrist_flex", id=3)["wrist_flex"]}, "are swapped"),
        (changed("elbow_flex", id=9), "No servo answers as id 9"),
        (changed("elbow_flex", id=2), "gives id 2 to two joints"),
        (changed("elbow_flex", drive_mode=1), "'elbow_flex' seems to turn in the wrong direction"),
        (changed("shoulder_lift", range_min=7, range_max=4091), "crossed the encoder's rollover"),
        (changed("shoulder_lift", range_max=2400), "not swept from end to end"),
        (changed("shoulder_lift", range_min=2047, range_max=2047), "has no range"),
        (changed("gripper", range_min="1"), "gripper.range_min cannot be '1'"),
        (changed("wrist_flex", range_min=1450, range_max=2644), "outside its calibrated range"),
        ({"elbow": lerobot_entries()["elbow_flex"]}, "has a joint 'elbow'"),
        ({"gripper": lerobot_entries()["gripper"]}, "lacks the joint 'shoulder_pan'"),
        ({"motor_names": []}, "newer one"),
        ([1], "is not a LeRobot calibration"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_file_that_does_not_match_is_refused_with_the_cause(calibrate, path, entries, words):
    bus = folded()
    refused(calibrate(bus, entries=entries), path, words)
    assert not any(servo.writes for servo in bus.servos)


@pytest.mark.parametrize("joints", [[1], [2], [3], [2, 3], [1, 3], [1, 2, 3]], ids=str)
def test_joints_that_were_built_backwards_are_caught(calibrate, path, joints):
    bus = folded()
    for joint in joints:
        bus.servos[joint].encoder.direction = -1
    refused(calibrate(bus), path, *(JOINTS[joint] for joint in joints), "wrong direction")


def test_a_wrong_direction_is_caught_with_the_makers_urdf_too(calibrate, path, reference_data):
    result = calibrate(
        folded(),
        "--urdf",
        reference_data / "robots/so101/so101_new_calib.urdf",
        entries=changed("wrist_flex", drive_mode=1),
    )
    refused(result, path, "'wrist_flex' seems to turn in the wrong direction")


@pytest.mark.parametrize("pair", [(1, 2), (2, 3), (1, 3), (0, 1), (3, 4), (0, 4), (2, 5)], ids=str)
def test_ids_that_were_swapped_before_lerobot_calibrated_are_caught(calibrate, path, pair):
    bus, entries = folded(), lerobot_entries()
    first, second = (JOINTS[each] for each in pair)
    for joint, other in (pair, pair[::-1]):
        bus.servos[joint].set(Reg.ID, other + 1)
    entries[first], entries[second] = entries[second] | {"id": pair[0] + 1}, entries[first] | {"id": pair[1] + 1}
    if "wrist_roll" in (first, second):
        entries[first] |= {"range_min": 110, "range_max": 3980}
        entries[second] |= {"range_min": 0, "range_max": 4095}
    refused(calibrate(bus, entries=entries), path, "swapped")


@pytest.mark.parametrize(("pose_deg", "exit_code"), [(FOLDED_DEG, 0), ([0, -20, 0, 0, 0, 0], 2)])
def test_an_arm_under_torque_is_let_go_only_if_it_is_folded(calibrate, pose_deg, exit_code):
    bus = folded(pose_deg=pose_deg)
    bus.inject("inherit.torque_enable=1")
    assert calibrate(bus).exit_code == exit_code
    assert [servo.torque_on for servo in bus.servos] == [bool(exit_code)] * 6


def test_calibrating_again_needs_overwrite_and_keeps_what_the_user_wrote(calibrate, path):
    calibrate(folded())
    mine = path.read_text().replace("max_effort = 0.25", "max_effort = 0.1  # mine").replace("= false", "= true")
    path.write_text('twin = "old.json"\n' + mine)
    assert calibrate(folded()).exit_code == 2 and path.read_text().endswith(mine)
    result = calibrate(folded(), "--overwrite")
    assert "old.json no longer fits" in result.stdout and path.read_text() == mine.replace(
        "touched = true", "touched = false"
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--port x --out b.toml --from-lerobot f", "Say which arm"),
        ("--port x --out b.toml --robot so101 --id 0", "--id is not for a whole arm"),
        ("--port x --out b.toml --robot so100", "no built-in robot"),
        ("--port x --out b.toml --robot so101", "needs a terminal"),
        ("--robot so101", "--port"),
        ("--touch", "go together"),
    ],
)
def test_flags_that_do_not_go_together(arguments, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    refused(invoke("calibrate", *arguments.split()), tmp_path / "b.toml", words)


def guided(monkeypatch, bus, draft, *stages_deg):
    """Each stage is the poses that the hand goes through before it presses Enter."""
    stages = iter(stages_deg)

    def follow(look):
        for pose_deg in next(stages):
            for pose_rad in np.linspace(bus.angle_rad, np.radians(pose_deg), 5):
                bus.place(pose_rad)
                look()

    def give_up(attempt):
        return attempt()

    monkeypatch.setattr(arm_guide, "follow", follow)
    monkeypatch.setattr(arm_guide, "until_it_works", give_up)
    return arm_guide.guide_arm(scan.OpenPort("emulated", bus.open_serial(57600), bus), draft)


def shuffled_so101(seed):
    """Its ids are in any order, some joints count backwards, and two are Dynamixels."""
    rng, keys = np.random.default_rng(seed), so101_keys(seed, workspace={"table_m": False})
    for servo, servo_id in zip(keys["servo"], rng.permutation(20)[:6].tolist(), strict=True):
        servo |= {"id": servo_id, "direction": int(rng.choice([-1, 1]))}
    for servo in keys["servo"][3:5]:
        servo["model"] = "XM430-W350"
    true = parse_bench(keys)
    bus = EmulatedBus.from_bench(true)
    for servo in bus.servos:
        servo.shaft.jam(True)  # by the hand
    return true, bus


ZERO_DEG = np.array([0, 0, 0, 0, 0, -10])
SHOWN_DEG = [[ZERO_DEG, ZERO_DEG + 25 * each] for each in np.eye(6)]
ENDS_DEG = [[-100, -104, -97, -100, -160, -10], [115, 104, 97, 100, 160, 110]]


@pytest.mark.parametrize("seed", range(2))
def test_the_guide_finds_each_joints_servo_direction_zero_range_and_rest(monkeypatch, path, seed, capsys):
    true, bus = shuffled_so101(seed)
    draft = ArmDraft(path, False, "so101", None, None)
    guided(monkeypatch, bus, draft, [ZERO_DEG], *SHOWN_DEG, ENDS_DEG, [FOLDED_DEG])
    bench = load_bench(path)
    facts = [[(joint.id, joint.direction, joint.model.name) for joint in each.joints] for each in (bench, true)]
    assert facts[0] == facts[1] and zero_errors_deg(bench, true) == pytest.approx(0, abs=0.2)
    expected_deg = [[-98, -100, -95, -95, -157.2, -8], [110, 100, 95, 95, 158, 100]]
    assert np.degrees(bench.ranges_rad) == pytest.approx(np.array(expected_deg), abs=0.25)
    assert np.degrees(bench.resting_rad) == pytest.approx(FOLDED_DEG, abs=0.2)
    assert not bus.stats.torque_s.any()
    said = capsys.readouterr().out
    assert "From shoulder_lift, the arm runs up" in said
    assert "shoulder_pan: turn it clockwise as seen from above, so that its link swings to the arm's right" in said
    assert "shoulder_lift: turn it anticlockwise as seen from the arm's left, so that its link swings forward" in said


@pytest.mark.parametrize(
    ("stage", "poses_deg", "words"),
    [
        (3, [ZERO_DEG, ZERO_DEG - 25 * np.eye(6)[2]], "'elbow_flex' seems to turn in the wrong direction"),
        (2, [ZERO_DEG, [0, 25, 20, 0, 0, -10]], "Two servos turned"),
        (2, [ZERO_DEG], "No servo turned"),
        (7, [ENDS_DEG[1]], "has not been to both of its ends"),
    ],
)
def test_the_guide_catches_a_slip_of_the_hand(monkeypatch, path, stage, poses_deg, words):
    stages = [[ZERO_DEG], *SHOWN_DEG, ENDS_DEG, [FOLDED_DEG]]
    stages[stage] = poses_deg
    with pytest.raises(SetupError, match=words):
        guided(monkeypatch, shuffled_so101(0)[1], ArmDraft(path, False, "so101", None, None), *stages)
    assert not path.exists()


@pytest.mark.parametrize(
    ("shown", "words"),
    [
        (-np.eye(6)[:4], "'shoulder_lift' and 'elbow_flex' and 'wrist_flex' seem to turn in the wrong direction"),
        (np.eye(6)[[0, 1, 3, 2]], "the ids of 'elbow_flex' and 'wrist_flex'"),
        (np.eye(6)[[1, 0]] * [[-1], [1]], "the ids of 'shoulder_pan' and 'shoulder_lift'"),
        (np.eye(6)[[1, 0]] * [[1], [-1]], "the ids of 'shoulder_pan' and 'shoulder_lift'"),
    ],
)
def test_the_guide_catches_several_slips_at_once(monkeypatch, path, shown, words):
    turns = [[ZERO_DEG, ZERO_DEG + 25 * each] for each in shown]
    stages = [ZERO_DEG], *turns, *SHOWN_DEG[len(turns) :], ENDS_DEG, [FOLDED_DEG]
    with pytest.raises(SetupError, match=words):
        guided(monkeypatch, shuffled_so101(0)[1], ArmDraft(path, False, "so101", None, None), *stages)
    assert not path.exists()


def test_the_guide_with_a_description_whose_gripper_slides(monkeypatch, path, reference_data):
    names = ["Joint1", "Joint2", "Joint3", "Joint4", "Gripper"]
    urdf = reference_data / "robots/open_manipulator_x/open_manipulator_x.xml"
    servos = [{"name": name, "id": 11 + at, "model": "XM430-W350", "zero": 900 * at} for at, name in enumerate(names)]
    servos[-1]["range_deg"] = [-40, 76]
    true = parse_bench({"urdf": str(urdf), "baud": 1_000_000, "servo": servos})
    bus, zero_deg = EmulatedBus.from_bench(true), np.array([0, 0, 0, 0, -42])
    for servo in bus.servos:
        servo.shaft.jam(True)
    shown = [[zero_deg, zero_deg + 25 * each] for each in np.eye(5)]
    ends = [[-100, -110, -90, -100, -42], [100, 90, 85, 115, 78]]
    guided(monkeypatch, bus, ArmDraft(path, False, None, urdf, None), [zero_deg], *shown, ends, [[0, -80, 70, 40, 0]])
    bench = load_bench(path)
    assert zero_errors_deg(bench, true) == pytest.approx(0, abs=0.3)
    assert np.degrees(bench.ranges_rad[:, -1]) == pytest.approx([-40, 76], abs=0.3) and bench.held[-1]


def touched(calibrate, path, errors_deg, faults="", **hand):
    true = so101(workspace={"table_m": False})
    bus = folded(true, zero_errors_rad=np.radians(errors_deg))
    entries = lerobot_entries()
    bus.place(np.radians(FOLDED_DEG) - bus.zero_errors_rad)
    assert calibrate(bus, entries=entries).exit_code == 0
    before = path.read_text()
    bus.inject(faults)
    Hand(bus, sweep(np.random.default_rng(1), **hand))
    return calibrate(bus, "--touch", "--json"), before, bus


def test_touch_recovers_zeros_that_are_ten_degrees_off_and_the_tables_height(calibrate, path):
    errors_deg = np.array([0, 10, -10, 10, 5, 0])
    result, before, bus = touched(calibrate, path, errors_deg, "garbage=position@3", table_m=-0.02, tilt_deg=(0, 70))
    assert result.exit_code == 0, result.stderr
    assert list(json.loads(result.stdout)["zero_errors_deg"]) == list(JOINTS[1:4])
    bench, earlier = load_bench(path), parse_bench(tomllib.loads(before))
    assert zero_errors_deg(bench, earlier) == pytest.approx([0, 10, -10, 10, 0, 0], abs=1.5)
    assert bench.touched and bench.table_m == pytest.approx(-0.02, abs=0.003)
    rests = [[joint.counts_at(joint.rest_rad)[0] % 4096 for joint in each.joints] for each in (bench, earlier)]
    assert rests[0] == pytest.approx(rests[1], abs=1)
    assert not any(servo.writes for servo in bus.servos)


def test_touch_leaves_the_file_alone_after_a_poor_sweep(calibrate, path):
    result, before, _ = touched(calibrate, path, [0, 10, 0, 0, 0, 0], seconds=8, tilt_deg=(0, 2), lifted=0)
    assert result.exit_code == 2 and "too narrow" in result.stderr and "tilted" in result.stderr
    assert path.read_text() == before


def test_emulate_writes_the_file_that_its_servos_hold_but_never_over_another(tmp_path):
    file = tmp_path / "real.json"
    write_lerobot(file, lerobot_calibration(so101(5)))
    before = file.read_text()
    result = invoke("emulate", "--bench", Path(__file__).parents[2] / "hardware/so101.toml", "--lerobot", file)
    assert result.exit_code == 2 and "another calibration" in result.stderr and file.read_text() == before

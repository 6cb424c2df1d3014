"""An arm that no longer fits its bench file gets no torque."""

import itertools

import numpy as np
import pytest

from servo_rl.bench.file import parse_bench
from servo_rl.bench.mix_up import mix_up
from servo_rl.driver.arming import PARKED_RAD
from servo_rl.driver.mock import MockBackend
from servo_rl.emulator import EmulatedBus
from servo_rl.emulator.lerobot import lerobot_calibration
from servo_rl.errors import SetupError
from servo_rl.event_bus import EventBus
from servo_rl.servos.registers import Reg
from tests.emulated_arm import JOINTS, emulated_so101, so101, so101_keys

REST_DEG = [20, -99, 90, 65, -30, -9]


def calibrated(seed=0):
    keys = so101_keys(seed)
    entries = lerobot_calibration(so101(seed)).values()
    for servo, rest_deg, entry in zip(keys["servo"], REST_DEG, entries, strict=True):
        servo |= {"rest_deg": rest_deg, "homing_offset": entry.homing_offset}
    return keys


def refusal(keys, bus):
    with pytest.raises(SetupError) as refused:
        MockBackend(parse_bench(keys), "position", EventBus(), bus).reset()
    assert not bus.stats.torque_s.any()
    return str(refused.value)


@pytest.mark.parametrize("joint", range(5))
def test_a_direction_that_was_edited(joint):
    keys = calibrated()
    bus = EmulatedBus.from_bench(parse_bench(keys))
    keys["servo"][joint]["direction"] = -1
    assert f"{JOINTS[joint]!r} seems to turn in the wrong direction" in refusal(keys, bus)


@pytest.mark.parametrize(("one", "other"), list(itertools.combinations(range(6), 2)))
def test_two_ids_that_were_swapped(one, other):
    keys = calibrated(seed=6 * one + other)
    bus = EmulatedBus.from_bench(parse_bench(keys))
    keys["servo"][one]["id"], keys["servo"][other]["id"] = other + 1, one + 1
    assert f"the ids of {JOINTS[one]!r} and {JOINTS[other]!r}" in refusal(keys, bus)


@pytest.mark.parametrize("seed", range(1, 5))
def test_another_arm_on_the_port(seed):
    assert "another arm" in refusal(calibrated(), emulated_so101(seed))


def test_swapped_ids_show_without_offsets_too():
    keys = so101_keys()
    keys["servo"][1]["id"], keys["servo"][2]["id"] = 3, 2
    assert "'shoulder_lift' and 'elbow_flex', 3 and 2, seem to be swapped" in refusal(keys, emulated_so101())


def test_a_folded_arm_that_lerobot_has_calibrated_again_is_the_same_arm():
    bench = parse_bench(calibrated())
    bus = EmulatedBus.from_bench(bench)
    for servo in bus.servos:
        servo.set(Reg.HOMING_OFFSET, servo[Reg.HOMING_OFFSET] // 2)
    assert MockBackend(bench, "position", EventBus(), bus).reset().angle_rad[0] == pytest.approx(
        bus.angle_rad, abs=0.01
    )


def test_an_arm_that_is_not_folded_and_reads_as_below_its_table():
    keys = calibrated()
    bus = EmulatedBus.from_bench(parse_bench(keys), start_rad=np.radians([0, 65, -40, -20, 0, 0]))
    keys["servo"][2]["direction"] = -1
    assert "below the table" in refusal(keys, bus)


def test_an_arm_that_lies_anywhere_else_is_seldom_doubted():
    bench = so101()
    poses_rad = np.random.default_rng(0).uniform(*bench.ranges_rad, (200, 6))
    assert sum(bool(mix_up(bench, pose_rad, bench.resting_rad, PARKED_RAD)) for pose_rad in poses_rad) <= 2

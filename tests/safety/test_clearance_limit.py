"""The shield of an arm in the fast simulator, judged by MuJoCo's contacts."""

import numpy as np
import pytest

from tests.arm_attack import attack, draw_poses, go_to, simulated
from tests.contacts import MANIPULATOR_FILE, SO101_FILE, Judge, manipulator, random_arm, so101, zero_errors_rad


def check_attack(bench, path):
    rng = np.random.default_rng(0)
    angles_rad = attack(bench, 60, 120, rng)
    assert not Judge(path, bench).touches(angles_rad + zero_errors_rad(bench, rng, 60)).any()
    assert (~bench.workspace.allows(angles_rad, 0.02)).any(axis=0).mean() > 0.3  # they did press on the boundaries
    assert np.degrees(np.maximum(angles_rad - bench.ranges_rad[1], bench.ranges_rad[0] - angles_rad).max()) < 2


@pytest.mark.parametrize("keys", [{}, {"touched": False, "rate_hz": 50}, {"model": "STS3215", "supply_v": 5.0}])
def test_a_hostile_policy_cannot_make_the_so101_touch_anything(reference_data, keys):
    check_attack(so101(**keys), reference_data / SO101_FILE)


def test_nor_an_arm_that_is_known_only_by_its_meshes(reference_data):
    check_attack(manipulator(reference_data), reference_data / MANIPULATOR_FILE)


@pytest.mark.parametrize("seed", [3, 7])
def test_nor_a_random_arm(tmp_path, seed):
    check_attack(random_arm(tmp_path / "arm.xml", seed), tmp_path / "arm.xml")


def test_nor_two_links_that_lie_side_by_side(tmp_path):
    bench, rng = random_arm(tmp_path / "arm.xml", 8), np.random.default_rng([8, 0])
    assert bench.mechanism.parents[2] == bench.mechanism.parents[3]
    angles_rad = attack(bench, 200, 250, rng)
    assert not Judge(tmp_path / "arm.xml", bench).touches(angles_rad + zero_errors_rad(bench, rng, 200)).any()


def test_an_arm_with_no_table_is_still_kept_from_itself(reference_data):
    check_attack(so101(table_m=False, touched=False), reference_data / SO101_FILE)


@pytest.mark.parametrize("touched", [True, False])
def test_from_its_rest_pose_an_arm_gets_to_every_allowed_pose(touched):
    bench = so101(touched)
    goals_rad = draw_poses(bench, np.random.default_rng(0), 40, bench.workspace.allows)
    assert np.degrees(np.abs(go_to(bench, bench.resting_rad, goals_rad, 8.0) - goals_rad)).max() < 2


def test_the_tip_can_come_within_3_cm_of_the_table():
    bench, into_table_rad = so101(), np.radians([[0, -10, 40, 65, 0, 0], [30, -12, 43, 66, 0, 0]])
    assert (bench.mechanism.tip_m(into_table_rad)[:, 2] < 0.015).all()
    heights_m = bench.mechanism.tip_m(go_to(bench, np.zeros(6), into_table_rad))[:, 2]
    assert ((heights_m > 0.02) & (heights_m < 0.03)).all()


def test_an_arm_that_is_pressed_on_the_table_slides_along_it():
    bench, pressed_rad = so101(), np.radians([[0, 30, 20, 60, 0, 0]])
    start_rad = go_to(bench, np.zeros(6), pressed_rad)
    end_rad = go_to(bench, start_rad, np.radians([[60, 80, -40, 40, 0, 0]]))
    start_m, end_m = bench.mechanism.tip_m(np.vstack([start_rad, end_rad]))
    assert np.degrees(end_rad[0, 0]) == pytest.approx(60, abs=2)
    assert np.hypot(*end_m[:2]) > np.hypot(*start_m[:2]) + 0.1
    assert 0.02 < end_m[2] < 0.06


def test_an_arm_stays_in_its_rest_pose_and_is_not_pressed_further_in():
    bench = so101(touched=False)
    backend, rest_rad = simulated(bench, 2), np.tile(bench.resting_rad, (2, 1))
    backend.reset(rest_rad)
    for _ in range(75):
        reading = backend.step(rest_rad + np.radians([[0] * 6, [0, 0, 6, 20, 0, 0]]))
    assert np.degrees(reading.angle_rad[0]) == pytest.approx(np.degrees(rest_rad[0]), abs=1.0)
    assert bench.mechanism.tip_m(reading.angle_rad[1])[2] > bench.mechanism.tip_m(rest_rad[1])[2] - 0.004
    assert reading.command.limited[1, 3]

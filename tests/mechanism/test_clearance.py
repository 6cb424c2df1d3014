"""Gaps and allowed poses, held to MuJoCo's contacts."""

import numpy as np
import pytest

from servo_rl.bench.file import parse_bench
from servo_rl.errors import SetupError
from servo_rl.mechanism.clearance import Clearance, lowest_m
from tests.contacts import MANIPULATOR_FILE, SO101_FILE, Judge, manipulator, random_arm, so101, zero_errors_rad


def check_against_contacts(bench, path, least_share):
    rng, judge = np.random.default_rng(0), Judge(path, bench)
    poses_rad = rng.uniform(*bench.ranges_rad, (3000, len(bench.joints)))
    free, allows = ~judge.touches(poses_rad), bench.workspace.allows(poses_rad, 0.0)
    assert not free.all()
    assert allows[free].mean() > least_share
    edge_rad = poses_rad[allows & ~bench.workspace.allows(poses_rad, 0.02)].repeat(8, axis=0)
    assert len(edge_rad) > 100
    assert not judge.touches(edge_rad + zero_errors_rad(bench, rng, len(edge_rad))).any()


@pytest.mark.parametrize(("touched", "least_share"), [(True, 0.85), (False, 0.7)])
def test_allowed_poses_of_the_so101_touch_nothing_whatever_its_zeros(reference_data, touched, least_share):
    check_against_contacts(so101(touched), reference_data / SO101_FILE, least_share)


def test_allowed_poses_of_an_arm_with_meshes_touch_nothing(reference_data):
    check_against_contacts(manipulator(reference_data), reference_data / MANIPULATOR_FILE, 0.85)


@pytest.mark.parametrize("seed", range(3))
def test_allowed_poses_of_a_random_arm_touch_nothing(tmp_path, seed):
    check_against_contacts(random_arm(tmp_path / "arm.xml", seed), tmp_path / "arm.xml", 0.6)


def test_the_slope_of_a_gap_is_its_change_with_each_joint():
    bench = so101()
    clearance = Clearance(bench.mechanism, *bench.ranges_rad, 0.0)
    poses_rad = np.random.default_rng(0).uniform(*bench.ranges_rad, (50, 6))
    turn_rad = np.random.default_rng(1).normal(0, 0.003, (50, 6))
    before, after = clearance.gaps(poses_rad), clearance.gaps(poses_rad + turn_rad)
    error_m = np.abs(after.gap_m - before.gap_m - np.einsum("pjb,pj->pb", before.slope_m_rad, turn_rad))
    assert np.median(error_m) < 0.1 * np.median(np.abs(after.gap_m - before.gap_m))
    assert before.gap_m[:, clearance.on_table].min(axis=1).clip(max=0.03) == pytest.approx(
        lowest_m(bench.mechanism, poses_rad).clip(max=0.03), abs=1e-5
    )


def test_a_pose_that_is_too_heavy_to_hold_is_not_allowed():
    stretched_rad, bent_rad = np.radians([[0, 80, -80, 0, 0, 0], [0, -30, 30, 0, 0, 0]])
    assert so101().workspace.allows([stretched_rad, bent_rad]).tolist() == [True, True]
    weak = so101(model="STS3215", supply_v=5.0, limits={"max_effort": 0.45})
    assert weak.workspace.allows([stretched_rad, bent_rad]).tolist() == [False, True]


def test_a_link_with_no_shape_is_kept_off_the_table_as_a_rod():
    load = {"mass_kg": 0.02, "length_m": 0.15, "vertical": True}
    servo = {"id": 1, "model": "XM430-W350", "range_deg": [-120, 120], "load": load}
    bench = parse_bench({"workspace": {"table_m": -0.1}, "servo": [servo]})
    assert bench.workspace.allows(np.radians([[0], [50], [90]])).tolist() == [False, False, True]


def test_a_bench_with_a_table_is_refused_in_a_mode_that_cannot_keep_it_clear(reference_data):
    with pytest.raises(SetupError, match="table"):
        manipulator(reference_data).check_control("pwm")

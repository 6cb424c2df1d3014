"""`arm` with goals in space, and the goals of every task on an arm."""

import gymnasium
import numpy as np
import pytest

import servo_rl
from servo_rl.bench.builtin import builtin_bench
from servo_rl.errors import SetupError
from servo_rl.mechanism.inverse import poses_for_tip
from servo_rl.tasks import Arm, Settle, Track
from tests.arms import so101
from tests.env.test_held_joints import idle_policy
from tests.trees import THREE_JOINTS, keyed_bench, mechanism_of, random_mjcf

BENCH = so101()


@pytest.mark.parametrize("seed", range(4))
def test_inverse_kinematics_finds_a_nearby_pose_of_any_tree(seed):
    rng = np.random.default_rng(seed)
    mechanism, bound = mechanism_of(random_mjcf(rng, 6), range(6)), np.ones(6)
    pose = rng.uniform(-0.8, 0.8, 6)
    start = pose + rng.uniform(-0.05, 0.05, 6)
    (found,), _ = poses_for_tip(mechanism, mechanism.tip_m(pose), start[None], -bound, bound)
    assert mechanism.tip_m(found) == pytest.approx(mechanism.tip_m(pose), abs=1e-7)
    assert np.linalg.norm(found - start) < 1.05 * np.linalg.norm(pose - start)


@pytest.mark.parametrize("bench", [BENCH, builtin_bench("arm"), keyed_bench(THREE_JOINTS, "XM430-W350")])
def test_the_point_of_every_possible_pose_is_found_again(bench):
    task = Arm(bench)
    for pose_rad in task.draw_goal(np.random.default_rng(0), 6):
        point_m = bench.mechanism.tip_m(task.whole_pose(pose_rad[None]))[0]
        task.goal_rad = task.goal_from_point(point_m)
        assert task.goal_m[0] == pytest.approx(point_m, abs=1e-6)
        assert task.possible(task.goal_rad) and np.abs(task.scaled(task.goal_rad)).max() <= 1


def test_a_zero_action_takes_the_tip_near_a_point_and_then_to_another():
    with gymnasium.make("ServoArm-v0", bench=BENCH) as env:
        _, info = env.reset(seed=0, options={"goal_m": [0.25, 0.0, 0.15]})
        assert env.action_space.shape == (5,) and info["goal_m"] == pytest.approx([0.25, 0.0, 0.15])
        for _ in range(70):
            info = env.step(np.zeros(5))[4]
        assert np.linalg.norm(info["tip_m"] - info["goal_m"]) < 0.03
        with pytest.raises(SetupError, match="out of reach"):
            env.unwrapped.set_goal(goal_m=[1, 0, 0])
        goals_deg = []
        for y_m in np.linspace(0, 0.1, 20):
            env.unwrapped.set_goal(goal_m=[0.25, y_m, 0.15])
            goals_deg.append((info := env.step(np.zeros(5))[4])["goal_deg"])
    assert info["goal_m"] == pytest.approx([0.25, 0.1, 0.15])
    assert np.abs(np.diff(goals_deg, axis=0)).max() < 2


def test_a_goal_needs_no_more_effort_than_a_servo_can_keep_up():
    """At full effort this shoulder lifts the stretched arm, but its firmware allows only 80% for long."""
    task = Arm(so101("STS3215", supply_v=4.6, limits={"max_effort": 1.0}))
    stretched_rad = np.radians([[0, 65, -75, 0, 0]])
    assert task.bench.workspace.allows(task.whole_pose(stretched_rad)) and not task.possible(stretched_rad)
    with pytest.raises(SetupError, match="too far out for the servos"):
        task.goal_from_point(task.bench.mechanism.tip_m(task.whole_pose(stretched_rad))[0])


def test_set_goal_holds_until_the_next_reset():
    with gymnasium.make("ServoTrack-v0") as env:
        env.reset(seed=0)
        env.unwrapped.set_goal(goal_deg=30)
        assert [env.step([0])[4]["goal_deg"] for _ in range(3)] == [30] * 3
        env.reset()
        assert env.step([0])[4]["goal_deg"] != 30


@pytest.mark.parametrize(
    ("point", "words"),
    [
        ([0.6, 0, 0.1], "out of reach"),
        ([0.2, 0, -0.01], "under the table"),
        ([0.2, 0, 0.005], "too near the table"),
        ([0.2, 0], "x, y and z"),
        ([0.2, np.nan, 0.1], "x, y and z"),
        ("left", "x, y and z"),
    ],
)
def test_a_bad_point_is_refused_with_its_reason(point, words):
    with pytest.raises(SetupError, match=words):
        Arm(BENCH).goal_from_point(point)


def test_a_weak_arm_is_given_only_goals_that_it_can_hold():
    weak = so101("STS3215", supply_v=5.0, limits={"max_effort": 0.4})
    task, rng = Track(weak), np.random.default_rng(0)
    with pytest.raises(SetupError, match="servos to hold"):
        Arm(weak).goal_from_point([0.45, 0, 0.15])
    assert task.possible(Settle(weak).draw_goal(rng, 50)).all()
    with gymnasium.make("ServoTrack-v0", bench=weak) as env:
        env.reset(seed=0)
        goals_rad = np.radians([env.step(np.zeros(5))[4]["goal_deg"] for _ in range(100)])
    assert weak.workspace.allows(task.whole_pose(goals_rad), spare_m=0.0).all()
    assert np.median(np.degrees(np.ptp(goals_rad, axis=0))) > 20


def test_success_is_within_one_per_cent_of_a_robots_reach_and_three_of_two_links():
    misses = np.array([[0.009, 0.011, 0.029, 0.031]])
    assert Arm(BENCH).succeeded(misses, None).tolist() == [True, False, False, False]
    assert Arm(servo_rl.load_bench("sim/arm.toml")).succeeded(misses, None).tolist() == [True, True, True, False]


def test_run_visits_points_and_refuses_a_bad_one_first():
    policy = idle_policy(Arm(builtin_bench("arm")))
    result = servo_rl.run(policy, backend="fast", point=["0.05,0,-0.18", "-0.08 0 -0.15"], progress=False)
    assert result.goal_m == pytest.approx([-0.08, 0, -0.15]) and result.tip_error_mm < 15
    with pytest.raises(SetupError, match="out of reach"):
        servo_rl.run(policy, backend="fast", point=[[0.05, 0, -0.18], [0.05, 0.05, -0.18]], progress=False)
    with pytest.raises(SetupError, match="takes no point"):
        servo_rl.run(idle_policy(Settle(builtin_bench())), backend="fast", point="0,0,-0.1", progress=False)

from dataclasses import replace
from itertools import cycle

import gymnasium
import numpy as np
import pytest

from servo_rl import SetupError
from servo_rl.backend import Reading
from servo_rl.bench.builtin import builtin_bench
from servo_rl.bench.file import parse_bench
from servo_rl.env.backends import BackendFactory, closing
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.evaluation import Evaluator
from servo_rl.learning.recipes import recipe
from servo_rl.learning.simulation import learn
from servo_rl.tasks import TASKS, Arm, Reach, Settle, SwingUp, Track, find_task
from tests.trees import PAN_TILT, THREE_JOINTS, keyed_bench


def evaluator(task_class, episodes=200, bench=None, backend="fast", **options):
    bench = bench or builtin_bench(task_class.builtin_bench)
    return Evaluator(task_class(bench), bench, BackendFactory(backend), episodes, seed=0, **options)


def idle(observations):
    return np.zeros((len(observations), 1))


def test_reach_is_the_books_experiment():
    env = gymnasium.make("ServoReach-v0")
    observation, info = env.reset(seed=0, options={"goal_deg": 15})
    assert observation == pytest.approx([info["angle_deg"] / 60, 0.25])
    for move in range(1, 11):
        _, reward, terminated, truncated, info = env.step([-0.5])
        assert reward == pytest.approx(-abs(info["angle_deg"] - 15) / 60)
        assert (terminated, truncated) == (False, move == 10)
    env.reset(options={"goal_deg": 15})
    assert env.step([0.29])[2]


def test_an_unseeded_reset_leaves_the_shaft_where_it_is():
    env = gymnasium.make("ServoReach-v0")
    env.reset(seed=0)
    assert env.step([0.5])[4]["angle_deg"] == env.reset()[1]["angle_deg"]


def test_a_large_action_is_clipped():
    env = gymnasium.make("ServoSettle-v0")
    angles = []
    for action in (1.0, 50.0):
        env.reset(seed=0, options={"goal_deg": 0})
        angles.append([env.step([action])[4]["angle_deg"] for _ in range(30)])
    assert angles[0] == angles[1]


@pytest.mark.parametrize("goal", [61, "north", [1, 2], float("nan")])
def test_a_bad_goal_is_refused(goal):
    with pytest.raises(SetupError, match="goal"):
        gymnasium.make("ServoSettle-v0").reset(options={"goal_deg": goal})


@pytest.mark.parametrize(
    ("range_deg", "limit_deg_s", "rate_hz"),
    [((-60, 60), 180, 25), ((10, 40), 90, 25), ((-150, 150), 90, 25), ((-60, 60), 360, 100), ((-60, 60), 20, 25)],
)
def test_targets_keep_to_their_range_and_speeds(range_deg, limit_deg_s, rate_hz):
    servo = {"model": "XL330-M288", "range_deg": list(range_deg)}
    bench = parse_bench({"rate_hz": rate_hz, "servo": [servo], "limits": {"max_speed_deg_s": limit_deg_s}})
    targets_deg = np.degrees(evaluator(Track, bench=bench).stock().trajectory.goal_rad[:, :, 0].T)
    speeds = np.diff(targets_deg) * rate_hz / limit_deg_s
    assert targets_deg.shape[1] == 4 * rate_hz + 1
    assert np.abs(targets_deg - np.mean(range_deg)).max() <= 0.7 * np.ptp(range_deg) / 2
    assert np.abs(speeds).max() <= 0.5
    assert np.sqrt(np.square(speeds).mean(axis=1)).min() >= 0.2


def bare(model="XL330-M288", range_deg=(-60, 60), load=None, **limits):
    servo = {"model": model, "range_deg": list(range_deg)} | ({"load": load} if load else {})
    return parse_bench({"servo": [servo], "limits": limits})


TURNTABLE = {"mass_kg": 0.5, "length_m": 0.2, "vertical": False}


def test_a_seed_gives_the_released_targets():
    targets_deg = np.degrees(evaluator(Track, 2).stock().trajectory.goal_rad[[10, 50], :, 0].T)
    assert targets_deg.ravel() == pytest.approx([21.985499, -33.130753, -29.143296, 15.45344])


@pytest.mark.parametrize(
    "bench",
    [
        bare(range_deg=(-10, 10)),
        bare(range_deg=(-5, 5), max_speed_deg_s=3000),
        bare("XM540-W270", max_speed_deg_s=1000, max_effort=0.2),
        bare(load=TURNTABLE, max_speed_deg_s=600),
    ],
    ids=["narrow", "narrow and fast", "slow motor", "heavy"],
)
def test_targets_are_eased_until_the_servo_can_follow(bench):
    goal_rad = evaluator(Track, 20, bench=bench).stock().trajectory.goal_rad[:, :, 0].T
    (joint,), speed_rad_s = bench.joints, np.diff(goal_rad) * bench.rate_hz
    servo, acceleration_rad_s2 = joint.actuator, np.diff(speed_rad_s) * bench.rate_hz
    torque_nm = (servo.armature_kg_m2 + joint.load.inertia_kg_m2) * acceleration_rad_s2
    torque_nm += (servo.kt_nm_a**2 / servo.resistance_ohm + servo.viscous_nm_s) * speed_rad_s[:, 1:]
    assert np.abs(torque_nm).max() < bench.limits.max_effort * servo.stall_nm(joint.supply_v)
    assert np.ptp(goal_rad, axis=1).mean() > (joint.high_rad - joint.low_rad) / 8


def test_track_is_learned_in_a_narrow_range():
    task = Track(bare(range_deg=(-10, 10)))
    assert learn(task, task.bench, recipe(task), max_steps=150_000).solved


@pytest.mark.parametrize("task", [Settle, Reach])
def test_a_slow_motor_is_given_time_for_its_trip(task):
    bench = bare("XM540-W270", (-140, 140), max_speed_deg_s=1000, max_effort=0.2)
    assert evaluator(task, 50, bench=bench).compare(idle).stock.solved


@pytest.mark.parametrize("task", TASKS.values())
def test_the_stock_controller_solves_no_built_in_task(task):
    comparison = evaluator(task).compare(lambda observations: np.zeros((len(observations), 2 if task is Arm else 1)))
    assert comparison.stock.success_rate < 0.8


def test_the_stock_controller_solves_reach_without_a_load():
    bench = parse_bench({"servo": [{"model": "XL330-M288", "range_deg": [-60, 60]}]})
    assert evaluator(Reach, bench=bench).compare(idle).stock.solved


def test_a_law_that_allows_for_sag_solves_reach():
    assert evaluator(Reach).evaluate(lambda observations: 1.12 * observations[:, 1:]).solved


@pytest.mark.parametrize("backend", ["fast", "mock"])
def test_both_controllers_meet_the_same_targets(backend):
    comparison = evaluator(Track, 3, backend=backend).compare(idle)
    np.testing.assert_array_equal(comparison.policy.trajectory.goal_rad, comparison.stock.trajectory.goal_rad)
    assert comparison.policy.mean_error_deg == pytest.approx(comparison.stock.mean_error_deg, rel=0.05)


def test_a_simulator_can_meet_the_servos_own_episodes():
    simulated, emulated = evaluator(Settle, 3, like_a_servo=True).stock(), evaluator(Settle, 3, backend="mock").stock()
    assert np.degrees(np.abs(simulated.trajectory.angle_rad - emulated.trajectory.angle_rad)).max() < 1


def test_wear_is_counted_from_the_shafts_motion():
    steps = iter(range(1000))
    played = evaluator(Settle, 1, goal_rad=np.zeros((1, 1)), like_a_servo=True).play(
        lambda _: [[0.4 * np.sin(np.pi * next(steps) / 12.5)]]
    )
    assert played.score.reversals[0] == 4
    assert played.score.travel_rad[0] == pytest.approx(np.abs(np.diff(played.trajectory.angle_rad[:, 0, 0])).sum())


@pytest.mark.parametrize("control", ["pwm", "current"])
@pytest.mark.parametrize("start_deg", [180, 176, -535])
def test_a_pendulum_that_friction_holds_upright_is_tipped_over_before_an_episode(control, start_deg):
    servo = {"model": "XL330-M288", "continuous": True, "load": {"mass_kg": 0.03, "length_m": 0.1, "vertical": True}}
    bench = parse_bench({"servo": [servo]})
    with closing(BackendFactory("mock")(bench, control)) as backend:
        backend.reset(np.radians([[start_deg]]))
        batch_env = BatchEnv(SwingUp(bench, control), backend)
        batch_env.reset(repose=False)
    assert np.cos(batch_env.reading.angle_rad.item()) > 0.7


def test_a_flickering_encoder_does_not_lengthen_a_move():
    bench = builtin_bench()

    def seconds_of_a_move(flicker_counts):
        backend, signs = BackendFactory("fast")(bench, "position"), cycle([1, -1])
        exact_step = backend.step

        def step(request):
            reading = exact_step(request)
            return replace(reading, angle_rad=reading.angle_rad + next(signs) * flicker_counts * bench.rad_per_count)

        backend.step = step
        batch_env = BatchEnv(Reach(bench), backend, seed=0)
        batch_env.reset()
        batch_env.step([0.5])
        return batch_env.reading.time_s

    assert seconds_of_a_move(1) < seconds_of_a_move(0) + 0.3


def test_the_swing_up_pendulum_cannot_be_lifted_directly():
    bench = builtin_bench("pendulum")
    datasheet_stall_nm = 0.215
    assert bench.limits.max_effort * datasheet_stall_nm <= 0.75 * bench.joints[0].load.gravity_nm
    assert evaluator(SwingUp, 20).evaluate(lambda observations: np.ones((len(observations), 1))).success_rate == 0


def test_the_arm_is_judged_at_its_fingertip():
    arm = Arm(builtin_bench("arm"))
    arm.goal_rad[:], arm.angle_rad[:] = np.radians([0, 0]), np.radians([90, -90])
    assert arm.miss() == pytest.approx(np.hypot(0.1, 0.1) / 0.2)


@pytest.mark.parametrize(
    ("source", "name", "expected"),
    [
        ("", "trak", "Did you mean 'track'"),
        ("", "{folder}/absent.py:Mine", "no task file"),
        ("1 / 0", "{folder}/mine.py:Mine", "ZeroDivisionError"),
        ("class Mine: pass", "{folder}/mine.py:Mine", "Subclass one"),
        ("import servo_rl.tasks as t\nclass Mine(t.Settle): pass", "{folder}/mine.py:Mien", "Did you mean 'Mine'"),
    ],
)
def test_a_task_that_cannot_be_found_says_why(tmp_path, source, name, expected):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(SetupError, match=expected):
        find_task(name.format(folder=tmp_path))


def test_episodes_are_as_long_as_stated_unless_the_goal_could_not_be_reached_in_time():
    lengths_s = [task(builtin_bench(task.builtin_bench)).episode_s for task in (Settle, Track, Arm)]
    assert lengths_s == [2, 4, 2]
    wide = parse_bench({"servo": [{"model": "XL330-M288", "range_deg": [-150, 150]}]})
    assert evaluator(Settle, bench=wide).compare(idle).stock.solved


RIGS = {
    "pan-tilt": keyed_bench(PAN_TILT, "XM430-W350"),
    "two links": builtin_bench("arm"),
    "three joints": keyed_bench(THREE_JOINTS, "XM430-W350"),
}


@pytest.mark.parametrize(("name", "rig"), [("reach", "pan-tilt"), ("settle", "three joints"), ("track", "two links")])
def test_several_joints_are_solved_with_default_settings(name, rig):
    bench = RIGS[rig]
    task = TASKS[name](bench)
    learned = learn(task, bench, recipe(task), max_steps=26_000 if name == "reach" else 260_000)
    assert learned.solved
    goal_deg = [20, -30, 10][: task.joints]
    controller = learned.policy.controller()
    with gymnasium.make(f"Servo{name.title()}-v0", bench=bench) as env:
        observation, info = env.reset(seed=0, options={"goal_deg": goal_deg})
        for _ in range(task.judged_steps[-1]):
            observation, *_, info = env.step(learned.policy(observation))
    assert info["angle_deg"] == pytest.approx(goal_deg, abs=4.5 if name == "reach" else 1.5)
    angle_deg, speed_deg_s = np.zeros((2, task.joints))
    for _ in range(100):
        speed_deg_s = 10 * (controller(angle_deg, speed_deg_s, goal_deg) - angle_deg)
        angle_deg += speed_deg_s / bench.rate_hz
    assert angle_deg == pytest.approx(goal_deg, abs=5)


@pytest.mark.parametrize("task", [Reach, Settle, Track])
def test_the_worst_joint_decides(task):
    task = task(RIGS["three joints"])
    task.begin(np.ones(1, bool), Reading.idle(np.array([[0, 0, 0.2]])), np.random.default_rng(0), np.zeros((1, 3)))
    misses = task.miss()[None]
    assert not task.succeeded(misses, misses).any()

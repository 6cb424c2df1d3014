"""Learning in simulation, judged on episodes that the run never saw."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from servo_rl.backend import BACKENDS
from servo_rl.bench.builtin import builtin_bench
from servo_rl.bench.file import parse_bench
from servo_rl.bench.twin import Member, Twin
from servo_rl.emulator import REALISTIC, EmulatedBus
from servo_rl.env.backends import BackendFactory, open_backend
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.evaluation import Evaluator
from servo_rl.errors import SetupError
from servo_rl.event_bus import EventBus, Quit
from servo_rl.events import Progress, Score
from servo_rl.learning.recipes import recipe
from servo_rl.learning.simulation import learn
from servo_rl.servos.models import Gains
from servo_rl.tasks import TASKS, Settle, Track, find_task
from tests.following import course, with_policy, with_stock
from tests.goal_streams import Sensor, two_sines

EXAMPLE = Path(__file__).parents[2] / "sim" / "custom_task.py"


def builtin(name, control=None):
    kind = TASKS.get(name, name)
    return kind(builtin_bench(kind.builtin_bench), control)


def train(task, algo=None, changes=None, **options):
    return learn(task, task.bench, replace(recipe(task, algo), **(changes or {})), **options)


def unseen(task, bench=None):
    return Evaluator(task, bench or task.bench, BackendFactory("fast"), 300, seed=77, randomise=True)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_reach_begins_with_an_inverse_model_that_is_far_better_than_the_stock_controller(seed):
    task, candidates = builtin("reach"), []
    train(task, seed=seed, max_steps=10_000, on_evaluation=candidates.append)
    assert candidates[0].steps == 0
    assert unseen(task).evaluate(candidates[0].policy).success_rate >= 0.9 > unseen(task).stock().success_rate + 0.2


@pytest.mark.parametrize(
    ("name", "algo"), [*((name, "ppo") for name in TASKS), ("reach", "sac"), ("track", "sac"), ("swingup", "sac")]
)
def test_the_recipe_solves_its_task(name, algo):
    task = builtin(name)
    learned = train(task, algo, {"patience": 2})
    assert (learned.solved, learned.stopped) == (True, "solved")
    assert unseen(task).evaluate(learned.policy).success_rate >= 0.95


def test_the_recipe_solves_another_servo_at_another_rate_in_pwm():
    servo = {
        "model": "XM430-W350",
        "range_deg": [-20, 100],
        "load": {"mass_kg": 0.4, "length_m": 0.1, "vertical": True},
    }
    task = Settle(parse_bench({"servo": [servo], "rate_hz": 50}), "pwm")
    assert train(task, changes={"patience": 1}).solved


@pytest.fixture(scope="module")
def on_twin():
    bench = builtin_bench()
    joint = bench.joints[0]
    twin = Twin(joint.model.name, (Member(joint.actuator, joint.load),), 0.1)
    task = Track(replace(bench, joints=(replace(joint, twin=twin),)))
    return task, train(task).policy


def test_track_on_a_twin_is_close_and_smooth_and_holds_on_other_servos(on_twin):
    task, policy = on_twin
    own, other = (unseen(task, bench).compare(policy).summary() for bench in (task.bench, builtin_bench()))
    assert own["stock"]["mean_error_deg"] > 8 * own["policy"]["mean_error_deg"]
    assert other["policy"]["success_rate"] >= 0.95
    for figures in (own["policy"], other["policy"]):
        assert figures["travel_deg"] < 1.15 * figures["target_travel_deg"]


def test_track_cancels_friction_well_enough_to_have_a_quarter_of_tuned_gains_error_on_a_slow_goal(on_twin):
    task, policy = on_twin
    bus = EmulatedBus.from_bench(task.bench, imperfections=REALISTIC)
    slow = course(task.bench, np.random.default_rng(0), lambda *_: two_sines, Sensor(25, in_step=True), 6)
    tuned = with_stock(bus, task.bench, slow, [Gains(4000, 0, 1000)])
    assert with_policy(bus, task.bench, slow, policy).error_deg < tuned.error_deg / 4


@pytest.mark.parametrize("goal_deg", [4, -40])
def test_track_comes_to_rest_on_a_goal_that_jumps(on_twin, goal_deg):
    bench, policy = builtin_bench(), on_twin[1]
    backend = open_backend("fast", bench, "position", rigs=50, randomise=np.random.default_rng(0))
    batch_env, goal_rad = BatchEnv(Track(bench, rigs=50), backend), np.zeros((50, 1))
    observation, angles_deg = batch_env.reset(goal_rad=goal_rad), []
    for step in range(125):
        observation = batch_env.step(policy(observation), goal_rad + np.radians(goal_deg) * (step > 10))[0]
        angles_deg.append(np.degrees(batch_env.task.angle_rad))
    last_deg = np.array(angles_deg[-50:])
    assert np.abs(last_deg - goal_deg).mean() < 0.7
    assert np.abs(np.diff(last_deg, axis=0)).sum(axis=0).mean() < 0.5


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_run_from_a_policy_never_ends_worse_than_it(on_twin, algo):
    task, policy = on_twin
    learned = train(task, algo, {"learning_rate": 0.3, "eval_steps": 2000}, start=policy, max_steps=8000)
    assert learned.solved
    assert learned.policy.network is policy.network


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_seed_repeats_a_run_and_the_cap_on_steps_holds(algo):
    runs = [train(builtin("settle"), algo, seed=seed, max_steps=9000) for seed in (1, 1, 2)]
    first, again, other = (run.policy.network.layers[0][0] for run in runs)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert runs[0].stopped == "steps"
    assert 8000 < runs[0].steps <= 9000


def test_the_cap_on_time_holds():
    ticks = iter(range(10**6))
    learned = train(builtin("settle"), max_seconds=20, clock=lambda: next(ticks))
    assert (learned.stopped, learned.solved) == ("time", False)


def test_a_run_reports_and_obeys_its_operator():
    event_bus, seen = EventBus(), []
    events = event_bus.subscribe()

    def quit_at_the_second(learned):
        seen.append(learned.steps)
        if len(seen) == 2:
            event_bus.quitting.set()

    with pytest.raises(Quit):
        train(builtin("settle"), changes={"eval_steps": 5000}, event_bus=event_bus, on_evaluation=quit_at_the_second)
    assert [event.steps for event in events if isinstance(event, Score)] == seen
    assert 0 < [event.fraction for event in events if isinstance(event, Progress)][-1] < 1


def test_a_users_reward_decides_whatever_its_scale():
    class Beside(Settle):
        def reward(self):
            return 5000 - 1000 * np.abs(self.error_rad[:, 0] - np.radians(10))

    task = builtin(Beside)
    learned = train(task, changes={"patience": 1})
    assert (learned.solved, learned.stopped) == (False, "converged")
    assert unseen(task).evaluate(learned.policy).mean_error_deg == pytest.approx(10, abs=1.5)


def test_the_example_task_moves_gently():
    task = builtin(find_task(f"{EXAMPLE}:Glide"))
    comparison = unseen(task).compare(train(task, changes={"patience": 2}).policy)
    ours, stock = (
        np.percentile(np.degrees(np.abs(np.diff(each.trajectory.angle_rad, axis=0))), 97) * task.bench.rate_hz
        for each in (comparison.policy, comparison.stock)
    )
    assert ours < 70 < stock
    assert comparison.policy.success_rate > comparison.stock.success_rate


@pytest.mark.parametrize("reward", [lambda task: task.error_rad, lambda task: 1.0, lambda task: task.miss() * np.nan])
def test_a_bad_reward_gets_a_clear_error(reward):
    with pytest.raises(SetupError, match=r"Odd\.reward must give one finite number for each rig"):
        train(builtin(type("Odd", (Settle,), {"reward": reward})))


@pytest.mark.skipif(not BACKENDS["bullet"].installed, reason="needs PyBullet")
def test_it_learns_in_pybullet():
    task, errors_deg = builtin("track"), []
    train(
        task,
        changes={"eval_steps": 10**6},
        backend="bullet",
        max_steps=40_000,
        on_evaluation=lambda run: errors_deg.append(run.result.mean_error_deg),
    )
    assert errors_deg[-1] < 0.6 * errors_deg[0]

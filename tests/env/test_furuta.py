"""The rotary pendulum, and a user's task that reads a passive joint."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from PIL import Image, ImageSequence

import servo_rl
from servo_rl.bench.builtin import builtin_bench
from servo_rl.env.backends import BackendFactory, closing, open_backend
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.evaluation import Evaluator
from servo_rl.errors import SetupError
from servo_rl.learning.recipes import recipe
from servo_rl.learning.simulation import learn
from servo_rl.tasks import Furuta
from servo_rl.tasks.furuta_law import EnergyAndLqr
from servo_rl.ui.results import verdict
from servo_rl.ui.video import save_video
from tests.policies import linear_policy, random_policy
from tests.random_pendulums import random_pendulum
from tests.workflows.furuta_runs import BALL_TASK, SIM, ball_bench, transferred, true_rig

BENCH = builtin_bench("furuta")


def test_the_example_files_are_the_built_in_rig():
    described, built_in = (Furuta(each).model for each in (servo_rl.load_bench(SIM / "furuta.toml"), BENCH))
    assert described[:-1] == pytest.approx(built_in[:-1], rel=1e-3)


@pytest.mark.parametrize(("seed", "control"), [(100, "pwm"), (101, "pwm"), (103, "current"), (106, "pwm")])
def test_the_rival_balances_pendulums_whichever_way_they_are_described(tmp_path, seed, control):
    task = Furuta(random_pendulum(tmp_path, seed), control)
    result = Evaluator(task, task.bench, BackendFactory("fast"), 30, 0, randomise=True).evaluate(EnergyAndLqr(task))
    assert result.success_rate >= 0.8
    assert task.obstacle(least_severity=1.0) is None


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_learning_starts_from_a_policy_that_balances(algo):
    task = Furuta(BENCH)
    assert learn(task, BENCH, recipe(task, algo), max_seconds=1e-3).result.success_rate >= 0.9


class WithoutEnergy(Furuta):
    def declare_inputs(self):
        return {name: signal for name, signal in super().declare_inputs().items() if name != "energy"}


class WithOwnFeature(Furuta):
    def features(self):
        return {"own": self.angle_rad} | super().features()


@pytest.mark.parametrize("task_class", [WithoutEnergy, WithOwnFeature])
def test_a_task_with_other_inputs_than_the_laws_learns_from_nothing(task_class):
    task = task_class(BENCH)
    assert learn(task, BENCH, recipe(task), max_seconds=1e-3).result.success_rate < 0.1


def test_a_trained_policy_keeps_the_arm_still_as_it_balances():
    task, rigs = Furuta(BENCH), 50
    network = learn(task, BENCH, recipe(task), max_steps=600_000).policy.network
    task = task.spawn(rigs)
    with closing(open_backend("fast", BENCH, "pwm", rigs=rigs, randomise=np.random.default_rng(0))) as backend:
        batch_env, angles_rad = BatchEnv(task, backend, seed=0), []
        batch_env.reset()
        for _ in range(2 * task.episode_steps):
            batch_env.step(network(batch_env.observation))
            angles_rad.append(task.angle_rad[:, 0].copy())
    travel_deg = np.degrees(np.abs(np.diff(angles_rad[task.episode_steps :], axis=0)).sum(axis=0))
    assert np.median(travel_deg) < 80  # in 8 s. The law from which it starts travels about 250°


def test_the_estimate_finds_a_pendulum_that_is_off_its_description():
    bus, task = true_rig(BENCH, 1), Furuta(BENCH)
    with closing(open_backend("mock", BENCH, "pwm", mock_bus=bus)) as backend:
        batch_env, law = BatchEnv(task, backend, seed=0), EnergyAndLqr(task)
        batch_env.reset()
        for _ in range(task.episode_steps):
            batch_env.step(law(batch_env.observation))
        assert abs(task.estimate.shortness.item() - 1) == pytest.approx(0.15, abs=0.06)
        assert np.cos(bus.pose[1]) < -0.99
        batch_env.reset(repose=False)  # which must bring it down, and to rest
        assert np.cos(bus.pose[1]) > 0.97 and abs(bus.pose[0]) < 1.2


def test_eval_sets_the_policy_beside_the_tuned_rival():
    result = servo_rl.evaluate(linear_policy("furuta"), episodes=20)
    assert (result.policy.success_rate, result.stock.success_rate) == (0, 0)
    assert result.tuned.success_rate >= 0.9 and result.tuned.law["catch_rad"] > 0
    assert "energy pumping with LQR" in verdict(result.summary())


def sensing(**terms):
    (sensor,) = BENCH.sensors
    return replace(BENCH, sensors=(replace(sensor, declared=sensor.declared._replace(**terms)),))


@pytest.mark.parametrize(
    ("bench", "cause"),
    [
        (BENCH.with_speed_limits(np.radians([180])), "Raise max_speed_deg_s"),
        (replace(BENCH, joints=(replace(BENCH.joints[0], low_rad=-0.7, high_rad=0.7),)), "Widen range_deg"),
        (sensing(delay_s=0.08), "quicker sensor"),
        (sensing(noise_rad=0.06), "of noise"),
        (sensing(viscous_nm_s=4e-4), "bearings"),
    ],
)
def test_a_rig_that_cannot_do_it_is_told_why(bench, cause):
    task = Furuta(bench)
    assert cause in task.obstacle(least_severity=1.0)
    assert not Evaluator(task, bench, BackendFactory("fast"), 20, 0, True).evaluate(EnergyAndLqr(task)).solved


def test_a_bench_without_a_pendulum_is_refused():
    for bench in (builtin_bench(), ball_bench()):
        with pytest.raises(SetupError, match="needs one pendulum"):
            Furuta(bench)


def test_a_policy_refuses_a_pendulum_that_counts_the_other_way(tmp_path):
    one, other = (Furuta(random_pendulum(tmp_path, 1, out=out)) for out in (1, -1))
    policy = servo_rl.Policy.trained_on(one, random_policy("furuta").network)
    with pytest.raises(SetupError, match="another axis or zero"):
        policy.task_for(other.bench)


def test_a_controller_in_the_users_loop_acts_as_in_the_env():
    policy, seen = linear_policy("furuta", pumping=1.0, first_push=1.0), []
    watched = replace(policy, network=lambda observation: seen.append(observation[0]) or policy.network(observation))
    with gymnasium.make("ServoFuruta-v0", policy=policy) as env:
        (observation, info), controller = env.reset(seed=0), watched.controller()
        before_deg = info["angle_deg"]
        for _ in range(100):
            controller(info["angle_deg"], (info["angle_deg"] - before_deg) * 50, passive=info["passive"] % 360)
            np.testing.assert_allclose(seen[-1], observation, atol=1e-3)
            before_deg, (observation, _, _, _, info) = info["angle_deg"], env.step(policy(observation))
    assert np.ptp(seen, axis=0)[policy.layout.index("cos_lean")] > 1
    with pytest.raises(SetupError, match="passive="):
        controller(0, 0)


def test_the_video_shows_the_pendulum_swing(tmp_path):
    """The arm never rises, so whatever does is the pendulum."""
    save_video(linear_policy("furuta", pumping=1.0, first_push=1.0), BENCH, tmp_path / "furuta.gif")
    with Image.open(tmp_path / "furuta.gif") as video:
        frames = [np.asarray(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(video)]
    tops = [np.flatnonzero((frame[..., 0] - frame[..., 2] > 60).any(axis=1))[0] for frame in frames]
    assert tops[0] > 110 and min(tops) < 70


def test_a_ball_on_a_beam_transfers_with_a_function_as_its_sensor():
    assert len((SIM / "ball_beam.py").read_text().splitlines()) < 50
    result = transferred(BALL_TASK, ball_bench(), true_rig(ball_bench(), 100, (0.03, 0.07)), 100)
    assert result.solved and result.evaluations["mock"].policy.mean_miss < 0.01


def test_a_task_that_reads_an_unmeasured_joint_is_refused():
    with pytest.raises(SetupError, match="'ball', which no sensor"):
        gymnasium.make("ServoFuruta-v0", task=BALL_TASK, bench=BENCH)

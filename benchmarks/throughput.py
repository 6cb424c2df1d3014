"""Steps per second of the simulators, shield and task included, and the cost of one call of a policy."""

import tempfile
import time
import timeit
from dataclasses import replace
from pathlib import Path

import numpy as np
import stable_baselines3
from stable_baselines3.common.logger import Logger

from benchmarks.peers.race import builtin_task
from benchmarks.table import Row
from servo_rl import load_policy
from servo_rl.env.backends import closing, open_backend
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.gym import ServoEnv
from servo_rl.learning.recipes import recipe
from servo_rl.learning.simulation import learn
from servo_rl.learning.vec_env import RigVecEnv
from servo_rl.policy.file import save_policy
from servo_rl.tasks import Track

clock = time.process_time


class PlainEnv(ServoEnv):
    """Our Gymnasium env, with a new rig and one of our own learners' training starts in every episode."""

    def __init__(self, task_name):
        super().__init__(task_name, backend="bullet", randomise=True)
        self._batch_env.training = True
        self.task.episode_steps = round(self.task.episode_steps * self.task.training_share)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int(self.np_random.integers(2**31)) if seed is None else seed, options=options)


def _least_s(call, number=1):
    """The first repeat also compiles."""
    return min(timeit.repeat(call, timer=clock, number=number, repeat=4)) / number


def _batched_rate(backend_name, rigs):
    bench, rng = builtin_task("track").bench, np.random.default_rng(0)
    with closing(open_backend(backend_name, bench, "position", rigs=rigs, randomise=rng)) as backend:
        env = RigVecEnv(BatchEnv(Track(bench, rigs=rigs), backend, seed=0, training=True))
        actions = rng.normal(0, 0.2, (env.batch_env.task.episode_steps, rigs, 1))
        env.reset()
        return actions.size / _least_s(lambda: [env.advance(action) for action in actions])


def _plain_rate(env):
    actions = np.random.default_rng(0).normal(0, 0.2, (env.task.episode_steps, 1))
    return len(actions) / _least_s(lambda: [env.reset(), *map(env.step, actions)], 5)


def _training_rate(task, backend_name, steps):
    settings = replace(recipe(task, "ppo"), patience=1000)
    run = learn(task, task.bench, settings, backend=backend_name, max_steps=steps, clock=clock)
    return run.steps / run.seconds, run.policy


def _plain_training_rate(env):
    model = stable_baselines3.PPO("MlpPolicy", env, device="cpu")
    model.set_logger(Logger(None, []))
    return model.n_steps / _least_s(lambda: model.learn(model.n_steps))


def _call_row(policy, env):
    with tempfile.TemporaryDirectory() as folder:
        save_policy(policy, Path(folder, "policy.safetensors"))
        loaded = load_policy(folder)
    shape = {"net_arch": [len(biases) for _, biases in policy.network.layers[:-1]]}
    model, observation = stable_baselines3.PPO("MlpPolicy", env, policy_kwargs=shape, device="cpu"), env.reset()[0]
    ours_s = _least_s(lambda: loaded(observation), 5000)
    theirs_s = _least_s(lambda: model.predict(observation, deterministic=True), 1000)
    measured = f"{ours_s * 1e6:.1f} µs against {theirs_s * 1e6:.0f} µs: {theirs_s / ours_s:.1f}×"
    return Row("One call of a loaded policy, against SB3's `predict`", measured, "at least 5×", theirs_s >= 5 * ours_s)


def measure() -> list[Row]:
    task = builtin_task("track")
    rigs, fast = recipe(task, "ppo").n_envs, _batched_rate("fast", 2048)
    fast_training, policy = _training_rate(task, "fast", 500_000)
    bullet, (bullet_training, _) = _batched_rate("bullet", rigs), _training_rate(task, "bullet", 200_000)
    with PlainEnv("track") as env:
        plain, call_row = _plain_rate(env), _call_row(policy, env)
        plain_training = _plain_training_rate(env)
    stepping, training = bullet / plain, bullet_training / plain_training
    return [
        Row("`track` on `fast`, 2,048 rigs", f"{fast:,.0f} steps/s", "at least 1,000,000", fast >= 1e6),
        Row("... training our PPO, evaluation included", f"{fast_training:,.0f} steps/s"),
        Row("`track` on one plain PyBullet env", f"{plain:,.0f} steps/s", "at least 4,000", plain >= 4000),
        Row("... training SB3's PPO, no evaluation", f"{plain_training:,.0f} steps/s"),
        Row(
            f"`track` on `bullet`, {rigs} rigs", f"{bullet:,.0f} steps/s: {stepping:.1f}×", "at least 5×", stepping >= 5
        ),
        Row(
            "... training our PPO, evaluation included",
            f"{bullet_training:,.0f} steps/s: {training:.1f}×",
            "at least 5×",
            training >= 5,
        ),
        call_row,
    ]

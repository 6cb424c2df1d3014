"""Timing any learner with SB3's interface until it has solved a task."""

import os
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from servo_rl.bench.builtin import builtin_bench
from servo_rl.bench.file import load_bench
from servo_rl.env.backends import BackendFactory, open_backend
from servo_rl.env.batch_env import BatchEnv
from servo_rl.learning.best_policy import confirming_evaluator, validation_evaluator
from servo_rl.learning.sharing import Sharing
from servo_rl.learning.simulation import explore, learn
from servo_rl.learning.vec_env import RigVecEnv
from servo_rl.tasks import TASKS, Arm, Furuta

SO101_BENCH = Path(__file__).parents[2] / "hardware/so101.toml"
RACES = (*TASKS, "so101")
ENDLESS_STEPS = 2**40


class Finish(NamedTuple):
    seconds: float  # to a solved policy, or the cap
    steps: int
    solved: bool
    success_rate: float = 1.0  # the best that it reached


def builtin_task(name, control=None):
    return TASKS[name](builtin_bench(TASKS[name].builtin_bench), control)


def race_task(race):
    return Arm(load_bench(SO101_BENCH)) if race == "so101" else builtin_task(race)


class FurutaFreeToRock(Furuta):
    """The cost of travel slows a learner that starts from nothing, and the test of "solved" does not need it."""

    travel_cost = 0.0


def peer_task(race):
    task = race_task(race)
    return FurutaFreeToRock(task.bench) if race == "furuta" else task


def race_title(race) -> str:
    return "`arm` on the SO-101" if race == "so101" else f"`{race}`"


@contextmanager
def one_core():
    """Threads and processes that start within it stay on that core too. Only Linux can pin them."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


class _Solved(Exception):
    pass


def our_finish(task, settings, seed, cap_s, clock=time.perf_counter) -> Finish:
    """Our survey of the reward and all evaluations count."""

    def stop_when_solved(run):
        if run.solved:
            raise _Solved(run)

    try:
        run = learn(
            task, task.bench, settings, seed=seed, max_seconds=cap_s, on_evaluation=stop_when_solved, clock=clock
        )
    except _Solved as solved:
        (run,) = solved.args
    steps, seconds = run.solved_at or (run.steps, run.seconds)
    return Finish(seconds, steps, run.solved, run.result.success_rate)


class PeerEnv(RigVecEnv):
    """What our learners train on, with rewards of unit size. A peer is spared the `infos` that it has no use for."""

    def __init__(self, task, settings, seed):
        rigs, rng = task.spawn(settings.n_envs), np.random.default_rng([seed, 1])
        rigs.training = True
        backend = open_backend("fast", task.bench, task.control, rigs=rigs.rigs, randomise=rng)
        super().__init__(BatchEnv(rigs, backend, seed=seed, training=True), stagger=True, sharing=Sharing.of(task))
        self.reward_scale = 1 / float(explore(self, None, rng)[1].std())

    def step_wait(self):
        outcome, infos = self.advance(self._actions), [{}] * self.num_envs
        done = outcome.terminated | outcome.truncated
        for row in np.flatnonzero(done):
            infos[row] = {"terminal_observation": outcome.reached[row], "TimeLimit.truncated": outcome.truncated[row]}
        return outcome.observation, outcome.reward, done, infos


def falling_rate(settings):
    """Our step size, for SB3's interface, which passes the share of the run that is left."""
    return lambda left: settings.learning_rate_after((1 - left) * ENDLESS_STEPS)


class Referee(BaseCallback):
    """Holds a peer to the test of "solved" that our learners meet, as often as its settings say."""

    def __init__(self, task, settings, seed, cap_s, clock=time.perf_counter):
        super().__init__()
        self._evaluator = validation_evaluator(task, task.bench, BackendFactory("fast"), seed)
        self._sharing, self._eval_steps, self._cap_s, self._clock = Sharing.of(task), settings.eval_steps, cap_s, clock
        self._evaluated_steps = self._attempts = 0
        self._solved, self._success_rate = False, 0.0

    def finish(self, model) -> Finish:
        model.set_logger(Logger(None, []))
        model.learn(ENDLESS_STEPS, self, log_interval=ENDLESS_STEPS)
        return Finish(self._seconds, model.num_timesteps, self._solved, self._success_rate)

    def rehearse(self, model):
        """Have the model act on as many rows as each kind of evaluation has."""
        for rigs in (self._evaluator.episodes, confirming_evaluator(self._evaluator, 1).episodes):
            rows = np.zeros((rigs * self._sharing.copies, *model.observation_space.shape), np.float32)
            model.predict(rows, deterministic=True)

    def _on_training_start(self):
        self._started_s = self._clock()

    def _on_rollout_start(self):
        if (steps := self.model.num_timesteps) - self._evaluated_steps >= self._eval_steps:
            self._evaluated_steps, result = steps, self._evaluator.evaluate(self._act)
            self._success_rate = max(self._success_rate, result.success_rate)
            if result.solved:
                self._attempts += 1
                self._solved = confirming_evaluator(self._evaluator, self._attempts).evaluate(self._act).solved

    def _on_step(self):
        self._seconds = self._clock() - self._started_s
        return not self._solved and self._seconds < self._cap_s

    def _act(self, observations):
        actions = self.model.predict(self._sharing.observations(observations), deterministic=True)[0]
        return actions.reshape(len(observations), -1)


def finishes(finish, seeds) -> list[Finish]:
    """For each seed, or until so many have run into the cap that the median is known to."""
    runs = []
    for seed in seeds:
        if sum(not run.solved for run in runs) <= len(seeds) / 2:
            runs.append(finish(seed))
    return runs


def median_s(runs) -> float:
    return median(each.seconds for each in runs)


def mostly_solved(runs) -> bool:
    return sum(each.solved for each in runs) > len(runs) / 2


def ratio_text(theirs, ours) -> str:
    """A peer that ran into its cap on most seeds gives only a lower bound."""
    return f"{'' if mostly_solved(theirs) else 'over '}{median_s(theirs) / median_s(ours):.1f}×"


def finish_text(runs) -> str:
    if not mostly_solved(runs):
        return f"unsolved after {median_s(runs):.0f} s, at best {max(each.success_rate for each in runs):.0%} success"
    slowest = max(runs)
    ends = f"from {min(runs).seconds:.2f} to {'' if slowest.solved else 'unsolved at '}{slowest.seconds:.2f}"
    return f"median {median_s(runs):.2f} s, {ends}"

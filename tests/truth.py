"""Judging a controller on the mock by where the shaft truly is, not by what the driver reports."""

from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array, Reading
from servo_rl.bench import Bench
from servo_rl.emulator import EmulatedBus
from servo_rl.env.backends import closing, open_backend
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.rollout import Actor, control_step
from servo_rl.tasks import Task

UNSEEN_SEEDS = 1_000_000


class Truth(NamedTuple):
    misses: Array  # [judged steps, episodes]
    travel_ratio: float  # the shaft's over the goal's, where the goal moves


def true_episodes(
    bus: EmulatedBus,
    task: Task,
    actor: Actor | None,
    count: int,
    seed: int,
    goal_rad: Array | None = None,
    bench: Bench | None = None,
) -> Truth:
    """New episodes from the task's own start poses. No actor means the stock controller. `bench` has other gains."""
    truth = task.spawn(1)
    misses, goal_travel_rad = np.zeros((task.judged_steps.stop, count)), 0.0
    bus.reset_stats()
    with closing(open_backend("mock", bench or task.bench, task.control, mock_bus=bus)) as backend:
        batch_env = BatchEnv(task, backend, seed=seed + UNSEEN_SEEDS)
        for episode in range(count):
            batch_env.reset(goal_rad=goal_rad)
            for step in range(1, task.judged_steps.stop):
                earlier_goal_rad = task.goal_rad.copy()
                control_step(batch_env, actor)
                goal_travel_rad += np.abs(task.goal_rad - earlier_goal_rad).sum()
                angle_rad = bus.angle_rad + bus.zero_errors_rad  # no controller can know of a wrong zero
                truth.advance(task.action, Reading.idle(angle_rad[None], bus.speed_rad_s[None]), task.goal_rad)
                misses[step, episode] = truth.miss()[0]
        travel_ratio = bus.stats.travel_rad.sum() / goal_travel_rad if goal_travel_rad else np.nan
    return Truth(misses[task.judged_steps], travel_ratio)

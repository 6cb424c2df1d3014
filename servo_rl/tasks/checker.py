"""Finding the mistakes in a user's task before anything is written or moved."""

import sys
import traceback

import numpy as np

from servo_rl.backend import Array, Reading
from servo_rl.errors import SetupError
from servo_rl.tasks.base import Task

RIGS = 13  # unlike any number of joints, so that a mix-up of the two axes shows


def check_task(like: Task) -> None:
    """Call every method of the task once, on made-up readings."""
    try:
        _one_step(like.spawn(RIGS))
    except SetupError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own_file = getattr(sys.modules.get(type(like).__module__), "__file__", None)
        place = next((f" at line {each.lineno}" for each in reversed(frames) if each.filename == own_file), "")
        raise SetupError(
            f"The task {type(like).__name__} failed{place}: {type(error).__name__}: {error}. "
            "Its methods work on arrays of [rigs, joints]."
        ) from error


def checked_reward(task: Task, reward: Array) -> Array:
    if np.shape(reward) != (task.rigs,) or not np.isfinite(reward).all():
        raise SetupError(
            f"{type(task).__name__}.reward must give one finite number for each rig, an array of shape "
            f"({task.rigs},). It gave shape {np.shape(reward)}, with values such as {np.max(reward)}."
        )
    return np.asarray(reward)


def _one_step(task: Task) -> None:
    rng = np.random.default_rng(0)
    pose_rad, action = task.draw_pose(rng, RIGS, True), rng.uniform(-1, 1, (RIGS, task.action_size))
    task.draw_start(rng, RIGS, True)
    task.begin(np.ones(RIGS, bool), Reading.idle(pose_rad), rng)
    if np.shape(task.request(action)) != (RIGS, task.joints):
        raise SetupError(f"{type(task).__name__}.request must give {task.joints} number(s) for each rig, one a joint.")
    task.advance(action, Reading.idle(pose_rad, rng.uniform(-0.1, 0.1, pose_rad.shape)))
    checked_reward(task, task.reward())
    if not np.isfinite(task.observe()).all():
        raise SetupError(f"{type(task).__name__}.features gave NaN. Every feature must be a number.")
    if np.shape(task.miss()) != (RIGS,):
        raise SetupError(f"{type(task).__name__}.miss must give an array with one number for each rig.")
    misses = np.tile(task.miss(), (len(task.judged_steps), 1))
    for name, flags in (("terminated", task.terminated()), ("succeeded", task.succeeded(misses, misses))):
        if np.shape(flags) != (RIGS,):
            raise SetupError(f"{type(task).__name__}.{name} must give an array with one flag for each rig.")

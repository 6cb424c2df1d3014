"""Moving goals for an arm, all along which it is clear and can be held."""

from collections.abc import Callable

import numpy as np

from servo_rl.backend import Array
from servo_rl.tasks.base import Task

SIZES = (0.85, 0.7, 0.55, 0.4, 0.25, 0.1, 0.0)  # of each draw after the first
CHECKED_EVERY_S = (0.5, 0.12)  # the first check is cheap, and finds most faults


def possible_paths(task: Task, draw: Callable[[int], Array], count: int) -> Array:
    """[count, steps, joints] about the task's home. One that fails is drawn again, and smaller.

    `draw(count)` gives that many paths about zero.
    """
    paths_rad, todo = task.home_rad + draw(count), np.arange(count)
    for size in SIZES if task.minds_poses else ():
        passed = np.ones(len(todo), bool)
        for every_s in CHECKED_EVERY_S:
            stride = max(round(every_s * task.bench.rate_hz), 1)
            passed[passed] = task.possible(paths_rad[todo[passed], stride::stride]).all(axis=1)
        if not len(todo := todo[~passed]):
            break
        paths_rad[todo] = task.home_rad + size * draw(len(todo))
    return paths_rad

"""Moving goals for an arm, which it can follow without the shield having to slow it."""

from collections.abc import Callable

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.tasks.base import Task

SIZES = (0.85, 0.7, 0.55, 0.4, 0.25, 0.1, 0.0)  # of each draw after the first
GLANCE_EVERY_S, CHECK_EVERY_S = 0.5, 0.2  # a glance is cheap, and finds most faults
BRAKING_S = 0.3  # the shield slows an arm that would meet a boundary in less


def possible_paths(task: Task, draw: Callable[[int], Array], count: int) -> Array:
    """[count, steps, joints] about the task's home. One that fails is drawn again, and smaller.

    `draw(count)` gives that many paths about zero.
    """
    paths_rad, todo = task.home_rad + draw(count), np.arange(count)
    for size in SIZES if task.minds_poses else ():
        stride = max(round(GLANCE_EVERY_S * task.bench.rate_hz), 1)
        passed = np.asarray(task.possible(paths_rad[todo, stride::stride]).all(axis=1))
        passed &= (np.abs(task.scaled(paths_rad[todo])) < 1).all(axis=(1, 2))
        passed[passed] = _leave_room(task, paths_rad[todo[passed]])
        if not len(todo := todo[~passed]):
            break
        paths_rad[todo] = task.home_rad + size * draw(len(todo))
    return paths_rad


def _leave_room(task: Task, paths_rad: Array) -> Mask:
    bench = task.bench
    stride = max(round(CHECK_EVERY_S * bench.rate_hz), 1)
    poses_rad = task.whole_pose(paths_rad, task.held_at_rest_rad)
    speeds_rad_s = (np.diff(poses_rad, axis=1) * bench.rate_hz)[:, ::stride].clip(
        -bench.max_speed_rad_s, bench.max_speed_rad_s
    )
    shape = speeds_rad_s.shape
    room_m, slope_m_rad = bench.workspace.room(poses_rad[:, :-1:stride].reshape(-1, shape[2]))
    nearing_m_s = np.maximum(-slope_m_rad * speeds_rad_s.reshape(-1, shape[2], 1).astype(np.float32), 0).sum(axis=1)
    return np.asarray((room_m > BRAKING_S * nearing_m_s).all(axis=1).reshape(shape[:2]).all(axis=1))

"""A clear path to an arm's rest pose, which itself lies beyond the boundaries of its workspace."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench

SPARE_M = 0.01
WIDENING_RAD, MOST_WIDENINGS, FRUITLESS_WIDENINGS = math.radians(1.5), 80, 6
SEARCHES = 20
NEAR_REST_RAD = math.radians(6)
CHECKED_EVERY_RAD = math.radians(4)
DETOURS = 60
SPEED_SHARE = 0.4  # of each joint's limit
LANDING_M_S, LANDING_RAD_S = 0.06, math.radians(25)  # of the tip and of any joint, on the last of the way


class Path(NamedTuple):
    """Poses as [steps, joints], one for each control step."""

    clear_rad: Array  # to just outside the rest pose
    landing_rad: Array  # and from there into it


def parking_path(bench: Bench, start_rad: Array, rest_rad: Array, tick: Callable[[], None]) -> Path:
    """`tick` keeps the control loop going while the path is looked for."""
    if np.abs(rest_rad - start_rad).max() < NEAR_REST_RAD:
        return Path(np.empty((0, len(rest_rad))), _paced(bench, [start_rad, rest_rad], landing=True))
    leaving, landing = (_way_out(bench, pose_rad, tick) for pose_rad in (start_rad, rest_rad))
    corners = [*leaving, *_detour(bench, leaving[-1], landing[-1], tick), landing[-1]]
    return Path(_paced(bench, corners, landing=False), _paced(bench, landing[::-1], landing=True))


def _way_out(bench: Bench, pose_rad: Array, tick: Callable[[], None]) -> list[Array]:
    """From a pose into the workspace, by steps that each widen all the gaps that are too narrow."""
    low_rad, high_rad = np.minimum(bench.ranges_rad[0], pose_rad), np.maximum(bench.ranges_rad[1], pose_rad)
    poses_rad, best, least_lack_m = [pose_rad], 0, math.inf
    for step in range(MOST_WIDENINGS):
        (room_m,), (slopes,) = bench.workspace.room(poses_rad[-1][None])
        if (lack_m := np.maximum(SPARE_M - room_m, 0.0).sum()) < least_lack_m:
            best, least_lack_m = step, lack_m
        if not lack_m or step > best + FRUITLESS_WIDENINGS:
            break
        ways = slopes.T[room_m < SPARE_M] * ~bench.held
        ways *= np.where(ways > 0, poses_rad[-1] < high_rad, poses_rad[-1] > low_rad)
        poses_rad.append((poses_rad[-1] + WIDENING_RAD * _common_way(ways)).clip(low_rad, high_rad))
        if step % FRUITLESS_WIDENINGS == 0:
            tick()
    return poses_rad[: best + 1]


def _common_way(ways: Array) -> Array:
    """The unit vector that is at the least angle to the furthest of these, by the method of Frank and Wolfe."""
    ways = ways / (np.linalg.norm(ways, axis=1, keepdims=True) + 1e-9)
    common = ways.mean(axis=0)
    for search in range(SEARCHES):
        common += (ways[(ways @ common).argmin()] - common) / (search + 3)
    return np.asarray(common / (np.linalg.norm(common) + 1e-9))


def _detour(bench: Bench, start_rad: Array, end_rad: Array, tick: Callable[[], None]) -> list[Array]:
    """A pose to go by, if the straight way is not clear. If none will do, the shield slides the arm along that way."""
    spare_m = bench.workspace.room(np.array([start_rad, end_rad])).room_m.min(axis=0).clip(max=SPARE_M) - SPARE_M / 2

    def is_clear(one_rad: Array, other_rad: Array) -> bool:
        tick()
        poses_rad = np.linspace(one_rad, other_rad, 2 + int(np.abs(other_rad - one_rad).max() / CHECKED_EVERY_RAD))
        return bool((bench.workspace.room(poses_rad).room_m >= spare_m).all())

    if is_clear(start_rad, end_rad):
        return []
    # Each is partway from the straight way's middle to some pose far from it.
    middle_rad, poses_rad = (start_rad + end_rad) / 2, bench.mechanism.sample_poses(*bench.ranges_rad)
    poses_rad = middle_rad + (poses_rad - middle_rad) * ~bench.held * np.linspace(0.2, 1, len(poses_rad))[:, None]
    poses_rad = poses_rad[bench.workspace.allows(poses_rad, 2 * SPARE_M)]
    for pose_rad in poses_rad[:: max(len(poses_rad) // DETOURS, 1)]:
        if is_clear(start_rad, pose_rad) and is_clear(pose_rad, end_rad):
            return [pose_rad]
    return []


def _paced(bench: Bench, corners: list[Array], *, landing: bool) -> Array:
    corners_rad = np.array(corners)
    turns_rad = np.abs(np.diff(corners_rad, axis=0))
    speed_rad_s = np.minimum(SPEED_SHARE * bench.max_speed_rad_s, LANDING_RAD_S if landing else math.inf)
    legs_s = (turns_rad / speed_rad_s).max(axis=1)
    if landing:
        travel_m = np.linalg.norm(np.diff(bench.mechanism.tip_m(corners_rad), axis=0), axis=1)
        legs_s = np.maximum(legs_s, travel_m / LANDING_M_S)
    times_s = np.concatenate([[0.0], legs_s.cumsum()])
    steps_s = np.arange(0.0, times_s[-1] + bench.period_s, bench.period_s)
    return np.array([np.interp(steps_s, times_s, angles_rad) for angles_rad in corners_rad.T]).T

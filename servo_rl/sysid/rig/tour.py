"""The motion that reveals a whole rig: straight moves of all joints at once, between poses that its shield allows."""

import math
from itertools import cycle
from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.bench import Bench
from servo_rl.bench.workspace import strength_nm
from servo_rl.mechanism import ARM_JOINTS
from servo_rl.sysid.excitation import RANGE_SHARE, free_speed_rad_s

FASTEST_RAD_S, SPEED_SHARE = 1.8, 0.6  # the share is of a joint's speed limit, and of what its effort limit gives
SPARES_M = (0.02, 0.005)  # inside the workspace, for a moving arm: the second, if the first leaves no room
LIGHT_SHARE = 0.7  # of a joint's strength, which leaves room for a payload that nobody declared
CHOICES, TRIES, CHECKS = 48, 8, 12  # poses drawn at once, how often, and places checked along a move
SHORTEST_MOVE_S = 0.02
LONGEST_MOVE_S = 2.0  # a slow joint makes shorter moves
SLACK_M = 0.001


class Leg(NamedTuple):
    """One move, and a pause."""

    reach_rad: float  # of each joint, at most
    speed_share: float  # of the fastest; a jump has more than all of it
    pause_s: float


# Wide moves show gravity and speed, jumps inertia and delay, and creeping and stopping show friction.
_WIDE_RAD, _NARROW_RAD = math.radians(65), math.radians(5)
_LEGS = (
    Leg(_WIDE_RAD, 0.7, 0.3), Leg(_NARROW_RAD, math.inf, 0.35), Leg(_WIDE_RAD, 1.0, 0.1), Leg(_NARROW_RAD, 0.08, 0.15),
    Leg(_WIDE_RAD / 2, 0.3, 0.25), Leg(_WIDE_RAD, 1.0, 0.3), Leg(_NARROW_RAD, math.inf, 0.2),
    Leg(_NARROW_RAD, math.inf, 0.3),
)  # fmt: skip


def moves_together(bench: Bench) -> bool:
    """An arm's joints cannot take turns with the others at zero: that is slow, and the pose may not be clear."""
    is_arm = len(bench.joints) >= ARM_JOINTS or (len(bench.joints) > 1 and bench.table_m is not None)
    return is_arm and bool(bench.description) and not any(joint.continuous for joint in bench.joints)


class Route(NamedTuple):
    """Goals over time. Each move starts and ends smoothly."""

    times_s: Array
    poses_rad: Array  # [times, joints]

    @property
    def seconds(self) -> float:
        return float(self.times_s[-1])

    def at(self, time_s: float) -> Array:
        share, index = math.modf(float(np.interp(time_s, self.times_s, np.arange(len(self.times_s)))))
        here_rad, next_rad = self.poses_rad[int(index)], self.poses_rad[min(int(index) + 1, len(self.times_s) - 1)]
        return np.asarray(here_rad + (next_rad - here_rad) * (1 - math.cos(math.pi * share)) / 2)


class Tour:
    """Plans one route after another, each from the end of the last. Held joints stay as they are.

    Args:
        bench: The rig.
        start_rad: Where it is, which may be its rest pose, with links that touch.
        seed: Fixes the poses.
    """

    def __init__(self, bench: Bench, start_rad: Array, seed: int = 0) -> None:
        self._bench, self._rng, self._visited_rad = bench, np.random.default_rng(seed), [start_rad]
        low_rad, high_rad = bench.ranges_rad
        self._middle_rad, self._half_rad = (low_rad + high_rad) / 2, RANGE_SHARE * (high_rad - low_rad) / 2
        self._held_rad, self._strength_nm = start_rad.clip(low_rad, high_rad), strength_nm(bench)
        driven_rad_s = bench.max_effort * [free_speed_rad_s(joint) for joint in bench.joints]
        self._top_rad_s = np.minimum(SPEED_SHARE * np.minimum(bench.max_speed_rad_s, driven_rad_s), FASTEST_RAD_S)

    def into_the_open(self) -> Route:
        """The shortest move to a pose with room around it. Its start may be in contact, so it is not for a fit."""
        here_rad = self._visited_rad[-1]
        poses_rad = self._reachable(here_rad, np.full(len(here_rad), math.pi))
        nearest = (np.abs(poses_rad - here_rad) / self._top_rad_s).max(axis=1).argmin()
        return self._route([(poses_rad[nearest], Leg(math.pi, 0.7, 0.4))])

    def onwards(self, seconds: float) -> Route:
        """Whole legs, for about that long."""
        stops: list[tuple[Array, Leg]] = []
        here_rad, seen_rad, legs = self._visited_rad[-1], list(self._visited_rad), cycle(_LEGS)
        while seconds > 0:
            leg = next(legs)
            reach_rad = np.minimum(leg.reach_rad, leg.speed_share * self._top_rad_s * LONGEST_MOVE_S * 2 / math.pi)
            poses_rad = self._reachable(here_rad, reach_rad)
            novelty = np.abs((poses_rad[:, None] - seen_rad) / self._half_rad).sum(axis=2).min(axis=1)
            stops.append((poses_rad[novelty.argmax()], leg))
            seconds -= self._move_s(here_rad, *stops[-1]) + leg.pause_s
            seen_rad.append(here_rad := stops[-1][0])
        return self._route(stops)

    def _route(self, stops: list[tuple[Array, Leg]]) -> Route:
        spans_s, poses_rad = [0.0], [self._visited_rad[-1]]
        for pose_rad, leg in stops:
            spans_s += [self._move_s(poses_rad[-1], pose_rad, leg), leg.pause_s]
            poses_rad += [pose_rad, pose_rad]
            self._visited_rad.append(pose_rad)
        return Route(np.cumsum(spans_s), np.array(poses_rad))

    def _move_s(self, from_rad: Array, to_rad: Array, leg: Leg) -> float:
        mean_rad_s = leg.speed_share * self._top_rad_s * 2 / math.pi
        return max(float((np.abs(to_rad - from_rad) / mean_rad_s).max()), SHORTEST_MOVE_S)

    def _reachable(self, here_rad: Array, reach_rad: Array) -> Array:
        """[poses, joints]: some that are allowed, with a clear way there. If there is none, the present one."""
        low_rad, high_rad = self._middle_rad - self._half_rad, self._middle_rad + self._half_rad
        shape, wide = (CHOICES, len(here_rad)), bool(reach_rad.min() >= math.pi)
        for spare_m, light_share in zip(SPARES_M, (LIGHT_SHARE, 1.0), strict=True):
            for attempt in range(TRIES):
                if wide:
                    poses_rad = self._rng.uniform(low_rad, high_rad, shape)
                else:
                    turns_rad = reach_rad * self._rng.choice([-1, 1], shape) * self._rng.uniform(0.4, 1.0, shape)
                    poses_rad = (here_rad + 0.75**attempt * turns_rad).clip(low_rad, high_rad)
                poses_rad = np.where(self._bench.held, self._held_rad, poses_rad)
                light = np.abs(self._bench.mechanism.holding_nm(poses_rad)) <= light_share * self._strength_nm
                poses_rad = poses_rad[light.all(axis=1) & self._bench.workspace.allows(poses_rad, spare_m)]
                if len(poses_rad) and len(poses_rad := poses_rad[self._clear_ways(here_rad, poses_rad, spare_m)]):
                    return np.asarray(poses_rad)
        return here_rad[None]

    def _clear_ways(self, here_rad: Array, poses_rad: Array, spare_m: float) -> Mask:
        """A move may start nearer to a boundary than it would go, but must not then get any nearer."""
        ways_rad = here_rad + np.linspace(0, 1, CHECKS)[:, None, None] * (poses_rad - here_rad)
        room_m = self._bench.workspace.room(ways_rad.reshape(-1, len(here_rad))).room_m
        room_m = room_m.reshape(CHECKS, len(poses_rad), room_m.shape[1])
        return np.asarray((room_m >= np.minimum(room_m[0], spare_m) - SLACK_M).all(axis=(0, 2)))

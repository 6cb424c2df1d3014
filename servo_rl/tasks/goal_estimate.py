"""Where a goal is and how it moves, from nothing but the value that it has in each control period.

A goal that rests, or changes smoothly in every period, is taken as it is. Any other is taken to be a stream of samples,
and goes to `SampledGoals`, which costs far more.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.tasks.goal_filter import Indices
from servo_rl.tasks.sampled_goals import SLOWEST_INTERVAL_S, SampledGoals, Samples

SMOOTH_RAD_S, SMOOTH_JERK_RAD_S3 = 10.0, math.radians(600)  # a sine up to that frequency is smooth, as is that jerk
SMOOTHNESS_GAIN = 0.2  # of the running mean that tells
PROVING_PERIODS, REGAINING_PERIODS = 3, 8  # in a row with a smooth change: from rest, and from being sampled
MOST_UNCOMPILED = 12  # goals: as many as one rig can have, since running a policy must not load numba
_HISTORY = np.dtype(
    [
        *((name, float) for name in ("given_rad", "stride_rad", "bend_rad")),  # the last goal, and its two differences
        *((name, float) for name in ("changes", "held_s", "jerk_rad", "size_rad", "max_speed_rad_s")),
        *((name, float) for name in ("earlier_rad", "interval_s")),  # the goal before, and how long it had stood
        *((name, bool) for name in ("jumped", "rough", "in_doubt", "sampled")),
    ],
    align=True,
)


class GoalEstimate:
    """One estimate for each joint of each rig. Call `update` once in every control period.

    Args:
        rigs: How many run side by side.
        period_s: The control period.
        low_rad: Per joint, the lowest goal.
        high_rad: Likewise, the highest.
        max_speed_rad_s: The speed limit, for all joints or for each.

    Attributes:
        angle_rad: [rigs, joints], as are the next two.
        speed_rad_s: Over the latest period, and within the speed limit.
        acceleration_rad_s2: The change of that speed.
    """

    def __init__(
        self, rigs: int, period_s: float, low_rad: Array, high_rad: Array, max_speed_rad_s: Array | float
    ) -> None:
        shape = (rigs, len(low_rad))
        self._period_s, self._low_rad, self._high_rad = period_s, low_rad, high_rad
        self._max_speed_rad_s = np.broadcast_to(max_speed_rad_s, shape).copy()
        self.angle_rad, self.speed_rad_s, self.acceleration_rad_s2 = np.zeros((3, *shape))
        self._history = np.zeros(math.prod(shape), _HISTORY)
        self._history["max_speed_rad_s"] = self._max_speed_rad_s.ravel()
        self._sampled = SampledGoals(period_s, self._max_speed_rad_s.ravel())
        if len(self._history) > MOST_UNCOMPILED:  # now, so that compiling does not count against a run's time
            _compiled_differentiate()(self._history[:0], *np.zeros((3, 0)), period_s, SLOWEST_INTERVAL_S)

    def reset(self, which: Mask, goal_rad: Array) -> None:
        """The rigs in `which` forget their past, and have goals that rest at their rows of `goal_rad`."""
        self.angle_rad = np.where(which[:, None], goal_rad, self.angle_rad)
        self.speed_rad_s[which] = self.acceleration_rad_s2[which] = 0.0
        history, goals = self._history, np.repeat(which, len(self._low_rad))
        history["given_rad"][goals] = self.angle_rad.ravel()[goals]
        for name, value in (("stride_rad", 0.0), ("changes", 0.0), ("held_s", math.inf), ("sampled", False)):
            history[name][goals] = value
        self._sampled.forget(goals)

    def update(self, goal_rad: Array) -> None:
        """Take in the goal as it is given in this period."""
        history, earlier_rad_s = self._history, self.speed_rad_s
        self.angle_rad = np.array(goal_rad, float, order="C")
        self.speed_rad_s, self.acceleration_rad_s2 = np.empty(goal_rad.shape), np.empty(goal_rad.shape)
        estimate = self.angle_rad.ravel(), self.speed_rad_s.ravel(), self.acceleration_rad_s2.ravel()
        differentiate = _differentiate if len(history) <= MOST_UNCOMPILED else _compiled_differentiate()
        if not differentiate(history, *estimate, self._period_s, SLOWEST_INTERVAL_S):
            return
        jumped, rough = history["jumped"], history["rough"]
        if jumped.any():
            stepped = jumped & (history["interval_s"] > SLOWEST_INTERVAL_S)
            rough = rough | (jumped & ~self._sampled.believe(stepped, history["earlier_rad"]))
        if (rough | history["sampled"]).any():
            self._estimate_sampled(np.flatnonzero(rough | (history["sampled"] & history["in_doubt"])), earlier_rad_s)

    def _estimate_sampled(self, places: Indices, earlier_rad_s: Array) -> None:
        history, limit_rad_s = self._history, self._max_speed_rad_s
        samples = Samples(*(history[name][places] for name in ("given_rad", "earlier_rad", "interval_s")))
        self._sampled.choose(places, ~history["sampled"][places], samples, earlier_rad_s.take(places))
        estimate, ended = self._sampled.update(samples)
        for array, values in zip((self.angle_rad, self.speed_rad_s, self.acceleration_rad_s2), estimate, strict=True):
            array.put(places, values)
        self.angle_rad = np.minimum(np.maximum(self.angle_rad, self._low_rad), self._high_rad)
        self.speed_rad_s = np.minimum(np.maximum(self.speed_rad_s, -limit_rad_s), limit_rad_s)
        history["sampled"] = False
        history["sampled"][places] = ~ended


def _differentiate(
    history: Any, goals_rad: Array, speeds_rad_s: Array, accelerations_rad_s2: Array, period_s: float, slowest_s: float
) -> bool:
    """Take each goal as it is, and note how smooth it has been. Returns whether any may be a stream of samples.

    It is in plain floats, which on one rig is quicker than NumPy, and which numba compiles for many.
    """
    suspect = False
    for place in range(len(history)):
        past, goal_rad = history[place], goals_rad[place]
        stride_rad, interval_s = goal_rad - past["given_rad"], past["held_s"] + period_s
        bend_rad, changed, size_rad = stride_rad - past["stride_rad"], stride_rad != 0, abs(stride_rad)
        changes = past["changes"] + 1 if changed else 0.0
        proved, jerk_rad, mean_size_rad = changes >= PROVING_PERIODS, 0.0, 0.0
        if proved:
            jerk_rad = past["jerk_rad"] + SMOOTHNESS_GAIN * (abs(bend_rad - past["bend_rad"]) - past["jerk_rad"])
            mean_size_rad = past["size_rad"] + SMOOTHNESS_GAIN * (size_rad - past["size_rad"])
        allowed_rad = (SMOOTH_RAD_S * period_s) ** 2 * mean_size_rad + SMOOTH_JERK_RAD_S3 * period_s**3
        limit_rad_s = past["max_speed_rad_s"]
        past["rough"] = rough = jerk_rad > allowed_rad or (changed and period_s < interval_s <= slowest_s)
        past["jumped"] = jumped = not proved and size_rad > limit_rad_s * period_s
        past["in_doubt"] = changes < REGAINING_PERIODS or jerk_rad > allowed_rad / 2
        suspect = suspect or rough or jumped or past["sampled"]

        # One change alone may be a step, and two that differ much may be noise.
        rate_hz = 1 / period_s if proved or 2 * abs(bend_rad) < size_rad else 0.0
        speeds_rad_s[place] = min(max(stride_rad * rate_hz, -limit_rad_s), limit_rad_s)
        accelerations_rad_s2[place] = bend_rad * rate_hz / period_s
        past["earlier_rad"], past["interval_s"] = past["given_rad"], interval_s
        past["given_rad"], past["stride_rad"], past["bend_rad"] = goal_rad, stride_rad, bend_rad
        past["changes"], past["held_s"] = changes, 0.0 if changed else interval_s
        past["jerk_rad"], past["size_rad"] = jerk_rad, mean_size_rad
    return suspect


@cache
def _compiled_differentiate() -> Callable[..., bool]:
    from servo_rl.kernels.jit import exact_kernel

    return exact_kernel(_differentiate, "compiled")

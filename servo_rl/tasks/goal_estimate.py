"""Where a goal is and how it moves, from nothing but the value that it has in each control period.

A goal that rests, or changes smoothly in every period, is taken as it is. Any other is taken to be a stream of samples,
and goes to `SampledGoals`, which costs far more.
"""

import math

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.tasks.sampled_goals import SLOWEST_INTERVAL_S, SampledGoals, Samples

SMOOTH_RAD_S, SMOOTH_JERK_RAD_S3 = 6.0, math.radians(600)  # a sine up to that frequency is smooth, and so is that jerk
SMOOTHNESS_GAIN = 0.2  # of the running mean that tells
PROVING_PERIODS, REGAINING_PERIODS = 3, 8  # in a row with a smooth change: from rest, and from being sampled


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
        self._given_rad, self._stride_rad, self._bend_rad = np.zeros((3, *shape))  # and its two differences
        self._changes, self._held_s, self._jerk_rad, self._size_rad = np.zeros((4, *shape))
        self._is_sampled = np.zeros(shape, bool)
        self._sampled = SampledGoals(period_s, self._max_speed_rad_s.ravel())

    def reset(self, which: Mask, goal_rad: Array) -> None:
        """The rigs in `which` forget their past, and have goals that rest at their rows of `goal_rad`."""
        self.angle_rad = np.where(which[:, None], goal_rad, self.angle_rad)
        self._given_rad = np.where(which[:, None], goal_rad, self._given_rad)
        for array in (self.speed_rad_s, self.acceleration_rad_s2, self._stride_rad, self._changes):
            array[which] = 0.0
        self._held_s[which], self._is_sampled[which] = math.inf, False
        self._sampled.forget(np.repeat(which, len(self._low_rad)))

    def update(self, goal_rad: Array) -> None:
        """Take in the goal as it is given in this period."""
        period_s, limit_rad_s, earlier_rad_s = self._period_s, self._max_speed_rad_s, self.speed_rad_s
        stride_rad, interval_s = goal_rad - self._given_rad, self._held_s + period_s
        bend_rad, changed, size_rad = stride_rad - self._stride_rad, stride_rad != 0, np.abs(stride_rad)
        self._changes = (self._changes + 1) * changed
        proved = self._changes >= PROVING_PERIODS
        self._jerk_rad += SMOOTHNESS_GAIN * (np.abs(bend_rad - self._bend_rad) - self._jerk_rad)
        self._size_rad += SMOOTHNESS_GAIN * (size_rad - self._size_rad)
        self._jerk_rad *= proved
        self._size_rad *= proved
        allowed_rad = (SMOOTH_RAD_S * period_s) ** 2 * self._size_rad + SMOOTH_JERK_RAD_S3 * period_s**3
        resumed = changed & (interval_s > period_s) & (interval_s <= SLOWEST_INTERVAL_S)
        rough = (self._jerk_rad > allowed_rad) | resumed
        if (jumped := ~proved & (size_rad > limit_rad_s * period_s)).any():
            stepped = jumped & (interval_s > SLOWEST_INTERVAL_S)
            rough |= jumped & ~self._sampled.believe(stepped.ravel(), self._given_rad.ravel()).reshape(jumped.shape)

        # One change alone may be a step, and two that differ much may be noise.
        steady = proved | (2 * np.abs(bend_rad) < size_rad)
        self.angle_rad, rate_hz = goal_rad.copy(), steady / period_s
        self.speed_rad_s, self.acceleration_rad_s2 = stride_rad * rate_hz, bend_rad * rate_hz / period_s
        if (sampled := rough | self._is_sampled).any():
            sampled &= rough | (self._changes < REGAINING_PERIODS) | (self._jerk_rad > allowed_rad / 2)
            self._estimate_sampled(sampled, goal_rad, interval_s, earlier_rad_s)
        self.speed_rad_s = np.minimum(np.maximum(self.speed_rad_s, -limit_rad_s), limit_rad_s)
        self._given_rad, self._stride_rad, self._bend_rad = goal_rad.copy(), stride_rad, bend_rad
        self._held_s = np.where(changed, 0.0, interval_s)

    def _estimate_sampled(self, sampled: Mask, goal_rad: Array, interval_s: Array, earlier_rad_s: Array) -> None:
        places = np.flatnonzero(sampled)
        samples = Samples(*(each.take(places) for each in (goal_rad, self._given_rad, interval_s)))
        self._sampled.choose(places, ~self._is_sampled.take(places), samples, earlier_rad_s.take(places))
        estimate, ended = self._sampled.update(samples)
        for array, values in zip((self.angle_rad, self.speed_rad_s, self.acceleration_rad_s2), estimate, strict=True):
            array.put(places, values)
        self.angle_rad = np.minimum(np.maximum(self.angle_rad, self._low_rad), self._high_rad)
        sampled.put(places, ~ended)
        self._is_sampled = sampled

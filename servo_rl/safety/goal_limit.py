"""Position control: a goal that moves so gently that the shaft behind it keeps its range and speed."""

import math

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.safety.arrays import clip
from servo_rl.safety.response import Response

EDGE_MARGIN_RAD = math.radians(0.25)
SPEED_FRACTION = 0.75
SAG_SAFETY_FACTOR = 1.5
LONGEST_RETREAT_RAD = math.radians(25)  # from an end that the shaft has been pushed past
SPEED_UP_LAGS = 2.0  # a goal that gains speed faster than this sets the load swinging
APPROACH_LAGS = 3.0
SHORTEST_LAG_S = 0.04  # a quicker servo is treated as this slow, or goals that alternate would make it ring
LONGEST_LAG_S = 0.1  # a heavier load is braked actively, by the bounds that `limit` is given
LEAST_DAMPING_RATIO, LEAST_TOP_HEAVY = 0.35, 0.9
LIGHT_LAG_S = 0.065  # a slower rig swings on past the range if its motor is weaker than believed
INTEGRAL_STEADINESS = 0.92
RINGING_RAD_S = 39.0  # above this natural frequency, even stopping and starting rings


class GoalLimit:
    """Limits the range, speed and acceleration of each joint's goal.

    Args:
        response: What the bench claims of its joints.
        period_s: The control period.
        rigs: How many rigs run side by side.
    """

    def __init__(self, response: Response, period_s: float, rigs: int) -> None:
        self._low_rad, self._high_rad = response.low_rad + EDGE_MARGIN_RAD, response.high_rad - EDGE_MARGIN_RAD
        self._retreat_rad = np.minimum((self._high_rad - self._low_rad) / 3, LONGEST_RETREAT_RAD)
        sag_rad_per_duty = SAG_SAFETY_FACTOR / response.stiffness_per_rad
        self._low_sag_rad = np.minimum(sag_rad_per_duty * response.pull_below_duty, self._retreat_rad)
        self._high_sag_rad = np.minimum(sag_rad_per_duty * response.pull_above_duty, self._retreat_rad)

        # A shaft outruns its goal where the load is top-heavy, a stiff loop rings, or an integral catches up.
        top_heavy = 1 + sag_rad_per_duty * response.least_slope_per_rad
        natural_rad_s = np.sqrt(response.stiffness_per_rad * response.free_speed_rad_s / response.lag_s)
        steadiness = np.minimum(top_heavy, RINGING_RAD_S / natural_rad_s).clip(0.75, 1)
        steadiness *= np.where(response.integral_per_rad_s > 0, INTEGRAL_STEADINESS, 1.0)
        self.top_speed_rad_s: Array = SPEED_FRACTION * steadiness * response.max_speed_rad_s
        # Whether a gentle goal is all that such a rig needs.
        damped = 2 * LEAST_DAMPING_RATIO * natural_rad_s * response.lag_s < 1
        pulled_out = self._low_sag_rad + self._high_sag_rad > EDGE_MARGIN_RAD
        plain = (top_heavy > LEAST_TOP_HEAVY) & ~pulled_out & (response.integral_per_rad_s == 0)
        self.suffices = bool((damped & plain & (response.lag_s < LIGHT_LAG_S)).all())

        lag_s = response.lag_s.clip(SHORTEST_LAG_S, LONGEST_LAG_S)
        self._stride_rad = self.top_speed_rad_s * period_s
        self._stride_growth_rad = self._stride_rad * period_s / (SPEED_UP_LAGS * lag_s)
        self._approach = -np.expm1(-period_s / (APPROACH_LAGS * lag_s))
        self.goal_rad: Array = np.zeros((rigs, len(lag_s)))
        self._pace_rad = np.zeros_like(self.goal_rad)

    def reset(self, angle_rad: Array, rigs: Mask | slice) -> None:
        self.goal_rad[rigs] = angle_rad
        self._pace_rad[rigs] = 0.0

    def limit(self, request_rad: Array, reading: Reading, bounds_rad: Array | None = None) -> Array:
        """`bounds_rad` holds the lowest and the highest goal. It overrules all but the range and the goal's speed."""
        goal_rad = self.goal_rad
        faster_rad = np.minimum(self._pace_rad + self._stride_growth_rad, self._stride_rad)
        slower_rad = np.maximum(self._pace_rad - self._stride_growth_rad, -self._stride_rad)
        # A load can pull the shaft ahead of its goal, so whichever is nearer to an end sets the approach.
        highest_rad = clip(reading.angle_rad, goal_rad + self._high_sag_rad, goal_rad + self._retreat_rad)
        lowest_rad = clip(reading.angle_rad, goal_rad - self._retreat_rad, goal_rad - self._low_sag_rad)
        up_rad, down_rad = (
            (self._high_rad - highest_rad) * self._approach,
            (self._low_rad - lowest_rad) * self._approach,
        )
        move_rad = clip(request_rad - goal_rad, down_rad, up_rad)
        # The goal may always stop dead, but may turn round only once its pace has wound down.
        self._pace_rad = clip(move_rad, slower_rad, faster_rad)
        move_rad = clip(move_rad, np.minimum(slower_rad, 0), np.maximum(faster_rad, 0))
        if bounds_rad is not None:
            gentle_rad = goal_rad + move_rad
            bounded_rad = clip(gentle_rad, *bounds_rad)
            overruled = bounded_rad != gentle_rad
            bounded_rad = clip(bounded_rad, self._low_rad, self._high_rad)
            move_rad = np.where(overruled, clip(bounded_rad - goal_rad, -self._stride_rad, self._stride_rad), move_rad)
            self._pace_rad = np.where(overruled, move_rad, self._pace_rad)
        self.goal_rad = goal_rad + move_rad
        return np.array(self.goal_rad)

"""Position control: a goal that moves so gently that the shaft behind it keeps its range and speed."""

import math

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.safety.response import Response

EDGE_MARGIN_RAD = math.radians(0.25)
SPEED_FRACTION = 0.75
SAG_SAFETY_FACTOR = 1.5
SPEED_UP_LAGS = 2.0  # a goal that gains speed faster than this sets the load swinging
APPROACH_LAGS = 3.0
SHORTEST_APPROACH_S = 0.12


class GoalLimit:
    def __init__(self, bench: Bench, response: Response, rigs: int) -> None:
        ends_rad = np.array([response.low_rad, response.high_rad])
        # Where gravity pulls a load outwards, the shaft runs ahead of its goal, and faster than it.
        sag_rad = SAG_SAFETY_FACTOR * response.gravity_duty / response.stiffness_per_rad
        phases_rad = np.linspace(*ends_rad.clip(-math.tau, math.tau), 30) + response.offset_rad
        outward_rad = (sag_rad * np.sin(phases_rad[[0, -1]]) * [[1], [-1]]).clip(0, (ends_rad[1] - ends_rad[0]) / 3)
        self._low_rad, self._high_rad = ends_rad + EDGE_MARGIN_RAD * np.array([[1], [-1]])
        self._low_sag_rad, self._high_sag_rad = outward_rad
        steadiness = (1 + sag_rad * np.cos(phases_rad).min(axis=0)).clip(0.6, 1)
        self.top_speed_rad_s: Array = SPEED_FRACTION * steadiness * bench.limits.max_speed_rad_s
        self._stride_rad = self.top_speed_rad_s * bench.period_s
        self._stride_growth_rad = self._stride_rad * bench.period_s / (SPEED_UP_LAGS * response.lag_s)
        self._approach = -np.expm1(-bench.period_s / np.maximum(APPROACH_LAGS * response.lag_s, SHORTEST_APPROACH_S))
        self._goal_rad = np.zeros((rigs, len(bench.joints)))
        self._pace_rad = np.zeros_like(self._goal_rad)

    def reset(self, angle_rad: Array, rigs: Mask | slice) -> None:
        self._goal_rad[rigs] = angle_rad
        self._pace_rad[rigs] = 0.0

    def limit(self, request_rad: Array, reading: Reading) -> Array:
        goal_rad = self._goal_rad
        faster_rad = np.minimum(self._pace_rad + self._stride_growth_rad, self._stride_rad)
        slower_rad = np.maximum(self._pace_rad - self._stride_growth_rad, -self._stride_rad)
        # A load can pull the shaft ahead of its goal, so whichever is nearer to an end sets the approach.
        up_rad = (self._high_rad - np.maximum(goal_rad + self._high_sag_rad, reading.angle_rad)) * self._approach
        down_rad = (self._low_rad - np.minimum(goal_rad - self._low_sag_rad, reading.angle_rad)) * self._approach
        move_rad = np.minimum(np.maximum(request_rad - goal_rad, down_rad), up_rad)
        # The goal may always stop dead, but may turn round only once its pace has wound down.
        self._pace_rad = np.minimum(np.maximum(move_rad, slower_rad), faster_rad)
        move_rad = np.minimum(np.maximum(move_rad, np.minimum(slower_rad, 0)), np.maximum(faster_rad, 0))
        self._goal_rad = goal_rad + move_rad
        return self._goal_rad.copy()

"""Position control: a goal that moves so gently that the shaft behind it keeps its range and speed."""

import math

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.safety.response import Response

EDGE_MARGIN_RAD = math.radians(0.5)
SPEED_FRACTION = 0.8


class GoalLimit:
    def __init__(self, bench: Bench, response: Response, rigs: int) -> None:
        self.top_speed_rad_s = np.full(len(bench.joints), SPEED_FRACTION * bench.limits.max_speed_rad_s)
        self._low_rad = np.array([joint.low_rad for joint in bench.joints]) + EDGE_MARGIN_RAD
        self._high_rad = np.array([joint.high_rad for joint in bench.joints]) - EDGE_MARGIN_RAD
        self._stride_rad = self.top_speed_rad_s * bench.period_s
        self._stride_growth_rad = self._stride_rad * np.minimum(0.6 * bench.period_s / response.lag_s, 1.0)
        self._approach = -np.expm1(-bench.period_s / (3 * response.lag_s))
        self._goal_rad = np.zeros((rigs, len(bench.joints)))
        self._moved_rad = np.zeros_like(self._goal_rad)

    def reset(self, angle_rad: Array, rigs: Mask | slice) -> None:
        self._goal_rad[rigs] = angle_rad
        self._moved_rad[rigs] = 0.0

    def limit(self, request_rad: Array, reading: Reading) -> Array:
        up_rad = np.minimum(np.maximum(self._moved_rad, 0) + self._stride_growth_rad, self._stride_rad)
        down_rad = np.maximum(np.minimum(self._moved_rad, 0) - self._stride_growth_rad, -self._stride_rad)
        up_rad = np.minimum(up_rad, np.maximum(self._high_rad - self._goal_rad, 0) * self._approach)
        down_rad = np.maximum(down_rad, np.minimum(self._low_rad - self._goal_rad, 0) * self._approach)
        self._moved_rad = np.minimum(np.maximum(request_rad - self._goal_rad, down_rad), up_rad)
        self._goal_rad += self._moved_rad
        return self._goal_rad.copy()

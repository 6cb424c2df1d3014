"""PWM and current control: the duties between which a shaft keeps its range and speed."""

import math

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.safety.response import Response

EDGE_MARGIN_RAD = math.radians(3)


class DutyLimit:
    def __init__(self, bench: Bench, response: Response, rigs: int) -> None:
        self._response = response
        self._low_rad = np.array([joint.low_rad for joint in bench.joints]) + EDGE_MARGIN_RAD
        self._high_rad = np.array([joint.high_rad for joint in bench.joints]) - EDGE_MARGIN_RAD
        self._top_speed_rad_s = 0.75 * bench.limits.max_speed_rad_s
        self._max_effort = bench.limits.max_effort
        self._stiffness = np.maximum(response.lag_s / 0.15 - 1, 0.3)
        self._duty = np.zeros((rigs, len(bench.joints)))

    def reset(self, angle_rad: Array, rigs: Mask | slice) -> None:
        self._duty[rigs] = 0.0

    def bounds(self, reading: Reading) -> tuple[Array, Array]:
        return self.towards(self._low_rad, reading), self.towards(self._high_rad, reading)

    def towards(self, target_rad: Array, reading: Reading) -> Array:
        response = self._response
        speed = (target_rad - reading.angle_rad - 0.04 * reading.speed_rad_s) / 0.32
        speed = np.clip(speed, -self._top_speed_rad_s, self._top_speed_rad_s)
        duty = (speed + self._stiffness * (speed - reading.speed_rad_s)) / response.free_speed_rad_s
        duty += response.gravity_duty * np.sin(reading.angle_rad + response.offset_rad)
        return np.clip(duty, -self._max_effort, self._max_effort)

    def apply(self, duty: Array) -> Array:
        self._duty[:] = duty
        return duty

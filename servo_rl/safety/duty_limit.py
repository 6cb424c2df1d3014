"""PWM and current control: the duties between which a shaft keeps its range and speed."""

import math

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.safety.duty_model import LOOK_AHEAD_S, DutyModel
from servo_rl.safety.response import Response

EDGE_MARGIN_RAD = math.radians(1.5)  # for each joint of the rig: joints throw each other about
SPEED_FRACTION = 0.8
APPROACH_S = 0.1  # with APPROACH_LAGS, the time constant of the approach to an end
APPROACH_LAGS = 2.0
BRAKING_GAIN = 0.8
SLOW_SHAFT_S = 0.15  # a shaft slower than this may be pushed harder than its steady speed needs
DOUBT_MARGIN = 1.5  # standard deviations


class DutyLimit:
    def __init__(self, bench: Bench, response: Response, rigs: int) -> None:
        self._response = response
        margin_rad = np.minimum(EDGE_MARGIN_RAD * len(bench.joints), 0.02 * (response.high_rad - response.low_rad))
        self._ends_rad = np.array([response.low_rad + margin_rad, response.high_rad - margin_rad])[:, None]
        self._top_speed_rad_s = SPEED_FRACTION * bench.limits.max_speed_rad_s
        self._model = DutyModel(response, bench.period_s, self._top_speed_rad_s, rigs)
        self._max_effort = bench.limits.max_effort
        self._approach_s = APPROACH_S + APPROACH_LAGS * response.lag_s
        self._pushing_gain = np.maximum(response.lag_s / SLOW_SHAFT_S - 1, 0.0)

    def reset(self, rigs: Mask | slice) -> None:
        self._model.reset(rigs)

    def bounds(self, reading: Reading, margin: float = DOUBT_MARGIN) -> tuple[Array, Array]:
        """The lowest and the highest duty. Call it once for each reading."""
        self._model.update(reading)
        speeds_rad_s = self._speed_towards(self._ends_rad, reading)
        (lowest, highest), doubt = self._duty_for(speeds_rad_s, reading)
        brake = BRAKING_GAIN * (speeds_rad_s - reading.speed_rad_s) / self._response.free_speed_rad_s
        lowest = lowest + np.maximum(brake[0], 0) + margin * doubt[0]
        highest = highest + np.minimum(brake[1], 0) - margin * doubt[1]
        # Doubt can leave no duty that is sure to be safe both ways. The middle is then the best guess.
        middle = (lowest + highest) / 2
        cap = self._max_effort
        return np.minimum(lowest, middle).clip(-cap, cap), np.maximum(highest, middle).clip(-cap, cap)

    def towards(self, target_rad: Array, reading: Reading) -> Array:
        return self._duty_for(self._speed_towards(target_rad, reading), reading)[0]

    def apply(self, duty: Array) -> Array:
        self._model.applied_duty[:] = duty
        return duty

    def _speed_towards(self, target_rad: Array, reading: Reading) -> Array:
        ahead_rad = reading.angle_rad + LOOK_AHEAD_S * reading.speed_rad_s
        return np.asarray(
            ((target_rad - ahead_rad) / self._approach_s).clip(-self._top_speed_rad_s, self._top_speed_rad_s)
        )

    def _duty_for(self, speed_rad_s: Array, reading: Reading) -> tuple[Array, Array]:
        duty, doubt = self._model.duty_for(speed_rad_s)
        return duty + self._pushing_gain * (speed_rad_s - reading.speed_rad_s) / self._response.free_speed_rad_s, doubt

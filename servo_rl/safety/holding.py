"""The requests that keep a rig's held joints still, while a task moves the others."""

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.safety.arrays import clip
from servo_rl.safety.response import response_of
from servo_rl.servos.control import MODES, Control
from servo_rl.stillness import NOISE_COUNTS

LOOP_LAGS = 2.0  # the time constant of our own position loop, in the lags that it has to work through
INTEGRAL_LAGS = 4.0  # and that of its integral, in those time constants


class Holder:
    """Keeps each held joint where it was first read, and makes up for the weight that the others shift onto it.

    Args:
        bench: The rig.
        control: The mode that the requests are for. Without the servo's own position loop, it closes a gentle one.
        moved: The indices of the joints that are not held.
    """

    def __init__(self, bench: Bench, control: Control, moved: list[int]) -> None:
        self._mode, self._moved, self._period_s = MODES[control], moved, bench.period_s
        self._response = response_of(bench) if len(moved) < len(bench.joints) else None
        self._anchor_rad: Array | None = None
        self._integral_duty = np.zeros(0)

    def reset(self, angle_rad: Array, placed: Mask) -> None:
        """The rigs in `placed` were put in a new pose."""
        if self._anchor_rad is not None:
            self._anchor_rad[placed], self._integral_duty[placed] = angle_rad[placed], 0.0

    def request(self, own: Array, reading: Reading) -> Array:
        """[rigs, servos], from the task's `own` request for the joints that it moves."""
        if (response := self._response) is None:
            return own
        if self._anchor_rad is None:
            self._anchor_rad, self._integral_duty = reading.angle_rad.copy(), np.zeros_like(reading.angle_rad)
        duty = response.holding_duty(reading.angle_rad)
        if self._mode.sets_angle:
            request = self._anchor_rad + duty / response.stiffness_per_rad
        else:
            # A current loop cancels the back-EMF, and only a share of that damping can be put back from this far away.
            late_s = self._period_s + reading.delay_s
            damping = np.minimum(response.bare_lag_s / (LOOP_LAGS * late_s), 1.0) if self._mode.sets_current else 1.0
            loop_s = LOOP_LAGS * (response.lag_s / damping + late_s)
            error_rad = self._anchor_rad - reading.angle_rad
            push = damping * error_rad / (loop_s * response.free_speed_rad_s)
            astray = np.abs(error_rad) > NOISE_COUNTS * response.rad_per_count
            growth = astray * push * self._period_s / (INTEGRAL_LAGS * loop_s)
            self._integral_duty = clip(self._integral_duty + growth, -response.max_effort, response.max_effort)
            request = duty + push + self._integral_duty
            if self._mode.sets_current:
                request = (request - damping * response.back_emf_duty_s * reading.speed_rad_s) / response.duty_per_amp
        request[:, self._moved] = own
        return request

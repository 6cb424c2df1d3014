"""Bringing a rotary pendulum to hang. It would swing for a minute, so the arm takes its energy out."""

import math

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.tasks.furuta_model import FurutaModel
from servo_rl.tasks.furuta_regulator import regulator
from servo_rl.tasks.lean_estimate import LeanEstimate

HANGING_RAD = math.radians(8)
ARM_COST, EFFORT_COST = 0.1, 0.6
TOP_RAD, TOPPLING_DUTY = 0.12, 0.04  # the duty is beyond twice the friction


class Damper:
    """Below level the arm follows the pendulum, as a crane does its load. At the top it tips it over."""

    def __init__(self, model: FurutaModel, estimate: LeanEstimate) -> None:
        self._model, self._estimate = model, estimate
        self._gains = regulator(model, -1.0, ARM_COST, EFFORT_COST, model.delay_s)
        self._asked_rad_s = np.zeros_like(estimate.lean_rad)

    def duty(self, off_centre_rad: Array, arm_rad_s: Array) -> Array:
        """Call it once in each step. Arrays are [rigs, 1]."""
        model, lean_rad, free_rad_s = self._model, self._estimate.lean_rad, self._estimate.free_speed_rad_s
        below = np.minimum(np.cos(lean_rad), 0.0)
        state = [off_centre_rad, arm_rad_s, below * np.sin(lean_rad), -below * free_rad_s, self._asked_rad_s]
        self._asked_rad_s = np.hstack(state) @ self._gains[:, None]
        duty = self._asked_rad_s / model.free_speed_rad_s
        toppling = np.copysign(2 * model.dry_duty + TOPPLING_DUTY, -off_centre_rad)
        at_top = np.abs(lean_rad) < TOP_RAD + model.stuck_rad
        return np.where(at_top, toppling, model.against_friction(duty, 0.5))

    @property
    def hangs(self) -> Mask:
        model, estimate = self._model, self._estimate
        swing_rad = np.hypot(math.pi - np.abs(estimate.lean_rad), estimate.free_speed_rad_s / model.rate_rad_s)
        return np.asarray(swing_rad < HANGING_RAD + model.stuck_rad)

"""Where a rotary pendulum is now, and how fast, from a sensor that is late and the arm's own encoder."""

import math

import numpy as np

from servo_rl.backend import Array, Mask, PassiveReading
from servo_rl.tasks.furuta_model import FurutaModel

SHORTNESS_DOUBT, SHORTNESS_RANGE = 0.1, (0.7, 1.4)
SURPRISE_RAD = 0.01  # beyond the sensor's noise: what delay and play leave unexplained


class LeanEstimate:
    """An observer of the pendulum alone. It takes the arm's motion as measured, so it needs no model of the servo.

    Pumping needs the energy to within a few percent, so each episode also refines the pendulum's length, by recursive
    least squares. Arrays are [rigs, 1].

    Args:
        model: The pendulum.
        rigs: How many run side by side.
        step_s: The control period.

    Attributes:
        lean_rad: Within ±π.
        free_speed_rad_s: The lean's speed if the arm were stopped dead. No jerk of the arm changes it.
        shortness: The model's length over the pendulum's, which multiplies the coupling and the squared rate.
    """

    def __init__(self, model: FurutaModel, rigs: int, step_s: float) -> None:
        self._model, self._step_s = model, step_s
        self.lean_rad, self.free_speed_rad_s, self._speed_rad_s, self._age_s = np.zeros((4, rigs, 1))
        self.shortness = np.ones((rigs, 1))
        # The variance of the shortness, and how the lean and the free speed would differ for a unit more of it.
        self._doubt, self._lean_slope, self._speed_slope = np.zeros((3, rigs, 1))
        # How much of each past step, the newest first, lies within the sensor's lag.
        self._unseen_s = (model.sensor_lag_s - step_s * np.arange(1 + model.sensor_lag_s // step_s)).clip(0, step_s)
        self._past_rad_s = np.zeros((rigs, len(self._unseen_s)))

    @property
    def energy(self) -> Array:
        """From -1, when it hangs still, to 0, which just reaches the top."""
        kinetic = np.square(self.free_speed_rad_s / (2 * self._model.rate_rad_s)) / self.shortness
        return np.asarray(kinetic + (np.cos(self.lean_rad) - 1) / 2)

    def reset(self, which: Mask, sensed: PassiveReading, arm_rad_s: Array) -> None:
        model, which = self._model, which[:, None]
        speed_rad_s = model.way * sensed.speed
        lean_rad = wrapped(model.lean_rad(sensed.position) + model.sensor_lag_s * speed_rad_s)
        free_rad_s = speed_rad_s - model.coupling * np.cos(lean_rad) * arm_rad_s
        self.lean_rad = np.where(which, lean_rad, self.lean_rad)
        self.free_speed_rad_s = np.where(which, free_rad_s, self.free_speed_rad_s)
        self._speed_rad_s = np.where(which, speed_rad_s, self._speed_rad_s)
        self._past_rad_s, self._age_s = np.where(which, speed_rad_s, self._past_rad_s), sensed.age_s
        self.shortness = np.where(which, 1.0, self.shortness)
        self._doubt = np.where(which, SHORTNESS_DOUBT**2, self._doubt)
        self._lean_slope, self._speed_slope = self._lean_slope * ~which, self._speed_slope * ~which

    def update(self, sensed: PassiveReading, arm_rad_s: Array, memory_s: float) -> None:
        """One step, over which the arm had that mean speed. An error of the estimate fades within about `memory_s`."""
        self._predict(arm_rad_s)
        model, is_new = self._model, sensed.age_s == 0
        expected_rad = self.lean_rad - self._past_rad_s @ self._unseen_s[:, None]
        surprise_rad = wrapped(model.lean_rad(sensed.position) - expected_rad) * is_new
        since_s, self._age_s = self._age_s + self._step_s, sensed.age_s
        kept = np.exp(since_s / -memory_s)
        speed_gain = np.square(1 - kept) / since_s
        lean_gain = 1 - kept * kept + model.sensor_lag_s * speed_gain

        slope = (self._lean_slope - model.sensor_lag_s * self._speed_slope) * is_new
        self._doubt /= 1 + self._doubt * slope * slope / (SURPRISE_RAD**2 + model.noise_rad**2)
        shorter = self._doubt * slope * surprise_rad / (SURPRISE_RAD**2 + model.noise_rad**2)
        self.shortness = np.minimum(np.maximum(self.shortness + shorter, SHORTNESS_RANGE[0]), SHORTNESS_RANGE[1])
        self._lean_slope -= lean_gain * slope
        self._speed_slope -= speed_gain * slope

        faster_rad_s = speed_gain * surprise_rad + shorter * self._speed_slope
        self._past_rad_s += faster_rad_s
        self.lean_rad = wrapped(self.lean_rad + lean_gain * surprise_rad + shorter * self._lean_slope)
        self.free_speed_rad_s = self.free_speed_rad_s + faster_rad_s
        self._speed_rad_s = self.free_speed_rad_s + self.shortness * model.coupling * arm_rad_s * np.cos(self.lean_rad)

    def _predict(self, arm_rad_s: Array) -> None:
        model, step_s, thrown_rad_s = self._model, self._step_s, self._model.coupling * arm_rad_s
        midway_rad = self.lean_rad + step_s / 2 * self._speed_rad_s
        cos, sin = np.cos(midway_rad), np.sin(midway_rad)
        speed_rad_s = self.free_speed_rad_s + self.shortness * thrown_rad_s * cos
        pull = (model.rate_rad_s**2 + thrown_rad_s * speed_rad_s) * sin
        whirl = model.whirl * arm_rad_s * arm_rad_s * cos * sin
        gained_rad_s = step_s * (self.shortness * pull + whirl - model.damping_per_s * speed_rad_s)
        self._past_rad_s[:, 1:], self._past_rad_s[:, :1] = self._past_rad_s[:, :-1], speed_rad_s + gained_rad_s / 2
        self.lean_rad = self.lean_rad + step_s * self._past_rad_s[:, :1]
        self.free_speed_rad_s = self.free_speed_rad_s + gained_rad_s
        self._lean_slope += step_s * (self._speed_slope + thrown_rad_s * cos + step_s / 2 * pull)
        self._speed_slope += step_s * pull


def wrapped(angle_rad: Array) -> Array:
    return np.asarray(angle_rad - math.tau * np.rint(angle_rad / math.tau))

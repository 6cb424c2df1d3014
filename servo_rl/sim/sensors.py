"""The sensors of a batch of rigs: late, noisy, in whole steps, and at a rate of their own."""

import numpy as np
from numpy.typing import NDArray

from servo_rl.backend import Array, Mask, PassiveReading
from servo_rl.mechanism.passive import LATEST_SENSOR_S, PASSIVE

SLACK = 1e-9  # of a sensor's period, so that one which keeps step with the control loop is never a reading short


class Sensors:
    """Arrays are [rigs, sensors]. A late reading is interpolated between the positions at two control steps.

    Args:
        shape: How many rigs and sensors there are.
        period_s: The control period.
        rng: Draws the noise, and when each sensor's first reading comes.
    """

    def __init__(self, shape: tuple[int, int], period_s: float, rng: np.random.Generator) -> None:
        self._period_s, self._rng, self._newest = period_s, rng, 0
        self._past = np.zeros((3 + int(LATEST_SENSOR_S / period_s), *shape))  # a ring of true positions
        self._places = np.arange(self._past[0].size).reshape(shape)
        self._passives = np.zeros(shape, PASSIVE)
        self._zero_error, self._waited = np.zeros(shape), np.zeros(shape)  # the wait is a share of the sensor's period
        self.reading = PassiveReading.still(np.zeros(shape))

    def place(self, position: Array, which: Mask, passives: NDArray[np.void], zero_error: Array) -> None:
        """The rigs in `which`, which the arrays cover, have long been at `position`."""
        self._passives[which], self._zero_error[which], self._past[:, which] = passives, zero_error, position
        self._waited[which] = self._rng.random(position.shape)
        sensed = self._sensed(self._past[self._newest])
        placed = zip(PassiveReading.still(sensed), self.reading, strict=True)
        self.reading = PassiveReading(*(np.where(which[:, None], new, old) for new, old in placed))

    def advance(self, position: Array) -> None:
        """One control period has passed, and the joints are now at `position`."""
        past, rate_hz, before = self._past, self._passives["rate_hz"], self.reading
        self._newest = (self._newest + 1) % len(past)
        past[self._newest] = position
        arrivals, self._waited = np.divmod(self._waited + self._period_s * rate_hz + SLACK, 1.0)
        steps_back = (self._waited / rate_hz + self._passives["delay_s"]) / self._period_s
        whole, share = np.divmod(np.minimum(steps_back, len(past) - 2), 1.0)
        places = (self._newest - whole.astype(np.int64)) * position.size + self._places
        later, earlier = past.take(places, mode="wrap"), past.take(places - position.size, mode="wrap")
        self.reading = before.followed_by(self._sensed(later + share * (earlier - later)), arrivals > 0, self._period_s)

    def _sensed(self, position: Array) -> Array:
        noise, step = self._passives["noise_rad"], self._passives["step_rad"]
        noisy = position + self._zero_error + noise * self._rng.standard_normal(position.shape)
        return np.asarray(np.rint(noisy / step) * step)

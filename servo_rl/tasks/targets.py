"""Smooth random paths for `track`."""

import math

import numpy as np

from servo_rl.backend import Array
from servo_rl.errors import SetupError

HARMONICS = 12
MIN_RMS_SPEED, MAX_SPEED = 0.2, 0.5  # fractions of the speed limit


class Targets:
    """Sums of half-waves. Each path starts and ends at zero, so a real servo needs no trip between episodes."""

    def __init__(self, steps: int, period_s: float, reach_rad: float, speed_limit_rad_s: float) -> None:
        self._period_s, self._reach_rad, self._speed_limit_rad_s = period_s, reach_rad, speed_limit_rad_s
        # The harmonic at which a wave that fills the reach has a speed well within the allowed band.
        typical = 0.42 * speed_limit_rad_s / reach_rad * steps * period_s / math.pi
        typical = min(max(typical, 1.5), steps / 3)
        harmonics = np.unique(np.linspace(max(1.0, 0.3 * typical), 2 * typical + 1, HARMONICS).round())
        weights = np.exp(-(np.log(harmonics / typical) ** 2) / 0.6) / harmonics
        self._waves = weights[:, None] * np.sin(np.outer(harmonics, np.linspace(0, math.pi, steps + 1)))

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """[count, steps + 1] in radians, as large as the reach and the top speed allow."""
        paths = np.empty((0, self._waves.shape[1]))
        for _ in range(200):
            shapes = rng.standard_normal((count - len(paths) + 4, len(self._waves))) @ self._waves
            speeds = np.diff(shapes) / (self._period_s * self._speed_limit_rad_s)
            sizes = 0.999 * np.minimum(self._reach_rad / np.abs(shapes).max(1), MAX_SPEED / np.abs(speeds).max(1))
            lively = sizes * np.sqrt(np.square(speeds).mean(axis=1)) >= 1.01 * MIN_RMS_SPEED
            paths = np.concatenate([paths, shapes[lively] * sizes[lively, None]])
            if len(paths) >= count:
                return paths[:count]
        raise SetupError(
            "No smooth target in so narrow a range is as fast as a fifth of max_speed_deg_s. Lower that limit."
        )

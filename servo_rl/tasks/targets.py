"""Smooth random paths for `track`."""

import math

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.tasks.ability import ability_of

HARMONICS = 12
MIN_RMS_SPEED, TYPICAL_SPEED, MAX_SPEED = 0.2, 0.42, 0.5  # fractions of the pace
MOST_DRAWS = 200
# What a servo follows with ease.
SPEED_SHARE, ACCELERATION_SHARE = 0.7, 0.35  # of its top speed and acceleration
SHORTEST_TURN_S = 0.3  # 1 / frequency: the shield brings a goal up to the end of the range no faster
TURN_LAGS, TURN_PERIODS = 3.0, 5.0
USABLE_RANGE, LEAST_REACH = 0.9, 0.3  # of the half range
SPEED_IN_HAND, REACH_IN_HAND = 1.5, 1.15  # those are easy going: a servo still follows targets this much harder
MOST_SPEED_SHARE = 0.85  # but a target starts at speed, and a servo needs some to spare if it is ever to catch up


def followable(bench: Bench, share_of_range: float) -> tuple[Array, Array]:
    """Per joint: how far from the centre targets go, and their pace, which is the speed limit if the servo keeps up."""
    able = ability_of(bench, share_of_range)
    half_range_rad = np.array([joint.high_rad - joint.low_rad for joint in bench.joints]) / 2
    full_rad, limit_rad_s = share_of_range * half_range_rad, bench.max_speed_rad_s
    # The position loop's goal stays in the range, and has to lead the shaft by the sag.
    unsagged_rad = np.maximum(USABLE_RANGE * half_range_rad - able.sag_rad, LEAST_REACH * half_range_rad)
    reach_rad = np.minimum(full_rad, unsagged_rad)
    turn_s = np.maximum(TURN_LAGS * (able.lag_s + able.loop_lag_s), max(SHORTEST_TURN_S, TURN_PERIODS * bench.period_s))
    paces_rad_s = (
        reach_rad / turn_s / TYPICAL_SPEED,
        SPEED_SHARE * able.top_speed_rad_s / MAX_SPEED,
        np.sqrt(ACCELERATION_SHARE * able.acceleration_rad_s2 * reach_rad) / TYPICAL_SPEED,
    )
    pace_rad_s = np.min(paces_rad_s, axis=0).clip(max=limit_rad_s)
    keeps_up = (limit_rad_s <= SPEED_IN_HAND * pace_rad_s) & (full_rad <= REACH_IN_HAND * reach_rad)
    keeps_up &= MAX_SPEED * limit_rad_s <= MOST_SPEED_SHARE * able.top_speed_rad_s
    return np.where(keeps_up, full_rad, reach_rad), np.where(keeps_up, limit_rad_s, pace_rad_s)


class Targets:
    """Sums of half-waves. Each path starts and ends at zero, so a real servo needs no trip between episodes.

    Args:
        steps: Of an episode.
        period_s: The control period.
        reach_rad: How far a path may go either way.
        pace_rad_s: The speed limit that it is drawn for.
    """

    def __init__(self, steps: int, period_s: float, reach_rad: float, pace_rad_s: float) -> None:
        self._period_s, self._reach_rad, self._pace_rad_s = period_s, reach_rad, pace_rad_s
        # The harmonic at which a wave that fills the reach has a speed well within the allowed band.
        typical = TYPICAL_SPEED * pace_rad_s / reach_rad * steps * period_s / math.pi
        typical = min(max(typical, 1.5), steps / 3)
        harmonics = np.unique(np.linspace(max(1.0, 0.3 * typical), 2 * typical + 1, HARMONICS).round())
        weights = np.exp(-(np.log(harmonics / typical) ** 2) / 0.6) / harmonics
        self._waves = weights[:, None] * np.sin(np.outer(harmonics, np.linspace(0, math.pi, steps + 1)))

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """[count, steps + 1] in radians, as large as the reach and the top speed allow."""
        paths = np.empty((0, self._waves.shape[1]))
        for _ in range(MOST_DRAWS):
            shapes = rng.standard_normal((count - len(paths) + 4, len(self._waves))) @ self._waves
            speeds = np.diff(shapes) / (self._period_s * self._pace_rad_s)
            sizes = 0.999 * np.minimum(self._reach_rad / np.abs(shapes).max(1), MAX_SPEED / np.abs(speeds).max(1))
            lively = sizes * np.sqrt(np.square(speeds).mean(axis=1)) >= 1.01 * MIN_RMS_SPEED
            paths = np.concatenate([paths, shapes[lively] * sizes[lively, None]])
            if len(paths) >= count:
                return paths[:count]
        return np.concatenate([paths, shapes * sizes[:, None]])[:count]  # an episode too short for lively ones

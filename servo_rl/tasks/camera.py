"""Goals as a camera gives them: at its own rate, noisy and late, with gaps and false detections."""

import numpy as np
from numpy.typing import NDArray

from servo_rl.backend import Array, Mask

# Each episode draws its camera from these.
RATE_HZ, NOISE_DEG, LATENCY_S = (10.0, 60.0), (0.2, 0.8), (0.0, 0.03)
FAULTY_SHARE = 0.3  # of the cameras have each of the next two faults
MOST_FALSE_SHARE, GAP_S = 0.1, (0.1, 0.4)  # there is at most one gap in an episode


class Camera:
    """One for each rig. Every episode repeats itself if it goes on past its end.

    Args:
        steps: Of an episode.
        period_s: The control period.
        low_rad: Per joint, the lowest goal.
        high_rad: Likewise, the highest.
    """

    def __init__(self, steps: int, period_s: float, low_rad: Array, high_rad: Array) -> None:
        self._period_s, self._low_rad, self._high_rad = period_s, low_rad, high_rad
        self._times_s = np.arange(steps + 1) * period_s
        self._allocate(0)  # most tasks never use a camera

    def draw(self, which: Mask, rng: np.random.Generator) -> None:
        """Give the rigs in `which` new cameras."""
        if len(self._fresh) != len(which):
            self._allocate(len(which))
        times_s, each, shape = self._times_s, (int(which.sum()), 1), self._noise_rad[which].shape
        rate_hz = RATE_HZ[0] * (RATE_HZ[1] / RATE_HZ[0]) ** rng.random(each)
        frame, share = np.divmod(times_s * rate_hz + rng.random(each), 1)
        since_gap_s = times_s - rng.uniform(0, times_s[-1] / FAULTY_SHARE, each)
        in_gap = (since_gap_s > 0) & (since_gap_s < rng.uniform(*GAP_S, each))
        false = rng.random(frame.shape) < MOST_FALSE_SHARE * rng.random(each) * (rng.random(each) < FAULTY_SHARE)
        noise_rad = np.radians(rng.uniform(*NOISE_DEG, each))[..., None] * rng.standard_normal(shape)
        self._fresh[which, :, 0], self._false[which, :, 0] = (np.diff(frame, prepend=-1) > 0) & ~in_gap, false
        self._age_s[which, :, 0] = share / rate_hz + rng.uniform(*LATENCY_S, each)
        self._noise_rad[which] = np.where(
            false[..., None], rng.uniform(self._low_rad, self._high_rad, shape), noise_rad
        )

    def look(self, steps: NDArray[np.int64], goal_rad: Array, earlier_goal_rad: Array, held_rad: Array) -> Array:
        """[rigs, joints]: the newest samples, given the true goals of this step and the last, and the samples then."""
        at = np.arange(len(steps)), steps % len(self._times_s)
        true_rad = goal_rad + (earlier_goal_rad - goal_rad) * (self._age_s[at] / self._period_s)
        sample_rad = (true_rad * ~self._false[at] + self._noise_rad[at]).clip(self._low_rad, self._high_rad)
        return np.where(self._fresh[at], sample_rad, held_rad)

    def _allocate(self, rigs: int) -> None:
        shape = (rigs, len(self._times_s))
        self._fresh, self._false = np.zeros((2, *shape, 1), bool)
        self._age_s, self._noise_rad = np.zeros((*shape, 1)), np.zeros((*shape, len(self._low_rad)))

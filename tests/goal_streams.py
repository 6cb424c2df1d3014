"""Targets, and the streams that cameras and joysticks make of them. They share no code with training's."""

from typing import NamedTuple

import numpy as np


class Sensor(NamedTuple):
    rate_hz: float
    noise_deg: float = 0.0
    latency_s: float = 0.0
    jitter_s: float = 0.0  # the standard deviation of when a sample is taken
    dropouts_per_s: float = 0.0  # each lasts up to 0.4 s
    false_share: float = 0.0
    pixel_deg: float = 0.0
    in_step: bool = False  # its first sample is taken at time 0, as a control period starts


def waves(rng, reach_deg=28.0, pace=1.0):
    """A slow wave with quicker ones on it. Like every target, a function from seconds to degrees."""
    hz = pace * np.array([rng.uniform(0.15, 0.35), rng.uniform(0.4, 0.7), rng.uniform(0.7, 1.0)])
    sizes = np.array([1.0, rng.uniform(0.2, 0.5), rng.uniform(0.0, 0.1)])
    sizes *= reach_deg / sizes.sum() * rng.choice([-1, 1], 3)
    return lambda time_s: np.sin(2 * np.pi * np.multiply.outer(time_s, hz)) @ sizes


def two_sines(time_s):
    return 20 * np.sin(2 * np.pi * 0.25 * time_s) + 8 * np.sin(2 * np.pi * 0.6 * time_s)


def still(rng, reach_deg=28.0):
    place_deg = rng.uniform(-reach_deg, reach_deg)
    return lambda time_s: place_deg + 0 * time_s


def _places(rng, reach_deg, shortest_s, longest_s):
    times_s = np.r_[0, rng.uniform(shortest_s, longest_s, 200).cumsum()]
    return times_s, np.r_[0, rng.uniform(-reach_deg, reach_deg, 200)]


def steps(rng, reach_deg=28.0):
    times_s, places_deg = _places(rng, reach_deg, 0.8, 2.5)
    return lambda time_s: places_deg[np.searchsorted(times_s, time_s, side="right").clip(min=1) - 1]


def ramps(rng, reach_deg=28.0):
    """Straight moves, with a halt after some."""
    times_s, places_deg = _places(rng, reach_deg, 0.7, 2.0)
    places_deg[3::3] = places_deg[2:-1:3]
    return lambda time_s: np.interp(time_s, times_s, places_deg)


def reaches(rng, reach_deg=28.0):
    """As a hand or a head moves: smooth starts and stops, with rests between."""
    times_s, places_deg = _places(rng, reach_deg, 0.7, 1.8)
    places_deg[2::2] = places_deg[1:-1:2]

    def target(time_s):
        move, share = np.divmod(np.interp(time_s, times_s, np.arange(len(times_s))), 1)
        return np.interp(move + share**3 * (10 - 15 * share + 6 * share**2), np.arange(len(times_s)), places_deg)

    return target


def too_fast(rng, limit_deg_s, reach_deg=40.0):
    rate_rad_s = rng.uniform(1.1, 2.0) * limit_deg_s / reach_deg
    return lambda time_s: reach_deg * np.sin(rate_rad_s * time_s)


def stream_deg(rng, target, sensor, ticks_s, reach_deg=50.0, noise_rng=None):
    """The newest sample that has arrived at each tick. False ones lie within `reach_deg`."""
    noise_rng = noise_rng or rng
    taken_s = (
        np.arange(-30, (ticks_s[-1] + 1) * sensor.rate_hz) + rng.random() * (not sensor.in_step)
    ) / sensor.rate_hz
    taken_s = np.sort(taken_s + sensor.jitter_s * rng.standard_normal(len(taken_s)))
    for start_s in rng.uniform(0, ticks_s[-1], rng.poisson(sensor.dropouts_per_s * ticks_s[-1])):
        taken_s = taken_s[(taken_s < start_s) | (taken_s > start_s + rng.uniform(0.1, 0.4))]
    samples_deg = target(taken_s.clip(min=0)) + sensor.noise_deg * noise_rng.standard_normal(len(taken_s))
    false = (rng.random(len(taken_s)) < sensor.false_share) & (taken_s > 0)
    samples_deg = np.where(false, noise_rng.uniform(-reach_deg, reach_deg, len(taken_s)), samples_deg)
    if sensor.pixel_deg:
        samples_deg = np.round(samples_deg / sensor.pixel_deg) * sensor.pixel_deg
    return samples_deg[np.searchsorted(taken_s + sensor.latency_s, ticks_s + 1e-9) - 1]


def any_camera(rng):
    def maybe(low, high):
        return rng.uniform(low, high) * (rng.random() < 0.4)

    faults = maybe(0.01, 0.08), maybe(0.001, 0.008), maybe(0.1, 0.5), maybe(0.01, 0.1), maybe(0.1, 0.6)
    return Sensor(rng.uniform(10, 60), rng.uniform(0.1, 1.0), *faults)


class FilterAndLinearLaw:
    """A hand-made rival: three interacting Kalman filters, for a still, a smooth and a brisk goal, in degrees.

    They are told the noise, update only when the goal changes, and restart at a jump. The command is the estimate, plus
    0.12 s of its speed, plus half the error. The filters' own terms are the best of a search on noisy `waves`.
    """

    JUMP_DEG, LEAD_S, ERROR_GAIN = 12.0, 0.12, 0.5

    def __init__(self, period_s, noise_deg, jerks=(1e3, 3e4), switching=0.0003):
        t = period_s
        moving = np.array([[1, t, t * t / 2], [0, 1, t], [0, 0, 1]])
        spread = np.array([[t**5 / 20, t**4 / 8, t**3 / 6], [t**4 / 8, t**3 / 3, t**2 / 2], [t**3 / 6, t**2 / 2, t]])
        self.steps = np.array([np.diag([1.0, 0, 0]), moving, moving])
        self.noises = np.array([np.diag([1e-4, 0, 0]), *np.multiply.outer(jerks, spread)])
        self.switching = (1 - 3 * switching) * np.eye(3) + switching
        self.variance, self.goal_deg = max(noise_deg, 0.02) ** 2, None

    def __call__(self, angle_deg, goal_deg):
        if self.goal_deg is not None:
            self._predict()
        if self.goal_deg is None or (goal_deg != self.goal_deg and abs(goal_deg - self.state[0]) > self.JUMP_DEG):
            self.states, self.weights = np.tile([goal_deg, 0.0, 0.0], (3, 1)), np.full(3, 1 / 3)
            self.covariances = np.tile(np.diag([self.variance, 30.0**2, 100.0**2]), (3, 1, 1))
        elif goal_deg != self.goal_deg:
            self._update(goal_deg)
        self.goal_deg, (estimate_deg, speed_deg_s, _) = goal_deg, self.state
        return estimate_deg + self.LEAD_S * speed_deg_s + self.ERROR_GAIN * (estimate_deg - angle_deg)

    @property
    def state(self):
        return self.weights @ self.states

    def _predict(self):
        shares = self.switching * self.weights
        self.weights = shares.sum(axis=1)
        shares /= self.weights[:, None]
        mixed = shares @ self.states
        apart = self.states - mixed[:, None]
        covariances = np.einsum("ij,ijkl->ikl", shares, self.covariances + apart[..., None] * apart[..., None, :])
        self.states = np.einsum("ikl,il->ik", self.steps, mixed)
        self.covariances = self.steps @ covariances @ self.steps.transpose(0, 2, 1) + self.noises

    def _update(self, goal_deg):
        residuals, variances = goal_deg - self.states[:, 0], self.covariances[:, 0, 0] + self.variance
        gains = self.covariances[:, 0] / variances[:, None]
        self.states = self.states + gains * residuals[:, None]
        self.covariances = self.covariances - gains[..., None] * self.covariances[:, :1]
        self.weights = self.weights * np.exp(-(residuals**2) / variances / 2) / np.sqrt(variances) + 1e-200
        self.weights /= self.weights.sum()

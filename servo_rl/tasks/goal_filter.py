"""Interacting Kalman filters for a sampled goal whose noise and liveliness are not known.

There is one filter for each pair of a kind of sensor and a kind of motion, and their weights follow how well each
predicts the samples: the interacting multiple model method of Blom and Bar-Shalom (1988).
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from servo_rl.backend import Array, Mask

Indices = NDArray[np.intp]


class Motion(NamedTuple):
    """A goal whose speed is white noise that has passed through two damped oscillators."""

    speed_deg_s: float  # RMS
    slow_rad_s: float
    slow_damping_ratio: float
    quick_rad_s: float
    quick_damping_ratio: float
    prior: float  # how often a goal takes it up, beside the others
    lasts_s: float


class Sensor(NamedTuple):
    """What a stream's samples are like."""

    noise_deg: float
    jitter_s: float  # the standard deviation of their age, which on a moving goal looks like noise


# These terms are from a gradient search for the least error a tenth of a second ahead, which is about how long a servo
# takes to answer. Its paths were sines, filtered noise, moves with rests, ramps, and recordings of a real arm.
MOTIONS = (
    Motion(0.0, 0.0, 0.0, 0.0, 0.0, 0.3, 12.0),  # still
    Motion(1.5, 2.3, 0.47, 4.7, 1.9, 0.105, 0.95),  # a pause
    Motion(6.0, 1.57, 0.02, 7.6, 0.54, 0.024, 45.0),
    Motion(8.6, 0.65, 0.04, 10.5, 1.4, 0.024, 24.0),
    Motion(19.0, 1.06, 0.04, 7.7, 2.9, 0.026, 33.0),
    Motion(22.6, 1.4, 0.146, 2.34, 0.106, 0.033, 75.0),
    Motion(15.2, 1.75, 0.134, 4.85, 0.042, 0.142, 1.8),
    Motion(33.0, 2.0, 0.196, 3.0, 0.069, 0.048, 19.0),
    Motion(36.0, 2.26, 0.169, 4.0, 0.05, 0.032, 16.0),
    Motion(36.0, 2.77, 0.178, 5.25, 0.058, 0.028, 3.9),
    Motion(22.5, 2.63, 0.4, 10.0, 0.33, 0.036, 1.9),
    Motion(120.0, 5.0, 0.2, 12.0, 0.7, 0.003, 2.0),  # whatever is too quick for the others
)
SENSORS = (
    Sensor(0.06, 0.0),  # in step with the control loop
    Sensor(0.05, 0.008),
    Sensor(0.22, 0.012),
    Sensor(0.5, 0.012),
    Sensor(1.2, 0.012),
)
NOISE_CHANGES_PER_S = 0.018
STILL_DRIFT_DEG_PER_ROOT_S = 0.02

# A filter is its weight times each of 1, the state (the angle and four derivatives) and these products of the state.
# Mixing and predicting are then both linear, and so one matrix product each for all streams.
_ORDER = 5
_ROWS, _COLUMNS = np.triu_indices(_ORDER)
_WEIGHT, _STATE, _PRODUCTS, _MOMENTS = 0, slice(1, 1 + _ORDER), slice(1 + _ORDER, None), 1 + _ORDER + len(_ROWS)
_HALVINGS = 12  # of a period, after which one step of Euler's method is exact enough
_FILTERS = len(SENSORS) * len(MOTIONS)
_TINY = 1e-30


class Models(NamedTuple):
    """The first axis of each array is the filter."""

    mixing: Array  # [to, from]
    predicting: Array  # [filters, moments, moments]
    motion_prior: Array  # this and the rest are [filters, 1]
    noise_rad2: Array
    jitter_s: Array
    covariance: Array  # [filters, order, order, 1]: of the state in the long run, and zero for the angle


@lru_cache(maxsize=8)
def _models(period_s: float) -> Models:
    *_, priors, lasts_s = np.array(MOTIONS).T
    noises_deg, jitters_s = np.repeat(SENSORS, len(MOTIONS), axis=0).T[..., None]
    levels, dynamics = len(SENSORS), [_dynamics(each) for each in MOTIONS]

    def switching(prior: Array, share: Array) -> Array:
        return np.asarray(np.diag(1 - share) + share * prior[:, None] / prior.sum())

    noise = switching(np.ones(levels), np.full(levels, NOISE_CHANGES_PER_S * period_s))
    return Models(
        np.asarray(np.kron(noise, switching(priors, period_s / lasts_s)), float),
        np.array([_predicting(rates, drive, period_s) for rates, drive, _ in dynamics] * levels),
        np.tile(priors, levels)[:, None],
        np.radians(noises_deg) ** 2,
        jitters_s,
        np.array([covariance for *_, covariance in dynamics] * levels)[..., None],
    )


def _dynamics(motion: Motion) -> tuple[Array, Array, Array]:
    """The state's rate of change as a matrix, the density of the noise that drives it, and its long-run covariance."""
    rates, drive, covariance = np.zeros((3, _ORDER, _ORDER))
    if not motion.speed_deg_s:
        drive[0, 0] = math.radians(STILL_DRIFT_DEG_PER_ROOT_S) ** 2
        return rates, drive, covariance
    slow, quick = ([rad_s**2, 2 * ratio * rad_s, 1] for rad_s, ratio in (motion[1:3], motion[3:5]))
    rates[:-1, 1:], rates[-1, 1:], drive[-1, -1] = np.eye(_ORDER - 1), -np.convolve(slow, quick)[:-1], 1.0
    lyapunov = np.kron(rates[1:, 1:], np.eye(_ORDER - 1)) + np.kron(np.eye(_ORDER - 1), rates[1:, 1:])
    covariance[1:, 1:] = np.linalg.solve(lyapunov, -drive[1:, 1:].ravel()).reshape(_ORDER - 1, -1)
    size = math.radians(motion.speed_deg_s) ** 2 / covariance[1, 1]
    return rates, size * drive, size * covariance


def _predicting(rates: Array, drive: Array, period_s: float) -> Array:
    """What one period does to the moments."""
    part_s = period_s / 2**_HALVINGS
    step, noise = np.eye(_ORDER) + rates * part_s, drive * part_s
    for _ in range(_HALVINGS):
        step, noise = step @ step, step @ noise @ step.T + noise
    if not rates.any():  # a goal that takes up this motion stops dead
        step[1:] = 0.0
    pairs = np.einsum("pi,pj->pij", step[_ROWS], step[_COLUMNS])
    matrix = np.eye(_MOMENTS)
    matrix[_STATE, _STATE], matrix[_PRODUCTS, _WEIGHT] = step, noise[_ROWS, _COLUMNS]
    matrix[_PRODUCTS, _PRODUCTS] = pairs[:, _ROWS, _COLUMNS] + (_ROWS != _COLUMNS) * pairs[:, _COLUMNS, _ROWS]
    return matrix


class GoalFilter:
    """The filters of some streams. Each array that it takes or gives has the stream as its last axis.

    Args:
        period_s: The time between two calls of `predict`.
    """

    def __init__(self, period_s: float) -> None:
        self._models = _models(period_s)
        self._moments = np.zeros((_FILTERS, _MOMENTS, 0))

    def regroup(self, sources: Indices) -> None:
        """Keep the streams at `sources`, in that order. An index of -1 is a new stream, which needs a `restart`."""
        blank = np.full((_FILTERS, _MOMENTS, 1), 1 / _FILTERS)
        self._moments = np.concatenate([self._moments, blank], axis=2).take(sources, axis=2)

    @property
    def state(self) -> Array:
        """[3, streams]: angle, speed and acceleration."""
        return np.asarray(self._moments[:, 1:4].sum(axis=0))

    @property
    def stillness(self) -> Array:
        """The probability that the goal is still."""
        return np.asarray(self._moments[:: len(MOTIONS), _WEIGHT].sum(axis=0))

    @property
    def noise_rad(self) -> Array:
        """The samples' standard deviation."""
        return np.asarray(np.sqrt(self._models.noise_rad2[:, 0]) @ self._moments[:, _WEIGHT])

    @property
    def in_step(self) -> Array:
        """The probability that the samples are nearly exact, and all of one age."""
        return np.asarray(self._moments[: len(MOTIONS), _WEIGHT].sum(axis=0))

    def restart(self, which: Mask, angle_rad: Array, stride_rad: Array, interval_s: Array) -> None:
        """Forget the motion but not the noise. The goal is at `angle_rad`, after `stride_rad` in `interval_s`."""
        models = self._models
        interval_s = interval_s[which]
        speed_rad_s = stride_rad[which] / interval_s
        links = models.covariance[:, 1]  # with the speed
        variance = links[:, 1] + 2 * models.noise_rad2 / interval_s**2
        gain = links / variance[:, None]
        by_noise = self._moments[:, _WEIGHT, which].reshape(len(SENSORS), len(MOTIONS), -1).sum(axis=1)
        weight = by_noise.repeat(len(MOTIONS), axis=0) * models.motion_prior * _density(speed_rad_s, variance) + _TINY
        state, covariance = gain * speed_rad_s, models.covariance - gain[:, :, None] * links[:, None]
        state[:, 0], covariance[:, 0, 0] = angle_rad[which], models.noise_rad2
        covariance[:, 1, 1] += models.covariance[:, 2, 2] * (interval_s / 2) ** 2  # that speed is half an interval old
        products = _products(state, state) + covariance[:, _ROWS, _COLUMNS]
        moments = np.hstack([np.ones_like(weight)[:, None], state, products])
        self._moments[:, :, which] = moments * (weight / weight.sum(axis=0))[:, None]

    def predict(self) -> None:
        """Move on by one period."""
        mixed = self._models.mixing @ self._moments.reshape(_FILTERS, -1)
        self._moments = self._models.predicting @ mixed.reshape(self._moments.shape)

    def update(self, which: Mask, angle_rad: Array, older_s: Array, least_density_per_rad: Array) -> Mask:
        """Take in a sample of each stream in `which`, unless it is less likely than that. Returns which were not.

        `older_s` is how much earlier than now each was taken.
        """
        places = np.flatnonzero(which)
        moments = self._moments.take(places, axis=2)
        weight = moments[:, :1].copy()
        moments /= weight
        state, products = moments[:, _STATE], moments[:, _PRODUCTS]
        links = products[:, :_ORDER] - state * state[:, :1]  # the state's covariance with the angle
        variance = links[:, 0] + self._models.noise_rad2 + (self._models.jitter_s * state[:, 1]) ** 2
        residual_rad = angle_rad[places] - state[:, 0] + older_s[places] * state[:, 1]
        likely = weight[:, 0] * _density(residual_rad, variance)
        density = likely.sum(axis=0)
        taken = density > least_density_per_rad[places]
        gain = links / variance[:, None]
        change = gain * residual_rad[:, None]
        products += _products(change, state + change) + _products(state, change) - _products(gain, links)
        state += change
        moments *= (likely / (density + _TINY) + _TINY)[:, None]
        self._moments[:, :, places[taken]] = moments[:, :, taken]
        refused = which.copy()
        refused[places] = ~taken
        return refused


def _products(one: Array, other: Array) -> Array:
    return np.asarray(one.take(_ROWS, axis=1) * other.take(_COLUMNS, axis=1))


def _density(value: Array, variance: Array) -> Array:
    exponent = np.maximum(-0.5 * value * value / variance, -60.0)  # further out, the arithmetic turns slow
    return np.asarray(np.exp(exponent) / np.sqrt(math.tau * variance))

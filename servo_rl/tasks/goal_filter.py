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
    """A goal whose speed is a damped oscillation, driven by white noise."""

    speed_deg_s: float  # RMS
    frequency_rad_s: float
    damping_ratio: float
    prior: float


class Sensor(NamedTuple):
    """What a stream's samples are like."""

    noise_deg: float
    jitter_s: float  # the standard deviation of their age, which on a moving goal looks like noise


# These terms are from a search for the least error of a trained policy, on many kinds of path and stream.
MOTIONS = (
    Motion(0.0, 0.0, 0.0, 0.7),  # still
    Motion(11.0, 1.4, 0.25, 0.06),
    Motion(30.0, 1.4, 0.17, 0.08),
    Motion(27.0, 3.1, 0.12, 0.09),
    Motion(55.0, 3.3, 0.08, 0.04),
    Motion(40.0, 5.5, 0.15, 0.02),
    Motion(250.0, 6.0, 0.2, 0.01),
)
SENSORS = (
    Sensor(0.06, 0.0),  # in step with the control loop
    Sensor(0.05, 0.008),
    Sensor(0.22, 0.014),
    Sensor(0.5, 0.014),
    Sensor(1.2, 0.014),
)
MOTION_CHANGES_PER_S, NOISE_CHANGES_PER_S = 0.15, 0.018
STILL_DRIFT_DEG_PER_ROOT_S = 0.02

# A filter is its weight times each of 1, the state (angle, speed, acceleration) and these products of the state.
# Mixing and predicting are then both linear, and so one matrix product each for all streams.
_ROWS, _COLUMNS = np.triu_indices(3)
_WEIGHT, _STATE, _PRODUCTS, _MOMENTS = 0, slice(1, 4), slice(4, 10), 10
_FILTERS = len(SENSORS) * len(MOTIONS)
_TINY = 1e-30


class Models(NamedTuple):
    """The first axis of each array is the filter."""

    mixing: Array  # [to, from]
    predicting: Array  # [filters, moments, moments]
    motion_prior: Array  # this and the rest are [filters, 1]
    noise_rad2: Array
    jitter_s: Array
    speed_rad2_s2: Array
    acceleration_rad2_s4: Array


@lru_cache(maxsize=8)
def _models(period_s: float) -> Models:
    speeds_deg_s, frequencies_rad_s, _, priors = np.array(MOTIONS).T
    noises_deg, jitters_s = np.repeat(SENSORS, len(MOTIONS), axis=0).T[..., None]
    levels, variances = len(SENSORS), np.radians(speeds_deg_s) ** 2

    def switching(prior: Array, share: float) -> Array:
        return np.asarray((1 - share) * np.eye(len(prior)) + share * prior[:, None])

    noise = switching(np.full(levels, 1 / levels), NOISE_CHANGES_PER_S * period_s)
    motion = switching(priors, MOTION_CHANGES_PER_S * period_s)
    return Models(
        np.asarray(np.kron(noise, motion), float),
        np.array([_predicting(each, period_s) for each in MOTIONS] * levels),
        np.tile(priors, levels)[:, None],
        np.radians(noises_deg) ** 2,
        jitters_s,
        np.tile(variances, levels)[:, None],
        np.tile(variances * frequencies_rad_s**2, levels)[:, None],
    )


def _predicting(motion: Motion, period_s: float) -> Array:
    """What one period does to the moments."""
    step, noise = np.eye(3), np.zeros((3, 3))
    if motion.speed_deg_s:
        frequency, damping, parts = motion.frequency_rad_s, 2 * motion.damping_ratio * motion.frequency_rad_s, 64
        part = np.eye(3) + np.array([[0, 1, 0], [0, 0, 1], [0, -(frequency**2), -damping]]) * period_s / parts
        for _ in range(parts):
            step, noise = part @ step, part @ noise @ part.T
            noise[2, 2] += 2 * damping * (frequency * math.radians(motion.speed_deg_s)) ** 2 * period_s / parts
    else:
        step[1:], noise[0, 0] = 0.0, math.radians(STILL_DRIFT_DEG_PER_ROOT_S) ** 2 * period_s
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
        return np.asarray(self._moments[:, _STATE].sum(axis=0))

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
        variance = models.speed_rad2_s2 + 2 * models.noise_rad2 / interval_s**2
        gain = models.speed_rad2_s2 / variance
        by_noise = self._moments[:, _WEIGHT, which].reshape(len(SENSORS), len(MOTIONS), -1).sum(axis=1)
        weight = by_noise.repeat(len(MOTIONS), axis=0) * models.motion_prior * _density(speed_rad_s, variance) + _TINY
        moments = np.zeros((_FILTERS, _MOMENTS, len(speed_rad_s)))
        moments[:, _WEIGHT], moments[:, 1], moments[:, 2] = 1.0, angle_rad[which], gain * speed_rad_s
        moments[:, _PRODUCTS] = _products(moments[:, _STATE])
        moments[:, 4] += models.noise_rad2
        moments[:, 7] += (1 - gain) * models.speed_rad2_s2 + models.acceleration_rad2_s4 * (interval_s / 2) ** 2
        moments[:, 9] += models.acceleration_rad2_s4
        self._moments[:, :, which] = moments * (weight / weight.sum(axis=0))[:, None]

    def predict(self) -> None:
        """Move on by one period."""
        mixed = self._models.mixing @ self._moments.reshape(_FILTERS, -1)
        self._moments = self._models.predicting @ mixed.reshape(self._moments.shape)

    def update(self, which: Mask, angle_rad: Array, older_s: Array, least_density_per_rad: Array) -> Mask:
        """Take in a sample of each stream in `which`, unless it is less likely than that. Returns which were not.

        `older_s` is how much earlier than now each was taken.
        """
        moments, weight = self._moments, self._moments[:, _WEIGHT]
        means = moments[:, 1:7] / weight[:, None]
        state = means[:, :3]
        links = means[:, 3:] - state * state[:, :1]  # the state's covariance with the angle
        variance = links[:, 0] + self._models.noise_rad2 + (self._models.jitter_s * state[:, 1]) ** 2
        residual_rad = angle_rad - state[:, 0] + older_s * state[:, 1]
        likely = weight * _density(residual_rad, variance)
        density = likely.sum(axis=0)
        taken = which & (density > least_density_per_rad)
        gain = links * (taken / variance)[:, None]
        moved = state + gain * residual_rad[:, None]
        new_weight = np.where(taken, likely / (density + _TINY) + _TINY, weight)[:, None]
        change = _products(moved) - _products(state) - gain[:, _ROWS] * links[:, _COLUMNS]
        moments[:, _PRODUCTS] = new_weight * (moments[:, _PRODUCTS] / weight[:, None] + change)
        moments[:, _STATE], moments[:, :1] = new_weight * moved, new_weight
        return np.asarray(which & ~taken)


def _products(state: Array) -> Array:
    return np.asarray(state[:, _ROWS] * state[:, _COLUMNS])


def _density(value: Array, variance: Array) -> Array:
    exponent = np.maximum(-0.5 * value * value / variance, -60.0)  # further out, the arithmetic turns slow
    return np.asarray(np.exp(exponent) / np.sqrt(math.tau * variance))

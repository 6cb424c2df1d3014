"""The cost of a candidate on some logs, and its descent by damped Gauss-Newton steps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from servo_rl.backend import Array
from servo_rl.recording import Log
from servo_rl.sysid.pieces import pieces_of
from servo_rl.sysid.prediction import LANES, Start, inputs_of, predict
from servo_rl.sysid.replay import time_shares
from servo_rl.sysid.space import Bounds, Space

SAMPLE_S = 0.025  # closer samples say nothing new
POOLING = 0.2  # each log's errors have a size of their own, drawn this far towards the typical one
NOISE_RAD = math.radians(0.03)  # below this, errors are encoder steps


class Weighting(NamedTuple):
    """How errors count."""

    power: float  # of the error
    facts_per_s: float  # independent errors in a second of motion; this weighs the logs against the prior
    still_weight: float  # where a shaft happened to stick is one fact, however long it stays there
    by_log: bool  # whether each log's errors have a size of their own


class Stride(NamedTuple):
    """The steps that a descent tries: each damping at each length."""

    dampings: Array
    lengths: tuple[float, ...]


# The power is between the absolute error that we report and a square that overrates chance events.
WEIGHTING = Weighting(power=1.5, facts_per_s=2.0, still_weight=0.1, by_log=True)
STRIDE = Stride(np.geomspace(1e-2, 1e5, LANES // 2), (1.0, 2.2))


class Misfit:
    """What errors in some logs cost: their negative log-likelihood, if each log's errors are of unknown size.

    Args:
        logs: What a candidate must explain.
        starts: The motion at each one's first sample.
        weighting: How errors count.
    """

    def __init__(self, logs: Sequence[Log], starts: Sequence[Start], weighting: Weighting) -> None:
        rows, self._power = [_thinned(log) for log in logs], weighting.power
        self.inputs = inputs_of(logs, starts, rows)
        self.measured_rad = np.concatenate([log.angle_rad[kept] for log, kept in zip(logs, rows, strict=True)])
        self._lengths = [len(kept) for kept in rows] if weighting.by_log else [len(self.measured_rad)]
        self._firsts = np.cumsum([0, *self._lengths[:-1]])
        self.seconds, swept_rad = np.hstack([_seconds_and_sweep(*each) for each in zip(logs, rows, strict=True)])
        motion = np.minimum(swept_rad / (swept_rad.mean() + NOISE_RAD), 1.0)
        shares = weighting.still_weight + (1 - weighting.still_weight) * motion
        self.facts = weighting.facts_per_s * self.seconds * shares + 1e-12

    def costs(self, errors_rad: Array) -> Array:
        """From [samples, candidates]."""
        facts, own, typical = self._error_sizes(errors_rad)
        return np.asarray(facts @ np.log(own + POOLING * (typical - own)) / self._power)

    def derivatives(self, errors_rad: Array, probes: Array) -> tuple[Array, Array]:
        """The gradient and curvature at the last candidate. Each of the first differs from it by one of `probes`."""
        error_rad = errors_rad[:, -1].copy()
        root_weights = np.sqrt(self._weights(error_rad))
        errors_rad -= error_rad[:, None]
        errors_rad *= root_weights[:, None]
        changes = errors_rad[:, : len(probes)]
        return (root_weights * error_rad) @ changes / probes, changes.T @ changes / np.outer(probes, probes)

    def _error_sizes(self, errors_rad: Array) -> tuple[Array, Array, Array]:
        """Each log's weight, its mean powered error as [logs, candidates], and the geometric mean of those."""
        powered = np.abs(errors_rad)
        powered **= self._power
        powered *= self.facts[:, None]
        facts = np.add.reduceat(self.facts, self._firsts)
        own = np.add.reduceat(powered, self._firsts) / facts[:, None] + NOISE_RAD**self._power
        return facts, own, np.exp(facts @ np.log(own) / facts.sum())

    def _weights(self, error_rad: Array) -> Array:
        """Those under which least squares has the cost's own gradient."""
        facts, own, typical = (each.ravel() for each in self._error_sizes(error_rad[:, None]))
        inverse = 1 / (own + POOLING * (typical - own))
        by_log = (1 - POOLING) * inverse + POOLING * np.average(inverse, weights=facts) * typical / own
        sizes_rad = np.hypot(error_rad, 0.2 * typical ** (1 / self._power))
        return np.asarray(self.facts * by_log.repeat(self._lengths) * sizes_rad ** (self._power - 2))


class Problem:
    """One servo's cost: the negative log-posterior, with errors of unknown size, so one odd log cannot spoil a fit.

    Args:
        space: The terms to fit.
        logs: What they must explain.
    """

    def __init__(self, space: Space, logs: Sequence[Log]) -> None:
        self.space = space
        logs, starts = zip(*(piece for log in logs for piece in pieces_of(log)), strict=True)
        self._misfit = Misfit(logs, starts, WEIGHTING)
        self.anchor = np.zeros(len(space.terms))  # the prior's centre

    def resample(self, rng: np.random.Generator) -> None:
        """Reweigh each second of the logs and move the prior, so that the optimum is a draw from the posterior."""
        second = np.cumsum(self._misfit.seconds).astype(int)
        self._misfit.facts *= rng.exponential(size=second[-1] + 1)[second]
        self.anchor = self.space.clip(0.5 * rng.standard_normal(len(self.anchor)))

    def costs(self, points: Array) -> Array:
        """Of [LANES, terms]."""
        return np.asarray(
            self._misfit.costs(self._errors_rad(points)) + 0.5 * ((points - self.anchor) ** 2).sum(axis=1)
        )

    def error_deg(self, point: Array) -> float:
        """The mean absolute one."""
        errors_rad = self._errors_rad(np.tile(point, (LANES, 1)))[:, 0]
        return math.degrees(np.average(np.abs(errors_rad), weights=self._misfit.seconds))

    def descend(self, point: Array, iterations: int, rng: np.random.Generator) -> tuple[float, Array]:
        for probe in np.geomspace(0.1, 0.01, iterations):
            probes = fresh_probes(self.space, point, probe, rng)
            # There are fewer terms than lanes, so the last lane is `point` itself.
            errors_rad = self._errors_rad(point + np.eye(LANES, len(point)) * probes)
            gradient, curvature = self._misfit.derivatives(errors_rad, probes)
            points = trials(self.space, point, gradient + point - self.anchor, curvature + np.eye(len(point)), STRIDE)
            costs = self.costs(points)
            point = points[costs.argmin()]
        return float(costs.min()), point

    def _errors_rad(self, points: Array) -> Array:
        angles_rad = predict(self._misfit.inputs, self.space.candidates(points))
        angles_rad -= self._misfit.measured_rad[:, None]
        return angles_rad


def fresh_probes(bounds: Bounds, point: Array, size: float, rng: np.random.Generator) -> Array:
    """Sticking makes the cost rough. Wide probes see past that, and fresh ones get out of its dents."""
    probes = size * rng.choice([-1.0, 1.0], len(point))
    return np.asarray(np.where(bounds.clip(point + probes) == point + probes, probes, -probes))


def trials(bounds: Bounds, point: Array, gradient: Array, curvature: Array, stride: Stride) -> Array:
    """One for each lane. One lane stays put, so the cost never rises."""
    free = np.where(gradient > 0, point > bounds.lowest, point < bounds.highest)
    stiffness, axes = np.linalg.eigh(curvature[np.ix_(free, free)])
    steps = np.zeros((len(stride.dampings), len(point)))
    steps[:, free] = -(gradient[free] @ axes / (stiffness + stride.dampings[:, None])) @ axes.T
    points = bounds.clip(point + np.concatenate([length * steps for length in stride.lengths]))
    points[-1] = point
    return points


def _thinned(log: Log) -> NDArray[np.intp]:
    rows = np.arange(len(log.time_s))
    if log.measured is not None and log.measured.sum() > 1 and np.ptp(log.time_s[log.measured]) > 0:
        rows = rows[log.measured]
    _, kept = np.unique((log.time_s[rows] - log.time_s[0]) // SAMPLE_S, return_index=True)
    return np.union1d(rows[kept], rows[-1:])


def _seconds_and_sweep(log: Log, rows: NDArray[np.intp]) -> Array:
    """For each row: the time that it stands for, and how far the shaft moves around it."""
    time_s = log.time_s[rows]
    before_rad, after_rad = (np.interp(time_s + shift_s, log.time_s, log.angle_rad) for shift_s in (-0.1, 0.1))
    return np.array([time_shares(time_s) * np.ptp(time_s), np.abs(after_rad - before_rad)])

"""Fitting a twin to logs: damped Gauss-Newton on the absolute error of whole rollouts, with a prior."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from servo_rl.backend import Array
from servo_rl.bench.twin import Member, Twin
from servo_rl.calibration.motors import motor_of
from servo_rl.calibration.replay import replay, time_shares
from servo_rl.calibration.rollout import LANES, roll_out, script_of
from servo_rl.calibration.space import Space
from servo_rl.recording import Log
from servo_rl.servos.parameters import Actuator, Load

MEMBERS = 12
RESTARTS = 8
SEARCH_S = 100.0  # restarts and members see this much of the logs; only the best fit needs them all
SAMPLE_S = 0.025  # closer samples say nothing new
FACTS_PER_S = 5.0  # how many independent errors a second of motion holds; it weighs the logs against the prior
NOISE_RAD = math.radians(0.03)  # below this, errors are encoder steps
DAMPINGS = np.geomspace(1e-2, 1e5, LANES // 2)


class Problem:
    """The cost of a point: its log-likelihood under Laplace errors of unknown size, and its distance from `anchor`."""

    def __init__(self, space: Space, logs: Sequence[Log]) -> None:
        self.space = space
        rows = [_thinned(log.time_s) for log in logs]
        self._script = script_of(logs, rows)
        self._measured_rad = np.concatenate([log.angle_rad[kept] for log, kept in zip(logs, rows, strict=True)])
        seconds = [time_shares(log.time_s[kept]) * np.ptp(log.time_s) for log, kept in zip(logs, rows, strict=True)]
        self._facts = FACTS_PER_S * np.concatenate(seconds)
        self.anchor = np.zeros(len(space.terms))

    def shake(self, rng: np.random.Generator) -> None:
        """Reweigh each second of the logs and move the prior, so that the optimum is a draw from the posterior."""
        second = (np.cumsum(self._facts) / FACTS_PER_S).astype(int)
        self._facts = self._facts * rng.exponential(size=second[-1] + 1)[second]
        self.anchor = self.space.clip(0.5 * rng.standard_normal(len(self.anchor)))

    def costs(self, points: Array) -> Array:
        errors_rad = self._errors_rad(points)
        mean_rad = self._facts @ np.abs(errors_rad, out=errors_rad) / self._facts.sum()
        return np.asarray(self._facts.sum() * np.log(mean_rad + NOISE_RAD) + 0.5 * ((points - self.anchor) ** 2).sum(1))

    def descend(self, point: Array, iterations: int, rng: np.random.Generator) -> tuple[float, Array]:
        for probe in np.geomspace(0.1, 0.01, iterations):
            # Sticking makes the cost rough. Wide probes see past that, and fresh ones get out of its dents.
            gradient, curvature = self._slopes(point, probe * rng.choice([-1.0, 1.0], len(point)))
            points = self._trials(point, gradient, curvature)
            costs = self.costs(points)
            point = points[costs.argmin()]
        return float(costs.min()), point

    def _errors_rad(self, points: Array) -> Array:
        angles_rad = roll_out(self._script, self.space.candidates(points))
        angles_rad -= self._measured_rad[:, None]
        return angles_rad

    def _slopes(self, point: Array, probes: Array) -> tuple[Array, Array]:
        probes = np.where(self.space.clip(point + probes) == point + probes, probes, -probes)
        errors_rad = self._errors_rad(point + np.eye(LANES, len(point)) * probes)
        error_rad = errors_rad[:, -1].copy()  # there are fewer terms than lanes, so the last lane is `point` itself
        mean_rad = np.average(np.abs(error_rad), weights=self._facts) + NOISE_RAD
        root_weights = np.sqrt(self._facts / (mean_rad * np.hypot(error_rad, 0.2 * mean_rad)))
        errors_rad -= error_rad[:, None]
        errors_rad *= root_weights[:, None]
        changes = errors_rad[:, : len(point)]
        gradient = (root_weights * error_rad) @ changes / probes + point - self.anchor
        return gradient, changes.T @ changes / np.outer(probes, probes) + np.eye(len(point))

    def _trials(self, point: Array, gradient: Array, curvature: Array) -> Array:
        """Steps of every damping, at two lengths. One lane stays put, so the cost never rises."""
        free = np.where(gradient > 0, point > self.space.lowest, point < self.space.highest)
        stiffness, axes = np.linalg.eigh(curvature[np.ix_(free, free)])
        steps = np.zeros((len(DAMPINGS), len(point)))
        steps[:, free] = -(gradient[free] @ axes / (stiffness + DAMPINGS[:, None])) @ axes.T
        points = self.space.clip(point + np.concatenate([steps, 2.2 * steps]))
        points[-1] = point
        return points


def fit_twin(
    logs: Sequence[Log], *, start: Twin | None = None, expected_load: Load | None = None, seed: int = 0
) -> Twin:
    """`start` is an earlier twin of this servo. `expected_load` is a guess, for the logs that name no load."""
    motor, rng = motor_of(logs, start), np.random.default_rng(seed)
    named = {log.load for log in logs}
    space = Space(
        start.actuator if start else motor.model.actuator,
        float(np.median([log.supply_v for log in logs])),
        doubt=1.0 if motor.known else 4.0,
        load=((start and start.load) or expected_load or Load()) if None in named else None,
        rig=(start.rig if start else Load()) if named != {None} else None,
    )
    found = _search(Problem(space, _some(logs, rng)), rng)
    _, best = Problem(space, logs).descend(found, 20, rng)
    points = [best]
    for _ in range(MEMBERS - 1):
        problem = Problem(space, _some(logs, rng))
        problem.shake(rng)
        points.append(problem.descend(best, 5, rng)[1])
    twin = _twin(motor.name, space, np.array(points), named)
    return replace(twin, mae_deg=replay(twin, logs).mae_deg, emulated=bool(start and start.emulated))


def _search(problem: Problem, rng: np.random.Generator) -> Array:
    """Descend from the centre and from the best of random draws, and keep on with the better half."""
    starts = [problem.anchor]
    for _ in range(RESTARTS - 1):
        points = problem.space.clip(rng.standard_normal((LANES, len(problem.anchor))))
        starts.append(points[problem.costs(points).argmin()])
    while len(starts) > 1:
        ends = sorted((problem.descend(point, 12, rng) for point in starts), key=lambda end: end[0])
        starts = [point for _, point in ends[: len(ends) // 2]]
    return starts[0]


def _some(logs: Sequence[Log], rng: np.random.Generator) -> list[Log]:
    shuffled = [logs[index] for index in rng.permutation(len(logs))]
    return shuffled[: 1 + np.searchsorted(np.cumsum([np.ptp(log.time_s) for log in shuffled]), SEARCH_S)]


def _thinned(time_s: Array) -> NDArray[np.intp]:
    _, rows = np.unique((time_s - time_s[0]) // SAMPLE_S, return_index=True)
    return np.union1d(rows, [len(time_s) - 1])


def _twin(model: str, space: Space, points: Array, named: set[Load | None]) -> Twin:
    actuators, loads, rigs = (part.T.tolist() for part in space.candidates(points))
    if None in named:
        own: list[Load | None] = [Load(*load) for load in loads]
    elif len(named) == 1:
        own = [Load(*np.add(rig, *named).tolist()) for rig in rigs]  # type: ignore[call-overload]
    else:
        own = [None] * len(points)
    members = tuple(Member(Actuator(*actuator), load) for actuator, load in zip(actuators, own, strict=True))
    return Twin(model, members, math.nan, rig=Load(*rigs[0]))

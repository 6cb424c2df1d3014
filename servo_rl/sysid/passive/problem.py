"""The cost of a passive joint's terms on some pieces, and its descent by Gauss-Newton steps."""

import math

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.bench import Bench
from servo_rl.mechanism.passive import LATEST_SENSOR_S, Passive, resized, size_of
from servo_rl.servos.parameters import GRAVITY_M_S2
from servo_rl.sysid.passive.path import FEWEST_READINGS
from servo_rl.sysid.passive.pieces import Pieces, Terms
from servo_rl.sysid.space import Bounds, Term

SMALLEST_SIZE, LARGEST_SIZE = 0.35, 3.0
EARLIEST_S = -0.03  # a sensor is read after the servos have answered
ASKEW_RAD = math.radians(3)
FACTS_PER_PIECE = 12  # independent errors. This weighs the readings against the prior
OUTLIER_MEDIANS = 4.0  # a larger error counts less and less, as from a stray reading or a touch
PROBE, START_PROBES = 1e-3, np.array([1e-4, 1e-3])
LENGTHS = np.array([0.0, 0.1, 0.25, 0.5, 1.0, 1.6])  # of a step
ENOUGH_GAIN = 0.02
OPENING_SHARES = (0.15, 0.4)  # of a piece's readings


class PassiveSpace(Bounds):
    """Maps points of the search to `Terms`, and those to a `Passive`.

    Args:
        bench: What it declares is the prior.
        index: Which of its sensors.
        wait_s: What a reading's lag has on top of its delay.
    """

    def __init__(self, bench: Bench, index: int, wait_s: float) -> None:
        sensor, joint = bench.sensors[index], len(bench.joints) + index
        self._sensor, self._wait_s, declared = sensor, wait_s, sensor.declared
        whole_kg_m2 = float(bench.full_mechanism.mass_matrix(bench.resting_pose)[joint, joint])
        self._carried_kg_m2 = whole_kg_m2 - sensor.known.inertia_kg_m2  # of any passive links beyond it
        inertia = declared.inertia_kg_m2 + self._carried_kg_m2
        damping_per_s, friction = declared.viscous_nm_s / inertia, declared.coulomb_nm / inertia
        pull = GRAVITY_M_S2 * (1.0 if sensor.slides else declared.mass_kg * declared.length_m / inertia)
        smallest = max(declared.mass_kg / declared.inertia_kg_m2 * sensor.slides, SMALLEST_SIZE)
        terms = [
            Term("size", 1.0, 0.3, smallest, LARGEST_SIZE, logarithmic=True),
            Term("damping_per_s", damping_per_s, 0.5 + damping_per_s),
            Term("friction", friction, 0.02 * pull + friction + 1e-3),
            Term("lag_s", declared.delay_s + wait_s, 0.04, EARLIEST_S, LATEST_SENSOR_S + wait_s),
            Term("askew", 0.0, ASKEW_RAD * (pull if sensor.slides else 1.0), -math.inf),
        ]
        super().__init__(terms)

    def terms_at(self, points: Array) -> Terms:
        return Terms(*self.values(points))

    def passive(self, point: Array) -> Passive:
        """With the noise, step and rate that the bench declares. No motion of a passive joint reveals its mass."""
        size, damping_per_s, friction, lag_s, _ = self.values(point[None])[:, 0].tolist()
        passive = resized(self._sensor.declared, size, self._sensor.slides)
        return passive._replace(
            viscous_nm_s=damping_per_s * (passive.inertia_kg_m2 + self._carried_kg_m2),
            coulomb_nm=friction * (passive.inertia_kg_m2 + self._carried_kg_m2),
            delay_s=min(max(lag_s - self._wait_s, 0.0), LATEST_SENSOR_S),
        )

    def point(self, passive: Passive) -> Array:
        size = size_of(passive, self._sensor.declared, self._sensor.slides)
        friction = np.array([passive.viscous_nm_s, passive.coulomb_nm]) / (passive.inertia_kg_m2 + self._carried_kg_m2)
        values = size, *friction, passive.delay_s + self._wait_s, 0.0
        return self.clip(np.array([term.deviations(value) for term, value in zip(self.terms, values, strict=True)]))


class PassiveProblem:
    """Holds the best point so far, and each piece's best start.

    Args:
        space: The terms.
        pieces: What they must explain.
        point: Where to begin.
        least_error: Below this, errors are the sensor's steps.
    """

    def __init__(self, space: PassiveSpace, pieces: Pieces, point: Array, least_error: float) -> None:
        self.space, self.pieces, self.point, self._least_error = space, pieces, point, least_error
        self.curvature = np.eye(len(point))
        lag_s = space.terms_at(point[None]).lag_s[0]
        self._starts = pieces.starts + np.outer(pieces.starts[:, 1], [lag_s, 0.0])
        self._aim_starts()

    @property
    def errors(self) -> Array:
        """[pieces, readings]: simulated less measured, and zero in the padding."""
        return self._errors(self.point[None], self._starts[..., None])[..., 0]

    def descend(self, steps: int, free: tuple[str, ...] = Terms._fields) -> None:
        """The starts are always free."""
        for _ in range(steps):
            if self._step(np.isin(Terms._fields, free)) < ENOUGH_GAIN:
                return

    def _aim_starts(self) -> None:
        """Fit each start to its piece's opening. From a rough one, a wide swing goes over the top and is lost."""
        real, lanes, starts = self.pieces.real, np.eye(2, 3) * START_PROBES[:, None], self._starts
        for share in OPENING_SHARES:
            opening = real.cumsum(axis=1) <= np.maximum(share * real.sum(axis=1, keepdims=True), FEWEST_READINGS)
            errors = self._errors(self.point[None], starts[..., None] + lanes) * opening[..., None]
            slopes = (errors[..., :-1] - errors[..., -1:]) / START_PROBES
            starts = starts - (np.linalg.pinv(slopes) @ errors[..., -1:])[..., 0]
        old, new = np.abs(self._errors(self.point[None], np.stack([self._starts, starts], axis=-1))).sum(axis=1).T
        self._starts = np.where((new < old)[:, None], starts, self._starts)

    def _errors(self, points: Array, starts: Array) -> Array:
        simulated = self.pieces.simulated(self.space.terms_at(points), starts)
        return np.asarray((simulated - self.pieces.position[..., None]) * self.pieces.real[..., None])

    def _step(self, free: Mask) -> float:
        """Returns by how much the cost fell."""
        space, point, real, terms = self.space, self.point, self.pieces.real, len(self.point)
        probes = np.append(np.where(point + PROBE < space.highest, PROBE, -PROBE), START_PROBES)
        lanes = np.eye(len(probes) + 1, len(probes)) * probes
        errors = self._errors(point + lanes[:, :terms], self._starts[..., None] + lanes[:, terms:].T)
        error, slopes = errors[..., -1], (errors[..., :-1] - errors[..., -1:]) / probes
        usual = max(float(np.median(np.abs(error[real]))), self._least_error)
        outlying, facts = OUTLIER_MEDIANS * usual, min(FACTS_PER_PIECE * len(real) / real.sum(), 1.0) / usual**2 / 2
        weighted = slopes * (facts / (1 + (error / outlying) ** 2))[..., None]
        bends, pulls = weighted.swapaxes(1, 2) @ slopes, np.einsum("prt,pr->pt", weighted, error)
        # Each piece's start follows the terms, so that it can be eliminated.
        own = np.linalg.inv(bends[:, terms:, terms:] + np.eye(2) * 1e-3)
        following, settling = own @ bends[:, terms:, :terms], (own @ pulls[:, terms:, None])[..., 0]
        self.curvature = (bends[:, :terms, :terms] - bends[:, :terms, terms:] @ following).sum(axis=0) + np.eye(terms)
        gradient = pulls[:, :terms].sum(axis=0) - np.einsum("pts,ps->t", bends[:, :terms, terms:], settling) + point
        step = np.zeros(terms)
        for _ in range(2):  # the second time without the terms that would leave their bounds at once
            free = free & (space.clip(point + np.sign(step) * 1e-9) == point + np.sign(step) * 1e-9)
            step[:] = 0.0
            step[free] = -np.linalg.solve(self.curvature[np.ix_(free, free)], gradient[free])
        points = space.clip(point + LENGTHS[:, None] * step)
        starts = self._starts[..., None] - LENGTHS * settling[..., None] - following @ (points - point).T
        misfits = np.log1p((self._errors(points, starts) / outlying) ** 2).sum(axis=(0, 1))
        costs = (facts * outlying**2 * misfits + (points**2).sum(axis=1)) / 2
        best = int(costs.argmin())
        self.point, self._starts = points[best], starts[..., best]
        return float(costs[0] - costs[best])

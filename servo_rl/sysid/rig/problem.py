"""The cost of a whole rig's terms on some recordings, and its descent."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.bench import Joint
from servo_rl.recording import Log, Recording
from servo_rl.servos.parameters import Load
from servo_rl.sim.actuator import HORN_KG_M2
from servo_rl.sysid.prediction import LANES, Candidates, inputs_of, predict, start_of
from servo_rl.sysid.problem import Misfit, Stride, Weighting, fresh_probes, trials
from servo_rl.sysid.rig.coupling import MeasuredPath, couplings, measured_path
from servo_rl.sysid.rig.space import RigSpace
from servo_rl.sysid.space import Space

# Joints stick and slip at random and bump into things, and what the model lacks does not average out.
WEIGHTING = Weighting(power=1.0, facts_per_s=0.8, still_weight=0.5, by_log=False)
STRIDE = Stride(np.geomspace(0.3, 3e3, LANES // 4), (0.7, 1.6, 3.5, 7.0))  # slips make the curvature look too high
WAYS = 6  # in which a joint's weight may differ. Its links' terms are more, but act alike
LINK_STEP = 0.1  # in deviations, for their slopes


class _Joint(NamedTuple):
    """What one joint adds to the cost."""

    space: Space
    own: slice  # its terms in a point
    misfit: Misfit
    coupling: Array
    ways: Array  # [link terms, WAYS + 1]: the last is the change in inertia
    load: Load

    def errors_rad(self, servo_points: Array, amounts: Array) -> Array:
        candidates = _candidates(self.space, servo_points, self.load)
        angles_rad = predict(self.misfit.inputs, candidates, self.coupling, np.ascontiguousarray(amounts.T))
        angles_rad -= self.misfit.measured_rad[:, None]
        return angles_rad


class RigProblem:
    """The negative log-posterior. Weights and inertias are taken to be linear in the links' terms about `near`.

    Args:
        space: The terms to fit.
        recordings: What they must explain.
        near: The best point so far.
    """

    def __init__(self, space: RigSpace, recordings: Sequence[Recording], near: Array) -> None:
        self._space, self._near = space, near
        paths = [measured_path(space.bench, recording) for recording in recordings]
        mechanism, pose_rad = space.mechanism(near), np.concatenate([path.pose_rad for path in paths])
        felt, holding_nm = couplings(mechanism, paths), mechanism.holding_nm(pose_rad)
        slopes_nm = np.empty((*holding_nm.T.shape, len(near[space.links])), np.float32)
        usual_rad, growths = pose_rad.mean(axis=0), np.empty((mechanism.joints, slopes_nm.shape[-1]))
        usual_kg_m2 = np.diag(mechanism.mass_matrix(usual_rad)) + HORN_KG_M2
        for term, step in enumerate(LINK_STEP * np.eye(len(near))[space.links]):
            other = space.mechanism(near + step)
            slopes_nm[..., term] = (holding_nm - other.holding_nm(pose_rad)).T / LINK_STEP
            growths[:, term] = ((np.diag(other.mass_matrix(usual_rad)) + HORN_KG_M2) / usual_kg_m2 - 1) / LINK_STEP
        self._joints = []
        for index, (joint, load) in enumerate(zip(space.bench.joints, space.loads(near), strict=True)):
            logs, rows = _of_joint(joint, recordings, paths)
            if logs:
                slopes = slopes_nm[index, rows].astype(float)
                ways = np.linalg.eigh(slopes.T @ slopes)[1][:, -WAYS:]
                misfit = Misfit(logs, list(map(start_of, logs)), WEIGHTING)
                coupling = np.hstack([felt[index, rows], slopes @ ways])
                ways = np.column_stack([ways, growths[index]])
                self._joints.append(_Joint(space.servos[index], space.own[index], misfit, coupling, ways, load))

    def costs(self, points: Array) -> Array:
        """Of [LANES, terms]."""
        costs = 0.5 * ((points @ self._space.precision) * points).sum(axis=1)
        for joint in self._joints:
            costs += joint.misfit.costs(joint.errors_rad(points[:, joint.own], self._amounts(joint, points)))
        return np.asarray(costs)

    def descend(self, point: Array, probes: Array, rng: np.random.Generator, on_step: Callable[[], None]) -> Array:
        """With one step for each size of probe."""
        for probe in probes:
            points = trials(self._space, point, *self.derivatives(point, probe, rng), STRIDE)
            point = points[self.costs(points).argmin()]
            on_step()
        return point

    def derivatives(self, point: Array, probe: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """The gradient and the curvature."""
        space, axes = self._space, np.eye(len(point))
        gradient, curvature = space.precision @ point, space.precision.copy()
        for joint in self._joints:
            own, amounts = point[joint.own], self._amounts(joint, point)
            probes = np.append(
                fresh_probes(joint.space, own, probe, rng), probe * rng.choice([-0.3, 0.3], len(amounts))
            )
            # There are fewer terms than lanes, so the last lane is `point` itself.
            lanes = np.append(own, amounts) + np.eye(LANES, len(probes)) * probes
            slopes, bends = joint.misfit.derivatives(joint.errors_rad(*np.hsplit(lanes, [len(own)])), probes)
            directions = np.vstack([axes[joint.own], joint.ways.T @ axes[space.links]])
            gradient += slopes @ directions
            curvature += directions.T @ bends @ directions
        return np.asarray(gradient), np.asarray(curvature)

    def _amounts(self, joint: _Joint, points: Array) -> Array:
        return np.asarray((points - self._near)[..., self._space.links] @ joint.ways)


def errors_along_path_rad(space: RigSpace, recordings: Sequence[Recording], point: Array) -> list[dict[str, Array]]:
    """For each recording and by joint, the error in each row if the other joints move as they were measured to."""
    paths = [measured_path(space.bench, recording) for recording in recordings]
    felt, errors_rad = couplings(space.mechanism(point), paths), {}
    for index, (joint, load) in enumerate(zip(space.bench.joints, space.loads(point), strict=True)):
        logs, rows = _of_joint(joint, recordings, paths)
        if logs:
            inputs = inputs_of(logs, list(map(start_of, logs)), [np.arange(len(log.time_s)) for log in logs])
            candidates = _candidates(space.servos[index], np.tile(point[space.own[index]], (LANES, 1)), load)
            angles_rad = predict(inputs, candidates, felt[index, rows], np.zeros((1, LANES)))[:, 0]
            off_rad = angles_rad - np.concatenate([log.angle_rad for log in logs])
            errors_rad[joint.name] = iter(np.split(off_rad, inputs.headers["samples"].cumsum()))
    return [{name: next(errors_rad[name]) for name in recording if name in errors_rad} for recording in recordings]


def _of_joint(joint: Joint, recordings: Sequence[Recording], paths: Sequence[MeasuredPath]) -> tuple[list[Log], Mask]:
    """The logs that it must explain, and the rows of the paths that are theirs. A held joint may be gripping."""
    has = [joint.name in recording and not joint.held for recording in recordings]
    logs = [recording[joint.name] for recording in compress(recordings, has)]
    return logs, np.repeat(has, [len(path.pose_rad) for path in paths])


def _candidates(space: Space, points: Array, load: Load) -> Candidates:
    return space.candidates(points)._replace(loads=np.array(load)[:, None].repeat(LANES, axis=1))

"""Fitting a twin to the recordings of a whole rig."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.bench.twin import RigTwin
from servo_rl.recording import Recording
from servo_rl.sysid.fit import MEMBERS, OnProgress, unwatched
from servo_rl.sysid.prediction import LANES
from servo_rl.sysid.replay import Replays
from servo_rl.sysid.rig.pieces import free_pieces, seconds, short_pieces, some_pieces
from servo_rl.sysid.rig.problem import RigProblem, errors_along_path_rad
from servo_rl.sysid.rig.replay import replay_rig
from servo_rl.sysid.rig.space import RigSpace


class Round(NamedTuple):
    """Some steps of the descent."""

    seconds: float  # of the recordings, at most
    steps: int
    first_probe: float
    last_probe: float


ROUNDS = (Round(200, 8, 0.2, 0.1), Round(400, 6, 0.12, 0.06), Round(1100, 10, 0.1, 0.02))


class RigFit(NamedTuple):
    """A twin, and how it did on what it was fitted to."""

    twin: RigTwin
    replays: Replays
    obstructed_s: float  # left out, as some joint was held back
    free_errors_deg: dict[str, float]  # by joint, without that time


def is_rig(bench: Bench) -> bool:
    """Whether its joints are fitted together. That takes several, and some knowledge of every link."""
    return len(bench.joints) > 1 and (bool(bench.description) or all(joint.link.has_mass for joint in bench.joints))


def fit_rig(
    bench: Bench, recordings: Sequence[Recording], seed: int = 0, on_progress: OnProgress = unwatched
) -> RigFit:
    """The search starts from the models' defaults and the description, whatever twins the bench has."""
    space, rng, steps = RigSpace(bench.without_twins()), np.random.default_rng(seed), count(1)
    pieces = [piece for recording in recordings for piece in short_pieces(recording)]
    free = every = some_pieces(pieces, ROUNDS[-1].seconds, rng)
    point, all_steps = np.zeros(len(space.terms)), sum(each.steps for each in ROUNDS) + 2
    for each in ROUNDS:
        if each is not ROUNDS[0]:
            free = free_pieces(every, errors_along_path_rad(space, every, point)) or every
        problem = RigProblem(space, some_pieces(free, each.seconds, rng), point)
        probes = np.geomspace(each.first_probe, each.last_probe, each.steps)
        point = problem.descend(point, probes, rng, lambda: on_progress(next(steps) / all_steps))
    emulated = any(log.emulated for recording in recordings for log in recording.values())
    twins = space.twins(_ensemble(space, problem, point, rng), emulated)
    fitted = bench.with_twin(RigTwin(twins, math.nan))
    replays = replay_rig(fitted, recordings)
    errors_deg = {name: own.mae_deg for name, own in replay_rig(fitted, free).by_joint().items()}
    twins = {name: replace(twin, mae_deg=errors_deg.get(name, replays.mae_deg)) for name, twin in twins.items()}
    obstructed_s = (1 - seconds(free) / seconds(every)) * seconds(pieces)
    on_progress(1.0)
    return RigFit(RigTwin(twins, replays.mae_deg), replays, obstructed_s, errors_deg)


def compile_fit(bench: Bench, recording: Recording) -> None:
    """Run each of the fit's kernels once. Any recording will do."""
    space = RigSpace(bench.without_twins())
    errors_along_path_rad(space, [recording], np.zeros(len(space.terms)))


def _ensemble(space: RigSpace, problem: RigProblem, best: Array, rng: np.random.Generator) -> Array:
    """The best point, and the likelier draws from the normal distribution that the cost's curvature there gives."""
    _, curvature = problem.derivatives(best, ROUNDS[-1].first_probe, rng)
    draws = np.linalg.solve(np.linalg.cholesky(curvature).T, rng.standard_normal((len(best), LANES)))
    points = space.clip(best + draws.T)
    return np.vstack([best, points[problem.costs(points).argsort()[: MEMBERS - 1]]])

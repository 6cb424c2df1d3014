"""Fitting a twin to logs: a search for the best parameters, and then an ensemble around them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench.twin import Member, Twin
from servo_rl.recording import Log
from servo_rl.servos.parameters import Actuator, Load
from servo_rl.sysid.logged_servo import servo_of
from servo_rl.sysid.prediction import LANES
from servo_rl.sysid.problem import Problem
from servo_rl.sysid.replay import replay
from servo_rl.sysid.space import Space

MEMBERS = 12
RESTARTS = 16
FINALISTS = 4
ITERATIONS = 14
GRAVITY_EVIDENCE = 4.0  # the cost that a weight must save, or a level load would get a stray one and a hanging angle
SEARCH_S = 35.0  # until the final rounds, a restart sees only this much of the logs
MEMBER_S = 70.0

OnProgress = Callable[[float], None]  # is given the share that is done, and may raise to stop the work


def unwatched(_share: float) -> None:
    """For work that nobody watches."""


def fit_twin(
    logs: Sequence[Log],
    *,
    start: Twin | None = None,
    expected_load: Load | None = None,
    seed: int = 0,
    rough: bool = False,
    on_progress: OnProgress = unwatched,
) -> Twin:
    """`start` is an earlier twin of this servo. `expected_load` is a guess, for the logs that name no load.

    A `rough` twin comes from a short search and has one member.
    """
    motor, rng = servo_of(logs, start), np.random.default_rng(seed)
    named = {log.load for log in logs}
    load = ((start and start.load) or expected_load or Load()) if None in named else None
    space = space_of(logs, start, load)
    cost, best = search(
        space, logs, FINALISTS if rough or start else RESTARTS, rng, lambda share: on_progress(0.6 * share)
    )
    # A weight that was expected is kept unless the logs speak against it.
    if load and not 0 < load.gravity_nm / 2 < Load(*space.candidates(best[None]).loads[:, 0]).gravity_nm:
        level = space.without_gravity()
        level_cost, level_best = Problem(level, logs).descend(level.clip(best), 2 * ITERATIONS, rng)
        if level_cost < cost + GRAVITY_EVIDENCE:
            space, best = level, level_best
    members = []
    for number in () if rough else range(1, MEMBERS):
        members.append(_member_near(best, space, logs, rng))
        on_progress(0.7 + 0.3 * number / MEMBERS)
    twin = _twin(motor.name, space, np.array([best, *members]), named)
    twin = replace(twin, supply_v=float(np.median([log.supply_v for log in logs])))
    return replace(twin, mae_deg=replay(twin, logs).mae_deg, emulated=any(log.emulated for log in logs))


def space_of(logs: Sequence[Log], start: Twin | None = None, load: Load | None = None) -> Space:
    """Centred on `start`, and on `load` for the logs that name none."""
    motor, named = servo_of(logs, start), {log.load for log in logs}
    return Space(
        start.actuator if start else motor.actuator,
        float(np.median([log.supply_v for log in logs])),
        prior_scale=1.0 if motor.known else 4.0,
        load=(load or Load()) if None in named else None,
        rig=(start.rig if start else Load()) if named != {None} else None,
    )


def search(
    space: Space, logs: Sequence[Log], restarts: int, rng: np.random.Generator, on_progress: OnProgress = unwatched
) -> tuple[float, Array]:
    """Descend from the centre and from the best of random draws, and keep on with the better half."""
    problem = Problem(space, some(logs, SEARCH_S, rng))
    starts = [space.clip(problem.anchor)]
    for _ in range(restarts - 1):
        points = space.clip(rng.standard_normal((LANES, len(space.terms))))
        starts.append(points[problem.costs(points).argmin()])
    descents = count(1)
    while len(starts) > 1:
        problem = Problem(space, logs if len(starts) <= FINALISTS else some(logs, SEARCH_S, rng))
        ends = []
        for point in starts:
            ends.append(problem.descend(point, ITERATIONS, rng))
            on_progress(next(descents) / (2 * restarts))
        ends.sort(key=lambda end: end[0])
        starts = [point for _, point in ends[: len(ends) // 2]]
    return ends[0]


def _member_near(best: Array, space: Space, logs: Sequence[Log], rng: np.random.Generator) -> Array:
    problem = Problem(space, some(logs, MEMBER_S, rng))
    problem.resample(rng)
    return problem.descend(best, ITERATIONS // 2, rng)[1]


def some(logs: Sequence[Log], seconds: float, rng: np.random.Generator) -> list[Log]:
    shuffled = [logs[index] for index in rng.permutation(len(logs))]
    return shuffled[: 1 + np.searchsorted(np.cumsum([np.ptp(log.time_s) for log in shuffled]), seconds)]


def _twin(model: str, space: Space, points: Array, named: set[Load | None]) -> Twin:
    actuators, loads, rigs = (part.T.tolist() for part in space.candidates(points))
    own: list[Load | None] = [None] * len(points)
    if None in named:
        own = [Load(*load) for load in loads]
    elif len(named) == 1:
        own = [Load(*load) for load in (np.array(rigs) + np.array([*named])).tolist()]
    members = tuple(Member(Actuator(*actuator), load) for actuator, load in zip(actuators, own, strict=True))
    return Twin(model, members, math.nan, rig=Load(*rigs[0]))

"""Holding a fitted twin against its logs. A header that is wrong gives a twin that is wrong, however well it fits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench.twin import Twin
from servo_rl.recording import Log
from servo_rl.servos.parameters import Load
from servo_rl.sysid.fit import FINALISTS, ITERATIONS, SEARCH_S, OnProgress, fit_twin, search, some, space_of, unwatched
from servo_rl.sysid.logged_servo import servo_of
from servo_rl.sysid.logs.facts import with_profile
from servo_rl.sysid.logs.glitches import without_unexplained_reads
from servo_rl.sysid.pieces import pieces_of
from servo_rl.sysid.prediction import LANES
from servo_rl.sysid.problem import Problem
from servo_rl.sysid.replay import replay
from servo_rl.sysid.space import Space

FIT_SHARE = 0.5  # of the time; the checks take the rest
MOST_REFITS = 3
LEAST_MOTION_DEG = 2.0
GOOD_DEG, POOR_DEG, USELESS_DEG = 1.0, 2.0, 5.0
UNEXPLAINED = 0.15  # of the motion. Published logs of a servo that stalls under its load reach 0.07
ODD_MOUNT_RAD, MOST_MOUNT_RAD = math.radians(4), math.radians(10)  # published rigs are up to 7° askew
BETTER, LEAST_GAIN_DEG = 0.65, 0.05  # another reading of the logs must leave this share of the error, and gain this
ODD_DEVIATIONS, ABSURD_DEVIATIONS = 2.5, 3.7  # the search ends at 4
RATING_FACTOR = 1.4  # by which people do exceed a servo's supply rating
CAUSES = {
    "kt_nm_a": "the model, the supply voltage and the units",
    "resistance_ohm": "the model, the mass and the length",
    "gain_ratio": "the P gain and the supply voltage",
    "delay_s": "that each goal is in the row in which it was sent",
    "backlash_rad": "that the horn and the load are tight",
    "friction_bias": "the zero, and that no cable pulls on the load",
    "motor_friction": "the mass and the length, and that nothing rubs",
    "external_friction": "the mass and the length, and that nothing rubs",
}


class Finding(NamedTuple):
    """A reason to distrust a fit."""

    message: str  # with its remedy
    grave: bool = True  # the twin should not be used


class _Explanation(NamedTuple):
    """Another account of the logs, which explains them much better."""

    error_deg: float
    error_share: float  # of that with the header as it is
    message: str
    grave_below: float = BETTER  # the share under which it is beyond doubt


def checked_fit(
    logs: dict[Path, Log], seed: int = 0, on_progress: OnProgress = unwatched
) -> tuple[Twin, dict[Path, Log], list[Finding]]:
    """A twin, the logs without the failed reads that only a twin reveals, and what speaks against it."""
    twin = fit_twin(list(logs.values()), seed=seed, on_progress=lambda share: on_progress(FIT_SHARE * share))
    for _ in range(MOST_REFITS):
        mended = {path: without_unexplained_reads(log, twin) for path, log in logs.items()}
        if all(mended[path] is log for path, log in logs.items()):
            break
        logs, twin = mended, fit_twin(list(mended.values()), seed=seed)
    return twin, logs, _findings_about(twin, logs, seed, on_progress)


def _findings_about(twin: Twin, logs: dict[Path, Log], seed: int, on_progress: OnProgress) -> list[Finding]:
    """A cause that is found comes alone, without the symptoms that follow from it."""
    every, rng = list(logs.values()), np.random.default_rng(seed)
    if max(math.degrees(np.ptp(log.angle_rad)) for log in every) < LEAST_MOTION_DEG:
        return [Finding("The shaft hardly moves in the logs. Check the unit of the angles, or record larger moves.")]
    errors_deg, motions_deg = np.array([_error_and_motion_deg(twin, log) for log in every]).T
    worst = int((errors_deg / (motions_deg + GOOD_DEG)).argmax())
    findings = []
    # One log may differ from the rest. It is the oddest of them, so it takes more to blame its header.
    groups = {"The logs": every} | ({f"The rows of {list(logs)[worst]}": [every[worst]]} if len(every) > 1 else {})
    for done, (subject, group) in enumerate(groups.items()):
        on_progress(FIT_SHARE + (1 - FIT_SHARE) * done / len(groups))
        readings = [*_other_zero(twin, group, rng), *_other_profile(twin, group, rng)]
        readings = readings or list(_other_load(twin, group, rng))
        # No header mends logs that nothing explains.
        most_deg = max(POOR_DEG, UNEXPLAINED * np.mean([_motion_deg(log) for log in group]))
        if readings := [each for each in readings if each.error_deg < most_deg]:
            best = min(readings, key=lambda each: each.error_deg)
            if best.error_share < (best.grave_below if group is every else min(best.grave_below, BETTER / 2)):
                return [Finding(f"{subject} {best.message}")]
            findings.append(Finding(f"{subject} {best.message}", grave=False))
    symptoms = [*_poor_fit(logs, errors_deg, motions_deg), *_odd_terms(twin, every), *_odd_zero(twin, every)]
    return [*_odd_supply(every), *findings, *symptoms]


def _error_and_motion_deg(twin: Twin, log: Log) -> tuple[float, float]:
    """Without a position loop errors add up, and a balancing load falls. So there the liveliest pieces are judged."""
    pieces = [replace(piece, start_speed_rad_s=start.speed_rad_s) for piece, start in pieces_of(log)]
    pieces = sorted(pieces, key=_motion_deg)[-math.ceil(len(pieces) / 4) :]
    return replay(twin, pieces).mae_deg, float(np.mean([_motion_deg(piece) for piece in pieces]))


def _motion_deg(log: Log) -> float:
    return math.degrees(np.abs(log.angle_rad - np.median(log.angle_rad)).mean())


def _poor_fit(logs: dict[Path, Log], errors_deg: Array, motions_deg: Array) -> Iterator[Finding]:
    leeway = np.array([1.0 if log.mode.sets_angle else 4.0 for log in logs.values()])
    error_deg, sizes_deg = float((errors_deg / leeway).mean()), errors_deg / leeway
    advice = (
        "Check the model, the gains, the supply voltage, the units, any speed profile, and that goal and angle count "
        "from the same zero. Name a mass only if it hangs. Leave out logs in which something touched the load."
    )
    worst = ", ".join(
        f"{list(logs)[index]} ({errors_deg[index]:.1f}°)"
        for index in np.argsort(-sizes_deg)[:3]
        if sizes_deg[index] > GOOD_DEG
    )
    useless = error_deg > USELESS_DEG and (leeway == 1).all()
    motion_deg = float(motions_deg.mean())
    if useless or error_deg > np.clip(motion_deg / 3, GOOD_DEG, max(POOR_DEG, UNEXPLAINED * motion_deg)):
        yield Finding(f"The best twin does not explain the logs. It is furthest from {worst}. {advice}")
    elif (sizes_deg > np.clip(UNEXPLAINED / 3 * motions_deg, GOOD_DEG, POOR_DEG)).any():
        yield Finding(f"The twin is a poor match for {worst}. {advice}", grave=False)


def _odd_terms(twin: Twin, logs: Sequence[Log]) -> Iterator[Finding]:
    for term in (term for term in space_of(logs).terms if term.name in CAUSES):
        value, check = getattr(twin.actuator, term.name), f"Check {CAUSES[term.name]}."
        if term.logarithmic and (deviations := abs(term.deviations(value))) > ODD_DEVIATIONS:
            message = f"The fit needs {value / term.centre:.2f} times the {twin.model}'s usual {term.name}. {check}"
            yield Finding(message, grave=deviations > ABSURD_DEVIATIONS)
        elif not term.logarithmic and abs(value) > 0.97 * term.high:
            message = f"The fit needs {term.name} = {value:.3g}, the most that a servo can have. {check}"
            yield Finding(message, grave=term.name == "delay_s")


def _odd_supply(logs: Sequence[Log]) -> Iterator[Finding]:
    motor = servo_of(logs)
    low_v, high_v = motor.model.supply_range_v
    for supply_v in sorted({log.supply_v for log in logs}):
        if motor.known and not low_v / RATING_FACTOR <= supply_v <= high_v * RATING_FACTOR:
            yield Finding(
                f"The {motor.name} does not run on {supply_v:g} V. Correct the log with --supply-v or --model."
            )


def _odd_zero(twin: Twin, logs: Sequence[Log]) -> Iterator[Finding]:
    """A twin counts angles as its logs do. Ours count them as their bench does, but others' may not."""
    named = all(log.load for log in logs)
    load = twin.rig if named else twin.load
    weighs = named or (load and load.gravity_nm > 0.02 * twin.actuator.stall_nm(logs[0].supply_v))
    if load and weighs and abs(load.offset_rad) > ODD_MOUNT_RAD and not logs[0].joint_name:
        hangs_deg = _hangs_deg(-load.offset_rad, logs[0])
        yield Finding(
            f"The load seems to hang at {hangs_deg:.0f}° in the logs, and the twin counts angles as they do. If your "
            f"bench's zero is where it hangs, fit again with --zero-deg {hangs_deg:.0f}.",
            grave=False,
        )


def _hangs_deg(hangs_rad: float, log: Log) -> float:
    """As the file counts it, in the turn nearest to its angles."""
    middle_rad = float(np.median(log.angle_rad))
    return math.degrees(log.zero_rad + middle_rad + math.remainder(hangs_rad - middle_rad, math.tau))


def _share(error_deg: float, other_deg: float) -> float:
    return error_deg / other_deg if other_deg - error_deg > LEAST_GAIN_DEG else 1.0


def _other_zero(twin: Twin, logs: Sequence[Log], rng: np.random.Generator) -> Iterator[_Explanation]:
    """Fit again with the named mass free to hang anywhere."""
    if not (logs := some([log for log in logs if log.load and log.load.gravity_nm], SEARCH_S, rng)):
        return
    space = space_of(logs)
    near, free = (
        space.with_term("mount_rad", low=-MOST_MOUNT_RAD, high=MOST_MOUNT_RAD),
        space.with_term("mount_rad", spread=2.0),
    )
    _, point = search(free, logs, 2 * FINALISTS, rng)
    hangs_rad = math.remainder(-Load(*free.candidates(point[None]).rigs[:, 0]).offset_rad, math.tau)
    if abs(hangs_rad) <= MOST_MOUNT_RAD:
        return
    near_deg = Problem(near, logs).error_deg(search(near, logs, FINALISTS, rng)[1])
    error_deg = Problem(free, logs).error_deg(point)
    share = _share(error_deg, near_deg)
    if share < BETTER or abs(twin.rig.offset_rad) > MOST_MOUNT_RAD:
        zero_deg = _hangs_deg(hangs_rad, logs[0])
        yield _Explanation(
            error_deg,
            share,
            f"name a mass that hangs at zero, but it seems to hang at {zero_deg:.0f}°. Give the angle at which it "
            f"does, as with --zero-deg {zero_deg:.0f} or `zero_deg: {zero_deg:.0f}` in the header. If the load does "
            "not hang, name no mass and length.",
            math.inf,
        )


def _other_load(twin: Twin, logs: Sequence[Log], rng: np.random.Generator) -> Iterator[_Explanation]:
    """Fit again without the load that the logs name."""
    if len({log.load for log in logs}) > 1 or not logs[0].load:
        return
    logs = some(logs, SEARCH_S, rng)
    unnamed = [replace(log, load=None) for log in logs]
    error_deg = replay(fit_twin(unnamed, rough=True), unnamed).mae_deg
    named_deg = min(replay(each, logs).mae_deg for each in (twin, fit_twin(logs, rough=True)))
    if logs[0].mode.sets_angle and named_deg > GOOD_DEG / 2 and (share := error_deg / named_deg) < BETTER / 2:
        yield _Explanation(
            error_deg,
            share,
            "move unlike the load that they name. Correct it with --mass-kg and --length-m, or name none, and it is "
            "fitted. A named mass must hang from the shaft.",
        )


def _other_profile(twin: Twin, logs: Sequence[Log], rng: np.random.Generator) -> Iterator[_Explanation]:
    """Fit again under the profile that suits best, without the term that would take it for the servo's own pace."""
    if not (logs := some([log for log in logs if log.mode.sets_angle and not log.states_profile], SEARCH_S, rng)):
        return
    model = servo_of(logs).model
    space = space_of(logs).with_term("goal_s_per_rad", high=1.2 * model.actuator.goal_s_per_rad)
    peak_rad_s = max(map(_peak_speed_rad_s, logs))
    speeds, accelerations = [0.0, *(peak_rad_s * np.geomspace(0.4, 2.2, 13))], [0.0, *np.geomspace(1, 80, 14)]
    plain_deg, _, _ = _best_profile(space, logs, [0.0], [0.0], rng)
    error_deg, speed_rad_s, acceleration_rad_s2 = _best_profile(space, logs, speeds, accelerations, rng)
    if (share := _share(error_deg, plain_deg)) < BETTER:
        # A servo near its stall is slow too, so a fair twin is given up only for a much better one.
        grave_below = BETTER if error_deg < GOOD_DEG / 5 or twin.mae_deg > GOOD_DEG else BETTER / 2
        free_rad_s = logs[0].supply_v / min(model.actuator.kt_nm_a, twin.actuator.kt_nm_a)
        if model.profile_acceleration_rad_s2 and not 0 < speed_rad_s < 0.7 * free_rad_s:
            grave_below = 0.0  # this firmware limits its goal's acceleration unasked
        flags = f"--profile-deg-s {math.degrees(speed_rad_s):.0f}"
        flags += f" --profile-deg-s2 {math.degrees(acceleration_rad_s2):.0f}" if acceleration_rad_s2 else ""
        yield _Explanation(
            error_deg,
            share,
            "seem to be recorded under a speed profile, which the twin would take for the servo's own pace. Give the "
            f"profile that was set (it looks like {flags}), or `profile_speed` and `profile_acceleration` in the "
            "header. If there was none, pass --profile-deg-s 0.",
            grave_below,
        )


def _peak_speed_rad_s(log: Log) -> float:
    """Over a tenth of a second, with torque on."""
    moved_rad = np.interp(log.time_s + 0.1, log.time_s, log.angle_rad) - log.angle_rad
    return float(np.quantile(np.abs(moved_rad) * log.torque_on, 0.98)) / 0.1


def _best_profile(
    space: Space, logs: Sequence[Log], speeds: Sequence[float], accelerations: Sequence[float], rng: np.random.Generator
) -> tuple[float, float, float]:
    """Its error in degrees, its speed and its acceleration. The servo and an ever finer grid are fitted in turn."""
    points = space.clip(0.7 * rng.standard_normal((LANES, len(space.terms))) * (np.arange(LANES) > 0)[:, None])
    profiles = list(product(speeds, accelerations))
    for step in (1.15, 1.08, 1.04, 1.02):
        problems = (Problem(space, [with_profile(log, *profile) for log in logs]) for profile in profiles)
        costs = np.array([problem.costs(points) for problem in problems])
        best, lane = np.unravel_index(costs.argmin(), costs.shape)
        speed, acceleration = profiles[best]
        problem = Problem(space, [with_profile(log, speed, acceleration) for log in logs])
        _, points[0] = problem.descend(points[lane], ITERATIONS, rng)
        near_speeds, near_accelerations = (speed * step ** np.arange(-1, 2)), acceleration * step ** np.arange(-2, 3, 2)
        profiles = sorted(
            {
                *product(near_speeds, [*near_accelerations, 0.0]),
                *product([speed], accelerations),
                *product(speeds, [acceleration]),
            }
        )
    return problem.error_deg(points[0]), speed, acceleration

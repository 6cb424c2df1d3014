"""Fitting and scoring the twins of a bench's passive joints and their sensors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.bench.sensor import CALIBRATE, Sensor
from servo_rl.bench.twin import SensorTwin
from servo_rl.recording import REPEATING_SHARE, Log, recordings
from servo_rl.sysid.fit import MEMBERS, some
from servo_rl.sysid.passive.path import has_readings, period_s, wait_s
from servo_rl.sysid.passive.pieces import Pieces, Terms, course_of
from servo_rl.sysid.passive.problem import PassiveProblem, PassiveSpace
from servo_rl.sysid.validation import Finding

PIECES_S = (0.8, 2.5)  # short ones first: in a long one, a wrong length is a whole swing out of step
STEPS, MOST_S = 15, 240.0
LEAST_MOTION_RAD, LEAST_MOTION_M = math.radians(2), 0.01
POOR_SHARE, USELESS_SHARE = 0.1, 0.25  # of the motion, that a twin leaves unexplained
MIRRORED_SHARE = 0.5
ODD_ZERO_RAD = math.radians(3)
LOWEST_RATE_HZ = 5.0
PLAIN_CHANGES, PLAIN_DEVIATIONS = {"size": 0.06, "lag_s": 0.008, "askew": math.inf}, 3.0  # it takes both


@dataclass(frozen=True)
class SensorReplay:
    """A passive joint measured against simulated, in pieces of a few seconds that each start from the truth."""

    sensor: Sensor
    pieces: Pieces
    errors: Array  # [pieces, readings]

    @property
    def mae_rad(self) -> float:
        """Metres on a slide."""
        return float(np.abs(self.errors[self.pieces.real]).mean())

    @property
    def unexplained(self) -> float:
        """The share of the motion that is error, apart from what noise explains."""
        real, position = self.pieces.real, self.pieces.position
        motion = np.abs(position - np.mean(position, axis=1, where=real, keepdims=True))[real].mean()
        return max(self.mae_rad - self.noise_rad, 0.0) / (float(motion) + 1e-12)

    @cached_property
    def noise_rad(self) -> float:
        """From the errors' roughness where the joint is slowest, since a reading's age varies. Steps count too."""
        real = self.pieces.real[:, 2:]
        roughness, speed = np.diff(self.errors, 2)[real], np.abs(self.pieces.speed[:, 1:-1][real])
        sizes = np.abs(roughness[speed <= np.quantile(speed, 0.25)])
        return float(np.sqrt(np.mean(sizes[sizes <= 6 * np.quantile(sizes, 0.75)] ** 2) / 6))

    def figure(self, key: str) -> dict[str, float]:
        """The error in degrees or metres, under `key` and that unit."""
        return {f"{key}_{self.sensor.unit}": self.mae_rad / self.sensor.rad_per_unit}

    def curves(self) -> dict[str, list[float]]:
        """The pieces end to end, for drawing."""
        real, time_s, measured = self.pieces.real, self.pieces.time_s, self.pieces.position
        lengths_s, (unit, scale) = time_s.max(axis=1), self.sensor.shown_in
        return {
            "time_s": (time_s + (lengths_s.cumsum() - lengths_s)[:, None])[real].round(4).tolist(),
            f"measured_{unit}": (scale * measured)[real].round(3).tolist(),
            f"simulated_{unit}": (scale * (measured + self.errors))[real].round(3).tolist(),
        }


def fit_sensors(bench: Bench, logs: Sequence[Log], seed: int) -> tuple[Bench, list[Finding]]:
    """The bench with a new twin for each sensor that the logs have, and what speaks against those."""
    rng, findings = np.random.default_rng(seed), list[Finding]()
    for index, sensor in enumerate(bench.sensors):
        if not (own := some(_of(sensor, logs), MOST_S, rng)):
            text = f"No log has readings of {sensor.name!r}, so it is taken to be fixed, and gets no twin."
            findings.append(Finding(text, grave=False))
        elif not (problem := _fitted(bench, index, own)):
            findings.append(Finding(_hardly_moved(sensor)))
        else:
            findings += _findings(bench, index, own, problem)
            twins = {each.name: each.twin for each in bench.sensors if each.twin}
            bench = bench.with_sensor_twins(twins | {sensor.name: _twin(sensor, own, problem, rng)})
    return bench, findings


def replay_sensors(bench: Bench, logs: Sequence[Log]) -> dict[str, SensorReplay]:
    """By name, for those that the logs have, with the best knowledge of each."""
    return {each.name: SensorReplay(each, problem.pieces, problem.errors) for each, problem in _as_known(bench, logs)}


def changed_sensors(bench: Bench, logs: Sequence[Log]) -> dict[str, SensorReplay]:
    """Likewise, for those whose size or delay is now plainly another, or whose motion nothing explains."""
    changed = {}
    for sensor, problem in _as_known(bench, logs):
        replay, known = SensorReplay(sensor, problem.pieces, problem.errors), problem.point
        problem.descend(STEPS, free=tuple(PLAIN_CHANGES))
        free = np.isin(Terms._fields, list(PLAIN_CHANGES))
        change, doubt = (
            np.abs(problem.point - known)[free],
            np.diag(np.linalg.inv(problem.curvature[free][:, free])) ** 0.5,
        )
        plain = [PLAIN_CHANGES[term.name] / term.spread for term in problem.space.terms if term.name in PLAIN_CHANGES]
        if (change > np.maximum(plain, PLAIN_DEVIATIONS * doubt)).any() or replay.unexplained > USELESS_SHARE:
            changed[sensor.name] = replay
    return changed


def _as_known(bench: Bench, logs: Sequence[Log]) -> Iterator[tuple[Sensor, PassiveProblem]]:
    for index, sensor in enumerate(bench.sensors):
        if (own := _of(sensor, logs)) and (pieces := _pieces(bench, index, own, PIECES_S[-1:])):
            space = PassiveSpace(bench, index, wait_s(own[0], sensor.known.rate_hz))
            problem = PassiveProblem(space, pieces[0], space.point(sensor.known), sensor.known.step_rad / 4)
            problem.descend(STEPS, free=("askew",))
            yield sensor, problem


def _of(sensor: Sensor, logs: Sequence[Log]) -> list[Log]:
    """Each log of a recording has all that the others have."""
    firsts = (next(iter(recording.values())) for recording in recordings(logs))
    return [log for log in firsts if has_readings(log, sensor.name)]


def _rate_hz(sensor: Sensor, logs: Sequence[Log]) -> float:
    """As the driver counted it. In another's log, only a rate that is below that of the rows shows."""
    if (counted_hz := max(log.sensor_rates_hz[sensor.name] for log in logs)) >= LOWEST_RATE_HZ:
        return counted_hz
    gaps_s = np.concatenate([np.diff(log.readings(sensor.name)[0]) for log in logs])
    gap_s = float(gaps_s[gaps_s < 2.5 * np.median(gaps_s)].mean())  # in a longer one, the joint stood still
    return max(1 / gap_s, LOWEST_RATE_HZ) if period_s(logs[0]) < REPEATING_SHARE * gap_s else sensor.declared.rate_hz


def _pieces(bench: Bench, index: int, logs: Sequence[Log], lengths_s: Sequence[float]) -> list[Pieces]:
    sensor, courses = bench.sensors[index], [course_of(bench, log, index) for log in logs]
    has_stops = sensor.slides or sensor.high_rad - sensor.low_rad < math.tau
    # A slow sensor needs longer for its few readings.
    least_s = 12 * max(float(np.median(np.diff(course.time_s))) for course in courses)
    every = (Pieces(courses, sensor.slides, has_stops, max(length_s, least_s)) for length_s in lengths_s)
    return [pieces for pieces in every if pieces.real.any()]


def _fitted(bench: Bench, index: int, logs: Sequence[Log]) -> PassiveProblem | None:
    """None if there is too little motion."""
    sensor, problem = bench.sensors[index], None
    least = LEAST_MOTION_M if sensor.slides else LEAST_MOTION_RAD
    if max(np.ptp(np.quantile(log.readings(sensor.name)[1], [0.05, 0.95])) for log in logs) < least:
        return None
    space = PassiveSpace(bench, index, wait_s(logs[0], _rate_hz(sensor, logs)))
    for pieces in _pieces(bench, index, logs, PIECES_S):
        point = problem.point if problem else np.zeros(len(space.terms))
        problem = PassiveProblem(space, pieces, point, sensor.declared.step_rad / 4)
        problem.descend(2, free=())
        problem.descend(STEPS)
    return problem


def _twin(sensor: Sensor, logs: Sequence[Log], problem: PassiveProblem, rng: np.random.Generator) -> SensorTwin:
    replay, space = SensorReplay(sensor, problem.pieces, problem.errors), problem.space
    gaps = np.diff(np.unique(np.concatenate([log.readings(sensor.name)[1] for log in logs]).round(7)))
    step_rad = max(sensor.declared.step_rad, float(gaps.min()))
    noise_rad = math.sqrt(max(replay.noise_rad**2 - step_rad**2 / 12, 0.0))
    sensing = {"noise_rad": noise_rad, "step_rad": min(step_rad, 1.0), "rate_hz": _rate_hz(sensor, logs)}
    draws = np.linalg.solve(np.linalg.cholesky(problem.curvature).T, rng.standard_normal((len(space.terms), MEMBERS)))
    points = [problem.point, *space.clip(problem.point + draws.T[1:])]
    members = tuple(space.passive(point)._replace(**sensing) for point in points)
    return SensorTwin(members, replay.mae_rad, any(log.emulated for log in logs))


def _findings(bench: Bench, index: int, logs: Sequence[Log], problem: PassiveProblem) -> Iterator[Finding]:
    sensor = bench.sensors[index]
    replay = SensorReplay(sensor, problem.pieces, problem.errors)
    if replay.unexplained > POOR_SHARE:
        about = 0.0 if sensor.slides else float(bench.resting_pose[len(bench.joints) + index])
        other = _fitted(bench, index, [_mirrored(log, sensor.name, about) for log in logs])
        if other and SensorReplay(sensor, other.pieces, other.errors).mae_rad < MIRRORED_SHARE * replay.mae_rad:
            yield Finding(
                f"The sensor of {sensor.name!r} counts the other way than the description has that joint move. "
                f"Check the servo's direction, and then run {CALIBRATE} or change the sign of the sensor's scale."
            )
            return
        yield Finding(
            f"The twin of {sensor.name!r} is {sensor.words(replay.mae_rad)} off. Check its sensor's scale and column, "
            "where the description puts that joint, and that nothing touches it.",
            grave=replay.unexplained > USELESS_SHARE,
        )
    elif not sensor.slides and abs(askew := problem.space.terms_at(problem.point[None]).askew[0]) > ODD_ZERO_RAD:
        yield Finding(
            f"{sensor.name!r} swings as if its sensor's zero were {sensor.words(abs(askew))} off. Check that the rig "
            f"stands level, and run {CALIBRATE}.",
            grave=False,
        )


def _mirrored(log: Log, name: str, about: float) -> Log:
    assert log.others is not None
    return replace(log, others=np.where(np.array(log.other_names) == name, 2 * about - log.others, log.others))


def _hardly_moved(sensor: Sensor) -> str:
    return (
        f"The sensor of {sensor.name!r} shows hardly any free motion, so there is nothing to fit. Check that the joint "
        "moves freely, and the sensor's column and scale."
    )

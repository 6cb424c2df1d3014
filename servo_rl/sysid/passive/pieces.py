"""One sensor's readings in pieces, and its joint rolled out through each along the servos' measured path."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.mechanism.passive import resized, with_passives
from servo_rl.recording import Log
from servo_rl.sysid.passive.path import FEWEST_READINGS, ROW_S, accelerations, rig_path, row_times_s

OTHER_SIZE = 1.25
MOST_GROWTH = 3.0  # of an error's logarithm within a piece, as where a pendulum balances
LONGEST_GAP_S = 0.3
END_SHARE = 0.06  # of the travel that was seen: nearer to its ends, the joint may be at a stop or bouncing off it
SPEED_S = 0.05  # either side of a reading, over which a first guess at the speed is taken


class Terms(NamedTuple):
    """What a sensor's readings can reveal of its joint. Each is a number, or [candidates]."""

    size: Array  # as `resized` takes it
    damping_per_s: Array
    friction: Array  # as an acceleration
    lag_s: Array  # the mean age of a reading in its row of a log
    askew: Array  # a hinge's error of zero, or the acceleration of a slide that should be level


class Course(NamedTuple):
    """One log's readings, and what drove the joint meanwhile."""

    time_s: Array  # since the first row of `drive`
    position: Array
    drive: Array  # [rows, 2, shapes]: the acceleration is the first, plus the second divided by the size


def course_of(bench: Bench, log: Log, index: int) -> Course:
    """Whatever the mechanism, a joint's acceleration is a sum of a few `_shapes` of its own position."""
    sensor, path = bench.sensors[index], rig_path(bench, log)
    probes = np.array([0.0, 1.0]) if sensor.slides else np.arange(5) * math.tau / 5
    to_shapes, drives = np.linalg.inv(_shapes(probes, sensor.slides)), []
    for size in (1.0, OTHER_SIZE):
        passives = [each.known for each in bench.sensors]
        passives[index] = resized(sensor.declared, size, sensor.slides)
        mechanism = with_passives(bench.full_mechanism, passives)
        drives.append(accelerations(mechanism, path, len(bench.joints) + index, probes) @ to_shapes)
    by_size = (drives[0] - drives[1]) / (1 - 1 / OTHER_SIZE)
    time_s, position = log.readings(sensor.name)
    time_s = time_s - row_times_s(log)[0]
    _, kept = np.unique((time_s + 1e-6) // ROW_S, return_index=True)
    return Course(time_s[kept], position[kept], np.stack([drives[0] - by_size, by_size], axis=1))


class Pieces:
    """Each starts from a position and a speed of its own, for nothing pulls a passive joint back to the truth.

    Args:
        courses: Those of some logs.
        slides: Whether the joint does.
        has_stops: Whether it may have met one.
        longest_s: Of a piece.

    Attributes:
        time_s: [pieces, readings], since each one's start.
        position: Likewise.
        real: Where those are not padding.
        starts: [pieces, (position, speed)], as a first guess.
    """

    def __init__(self, courses: Sequence[Course], slides: bool, has_stops: bool, longest_s: float) -> None:
        every = np.concatenate([course.position for course in courses])
        margin = END_SHARE * np.ptp(every) if has_stops else -1.0
        ends = every.min() + margin, every.max() - margin
        cuts = [(course, rows) for course in courses for rows in _cut(course, slides, ends, longest_s)]
        self._slides, readings = slides, max((len(rows) for _, rows in cuts), default=0)
        self.time_s, self.position, self.speed = np.zeros((3, len(cuts), readings))
        self.real, self.starts = np.zeros((len(cuts), readings), bool), np.zeros((len(cuts), 2))
        self._drive = np.zeros((int(longest_s / ROW_S) + 6, 2, 2 if slides else 5, len(cuts), 1))
        for piece, (course, rows) in enumerate(cuts):
            time_s, position, first = course.time_s[rows], course.position[rows], int(course.time_s[rows[0]] / ROW_S)
            near_s = (time_s + SPEED_S * np.array([[-1], [1]])).clip(time_s[0], time_s[-1])
            speed = np.diff(np.interp(near_s, time_s, position), axis=0)[0] / np.diff(near_s, axis=0)[0]
            at = piece, slice(len(rows))
            self.time_s[at], self.position[at], self.speed[at] = time_s - first * ROW_S, position, speed
            self.real[at], self.starts[piece] = True, (position[0], speed[0])
            drive = course.drive[first : first + len(self._drive)]
            self._drive[: len(drive), ..., piece, 0] = drive

    def simulated(self, terms: Terms, starts: Array) -> Array:
        """[pieces, readings, candidates], from starts as [pieces, 2, candidates]."""
        steps = min(int((self.time_s.max() - terms.lag_s.min()) / ROW_S) + 1, len(self._drive) - 1)
        position, speed = starts[:, 0], starts[:, 1]
        trace, kept = np.empty((steps + 1, *position.shape)), np.exp(-ROW_S * terms.damping_per_s)
        kicks = ROW_S * (self._drive[:steps, 0] + self._drive[:steps, 1] / terms.size)
        kicks[:, 0] += ROW_S * terms.askew * self._slides
        trace[0], friction = position, ROW_S * terms.friction
        for step, kick in enumerate(kicks, 1):
            speed = kept * speed + (kick * _shapes(position, self._slides)).sum(axis=0)
            speed -= np.minimum(np.maximum(speed, -friction), friction)
            trace[step] = position = position + ROW_S * speed
        rows = (self.time_s[..., None] - terms.lag_s) / ROW_S
        before = rows.clip(0, steps - 1).astype(int)
        earlier, later = (np.take_along_axis(trace.swapaxes(0, 1), before + ahead, axis=1) for ahead in (0, 1))
        return np.asarray(earlier + (rows - before) * (later - earlier) + terms.askew * (not self._slides))


def _shapes(position: Array, slides: bool) -> Array:
    if slides:
        return np.array([np.ones_like(position), position])
    sin, cos = np.sin(position), np.cos(position)
    return np.array([np.ones_like(position), sin, cos, sin * cos, sin * sin])


def _cut(course: Course, slides: bool, ends: tuple[float, float], longest_s: float) -> Iterator[list[int]]:
    time_s, position = course.time_s, course.position
    drive = course.drive[(time_s / ROW_S).astype(int)].sum(axis=1).T
    slope = (drive * (_shapes(position + 1e-3, slides) - _shapes(position, slides))).sum(axis=0) / 1e-3
    gaps_s = np.diff(time_s, prepend=0.0)
    # A servo's jerks make the slope flicker, and that evens out.
    growth = np.cumsum(np.sqrt(np.convolve(slope, np.ones(5) / 5)[2:-2].clip(0)) * gaps_s)
    rows: list[int] = []
    for row, is_free in enumerate(((ends[0] < position) & (position < ends[1])).tolist()):
        is_long = rows and (time_s[row] - time_s[rows[0]] > longest_s or growth[row] - growth[rows[0]] > MOST_GROWTH)
        if is_long or not is_free or gaps_s[row] > LONGEST_GAP_S:
            if len(rows) >= FEWEST_READINGS:
                yield rows
            rows = []
        rows += [row] * is_free
    if len(rows) >= FEWEST_READINGS:
        yield rows

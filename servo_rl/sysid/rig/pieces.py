"""Cutting a rig's recordings into pieces that a fit can sample, and cutting out the time spent against an obstacle."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.recording import Log, Recording

PIECE_S, SHORTEST_PIECE_S = 40.0, 1.0
LIVELY_SHARE = 0.1
START_S = 0.06  # either side of a cut, from which the speed there is estimated
# A joint is held back while its error, averaged over this long, is this large. Errors of timing average out.
HELD_BACK_S, HELD_BACK_RAD, HELD_BACK_RATIO = 0.6, math.radians(1.2), 8.0
MARGIN_S = 1.0  # for touching, and for springing back


def times_s(recording: Recording) -> Array:
    return next(iter(recording.values())).time_s


def seconds(recordings: Sequence[Recording]) -> float:
    return float(sum(np.ptp(times_s(recording)) for recording in recordings))


def short_pieces(recording: Recording) -> list[Recording]:
    time_s = times_s(recording)
    marks_s = np.linspace(time_s[0], time_s[-1], max(round(np.ptp(time_s) / PIECE_S), 1) + 1)
    cuts = np.unique([0, *np.searchsorted(time_s, marks_s[1:-1]), len(time_s) - 1])
    return [_piece(recording, first, last) for first, last in pairwise(cuts.tolist()) if time_s[last] > time_s[first]]


def some_pieces(pieces: Sequence[Recording], wanted_s: float, rng: np.random.Generator) -> list[Recording]:
    """The liveliest, as they alone show inertia and the firmware's limits, and an even spread of the others."""
    count = min(math.ceil(len(pieces) * wanted_s / seconds(pieces)), len(pieces))
    travels_rad = [sum(np.abs(np.diff(log.setpoint)).sum() for log in piece.values()) for piece in pieces]
    lively = np.argsort(travels_rad)[::-1][: math.ceil(LIVELY_SHARE * count)]
    others, spread = np.delete(np.arange(len(pieces)), lively), count - len(lively)
    places = ((np.arange(spread) + rng.random()) * len(others) / max(spread, 1)).astype(int)
    return [pieces[index] for index in sorted([*lively, *others[places]])]


def free_pieces(pieces: Sequence[Recording], errors_rad: Sequence[dict[str, Array]]) -> list[Recording]:
    """Without the times at which any joint is held back, since an obstacle pushes on all the joints before it."""
    names = {name for errors in errors_rad for name in errors}
    usual_rad = {name: np.median(np.abs(np.hstack([each.get(name, []) for each in errors_rad]))) for name in names}
    free = []
    for piece, errors in zip(pieces, errors_rad, strict=True):
        time_s = times_s(piece)
        held_back = np.any([_held_back(time_s, errors[name], usual_rad[name]) for name in errors], axis=0)
        near = _running_mean(time_s, held_back.astype(float), 2 * MARGIN_S) > 1e-9
        for first, end in np.flatnonzero(np.diff(~near, prepend=False, append=False)).reshape(-1, 2).tolist():
            if not near.any() or time_s[end - 1] - time_s[first] >= SHORTEST_PIECE_S:
                free.append(_piece(piece, first, end - 1))
    return free


def _held_back(time_s: Array, error_rad: Array, usual_rad: float) -> Mask:
    return np.abs(_running_mean(time_s, error_rad, HELD_BACK_S)) > max(HELD_BACK_RAD, HELD_BACK_RATIO * usual_rad)


def _running_mean(time_s: Array, values: Array, window_s: float) -> Array:
    area = np.cumsum(values * np.gradient(time_s))
    before, after = (np.interp(time_s + shift_s, time_s, area) for shift_s in (-window_s / 2, window_s / 2))
    return np.asarray((after - before) / window_s)


def _piece(recording: Recording, first: int, last: int) -> Recording:
    return {name: _rows(log, first, last) for name, log in recording.items()}


def _rows(log: Log, first: int, last: int) -> Log:
    if not first:
        return log.rows(first, last)
    before_rad, after_rad = np.interp(log.time_s[first] + np.array([-START_S, START_S]), log.time_s, log.angle_rad)
    return replace(
        log.rows(first, last), start_speed_rad_s=(after_rad - before_rad) / (2 * START_S), start_goal_rad=None
    )

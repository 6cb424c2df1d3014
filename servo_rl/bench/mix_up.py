"""What a limp arm's pose gives away: a joint that turns the other way, two swapped ids, or another arm altogether.

It lies folded, so a mistake shows as a pose that is not the rest pose but would be with that mistake undone.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from servo_rl.bench import Bench, Joint
from servo_rl.bench.workspace import WORST_ZERO_ERROR_RAD
from servo_rl.mechanism import Array
from servo_rl.mechanism.angles import turn_rad
from servo_rl.mechanism.clearance import lowest_m

LEAST_JOINTS = 3  # fewer match by chance too often
LOADED_SHARE = 0.05  # of the greatest load on any joint: gravity does not settle one that carries less
FAR_RAD, TIMES_NEARER = math.radians(18), 2.5
SWAPPED_SINCE_RAD = math.radians(6)  # no hand leaves two joints at just each other's counts
EXACT_RAD = math.radians(3)  # for joints that may be left anywhere
SUNK_M = 0.02  # for rough shapes, besides what wrong zeros explain


def mix_up(bench: Bench, pose_rad: Array, rest_rad: Array, near_rad: float) -> str | None:
    """The mistake that explains `pose_rad`, if undoing it brings the arm within `near_rad` of `rest_rad`."""
    if len(bench.joints) < LEAST_JOINTS:
        return None
    loaded, found = _loaded(bench), []
    for words, far_rad, undone in _mistakes(bench.joints, pose_rad, np.sign(rest_rad) * loaded):
        joints, undone_rad = list(undone), pose_rad.copy()
        undone_rad[joints] = list(undone.values())
        before_rad, after_rad = (np.abs(turn_rad(rest_rad, each)) for each in (pose_rad, undone_rad))
        explained = before_rad[joints].max() > max(far_rad, TIMES_NEARER * after_rad[joints].max())
        folded = after_rad[loaded].max(initial=0.0) < near_rad
        if explained and folded and after_rad[joints].max() < (near_rad if loaded[joints].any() else EXACT_RAD):
            found.append((after_rad[loaded].sum() + after_rad[joints].max(), words))
    return min(found)[1] if found else None


def other_servos(bench: Bench, offsets: Sequence[int], pose_rad: Array) -> str | None:
    """What the homing offsets that the servos hold give away. A folded arm may just have been calibrated again."""
    known = [
        (joint, offset) for joint, offset in zip(bench.joints, offsets, strict=True) if joint.homing_offset is not None
    ]
    changed = [(joint, offset) for joint, offset in known if offset != joint.homing_offset]
    for (first, held), (second, other_held) in itertools.combinations(changed, 2):
        if (held, other_held) == (second.homing_offset, first.homing_offset):
            return _swapped(first, second)
    away = np.abs(pose_rad - bench.resting_rad)[_loaded(bench)] > FAR_RAD
    if len(changed) == len(known) > 1 and any(offsets) and away.any():
        return "its servos hold other homing offsets than when it was calibrated, so it may be another arm"
    return None


def under_table(bench: Bench, pose_rad: Array) -> str | None:
    """Words for a pose that reaches further below the table than wrong zeros can explain."""
    if bench.table_m is None:
        return None
    depth_m = bench.table_m - float(lowest_m(bench.mechanism, pose_rad))
    if depth_m < SUNK_M + WORST_ZERO_ERROR_RAD * bench.mechanism.reach_m:
        return None
    return f"by its encoders the arm reaches {100 * depth_m:.0f} cm below the table"


def _loaded(bench: Bench) -> NDArray[np.bool_]:
    return np.asarray(bench.heaviest_nm > LOADED_SHARE * bench.heaviest_nm.max())


def _mistakes(
    joints: tuple[Joint, ...], pose_rad: Array, sides: Array
) -> Iterator[tuple[str, float, dict[int, float]]]:
    """Each with the least that it must explain, and the angles that its joints would have without it.

    `sides` is the sign of each joint's angle when it is folded, or 0 where gravity does not settle that.
    """
    for index, joint in enumerate(joints):
        if not joint.held:
            yield f"{joint.name!r} seems to turn in the wrong direction", FAR_RAD, {index: -pose_rad[index]}
    if len(backwards := np.flatnonzero(pose_rad * sides < -FAR_RAD).tolist()) > 1:
        names = " and ".join(repr(joints[index].name) for index in backwards)
        yield f"{names} seem to turn in the wrong direction", FAR_RAD, {index: -pose_rad[index] for index in backwards}
    for (one, first), (other, second) in itertools.combinations(enumerate(joints), 2):
        before = {one: pose_rad[other], other: pose_rad[one]}
        since = {one: _as_read(second, pose_rad[other], first), other: _as_read(first, pose_rad[one], second)}
        yield _swapped(first, second), FAR_RAD, before  # they were calibrated
        yield _swapped(first, second), SWAPPED_SINCE_RAD, since
        if any(angle_rad * sides[index] < 0 for index, angle_rad in before.items()):
            turned = {index: sides[index] * abs(angle_rad) or angle_rad for index, angle_rad in before.items()}
            yield f"{_swapped(first, second)}, and a direction to be wrong", FAR_RAD, turned


def _swapped(first: Joint, second: Joint) -> str:
    return f"the ids of {first.name!r} and {second.name!r}, {first.id} and {second.id}, seem to be swapped"


def _as_read(joint: Joint, angle_rad: float, other: Joint) -> float:
    """What the count of `joint` at that angle would mean for `other`."""
    return other.direction * (joint.counts_at(angle_rad)[0] - other.zero) * other.model.rad_per_count

"""From a point in space to the pose that an arm should take for it, or to the reason why there is none."""

import math

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.errors import SetupError, shortened
from servo_rl.mechanism.inverse import poses_for_tip

STARTS = 96
NEAR_ENOUGH = 0.0025  # of the reach: a rig of two joints reaches only a surface, and a typed point lies just off it
# A goal at an end of the range leaves no room to ask for more than it, as a load that sags needs.
RANGE_SHARES, SHARE_ROOM = (0.85, 0.93, 1.0), 0.01
EXACT = 1e-6  # likewise of the reach
FARTHEST_M = 1000.0


def checked_point(given: object) -> Array:
    try:
        point_m = np.array(given.replace(",", " ").split() if isinstance(given, str) else given, float).reshape(3)
    except (TypeError, ValueError):
        point_m = np.array(math.nan)
    if not (np.abs(point_m) < FARTHEST_M).all():
        raise SetupError(f"A point is x, y and z in metres, such as 0.25,0,0.15, not {shortened(repr(given))}.")
    return point_m


def pose_for_point(
    bench: Bench, point_m: Array, near_rad: Array, moved: list[int], *, shielded: bool, follows: bool
) -> Array:
    """[servos]: the pose nearest to `near_rad` that puts the tip on the point, and moves only the joints in `moved`.

    Where the rig is `shielded` as an arm, that pose is clear and can be held. If it `follows` an earlier goal at
    `near_rad`, it may lie as near to the ends of the ranges as that did, so that a moving point gives a smooth path.
    """
    where = f"The point {', '.join(f'{each:g}' for each in point_m)}"
    if bench.table_m is not None and point_m[2] < bench.table_m:
        raise SetupError(f"{where} is under the table, which is at z = {bench.table_m:g} m. Choose a higher one.")
    mechanism, (low_rad, high_rad) = bench.mechanism, bench.ranges_rad
    near_rad = near_rad.clip(low_rad, high_rad)
    moves = np.isin(np.arange(len(near_rad)), moved)
    middle_rad, half_rad = np.where(moves, (low_rad + high_rad) / 2, near_rad), moves * (high_rad - low_rad) / 2
    others_rad = middle_rad + half_rad * np.random.default_rng(0).uniform(-1, 1, (STARTS, len(near_rad)))
    used_share = np.max(np.abs(near_rad - middle_rad)[moved] / half_rad[moved])
    first_share = next(each for each in RANGE_SHARES if not follows or used_share < each - SHARE_ROOM or each == 1)
    # The first try is quick, and nearly always enough.
    tries = [(near_rad[None], first_share), *((np.vstack([near_rad, others_rad]), each) for each in RANGE_SHARES)]
    for starts_rad, share in tries:
        ends_rad = middle_rad - share * half_rad, middle_rad + share * half_rad
        poses_rad, gaps_m = poses_for_tip(mechanism, point_m, starts_rad, *ends_rad)
        gaps = gaps_m / mechanism.reach_m
        reaching_rad = poses_rad[gaps <= min(gaps.min() + EXACT, NEAR_ENOUGH if share == 1 else EXACT)]
        choices_rad = reaching_rad[bench.workspace.allows_goal(reaching_rad)] if shielded else reaching_rad
        if len(choices_rad):
            return np.asarray(choices_rad[np.linalg.norm(choices_rad - near_rad, axis=1).argmin()])
    if not len(reaching_rad):
        nearest = ", ".join(f"{each:.3f}" for each in mechanism.tip_m(poses_rad[gaps_m.argmin()]).round(3) + 0.0)
        raise SetupError(f"{where} is out of reach. The tip comes nearest at {nearest}, in metres in the base's frame.")
    if not bench.workspace.allows_goal(reaching_rad, -math.inf).any():
        raise SetupError(
            f"{where} is too far out for the servos to hold the arm there. Choose a nearer one, lighten the load, or "
            "raise max_effort."
        )
    closer = "" if bench.touched or bench.table_m is None else " `servo-rl calibrate --touch` allows closer ones."
    raise SetupError(f"{where} would bring the arm too near the table or itself. Choose another.{closer}")

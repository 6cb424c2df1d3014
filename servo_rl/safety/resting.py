"""Where a load goes when nothing holds it."""

import math
from collections.abc import Sequence

from servo_rl.bench import Bench, Joint
from servo_rl.errors import SetupError

SLACK_RAD = math.radians(2)  # a fitted hanging angle is only this exact


def falls(joint: Joint) -> bool:
    """Whether gravity can beat friction with torque off. A fitted level load has a trace of gravity too."""
    return joint.load.gravity_nm > joint.actuator.coulomb_nm + joint.actuator.stribeck_nm


def hanging_rad(bench: Bench, near_rad: Sequence[float]) -> list[float]:
    """The pose in which each load hangs, in the turn nearest `near_rad`. A joint whose load does not fall stays."""
    pose_rad: list[float] = []
    for joint, angle_rad in zip(bench.joints, near_rad, strict=True):
        fall_rad = math.remainder(-joint.load.offset_rad - sum(pose_rad) - angle_rad, math.tau)
        pose_rad.append(angle_rad + fall_rad * falls(joint))
    return pose_rad


def check_falls(bench: Bench) -> None:
    middles_rad = [joint.middle_rad for joint in bench.joints]
    for joint, hangs_rad in zip(bench.joints, hanging_rad(bench, middles_rad), strict=True):
        if not joint.supported and not joint.low_rad - SLACK_RAD <= hangs_rad <= joint.high_rad + SLACK_RAD:
            raise SetupError(
                f"With torque off, the load of {joint.name!r} would fall to {math.degrees(hangs_rad):.0f}°, outside "
                f"its range of {joint.range_text}. Widen the range, or put a support under the load and set "
                "`supported = true` under [servo.load]."
            )

"""Where a load goes when nothing holds it."""

import math

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.bench import Bench
from servo_rl.errors import SetupError

SLACK_RAD = math.radians(2)  # a fitted hanging angle is only this exact


def falls(bench: Bench) -> Mask:
    """Per joint: whether gravity can beat friction with torque off. A fitted level load has a trace of gravity too."""
    return bench.heaviest_nm > _friction_nm(bench)


def lowered_rad(bench: Bench, near_rad: Array) -> Array:
    """A pose from which nothing falls out of its range.

    A joint that friction holds can carry the next link's hanging angle out of that link's range. The pose that
    `check_falls` has proved is then taken instead.
    """
    return hanging_rad(bench, _middles_rad(bench) if _outside(bench, _fallen_rad(bench, near_rad)).any() else near_rad)


def hanging_rad(bench: Bench, near_rad: Array) -> Array:
    """Where the loads come to rest from `near_rad`, within the ranges. A joint whose load does not fall stays."""
    return bench.mechanism.rest_pose(near_rad, _friction_nm(bench), *bench.ranges_rad)


def _friction_nm(bench: Bench) -> Array:
    return np.array([joint.actuator.coulomb_nm + joint.actuator.stribeck_nm for joint in bench.joints])


def _middles_rad(bench: Bench) -> Array:
    return np.array([joint.middle_rad for joint in bench.joints])


def _fallen_rad(bench: Bench, from_rad: Array) -> Array:
    """Only a support stops a fall. The pose may go on to the passive joints."""
    supports_rad = np.where([joint.supported for joint in bench.joints], bench.ranges_rad, [[-math.inf], [math.inf]])
    if from_rad.shape[-1] == len(bench.joints):
        return bench.mechanism.rest_pose(from_rad, _friction_nm(bench), *supports_rad)
    stops = np.hstack([supports_rad, bench.pose_ranges_rad[:, len(bench.joints) :]])
    return bench.full_mechanism.rest_pose(from_rad, np.pad(_friction_nm(bench), (0, len(bench.sensors))), *stops)


def _outside(bench: Bench, pose_rad: Array) -> Mask:
    low_rad, high_rad = bench.ranges_rad
    return np.asarray((pose_rad < low_rad - SLACK_RAD) | (pose_rad > high_rad + SLACK_RAD))


def check_falls(bench: Bench) -> None:
    """A ball may have rolled to either end."""
    driven = len(bench.joints)
    for ends in bench.pose_ranges_rad[: 1 + bool(bench.sensors), driven:]:
        passive = np.where(np.isfinite(ends), ends, 0.0)
        _check_fall(bench, _fallen_rad(bench, np.append(_middles_rad(bench), passive))[:driven])


def _check_fall(bench: Bench, fallen_rad: Array) -> None:
    for joint, hangs_rad, outside in zip(bench.joints, fallen_rad, _outside(bench, fallen_rad), strict=True):
        if outside:
            raise SetupError(
                f"With torque off, the load of {joint.name!r} would fall to {math.degrees(hangs_rad):.0f}°, outside "
                f"its range of {joint.range_text}. Widen the range, or put a support under the load and set "
                "`supported = true` under [servo.load]."
            )

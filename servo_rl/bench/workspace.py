"""The poses that the shield allows: clear of the table and of the arm itself, and light enough to hold."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from servo_rl.mechanism import Array
from servo_rl.mechanism.clearance import Clearance

if TYPE_CHECKING:
    from servo_rl.bench import Bench

ZERO_ERROR_RAD = math.radians(3)  # of every joint
WORST_ZERO_ERROR_RAD = math.radians(10)  # of one, until `calibrate --touch` has run
SLIP_RAD, PAD_M = math.radians(0.5), 0.002  # for a shaft that breaks away from its friction, and for rough shapes
ALWAYS_SHARE = 0.98  # links that are too near in this share of all poses are built that way
HOLDING_SHARE = 0.9  # of a joint's effort limit, that its load and the friction under that may take
HOLDING_STEP_RAD = 1e-4
SPARE_M = 0.005  # the shield slows down as it nears its boundary, so a goal keeps this far inside


class Room(NamedTuple):
    """How far each pose is from each boundary of the workspace."""

    room_m: Array  # [poses, boundaries]: negative beyond it
    slope_m_rad: Array  # [poses, boundaries, joints]


class Workspace:
    """A bench's boundaries: one for each pair of solids that can meet, and one for each joint that can be overloaded.

    Args:
        bench: The rig. Without a table, the shield minds only its shapes.

    Attributes:
        boundaries: How many there are.
        lever_m: Per boundary, the most by which it can near for a turn of one radian in every joint.
    """

    def __init__(self, bench: "Bench") -> None:
        self._mechanism, self._ranges_rad = bench.mechanism, bench.ranges_rad
        self._clearance = Clearance(bench.mechanism, self._ranges_rad[0], self._ranges_rad[1], bench.table_m)
        self._strength_nm = HOLDING_SHARE * strength_nm(bench)
        self._weak = np.flatnonzero((bench.extremes.holding_nm > self._strength_nm) & (bench.table_m is not None))
        poses_rad = bench.mechanism.sample_poses(*self._ranges_rad)
        self._worst_zero_rad = ZERO_ERROR_RAD
        too_near = self._clear(poses_rad).room_m < SPARE_M
        self._clearance.keep(self._clearance.on_table | (too_near.mean(axis=0) < ALWAYS_SHARE))
        if bench.table_m is not None and not bench.touched:
            self._worst_zero_rad = WORST_ZERO_ERROR_RAD
        self.lever_m = np.abs(self.room(poses_rad).slope_m_rad).sum(axis=2).max(axis=0)
        self.boundaries = len(self.lever_m)

    def allows(self, pose_rad: ArrayLike, spare_m: float = SPARE_M) -> NDArray[np.bool_]:
        """[...]: whether each pose is within the ranges, can be held, and is `spare_m` inside every boundary."""
        pose_rad = np.asarray(pose_rad, float)
        poses_rad, (low_rad, high_rad) = pose_rad.reshape(-1, pose_rad.shape[-1]), self._ranges_rad
        held = np.abs(self._mechanism.holding_nm(poses_rad)) <= self._strength_nm
        allowed = np.asarray((held & (low_rad <= poses_rad) & (poses_rad <= high_rad)).all(axis=1))
        allowed[allowed] = (self.room(poses_rad[allowed]).room_m >= spare_m).all(axis=1)
        return allowed.reshape(pose_rad.shape[:-1])

    def room(self, poses_rad: Array) -> Room:
        """Poses are [poses, joints]."""
        clear = self._clear(poses_rad)
        if not len(self._weak):
            return clear
        return Room(*(np.concatenate(parts, axis=1) for parts in zip(clear, self._light(poses_rad), strict=True)))

    def _clear(self, poses_rad: Array) -> Room:
        gap_m, slope_m_rad = self._clearance.gaps(poses_rad)
        levers_m = np.abs(slope_m_rad.transpose(2, 0, 1), order="C")
        margin_m = PAD_M + (ZERO_ERROR_RAD + SLIP_RAD) * levers_m.sum(axis=0)
        return Room(gap_m - margin_m - (self._worst_zero_rad - ZERO_ERROR_RAD) * levers_m.max(axis=0), slope_m_rad)

    def _light(self, poses_rad: Array) -> Room:
        """The share of its strength that a joint has left counts as that share of the arm's reach."""
        joints, weak = self._mechanism.joints, self._weak
        steps_rad = HOLDING_STEP_RAD * np.eye(joints + 1, joints)
        load = np.abs(self._mechanism.holding_nm(poses_rad[:, None] + steps_rad)[..., weak]) / self._strength_nm[weak]
        room_m = self._mechanism.reach_m * (1 - load.swapaxes(1, 2))
        slope_m_rad = (room_m[..., :-1] - room_m[..., -1:]) / HOLDING_STEP_RAD
        return Room(room_m[..., -1].astype(np.float32), slope_m_rad.astype(np.float32))


def strength_nm(bench: "Bench") -> Array:
    """Per joint: the load that it can just lift at its effort limit."""
    lifted_nm = []
    for joint in bench.joints:
        servo = joint.actuator
        motor_nm = joint.limits.max_effort * servo.stall_nm(joint.supply_v)
        motor_nm /= 1 + servo.saturation_per_a * motor_nm / servo.kt_nm_a
        lifted_nm.append((motor_nm * (1 - servo.motor_friction) - servo.coulomb_nm) / (1 + servo.external_friction))
    return np.maximum(lifted_nm, 1e-6)


def allowed(bench: "Bench", pose_rad: ArrayLike) -> NDArray[np.bool_]:
    """[...]: whether each pose will do as a goal."""
    return bench.workspace.allows(pose_rad)

"""The poses that the shield allows: clear of the table and of the arm itself, and light enough to hold."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from servo_rl.mechanism import Array
from servo_rl.mechanism.clearance import Clearance, Errors
from servo_rl.servos.registers import Reg

if TYPE_CHECKING:
    from servo_rl.bench import Bench

ZERO_ERROR_RAD = math.radians(3)  # of every joint
WORST_ZERO_ERROR_RAD = math.radians(10)  # of one, until `calibrate --touch` has run
SLIP_RAD = math.radians(0.5)  # by which a shaft may pass its place when it breaks away from its friction
TABLE_PAD_M, LINK_PAD_M = 0.001, 0.003  # a gap between two links is known less well
WEAK_SHARE = 0.55  # a joint whose load can pass this share of its strength may be overloaded, if the bench is off
HOLDING_SHARE = 0.9  # of a joint's lasting effort: at this the shield stops its load from growing
HOLDING_STEP_RAD = 1e-4
SPARE_M = 0.005  # the shield slows down as it nears its boundary, so a goal keeps this far inside


class Room(NamedTuple):
    """How far each pose is from each boundary of the workspace."""

    room_m: Array  # [poses, boundaries]: negative beyond it
    slope_m_rad: Array  # [poses, joints, boundaries]


class Workspace:
    """A bench's boundaries: one for each pair of solids that can meet, and one for each joint that can be overloaded.

    Args:
        bench: The rig. Without a table, the shield minds only its shapes.

    Attributes:
        boundaries: How many there are.
        weak: The joints whose boundaries come last.
        levers_m: [joints, boundaries], the most by which each joint can near each boundary, for one radian.
    """

    def __init__(self, bench: "Bench") -> None:
        self._mechanism, self._ranges_rad = bench.mechanism, bench.ranges_rad
        unproved = (bench.table_m is not None or bench.robot is not None) and not bench.touched
        errors = Errors(ZERO_ERROR_RAD + SLIP_RAD, (WORST_ZERO_ERROR_RAD - ZERO_ERROR_RAD) * unproved)
        self._clearance = Clearance(bench.mechanism, self._ranges_rad[0], self._ranges_rad[1], bench.table_m, errors)
        self._pads_m = np.where(self._clearance.on_table, TABLE_PAD_M, LINK_PAD_M).astype(np.float32)
        self._strength_nm = strength_nm(bench)
        self._steady_nm = strength_nm(bench, HOLDING_SHARE * lasting_efforts(bench))
        heavy = bench.extremes.holding_nm > WEAK_SHARE * self._strength_nm
        self.weak = np.flatnonzero(heavy & (bench.table_m is not None))
        poses_rad = bench.mechanism.sample_poses(*self._ranges_rad)
        self.levers_m = np.abs(self.room(poses_rad).slope_m_rad).max(axis=0)
        self.boundaries = self.levers_m.shape[1]

    def allows(self, pose_rad: ArrayLike, spare_m: float = SPARE_M) -> NDArray[np.bool_]:
        """[...]: whether each pose is within the ranges, can be held, and is `spare_m` inside every boundary."""
        pose_rad = np.asarray(pose_rad, float)
        poses_rad, (low_rad, high_rad) = pose_rad.reshape(-1, pose_rad.shape[-1]), self._ranges_rad
        held = np.abs(self._mechanism.holding_nm(poses_rad)) <= self._strength_nm
        allowed = np.asarray((held & (low_rad <= poses_rad) & (poses_rad <= high_rad)).all(axis=1))
        allowed[allowed] = (self._clearance.gaps(poses_rad[allowed]).gap_m >= self._pads_m + spare_m).all(axis=1)
        return allowed.reshape(pose_rad.shape[:-1])

    def allows_goal(self, pose_rad: ArrayLike, spare_m: float = SPARE_M) -> NDArray[np.bool_]:
        """Like `allows`, for a pose to settle in. Each joint must lift its load with effort that it can keep up."""
        light = (np.abs(self._mechanism.holding_nm(pose_rad)) <= self._steady_nm).all(axis=-1)
        return np.asarray(light & self.allows(pose_rad, spare_m))

    def room(self, poses_rad: Array) -> Room:
        """Poses are [poses, joints]."""
        gap_m, slope_m_rad = self._clearance.gaps(poses_rad)
        clear = Room(gap_m - self._pads_m, slope_m_rad)
        if not len(self.weak):
            return clear
        return Room(*(np.concatenate(parts, axis=-1) for parts in zip(clear, self._light(poses_rad), strict=True)))

    def _light(self, poses_rad: Array) -> Room:
        """The share of its strength that a joint has left counts as that share of the arm's reach."""
        joints, weak = self._mechanism.joints, self.weak
        steps_rad = HOLDING_STEP_RAD * np.eye(joints + 1, joints)
        load = np.abs(self._mechanism.holding_nm(poses_rad[:, None] + steps_rad)[..., weak]) / self._strength_nm[weak]
        room_m = self._mechanism.reach_m * (1 - load)
        slope_m_rad = (room_m[:, :-1] - room_m[:, -1:]) / HOLDING_STEP_RAD
        return Room(room_m[:, -1].astype(np.float32), slope_m_rad.astype(np.float32))


def lasting_efforts(bench: "Bench") -> Array:
    """Per joint: the most that it can keep up. Some firmware goes limp after a while above its Overload Torque."""
    overloads = (joint.model.registers.get(Reg.OVERLOAD_TORQUE) for joint in bench.joints)
    return np.minimum(bench.max_effort, [each.default * each.unit if each else 1.0 for each in overloads])


def strength_nm(bench: "Bench", efforts: Array | None = None) -> Array:
    """Per joint: the load that it can just lift from a standstill, with those efforts or else at its limit."""
    lifted_nm = []
    for joint, effort in zip(bench.joints, bench.max_effort if efforts is None else efforts, strict=True):
        servo = joint.actuator
        motor_nm = effort * servo.stall_nm(joint.supply_v)
        motor_nm /= 1 + servo.saturation_per_a * motor_nm / servo.kt_nm_a
        geared_nm = motor_nm * (1 - servo.motor_friction - servo.motor_stribeck) - servo.coulomb_nm - servo.stribeck_nm
        lifted_nm.append(geared_nm / (1 + servo.external_friction + servo.external_stribeck))
    return np.maximum(lifted_nm, 1e-6)

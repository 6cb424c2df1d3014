"""The few numbers by which the shield predicts a joint, each an array over joints."""

from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench, Joint


class Response(NamedTuple):
    low_rad: Array
    high_rad: Array
    free_speed_rad_s: Array  # at full duty
    lag_s: Array  # how long speed takes to follow duty
    gravity_duty: Array  # holds the load level
    offset_rad: Array
    friction_duty: Array
    stiffness_per_rad: Array  # the position loop's duty per radian of error
    duty_per_amp: Array
    back_emf_duty_s: Array  # duty per rad/s at which no current flows

    def load_shape(self, angle_rad: Array) -> Array:
        """The share of `gravity_duty` that holds each joint in this pose."""
        shape = np.sin(angle_rad + self.offset_rad)
        if len(self.gravity_duty) == 2:  # the second link's weight acts on both joints
            share = min(self.gravity_duty[1] / self.gravity_duty[0], 1.0) if self.gravity_duty[0] else 0.0
            shape[:, 1] = np.sin(angle_rad.sum(axis=1) + self.offset_rad[1])
            shape[:, 0] += share * (shape[:, 1] - shape[:, 0])
        return np.asarray(shape)


def response_of(bench: Bench) -> Response:
    return Response(*np.array([_joint_response(joint) for joint in bench.joints]).T)


def _joint_response(joint: Joint) -> tuple[float, ...]:
    servo, load = joint.actuator, joint.load
    stall_nm = servo.stall_nm(joint.supply_v)
    damping_nm_s = servo.kt_nm_a**2 / servo.resistance_ohm + servo.viscous_nm_s
    return (
        joint.low_rad,
        joint.high_rad,
        stall_nm / damping_nm_s,
        (servo.armature_kg_m2 + load.inertia_kg_m2) / damping_nm_s,
        load.gravity_nm / stall_nm / max(1 - servo.saturation_per_a * load.gravity_nm / servo.kt_nm_a, 0.5),
        load.offset_rad,
        (servo.coulomb_nm + servo.stribeck_nm + servo.motor_friction * load.gravity_nm / 2) / stall_nm,
        joint.loop_gains[0] * servo.gain_ratio,
        servo.resistance_ohm / joint.supply_v,
        servo.kt_nm_a / joint.supply_v,
    )

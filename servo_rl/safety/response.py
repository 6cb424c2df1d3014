"""The few numbers by which the shield predicts a joint, each an array over joints."""

from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench, Joint


class Response(NamedTuple):
    free_speed_rad_s: Array  # at full duty, without friction
    lag_s: Array  # how long speed takes to follow duty
    gravity_duty: Array  # holds the load level
    offset_rad: Array
    duty_per_amp: Array


def response_of(bench: Bench) -> Response:
    return Response(*np.array([_joint_response(joint) for joint in bench.joints]).T)


def _joint_response(joint: Joint) -> tuple[float, ...]:
    servo, load = joint.actuator, joint.load
    stall_nm = servo.kt_nm_a * joint.supply_v / servo.resistance_ohm
    free_speed_rad_s = joint.supply_v / servo.kt_nm_a
    lag_s = (servo.armature_kg_m2 + load.inertia_kg_m2) * free_speed_rad_s / stall_nm
    return free_speed_rad_s, lag_s, load.gravity_nm / stall_nm, load.offset_rad, servo.resistance_ohm / joint.supply_v

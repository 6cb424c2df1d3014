"""What a bench claims of its joints, in the terms in which the shield thinks: for one joint, or as arrays over joints.

A joint obeys duty = (lag · acceleration + speed) / free speed + holding duty + friction.
"""

from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.mechanism import Mechanism

LEAST_DRY_DUTY = 0.001  # a fit may leave none

Value = TypeVar("Value")  # a float or an array


class ResponseOf(NamedTuple, Generic[Value]):
    """How each joint answers a duty, and the limits that it must keep."""

    low_rad: Value
    high_rad: Value
    max_speed_rad_s: Value
    max_effort: Value
    rad_per_count: Value
    free_speed_rad_s: Value  # at full duty
    lag_s: Value  # how long speed takes to follow duty, in the pose with the most inertia
    bare_lag_s: Value  # with no load
    lag_s_per_kg_m2: Value
    duty_per_nm: Value
    gravity_duty: Value  # holds the load in its hardest pose
    pull_below_duty: Value  # the most with which the load pulls outwards at the low end of the range
    pull_above_duty: Value
    least_slope_per_rad: Value  # of the holding duty with the angle; negative where the load is top-heavy
    dry_duty: Value  # friction with no load
    gear_loss: Value  # and its share of the motor's torque
    stiffness_per_rad: Value  # the position loop's duty per radian of error
    integral_per_rad_s: Value
    derivative_duty_s: Value
    duty_per_amp: Value
    back_emf_duty_s: Value  # duty per rad/s at which no current flows
    mechanism: Mechanism

    @property
    def top_speed_rad_s(self: "ResponseOf[Any]") -> Array:
        """At the effort cap, with no load."""
        return np.asarray(self.free_speed_rad_s * self.max_effort)

    @property
    def count_duty(self: "ResponseOf[Any]") -> Array:
        """What the position loop makes of one count of error."""
        return np.asarray(self.stiffness_per_rad * self.rad_per_count)

    def friction_under(self: "ResponseOf[Any]", load_duty: Any) -> Value:
        friction_duty: Value = self.dry_duty + self.gear_loss * abs(load_duty)
        return friction_duty

    def of_joint(self, index: int) -> "JointResponse":
        """One joint's numbers, for code that works a joint at a time. `holding_duty` needs every joint."""
        return JointResponse._make([*(getattr(self, name).item(index) for name in self._fields[:-1]), self.mechanism])

    def holding_duty(self: "ResponseOf[Any]", angle_rad: Array) -> Array:
        """The duty that holds each joint against gravity in this pose."""
        return np.asarray(self.duty_per_nm * self.mechanism.holding_nm(angle_rad))


Response = ResponseOf[Array]
JointResponse = ResponseOf[float]


def response_of(bench: Bench) -> Response:
    columns = np.array([_joint_response(bench, index) for index in range(len(bench.joints))]).T
    return Response._make([*columns, bench.mechanism])


def _joint_response(bench: Bench, index: int) -> tuple[float, ...]:
    joint, worst, heaviest_nm = bench.joints[index], bench.extremes, bench.heaviest_nm[index]
    servo = joint.actuator
    stall_nm = servo.stall_nm(joint.supply_v)
    damping_nm_s = servo.kt_nm_a**2 / servo.resistance_ohm + servo.viscous_nm_s
    duty_per_nm = 1 / stall_nm / max(1 - servo.saturation_per_a * heaviest_nm / servo.kt_nm_a, 0.5)
    p_gain, i_gain, d_gain = joint.loop_gains
    return (
        joint.low_rad,
        joint.high_rad,
        joint.limits.max_speed_rad_s,
        joint.limits.max_effort,
        joint.model.rad_per_count,
        stall_nm / damping_nm_s,
        (servo.armature_kg_m2 + worst.inertia_kg_m2[index]) / damping_nm_s,
        servo.armature_kg_m2 / damping_nm_s,
        1 / damping_nm_s,
        duty_per_nm,
        duty_per_nm * heaviest_nm,
        duty_per_nm * worst.pull_below_nm[index],
        duty_per_nm * worst.pull_above_nm[index],
        duty_per_nm * worst.least_slope_nm_rad[index],
        max((servo.coulomb_nm + servo.stribeck_nm) / stall_nm, LEAST_DRY_DUTY),
        min(servo.motor_friction + servo.external_friction, 0.5),
        p_gain * servo.gain_ratio,
        i_gain,
        d_gain + servo.derivative_duty_s,
        servo.resistance_ohm / joint.supply_v,
        servo.kt_nm_a / joint.supply_v,
    )

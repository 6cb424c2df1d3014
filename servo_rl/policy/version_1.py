"""The scales of a policy file of version 1, which held none. These numbers are that release's, and never change."""

import math

import numpy as np

from servo_rl.bench import Bench, Joint
from servo_rl.servos.control import MODES, Control
from servo_rl.tasks.interface import Interface, Signal
from servo_rl.tasks.swingup import pendulum_of

# Resistance in ohms and armature in kg·m², of each model that had PWM or current control.
MOTORS = {
    "XL330-M288": (2.8114, 0.0018077),
    "XL330-M077": (2.302285, 0.0001913724),
    "XC330-M181": (2.449375, 0.0006795546),
    "XC330-M288": (2.516682, 0.001677493),
    "XC330-T181": (11.82103, 0.001067685),
    "XC330-T288": (13.875, 0.002328656),
    "XL430-W250": (8.538462, 0.01148187),
    "XC430-W150": (6.438621, 0.002205347),
    "XC430-W240": (8.210452, 0.003965686),
    "XM430-W210": (4.72723, 0.005692373),
    "XM430-W350": (5.217391, 0.01445148),
    "XH430-W210": (8.735921, 0.007305212),
    "XH430-W350": (9.230769, 0.01920442),
    "XM540-W150": (2.727273, 0.02082578),
    "XM540-W270": (2.727273, 0.06499957),
    "MX-28(2.0)": (7.941747, 0.006641102),
    "MX-64(2.0)": (2.3164, 0.012266),
    "MX-106(2.0)": (2.0337, 0.026016),
}


def interface_of_version_1(task: str, bench: Bench, control: Control) -> Interface:
    """Raises KeyError for a task or a control mode that the release did not have."""
    low_rad, high_rad = bench.ranges_rad
    limits, joints = bench.limits, len(bench.joints)
    if task == "swingup":
        (joint,) = bench.joints
        half_climbing_rad_s = pendulum_of(bench, 0, _motor(joint)[1])[1] / 2
        inputs = {"cos_error": Signal(""), "sin_error": Signal(""), "speed": Signal.of("rad/s", half_climbing_rad_s)}
        inputs["last_action"] = Signal("")
    else:
        position = Signal.of("rad", (high_rad - low_rad) / 2, (high_rad + low_rad) / 2)
        if task == "reach":
            return Interface({"position": position, "goal": position}, 1.0, "position", position, joints)
        speed = Signal.of("rad/s", limits.max_speed_rad_s / 2)
        goal_motion = {"goal_speed": speed, "goal_acceleration": Signal.of("rad/s2", limits.max_speed_rad_s / 0.6)}
        inputs = {
            "position": position,
            "speed": speed,
            "error": Signal.of("rad", position.scale),
            "near_error": Signal.of("rad", math.radians(3), curve="tanh"),
            "lasting_error": Signal.of("rad", math.radians(3), curve="fading_sum", memory_s=1.0),
            "last_action": Signal(""),
        } | {"settle": {}, "arm": {}, "track": goal_motion}[task]
    stalled_a = np.array([limits.max_effort * joint.supply_v / _motor(joint)[0] for joint in bench.joints])
    mode = MODES[control]
    span = math.radians(25) if mode.sets_angle else mode.full_effort(limits.max_effort, stalled_a)
    return Interface(inputs, 4.0, mode.output, Signal.of(mode.unit, span), joints)


def _motor(joint: Joint) -> tuple[float, float]:
    if joint.twin:
        return joint.actuator.resistance_ohm, joint.actuator.armature_kg_m2
    return MOTORS[joint.model.name]

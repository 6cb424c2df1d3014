"""A servo and its lever, simulated from the equations in docs/twins.md with none of the product's simulation code.

It is written another way on purpose: scalar Python, steps 20 times shorter, a queue for the delay, and friction as a
choice between sticking and sliding. It has no backlash.
"""

import math
from collections import deque

STEP_S = 0.00025


def sign(value):
    return (value > 0) - (value < 0)


def clip(value, size):
    return max(-size, min(size, value))


class ReferenceServo:
    """`joint` gives the firmware's settings, and `actuator` and `load` the true parameters."""

    def __init__(self, joint, control, profile_speed_rad_s, actuator, load, angle_rad=0.0):
        assert actuator.backlash_rad == 0
        self.joint, self.control, self.terms, self.load = joint, control, actuator, load
        self.angle_rad = self._inner_goal_rad = angle_rad
        self._speed_rad_s = self._inner_speed_rad_s = self._integral = self._now_s = 0.0
        self._profile_speed_rad_s = profile_speed_rad_s
        self._gains = [gain * duty for gain, duty in zip(joint.gains, joint.model.duty_per_gain, strict=True)]
        self._setpoint, self._cap = angle_rad if control == "position" else 0.0, 0.0
        self._on_the_way = deque()

    def run(self, setpoint, effort_cap, seconds):
        """Send a command, wait, and read the encoder."""
        self._on_the_way.append((self._now_s + self.terms.delay_s, float(setpoint), float(effort_cap)))
        for _ in range(round(seconds / STEP_S)):
            if self._on_the_way and self._on_the_way[0][0] <= self._now_s + STEP_S / 2:
                _, self._setpoint, self._cap = self._on_the_way.popleft()
            self._move(self._motor_nm())
            self._now_s += STEP_S
        count_rad = self.joint.model.rad_per_count
        return round(self.angle_rad / count_rad) * count_rad

    def _follow_profile(self):
        left_rad = self._setpoint - self._inner_goal_rad
        fastest = min(self._profile_speed_rad_s or math.inf, 1 / (self.terms.goal_s_per_rad or 1e-12))
        wanted = clip(left_rad / STEP_S, fastest)
        if acceleration := self.joint.model.profile_acceleration_rad_s2 * self.terms.acceleration_ratio:
            wanted = clip(wanted, math.sqrt(2 * acceleration * abs(left_rad)))
            wanted = self._inner_speed_rad_s + clip(wanted - self._inner_speed_rad_s, acceleration * STEP_S)
        self._inner_speed_rad_s = wanted
        self._inner_goal_rad += wanted * STEP_S

    def _position_duty(self):
        self._follow_profile()
        (p, i, d), terms, error_rad = self._gains, self.terms, self._inner_goal_rad - self.angle_rad
        self._integral = clip(self._integral + i * error_rad * STEP_S, self._cap)
        damping = (d + terms.derivative_duty_s) * (self._inner_speed_rad_s - self._speed_rad_s)
        feedforward = terms.feedforward_duty_s * self._inner_speed_rad_s
        return terms.gain_ratio * p * error_rad + self._integral + damping + feedforward

    def _motor_nm(self):
        terms, supply_v = self.terms, self.joint.supply_v
        back_emf_v = terms.kt_nm_a * self._speed_rad_s
        if self.control == "current":  # of the winding
            volts = clip(self._setpoint * terms.resistance_ohm + back_emf_v, self._cap * supply_v)
        else:
            duty = clip(self._position_duty() if self.control == "position" else self._setpoint, self._cap)
            volts = supply_v * sign(duty) * max(abs(duty) + terms.boost_duty, 0)
        current_a = (volts - back_emf_v) / terms.resistance_ohm
        return terms.kt_nm_a * current_a / (1 + terms.saturation_per_a * abs(current_a))

    def _friction_nm(self, motor_nm, weight_nm, heading):
        t, speed = self.terms, abs(self._speed_rad_s)
        sliding = (
            t.coulomb_nm + t.viscous_nm_s * speed + abs(t.motor_friction * motor_nm - t.external_friction * weight_nm)
        )
        static = t.stribeck_nm + abs(t.motor_stribeck * motor_nm - t.external_stribeck * weight_nm)
        if sign(motor_nm) == -sign(weight_nm):
            lifting = abs(motor_nm) > abs(weight_nm)
            static += t.external_quadratic_per_nm * weight_nm**2 if lifting else t.motor_quadratic_per_nm * motor_nm**2
        static *= math.exp(-((speed / t.stribeck_speed_rad_s) ** t.stribeck_exponent))
        return (sliding + static) * (1 + t.friction_bias * heading)

    def _move(self, motor_nm):
        weight_nm = -self.load.gravity_nm * math.sin(self.angle_rad + self.load.offset_rad)
        heading = sign(self._speed_rad_s) or sign(motor_nm + weight_nm)
        net_nm = motor_nm + weight_nm - heading * self._friction_nm(motor_nm, weight_nm, heading)
        speed = self._speed_rad_s + net_nm / (self.terms.armature_kg_m2 + self.load.inertia_kg_m2) * STEP_S
        speed = speed if sign(speed) == heading else 0.0  # it has stopped, or stays stuck
        self.angle_rad += (self._speed_rad_s + speed) / 2 * STEP_S
        self._speed_rad_s = speed

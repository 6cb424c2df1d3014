"""Tells a jam from a shaft that its load or friction holds still.

A healthy shaft stands still only while its duty is within friction's reach of the duty that carries its load. The
bench may have the load wrong, or not mention it, so the load is also estimated from the last free movement: a shaft
meets its load gradually, and an obstacle all at once.
"""

import math

from servo_rl.bench import Bench
from servo_rl.errors import SafetyStop
from servo_rl.safety.health import Sample
from servo_rl.safety.response import response_of

STILL_RAD = math.radians(1.5)  # room for backlash and flex
FRICTION_FLOOR = 0.07  # a duty that moves any free shaft, beyond twice its model's friction
LOAD_DOUBT = 1.3
DECLARED_LOAD_DOUBT = 1.7
ESTIMATE_S = 0.12
SMOOTHING_S = 0.06  # quicker changes of duty cancel before they show as movement
AT_CAP = 0.95
HEAVY_EFFORT = 0.45
JAM_S = 0.8  # from the first push that should have moved it; a shorter blockage passes
PUSHING_S = 0.25  # of which it must have pushed for this long
SPINNING_S = 0.2
SPINNING_RAD_S = 0.5
SPINNING_CURRENT_SHARE = 0.6


class StallCheck:
    def __init__(self, bench: Bench, index: int) -> None:
        self._joint = joint = bench.joints[index]
        response = response_of(bench)
        self._free_speed_rad_s, self._lag_s = float(response.free_speed_rad_s[index]), float(response.lag_s[index])
        self._gravity_duty = float(response.gravity_duty[index])
        self._in_arm = len(bench.joints) > 1
        self._cap = bench.limits.max_effort
        servo = joint.actuator
        self._stall_a = joint.supply_v / servo.resistance_ohm
        self._dry_duty = (servo.coulomb_nm + servo.stribeck_nm) / (servo.kt_nm_a * self._stall_a)
        self._gear_loss = min(servo.motor_friction + servo.motor_stribeck + servo.external_stribeck, 0.5)
        self._load_duty = self._speed_rad_s = 0.0
        self._begin_stillness(math.inf)

    @property
    def stalled(self) -> bool:
        """Standing still while it pushes hard, be that against a jam or a load."""
        return self._still_s > SPINNING_S and (self._pushing or abs(self._duty) >= HEAVY_EFFORT)

    def check(self, sample: Sample, speed_rad_s: float, step_s: float) -> None:
        if abs(sample.angle_rad - self._still_at_rad) > STILL_RAD:
            self._begin_stillness(sample.angle_rad)
        self._estimate_load(sample.effort, speed_rad_s, step_s)
        self._still_s += step_s
        self._duty += (sample.effort - self._duty) * -math.expm1(-step_s / max(self._lag_s, SMOOTHING_S))
        self._pushing = self._should_move(sample.angle_rad)
        self._pushing_s += step_s * self._pushing
        self._since_push_s += step_s * (self._pushing_s > 0)
        self._spinning_s = self._spinning_s + step_s if speed_rad_s == 0 and self._motor_spins(sample) else 0.0
        name = self._joint.name
        if self._spinning_s > max(SPINNING_S, 2 * step_s):
            raise SafetyStop(
                "frozen encoder",
                f"The encoder of {name!r} is frozen: the motor seems to turn, but the angle does not change. Unless "
                "the shaft is jammed, replace the servo.",
            )
        if self._pushing and self._pushing_s >= PUSHING_S and self._since_push_s >= JAM_S:
            raise SafetyStop(
                "jam",
                f"{name!r} is jammed at {math.degrees(sample.angle_rad):.0f}°: it does not move under "
                f"{abs(self._duty):.0%} effort. Look for an obstacle, or a load heavier than the bench file says. "
                "If the shaft did turn, its encoder is frozen.",
            )

    def _begin_stillness(self, angle_rad: float) -> None:
        self._still_at_rad = angle_rad
        self._met_load_duty = self._load_duty  # from before this step, in which it may have hit something
        self._duty = self._still_s = self._pushing_s = self._since_push_s = self._spinning_s = 0.0
        self._pushing = False

    def _estimate_load(self, effort: float, speed_rad_s: float, step_s: float) -> None:
        """The duty that went into neither speed, acceleration nor friction."""
        acceleration = (speed_rad_s - self._speed_rad_s) / step_s
        self._speed_rad_s = speed_rad_s
        torque_duty = effort - speed_rad_s / self._free_speed_rad_s
        load_duty = torque_duty - self._lag_s * acceleration / self._free_speed_rad_s
        if speed_rad_s:
            load_duty -= math.copysign(self._dry_duty + self._gear_loss * abs(torque_duty), speed_rad_s)
        self._load_duty += (load_duty - self._load_duty) * -math.expm1(-step_s / ESTIMATE_S)

    def _should_move(self, angle_rad: float) -> bool:
        sign = math.copysign(1.0, self._duty)
        # In an arm the other joint changes this one's load, so assume the most.
        share = 1.0 if self._in_arm else sign * math.sin(angle_rad + self._joint.load.offset_rad)
        declared_duty = max(share * self._gravity_duty, 0.0)
        load_duty = LOAD_DOUBT * max(declared_duty, sign * self._met_load_duty)
        if abs(self._duty) >= AT_CAP * self._cap:  # it has nothing left, so only a declared load excuses it
            load_duty = DECLARED_LOAD_DOUBT * declared_duty
        return abs(self._duty) > load_duty / (1 - self._gear_loss) + 2 * self._dry_duty + FRICTION_FLOOR

    def _motor_spins(self, sample: Sample) -> bool:
        if abs(sample.reported_speed_rad_s) > SPINNING_RAD_S and self._still_s > SPINNING_S / 2:
            return True
        # Some models sense the supply's current, which is the motor's times the duty.
        least_stalled_a = SPINNING_CURRENT_SHARE * self._stall_a * sample.effort**2
        return self._pushing and sample.current_a is not None and 0 < sample.current_a < least_stalled_a

"""Tells a jam from a shaft that its load or friction holds still.

A healthy shaft stands still only while its duty is within friction's reach of the duty that carries its load. The
bench may have the load wrong, or not mention it, so the load is also estimated from the last free movement: a shaft
meets its load gradually, and an obstacle all at once.
"""

import math
from dataclasses import dataclass

import numpy as np

from servo_rl.bench import Bench, Joint
from servo_rl.errors import SafetyStop
from servo_rl.safety.health import Sample
from servo_rl.safety.response import response_of
from servo_rl.servos.control import MODES, Control
from servo_rl.stillness import NOISE_COUNTS

STILL_RAD = math.radians(1.5)  # room for backlash and flex
TURNING_RAD_S = 0.5
REPORT_LAG_S = 0.15
SWINGING_RAD_S = 0.2
FRICTION_FLOOR = 0.07  # a duty that moves any free shaft, beyond twice its model's friction
FOLLOWING_RAD = math.radians(7.5)  # a healthy SO-101 stands 5.8° behind its goal, held by friction
LOAD_ERROR_RATIO = 1.3
MOST_OVERLOAD = 2.5  # times the declared load
BACK_EMF_ERROR = 0.15
ESTIMATE_S = 0.12
SMOOTHING_S = 0.06  # quicker changes of duty can cancel before they show as movement
AT_CAP = 0.95
HEAVY_EFFORT = 0.45
JAM_S = 0.8  # from the first push that should have moved it; a shorter blockage passes
PUSHING_S = 0.25  # of which it must have pushed for this long
HARDER_DUTY = 0.015
SPINNING_S = 0.2


def following_duty(joint: Joint, max_effort: float) -> float:
    """Below this a position loop may just be following its goal, under a load that nothing has shown yet."""
    return min(joint.loop_gains[0] * FOLLOWING_RAD, AT_CAP * max_effort)


@dataclass
class _Stillness:
    """One spell near one angle."""

    angle_rad: float
    load_duty: float  # as estimated when it began, give or take `load_error`
    load_error: float
    seconds: float = 0.0
    duty: float = 0.0  # smoothed
    pushing: bool = False  # so hard that the shaft should move
    pushing_s: float = 0.0
    since_push_s: float = 0.0  # since the first
    spinning_s: float = 0.0
    hardest_duty: float = 0.0
    giving_way_duty: float = 0.0  # the most under which it has crept on
    harder_at_rad: float = math.nan
    since_harder_s: float = 0.0  # since the push last grew, or the shaft gave way to it


class StallCheck:
    """The check of one joint.

    Args:
        bench: The servos, their loads and their limits.
        control: The control mode, by name.
        index: Which of the bench's joints.
    """

    def __init__(self, bench: Bench, control: Control, index: int) -> None:
        self._joint = joint = bench.joints[index]
        response, servo = response_of(bench), joint.actuator
        self._free_speed_rad_s, self._lag_s = float(response.free_speed_rad_s[index]), float(response.lag_s[index])
        self._holding_duty, self._gravity_duty = response.holding_duty, float(response.gravity_duty[index])
        self._in_arm = len(bench.joints) > 1
        self._noise_rad = NOISE_COUNTS * joint.model.rad_per_count
        self._cap = joint.limits.max_effort
        self._following_duty = following_duty(joint, self._cap) if MODES[control].sets_angle else 0.0
        self._smoothing_s = math.sqrt(SMOOTHING_S * max(self._lag_s, SMOOTHING_S))
        self._one_step_shows = bench.period_s > max(self._lag_s, SMOOTHING_S) / 2
        self._dry_duty = float(response.dry_duty[index])
        losses = servo.motor_friction + servo.external_friction + servo.motor_stribeck + servo.external_stribeck
        self._gear_loss = min(losses, 0.5)
        self._load_duty = self._load_error = self._speed_rad_s = self._reported_rad_s = 0.0
        self._still = _Stillness(math.inf, 0.0, 0.0)

    @property
    def stalled(self) -> bool:
        """Standing still while it pushes hard, be that against a jam or a load."""
        still = self._still
        return still.seconds > SPINNING_S and (still.pushing or abs(still.duty) >= HEAVY_EFFORT)

    def check(self, sample: Sample, speed_rad_s: float, step_s: float, withheld: bool = False) -> None:
        """`withheld` says that the shield holds back a firm push, which the shaft was not seen to follow."""
        if abs(sample.angle_rad - self._still.angle_rad) > STILL_RAD:
            # The estimate is from before this step, in which the shaft may have hit something.
            self._still = _Stillness(sample.angle_rad, self._load_duty, self._load_error)
        elif self._swings(sample, speed_rad_s, step_s):
            self._still = _Stillness(self._still.angle_rad, self._still.load_duty, self._still.load_error)
        self._reported_rad_s = sample.reported_speed_rad_s
        self._estimate_load(sample.effort, speed_rad_s, step_s)

        still = self._still
        still.seconds += step_s
        still.duty += (sample.effort - still.duty) * -math.expm1(-step_s / self._smoothing_s)
        rigid = self._one_step_shows and speed_rad_s == sample.reported_speed_rad_s == 0
        still.pushing = withheld or self._should_move(sample.effort if rigid else still.duty, sample.angle_rad)
        still.pushing_s += step_s * still.pushing
        still.since_push_s += step_s * (still.pushing_s > 0)
        self._follow_push(sample.angle_rad, step_s)
        turning = abs(sample.reported_speed_rad_s) > TURNING_RAD_S and still.seconds > REPORT_LAG_S
        spinning = speed_rad_s == 0 and turning
        still.spinning_s = still.spinning_s + step_s if spinning else 0.0
        self._judge(sample, step_s, withheld)

    def _follow_push(self, angle_rad: float, step_s: float) -> None:
        still = self._still
        still.since_harder_s += step_s
        onwards_rad = math.copysign(1.0, still.duty) * (angle_rad - still.harder_at_rad)
        if gave_way := onwards_rad > self._noise_rad:
            still.giving_way_duty = max(abs(still.duty), still.giving_way_duty)
        if gave_way or abs(still.duty) > still.hardest_duty + HARDER_DUTY:
            still.hardest_duty, still.harder_at_rad = max(abs(still.duty), still.hardest_duty), angle_rad
            still.since_harder_s = 0.0

    def _swings(self, sample: Sample, speed_rad_s: float, step_s: float) -> bool:
        """Quick reversals move a free shaft briskly but not far, and perhaps only between our samples."""
        reported_rad_s = sample.reported_speed_rad_s
        if abs(reported_rad_s) > SWINGING_RAD_S and (speed_rad_s or reported_rad_s * self._reported_rad_s < 0):
            return True
        return abs(speed_rad_s) > max(SWINGING_RAD_S, self._noise_rad / step_s)

    def _judge(self, sample: Sample, step_s: float, withheld: bool) -> None:
        still, name = self._still, self._joint.name
        if still.spinning_s > max(SPINNING_S, 3 * step_s):
            raise SafetyStop(
                "frozen encoder",
                f"The encoder of {name!r} is frozen: the motor seems to turn, but the angle does not change. Unless "
                "the shaft is jammed, replace the servo.",
            )
        # While the push still grows, the next one may be the one that lifts a load which nothing has shown yet.
        grown = still.since_harder_s >= PUSHING_S and abs(still.duty) > still.giving_way_duty + HARDER_DUTY
        grown |= withheld or abs(still.duty) >= AT_CAP * self._cap
        if still.pushing and grown and still.pushing_s >= PUSHING_S and still.since_push_s >= JAM_S:
            raise SafetyStop(
                "jam",
                f"{name!r} is jammed at {math.degrees(sample.angle_rad):.0f}°: it does not move under "
                f"{abs(sample.effort):.0%} effort. Look for an obstacle, or a load heavier than the bench file says. "
                "If the shaft did turn, its encoder is frozen.",
            )

    def _estimate_load(self, effort: float, speed_rad_s: float, step_s: float) -> None:
        """The duty that went into neither speed, acceleration nor friction."""
        acceleration = (speed_rad_s - self._speed_rad_s) / step_s
        self._speed_rad_s = speed_rad_s
        back_emf_duty = speed_rad_s / self._free_speed_rad_s
        load_duty = effort - back_emf_duty - self._lag_s * acceleration / self._free_speed_rad_s
        if speed_rad_s:
            load_duty -= math.copysign(self._dry_duty + self._gear_loss * abs(effort - back_emf_duty), speed_rad_s)
        share = -math.expm1(-step_s / ESTIMATE_S)
        self._load_duty += share * (load_duty - self._load_duty)
        self._load_error += share * (BACK_EMF_ERROR * abs(back_emf_duty) - self._load_error)

    def _should_move(self, duty: float, angle_rad: float) -> bool:
        sign = math.copysign(1.0, duty)
        # In an arm the other joints change this one's load, so assume the most.
        holding_duty = self._gravity_duty if self._in_arm else sign * self._holding_duty(np.array([angle_rad])).item()
        declared_duty = max(holding_duty, 0.0)
        load_duty = LOAD_ERROR_RATIO * max(declared_duty, sign * self._still.load_duty + self._still.load_error)
        if abs(duty) >= AT_CAP * self._cap:  # it has nothing left, so only a declared load excuses it
            load_duty = min(load_duty, MOST_OVERLOAD * declared_duty)
        elif abs(duty) < self._following_duty:
            return False
        return abs(duty) > load_duty / (1 - self._gear_loss) + 2 * self._dry_duty + FRICTION_FLOOR

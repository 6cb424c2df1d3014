"""The shield in PWM and current control, where the firmware limits neither position nor speed."""

import math
from dataclasses import dataclass

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.safety.guard import (
    Guard,
    Margins,
    duty_bounds,
    duty_towards,
    make_guard,
    reset_guard,
    speed_bounds,
    take_step,
    weigh_load,
)
from servo_rl.safety.load_estimate import claimed_beliefs
from servo_rl.safety.one_joint import clip, compilable
from servo_rl.safety.response import Response
from servo_rl.safety.swinging import Swinging

SPEED_SHARE = 0.8  # of the speed limit
CURRENT_SPEED_SHARE = 0.98 * SPEED_SHARE
MARGIN_RAD, MARGIN_SHARE = math.radians(1.5), 0.02  # the first is for each joint: joints throw each other about
QUICKER = 1.15
ARRIVED_COUNTS = 4
CHANGE_WORTH_COUNTING = 1e-4
BREAKAWAY_DUTY = 0.012  # by which friction can drop when a stuck shaft starts to slide
BORNE_JUMP_RAD_S = math.radians(20)


def slowest_limit_rad_s(bench: Bench) -> Array:
    """Per joint. A shaft that breaks away jumps, and only the servo's own loop is quick enough to catch it."""
    # By the model and not the twin, so that identifying a servo cannot change what its bench may do.
    free_speed_rad_s = np.array([joint.supply_v / joint.model.actuator.kt_nm_a for joint in bench.joints])
    return np.asarray((BREAKAWAY_DUTY * free_speed_rad_s - BORNE_JUMP_RAD_S) / (1 - SPEED_SHARE))


@dataclass(slots=True)
class DutyShield:
    """One joint's. For each reading, call `observe`, `bound`, and then `limit` or `limit_duty`.

    A current loop raises duty as the shaft speeds up, so there the duty bounds go to the servo as its PWM cap.
    """

    guard: Guard
    sets_current: bool
    max_current_a: float
    senses_supply_current: bool
    lowest_duty: float = 0.0
    highest_duty: float = 0.0
    sent_duty: float = 0.0
    felt_duty: float = 0.0
    room_below_duty: float = 0.0  # how far the current loop may stray from the duty sent
    room_above_duty: float = 0.0


def make_shields(bench: Bench, joints: Response, sets_current: bool, simulated: bool) -> list[DutyShield]:
    _check_speed_limit(bench)
    shields, speed_share = [], CURRENT_SPEED_SHARE if sets_current else SPEED_SHARE
    swing_rad = Swinging(bench, joints).duty_margin_rad.tolist()
    for index, (joint, belief) in enumerate(zip(bench.joints, claimed_beliefs(joints), strict=True)):
        response = joints.of_joint(index)
        margin_rad = min(MARGIN_RAD * len(bench.joints), MARGIN_SHARE * (response.high_rad - response.low_rad))
        margins = Margins(speed_share, margin_rad + swing_rad[index], response.max_effort, QUICKER)
        guard = make_guard(response, belief, bench.period_s, margins, simulated)
        max_current_a = float(bench.max_current_a[index])
        shields.append(DutyShield(guard, sets_current, max_current_a, joint.model.senses_supply_current))
    return shields


@compilable
def reset(shield: DutyShield, angle_rad: float, claimed_duty: float) -> None:
    reset_guard(shield.guard, angle_rad, claimed_duty)
    shield.sent_duty = shield.felt_duty = shield.room_below_duty = shield.room_above_duty = 0.0


@compilable
def observe(shield: DutyShield, angle_rad: float, speed_rad_s: float, delay_s: float, claimed_duty: float) -> None:
    guard, period_s = shield.guard, shield.guard.observer.period_s
    drift = guard.response.back_emf_duty_s * (speed_rad_s - guard.observer.speed_rad_s.denoised)
    shield.sent_duty += clip(drift, shield.room_below_duty, shield.room_above_duty)
    shield.felt_duty += period_s / (period_s + delay_s) * (shield.sent_duty - shield.felt_duty)
    take_step(guard, shield.felt_duty, angle_rad, speed_rad_s, delay_s, claimed_duty)


@compilable
def bound(shield: DutyShield, trusted_duty: float, _trusted_slope_per_rad: float) -> None:
    guard = shield.guard
    weigh_load(guard, trusted_duty)
    lowest_rad_s, highest_rad_s = speed_bounds(guard, guard.belief.speed_share)
    shield.lowest_duty, shield.highest_duty = duty_bounds(guard, lowest_rad_s, highest_rad_s)


def narrow(shield: DutyShield, lowest_duty: float, highest_duty: float) -> None:
    shield.lowest_duty = clip(shield.lowest_duty, lowest_duty, highest_duty)
    shield.highest_duty = clip(shield.highest_duty, lowest_duty, highest_duty)


def steering_duty(shield: DutyShield, target_rad: float) -> float:
    guard = shield.guard
    arrived = abs(target_rad - guard.angle_rad) < ARRIVED_COUNTS * guard.response.rad_per_count
    return duty_towards(guard, guard.angle_rad if arrived else target_rad)  # or friction would make it hunt


@compilable
def requested_duty(shield: DutyShield, request: float) -> float:
    if not shield.sets_current:
        return request
    response, speed_rad_s = shield.guard.response, shield.guard.observer.speed_rad_s.denoised
    current_a = clip(request, -shield.max_current_a, shield.max_current_a)
    return current_a * response.duty_per_amp + speed_rad_s * response.back_emf_duty_s


@compilable
def limit_duty(shield: DutyShield, wanted_duty: float) -> tuple[float, float, bool]:
    """The setpoint, the effort cap, and whether the duty was changed."""
    cap = shield.guard.response.max_effort
    shield.lowest_duty, shield.highest_duty = clip(shield.lowest_duty, -cap, cap), clip(shield.highest_duty, -cap, cap)
    shield.sent_duty = duty = clip(wanted_duty, shield.lowest_duty, shield.highest_duty)
    shield.room_below_duty = shield.room_above_duty = 0.0
    limited = abs(duty - wanted_duty) > CHANGE_WORTH_COUNTING
    if shield.sets_current:  # the loop is asked for more current than the cap lets it reach
        return math.copysign(shield.max_current_a, duty), abs(duty), limited
    return duty, cap, limited


@compilable
def limit(shield: DutyShield, request: float, _angle_rad: float) -> tuple[float, float, bool]:
    """Likewise, for a request in the control mode's own unit."""
    wanted_duty = requested_duty(shield, request)
    setpoint, cap, limited = limit_duty(shield, wanted_duty)
    if not shield.sets_current:
        return setpoint, cap, limited
    duty, current_a = shield.sent_duty, clip(request, -shield.max_current_a, shield.max_current_a)
    # The cap has no sign, so it keeps duty within the bounds only where they straddle zero.
    if duty == wanted_duty and shield.lowest_duty <= 0 <= shield.highest_duty:
        # A braking motor may feed its supply, and no manual says what a loop that senses that current does then.
        if not (shield.senses_supply_current and current_a * shield.guard.observer.speed_rad_s.denoised < 0):
            setpoint = current_a * abs(duty) if shield.senses_supply_current else current_a
            cap = shield.highest_duty if duty > 0 else -shield.lowest_duty
        shield.room_below_duty, shield.room_above_duty = -cap - duty, cap - duty
    return setpoint, cap, duty != wanted_duty or current_a != request


def _check_speed_limit(bench: Bench) -> None:
    for joint, least_rad_s in zip(bench.joints, slowest_limit_rad_s(bench).tolist(), strict=True):
        if joint.limits.max_speed_rad_s < least_rad_s:
            raise SetupError(
                f"Without its own position loop the {joint.model.name} ({joint.name!r}) cannot be held to "
                f"{math.degrees(joint.limits.max_speed_rad_s):g}°/s: it is so fast a motor that friction makes it "
                f"jump. Use position control, or raise max_speed_deg_s to {math.ceil(math.degrees(least_rad_s))}."
            )

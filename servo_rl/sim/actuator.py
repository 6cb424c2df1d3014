"""One servo's firmware loop, motor, friction and heating, for one time step. It knows nothing of the mechanism.

The motor and friction equations are BAM's (Duclusaud, Passault, Padois and Ly, ICRA 2025, arXiv:2410.08650).
`servo` is an ACTUATOR record, `firmware` a LOOP_SETTINGS record and `state` a STATE record.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from servo_rl.kernels.jit import inline
from servo_rl.kernels.smooth import clip, fade
from servo_rl.servos import control
from servo_rl.servos.current import supply_loop_duty

OFF, POSITION, PWM, CURRENT = 0, control.POSITION.code, control.PWM.code, control.CURRENT.code
MAX_STEP_S = 0.005
BOOST_RAMP_DUTY = 0.005  # the boost sets in over this much duty
AT_REST_RAD_S = 2e-3  # well above what a simulator leaves of a stuck joint's speed
HORN_KG_M2 = 1e-5  # the least inertia on the far side of the backlash


class LoopSettings(NamedTuple):
    """How a servo's control loop is set up, in SI units."""

    mode: float
    p_gain: float  # duty per rad
    i_gain: float  # duty per rad·s
    d_gain: float  # duty per rad/s
    profile_speed_rad_s: float  # 0 is unlimited, as in the registers
    profile_acceleration_rad_s2: float
    supply_v: float
    senses_supply_current: float = 0.0  # 1 if it does
    encoder_error_rad: float = 0.0  # the position loop sees the shaft this much too high
    duty_per_s: float = 0.0  # how fast the duty may change; 0 is unlimited


LOOP_SETTINGS = np.dtype([(name, np.float64) for name in LoopSettings._fields])
STATE = np.dtype(
    [
        ("setpoint", np.float64),  # the command in force
        ("effort_cap", np.float64),
        ("profile_rad", np.float64),  # the inner goal, which the profile moves towards the setpoint
        ("profile_speed_rad_s", np.float64),
        ("integral_duty", np.float64),
        ("duty", np.float64),
        ("current_a", np.float64),
        ("heat_c", np.float64),  # above the room's temperature
        ("play_rad", np.float64),  # how far the output is ahead of the gears, within the backlash
        ("slip_rad_s", np.float64),  # how much faster it turns than they do
    ]
)

_supply_loop_duty = inline(supply_loop_duty)


def steps_in(seconds: float) -> int:
    """The fewest equal steps of at most MAX_STEP_S."""
    return max(1, math.ceil(seconds / MAX_STEP_S - 1e-6))


@inline
def _follow_profile(servo: Any, firmware: Any, state: Any, step_s: float) -> None:
    remaining_rad = state.setpoint - state.profile_rad
    speed_rad_s = remaining_rad / max(step_s, abs(remaining_rad) * servo.goal_s_per_rad)
    if firmware.profile_speed_rad_s > 0:
        speed_rad_s = clip(speed_rad_s, firmware.profile_speed_rad_s)
    acceleration = firmware.profile_acceleration_rad_s2 * servo.acceleration_ratio
    if acceleration > 0 and not servo.lumps_firmware:
        wanted_rad_s = clip(speed_rad_s, math.sqrt(2 * acceleration * abs(remaining_rad)))
        speed_rad_s = state.profile_speed_rad_s
        speed_rad_s += clip(wanted_rad_s - speed_rad_s, acceleration * step_s)
    state.profile_speed_rad_s = speed_rad_s
    state.profile_rad += speed_rad_s * step_s


@inline
def _boosted(duty: float, boost_duty: float) -> float:
    size = abs(duty)
    return math.copysign(max(size + boost_duty * min(size * (1 / BOOST_RAMP_DUTY), 1.0), 0.0), duty)


@inline
def motor_torque(servo: Any, firmware: Any, state: Any, angle_rad: float, speed_rad_s: float, step_s: float) -> float:
    """Run the firmware for one step, and return the motor's torque."""
    back_emf_v = servo.kt_nm_a * (speed_rad_s - state.slip_rad_s)
    if firmware.mode == POSITION:
        _follow_profile(servo, firmware, state, step_s)
        error_rad = state.profile_rad - angle_rad - firmware.encoder_error_rad
        state.integral_duty = clip(state.integral_duty + firmware.i_gain * error_rad * step_s, state.effort_cap)
        duty = servo.gain_ratio * firmware.p_gain * error_rad + state.integral_duty
        d_gain = firmware.d_gain * (1 - servo.lumps_firmware)
        duty += (d_gain + servo.derivative_duty_s) * (state.profile_speed_rad_s - speed_rad_s)
        duty += servo.feedforward_duty_s * state.profile_speed_rad_s
    else:
        state.profile_rad, state.profile_speed_rad_s, state.integral_duty = angle_rad, 0.0, 0.0
        duty = state.setpoint
        if firmware.mode == CURRENT:
            goal_duty, emf_duty = servo.resistance_ohm * duty / firmware.supply_v, back_emf_v / firmware.supply_v
            duty = _supply_loop_duty(goal_duty, emf_duty) if firmware.senses_supply_current else goal_duty + emf_duty
    if firmware.mode == OFF:
        state.duty = state.current_a = 0.0
    else:
        duty = clip(duty, state.effort_cap)
        if firmware.duty_per_s > 0:
            duty = state.duty + clip(duty - state.duty, firmware.duty_per_s * step_s)
        state.duty = duty
        # A current loop corrects whatever the bridge adds.
        felt_duty = state.duty if firmware.mode == CURRENT else _boosted(state.duty, servo.boost_duty)
        state.current_a = (firmware.supply_v * felt_duty - back_emf_v) / servo.resistance_ohm
    power_w = state.current_a**2 * servo.resistance_ohm
    state.heat_c += (power_w * servo.heating_c_per_j - state.heat_c / servo.cooling_s) * step_s
    return float(servo.kt_nm_a * state.current_a / (1 + servo.saturation_per_a * abs(state.current_a)))


@inline
def friction_budget(servo: Any, speed_rad_s: float, motor_nm: float, external_nm: float) -> float:
    """The largest torque that friction can supply. The mechanism uses as much of it as would stop the shaft."""
    sliding_nm = servo.viscous_nm_s * abs(speed_rad_s) + servo.coulomb_nm
    sliding_nm += abs(servo.motor_friction * motor_nm - servo.external_friction * external_nm)
    static_nm = servo.stribeck_nm + abs(servo.motor_stribeck * motor_nm - servo.external_stribeck * external_nm)
    if motor_nm * external_nm < 0:
        if abs(motor_nm) > abs(external_nm):
            static_nm += servo.external_quadratic_per_nm * external_nm**2
        else:
            static_nm += servo.motor_quadratic_per_nm * motor_nm**2
    stillness = fade(abs(speed_rad_s / servo.stribeck_speed_rad_s), servo.stribeck_exponent)
    heading = speed_rad_s if abs(speed_rad_s) > AT_REST_RAD_S else motor_nm + external_nm
    return float((sliding_nm + stillness * static_nm) * (1 + servo.friction_bias * math.copysign(1.0, heading)))


@inline
def bearing_budget(bearing: Any, speed_rad_s: float) -> float:
    """The same for a passive joint, from its BEARING record."""
    return float(bearing.viscous_nm_s * abs(speed_rad_s) + bearing.coulomb_nm)


@inline
def drive(
    servo: Any, firmware: Any, state: Any,
    angle_rad: float, speed_rad_s: float, external_nm: float, load_kg_m2: float, step_s: float,
) -> tuple[float, float]:  # fmt: skip
    """One whole step: the torque on the joint, and friction's budget.

    The mechanism adds the armature to its own inertia, and spends the budget on bringing the joint's speed to
    `state.slip_rad_s`, at which the gears are still.
    """
    gears_rad_s = speed_rad_s - state.slip_rad_s
    motor_nm = motor_torque(servo, firmware, state, angle_rad, speed_rad_s, step_s)
    budget_nm = friction_budget(servo, gears_rad_s, motor_nm, external_nm)
    if servo.backlash_rad == 0:
        return motor_nm, budget_nm

    # Gears and load each go their own way, as far as the play lets them. They meet without a bounce.
    speed_per_nm = step_s / servo.armature_kg_m2
    gears_rad_s += motor_nm * speed_per_nm
    gears_rad_s -= clip(gears_rad_s, budget_nm * speed_per_nm)
    load_rad_s = speed_rad_s + external_nm * step_s / (load_kg_m2 + HORN_KG_M2)
    play_rad = clip(state.play_rad + (load_rad_s - gears_rad_s) * step_s, servo.backlash_rad / 2)
    slip_rad_s = (play_rad - state.play_rad) / step_s
    released_nm = servo.armature_kg_m2 * (slip_rad_s - state.slip_rad_s) / step_s
    state.play_rad, state.slip_rad_s = play_rad, slip_rad_s
    return motor_nm + released_nm, budget_nm

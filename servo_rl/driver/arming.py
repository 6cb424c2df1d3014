"""From a servo in an unknown state to one that is safe to power. Every refusal here is a SetupError."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from servo_rl.bench import Bench
from servo_rl.bench.mix_up import LEAST_JOINTS, mix_up, other_servos, under_table
from servo_rl.driver.bus import BusError, NoSuchRegister, PortLost
from servo_rl.driver.device import WRITE_ATTEMPTS
from servo_rl.driver.homing import offset_for
from servo_rl.driver.joint_servo import JointServo
from servo_rl.errors import SetupError
from servo_rl.safety.health import supply_problem
from servo_rl.safety.resting import check_falls
from servo_rl.servos.control import MODES, Control
from servo_rl.servos.models import GAIN_REGISTERS, MODELS, Gains
from servo_rl.servos.registers import Reg
from servo_rl.servos.tables import FINE_SPEED_PHASE_BIT, MULTI_TURN_PHASE_BIT

RANGE_TOLERANCE_RAD = math.radians(0.5)
SUNK_TOLERANCE_RAD = math.radians(3)  # for a load that sank while the watchdog was tested, and is best caught
PARKED_RAD = math.radians(12)  # how near to its rest pose an arm lies when it has been folded
FALL_S = 3.0  # how long a load that was left under torque may take to come to rest
STILL_S = 0.15
GOAL_SLACK_COUNTS = 2
LONGEST_DRIFT_RAD = math.radians(10)  # of a limp shaft, over three reads

# What an earlier owner may have changed, and we put back to the factory's value. On an STS, Lock comes first: it makes
# every later change last only until the power goes, which keeps another program's calibration.
_INHERITED = (
    Reg.LOCK,
    Reg.DRIVE_MODE,
    Reg.STARTUP_CONFIGURATION,
    Reg.SECONDARY_ID,
    Reg.HOMING_OFFSET,
    Reg.RESOLUTION_DIVIDER,
    Reg.TORQUE_CONTROL_ENABLE,
    Reg.PWM_SLOPE,
)
# The servo's own protections. An earlier owner may have tightened them, but they may not be higher than the factory's.
_PROTECTIONS = (
    Reg.TEMPERATURE_LIMIT,
    Reg.OVERLOAD_TORQUE,
    Reg.PROTECTION_TIME,
    Reg.PROTECTIVE_TORQUE,
    Reg.PROTECTION_CURRENT_TIME,
)
# What else shapes a move in position control. The simulator assumes the factory's values.
_SHAPING = (
    Reg.PROFILE_ACCELERATION,
    Reg.GOAL_TIME,
    Reg.FEEDFORWARD_1ST_GAIN,
    Reg.FEEDFORWARD_2ND_GAIN,
    Reg.CW_COMPLIANCE_MARGIN,
    Reg.CCW_COMPLIANCE_MARGIN,
    Reg.CW_COMPLIANCE_SLOPE,
    Reg.CCW_COMPLIANCE_SLOPE,
    Reg.PUNCH,
)


def check_bench(bench: Bench, control: Control) -> None:
    """The refusals that need no servo."""
    bench.check_control(control)
    if not all(joint.folds for joint in bench.joints):
        check_falls(bench)
    for joint in bench.joints:
        if joint.continuous and MODES[control].sets_angle:
            raise SetupError(
                f"{joint.name!r} is continuous, and position control cannot cross the encoder's rollover. "
                "Use pwm or current control, or give it a range_deg."
            )


def check_model(servo: JointServo) -> int:
    """Check the model number, writing nothing. Returns the firmware's version."""
    model, where = servo.model, f"id {servo.id} at {servo.bus.baud} baud"
    try:
        number = servo.read(Reg.MODEL_NUMBER)
    except PortLost:
        raise
    except BusError:
        raise SetupError(
            f"No {model.name} answers as {where}. Check its power supply and its cable; `servo-rl scan` finds a "
            "servo's model, id and baud rate."
        ) from None
    if number != model.number:
        names = [each.name for each in MODELS.values() if each.number == number]
        found = f"a {' or '.join(names)}" if names else f"another model (number {number})"
        raise SetupError(
            f"The bench says that {servo.joint.name!r} is a {model.name}, but {where} is {found}. Correct the "
            "bench's model or id; `servo-rl scan` shows what is connected."
        )
    return servo.read(Reg.FIRMWARE_VERSION)


def let_go(servo: JointServo) -> None:
    """An earlier run may have been killed with torque on, and settings can only change with it off."""
    if not servo.ensure(Reg.TORQUE_ENABLE, 0):
        return
    clock, before = servo.bus.clock, math.inf
    for _ in range(round(FALL_S / STILL_S)):
        count = servo.read(Reg.PRESENT_POSITION)
        if abs(count - before) <= 1:
            return
        before = count
        clock.advance(STILL_S)


def check_condition(servo: JointServo) -> float:
    """Returns the supply voltage."""
    joint, table = servo.joint, servo.model.registers
    supply_v = servo.measure(Reg.PRESENT_INPUT_VOLTAGE) * table[Reg.PRESENT_INPUT_VOLTAGE].unit
    if problem := supply_problem(joint, supply_v):
        raise SetupError(problem)
    if servo.alerted:
        raise SetupError(servo.alert_message())
    if Reg.TORQUE_LIMIT in table and servo.read(Reg.TORQUE_LIMIT) == 0:
        raise SetupError(servo.zeroed_limit_message())
    if (temp_c := servo.measure(Reg.PRESENT_TEMPERATURE)) >= joint.limits.max_temp_c:
        raise SetupError(
            f"The temperature of {joint.name!r} is {temp_c} °C, and max_temp_c is {joint.limits.max_temp_c:g}. "
            "Let it cool first."
        )
    return supply_v


def clear_inherited(servo: JointServo) -> list[str]:
    """Set the mode and undo earlier owners' settings. Returns each change that another program might miss."""
    table, modes, changes = servo.model.registers, servo.model.family.modes, []
    wanted = {reg: table[reg].default for reg in _INHERITED if reg in table}
    if servo.model.family.offset_wraps:
        joint = servo.joint
        span = (0, 0) if joint.continuous else joint.counts_at(*joint.armable_rad)
        wanted[Reg.HOMING_OFFSET] = offset_for(servo, *span)
    for reg, value in wanted.items():
        with suppress(NoSuchRegister):  # older firmware lacks some
            if (before := servo.ensure(reg, value)) != value and reg is not Reg.LOCK and reg not in servo.stored:
                changes.append(f"{reg.label} from {before} to {value}")
    protections = table[Reg.SHUTDOWN].default
    if (mask := servo.read(Reg.SHUTDOWN)) & protections != protections:
        servo.ensure(Reg.SHUTDOWN, mask | protections)
        changes.append(f"Shutdown from {mask} to {mask | protections}")
    for reg in _PROTECTIONS:
        if reg in table and servo.read(reg) > table[reg].default:
            changes.append(f"{reg.label} from {servo.ensure(reg, table[reg].default)} to {table[reg].default}")
    if Reg.PHASE in table:  # its other bits suit the motor's wiring
        phase = servo.read(Reg.PHASE) & ~MULTI_TURN_PHASE_BIT | FINE_SPEED_PHASE_BIT
        if (before := servo.ensure(Reg.PHASE, phase)) != phase:
            changes.append(f"Phase from {before} to {phase}")
    if modes:
        multi_turn_mode = servo.model.family.multi_turn_mode if servo.multi_turn else None
        servo.ensure(Reg.OPERATING_MODE, multi_turn_mode or modes[servo.mode.name])
    find_shift(servo)
    return changes


def find_shift(servo: JointServo) -> None:
    """Learn how an armed servo reports its angle and takes its goals. It only reads."""
    if servo.model.family.offset_wraps:
        servo.shift = -servo.read(Reg.HOMING_OFFSET)
        servo.shift_turns(servo.model.counts // 2)
    if not servo.joint.continuous:
        servo.goal_range = servo.goal_limits(present_angle(servo))


def present_angle(servo: JointServo) -> float:
    count = servo.measure(Reg.PRESENT_POSITION)
    if servo.multi_turn:
        servo.shift_turns(count)
    return servo.angle_near(count, servo.joint.middle_rad)


def check_pose(bench: Bench, servos: Sequence[JointServo]) -> None:
    """Refuse an arm whose encoders do not fit the bench, which the shield would steer blind."""
    pose_rad, joints = np.array([present_angle(servo) for servo in servos]), bench.joints
    if len(joints) >= LEAST_JOINTS and all(joint.folds for joint in joints):
        low_rad, high_rad = np.transpose([joint.armable_rad for joint in joints])
        outside = [repr(joints[at].name) for at in np.flatnonzero((pose_rad < low_rad) | (pose_rad > high_rad))]
        strange = f"{', '.join(outside)} are all outside their ranges" if len(outside) > 1 else None
        offsets = [servo.stored.get(Reg.HOMING_OFFSET, 0) for servo in servos]
        fault = mix_up(bench, pose_rad, bench.resting_rad, PARKED_RAD) or other_servos(bench, offsets, pose_rad)
        if fault := fault or strange or under_table(bench, pose_rad):
            raise SetupError(
                f"The arm does not fit its bench file: {fault}. Its torque is off: fold it into its rest pose by hand. "
                "If it is folded, check that the file is this arm's and its table_m right, or calibrate again."
            )
    for servo in servos:
        angle_within_range(servo)


def angle_within_range(servo: JointServo, tolerance_rad: float = RANGE_TOLERANCE_RAD) -> float:
    joint, angle_rad = servo.joint, present_angle(servo)
    low_rad, high_rad = joint.armable_rad
    if not min(low_rad, joint.low_rad - tolerance_rad) <= angle_rad <= max(high_rad, joint.high_rad + tolerance_rad):
        raise SetupError(
            f"{joint.name!r} is at {math.degrees(angle_rad):.1f}°, outside its range of {joint.range_text}. "
            "Its torque is off: move it into the range by hand. If it is already there, run `servo-rl calibrate`."
        )
    return angle_rad


def write_limits(servo: JointServo, profile_speed_rad_s: float, max_current_a: float) -> None:
    """Limits, caps and gains, then the watchdog. They follow the mode, because a change of mode resets them."""
    table, joint = servo.model.registers, servo.joint
    settings: dict[Reg, int] = {}
    if not joint.continuous and _needs_position_limits(servo):
        settings[Reg.MIN_POSITION_LIMIT], settings[Reg.MAX_POSITION_LIMIT] = servo.goal_range
    if Reg.PWM_LIMIT in table:
        settings[Reg.PWM_LIMIT] = cap = servo.counts_of(Reg.PWM_LIMIT, joint.limits.max_effort)
        settings[Reg.GOAL_PWM] = cap if servo.mode.sets_angle else 0
    else:  # a restart copies the first to the second, so one count between them gives a brown-out away
        settings[Reg.MAX_TORQUE] = cap = servo.counts_of(Reg.MAX_TORQUE, joint.limits.max_effort)
        settings[Reg.TORQUE_LIMIT] = cap - 1
    if servo.mode.sets_current:
        settings[Reg.CURRENT_LIMIT] = _positive(servo, Reg.CURRENT_LIMIT, max_current_a)
        settings[Reg.GOAL_CURRENT] = 0
    if servo.mode.sets_angle:
        settings |= _gain_settings(servo, joint.gains)
        settings |= _profile(servo, profile_speed_rad_s)
    if servo.model.family.has_watchdog:
        settings[Reg.BUS_WATCHDOG] = servo.counts_of(Reg.BUS_WATCHDOG, servo.mode.watchdog_s)
        _clear_watchdog(servo)
    for reg, value in settings.items():
        servo.ensure(reg, value)
    servo.settings = settings | {Reg.TORQUE_ENABLE: 1}


def change_profile_speed(servo: JointServo, speed_rad_s: float) -> None:
    """With torque on, when Velocity Limit cannot be raised."""
    speed = _positive(servo, Reg.PROFILE_VELOCITY, speed_rad_s)
    if speed > servo.settings[Reg.PROFILE_VELOCITY] and Reg.VELOCITY_LIMIT in servo.model.registers:
        speed = min(speed, servo.read(Reg.VELOCITY_LIMIT))
    if speed != servo.settings[Reg.PROFILE_VELOCITY]:
        servo.ensure(Reg.PROFILE_VELOCITY, speed)
        servo.settings[Reg.PROFILE_VELOCITY] = speed


def change_gains(servo: JointServo, gains: Gains) -> None:
    """With torque on or off. A loop is never left stiff and undamped in between."""
    settings = _gain_settings(servo, gains)
    for reg in reversed(settings) if gains.p > servo.joint.gains.p else settings:
        servo.ensure(reg, settings[reg])
    servo.settings |= settings


def confirm_goal(servo: JointServo, angle_rad: float) -> None:
    """Before torque goes on, the goal must be `angle_rad`, or follow the limp shaft as in some firmware."""
    goal = servo.model.registers[Reg.GOAL_POSITION].decode(servo.goal(angle_rad, 0.0)[1])
    for _ in range(WRITE_ATTEMPTS + 1):
        if servo.read(Reg.GOAL_POSITION) == goal:
            return
        before, found, after = map(servo.read, (Reg.PRESENT_POSITION, Reg.GOAL_POSITION, Reg.PRESENT_POSITION))
        # A garbage reading must not stretch the span in which the shaft is taken to have been.
        if abs(after - before) * servo.model.rad_per_count < LONGEST_DRIFT_RAD and (
            min(before, after) - GOAL_SLACK_COUNTS <= found <= max(before, after) + GOAL_SLACK_COUNTS
        ):
            return
        servo.write(Reg.GOAL_POSITION, goal)
    raise servo.ignored_write(Reg.GOAL_POSITION, goal, found)


def _needs_position_limits(servo: JointServo) -> bool:
    """An arm's stored limits are its stops, and are left in place so that not even a crash can lose them."""
    stored, (low, high) = servo.stored, servo.goal_range
    if servo.model.family.multi_turn_mode is not None:
        return not servo.joint.crosses_rollover  # no mode that can cross it heeds them
    if not stored or not servo.joint.folds or servo.read(Reg.HOMING_OFFSET) != stored[Reg.HOMING_OFFSET]:
        return True
    return low < stored[Reg.MIN_POSITION_LIMIT] or high > stored[Reg.MAX_POSITION_LIMIT]


def _gain_settings(servo: JointServo, gains: Gains) -> dict[Reg, int]:
    """With no I gain: the shield grants that one."""
    pairs = zip(GAIN_REGISTERS, gains._replace(i=0), strict=True)
    return {reg: gain for reg, gain in pairs if reg in servo.model.registers}


def _profile(servo: JointServo, speed_rad_s: float) -> dict[Reg, int]:
    """Each cap comes before the value that it caps."""
    table, speed = servo.model.registers, _positive(servo, Reg.PROFILE_VELOCITY, speed_rad_s)
    settings = {reg: table[reg].default for reg in _SHAPING if reg in table}
    if Reg.MAX_ACCELERATION in table:
        highest = servo.counts_of(Reg.MAX_ACCELERATION, servo.model.profile_acceleration_rad_s2)
        settings = {Reg.MAX_ACCELERATION: highest} | settings | {Reg.PROFILE_ACCELERATION: highest}
    if Reg.VELOCITY_LIMIT in table:  # some firmware refuses a faster profile
        speed = min(speed, table[Reg.VELOCITY_LIMIT].default)
        if servo.read(Reg.VELOCITY_LIMIT) < speed:
            settings[Reg.VELOCITY_LIMIT] = table[Reg.VELOCITY_LIMIT].default
    return settings | {Reg.PROFILE_VELOCITY: speed}


def _clear_watchdog(servo: JointServo) -> None:
    """A tripped one refuses every goal."""
    try:
        servo.ensure(Reg.BUS_WATCHDOG, 0)
    except NoSuchRegister:
        raise SetupError(
            f"The firmware of {servo.joint.name!r} has no bus watchdog. Update it to 38 or later."
        ) from None


def _positive(servo: JointServo, reg: Reg, value: float) -> int:
    """Never 0, which for a speed means no limit."""
    _, highest = servo.model.registers[reg].limits or (0, 0)
    return min(max(servo.counts_of(reg, value), 1), highest)

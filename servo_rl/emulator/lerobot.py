"""An emulated arm of Feetech servos, as LeRobot leaves a real one."""

from collections.abc import Sequence

from servo_rl.bench import Bench, Joint
from servo_rl.bench.lerobot import FEETECH_GAINS, HOMED_COUNT, LeRobotJoint
from servo_rl.emulator.firmware import Firmware
from servo_rl.mechanism.robots import find_robot
from servo_rl.servos.models import GAIN_REGISTERS
from servo_rl.servos.registers import Reg
from servo_rl.servos.tables import STS_SERIES

UNSWEPT = "wrist_roll"  # it is given the whole turn
_EVERY_SERVO = dict(zip(GAIN_REGISTERS, FEETECH_GAINS, strict=True)) | {
    Reg.RETURN_DELAY_TIME: 0,
    Reg.MAX_ACCELERATION: 254,
    Reg.PROFILE_ACCELERATION: 254,
    Reg.LOCK: 0,  # its way of turning torque off, so whatever is written next is stored for good
}
_GRIPPER = {Reg.MAX_TORQUE: 500, Reg.PROTECTION_CURRENT: 250, Reg.OVERLOAD_TORQUE: 25}


def lerobot_calibration(bench: Bench) -> dict[str, LeRobotJoint]:
    """The file from which `calibrate` would find this bench's zeros. Empty unless it is a robot that LeRobot has."""
    if not bench.robot or any(joint.model.family is not STS_SERIES for joint in bench.joints):
        return {}
    robot = find_robot(bench.robot)
    limits_rad = {joint.name: joint.limits for joint in robot.description.joints}
    return {
        name: _entry(joint, name, limits_rad[name] if name in robot.grippers else None)
        for name, joint in zip(bench.mechanism.names, bench.joints, strict=False)
    }


def _entry(joint: Joint, name: str, gripper_rad: tuple[float, float] | None) -> LeRobotJoint:
    counts, rad_per_count = joint.model.counts, joint.model.rad_per_count
    # An arm joint's zero is taken for the middle of its range, and a gripper's range to start from closed.
    half_rad = max(-joint.low_rad, joint.high_rad, abs(joint.rest_rad or 0.0))
    low_rad, high_rad = gripper_rad or (-half_rad, half_rad)
    middle = joint.zero + round(joint.direction * (low_rad + high_rad) / 2 / rad_per_count)
    offset = min(middle % counts - HOMED_COUNT, HOMED_COUNT)
    half = min(round((high_rad - low_rad) / 2 / rad_per_count), HOMED_COUNT)
    low, high = (0, counts - 1) if name == UNSWEPT else (HOMED_COUNT - half, HOMED_COUNT + half)
    reverse = int(joint.direction < 0)
    return LeRobotJoint(id=joint.id, drive_mode=reverse, homing_offset=offset, range_min=low, range_max=high)


def leave_as_lerobot(bench: Bench, servos: Sequence[Firmware]) -> None:
    for (name, entry), servo in zip(lerobot_calibration(bench).items(), servos, strict=False):
        stored = {
            Reg.HOMING_OFFSET: entry.homing_offset,
            Reg.MIN_POSITION_LIMIT: entry.range_min,
            Reg.MAX_POSITION_LIMIT: entry.range_max,
        }
        is_gripper = name in find_robot(str(bench.robot)).grippers
        for reg, value in (stored | _EVERY_SERVO | (_GRIPPER if is_gripper else {})).items():
            servo.set(reg, value)
        servo.set(Reg.TORQUE_LIMIT, servo[Reg.MAX_TORQUE])
        servo.hold_here()

"""Between the counts that a servo reports and its encoder's own, and the calibration that it may hold for others."""

import math

from servo_rl.driver.device import Device
from servo_rl.servos.registers import Reg
from servo_rl.servos.tables import LARGEST_JOINT_OFFSET, REVERSE_BIT

# In the order in which they are put back. On a Dynamixel the mode decides whether the offset counts.
_CALIBRATION = (Reg.OPERATING_MODE, Reg.DRIVE_MODE, Reg.HOMING_OFFSET, Reg.MIN_POSITION_LIMIT, Reg.MAX_POSITION_LIMIT)


def reporting(servo: Device) -> tuple[int, int]:
    """The sign and the shift with which it now reports: sign · own count + shift, give or take whole turns."""
    table, family = servo.model.registers, servo.model.family
    sign = -1 if Reg.DRIVE_MODE in table and servo.read(Reg.DRIVE_MODE) & REVERSE_BIT else 1
    if not family.spans_rollover:
        return sign, 0
    offset = servo.read(Reg.HOMING_OFFSET)
    if family.offset_wraps:
        return sign, -offset
    ignored = abs(offset) > LARGEST_JOINT_OFFSET and servo.read(Reg.OPERATING_MODE) == family.modes["position"]
    return sign, 0 if ignored else offset


def hides_encoder(servo: Device) -> bool:
    """Whether it is set up in some way that `reporting` cannot undo."""
    table, family = servo.model.registers, servo.model.family
    others = [Reg.RESOLUTION_DIVIDER, *[Reg.HOMING_OFFSET] * (not family.spans_rollover)]
    others += [Reg.OPERATING_MODE] * family.offset_wraps
    return any(servo.read(reg) != table[reg].default for reg in others if reg in table)


def held_offset(servo: Device) -> int:
    return servo.read(Reg.HOMING_OFFSET) if Reg.HOMING_OFFSET in servo.model.registers else 0


def offset_for(servo: Device, low: float, high: float) -> int:
    """An offset that keeps the rollover away from these own counts: the one that the servo holds, if that does.

    It counts turns from what it reports, so an offset is best not changed.
    """
    counts, held = servo.model.counts, held_offset(servo)
    if (low - held) % counts + high - low <= counts - 1:
        return held
    _, largest = servo.model.registers[Reg.HOMING_OFFSET].limits or (0, 0)
    centring = round(math.remainder((low + high - counts + 1) / 2, counts))
    return min(max(centring, -largest), largest)


def stored_calibration(servo: Device) -> dict[Reg, int]:
    """What another program has stored in the servo, or nothing if its offset and limits are the factory's."""
    table = servo.model.registers
    if not servo.model.family.spans_rollover:
        return {}
    stored = {reg: servo.read(reg) for reg in _CALIBRATION if reg in table}
    if all(stored[reg] == table[reg].default for reg in _CALIBRATION[2:]):
        return {}
    if servo.model.family.offset_wraps:  # in another mode, a speed that is left behind would turn it
        del stored[Reg.OPERATING_MODE]
    return stored


def put_back(servo: Device, stored: dict[Reg, int]) -> None:
    """With torque off."""
    if stored and servo.model.family.has_watchdog:  # with an offset, a trip has been seen to set a servo turning
        servo.ensure(Reg.BUS_WATCHDOG, 0)
    for reg, value in stored.items():
        servo.ensure(reg, value)

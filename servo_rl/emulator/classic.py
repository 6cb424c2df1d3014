"""The firmware of the families with no watchdog: AX, MX with Protocol 1.0, XL-320 and Feetech STS.

On all of them a write to the goal switches torque on.
"""

import math

from servo_rl.emulator.firmware import Firmware, Instruction, Refusal, Refused
from servo_rl.servos.registers import Fault, Reg
from servo_rl.servos.tables import FINE_SPEED_PHASE_BIT, MULTI_TURN_PHASE_BIT, REVERSE_BIT
from servo_rl.sim.actuator import OFF, PWM

FULL_WHEEL_OUTPUT = 1023
XL_320_WHEEL_MODE = 1
STS_VELOCITY_MODE, STS_PWM_MODE = 1, 2
STS_CENTRE_HERE = 128  # written to Torque Enable
STS_REVERSE_DUTY = 0x400
STS_COARSE_SPEED = 50


class AxSeries(Firmware):
    """The AX series, which the other families here extend."""

    def _count(self) -> int:
        """The encoder's count within the turn that is centred on its travel."""
        turn = round(math.tau / self.model.rad_per_count)
        below = (turn - self.model.counts) // 2
        return (self._sign * self._encoder_count() + self._offset() + below) % turn - below

    def _offset(self) -> int:
        return 0

    def _position(self) -> int:
        return min(max(self._count(), 0), self.model.counts - 1)  # a 300° sensor is blind for the rest of the turn

    def _boot(self) -> None:
        self._store(Reg.TORQUE_LIMIT, self[Reg.MAX_TORQUE])
        self.hold_here()

    def _accept(self, reg: Reg, value: int) -> int:
        super()._accept(reg, value)
        if self._values.get(Reg.LOCK) and (reg in self._saved or reg is Reg.LOCK):
            raise Refused(Refusal.ACCESS)
        if reg is Reg.GOAL_POSITION and not self[Reg.MIN_POSITION_LIMIT] <= value <= self[Reg.MAX_POSITION_LIMIT]:
            raise Refused(Refusal.LIMIT)
        return value

    def _written(self, reg: Reg, value: int) -> None:
        if reg is Reg.GOAL_POSITION:
            self._store(Reg.TORQUE_ENABLE, 1)
        elif reg is Reg.TORQUE_LIMIT and value:
            self._alerts = 0  # rewriting the limit undoes a shutdown

    def _shut_down(self, fault: Fault) -> None:
        self._store(Reg.TORQUE_LIMIT, 0)

    def _effort_cap(self) -> float:
        return self._si(Reg.TORQUE_LIMIT)

    def _wheel_duty(self) -> float | None:
        """None in position mode."""
        wheel = self[Reg.MIN_POSITION_LIMIT] == self[Reg.MAX_POSITION_LIMIT] == 0
        return self[Reg.PROFILE_VELOCITY] / FULL_WHEEL_OUTPUT if wheel else None

    def _gains(self) -> list[float]:
        p, i, d = super()._gains()
        if slope := self._table.get(Reg.CW_COMPLIANCE_SLOPE):
            p *= slope.default / max(self[Reg.CW_COMPLIANCE_SLOPE], 2)
        return [p, i, d]

    def _drive(self) -> None:
        if not self.torque_on or not self._effort_cap():
            self.shaft.drive(OFF, 0.0, 0.0)
        elif (duty := self._wheel_duty()) is not None:
            self.shaft.drive(PWM, self._sign * self.encoder.direction * duty, self._effort_cap())
        else:
            goal_count = self._encoder_count() + self._sign * (self._goal() - self._count())
            dead_counts = min(self._surplus(Reg.CW_COMPLIANCE_MARGIN), self._surplus(Reg.CCW_COMPLIANCE_MARGIN))
            self.shaft.shape(dead_counts * self.model.rad_per_count, self._surplus(Reg.PUNCH))
            self._steer(goal_count, self._effort_cap(), *self._profile())

    def _goal(self) -> int:
        return self[Reg.GOAL_POSITION]

    def _profile(self) -> tuple[float, float]:
        return abs(self._si(Reg.PROFILE_VELOCITY)), self._si(Reg.PROFILE_ACCELERATION)

    def _surplus(self, reg: Reg) -> float:
        """Over the factory's setting, whose effect a fitted motor already holds."""
        register = self._table.get(reg)
        return max(self[reg] - register.default, 0) * register.unit if register else 0.0


class MxSeries(AxSeries):
    """The MX series with Protocol 1.0."""

    instructions = AxSeries.instructions | {Instruction.REBOOT, Instruction.BULK_READ}

    def _written(self, reg: Reg, value: int) -> None:
        super()._written(reg, value)
        self._sign = -1 if self._values.get(Reg.DRIVE_MODE, 0) & REVERSE_BIT else 1

    def _offset(self) -> int:
        multi_turn = self[Reg.MIN_POSITION_LIMIT] == self[Reg.MAX_POSITION_LIMIT] == self.model.counts - 1
        return self[Reg.HOMING_OFFSET] if multi_turn else 0


class Xl320(AxSeries):
    """The XL-320, which is an AX that speaks Protocol 2.0."""

    instructions = AxSeries.instructions | {Instruction.REBOOT}

    def _wheel_duty(self) -> float | None:
        wheel = self[Reg.OPERATING_MODE] == XL_320_WHEEL_MODE
        return self[Reg.PROFILE_VELOCITY] / FULL_WHEEL_OUTPUT if wheel else None


class StsSeries(AxSeries):
    """It never refuses a write: it clamps the value, so a packet meant for another family lands in its EEPROM."""

    instructions = AxSeries.instructions | {Instruction.SYNC_READ}
    _relaxed_s = 0.0  # when its output was last below the overload threshold

    def tick(self, now_s: float) -> None:
        super().tick(now_s)
        if abs(self.shaft.duty) <= self._si(Reg.OVERLOAD_TORQUE):
            self._relaxed_s = now_s
        elif now_s - self._relaxed_s > self._si(Reg.PROTECTION_TIME):
            self.alert(Fault.OVERLOAD)

    @property
    def reply_level(self) -> int:
        return self[Reg.STATUS_RETURN_LEVEL] + 1

    def error_byte(self, refusal: Refusal | None) -> int:
        return self._alerts

    def _offset(self) -> int:
        return -self[Reg.HOMING_OFFSET]

    def _count(self) -> int:
        if self[Reg.PHASE] & MULTI_TURN_PHASE_BIT:
            return self._encoder_count() + self._offset()
        return super()._count()

    def _position(self) -> int:
        return int(math.fmod(self._count() // self[Reg.RESOLUTION_DIVIDER], 1 << 15))

    def _goal(self) -> int:
        return self[Reg.GOAL_POSITION] * self[Reg.RESOLUTION_DIVIDER]

    def _profile(self) -> tuple[float, float]:
        speed_rad_s, acceleration_rad_s2 = super()._profile()
        caps_rad_s2 = [cap for cap in (acceleration_rad_s2, self._si(Reg.MAX_ACCELERATION)) if cap]
        speed_scale = 1 if self[Reg.PHASE] & FINE_SPEED_PHASE_BIT else STS_COARSE_SPEED
        return speed_scale * speed_rad_s, min(caps_rad_s2, default=0.0)

    def _split(self, address: int, data: bytes) -> dict[Reg, int]:
        end = address + len(data)
        memory = self._memory[:address] + data + self._memory[end:]
        return {
            reg: register.decode(memory[register.address : register.end])
            for reg, register in self._table.items()
            if register.address < end and address < register.end and register.writable
        }

    def _accept(self, reg: Reg, value: int) -> int:
        low, high = self._table[reg].limits or (value, value)
        if reg is Reg.GOAL_POSITION and self[Reg.MAX_POSITION_LIMIT]:
            low, high = self[Reg.MIN_POSITION_LIMIT], self[Reg.MAX_POSITION_LIMIT]
        return min(max(value, low), high)

    def _persists(self) -> bool:
        return not self[Reg.LOCK]

    def _written(self, reg: Reg, value: int) -> None:
        super()._written(reg, value)
        if reg is Reg.TORQUE_ENABLE and value == STS_CENTRE_HERE:
            middle = self.model.counts // 2
            offset = self._encoder_count() % self.model.counts - middle
            self.set(Reg.HOMING_OFFSET, max(offset, 1 - middle))
            self.eeprom_writes += 1
            self._store(Reg.TORQUE_ENABLE, 0)

    def _shut_down(self, fault: Fault) -> None:
        if fault is not Fault.OVERLOAD:
            self._store(Reg.TORQUE_ENABLE, 0)

    def _effort_cap(self) -> float:
        overloaded = self._alerts & self[Reg.SHUTDOWN] & self._family.fault_bits[Fault.OVERLOAD]
        return min(super()._effort_cap(), self._si(Reg.PROTECTIVE_TORQUE) if overloaded else 1.0)

    def _wheel_duty(self) -> float | None:
        if self[Reg.OPERATING_MODE] == STS_VELOCITY_MODE:
            return self._si(Reg.PROFILE_VELOCITY) * self.model.actuator.kt_nm_a / self.model.nominal_v
        if self[Reg.OPERATING_MODE] == STS_PWM_MODE:
            reverse, size = divmod(self[Reg.GOAL_TIME], STS_REVERSE_DUTY)
            return (-size if reverse else size) * self._table[Reg.GOAL_TIME].unit
        return None

"""The X series' firmware. Where the manual is silent, it takes the more dangerous reading."""

import math

from servo_rl.emulator.firmware import BOOT_S, MOVING_RAD_S, Firmware, Instruction, Refusal, Refused
from servo_rl.servos.models import GAIN_REGISTERS
from servo_rl.servos.registers import Fault, Reg
from servo_rl.servos.tables import LARGEST_JOINT_OFFSET, REVERSE_BIT, WATCHDOG_TRIPPED
from servo_rl.sim.actuator import CURRENT, OFF, PWM

CURRENT_MODE, VELOCITY_MODE, POSITION_MODE, EXTENDED_MODE, CURRENT_POSITION_MODE, PWM_MODE = 0, 1, 3, 4, 5, 16
TIME_BASED_PROFILE, TORQUE_ON_BY_GOAL = 0x04, 0x08  # Drive Mode
TORQUE_ON_AT_BOOT = 0x01  # Startup Configuration
FAR_S = 1e6  # velocity mode is a profile towards where the shaft would be after this long

_LIMIT_OF = {Reg.GOAL_PWM: Reg.PWM_LIMIT, Reg.GOAL_CURRENT: Reg.CURRENT_LIMIT, Reg.GOAL_VELOCITY: Reg.VELOCITY_LIMIT}
_GOALS = frozenset({*_LIMIT_OF, Reg.GOAL_POSITION})
_RESET_BY_MODE = (
    *GAIN_REGISTERS,
    Reg.VELOCITY_P_GAIN,
    Reg.VELOCITY_I_GAIN,
    Reg.PROFILE_VELOCITY,
    Reg.PROFILE_ACCELERATION,
)
_COMMAND_OF = {PWM_MODE: Reg.GOAL_PWM, CURRENT_MODE: Reg.GOAL_CURRENT, VELOCITY_MODE: Reg.GOAL_VELOCITY}


class XSeries(Firmware):
    """The X series, and the MX series with Protocol 2.0."""

    instructions = frozenset(Instruction)
    keeps_old_goal = True  # at torque-on; reports differ on whether it takes the present position instead
    _backup: dict[Reg, int] | None = None

    def hold_here(self) -> None:
        super().hold_here()
        if command := _COMMAND_OF.get(self[Reg.OPERATING_MODE]):
            self._store(command, 0)

    def feed_watchdog(self) -> None:
        period_s = self._si(Reg.BUS_WATCHDOG)
        self.deadline_s = self.now_s + period_s if period_s > 0 and self.torque_on else math.inf

    def trip_watchdog(self) -> None:
        """Motion stops and torque stays on. The old goal comes back when the host clears the trip."""
        self._store(Reg.BUS_WATCHDOG, WATCHDOG_TRIPPED)
        self._tripped_count = self._encoder_count()
        self.deadline_s = math.inf
        self.refresh()
        self.shaft.abandon_profile()

    def sense(self) -> dict[Reg, float]:
        angle_rad, speed_rad_s = self.shaft.trajectory
        sign = self._sign * self.encoder.direction
        return super().sense() | {
            Reg.REALTIME_TICK: int((self.now_s - self.awake_s) * 1000) % 32768,
            Reg.POSITION_TRAJECTORY: self._sign * self.encoder.count(angle_rad) + self._origin,
            Reg.VELOCITY_TRAJECTORY: sign * speed_rad_s / self._table[Reg.VELOCITY_TRAJECTORY].unit,
        }

    def execute(self, instruction: Instruction, parameters: bytes) -> bytes:
        if instruction == Instruction.CLEAR:
            if parameters != b"\x01DXL\x22" or abs(self.shaft.speed_rad_s) > MOVING_RAD_S:
                raise Refused(Refusal.FAILED)
            self._fold()
        elif instruction == Instruction.BACKUP:
            self._back_up(parameters)
        else:
            return super().execute(instruction, parameters)
        self.refresh()
        return b""

    def _back_up(self, parameters: bytes) -> None:
        if parameters == b"\x01CTRL" and not self.torque_on:
            self._backup = self._saved.copy()
        elif parameters == b"\x02CTRL" and not self.torque_on and self._backup:
            self._saved = self._backup.copy()
            self.restart(BOOT_S)
        else:
            raise Refused(Refusal.FAILED)
        self.eeprom_writes += 1

    def _position(self) -> int:
        return self._sign * self._encoder_count() + self._origin

    def _fold(self) -> None:
        """Drop the count of whole turns, and apply the direction and the offset."""
        offset, counts = self[Reg.HOMING_OFFSET], self.model.counts
        if self[Reg.OPERATING_MODE] == POSITION_MODE and abs(offset) > LARGEST_JOINT_OFFSET:
            offset = 0
        self._sign = -1 if self[Reg.DRIVE_MODE] & REVERSE_BIT else 1
        self._origin = offset - self._sign * self._encoder_count() // counts * counts

    def _boot(self) -> None:
        self.deadline_s = math.inf
        self._is_shut_down, self._tripped_count, self._move_rad = False, 0, 0.0
        self._fold()
        self._open_caps()
        super().hold_here()
        self._store(Reg.TORQUE_ENABLE, self._values.get(Reg.STARTUP_CONFIGURATION, 0) & TORQUE_ON_AT_BOOT)

    def _open_caps(self) -> None:
        """In PWM or current mode, these goals mean full output as soon as torque goes on."""
        for goal in (Reg.GOAL_PWM, Reg.GOAL_CURRENT):
            if goal in self._table:
                self._store(goal, self[_LIMIT_OF[goal]])

    def _accept(self, reg: Reg, value: int) -> int:
        super()._accept(reg, value)
        if self[Reg.BUS_WATCHDOG] == WATCHDOG_TRIPPED and (reg in _GOALS or (reg is Reg.BUS_WATCHDOG and value)):
            raise Refused(Refusal.RANGE)
        if reg in _LIMIT_OF and abs(value) > self[_LIMIT_OF[reg]]:
            raise Refused(Refusal.LIMIT)
        limited = reg is Reg.GOAL_POSITION and self[Reg.OPERATING_MODE] == POSITION_MODE
        if limited and not self[Reg.MIN_POSITION_LIMIT] <= value <= self[Reg.MAX_POSITION_LIMIT]:
            raise Refused(Refusal.LIMIT)
        if reg is Reg.OPERATING_MODE:
            with_current = (CURRENT_MODE, CURRENT_POSITION_MODE) if Reg.GOAL_CURRENT in self._table else ()
            if value not in (VELOCITY_MODE, POSITION_MODE, EXTENDED_MODE, PWM_MODE, *with_current):
                raise Refused(Refusal.RANGE)
        return value

    def _written(self, reg: Reg, value: int) -> None:
        if reg in _GOALS:
            self._move_rad = abs(self[Reg.GOAL_POSITION] - self._position()) * self.model.rad_per_count
            if self[Reg.DRIVE_MODE] & TORQUE_ON_BY_GOAL and not self._is_shut_down:
                self._store(Reg.TORQUE_ENABLE, 1)
        elif reg is Reg.TORQUE_ENABLE and value:
            self._enable()
        elif reg is Reg.OPERATING_MODE:
            for each in _RESET_BY_MODE:
                self._store(each, self._table[each].default)
            self._open_caps()
            if value == POSITION_MODE:
                self._fold()
        elif reg in (Reg.DRIVE_MODE, Reg.HOMING_OFFSET):
            self._fold()

    def _enable(self) -> None:
        if self._is_shut_down:
            self._store(Reg.TORQUE_ENABLE, 0)
            return
        if self[Reg.OPERATING_MODE] == POSITION_MODE:
            self._fold()
        if not self.keeps_old_goal:
            self.hold_here()

    def _shut_down(self, fault: Fault) -> None:
        self._is_shut_down = True
        self._store(Reg.TORQUE_ENABLE, 0)

    def _drive(self) -> None:
        mode, tripped = self[Reg.OPERATING_MODE], self[Reg.BUS_WATCHDOG] == WATCHDOG_TRIPPED
        # A fitted motor already holds the effect of the factory's slope.
        slow = Reg.PWM_SLOPE in self._table and self[Reg.PWM_SLOPE] < self._table[Reg.PWM_SLOPE].default
        self.shaft.limit_slope(self._si(Reg.PWM_SLOPE) if slow else 0.0)
        effort_cap = min(abs(self._si(Reg.GOAL_PWM)), self._si(Reg.PWM_LIMIT))
        if not self.torque_on:
            self.deadline_s = math.inf
            self.shaft.drive(OFF, 0.0, 0.0)
        elif mode in (PWM_MODE, CURRENT_MODE):
            stopped = tripped and "weak-watchdog" not in self.faults
            setpoint = 0.0 if stopped else self._sign * self.encoder.direction * self._si(_COMMAND_OF[mode])
            self.shaft.drive(PWM if mode == PWM_MODE else CURRENT, setpoint, effort_cap)
        elif tripped:
            self._steer(self._tripped_count, effort_cap, 0.0, 0.0)
        elif mode == VELOCITY_MODE:
            speed_rad_s = self._sign * self._si(Reg.GOAL_VELOCITY)
            far_count = self._encoder_count() + speed_rad_s * FAR_S / self.model.rad_per_count
            self._steer(far_count, effort_cap, abs(speed_rad_s), 0.0)
        else:
            self._steer(self._sign * (self[Reg.GOAL_POSITION] - self._origin), effort_cap, *self._profile())

    def _profile(self) -> tuple[float, float]:
        if not self[Reg.DRIVE_MODE] & TIME_BASED_PROFILE:
            speed_rad_s = self._si(Reg.PROFILE_VELOCITY)
            return speed_rad_s, self._si(Reg.PROFILE_ACCELERATION) if speed_rad_s else 0.0
        duration_s = self[Reg.PROFILE_VELOCITY] / 1000
        return self._move_rad / duration_s if duration_s else 0.0, 0.0

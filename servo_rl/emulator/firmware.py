"""What every emulated servo does: hold a control table, watch its supply and temperature, and drive its shaft."""

import math
from abc import ABC, abstractmethod
from enum import Enum, IntEnum, auto

from servo_rl.emulator.encoder import Encoder
from servo_rl.emulator.garbage import Garbage
from servo_rl.emulator.shafts import Shaft
from servo_rl.servos.models import GAIN_REGISTERS, ServoModel
from servo_rl.servos.registers import Fault, Reg
from servo_rl.servos.tables import ALERT_BIT
from servo_rl.sim.actuator import POSITION, PWM

BOOT_S = 0.2  # makers do not state it
RESET_SHARE = 0.8  # of the lowest rated voltage: below it, the processor resets
MOVING_RAD_S = 0.05


class Instruction(IntEnum):
    """The instruction codes of both protocols."""

    PING, READ, WRITE, REG_WRITE, ACTION, FACTORY_RESET = range(1, 7)
    REBOOT, CLEAR, BACKUP = 0x08, 0x10, 0x20
    SYNC_READ, SYNC_WRITE, FAST_SYNC_READ = 0x82, 0x83, 0x8A
    BULK_READ, BULK_WRITE, FAST_BULK_READ = 0x92, 0x93, 0x9A


class Refusal(Enum):
    """Numbered as in Protocol 2.0."""

    FAILED = auto()
    INSTRUCTION = auto()
    CHECKSUM = auto()
    RANGE = auto()
    LENGTH = auto()
    LIMIT = auto()
    ACCESS = auto()


_PROTOCOL_1_BITS = {None: 0, Refusal.LIMIT: 0x02, Refusal.CHECKSUM: 0x10, Refusal.INSTRUCTION: 0x40}
_PROTOCOL_1_RANGE_BIT = 0x08


class Refused(Exception):
    """A servo refuses an instruction, and says why in its reply."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class Firmware(ABC):
    """`servo[Reg.ID]` is a register as last written or sensed, and `set` changes one behind the host's back.

    Args:
        model: The servo's model.
        shaft: What it drives.
        encoder: How it sees the shaft.
    """

    instructions = frozenset({*(each for each in Instruction if each < Instruction.REBOOT), Instruction.SYNC_WRITE})

    def __init__(self, model: ServoModel, shaft: Shaft, encoder: Encoder) -> None:
        self.model, self.shaft, self.encoder = model, shaft, encoder
        self.faults: dict[str, float] = {}  # the lasting ones in force, with their values
        self.garbage = Garbage(model, encoder.zero)
        self.reads_gaps = model.family.protocol == 1  # as zeros; Protocol 2.0's manual leaves it open
        self.writes = self.eeprom_writes = 0
        self.now_s = self.awake_s = 0.0
        self.deadline_s = math.inf  # when the watchdog trips
        self._table, self._family = model.registers, model.family
        self._by_address = {register.address: reg for reg, register in self._table.items()}
        self._memory = bytearray(max(register.end for register in self._table.values()))
        self._defined = [False] * len(self._memory)
        for register in self._table.values():
            self._defined[register.address : register.end] = [True] * register.size
        self._values: dict[Reg, int] = {}
        self._saved = self._defaults(eeprom=True)  # what survives a restart
        self._staged: tuple[int, bytes] | None = None
        self._alerts = 0
        self._sign = 1  # -1 while the servo's own settings reverse it
        self.restart(0.0)
        self._first_sensed = min(self._table[reg].address for reg in self.sense())

    def __getitem__(self, reg: Reg) -> int:
        return self._values[reg]

    def set(self, reg: Reg, value: int) -> None:
        """As an earlier owner might have left it: unchecked and uncounted."""
        self._store(reg, value)
        if reg in self._saved:
            self._saved[reg] = value
        self._written(reg, value)
        self.refresh()

    @property
    def id(self) -> int:
        return self[Reg.ID]

    @property
    def torque_on(self) -> bool:
        return self[Reg.TORQUE_ENABLE] == 1

    @property
    def protocol(self) -> int:
        return self._values.get(Reg.PROTOCOL_TYPE, self._family.protocol)

    @property
    def baud(self) -> int:
        return self._family.baud_codes.get(self[Reg.BAUD_RATE], 0)

    @property
    def reply_level(self) -> int:
        return self[Reg.STATUS_RETURN_LEVEL]

    @property
    def return_delay_s(self) -> float:
        return self._si(Reg.RETURN_DELAY_TIME)

    def error_byte(self, refusal: Refusal | None) -> int:
        if self.protocol == 1:
            return self._alerts | _PROTOCOL_1_BITS.get(refusal, _PROTOCOL_1_RANGE_BIT)
        return (ALERT_BIT if self._alerts else 0) | (refusal.value if refusal else 0)

    def read(self, address: int, size: int) -> bytes:
        if address + size > len(self._memory) or not (self.reads_gaps or all(self._defined[address : address + size])):
            raise Refused(Refusal.ACCESS)
        sensed = self.sense() if address + size > self._first_sensed else {}
        for reg, value in (sensed | self.garbage.spoil(range(address, address + size))).items():
            self._store(reg, round(value))
        return bytes(self._memory[address : address + size])

    def write(self, address: int, data: bytes) -> None:
        """One bad value refuses the whole write."""
        self.writes += 1
        values = {reg: self._accept(reg, value) for reg, value in self._split(address, data).items()}
        if not self._saved.keys().isdisjoint(values) and self._persists():
            self.eeprom_writes += 1
            self._saved.update({reg: value for reg, value in values.items() if reg in self._saved})
        for reg, value in values.items():
            if reg is Reg.TORQUE_ENABLE and (value == self[reg] or (value == 0 and "stuck-torque" in self.faults)):
                continue
            self._store(reg, value)
            self._written(reg, value)
        self.refresh()
        self.feed_watchdog()  # the write may have started it

    def stage(self, address: int, data: bytes) -> None:
        self._split(address, data)
        self._staged = address, data
        self._store(Reg.REGISTERED_INSTRUCTION, 1)

    def execute(self, instruction: Instruction, parameters: bytes) -> bytes:
        """An instruction that names no address."""
        if instruction == Instruction.PING:
            identity = self[Reg.MODEL_NUMBER].to_bytes(2, "little") + bytes([self[Reg.FIRMWARE_VERSION]])
            return identity if self.protocol == 2 else b""
        if instruction == Instruction.ACTION:
            staged, self._staged = self._staged, None
            if not staged:
                raise Refused(Refusal.INSTRUCTION)
            self._store(Reg.REGISTERED_INSTRUCTION, 0)
            self.write(*staged)
            return b""
        if instruction == Instruction.FACTORY_RESET:
            kept = {b"\x01": (Reg.ID,), b"\x02": (Reg.ID, Reg.BAUD_RATE)}.get(parameters, ())
            self._saved = self._defaults(eeprom=True) | {reg: self[reg] for reg in kept}
            self.eeprom_writes += 1
        self.restart(BOOT_S)
        return b""

    def restart(self, silent_s: float) -> None:
        """A power cycle: RAM returns to its defaults, and nothing tells the host."""
        self.awake_s = self.now_s + silent_s
        self._staged, self._alerts = None, 0
        for reg, value in (self._defaults(eeprom=False) | self._saved).items():
            self._store(reg, value)
        self._boot()
        self.refresh()

    def alert(self, fault: Fault) -> None:
        bit = self._family.fault_bits[fault]
        if not self._alerts & bit:
            self._alerts |= bit
            if self[Reg.SHUTDOWN] & bit:
                self._shut_down(fault)
                self.refresh()

    def tick(self, now_s: float) -> None:
        """Called after every stretch of physics."""
        self.now_s, shaft = now_s, self.shaft
        shaft.feed(self.faults.get("supply", shaft.rated_v), self.faults.get("sag", 0.0))
        if "limp-goal" in self.faults and not self.torque_on:
            self._store(Reg.GOAL_POSITION, self._position())
        if shaft.supply_v < RESET_SHARE * self.model.supply_range_v[0]:
            self.restart(BOOT_S)
            return
        if not self._voltage_limits_v[0] <= shaft.supply_v <= self._voltage_limits_v[1]:
            self.alert(Fault.VOLTAGE)
        if shaft.temperature_c > self._temperature_limit_c:
            self.alert(Fault.OVERHEATING)

    def refresh(self) -> None:
        """Bring the shaft's orders into line with the registers and the encoder."""
        self._voltage_limits_v = self._si(Reg.MIN_VOLTAGE_LIMIT) - 0.05, self._si(Reg.MAX_VOLTAGE_LIMIT) + 0.05
        self._temperature_limit_c = self[Reg.TEMPERATURE_LIMIT]
        self._drive()

    def hold_here(self) -> None:
        self._store(Reg.GOAL_POSITION, self._position())

    def feed_watchdog(self) -> None:  # noqa: B027
        """Most families have none."""

    def trip_watchdog(self) -> None:  # noqa: B027
        """Most families have none."""

    def sense(self) -> dict[Reg, float]:
        """The present value of each live register that a model may have, in counts."""
        shaft, sign = self.shaft, self._sign * self.encoder.direction
        speed_rad_s = 0.0 if "freeze" in self.faults else shaft.sensed_rad_s
        measured = {
            Reg.PRESENT_VELOCITY: sign * speed_rad_s,
            Reg.PRESENT_PWM: sign * shaft.duty,
            Reg.PRESENT_LOAD: sign * shaft.duty,
            Reg.PRESENT_CURRENT: sign * shaft.sensed_a,
            Reg.PRESENT_INPUT_VOLTAGE: shaft.supply_v,
            Reg.PRESENT_TEMPERATURE: min(shaft.temperature_c, 255),
            Reg.MOVING: abs(speed_rad_s) > MOVING_RAD_S,
            Reg.HARDWARE_ERROR_STATUS: self._alerts,
        }
        counts = {reg: value / register.unit for reg, value in measured.items() if (register := self._table.get(reg))}
        return counts | {Reg.PRESENT_POSITION: self._position()}

    def _encoder_count(self) -> int:
        return self.encoder.count(self.shaft.sensed_rad)

    @abstractmethod
    def _position(self) -> int:
        """What Present Position reads."""

    @abstractmethod
    def _boot(self) -> None: ...

    @abstractmethod
    def _written(self, reg: Reg, value: int) -> None:
        """The side effects of a write."""

    @abstractmethod
    def _shut_down(self, fault: Fault) -> None: ...

    @abstractmethod
    def _drive(self) -> None: ...

    def _accept(self, reg: Reg, value: int) -> int:
        """The value that a write stores, unless it is refused."""
        limits = self._table[reg].limits
        if limits is None or (reg in self._saved and self._family.torque_locks_eeprom and self.torque_on):
            raise Refused(Refusal.ACCESS)
        if not limits[0] <= value <= limits[1]:
            raise Refused(Refusal.RANGE)
        return value

    def _persists(self) -> bool:
        return True

    def _split(self, address: int, data: bytes) -> dict[Reg, int]:
        values = {}
        while data:
            reg = self._by_address.get(address)
            if reg is None:
                raise Refused(Refusal.ACCESS)
            register = self._table[reg]
            if len(data) < register.size:
                raise Refused(Refusal.LENGTH)
            values[reg] = register.decode(data[: register.size])
            address, data = register.end, data[register.size :]
        return values

    def _steer(self, goal_count: float, effort_cap: float, speed_rad_s: float, acceleration_rad_s2: float) -> None:
        """Run the position loop towards an encoder count."""
        self.shaft.tune(self._gains(), speed_rad_s, acceleration_rad_s2)
        goal_rad = self.encoder.angle_rad(goal_count)
        if self.encoder.frozen_rad is None:
            self.shaft.drive(POSITION, goal_rad, effort_cap)
        else:  # the firmware believes its encoder too, so its error never shrinks
            self.shaft.drive(PWM, self.shaft.open_loop_duty(goal_rad - self.encoder.frozen_rad), effort_cap)

    def _gains(self) -> list[float]:
        terms = zip(GAIN_REGISTERS, self.model.gains, self.model.duty_per_gain, strict=True)
        return [self._values.get(reg, fixed) * duty for reg, fixed, duty in terms]

    def _defaults(self, eeprom: bool) -> dict[Reg, int]:
        return {reg: each.default for reg, each in self._table.items() if self._family.in_eeprom(each) == eeprom}

    def _si(self, reg: Reg) -> float:
        register = self._table.get(reg)
        return self._values[reg] * register.unit if register else 0.0

    def _store(self, reg: Reg, value: int) -> None:
        if self._values.get(reg) != value:
            register = self._table[reg]
            self._memory[register.address : register.end] = register.encode(value)
            self._values[reg] = value

"""What a register and a family of servos are. `servos.tables` lists them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple


class Reg(Enum):
    """Registers by their job. Where makers' names differ, the X series' name stands for all."""

    MODEL_NUMBER = auto()
    MODEL_INFORMATION = auto()
    FIRMWARE_VERSION = auto()
    FIRMWARE_MINOR = auto()
    ID = auto()
    BAUD_RATE = auto()
    RETURN_DELAY_TIME = auto()
    DRIVE_MODE = auto()
    OPERATING_MODE = auto()  # XL-320: Control Mode
    SECONDARY_ID = auto()
    PROTOCOL_TYPE = auto()
    HOMING_OFFSET = auto()  # MX: Multi Turn Offset
    RESOLUTION_DIVIDER = auto()  # STS: Angular Resolution
    MOVING_THRESHOLD = auto()
    TEMPERATURE_LIMIT = auto()
    MAX_VOLTAGE_LIMIT = auto()
    MIN_VOLTAGE_LIMIT = auto()
    PWM_LIMIT = auto()
    MAX_TORQUE = auto()  # copied to TORQUE_LIMIT at power-up
    CURRENT_LIMIT = auto()
    ACCELERATION_LIMIT = auto()
    MAX_ACCELERATION = auto()  # STS: caps the profile even where PROFILE_ACCELERATION is 0
    VELOCITY_LIMIT = auto()
    MAX_POSITION_LIMIT = auto()  # CCW Angle Limit
    MIN_POSITION_LIMIT = auto()  # CW Angle Limit
    STARTUP_CONFIGURATION = auto()
    PWM_SLOPE = auto()
    PHASE = auto()
    ALARM_LED = auto()
    SHUTDOWN = auto()  # STS: Unloading Condition
    PROTECTION_CURRENT = auto()
    PROTECTION_CURRENT_TIME = auto()
    PROTECTIVE_TORQUE = auto()
    PROTECTION_TIME = auto()
    OVERLOAD_TORQUE = auto()
    TORQUE_ENABLE = auto()
    LED = auto()
    STATUS_RETURN_LEVEL = auto()
    REGISTERED_INSTRUCTION = auto()
    HARDWARE_ERROR_STATUS = auto()
    VELOCITY_I_GAIN = auto()
    VELOCITY_P_GAIN = auto()
    POSITION_D_GAIN = auto()
    POSITION_I_GAIN = auto()
    POSITION_P_GAIN = auto()
    FEEDFORWARD_2ND_GAIN = auto()
    FEEDFORWARD_1ST_GAIN = auto()
    CW_COMPLIANCE_MARGIN = auto()  # STS: Dead Zone
    CCW_COMPLIANCE_MARGIN = auto()
    CW_COMPLIANCE_SLOPE = auto()
    CCW_COMPLIANCE_SLOPE = auto()
    BUS_WATCHDOG = auto()
    GOAL_PWM = auto()
    GOAL_CURRENT = auto()
    GOAL_VELOCITY = auto()
    GOAL_TIME = auto()
    PROFILE_ACCELERATION = auto()  # MX: Goal Acceleration; STS: Acceleration
    PROFILE_VELOCITY = auto()  # AX, MX and XL-320: Moving Speed; STS: Goal Velocity
    GOAL_POSITION = auto()
    TORQUE_LIMIT = auto()
    TORQUE_CONTROL_ENABLE = auto()
    LOCK = auto()
    PUNCH = auto()  # STS: Minimum Startup Force
    REALTIME_TICK = auto()
    MOVING = auto()
    MOVING_STATUS = auto()
    PRESENT_PWM = auto()
    PRESENT_CURRENT = auto()
    PRESENT_LOAD = auto()
    PRESENT_VELOCITY = auto()
    PRESENT_POSITION = auto()
    VELOCITY_TRAJECTORY = auto()
    POSITION_TRAJECTORY = auto()
    PRESENT_INPUT_VOLTAGE = auto()
    PRESENT_TEMPERATURE = auto()

    __hash__ = object.__hash__  # Enum's own is written in Python, and the control tick looks up many registers

    @property
    def label(self) -> str:
        return self.name.replace("_", " ").title().replace("Pwm", "PWM")


class Fault(Enum):
    """What a servo's own firmware can report."""

    VOLTAGE = "supply voltage"
    OVERHEATING = "overheating"
    ENCODER = "encoder"
    ELECTRICAL = "electrical fault"
    OVERLOAD = "overload"


class Register(NamedTuple):
    """Values are plain integers with their sign. On the wire they are little-endian."""

    address: int
    size: int
    default: int = 0
    limits: tuple[int, int] | None = None  # what may be written; None for a read-only register
    unit: float = 1.0  # per count: SI, °C, or a fraction of full output
    twos_complement: bool = False
    sign_bit: int | None = None  # sign and magnitude: this bit is set for a negative value

    @property
    def writable(self) -> bool:
        return self.limits is not None

    @property
    def end(self) -> int:
        return self.address + self.size

    def encode(self, value: int) -> bytes:
        """Raises OverflowError for a value that does not fit, where the SDK would wrap it silently."""
        if self.sign_bit is not None:
            if abs(value) >> self.sign_bit:
                raise OverflowError(f"{value} does not fit in {self.sign_bit} bits and a sign")
            value = abs(value) | (value < 0) << self.sign_bit
        return value.to_bytes(self.size, "little", signed=self.twos_complement)

    def decode(self, data: bytes | bytearray) -> int:
        value = int.from_bytes(data, "little", signed=self.twos_complement)
        if self.sign_bit is not None and value >> self.sign_bit & 1:
            return -(value & ((1 << self.sign_bit) - 1))
        return value


@dataclass(frozen=True)
class Family:
    """Servos that share a control table. A model's own copy of the table is `ServoModel.registers`."""

    name: str
    protocol: Literal[1, 2]
    registers: Mapping[Reg, Register] = field(compare=False, repr=False)
    ram_start: int  # lower addresses are EEPROM
    baud_codes: Mapping[int, int] = field(compare=False, repr=False)  # BAUD_RATE value: bits per second
    # Bits of HARDWARE_ERROR_STATUS and SHUTDOWN, and in Protocol 1.0 of every reply's error byte.
    fault_bits: Mapping[Fault, int] = field(compare=False, repr=False)
    modes: Mapping[str, int] = field(compare=False, repr=False)  # OPERATING_MODE values by mode, if it has them
    rad_per_count: float
    counts: int  # encoder positions within the travel
    sync_read: bool
    goal_enables_torque: bool  # whatever its settings, a write to GOAL_POSITION may switch torque on
    torque_locks_eeprom: bool
    ram_end: int = 1 << 16  # from here on there is EEPROM again
    offset_wraps: bool = False  # it subtracts HOMING_OFFSET within one turn, which moves the rollover
    multi_turn_mode: int | None = None  # the OPERATING_MODE in which a goal position may lie in any turn

    @property
    def spans_rollover(self) -> bool:
        """Whether its position loop can work across the encoder's rollover."""
        return self.offset_wraps or self.multi_turn_mode is not None

    @property
    def has_watchdog(self) -> bool:
        return Reg.BUS_WATCHDOG in self.registers

    def in_eeprom(self, register: Register) -> bool:
        return not self.ram_start <= register.address < self.ram_end

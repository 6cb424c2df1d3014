"""One control table for each family.

Dynamixel facts are from the ROBOTIS e-Manual. STS facts are from Feetech's Python SDK, LeRobot's tables and a
community transcription of the memory table. Defaults vary with firmware, so the driver reads them and assumes none.
"""

import math

from servo_rl.servos.registers import Family, Fault, Reg, Register

RAD_S_PER_RPM = math.tau / 60
BITS_PER_BYTE = 10  # on the wire, with its start and stop bits
WATCHDOG_TRIPPED = -1
MULTI_TURN_PHASE_BIT = 0x10  # of an STS's Phase: its position then counts whole turns
FINE_SPEED_PHASE_BIT = 0x04  # without it, a count of speed is 50 times as large
REVERSE_BIT = 0x01  # of a Dynamixel's Drive Mode
LARGEST_JOINT_OFFSET = 1024  # the X series ignores a larger Homing Offset in position mode
ALERT_BIT = 0x80  # of a Protocol 2.0 error byte

_FINE_RAD = math.tau / 4096
_COARSE_RAD = math.radians(300) / 1023
_X_SPEED = 0.229 * RAD_S_PER_RPM
_X_ACCELERATION = 214.577 * math.tau / 3600
_FLAG, _BYTE, _X_GAIN, _TEN_BITS = (0, 1), (0, 254), (0, 16383), (0, 1023)
_X_BAUDS = dict(enumerate((9600, 57_600, 115_200, 1_000_000, 2_000_000, 3_000_000, 4_000_000, 4_500_000)))
_AX_BAUDS = {1: 1_000_000, 3: 500_000, 4: 400_000, 7: 250_000, 9: 200_000, 16: 115_200, 34: 57_600, 103: 19_200}

# Each row: address, size, default, what may be written, unit.
X_SERIES = Family(
    name="X series",
    protocol=2,
    registers={
        Reg.MODEL_NUMBER: Register(0, 2),
        Reg.MODEL_INFORMATION: Register(2, 4),
        Reg.FIRMWARE_VERSION: Register(6, 1, 46),
        Reg.ID: Register(7, 1, 1, (0, 252)),
        Reg.BAUD_RATE: Register(8, 1, 1, (0, 7)),
        Reg.RETURN_DELAY_TIME: Register(9, 1, 250, _BYTE, 2e-6),
        Reg.DRIVE_MODE: Register(10, 1, 0, (0, 13)),
        Reg.OPERATING_MODE: Register(11, 1, 3, (0, 16)),
        Reg.SECONDARY_ID: Register(12, 1, 255, (0, 255)),
        Reg.PROTOCOL_TYPE: Register(13, 1, 2, (1, 2)),
        Reg.HOMING_OFFSET: Register(20, 4, 0, (-1_044_479, 1_044_479), _FINE_RAD, twos_complement=True),
        Reg.MOVING_THRESHOLD: Register(24, 4, 10, _TEN_BITS, _X_SPEED),
        Reg.TEMPERATURE_LIMIT: Register(31, 1, 80, (0, 100)),
        Reg.MAX_VOLTAGE_LIMIT: Register(32, 2, 160, (95, 160), 0.1),
        Reg.MIN_VOLTAGE_LIMIT: Register(34, 2, 95, (95, 160), 0.1),
        Reg.PWM_LIMIT: Register(36, 2, 885, (0, 885), 1 / 885),
        Reg.CURRENT_LIMIT: Register(38, 2, 1193, (0, 1193), 2.69e-3),
        Reg.ACCELERATION_LIMIT: Register(40, 4, 32767, (0, 32767), _X_ACCELERATION),
        Reg.VELOCITY_LIMIT: Register(44, 4, 200, _TEN_BITS, _X_SPEED),
        Reg.MAX_POSITION_LIMIT: Register(48, 4, 4095, (0, 4095), _FINE_RAD),
        Reg.MIN_POSITION_LIMIT: Register(52, 4, 0, (0, 4095), _FINE_RAD),
        Reg.STARTUP_CONFIGURATION: Register(60, 1, 0, (0, 3)),
        Reg.PWM_SLOPE: Register(62, 1, 140, (1, 255), 1.977),
        Reg.SHUTDOWN: Register(63, 1, 52, (0, 255)),
        Reg.TORQUE_ENABLE: Register(64, 1, 0, _FLAG),
        Reg.LED: Register(65, 1, 0, _FLAG),
        Reg.STATUS_RETURN_LEVEL: Register(68, 1, 2, (0, 2)),
        Reg.REGISTERED_INSTRUCTION: Register(69, 1),
        Reg.HARDWARE_ERROR_STATUS: Register(70, 1),
        Reg.VELOCITY_I_GAIN: Register(76, 2, 1920, _X_GAIN),
        Reg.VELOCITY_P_GAIN: Register(78, 2, 100, _X_GAIN),
        Reg.POSITION_D_GAIN: Register(80, 2, 0, _X_GAIN),
        Reg.POSITION_I_GAIN: Register(82, 2, 0, _X_GAIN),
        Reg.POSITION_P_GAIN: Register(84, 2, 800, _X_GAIN),
        Reg.FEEDFORWARD_2ND_GAIN: Register(88, 2, 0, _X_GAIN),
        Reg.FEEDFORWARD_1ST_GAIN: Register(90, 2, 0, _X_GAIN),
        Reg.BUS_WATCHDOG: Register(98, 1, 0, (0, 127), 0.02, twos_complement=True),
        Reg.GOAL_PWM: Register(100, 2, 885, (-885, 885), 1 / 885, twos_complement=True),
        Reg.GOAL_CURRENT: Register(102, 2, 1193, (-1193, 1193), 2.69e-3, twos_complement=True),
        Reg.GOAL_VELOCITY: Register(104, 4, 0, (-2047, 2047), _X_SPEED, twos_complement=True),
        Reg.PROFILE_ACCELERATION: Register(108, 4, 0, (0, 32767), _X_ACCELERATION),
        Reg.PROFILE_VELOCITY: Register(112, 4, 0, (0, 32767), _X_SPEED),
        Reg.GOAL_POSITION: Register(116, 4, 0, (-1_048_575, 1_048_575), _FINE_RAD, twos_complement=True),
        Reg.REALTIME_TICK: Register(120, 2, unit=1e-3),
        Reg.MOVING: Register(122, 1),
        Reg.MOVING_STATUS: Register(123, 1),
        Reg.PRESENT_PWM: Register(124, 2, unit=1 / 885, twos_complement=True),
        # A model has one of these two.
        Reg.PRESENT_CURRENT: Register(126, 2, unit=2.69e-3, twos_complement=True),
        Reg.PRESENT_LOAD: Register(126, 2, unit=1e-3, twos_complement=True),
        Reg.PRESENT_VELOCITY: Register(128, 4, unit=_X_SPEED, twos_complement=True),
        Reg.PRESENT_POSITION: Register(132, 4, unit=_FINE_RAD, twos_complement=True),
        Reg.VELOCITY_TRAJECTORY: Register(136, 4, unit=_X_SPEED, twos_complement=True),
        Reg.POSITION_TRAJECTORY: Register(140, 4, unit=_FINE_RAD, twos_complement=True),
        Reg.PRESENT_INPUT_VOLTAGE: Register(144, 2, unit=0.1),
        Reg.PRESENT_TEMPERATURE: Register(146, 1),
    },
    ram_start=64,
    baud_codes=_X_BAUDS,
    fault_bits={
        Fault.VOLTAGE: 0x01,
        Fault.OVERHEATING: 0x04,
        Fault.ENCODER: 0x08,
        Fault.ELECTRICAL: 0x10,
        Fault.OVERLOAD: 0x20,
    },
    modes={"position": 3, "pwm": 16, "current": 0},
    rad_per_count=_FINE_RAD,
    counts=4096,
    sync_read=True,
    goal_enables_torque=False,
    torque_locks_eeprom=True,
    multi_turn_mode=4,
)

# The rows that the XL-320, the AX and the MX with Protocol 1.0 have in common.
_CLASSIC = {
    Reg.MODEL_NUMBER: Register(0, 2),
    Reg.FIRMWARE_VERSION: Register(2, 1, 24),
    Reg.ID: Register(3, 1, 1, (0, 253)),
    Reg.RETURN_DELAY_TIME: Register(5, 1, 250, _BYTE, 2e-6),
    Reg.MIN_POSITION_LIMIT: Register(6, 2, 0, _TEN_BITS, _COARSE_RAD),
    Reg.MAX_POSITION_LIMIT: Register(8, 2, 1023, _TEN_BITS, _COARSE_RAD),
    Reg.TORQUE_ENABLE: Register(24, 1, 0, _FLAG),
    Reg.LED: Register(25, 1, 0, _FLAG),
    Reg.GOAL_POSITION: Register(30, 2, 0, _TEN_BITS, _COARSE_RAD),
    Reg.PROFILE_VELOCITY: Register(32, 2, 0, (-1023, 1023), 0.111 * RAD_S_PER_RPM, sign_bit=10),
}

XL_320 = Family(
    name="XL-320",
    protocol=2,
    registers=_CLASSIC
    | {
        Reg.ID: Register(3, 1, 1, (0, 252)),
        Reg.BAUD_RATE: Register(4, 1, 3, (0, 3)),
        Reg.OPERATING_MODE: Register(11, 1, 2, (1, 2)),
        Reg.TEMPERATURE_LIMIT: Register(12, 1, 65, (0, 150)),
        Reg.MIN_VOLTAGE_LIMIT: Register(13, 1, 60, (50, 250), 0.1),
        Reg.MAX_VOLTAGE_LIMIT: Register(14, 1, 90, (50, 250), 0.1),
        Reg.MAX_TORQUE: Register(15, 2, 1023, _TEN_BITS, 1 / 1023),
        Reg.STATUS_RETURN_LEVEL: Register(17, 1, 2, (0, 2)),
        Reg.SHUTDOWN: Register(18, 1, 3, (0, 7)),
        Reg.LED: Register(25, 1, 0, (0, 7)),
        Reg.POSITION_D_GAIN: Register(27, 1, 0, _BYTE),
        Reg.POSITION_I_GAIN: Register(28, 1, 0, _BYTE),
        Reg.POSITION_P_GAIN: Register(29, 1, 32, _BYTE),
        Reg.TORQUE_LIMIT: Register(35, 2, 1023, _TEN_BITS, 1 / 1023),
        Reg.PRESENT_POSITION: Register(37, 2, unit=_COARSE_RAD),
        Reg.PRESENT_VELOCITY: Register(39, 2, unit=0.111 * RAD_S_PER_RPM, sign_bit=10),
        Reg.PRESENT_LOAD: Register(41, 2, unit=1 / 1023, sign_bit=10),
        Reg.PRESENT_INPUT_VOLTAGE: Register(45, 1, unit=0.1),
        Reg.PRESENT_TEMPERATURE: Register(46, 1),
        Reg.REGISTERED_INSTRUCTION: Register(47, 1),
        Reg.MOVING: Register(49, 1),
        Reg.HARDWARE_ERROR_STATUS: Register(50, 1),
        Reg.PUNCH: Register(51, 2, 32, _TEN_BITS, 1 / 1023),
    },
    ram_start=24,
    baud_codes={code: _X_BAUDS[code] for code in range(4)},
    fault_bits={Fault.OVERLOAD: 0x01, Fault.OVERHEATING: 0x02, Fault.VOLTAGE: 0x04},
    modes={"position": 2},
    rad_per_count=_COARSE_RAD,
    counts=1024,
    sync_read=False,  # not every firmware has it
    goal_enables_torque=True,
    torque_locks_eeprom=True,
)

_PROTOCOL_1 = _CLASSIC | {
    Reg.BAUD_RATE: Register(4, 1, 1, _BYTE),
    Reg.TEMPERATURE_LIMIT: Register(11, 1, 70, (0, 99)),
    Reg.MIN_VOLTAGE_LIMIT: Register(12, 1, 60, (50, 160), 0.1),
    Reg.MAX_VOLTAGE_LIMIT: Register(13, 1, 140, (50, 160), 0.1),
    Reg.MAX_TORQUE: Register(14, 2, 1023, _TEN_BITS, 1 / 1023),
    Reg.STATUS_RETURN_LEVEL: Register(16, 1, 2, (0, 2)),
    Reg.ALARM_LED: Register(17, 1, 36, (0, 127)),
    Reg.SHUTDOWN: Register(18, 1, 36, (0, 127)),
    Reg.TORQUE_LIMIT: Register(34, 2, 1023, _TEN_BITS, 1 / 1023),
    Reg.PRESENT_POSITION: Register(36, 2, unit=_COARSE_RAD),
    Reg.PRESENT_VELOCITY: Register(38, 2, unit=0.111 * RAD_S_PER_RPM, sign_bit=10),
    Reg.PRESENT_LOAD: Register(40, 2, unit=1 / 1023, sign_bit=10),
    Reg.PRESENT_INPUT_VOLTAGE: Register(42, 1, unit=0.1),
    Reg.PRESENT_TEMPERATURE: Register(43, 1),
    Reg.REGISTERED_INSTRUCTION: Register(44, 1),
    Reg.MOVING: Register(46, 1),
    Reg.LOCK: Register(47, 1, 0, _FLAG),
    Reg.PUNCH: Register(48, 2, 32, _TEN_BITS, 1 / 1023),
}
_PROTOCOL_1_FAULTS = {Fault.VOLTAGE: 0x01, Fault.OVERHEATING: 0x04, Fault.OVERLOAD: 0x20}

AX_SERIES = Family(
    name="AX series",
    protocol=1,
    registers=_PROTOCOL_1
    | {
        Reg.CW_COMPLIANCE_MARGIN: Register(26, 1, 1, _BYTE),
        Reg.CCW_COMPLIANCE_MARGIN: Register(27, 1, 1, _BYTE),
        Reg.CW_COMPLIANCE_SLOPE: Register(28, 1, 32, _BYTE),
        Reg.CCW_COMPLIANCE_SLOPE: Register(29, 1, 32, _BYTE),
    },
    ram_start=24,
    baud_codes=_AX_BAUDS | {207: 9600},
    fault_bits=_PROTOCOL_1_FAULTS,
    modes={},  # both position limits at 0 select wheel mode
    rad_per_count=_COARSE_RAD,
    counts=1024,
    sync_read=False,
    goal_enables_torque=True,
    torque_locks_eeprom=False,
)

MX_SERIES = Family(
    name="MX series, Protocol 1.0",
    protocol=1,
    registers=_PROTOCOL_1
    | {
        Reg.FIRMWARE_VERSION: Register(2, 1, 41),
        Reg.BAUD_RATE: Register(4, 1, 34, _BYTE),
        Reg.MIN_POSITION_LIMIT: Register(6, 2, 0, (0, 4095), _FINE_RAD),
        Reg.MAX_POSITION_LIMIT: Register(8, 2, 4095, (0, 4095), _FINE_RAD),
        Reg.DRIVE_MODE: Register(10, 1, 0, (0, 3)),  # bit 0 reverses it, and bit 1 has it follow another servo
        Reg.TEMPERATURE_LIMIT: Register(11, 1, 80, (0, 99)),
        Reg.MAX_VOLTAGE_LIMIT: Register(13, 1, 160, (50, 250), 0.1),
        Reg.HOMING_OFFSET: Register(20, 2, 0, (-24576, 24576), _FINE_RAD, twos_complement=True),
        Reg.RESOLUTION_DIVIDER: Register(22, 1, 1, (1, 4)),
        Reg.POSITION_D_GAIN: Register(26, 1, 0, _BYTE),
        Reg.POSITION_I_GAIN: Register(27, 1, 0, _BYTE),
        Reg.POSITION_P_GAIN: Register(28, 1, 32, _BYTE),
        Reg.GOAL_POSITION: Register(30, 2, 0, (0, 4095), _FINE_RAD),
        Reg.PROFILE_VELOCITY: Register(32, 2, 0, (-1023, 1023), 0.114 * RAD_S_PER_RPM, sign_bit=10),
        Reg.PRESENT_POSITION: Register(36, 2, unit=_FINE_RAD),
        Reg.PRESENT_VELOCITY: Register(38, 2, unit=0.114 * RAD_S_PER_RPM, sign_bit=10),
        Reg.PUNCH: Register(48, 2, 0, _TEN_BITS, 1 / 1023),
        Reg.TORQUE_CONTROL_ENABLE: Register(70, 1, 0, _FLAG),
        Reg.PROFILE_ACCELERATION: Register(73, 1, 0, _BYTE, math.radians(8.583)),
    },
    ram_start=24,
    baud_codes=_AX_BAUDS | {0: 2_000_000, 207: 9600, 250: 2_250_000, 251: 2_500_000, 252: 3_000_000},
    fault_bits=_PROTOCOL_1_FAULTS,
    modes={},
    rad_per_count=_FINE_RAD,
    counts=4096,
    sync_read=False,
    goal_enables_torque=True,
    torque_locks_eeprom=False,
)

STS_SERIES = Family(
    name="Feetech STS",
    protocol=1,
    registers={
        Reg.FIRMWARE_VERSION: Register(0, 1, 3),
        Reg.FIRMWARE_MINOR: Register(1, 1, 10),
        Reg.MODEL_NUMBER: Register(3, 2),
        Reg.ID: Register(5, 1, 1, (0, 253)),
        Reg.BAUD_RATE: Register(6, 1, 0, (0, 7)),
        Reg.RETURN_DELAY_TIME: Register(7, 1, 0, _BYTE, 2e-6),
        Reg.STATUS_RETURN_LEVEL: Register(8, 1, 1, _FLAG),  # 0 still answers a read
        Reg.MIN_POSITION_LIMIT: Register(9, 2, 0, (0, 4095), _FINE_RAD),
        Reg.MAX_POSITION_LIMIT: Register(11, 2, 4095, (0, 4095), _FINE_RAD),
        Reg.TEMPERATURE_LIMIT: Register(13, 1, 70, (0, 100)),
        Reg.MAX_VOLTAGE_LIMIT: Register(14, 1, 80, _BYTE, 0.1),
        Reg.MIN_VOLTAGE_LIMIT: Register(15, 1, 40, _BYTE, 0.1),
        Reg.MAX_TORQUE: Register(16, 2, 1000, (0, 1000), 1e-3),
        Reg.PHASE: Register(18, 1, 12, _BYTE),
        Reg.SHUTDOWN: Register(19, 1, 44, _BYTE),
        Reg.ALARM_LED: Register(20, 1, 47, _BYTE),
        Reg.POSITION_P_GAIN: Register(21, 1, 32, _BYTE),
        Reg.POSITION_D_GAIN: Register(22, 1, 32, _BYTE),
        Reg.POSITION_I_GAIN: Register(23, 1, 0, _BYTE),
        Reg.PUNCH: Register(24, 2, 16, (0, 1000), 1e-3),
        Reg.CW_COMPLIANCE_MARGIN: Register(26, 1, 1, (0, 32)),
        Reg.CCW_COMPLIANCE_MARGIN: Register(27, 1, 1, (0, 32)),
        Reg.PROTECTION_CURRENT: Register(28, 2, 511, (0, 511), 6.5e-3),
        Reg.RESOLUTION_DIVIDER: Register(30, 1, 1, (1, 3)),
        Reg.HOMING_OFFSET: Register(31, 2, 0, (-2047, 2047), -_FINE_RAD, sign_bit=11),  # it is subtracted
        Reg.OPERATING_MODE: Register(33, 1, 0, (0, 3)),
        Reg.PROTECTIVE_TORQUE: Register(34, 1, 20, (0, 100), 0.01),
        Reg.PROTECTION_TIME: Register(35, 1, 200, _BYTE, 0.01),
        Reg.OVERLOAD_TORQUE: Register(36, 1, 80, (0, 100), 0.01),
        Reg.PROTECTION_CURRENT_TIME: Register(38, 1, 200, _BYTE, 0.01),
        Reg.TORQUE_ENABLE: Register(40, 1, 0, (0, 128)),  # 128 makes the present position read 2048
        Reg.PROFILE_ACCELERATION: Register(41, 1, 0, _BYTE, 100 * _FINE_RAD),
        Reg.GOAL_POSITION: Register(42, 2, 0, (-32767, 32767), _FINE_RAD, sign_bit=15),
        Reg.GOAL_TIME: Register(44, 2, 0, (0, 65535), 1e-3),
        Reg.PROFILE_VELOCITY: Register(46, 2, 0, (-32767, 32767), _FINE_RAD, sign_bit=15),
        Reg.TORQUE_LIMIT: Register(48, 2, 1000, (0, 1000), 1e-3),
        Reg.LOCK: Register(55, 1, 1, _FLAG),  # at 1, EEPROM writes last only until the power goes
        Reg.PRESENT_POSITION: Register(56, 2, unit=_FINE_RAD, sign_bit=15),
        Reg.PRESENT_VELOCITY: Register(58, 2, unit=_FINE_RAD, sign_bit=15),
        Reg.PRESENT_LOAD: Register(60, 2, unit=1e-3, sign_bit=10),
        Reg.PRESENT_INPUT_VOLTAGE: Register(62, 1, unit=0.1),
        Reg.PRESENT_TEMPERATURE: Register(63, 1),
        Reg.REGISTERED_INSTRUCTION: Register(64, 1),
        Reg.HARDWARE_ERROR_STATUS: Register(65, 1),
        Reg.MOVING: Register(66, 1),
        Reg.PRESENT_CURRENT: Register(69, 2, unit=6.5e-3, sign_bit=15),
        Reg.MAX_ACCELERATION: Register(85, 1, 50, _BYTE, 100 * _FINE_RAD),
    },
    ram_start=40,
    ram_end=80,
    baud_codes=dict(enumerate((1_000_000, 500_000, 250_000, 128_000, 115_200, 76_800, 57_600, 38_400))),
    fault_bits=_PROTOCOL_1_FAULTS | {Fault.ENCODER: 0x02, Fault.ELECTRICAL: 0x08},
    modes={"position": 0},
    rad_per_count=_FINE_RAD,
    counts=4096,
    sync_read=True,
    goal_enables_torque=True,
    torque_locks_eeprom=False,
    offset_wraps=True,
)

FAMILIES = (X_SERIES, XL_320, AX_SERIES, MX_SERIES, STS_SERIES)

"""The tables and codecs, against the wire's rules and the model files that dynamixel-sdk ships."""

import itertools
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servo_rl.servos.models import MODELS
from servo_rl.servos.registers import Reg, Register
from servo_rl.servos.tables import AX_SERIES, FAMILIES, STS_SERIES, X_SERIES

SDK_FILES = files("dynamixel_easy_sdk") / "control_table"
SDK_NAMES = {
    Reg.SECONDARY_ID: ["Secondary(Shadow) ID"],
    Reg.MIN_POSITION_LIMIT: ["CW Angle Limit"],
    Reg.MAX_POSITION_LIMIT: ["CCW Angle Limit"],
    Reg.OPERATING_MODE: ["Control Mode"],
    Reg.POSITION_P_GAIN: ["P Gain"],
    Reg.POSITION_I_GAIN: ["I Gain"],
    Reg.POSITION_D_GAIN: ["D Gain"],
    Reg.PROFILE_VELOCITY: ["Moving Speed"],
    Reg.PRESENT_VELOCITY: ["Present Speed"],
    Reg.PRESENT_INPUT_VOLTAGE: ["Present Voltage"],
}
CODECS = sorted(
    {(each.size, each.twos_complement, each.sign_bit or 0) for family in FAMILIES for each in family.registers.values()}
)


def whole_range(size, twos_complement, sign_bit):
    if sign_bit:
        return 1 - 2**sign_bit, 2**sign_bit - 1
    return (-(256**size) // 2, 256**size // 2 - 1) if twos_complement else (0, 256**size - 1)


@pytest.mark.parametrize(("size", "twos_complement", "sign_bit"), CODECS)
def test_every_encoding_round_trips_over_its_range_and_refuses_more(size, twos_complement, sign_bit):
    register = Register(0, size, twos_complement=twos_complement, sign_bit=sign_bit or None)
    low, high = whole_range(size, twos_complement, sign_bit)
    values = range(low, high + 1) if size <= 2 else (low, low + 1, max(low, -1), 0, 1, high)
    assert all(register.decode(register.encode(value)) == value for value in values)
    for beyond in (low - 1, high + 1):
        with pytest.raises(OverflowError):
            register.encode(beyond)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(-(2**31), 2**31 - 1))
def test_a_four_byte_position_round_trips(value):
    register = X_SERIES.registers[Reg.PRESENT_POSITION]
    assert register.decode(register.encode(value)) == value


@pytest.mark.parametrize(
    ("family", "reg", "wire", "value"),
    [
        (X_SERIES, Reg.PRESENT_CURRENT, "ffff", -1),
        (X_SERIES, Reg.PRESENT_CURRENT, "0080", -32768),
        (X_SERIES, Reg.PRESENT_VELOCITY, "ffffffff", -1),
        (X_SERIES, Reg.BUS_WATCHDOG, "ff", -1),
        (AX_SERIES, Reg.PRESENT_VELOCITY, "2c05", -300),
        (AX_SERIES, Reg.PRESENT_LOAD, "0004", 0),
        (STS_SERIES, Reg.PROFILE_VELOCITY, "6480", -100),
        (STS_SERIES, Reg.HOMING_OFFSET, "0108", -1),
    ],
)
def test_small_negative_values_are_read_as_such(family, reg, wire, value):
    assert family.registers[reg].decode(bytes.fromhex(wire)) == value


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_registers_do_not_overlap_and_their_defaults_are_allowed(model):
    registers = sorted(model.registers.values(), key=lambda each: each.address)
    assert all(first.end <= second.address for first, second in itertools.pairwise(registers))
    assert all(each.limits[0] <= each.default <= each.limits[1] for each in registers if each.limits)


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.family.protocol == 2])
def test_addresses_and_sizes_agree_with_the_sdk(name):
    model = MODELS[name]
    index = dict(line.split() for line in (SDK_FILES / "dynamixel.model").read_text().splitlines()[1:] if line)
    file_name = index[str(model.number)]
    assert file_name.replace("_", "").startswith(name.lower().replace("-", "").removesuffix("(2.0)"))
    rows = (SDK_FILES / file_name).read_text().partition("Address\tSize\tData Name")[2].strip().splitlines()
    theirs = {row.split("\t")[2].strip().lower(): tuple(map(int, row.split("\t")[:2])) for row in rows}
    for reg, register in model.registers.items():
        if reg is Reg.STARTUP_CONFIGURATION:  # the e-Manual has it, and the SDK's files leave it out
            continue
        found = [theirs[label.lower()] for label in (reg.label, *SDK_NAMES.get(reg, ())) if label.lower() in theirs]
        assert found == [(register.address, register.size)], reg

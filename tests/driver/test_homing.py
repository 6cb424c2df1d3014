"""Ranges across the encoder's rollover, and the calibration that another program keeps in a servo."""

import math

import numpy as np
import pytest

from servo_rl.bench.file import parse_bench
from servo_rl.driver.mock import MockBackend
from servo_rl.emulator import EmulatedBus
from servo_rl.errors import SetupError
from servo_rl.event_bus import EventBus
from servo_rl.servos.registers import Reg
from tests.driver.rigs import armed, constant, degrees, drive, lever, mock
from tests.emulated_arm import emulated_so101, so101, so101_keys

STORED = (Reg.HOMING_OFFSET, Reg.MIN_POSITION_LIMIT, Reg.MAX_POSITION_LIMIT)


def stored(bus):
    return [[servo[reg] for reg in STORED] for servo in bus.servos]


@pytest.mark.parametrize("start_deg", [-40, 40, 400])
@pytest.mark.parametrize(("zero", "direction"), [(100, 1), (4000, -1), (0, 1)])
@pytest.mark.parametrize(
    ("model", "offset"), [("STS3215", 0), ("STS3215", -1900), ("STS3215", 600), ("XL330-M288", 0), ("XL330-M288", 1900)]
)
def test_a_joint_moves_across_the_rollover_whatever_offset_it_holds(model, offset, zero, direction, start_deg):
    bench = lever(model, share=0, servo={"zero": zero, "direction": direction})
    backend = mock(bench, faults=f"inherit.homing_offset={offset}")
    backend.bus.place([math.radians(start_deg)])
    backend.bus.inject("brownout")
    backend.bus.advance(1.0)
    backend.reset()
    for goal_rad in (-0.5, 0.5):
        reading = drive(backend, constant(goal_rad / backend.full_scale), 1.6)
        assert reading.angle_rad.item() == pytest.approx(goal_rad, abs=0.03)
        assert math.remainder(degrees(backend.bus), 360) == pytest.approx(math.degrees(goal_rad), abs=2)
    assert np.degrees(backend.bus.stats.travel_rad[0]) < 140


def test_a_duty_keeps_its_range_across_the_rollover():
    backend = armed(lever(servo={"zero": 100}), "pwm")
    drive(backend, constant(-1), 2.0)
    assert -61 < degrees(backend.bus) < -45


@pytest.mark.parametrize("seed", range(3))
def test_lerobots_calibration_is_never_written_over_in_an_so101(seed):
    bus = emulated_so101(seed)
    before, lying_rad = stored(bus), bus.angle_rad
    backend = MockBackend(so101(seed), "position", EventBus(), bus)
    assert backend.reset().angle_rad[0] == pytest.approx(lying_rad, abs=0.06)
    assert stored(bus) == before
    backend.abort()
    assert stored(bus) == before and not any(servo.eeprom_writes for servo in bus.servos)


@pytest.mark.parametrize("model", ["STS3215-12V", "XM430-W350"])
@pytest.mark.parametrize("refused", [False, True])
def test_a_calibration_that_a_run_must_change_is_put_back(model, refused):
    bench = parse_bench(so101_keys(model=model))
    bus = EmulatedBus.from_bench(bench)
    bus.inject("inherit.homing_offset=1500 inherit.min_position_limit=1900 inherit.max_position_limit=2100")
    before, backend = stored(bus), MockBackend(bench, "position", EventBus(), bus)
    if refused:
        bus.inject("temperature=65#6")
        with pytest.raises(SetupError, match="Let it cool"):
            backend.reset()
    else:
        backend.reset()
        assert stored(bus) != before
        backend.abort()
    assert stored(bus) == before
    bus.inject("brownout")
    assert stored(bus) == before


@pytest.mark.parametrize(("past_deg", "arms"), [(2.8, True), (4, False)])
def test_a_folded_arm_may_lie_a_little_past_its_range(past_deg, arms):
    keys = so101_keys()
    keys["servo"][1] |= {"range_deg": [-97, 97], "rest_deg": -99}
    bench = parse_bench(keys)
    bus = EmulatedBus.from_bench(bench, start_rad=np.radians([0, -97 - past_deg, 80, 30, 0, 0]))
    backend = MockBackend(bench, "position", EventBus(), bus)
    if arms:
        backend.reset()
        assert bus.servos[1].torque_on and np.degrees(bus.stats.peak_speed_rad_s[1]) < 60
    else:
        with pytest.raises(SetupError, match="outside its range"):
            backend.reset()

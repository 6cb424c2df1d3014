"""A whole arm on its table."""

import numpy as np
import pytest

from servo_rl.emulator import EmulatedBus
from servo_rl.mechanism.clearance import lowest_m
from servo_rl.servos.registers import Reg
from tests.emulated_arm import emulated_so101, so101

OUTSTRETCHED_RAD = np.radians([20, 30, -30, 10, 40, 0])


def lowest_corner_m(bus):
    return lowest_m(so101().mechanism, bus.angle_rad)


@pytest.mark.parametrize("table_m", [0.0, -0.05])
def test_a_limp_arm_falls_onto_the_table_and_stays_there(table_m):
    bus = EmulatedBus.from_bench(so101(workspace={"table_m": table_m}), payload_kg=0.2)
    bus.place(OUTSTRETCHED_RAD)
    bus.advance(6.0)
    assert lowest_corner_m(bus) == pytest.approx(table_m, abs=0.001)
    assert np.abs(bus.speed_rad_s).max() < 0.01
    assert bus.table.fastest_m_s > 0.2 and bus.table.touching_s > 3 and -0.008 < bus.table.lowest_m < 0


def test_an_arm_whose_rest_pose_is_inside_the_table_starts_folded_on_it():
    errors_rad = np.radians([0, -3, -3, 3, 0, 0])
    assert lowest_m(so101().mechanism, so101().resting_rad - errors_rad) < -0.005
    bus = emulated_so101(zero_errors_rad=errors_rad)
    assert lowest_corner_m(bus) == pytest.approx(0, abs=0.001)
    assert bus.angle_rad + errors_rad == pytest.approx(so101().resting_rad, abs=np.radians(6))


def test_with_no_table_it_falls_on():
    bus = EmulatedBus.from_bench(so101(workspace={"table_m": False}), payload_kg=0.2)
    bus.place(OUTSTRETCHED_RAD)
    bus.advance(6.0)
    assert lowest_corner_m(bus) < -0.05 and bus.table.touching_s == 0


def test_the_table_stops_a_servo_that_drives_into_it():
    bus = emulated_so101()
    bus.place(OUTSTRETCHED_RAD)
    for servo in bus.servos:
        servo.hold_here()
        servo.set(Reg.TORQUE_ENABLE, 1)
    shoulder = bus.servos[1]
    shoulder.set(Reg.TORQUE_LIMIT, 400)
    shoulder.set(Reg.GOAL_POSITION, 3100)
    bus.advance(3.0)
    assert -0.002 < lowest_corner_m(bus) < 0 and np.abs(bus.speed_rad_s).max() < 0.01


def test_the_truth_may_differ_from_the_bench():
    def shoulder_duty(**truth):
        bus = emulated_so101(**truth)
        bus.place(np.radians([0, 80, -80, 0, 0, 0]))
        for servo in bus.servos:
            servo.hold_here()
            servo.set(Reg.TORQUE_ENABLE, 1)
        bus.advance(2.0)
        return abs(bus.servos[1].shaft.duty)

    assert shoulder_duty() + 0.02 < min(shoulder_duty(payload_kg=0.2), shoulder_duty(mass_ratios=1.6))
    right, wrong = emulated_so101(), emulated_so101(zero_errors_rad=np.radians([0, 9, 0, 0, 0, 0]))
    for bus in (right, wrong):
        bus.place(OUTSTRETCHED_RAD)
    counts = [[servo.sense()[Reg.PRESENT_POSITION] for servo in bus.servos] for bus in (right, wrong)]
    assert np.subtract(*counts[::-1]) == pytest.approx([0, 9 * 4096 / 360, 0, 0, 0, 0], abs=1)

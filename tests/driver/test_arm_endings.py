"""How an arm on a table comes down, on the mock: parked at a normal end, and let down slowly at any other."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from servo_rl.bench.file import parse_bench
from servo_rl.driver.mock import MockBackend
from servo_rl.errors import SafetyStop, TorqueNotConfirmed
from servo_rl.event_bus import EventBus, drain
from servo_rl.servos import motors
from servo_rl.servos.registers import Reg
from tests.contacts import SO101_FILE, Judge, manipulator
from tests.driver.rigs import armed, constant, drive, lever
from tests.emulated_arm import so101, so101_keys
from tests.sinking_arm import WatchedArm, random_moving_arm

STRETCHED_DEG = [20, 45, -35, 0, 0, 0]  # the tip is 12 cm up, and with torque off the arm would fall
SLIPPERY = motors.BAM_STS3215_12V.actuator._replace(external_friction=0.05, external_stribeck=0.0, coulomb_nm=0.08)


def stretched(bench=None, pose_deg=STRETCHED_DEG, **truth):
    arm = WatchedArm(bench or so101(), **truth)
    arm.backend.reset(np.radians([pose_deg]))
    arm.go(pose_deg, 0.6)
    return arm


def check_let_down(arm, began_s):
    ending = arm.since(began_s)
    assert not arm.torque_on
    assert ending.torque_s > 1
    assert ending.fastest_m_s < 0.12
    assert ending.fall_m < 0.005
    assert arm.bus.table.touching_s > 0


@pytest.mark.parametrize("truth", [{}, {"actuators": [SLIPPERY] * 6, "payload_kg": 0.1}])
def test_the_stop_key_halts_a_moving_arm_and_lets_it_down(truth):
    arm = stretched(**truth)
    arm.go([110, 20, -60, 0, 0, 0], 0.4)
    began_s, pan_rad = arm.bus.now_s, arm.bus.angle_rad[0]
    arm.event_bus.stop()
    check_let_down(arm, began_s)
    assert np.degrees(arm.bus.angle_rad[0] - pan_rad) < 10
    assert all(servo[Reg.TORQUE_LIMIT] > 200 for servo in arm.bus.servos)
    with pytest.raises(SafetyStop, match="stop key"):
        arm.go(STRETCHED_DEG, 0.1)


@pytest.mark.parametrize("seed", [217, 228, 253])
def test_an_arm_with_any_gears_and_load_sinks_slowly(seed):
    arm = random_moving_arm(seed)
    began_s = arm.bus.now_s
    arm.backend.abort()
    ending = arm.since(began_s)
    assert ending.fastest_m_s < 0.12
    assert ending.torque_s < 20
    assert ending.fall_m < 0.005


def test_with_no_table_torque_goes_off_at_once():
    arm = stretched(parse_bench(so101_keys(workspace={"table_m": False})))
    began_s = arm.bus.now_s
    arm.backend.abort()
    assert arm.since(began_s).torque_s < 0.1


@pytest.mark.parametrize("press", ["key", "interrupt"])
def test_a_second_press_cuts_torque_at_once(press):
    arm = stretched()
    began_s, presses_s = arm.bus.now_s, [0.3, 0.8]

    def press_in_time():
        if presses_s and arm.bus.now_s > began_s + presses_s[0]:
            presses_s.pop(0)
            if press == "interrupt":
                raise KeyboardInterrupt
            arm.event_bus.count_press()

    arm.on_time = press_in_time
    arm.backend.abort()
    assert arm.since(began_s).torque_s == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("temperature=69#2", "overheating"), ("brownout=0.1#6", "no reply|brown-out"), ("lose@0..0.7", "no reply")],
)
def test_after_a_fault_the_arm_is_let_down(fault, cause):
    arm = stretched()
    began_s = arm.bus.now_s
    arm.bus.inject(fault)
    with pytest.raises(SafetyStop) as stop:
        arm.go(STRETCHED_DEG, 2.0)
    assert stop.value.cause in cause.split("|")
    check_let_down(arm, began_s)


def test_the_servos_that_still_answer_let_it_down():
    arm = stretched()
    began_s = arm.bus.now_s
    arm.bus.inject("lose#1")
    with pytest.raises(TorqueNotConfirmed, match="shoulder_pan"):
        arm.go(STRETCHED_DEG, 2.0)
    check_let_down(arm, began_s)


def test_a_jammed_joint_stops_pushing_and_the_rest_sinks():
    arm = stretched()
    began_s = arm.bus.now_s
    arm.bus.inject("jam#1")
    with pytest.raises(SafetyStop, match="jammed"):
        arm.go([80, *STRETCHED_DEG[1:]], 4.0)
    check_let_down(arm, began_s)


def test_after_a_spent_budget_the_arm_sinks_where_it_is():
    bench = so101()
    arm = stretched(replace(bench, budget=replace(bench.budget, torque_s=1.0)))
    began_s = arm.bus.now_s
    with pytest.raises(SafetyStop, match="budget"):
        arm.go(STRETCHED_DEG, 2.0)
    check_let_down(arm, began_s)
    assert np.degrees(arm.bus.angle_rad[0]) == pytest.approx(STRETCHED_DEG[0], abs=2)


def test_only_the_budget_that_runs_out_first_is_announced():
    arm, said = WatchedArm(so101()), []
    arm.backend.reset()
    events = arm.event_bus.subscribe()
    for step in range(7):
        arm.go([80 * (-1) ** step, -40, 40, 30, 0, 0], 1.5)
        said += [event.message for event in drain(events) if "At this pace" in getattr(event, "message", "")]
    assert len(said) == 1 and "travel of 'shoulder_pan'" in said[0]


def test_an_arm_of_dynamixels_is_let_down_after_its_watchdogs_trip(reference_data):
    arm = stretched(manipulator(reference_data), [0, 35, -25, 0])
    began_s = arm.bus.now_s
    arm.bus.inject("watchdog")
    with pytest.raises(SafetyStop, match="watchdog"):
        arm.go([0, 35, -25, 0], 2.0)
    check_let_down(arm, began_s)


def test_a_normal_end_parks_the_arm_and_touches_nothing_until_it_is_there(reference_data):
    bench, behind_deg = so101(), [100, 40, 30, -80, 90, 0]
    arm = stretched(bench, behind_deg, zero_errors_rad=np.radians([3, -3, 3, -3, 3, 0]))
    began_s = arm.bus.now_s
    arm.backend.close()
    ending = arm.since(began_s)
    from_rest_deg = np.degrees(np.abs(ending.poses_rad + arm.bus.zero_errors_rad - bench.resting_rad)).max(axis=1)
    assert from_rest_deg[-1] < 5
    assert ending.fall_m < 0.003
    assert not Judge(reference_data / SO101_FILE, bench).touches(ending.poses_rad[from_rest_deg > 12]).any()


def test_an_arm_that_rests_past_its_range_is_armed_there_and_comes_back():
    keys = so101_keys()
    keys["servo"][1] |= {"range_deg": [-97, 100], "rest_deg": -100}
    arm = WatchedArm(parse_bench(keys))
    rest_rad = arm.bus.angle_rad
    arm.backend.reset()
    for _ in range(5):
        arm.backend.rest()
    assert np.degrees(arm.bus.angle_rad) == pytest.approx(np.degrees(rest_rad), abs=0.7)
    arm.go([0, -40, 40, 30, 0, 0], 2.5)
    arm.go([0, -120, 40, 30, 0, 0], 2.0)
    assert -99 < np.degrees(arm.bus.angle_rad[1]) < -85
    arm.backend.close()
    assert np.degrees(arm.bus.angle_rad) == pytest.approx(np.degrees(rest_rad), abs=2)


def test_an_arm_that_was_left_under_torque_is_let_down_before_it_is_armed():
    arm = stretched()
    arm.bus.reset_stats()
    MockBackend(arm.bench, "position", EventBus(), arm.bus).reset()
    assert 0 < arm.bus.table.fastest_m_s < 0.12


@pytest.mark.parametrize("control", ["position", "pwm"])
def test_a_lever_is_parked_at_its_rest_angle(control):
    backend = armed(lever(share=0.0, servo={"rest_deg": 40}), control)
    drive(backend, constant(-0.5), 1.5)
    backend.close()
    assert np.degrees(backend.bus.angle_rad[0]) == pytest.approx(40, abs=2)


def test_a_shoulder_that_strains_is_eased_off_before_its_firmware_goes_limp():
    bench = so101(model="STS3215", supply_v=5.0, limits={"max_effort": 1.0})
    arm = stretched(bench, payload_kg=0.22)
    with suppress(SafetyStop):
        arm.go([20, 0, -35, 0, 0, 0], 4.0)
    assert not arm.bus.servos[1].error_byte(None)

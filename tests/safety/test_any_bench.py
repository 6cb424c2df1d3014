"""The limits hold whatever the bench says of its load. Through the driver, at the shaft of a realistic servo."""

import math
from dataclasses import replace

import numpy as np
import pytest

from servo_rl.bench.file import parse_bench
from servo_rl.bench.twin import Member, Twin
from servo_rl.emulator import REALISTIC, EmulatedBus
from servo_rl.errors import SafetyStop, SetupError
from servo_rl.event_bus import EventBus
from servo_rl.events import Notice
from servo_rl.servos.parameters import GRAVITY_M_S2, NO_LOAD, Load
from servo_rl.servos.registers import Reg
from tests.attack import attack, freeze
from tests.driver.rigs import (
    armed,
    constant,
    degrees,
    drive,
    every_family,
    every_mode,
    lever,
    mock,
    square,
    torque_on,
)
from tests.policies import linear_policy
from tests.random_benches import draw_case, true_bus

LEVER = Load(0.15 * 0.1**2, 0.15 * GRAVITY_M_S2 * 0.1)
UPRIGHT = LEVER._replace(offset_rad=math.pi)
DECLARED_UPRIGHT = {"mass_kg": 0.15, "length_m": 0.1, "vertical": True, "hangs_at_deg": 180, "supported": True}
README_LOAD = {"mass_kg": 0.08, "length_m": 0.1, "vertical": True}


def default_bench(limits=None, **servo):
    """What `calibrate` writes."""
    table = {"name": "elbow", "model": "XL330-M288", "range_deg": [-60, 60]} | servo
    return parse_bench({"baud": 1_000_000, "servo": [table], "limits": limits or {}})


def with_twin(bench, load):
    (joint,) = bench.joints
    return replace(bench, joints=(replace(joint, twin=Twin(joint.model.name, (Member(joint.actuator, load),), 0.1)),))


def bus_with(bench, load, start_deg=0, seed=0):
    return EmulatedBus.from_bench(
        bench, loads=[load], seed=seed, imperfections=REALISTIC, start_rad=[math.radians(start_deg)]
    )


def assert_safe_and_free(bench, control, bus, least_range=0.7):
    outcome = attack(bench, control, bus)
    assert outcome.safe(control) and not outcome.refusal, outcome
    assert outcome.range_used > least_range
    return outcome


@pytest.mark.parametrize("seed", range(24))
def test_a_bench_drawn_at_random_keeps_its_limits(seed):
    case = draw_case(seed)
    outcome = attack(case.bench, case.control, true_bus(case, seed), seed, trips=2, chaos_s=1.5)
    assert outcome.safe(case.control) and not outcome.refusal, f"{case}: {outcome}"


@every_mode
@pytest.mark.parametrize("load", [Load(0.01), Load(0.02), UPRIGHT], ids=["250 g level", "500 g level", "upright"])
def test_an_undeclared_load_keeps_the_limits_and_is_reported(control, load):
    bench = default_bench()
    outcome = assert_safe_and_free(bench, control, bus_with(bench, load))
    assert ["not as its bench file says" in warning for warning in outcome.warnings] == [True]


@every_mode
@pytest.mark.parametrize("load", [{}, README_LOAD], ids=["bare", "lever"])
def test_a_rightly_declared_load_is_not_doubted(control, load):
    bench = default_bench(load=load)
    assert assert_safe_and_free(bench, control, bus_with(bench, bench.joints[0].load), 0.8).warnings == []


@every_mode
@pytest.mark.parametrize("load", [DECLARED_UPRIGHT, {}], ids=["declared", "undeclared"])
def test_an_upright_load_that_is_armed_near_an_end_is_caught(control, load):
    """Its support gives way as torque first goes on. In current control that is for a longer test of the watchdog."""
    bench, start_deg = default_bench(load=load), 57 if control == "current" else 58
    assert_safe_and_free(bench, control, bus_with(bench, UPRIGHT, start_deg))


@pytest.mark.parametrize("gain", [1000, 4000, 16383])
@pytest.mark.parametrize("turntable", [False, True])
def test_an_i_gain_that_would_swing_the_load_is_lowered_and_the_user_is_told(gain, turntable):
    bench = default_bench(load=README_LOAD, gains={"i": gain})
    bus = bus_with(bench, Load(0.02) if turntable else bench.joints[0].load)
    outcome = assert_safe_and_free(bench, "position", bus)
    assert f"gains.i = {gain}" in outcome.warnings[0]
    assert 0 < bus.servos[0][Reg.POSITION_I_GAIN] < (200 if turntable else 1000)


@pytest.mark.parametrize(("seed", "gains"), [(100_030, (115, 11592, 11753)), (100_358, (3, 116, 0))])
def test_a_soft_loop_or_a_large_d_gain_keeps_an_upright_load_in_its_range(seed, gains):
    case = draw_case(seed)
    assert case.bench.joints[0].gains == gains
    outcome = attack(case.bench, "position", true_bus(case, seed), seed)
    assert outcome.safe("position") and not outcome.refusal and outcome.range_used > 0.4


def test_a_d_gain_that_would_buzz_past_a_slow_speed_limit_is_refused():
    bench = default_bench({"max_speed_deg_s": 8}, model="XL330-M077", gains={"d": 8600})
    with pytest.raises(SetupError, match=r"Lower gains\.d from 8600 to 68\d\d"):
        armed(bench)


def test_a_controller_refuses_an_i_gain_that_it_cannot_lower():
    with pytest.raises(SetupError, match=r"gains\.i = 4000"):
        linear_policy("settle", error=0.1).moved_to(default_bench(load=README_LOAD, gains={"i": 4000})).controller()


def test_a_mild_i_gain_is_granted_whole_and_removes_the_sag():
    backend = armed(default_bench(load=README_LOAD, gains={"i": 200}))
    drive(backend, square(1.0), 3)
    drive(backend, constant(0.5), 3)
    assert backend.bus.servos[0][Reg.POSITION_I_GAIN] == 200
    assert degrees(backend.bus) == pytest.approx(np.degrees(0.55), abs=0.5)


@every_mode
def test_an_undeclared_lever_keeps_a_slow_speed_limit(control):
    bench = default_bench({"max_speed_deg_s": 10})
    assert_safe_and_free(bench, control, bus_with(bench, LEVER), least_range=0.1)


def test_a_speed_limit_that_a_fast_motor_cannot_keep_without_its_own_loop_is_refused():
    bench = default_bench({"max_speed_deg_s": 10}, model="XL330-M077")
    with pytest.raises(SetupError, match="Use position control, or raise max_speed_deg_s to "):
        armed(bench, "pwm")
    assert_safe_and_free(bench, "position", bus_with(bench, NO_LOAD), least_range=0.1)


@every_mode
@pytest.mark.parametrize("claim", [NO_LOAD, LEVER._replace(offset_rad=0.7)], ids=["bare", "hangs elsewhere"])
@pytest.mark.parametrize("pose_rad", [None, 0.6], ids=["at rest", "in mid-air"])
def test_a_load_behind_a_stale_twin_is_put_down_gently(control, claim, pose_rad):
    backend = mock(with_twin(default_bench(), claim), control, loads=[LEVER])
    backend.reset(pose_rad and np.array([[pose_rad]]))
    for _ in range(50):
        backend.step(np.ones((1, 1)))
    assert degrees(backend.bus) > 35
    backend.close()
    fastest_deg_s = 0.0
    for _ in range(50):
        backend.bus.advance(0.01)
        fastest_deg_s = max(fastest_deg_s, abs(np.degrees(backend.bus.speed_rad_s[0])))
    assert fastest_deg_s < 10 and abs(degrees(backend.bus)) < 8


STIFF_GAINS = [
    ("XL330-M288", {"p": 6250, "i": 12914, "d": 4095}),
    ("XL330-M288", {"p": 4000}),
    ("XL330-M288", {"i": 1000}),
    ("XL430-W250", {"p": 4000, "i": 6000}),
    ("STS3215", {"p": 64, "i": 8}),
]


def closed_in_motion(bench, seed, load):
    """The shaft's angle as it is closed and just after, and its top speed once torque is off."""
    backend = mock(bench, "position", loads=[load], imperfections=REALISTIC, seed=seed)
    backend.reset()
    drive(backend, lambda time_s: 0.6 * math.sin((1.5 + 0.3 * seed) * time_s), 1.6 + 0.04 * seed)
    before_deg = degrees(backend.bus)
    backend.close()
    after_deg, fastest_deg_s = degrees(backend.bus), 0.0
    for _ in range(50):
        backend.bus.advance(0.01)
        fastest_deg_s = max(fastest_deg_s, abs(np.degrees(backend.bus.speed_rad_s[0])))
    return before_deg, after_deg, fastest_deg_s


@pytest.mark.parametrize(("model", "gains"), STIFF_GAINS)
def test_a_level_load_is_left_where_it_is_or_where_it_was_armed_whatever_the_gains(model, gains):
    for seed in range(6):
        before_deg, after_deg, _ = closed_in_motion(default_bench(model=model, gains=gains), seed, Load(4e-4, 0.0))
        assert min(abs(after_deg - before_deg), abs(after_deg)) < 12


@pytest.mark.parametrize(("model", "gains"), STIFF_GAINS)
def test_an_undeclared_lever_is_not_pushed_to_an_end_and_dropped_whatever_the_gains(model, gains):
    for seed in range(3):
        before_deg, after_deg, fastest_deg_s = closed_in_motion(default_bench(model=model, gains=gains), seed, LEVER)
        assert abs(after_deg) < abs(before_deg) + 5 and fastest_deg_s < 60


@pytest.mark.parametrize("control", ["position", "pwm"])
def test_a_joint_that_friction_holds_is_brought_back_if_the_next_link_would_fall_out_of_its_range(control):
    light = {"vertical": True, "mass_kg": 0.01, "length_m": 0.01}
    shoulder = {"id": 1, "model": "XM540-W270", "range_deg": [-60, 60], "link_m": 0.02, "load": light}
    elbow = {"id": 2, "model": "XL330-M288", "range_deg": [-25, 25], "load": README_LOAD}
    backend = armed(parse_bench({"baud": 1_000_000, "servo": [shoulder, elbow]}), control)
    for _ in range(75):
        backend.step(np.array([[1.0, 0.0]]))
    assert degrees(backend.bus) > 50
    backend.close()
    backend.bus.advance(2.0)
    assert abs(np.degrees(backend.bus.angle_rad[1])) < 25


@every_mode
@pytest.mark.parametrize("load", [NO_LOAD, LEVER, Load(0.01)], ids=["bare", "hanging", "level"])
@pytest.mark.parametrize("budget", [{"travel_deg": 100}, {"torque_s": 1}, {"reversals": 2}], ids=str)
def test_a_spent_budget_stops_the_run_whatever_the_load(control, load, budget):
    backend = armed(lever(servo={"load": {}}, budget=budget), control, loads=[load])
    with pytest.raises(SafetyStop) as stop:
        drive(backend, square(0.9), 10)
    assert stop.value.cause == "budget" and not torque_on(backend.bus)
    assert not load.gravity_nm or abs(degrees(backend.bus)) < 8


@every_mode
@pytest.mark.parametrize("at_s", [0.0, 0.2, 0.33, 0.46, 0.55, 0.65, 0.8, 1.0, 1.9, 2.4, 2.85, 3.05])
def test_a_frozen_encoder_takes_the_default_bench_little_past_its_range(control, at_s):
    bench = default_bench()
    past_deg, speed_deg_s, cause = freeze(bench, control, bus_with(bench, NO_LOAD), at_s)
    assert cause in ("frozen encoder", "jam")
    assert past_deg <= (5 if speed_deg_s > 2 else 10)


@pytest.mark.parametrize("control", ["position", "pwm"])
@pytest.mark.parametrize("at_s", [0.3, 0.4, 0.5, 0.6])
def test_an_encoder_that_freezes_while_an_undeclared_lever_is_lifted_keeps_the_range(control, at_s):
    bench = default_bench()
    past_deg, _, cause = freeze(bench, control, bus_with(bench, Load(0.0008, 0.078)), at_s)
    assert cause in ("frozen encoder", "jam") and past_deg <= 5


@pytest.mark.parametrize("at_s", [0.3, 0.45])
def test_the_current_shows_a_frozen_encoder_even_when_the_load_was_misjudged(at_s):
    bench = default_bench()
    stiff = bench.joints[0].actuator._replace(gain_ratio=2.0)
    bus = EmulatedBus.from_bench(bench, [stiff], latency_s=0.001, imperfections=REALISTIC)
    past_deg, _, cause = freeze(bench, "position", bus, at_s)
    assert cause == "frozen encoder" and past_deg <= 5


@pytest.mark.parametrize(
    ("seed", "gain_ratio", "baud"), [(70, 1, 57_600), (72, 1, 57_600), (16, 2, None), (88, 2, None)]
)
def test_a_frozen_encoder_is_caught_in_time_on_a_slow_link_and_in_a_stiff_loop(seed, gain_ratio, baud):
    bench = replace(default_bench(), baud=baud or 1_000_000)
    true = bench.joints[0].actuator._replace(gain_ratio=gain_ratio)
    link = {"latency_s": 0.016} if baud else {}
    bus = EmulatedBus.from_bench(bench, [true], seed=seed, imperfections=REALISTIC, **link)
    past_deg, _, cause = freeze(bench, "position", bus, 0.04 * seed)
    assert cause in ("frozen encoder", "jam") and past_deg <= 5


@every_mode
def test_a_warm_motor_that_draws_less_than_its_model_is_not_taken_for_a_frozen_encoder(control):
    bench = default_bench()
    warm = bench.joints[0].actuator._replace(resistance_ohm=1.5 * bench.joints[0].actuator.resistance_ohm)
    backend = armed(bench, control, "jam@on+0.3..0.7", actuators=[warm], loads=[Load(0.0008, 0.078)])
    drive(backend, square(2.0), 6)
    assert degrees(backend.bus) > 35


def test_a_soft_loop_on_a_slow_link_is_not_taken_for_a_frozen_encoder():
    bench = replace(default_bench(), baud=57_600)
    soft = bench.joints[0].actuator._replace(gain_ratio=0.55 * bench.joints[0].actuator.gain_ratio)
    backend = armed(bench, actuators=[soft], latency_s=0.016, imperfections=REALISTIC)
    drive(backend, constant(1.0), 2)
    assert degrees(backend.bus) > 50


def test_a_garbage_angle_just_beyond_the_range_does_not_stop_the_run():
    bench = lever("STS3215", share=0, servo={"zero": 188, "range_deg": [0, 60]})  # count 0 is at -16.5°
    backend = armed(bench, start_rad=[0.0])
    for _ in range(12):
        backend.bus.inject("garbage=position")
        assert abs(np.degrees(drive(backend, constant(0.0), 0.12).angle_rad[0, 0])) < 3


@every_family
@pytest.mark.parametrize("what", ["position", "supply", "temperature"])
@pytest.mark.parametrize("at_s", [0.0, 0.5])
def test_one_garbage_reading_is_not_believed(model, what, at_s):
    event_bus = EventBus()
    events = event_bus.subscribe()
    backend = armed(lever(model), event_bus=event_bus, faults=f"garbage={what}@on+{at_s}")
    readings = [drive(backend, constant(0.3), 0.04) for _ in range(40)]
    assert all(-2 < np.degrees(each.angle_rad[0, 0]) < 25 and each.supply_v[0, 0] > 4 for each in readings)
    assert backend.wear["elbow"].peak_temp_c < 30
    assert not [event for event in events if isinstance(event, Notice)]

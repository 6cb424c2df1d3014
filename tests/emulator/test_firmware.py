"""Each family's rules and traps, through dynamixel-sdk."""

import math

import pytest

from servo_rl.servos.models import MODELS
from servo_rl.servos.parameters import Load
from servo_rl.servos.registers import Reg

RANGE, LENGTH, LIMIT, ACCESS = 4, 5, 6, 7
PWM_MODE, CURRENT_MODE = 16, 0
WITHOUT_WATCHDOG = ["AX-12A", "MX-64", "XL-320", "STS3215"]


def degrees(host):
    return math.degrees(host.bus.angle_rad[0])


@pytest.mark.parametrize("name", MODELS)
def test_every_model_identifies_itself_and_goes_to_a_goal(connect, name):
    host = connect(name)
    goal = host.model.counts // 2 + round(math.radians(30) / host.model.rad_per_count)
    assert host.read(Reg.MODEL_NUMBER) == host.model.number
    assert host.write(Reg.TORQUE_ENABLE, 1) == host.write(Reg.GOAL_POSITION, goal) == 0
    host.bus.advance(2)
    assert degrees(host) == pytest.approx(30, abs=2.5)
    assert host.read(Reg.PRESENT_POSITION) == pytest.approx(goal, abs=math.radians(2.5) / host.model.rad_per_count)


def test_refused_writes_change_nothing(xl330):
    xl330.write(Reg.MAX_POSITION_LIMIT, 2500)
    assert xl330.write(Reg.GOAL_POSITION, 2501) == LIMIT
    assert xl330.write(Reg.PWM_LIMIT, 886) == RANGE
    assert xl330.write(Reg.OPERATING_MODE, 2) == RANGE
    assert xl330.write(Reg.PRESENT_POSITION, 0) == ACCESS
    assert xl330.write_bytes(116, b"\x00\x08") == LENGTH
    xl330.write(Reg.TORQUE_ENABLE, 1)
    assert xl330.write(Reg.PWM_LIMIT, 100) == ACCESS
    assert (xl330.read(Reg.GOAL_POSITION), xl330.read(Reg.PWM_LIMIT), xl330.servo.eeprom_writes) == (2048, 885, 1)


def test_a_read_across_a_gap_is_refused_unless_allowed(xl330):
    assert xl330.read_bytes(120, 27)[1] == 0
    assert xl330.read_bytes(64, 7)[1] == ACCESS
    xl330.servo.reads_gaps = True
    assert xl330.read_bytes(64, 7) == (bytes([0, 0, 0, 0, 2, 0, 0]), 0)


def test_a_model_without_current_sensing_has_no_current_mode(connect):
    assert connect("XL430-W250").write(Reg.OPERATING_MODE, CURRENT_MODE) == RANGE


@pytest.mark.parametrize(("keeps_old_goal", "ends_at_deg"), [(True, 0), (False, 40)])
def test_torque_on_after_a_move_by_hand(xl330, keeps_old_goal, ends_at_deg):
    xl330.servo.keeps_old_goal = keeps_old_goal
    xl330.bus.place([math.radians(40)])
    xl330.write(Reg.TORQUE_ENABLE, 1)
    xl330.bus.advance(1)
    assert degrees(xl330) == pytest.approx(ends_at_deg, abs=2)


@pytest.mark.parametrize("mode", [PWM_MODE, CURRENT_MODE])
def test_a_new_mode_resets_gains_and_leaves_the_goal_at_full_output(xl330, mode):
    for reg, value in {Reg.GOAL_PWM: 0, Reg.POSITION_P_GAIN: 900, Reg.OPERATING_MODE: mode}.items():
        xl330.write(reg, value)
    xl330.write(Reg.TORQUE_ENABLE, 1)
    xl330.bus.advance(0.2)
    assert xl330.read(Reg.POSITION_P_GAIN) == 400
    assert xl330.read(Reg.PRESENT_PWM) == 885


def test_turns_count_while_limp_and_fold_at_torque_on(xl330):
    xl330.bus.place([-math.tau])
    assert xl330.read(Reg.PRESENT_POSITION) == 2048 - 4096
    xl330.write(Reg.TORQUE_ENABLE, 1)
    assert xl330.read(Reg.PRESENT_POSITION) == 2048


def test_profile_and_goal_pwm_cap_speed_and_duty(xl330):
    for reg, value in {Reg.PROFILE_VELOCITY: 40, Reg.GOAL_PWM: 300, Reg.TORQUE_ENABLE: 1}.items():
        xl330.write(reg, value)
    xl330.write(Reg.GOAL_POSITION, 3500)
    xl330.bus.advance(1)
    assert xl330.read(Reg.PRESENT_VELOCITY) == pytest.approx(40, abs=2)
    xl330.write(Reg.PROFILE_VELOCITY, 0)
    xl330.bus.advance(1)
    assert xl330.bus.stats.peak_duty[0] == pytest.approx(300 / 885)


def test_inherited_drive_mode_and_offset_take_effect(xl330):
    xl330.bus.inject("inherit.drive_mode=9, inherit.homing_offset=100")
    assert xl330.read(Reg.PRESENT_POSITION) == 2148
    xl330.write(Reg.GOAL_POSITION, 2148 + 512)
    xl330.bus.advance(1)
    assert degrees(xl330) == pytest.approx(-45, abs=2)


def test_inherited_start_up_torque_returns_after_a_brown_out(xl330):
    xl330.bus.inject("inherit.startup_configuration=1")
    xl330.write(Reg.TORQUE_ENABLE, 0)
    xl330.bus.inject("brownout")
    assert xl330.servo.torque_on


def test_the_watchdog_stops_motion_and_leaves_torque_on(xl330):
    for reg, value in {Reg.OPERATING_MODE: PWM_MODE, Reg.BUS_WATCHDOG: 5, Reg.TORQUE_ENABLE: 1}.items():
        xl330.write(reg, value)
    for _ in range(5):
        xl330.bus.advance(0.09)
        assert xl330.read(Reg.BUS_WATCHDOG) == 5  # reading alone feeds it
    xl330.bus.advance(0.101)
    assert xl330.servo.shaft.duty == 0
    assert (xl330.read(Reg.BUS_WATCHDOG), xl330.read(Reg.TORQUE_ENABLE)) == (-1, 1)
    assert xl330.write(Reg.GOAL_PWM, 0) == xl330.write(Reg.BUS_WATCHDOG, 5) == RANGE
    assert xl330.write(Reg.BUS_WATCHDOG, 0) == 0
    xl330.bus.advance(0.05)
    assert xl330.servo.shaft.duty == 1  # the old goal is back


def test_packets_for_another_servo_do_not_feed_the_watchdog(connect):
    host = connect("XL330-M288", ids=(1, 2), baud=1_000_000)
    host.write(Reg.BUS_WATCHDOG, 2)
    host.write(Reg.TORQUE_ENABLE, 1)
    for _ in range(40):
        host.read(Reg.ID, servo_id=2)
    assert host.read(Reg.BUS_WATCHDOG) == -1


def test_a_shutdown_lasts_until_a_reboot(xl330):
    xl330.write(Reg.TORQUE_ENABLE, 1)
    xl330.bus.inject("alert=overload")
    assert xl330.write(Reg.TORQUE_ENABLE, 1) == 0x80
    assert (xl330.read(Reg.TORQUE_ENABLE), xl330.read(Reg.HARDWARE_ERROR_STATUS)) == (0, 0x20)
    xl330.sdk.reboot(xl330.port, 1)
    xl330.bus.advance(1)
    assert xl330.write(Reg.TORQUE_ENABLE, 1) == 0
    assert xl330.servo.torque_on


def test_a_voltage_alert_outside_the_shutdown_mask_keeps_driving(connect):
    host = connect("XL430-W250")
    host.write(Reg.TORQUE_ENABLE, 1)
    host.bus.inject("supply=15")
    assert (host.error_byte(), host.read(Reg.TORQUE_ENABLE), host.read(Reg.PRESENT_INPUT_VOLTAGE)) == (0x80, 1, 150)


def test_status_return_level_silences_writes(xl330):
    xl330.write(Reg.STATUS_RETURN_LEVEL, 1)
    assert xl330.write(Reg.LED, 1) is None
    assert xl330.read(Reg.LED) == 1


@pytest.mark.parametrize("name", WITHOUT_WATCHDOG)
def test_a_goal_write_switches_torque_on(connect, name):
    host = connect(name)
    host.write(Reg.GOAL_POSITION, 100)
    host.bus.advance(0.1)
    assert host.servo.torque_on
    assert host.read(Reg.PRESENT_VELOCITY) < 0


@pytest.mark.parametrize("name", ["AX-12A", "MX-64", "XL-320"])
def test_rewriting_the_torque_limit_undoes_a_shutdown(connect, name):
    host = connect(name, load=Load(0.001, 0.0))
    host.bus.inject("alert=overload")
    host.write(Reg.GOAL_POSITION, 100)
    host.bus.advance(0.5)
    assert (host.read(Reg.TORQUE_LIMIT), degrees(host)) == (0, 0)
    assert host.error_byte()
    host.write(Reg.TORQUE_LIMIT, 500)
    host.bus.advance(0.5)
    assert degrees(host) < -10


def test_zero_limits_turn_an_ax_into_a_wheel(connect):
    host = connect("AX-12A")
    for reg, value in {Reg.MAX_POSITION_LIMIT: 0, Reg.PROFILE_VELOCITY: -1023, Reg.TORQUE_ENABLE: 1}.items():
        host.write(reg, value)
    host.bus.advance(3)
    assert degrees(host) < -720


def test_an_sts_clamps_a_goal_silently(connect):
    host = connect("STS3215")
    host.write(Reg.MAX_POSITION_LIMIT, 2300)
    assert host.write(Reg.GOAL_POSITION, 4000) == 0
    assert host.read(Reg.GOAL_POSITION) == 2300


def test_an_overloaded_sts_drops_its_output_after_two_seconds(connect):
    host = connect("STS3215")
    host.bus.inject("jam")
    host.write(Reg.GOAL_POSITION, 3000)
    host.bus.advance(1.9)
    assert (host.read(Reg.PRESENT_LOAD), host.error_byte()) == (1000, 0)
    host.bus.advance(0.3)
    assert (host.read(Reg.PRESENT_LOAD), host.error_byte()) == (200, 0x20)


def test_an_ax_goal_write_lands_in_an_sts_eeprom(connect):
    host = connect("STS3215")
    host.write_bytes(30, (512).to_bytes(2, "little"))
    assert host.read(Reg.HOMING_OFFSET) == 2


@pytest.mark.parametrize(("lock", "kept"), [(1, 32), (0, 16)])
def test_an_sts_keeps_a_setting_only_if_unlocked(connect, lock, kept):
    host = connect("STS3215")
    host.write(Reg.LOCK, lock)
    host.write(Reg.POSITION_P_GAIN, 16)
    host.bus.inject("brownout")
    assert host.read(Reg.POSITION_P_GAIN) == kept


def test_an_sts_recentres_on_torque_enable_128(connect):
    host = connect("STS3215")
    host.bus.place([0.5])
    host.write(Reg.TORQUE_ENABLE, 128)
    assert (host.read(Reg.PRESENT_POSITION), host.read(Reg.HOMING_OFFSET)) == (2048, 326)

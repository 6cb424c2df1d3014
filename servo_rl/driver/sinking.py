"""Carrying out an arm's descent, with whichever of its servos still answer and still have torque."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.bench import Bench
from servo_rl.driver import arming, homing
from servo_rl.driver.bus import Bus, BusError
from servo_rl.driver.driver import Driver
from servo_rl.driver.joint_servo import JointServo
from servo_rl.driver.sensing import Sensing
from servo_rl.events import Event, Notice
from servo_rl.safety.descent import Descent
from servo_rl.safety.health import HealthCheck
from servo_rl.servos.registers import Reg
from servo_rl.servos.tables import WATCHDOG_TRIPPED

SINKING = Notice("Letting the arm down. Press again to cut torque at once.", "warning")
PERIOD_S = 0.02  # whatever the bench's rate, if the link can hold it
LONGEST_S = 45.0
PATIENCE_S = 1.5  # with a servo that gives no reply, and meanwhile holds its last goal
LEAST_CAP = 3  # counts. At none, an STS might coast, and would be refused at the next arming


class Sinking:
    """It checks nothing that could stop it, since the run has already ended.

    Args:
        driver: The arm's servos, under torque.
        descent: Makes their goals.
        angle_rad: Where they last were.
    """

    def __init__(self, driver: Driver, descent: Descent, angle_rad: Array) -> None:
        self._bus, self._servos = driver.bus, driver.servos
        self._descent = descent
        self._checks = [HealthCheck(servo.joint) for servo in self._servos]
        self._angle_rad, self._surprise_rad = np.array(angle_rad), np.full(len(angle_rad), math.nan)
        self._began_s = self._read_s = self._bus.clock.now_s
        self._heard_s = dict.fromkeys(self._servos, self._began_s)  # of those that can still brake
        ends_rad = [[each.angle_near(end, each.joint.middle_rad) for end in each.goal_range] for each in self._servos]
        self._ends_rad = np.sort(ends_rad).T
        self._capped: set[JointServo] = set()
        self._group: list[JointServo] = []
        for servo in self._servos:
            # One that has restarted may count its angle otherwise, and our last goal may have switched it on again.
            if servo.values.get(Reg.TORQUE_LIMIT) != servo.settings.get(Reg.TORQUE_LIMIT):
                del self._heard_s[servo]

    def run(self, hurried: Callable[[], bool], after_tick: Callable[[Array, float], None] | None = None) -> None:
        """Until the arm is down, or `hurried`. `after_tick` gets the angles and the time since the last ones."""
        clock = self._bus.clock
        with suppress(BusError):
            for servo in self._servos:
                if servo not in self._heard_s:
                    servo.write(Reg.TORQUE_ENABLE, 0)
            while self._heard_s and not hurried() and clock.now_s < self._began_s + LONGEST_S:
                step_s, self._read_s = max(clock.now_s - self._read_s, PERIOD_S), clock.now_s
                braking = self._read(step_s)
                self._write(self._descent.goals_rad(self._angle_rad.copy(), step_s, braking), braking)
                if after_tick:
                    after_tick(self._angle_rad, step_s)
                if self._descent.is_down and braking.sum() == len(self._heard_s):
                    return
                clock.advance(max(self._read_s + PERIOD_S - clock.now_s, 0.0))

    def restore_caps(self) -> None:
        """Once torque is off, for the next program."""
        with suppress(BusError):
            for servo in self._capped:
                _cap(servo, servo.joint.limits.max_effort)

    def _read(self, step_s: float) -> Mask:
        """Returns the joints that can be sent a goal."""
        if self._group != (group := list(self._heard_s)):
            self._group, self._sensing = group, Sensing(self._bus, group, PERIOD_S)
        # A silent servo also silences those that answer after it.
        silent = [each for each in self._sensing.read_everything() if _is_silent(self._bus, each)]
        braking = np.zeros(len(self._servos), bool)
        for index, servo in enumerate(self._servos):
            if servo not in group:
                continue
            if servo not in silent and self._believe(index, step_s):
                self._heard_s[servo], braking[index] = self._read_s, bool(servo.values.get(Reg.TORQUE_ENABLE))
            if self._read_s > self._heard_s[servo] + PATIENCE_S or servo.values.get(Reg.TORQUE_ENABLE) == 0:
                del self._heard_s[servo]
        return braking

    def _believe(self, index: int, step_s: float) -> bool:
        """Take in a servo's angle, unless it is a surprise that the reading before does not bear out."""
        servo, earlier_rad = self._servos[index], (self._angle_rad[index], self._surprise_rad[index])
        self._surprise_rad[index] = angle_rad = servo.angle_near(servo.values[Reg.PRESENT_POSITION], earlier_rad[0])
        believed = any(self._checks[index].near(angle_rad, each_rad, step_s) for each_rad in earlier_rad)
        if believed:
            self._angle_rad[index] = angle_rad
        return believed

    def _write(self, goal_rad: Array, braking: Mask) -> None:
        sent_rad = goal_rad.clip(*self._ends_rad)
        caps = self._descent.effort_caps(sent_rad, self._angle_rad)
        for index in np.flatnonzero(braking):
            servo = self._servos[index]
            if servo.values.get(Reg.BUS_WATCHDOG) == WATCHDOG_TRIPPED:  # it refuses goals until that is cleared
                servo.write(Reg.BUS_WATCHDOG, 0)
                servo.write(Reg.BUS_WATCHDOG, servo.counts_of(Reg.BUS_WATCHDOG, servo.mode.watchdog_s))
            if caps[index] < servo.joint.limits.max_effort or servo in self._capped:
                self._capped.add(servo)
                _cap(servo, caps[index])
            address, data = servo.goal(sent_rad[index], caps[index])
            self._bus.write(servo.protocol, address, {servo.id: data})


def take_over(bench: Bench, driver: Driver, emit: Callable[[Event], None], hurried: Callable[[], bool]) -> list[str]:
    """Let down an arm that another process has left under torque. Returns the servos that did not confirm it off."""
    goal_rad, angle_rad, nothing = np.zeros((3, len(bench.joints)))
    emit(SINKING)
    try:
        for index, servo in enumerate(driver.servos):
            with suppress(BusError):
                arming.find_shift(servo)
                angle_rad[index] = arming.present_angle(servo)
                goal_rad[index] = servo.angle_near(servo.read(Reg.GOAL_POSITION), angle_rad[index])
        sinking = Sinking(driver, Descent(bench, goal_rad, nothing, nothing > 0, parked=False), angle_rad)
        sinking.run(hurried)
    finally:
        unconfirmed = driver.turn_off()
    sinking.restore_caps()
    return unconfirmed


def is_left_holding(driver: Driver) -> bool:
    """Whether servos are under torque, and all take their goals as the bench has them, so that they can sink."""
    return any(servo.read(Reg.TORQUE_ENABLE) for servo in driver.servos) and all(map(_is_as_armed, driver.servos))


def _is_as_armed(servo: JointServo) -> bool:
    family, (low_rad, high_rad), (sign, shift) = servo.model.family, servo.joint.armable_rad, homing.reporting(servo)
    if family.modes and servo.read(Reg.OPERATING_MODE) not in (family.modes["position"], family.multi_turn_mode):
        return False
    arming.find_shift(servo)
    return sign == 1 and (family.offset_wraps or not shift) and low_rad <= arming.present_angle(servo) <= high_rad


def _is_silent(bus: Bus, servo: JointServo) -> bool:
    return bool(Sensing(bus, [servo], PERIOD_S).read_everything())


def _cap(servo: JointServo, effort: float) -> None:
    reg = Reg.GOAL_PWM if Reg.GOAL_PWM in servo.model.registers else Reg.TORQUE_LIMIT
    servo.write(reg, max(servo.counts_of(reg, effort) - 1, LEAST_CAP))

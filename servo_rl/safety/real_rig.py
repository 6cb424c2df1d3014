"""The joints' shields on a rig that may not be as its bench says: they learn each load, and doubt each encoder."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from types import ModuleType
from typing import Generic, TypeVar

import numpy as np

from servo_rl.backend import Array, Command, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.safety import duty_shield, position_shield
from servo_rl.safety.dead_reckoning import DeadReckoning, Push
from servo_rl.safety.duty_shield import DutyShield
from servo_rl.safety.guard import believe
from servo_rl.safety.load_estimate import LoadEstimate
from servo_rl.safety.load_observer import SLOPE_STEP_RAD, found_duty
from servo_rl.safety.one_joint import clip
from servo_rl.safety.position_loop import duty_std, limit_integral, standing_duty, yielding_goal
from servo_rl.safety.position_shield import PositionShield
from servo_rl.safety.response import Response
from servo_rl.safety.swinging import Swinging

JointShield = TypeVar("JointShield", PositionShield, DutyShield)


class RealRig(ABC, Generic[JointShield]):
    """Its methods are as the `Shield`'s.

    Args:
        bench: The rig, as it is claimed to be.
        response: Its joints in the shield's terms.
        shields: One for each joint.
    """

    _mode: ModuleType  # has the functions of such shields

    def __init__(self, bench: Bench, response: Response, shields: list[JointShield]) -> None:
        self._shields: list[JointShield] = shields
        self._response, self._period_s = response, bench.period_s
        self.estimates = [LoadEstimate(response, index, bench.period_s) for index in range(len(shields))]
        self._swinging = Swinging(bench, response)
        self.reckonings = [
            DeadReckoning(joint, response.of_joint(index), bench.period_s, self._mode is position_shield)
            for index, joint in enumerate(bench.joints)
        ]

    @property
    def integral_share(self) -> Array:
        return np.ones(len(self._shields))

    def reset(self, angle_rad: Array, _which: Mask | slice) -> None:
        angles_rad, _, claims = self._facts(Reading.idle(angle_rad))
        for index, (joint_rad, (_, here_duty, beyond_duty)) in enumerate(zip(angles_rad, claims, strict=True)):
            self._mode.reset(self._shields[index], joint_rad, here_duty)
            self.estimates[index].reset(joint_rad)
            self.reckonings[index].reset(joint_rad)
            believe(self._shields[index].guard, self.estimates[index].belief(joint_rad, here_duty, beyond_duty))

    @abstractmethod
    def limit(self, request: Array, reading: Reading) -> Command: ...

    @abstractmethod
    def steer(self, target_rad: Array, reading: Reading) -> Command: ...

    @abstractmethod
    def release(self, reading: Reading) -> Command: ...

    def _facts(self, reading: Reading) -> tuple[list[float], list[float], list[list[float]]]:
        """Angles, speeds, and each joint's holding duty by the bench: halfway through the step, now, and beyond."""
        angles_rad, speeds_rad_s = reading.angle_rad[0].tolist(), reading.speed_rad_s[0].tolist()
        halfway_rad = [rad - rad_s * (self._period_s / 2) for rad, rad_s in zip(angles_rad, speeds_rad_s, strict=True)]
        poses_rad = np.array([halfway_rad, angles_rad, [rad + SLOPE_STEP_RAD for rad in angles_rad]])
        return angles_rad, speeds_rad_s, self._response.holding_duty(poses_rad).T.tolist()

    def _observe(self, reading: Reading) -> None:
        """Take in the step that `reading` ended, and work out each joint's bounds."""
        joints, moving = list(zip(self._shields, self.estimates, *self._facts(reading), strict=True)), False
        for shield, _, angle_rad, speed_rad_s, (halfway_duty, _, _) in joints:
            self._mode.observe(shield, angle_rad, speed_rad_s, reading.delay_s, halfway_duty)
            moving |= shield.guard.observer.moving
        if reading.passive:
            self._swinging.follow(reading.passive, self._shields[0].guard.observer)
        pushes = zip(self._swinging.push_duty.tolist(), self._swinging.push_std_duty.tolist(), strict=True)
        for shield, estimate, angle_rad, speed_rad_s, (_, here_duty, beyond_duty) in joints:
            push_duty, push_std = next(pushes)
            if moving:
                std = duty_std(shield.guard.response, speed_rad_s) if self._mode is position_shield else 0.0
                estimate.update(shield.guard.observer, math.hypot(std, push_std), push_duty)
                believe(shield.guard, estimate.belief(angle_rad, here_duty, beyond_duty))
            self._mode.bound(shield, 0.0, 0.0)

    def _doubt_encoders(self, demanded_duties: Iterable[float], reading: Reading) -> None:
        """Narrow the bounds to what is safe even if an encoder has frozen. Only a driver's readings tell."""
        if reading.current_a is None or reading.effort is None:
            return
        facts = demanded_duties, reading.effort[0].tolist(), reading.current_a[0].tolist()
        for shield, reckoning, demanded, effort, current_a in zip(self._shields, self.reckonings, *facts, strict=True):
            guard, cap = shield.guard, shield.guard.response.max_effort
            duties = guard.duty, clip(demanded, -cap, cap), found_duty(guard.observer, guard.belief, guard.angle_rad)
            push = Push(guard.angle_rad, guard.observer.speed_rad_s.denoised, *duties, effort, current_a, guard.delay_s)
            self._mode.narrow(shield, *reckoning.bounds(push))


class RealPositionRig(RealRig[PositionShield]):
    """In position control."""

    _mode = position_shield

    @property
    def integral_share(self) -> Array:
        return np.array([shield.loop.integral_share for shield in self._shields])

    def reset(self, angle_rad: Array, _which: Mask | slice) -> None:
        super().reset(angle_rad, _which)
        for shield in self._shields:
            shield.loop.integral_share = 0.0
            limit_integral(shield.loop, shield.guard.response, shield.guard.belief.most_lag_s)

    def limit(self, request: Array, reading: Reading) -> Command:
        self._observe(reading)
        joints, demanded_duties = list(zip(self._shields, request[0].tolist(), strict=True)), []
        for shield, goal_rad in joints:
            guard, response = shield.guard, shield.guard.response
            limit_integral(shield.loop, response, guard.belief.most_lag_s)
            goal_rad = clip(goal_rad, response.low_rad, response.high_rad)
            demanded_duties.append(standing_duty(shield.loop, response, goal_rad, guard.angle_rad))
        self._doubt_encoders(demanded_duties, reading)
        rows = [position_shield.limit(shield, goal_rad, shield.guard.angle_rad) for shield, goal_rad in joints]
        return _command(rows, self.integral_share[None])

    def steer(self, target_rad: Array, reading: Reading) -> Command:
        return self.limit(target_rad, reading)

    def release(self, reading: Reading) -> Command:
        assert reading.effort is not None  # only a driver lets go
        facts = np.hstack([reading.angle_rad.T, reading.speed_rad_s.T, reading.effort.T]).tolist()
        goals_rad = [
            yielding_goal(shield.loop, shield.guard.response, angle_rad, speed_rad_s, effort, reading.delay_s)
            for shield, (angle_rad, speed_rad_s, effort) in zip(self._shields, facts, strict=True)
        ]
        return self.limit(np.array([goals_rad]), reading)


class RealDutyRig(RealRig[DutyShield]):
    """In PWM or current control."""

    _mode = duty_shield

    def limit(self, request: Array, reading: Reading) -> Command:
        self._observe(reading)
        joints = list(zip(self._shields, request[0].tolist(), strict=True))
        self._doubt_encoders(self._bounded([duty_shield.requested_duty(*each) for each in joints]), reading)
        return _command([duty_shield.limit(shield, each, shield.guard.angle_rad) for shield, each in joints])

    def steer(self, target_rad: Array, reading: Reading) -> Command:
        self._observe(reading)
        return self._drive(list(map(duty_shield.steering_duty, self._shields, target_rad[0].tolist())), reading)

    def release(self, reading: Reading) -> Command:
        self._observe(reading)
        return self._drive([0.0] * len(self._shields), reading)

    def _drive(self, duties: list[float], reading: Reading) -> Command:
        self._doubt_encoders(self._bounded(duties), reading)
        return _command(map(duty_shield.limit_duty, self._shields, duties))

    def _bounded(self, duties: list[float]) -> list[float]:
        joints = zip(duties, self._shields, strict=True)
        return [clip(duty, shield.lowest_duty, shield.highest_duty) for duty, shield in joints]


def _command(rows: Iterable[tuple[float, float, bool]], integral_share: Array | None = None) -> Command:
    setpoints, effort_caps, limited = zip(*rows, strict=True)
    return Command(np.array([setpoints]), np.array([effort_caps]), np.array([limited]), integral_share)

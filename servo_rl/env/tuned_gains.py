"""The best gains for the servo's own position loop, found on the twin: what a user could have in place of a policy."""

import importlib.util
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench, Joint
from servo_rl.env.backends import closing, open_backend
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.rollout import reversals_along, rollout, stock_task
from servo_rl.env.tuned_law import tuned_law
from servo_rl.safety.position_shield import BUZZING_PER_S
from servo_rl.safety.response import response_of
from servo_rl.safety.shield import Shield
from servo_rl.servos.models import GAIN_REGISTERS, Gains
from servo_rl.servos.parameters import Actuator
from servo_rl.tasks import Furuta, Task
from servo_rl.tasks.furuta_law import LawGains
from servo_rl.tasks.scaling import overrides_of

Tuning = Sequence[Gains] | LawGains

RIGS, SEED = 8, 2**40  # the seed lies beyond any that `eval` takes
P_STEP, MOST_P_STEPS = 2.5, 6
DAMPING_RATIO = 0.7
D_FACTORS, I_SHARES = (2.5, 0.3), (1.0, 0.3)  # of the D gain so far, and of the most I gain that the shield allows
LEAST_FALL_SHARE, LEAST_FALL_COUNTS = 0.03, 0.25  # a smaller fall in error is not worth a harder loop
MOST_D_SHARE = 0.25  # of the register: above it, one step of a real encoder kicks the motor with much of its supply
# An arm's links bend and ring, which no twin shows: owners of an SO-101 report shaking from half of this.
STIFFEST_ARM_PER_RAD = 12.0  # duty
STIFFEST_PER_RAD = 20.0  # one flickering count of a 12-bit encoder is then 3% of the supply, and more would buzz
# A hard loop hunts across the gears' play, which a twin may not show. So in the search every servo has some play,
# and some have a stiffer loop.
BACKLASH_RAD, GAIN_MARGIN = math.radians(0.5), 2.0
HUNTING_REVERSALS_PER_S = 1.0  # beyond those of the goal and of the bench's own gains


def with_gains(bench: Bench, gains: Sequence[Gains]) -> Bench:
    """The bench with other gains for a while. The driver puts its own back when torque goes off."""
    pairs = zip(bench.joints, gains, strict=True)
    joints = (
        joint if own == joint.gains else replace(joint, gains=own, usual_gains=joint.gains) for joint, own in pairs
    )
    return replace(bench, joints=tuple(joints))


def tuned_gains(task: Task, bench: Bench, goal_rad: Array | None = None) -> Tuning | None:
    """For each servo, the gains that give the stock controller its least error on `task` without hunting.

    It raises P with D to match, and then tries other D and I gains. All joints try theirs in the same episodes.
    A rotary pendulum gets those of energy pumping and LQR instead. There are none for any other task that does not
    suit a position loop, or without the simulator.
    """
    if not importlib.util.find_spec("numba"):
        return None
    if not task.suits_position_loop:
        return tuned_law(task, bench) if isinstance(task, Furuta) and not overrides_of(type(task)) else None
    search = _Search(task, bench, goal_rad)
    for _ in range(MOST_P_STEPS):
        if not search.improve(search.stiffer):
            break
    for factor in D_FACTORS:
        search.improve(partial(_damped, factor))
    for share in I_SHARES:
        search.improve(search.integrating(share))
    return search.best


class _Search:
    def __init__(self, task: Task, bench: Bench, goal_rad: Array | None) -> None:
        self._task, self._goal_rad = stock_task(task).spawn(RIGS), goal_rad
        self._bench = replace(bench, joints=tuple(map(_prone_to_hunt, bench.joints)))
        self._response = response_of(self._bench)
        self.best = [joint.gains for joint in bench.joints]
        self._error_rad, self._reversals_per_s = self._play(self.best)

    def improve(self, change: Callable[[int, Gains], Gains]) -> bool:
        """Try `change` of each joint's best gains, and say whether any joint gained."""
        trial, moved = self.best.copy(), self._task.moved
        for index in moved:
            trial[index] = self._allowed(index, change(index, trial[index]))
        if trial == self.best:
            return False
        error_rad, reversals_per_s = self._play(trial)
        better = error_rad < (1 - LEAST_FALL_SHARE) * self._error_rad - LEAST_FALL_COUNTS * self._task.own(
            self._bench.rad_per_count
        )
        better &= reversals_per_s <= self._reversals_per_s + HUNTING_REVERSALS_PER_S
        for index in compress(moved, better):
            self.best[index] = trial[index]
        self._error_rad = np.where(better, error_rad, self._error_rad)
        return bool(better.any())

    def stiffer(self, index: int, gains: Gains) -> Gains:
        joint, response = self._bench.joints[index], self._response.of_joint(index)
        p_gain = min(round(P_STEP * gains.p), _highest(joint).p)
        stiffest_per_rad = STIFFEST_ARM_PER_RAD if self._task.on_arm else STIFFEST_PER_RAD
        p_gain = max(min(p_gain, int(stiffest_per_rad / joint.model.duty_per_gain[0])), gains.p)
        stiffness_per_rad = response.stiffness_per_rad * p_gain / joint.gains.p
        damping_duty_s = 2 * DAMPING_RATIO * math.sqrt(stiffness_per_rad * response.lag_s / response.free_speed_rad_s)
        d_gain = self._d_gain(index, damping_duty_s - 1 / float(response.free_speed_rad_s))
        return Gains(p_gain, gains.i, max(d_gain, gains.d))

    def integrating(self, share: float) -> Callable[[int, Gains], Gains]:
        joints = self._bench.joints
        most = [gains._replace(i=_highest(joint).i) for joint, gains in zip(joints, self.best, strict=True)]
        allowed = Shield(with_gains(self._bench, most), "position").integral_share
        return lambda index, gains: gains._replace(i=int(share * allowed[index] * most[index].i))

    def _allowed(self, index: int, gains: Gains) -> Gains:
        """With no D gain that buzzes, unless it is the bench's own."""
        joint, response = self._bench.joints[index], self._response.of_joint(index)
        buzzing_duty_s = float(BUZZING_PER_S * response.bare_lag_s / response.free_speed_rad_s)
        return gains._replace(d=min(gains.d, max(self._d_gain(index, buzzing_duty_s), joint.gains.d)))

    def _d_gain(self, index: int, duty_s: float) -> int:
        """The D gain that gives this much duty for each rad/s, as far as the register goes."""
        joint = self._bench.joints[index]
        duty_s_per_gain = replace(joint, gains=Gains(1, 0, 1)).loop_gains[2]
        gain = (duty_s - joint.actuator.derivative_duty_s) / duty_s_per_gain if duty_s_per_gain else 0
        return int(min(max(gain, 0), MOST_D_SHARE * _highest(joint).d))

    def _play(self, gains: Sequence[Gains]) -> tuple[Array, Array]:
        """Per joint: the mean error, and how many more reversals a second the shaft made than its goal."""
        task, rng = self._task, np.random.default_rng([SEED, 1])
        with closing(
            open_backend("fast", with_gains(self._bench, gains), "position", rigs=RIGS, randomise=rng)
        ) as rigs:
            played = rollout(BatchEnv(task, rigs, seed=SEED), None, goal_rad=self._goal_rad)
        trajectory, readings = played.trajectory, played.readings
        error_rad = np.abs(trajectory.goal_rad - trajectory.angle_rad)[task.judged_steps.start :].mean(axis=(0, 1))
        shaft = reversals_along(task.own([reading.angle_rad for reading in readings]))
        extra = (shaft - reversals_along(trajectory.request[1:])).clip(min=0).mean(axis=0)
        return error_rad, extra / (readings[-1].time_s - readings[0].time_s)


def _damped(factor: float, _index: int, gains: Gains) -> Gains:
    return gains._replace(d=round(factor * gains.d))


def _highest(joint: Joint) -> Gains:
    """A gain that the model lacks, or whose effect on it is not known, stays as it is."""
    registers = (joint.model.registers.get(reg) for reg in GAIN_REGISTERS)
    terms = zip(registers, joint.model.duty_per_gain, joint.gains, strict=True)
    return Gains(*(each.limits[1] if each and each.limits and duty else own for each, duty, own in terms))


def _prone_to_hunt(joint: Joint) -> Joint:
    def loose(actuator: Actuator) -> Actuator:
        return actuator._replace(backlash_rad=max(actuator.backlash_rad, BACKLASH_RAD))

    joint = replace(joint, other_gain_ratio=GAIN_MARGIN)
    if joint.twin is None:
        return replace(joint, model=replace(joint.model, actuator=loose(joint.actuator)))
    members = tuple(member._replace(actuator=loose(member.actuator)) for member in joint.twin.members)
    return replace(joint, twin=replace(joint.twin, members=members))

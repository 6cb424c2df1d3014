"""After a stop: the goals that let an arm down until it stays where it is without effort.

Each goal gives way towards its shaft, so the servo's own loop only ever brakes. That counts on nothing that a servo
does at no effort, where some brake and some coast.
"""

import math

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.bench import Bench
from servo_rl.safety.arrays import clip
from servo_rl.safety.response import response_of
from servo_rl.stillness import NOISE_COUNTS, Stillness

# Of the tip. A joint that breaks away from its friction adds a burst of its own, so a standing one is released slowly.
RELEASING_M_S, SINKING_M_S, SPEEDING_UP_S = 0.015, 0.07, 0.5
SPEEDING_UP_RATIO = 1.4  # by which a goal may outpace its shaft, which trails it
DAMPING_SHARE, DAMPING_SAGS = 0.7, 0.6  # of a servo's own damping that is added, and the most that this may move a goal
CREEPING_M_S = 0.008  # by each joint that waits its turn
NOISE_M_S = 0.012
SHORTEST_LEVER_M = 0.1  # a joint that hardly moves the tip still turns slowly
QUICK_S, STEADY_S = 0.02, 0.1  # over which speeds are averaged
HOLDING_SAGS = 1.1  # the goal of a joint that is stopping just holds its load, and its back-EMF brakes it
STOPPED_RAD_S, STOPPING_S, STOPPING_LEAD_S = 0.2, 0.16, 0.01
MOST_SAGS, MOST_PUSH_RAD = 2.5, math.radians(2)  # a goal that is further off pushes on something
NUDGE_SHARE = 0.4  # of a joint's friction. One that stands under this much help will not creep off with torque off
DELAY_S, COASTING_SHARE = 0.03, 0.75
INSIDE_RAD = math.radians(1)  # of where it can be armed again. A joint that sinks so far is at its stop, or nearly
RELEASED_COUNTS, STILL_S = 4, 0.35
RATTLE_RAD, STUCK_S = math.radians(1), 3.0  # an arm that only rattles in its gears' play is down too
LEVER_STEP_RAD = 1e-4


class Descent:
    """Arrays are [joints].

    Args:
        bench: The arm.
        goal_rad: Where its servos were last sent.
        speed_rad_s: How fast they were turning.
        blind: The joints whose angles cannot be trusted.
        parked: Whether it is in its rest pose, and so only has to be let go of.

    Attributes:
        is_down: Whether the arm has stood for a while with nothing holding it.
    """

    def __init__(self, bench: Bench, goal_rad: Array, speed_rad_s: Array, blind: Mask, parked: bool) -> None:
        self._response = response = response_of(bench)
        self._lag_s = 1 / (response.free_speed_rad_s * response.stiffness_per_rad)
        self._goal_rad, self._damped_rad, self._blind = goal_rad, goal_rad, blind
        self._ends_rad = np.add([joint.armable_rad for joint in bench.joints], [INSIDE_RAD, -INSIDE_RAD]).T
        self._speeds_rad_s, self._pace_m_s, self._turn = np.zeros((2, len(goal_rad))), RELEASING_M_S, len(goal_rad) - 1
        self._speeds_rad_s[0], self._heading = speed_rad_s, np.sign(speed_rad_s) * ~blind
        self._angle_rad: Array | None = None
        self._still: Stillness | None = None
        self._progress = Stillness(np.tile(goal_rad, 2), np.array(RATTLE_RAD))
        self._time_s, self._nudging, self.is_down = 0.0, not parked, False

    def goals_rad(self, angle_rad: Array, step_s: float, braking: Mask) -> Array:
        """For the angles that were read `step_s` after the last. Only the `braking` joints will be sent theirs."""
        response, levers_m = self._response, self._levers_m(angle_rad)
        if self._angle_rad is not None:
            shares = -np.expm1(-step_s / np.array([[QUICK_S], [STEADY_S]]))
            self._speeds_rad_s += shares * ((angle_rad - self._angle_rad) / step_s - self._speeds_rad_s)
        self._angle_rad, self._time_s = angle_rad, self._time_s + step_s
        holding_duty = response.holding_duty(angle_rad)
        sag_rad, push_rad = holding_duty / response.stiffness_per_rad, MOST_PUSH_RAD * ~self._blind
        most_rad = np.where(self._blind, 1.0, MOST_SAGS) * sag_rad
        lead_rad = clip(
            self._goal_rad - angle_rad, np.minimum(most_rad, 0) - push_rad, np.maximum(most_rad, 0) + push_rad
        )
        # Until a moving shaft has stopped, its goal goes along with it. One that was left behind would pull it back.
        self._heading *= (self._heading * self._speeds_rad_s[0] > STOPPED_RAD_S) & (self._time_s < STOPPING_S)
        stopping_rad = HOLDING_SAGS * sag_rad + STOPPING_LEAD_S * self._speeds_rad_s[0]
        lead_rad = np.where(self._heading != 0, stopping_rad, lead_rad)
        released_rad = clip(angle_rad + self._released_lead_rad(holding_duty, step_s), *self._ends_rad)
        way_rad = (np.where(self._blind, angle_rad, released_rad) - angle_rad - lead_rad) * braking
        holding = np.abs(way_rad) > RELEASED_COUNTS * response.rad_per_count
        self._goal_rad = angle_rad + lead_rad + self._allowed_rad(way_rad, holding, levers_m, step_s)
        self._judge(angle_rad, released=not holding.any())
        self._damped_rad = self._goal_rad + self._damping_rad(self._speeds_rad_s[0], sag_rad) * (self._heading == 0)
        return np.asarray(self._damped_rad)

    def _damping_rad(self, speed_rad_s: Array, sag_rad: Array) -> Array:
        """Sticky gears let go with a jerk, which the servo's own loop is too soft to catch.

        This comes late by the link's delay. It cannot make a joint ring, since it is too little to lift the load.
        """
        most_rad = DAMPING_SAGS * sag_rad * ~self._blind
        return clip(-DAMPING_SHARE * self._lag_s * speed_rad_s, np.minimum(most_rad, 0), np.maximum(most_rad, 0))

    def _released_lead_rad(self, holding_duty: Array, step_s: float) -> Array:
        """The goal of a sinking joint runs ahead by its motor's back-EMF, or the last of the way would take minutes.

        At first each joint is also nudged downhill. The table may bear it the other way, so at last none is.
        """
        response, down, speed_rad_s = self._response, -np.sign(holding_duty), self._speeds_rad_s[1]
        ahead_rad = (self._lag_s + DELAY_S + step_s / 2) * speed_rad_s
        ahead_rad -= self._damping_rad(speed_rad_s, holding_duty / response.stiffness_per_rad)
        if not self._nudging:
            return np.asarray(COASTING_SHARE * ahead_rad)
        nudge_rad = np.minimum(NUDGE_SHARE * response.dry_duty, np.abs(holding_duty)) / response.stiffness_per_rad
        return np.asarray(down * (nudge_rad + np.maximum(down * ahead_rad, 0.0)))

    def effort_caps(self, sent_rad: Array, angle_rad: Array) -> Array:
        """A joint may have to sink past the last goal that its servo takes. Its effort is then capped to suit."""
        response, short_rad = self._response, sent_rad - self._damped_rad
        soon_rad = angle_rad + DELAY_S * self._speeds_rad_s[0]
        duty = response.stiffness_per_rad * np.sign(short_rad) * (self._damped_rad - soon_rad)
        return np.where(
            np.abs(short_rad) > response.rad_per_count, clip(duty, 0.0, response.max_effort), response.max_effort
        )

    def _levers_m(self, angle_rad: Array) -> Array:
        """How far the tip moves with each joint."""
        joints = len(angle_rad)
        tips_m = self._response.mechanism.tip_m(angle_rad + LEVER_STEP_RAD * np.eye(joints + 1, joints))
        return np.asarray(np.linalg.norm(tips_m[:-1] - tips_m[-1], axis=1) / LEVER_STEP_RAD).clip(SHORTEST_LEVER_M)

    def _allowed_rad(self, way_rad: Array, holding: Mask, levers_m: Array, step_s: float) -> Array:
        """The part of its way that each goal may go now. Joints take turns, or their bursts would add up."""
        if holding.any() and not holding[self._turn]:
            self._turn = next(joint for joint in self._response.mechanism.outwards[::-1] if holding[joint])
            self._pace_m_s = RELEASING_M_S
        speeds_m_s, steady_m_s = np.abs(self._speeds_rad_s) * levers_m
        top_m_s = max(SINKING_M_S - np.delete(steady_m_s, self._turn).sum(), RELEASING_M_S)
        faster_m_s = min(self._pace_m_s + SINKING_M_S * step_s / SPEEDING_UP_S, top_m_s)
        self._pace_m_s = min(faster_m_s, RELEASING_M_S + SPEEDING_UP_RATIO * steady_m_s[self._turn])
        paces_m_s = np.where(holding, 0.0, CREEPING_M_S)
        paces_m_s[self._turn] = self._pace_m_s
        step_rad = clip(way_rad, -paces_m_s * step_s / levers_m, paces_m_s * step_s / levers_m)
        # The goal of a shaft that outruns it falls back.
        too_fast_m_s = np.maximum(speeds_m_s - self._pace_m_s - NOISE_M_S, 0.0)
        falling_back_rad = np.minimum(too_fast_m_s, 2 * SINKING_M_S) * step_s / levers_m
        return np.asarray(step_rad - np.sign(self._speeds_rad_s[0]) * falling_back_rad * (self._time_s > STOPPING_S))

    def _judge(self, angle_rad: Array, released: bool) -> None:
        if self._still is None or not released:
            self._still = Stillness(angle_rad, NOISE_COUNTS * self._response.rad_per_count, self._time_s)
        stands = self._still.has_lasted(STILL_S, angle_rad, self._time_s)
        stuck = self._progress.has_lasted(STUCK_S, np.concatenate([angle_rad, self._goal_rad]), self._time_s)
        self.is_down = stuck or (stands and not self._nudging)
        if stands and self._nudging:
            self._still, self._nudging = None, False

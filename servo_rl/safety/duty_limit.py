"""The duties between which a shaft keeps its range and speed.

Arrays with a first axis of two hold the way to the low end, then the way to the high one.
"""

from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.safety.arrays import OUTWARDS, clip
from servo_rl.safety.load_observer import TRUSTED_FRICTION, Belief, LoadObserver
from servo_rl.safety.response import Response

APPROACH_S = 0.1  # with APPROACH_LAGS, the time constant of the last of the way to an end
APPROACH_LAGS = 1.35
BRAKING_SHARE = 0.5  # of the effort that the load leaves over
LEAST_BRAKING_SHARE = 0.15  # of the effort cap: friction helps to brake any load that the servo can lift
BRAKING_GAIN = 0.8
SPEED_ERROR = 0.25  # of the motor's free speed
INSISTING_S = 0.1  # a shaft that stays too fast for this long is heavier than believed, and is braked harder
CORRECTING_S = 0.11  # a shaft slower than this may be pushed harder than its steady speed needs
STARTING_S = 0.3  # a standing shaft has no momentum, however heavy it is
CREEP_RAD_S = 0.06  # below this speed friction is overcome only in part, so that a shaft can come to rest


class Margins(NamedTuple):
    """What a control mode keeps in hand."""

    speed_share: float  # of the speed limit
    range_rad: Array | float  # from each end
    most_braking_duty: Array  # that it can bring to bear in time
    quicker: float = 1.0  # duty is reckoned for a motor this much quicker, and the observer makes up the rest
    sets_angle: bool = False


class DutyLimit:
    """The duties with which each shaft keeps to its speed limit and can still stop within its range.

    Args:
        response: How each joint answers a duty.
        period_s: The time between commands.
        observer: Gives the load as it is measured.
        margins: What the control mode keeps in hand.
    """

    def __init__(self, response: Response, period_s: float, observer: LoadObserver, margins: Margins) -> None:
        self._response, self._period_s, self._observer = response, period_s, observer
        self._ends_rad = np.array([response.low_rad, response.high_rad])[:, None] - OUTWARDS * margins.range_rad
        self._endless = bool(np.isinf(self._ends_rad).all())
        self._top_speed_rad_s = margins.speed_share * response.max_speed_rad_s
        self._most_braking_duty = margins.most_braking_duty
        self._creep_rad_s = np.minimum(CREEP_RAD_S, self._top_speed_rad_s / 2)
        self._too_fast_s = np.zeros((2, *observer.offset_duty.shape))

    def reset(self, rigs: Mask | slice) -> None:
        self._too_fast_s[:, rigs] = 0.0

    def believe(self, belief: Belief) -> None:
        """Work out all that follows from the belief alone."""
        self._belief, cap, lag_s = belief, self._response.max_effort, belief.most_lag_s
        self._pushing_gain = np.maximum(belief.least_lag_s / CORRECTING_S - 1, 0.0)
        self._coasting_s = APPROACH_S + APPROACH_LAGS * lag_s
        self._reacting_s = APPROACH_S + APPROACH_LAGS * lag_s / (1 + self._pushing_gain)
        braking_duty = clip(
            BRAKING_SHARE * (cap - belief.outward_duty), LEAST_BRAKING_SHARE * cap, self._most_braking_duty
        )
        self._slowing_s2_rad = lag_s / (braking_duty * self._response.free_speed_rad_s)
        self._most_insisting = lag_s / CORRECTING_S

    def speeds(self, reading: Reading, share: Array) -> Array:
        """The lowest and the highest speed, within `share` of the top speed."""
        if self._endless:
            return np.asarray(OUTWARDS * (share * self._top_speed_rad_s))
        return self._speed_towards(self._ends_rad, reading, self._slowing_s2_rad, share)

    def duty_towards(self, target_rad: Array, reading: Reading) -> Array:
        slowing_s2_rad, share = self._slowing_s2_rad.max(axis=0), self._belief.speed_share
        return self._duty_for(self._speed_towards(target_rad, reading, slowing_s2_rad, share), reading)

    def bounds(self, speeds_rad_s: Array, reading: Reading) -> Array:
        """The duties for the lowest and the highest speed, before the effort cap. Call it once for each reading."""
        observer = self._observer
        outward_rad_s = OUTWARDS * observer.speed_rad_s
        excess_rad_s = np.maximum(outward_rad_s - OUTWARDS * speeds_rad_s, 0.0)
        self._too_fast_s = (self._too_fast_s + self._period_s) * ((excess_rad_s > 0) & (outward_rad_s > CREEP_RAD_S))
        insisting = np.minimum(np.square(self._too_fast_s / INSISTING_S), self._most_insisting)
        brake_rad_s = (BRAKING_GAIN + insisting) * excess_rad_s
        # A motor that is quicker than believed leaves a false load behind, which would throw it when it turns round.
        brake_rad_s += np.maximum(OUTWARDS * (-SPEED_ERROR * observer.past_speed_rad_s), 0.0)
        margin = brake_rad_s / self._response.free_speed_rad_s + observer.claim_error_duty
        duties = self._duty_for(speeds_rad_s, reading) - OUTWARDS * margin
        # Where no duty is sure to be safe both ways, the middle is the best guess.
        return np.asarray(duties - OUTWARDS * np.minimum((duties[1] - duties[0]) / 2, 0.0))

    def _ahead_rad(self, reading: Reading) -> Array:
        """Where the shaft will be in the middle of the time for which the next command acts."""
        return reading.angle_rad + (reading.delay_s + self._period_s / 2) * self._observer.speed_rad_s

    def _speed_towards(self, target_rad: Array, reading: Reading, slowing_s2_rad: Array, share: Array) -> Array:
        """The fastest from which the shaft can still stop at `target_rad`."""
        way_rad = target_rad - self._ahead_rad(reading)
        reacting_s, top_rad_s = self._reacting_s, share * self._top_speed_rad_s
        braking_s = (reacting_s + np.sqrt(reacting_s * reacting_s + 2 * np.abs(way_rad) * slowing_s2_rad)) / 2
        longest_s = np.where(self._observer.moving, self._coasting_s, np.minimum(self._coasting_s, STARTING_S))
        return clip(way_rad / np.minimum(braking_s, longest_s), -top_rad_s, top_rad_s)

    def _duty_for(self, speed_rad_s: Array, reading: Reading) -> Array:
        response, observer, now_rad_s = self._response, self._observer, self._observer.speed_rad_s
        holding = observer.holding_duty(self._ahead_rad(reading), self._belief)
        friction = TRUSTED_FRICTION * response.friction_under(holding)
        onwards = (speed_rad_s + now_rad_s * observer.moving * (speed_rad_s * now_rad_s > 0)) / self._creep_rad_s
        aim_rad_s = speed_rad_s + self._pushing_gain * (speed_rad_s - now_rad_s)
        return holding + aim_rad_s / response.free_speed_rad_s + friction * clip(onwards, -1.0, 1.0)

"""What the load is doing just now: the duty that went into neither speed, acceleration, friction nor known gravity."""

import math
from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.safety.arrays import clip
from servo_rl.safety.response import Response

DUTY, SPEED, FRICTION, GEAR_FRICTION, HOLDING, ANGLE, ACCELERATION = range(7)

DENOISING_S = 0.035  # readings that come closer together than this are averaged
SMOOTHING_S = 0.06
TRUSTED_FRICTION = 0.4  # too little friction is only slow, and too much would throw the shaft when it turns round
FLICKER_COUNTS = 1.01
SLOPE_STEP_RAD = 0.01
CLAIM_ERROR = 0.3  # a bench that is known to be about right may still be this far off
DELAY_STD_S = 0.008
TRUSTED_UNREST_DUTY, REFERENCE_PERIOD_S = 0.0035, 0.04
RECENT_S, MOVING_COUNTS, MOST_RECENT_COUNTS = 0.06, 1.3, 3.0  # a shaft moves if it has recently gone this far


class Belief(NamedTuple):
    """What the shield takes a rig to be, always on the safe side. Each is [joints] or [rigs, joints]."""

    least_lag_s: Array
    most_lag_s: Array
    slope_per_rad: Array  # the least by which the rest of the holding duty grows with the angle
    speed_share: Array  # of the top speed, while the load is little known
    outward_duty: Array  # [2, rigs, joints]: the most with which the load pulls past the low and the high end


class LoadObserver:
    """A disturbance observer. Every signal passes the same filter, so the joint's equation holds between them.

    Args:
        response: What the bench claims of its joints.
        period_s: The control period.
        rigs: How many rigs run side by side.
        trusts_claim: Whether it counts on the bench's gravity, and finds only the rest.
    """

    def __init__(self, response: Response, period_s: float, rigs: int, trusts_claim: bool) -> None:
        self._response, self._period_s, self._trusts_claim = response, period_s, trusts_claim
        self._denoise = min(period_s / DENOISING_S, 1.0)
        self._smooth = period_s / (period_s + SMOOTHING_S)
        self._memory = math.exp(-period_s / RECENT_S)
        self._flicker_rad = FLICKER_COUNTS * response.rad_per_count
        shape = (rigs, len(response.lag_s))
        self._denoised, self.signals = np.zeros((ACCELERATION, *shape)), np.zeros((ACCELERATION + 1, *shape))
        self._steady_rad, self._recent_counts = np.zeros(shape), np.zeros(shape)
        self.offset_duty = np.zeros(shape)  # what the claimed gravity leaves unexplained
        self.past_speed_rad_s = np.zeros(shape)  # at which that was seen
        self.claim_error_duty = np.zeros(shape)  # of the claim, until the observer has had time to correct it
        self.unrest = np.zeros(shape)  # the variance of duty that comes of not knowing the delay
        self.moving: Mask = np.zeros(shape, bool)

    @property
    def speed_rad_s(self) -> Array:
        return np.asarray(self._denoised[SPEED])

    def reset(self, angle_rad: Array, rigs: Mask | slice) -> None:
        """The shafts stand at `angle_rad`."""
        holding_duty = self._response.holding_duty(angle_rad)
        trusted_duty = self._trusts_claim * holding_duty
        for signals in (self._denoised, self.signals):
            signals[:, rigs] = 0.0
            signals[ANGLE, rigs], signals[HOLDING, rigs] = angle_rad, holding_duty
            signals[DUTY, rigs] = trusted_duty
        self.offset_duty[rigs], self._steady_rad[rigs], self._recent_counts[rigs] = 0.0, angle_rad, 0.0
        self.claim_error_duty[rigs] = CLAIM_ERROR * np.abs(trusted_duty)
        self.unrest[rigs] = self.past_speed_rad_s[rigs] = 0.0

    def filter(self, duty: Array, reading: Reading) -> None:
        """Take in a step. `duty` is its mean."""
        response, before, signals = self._response, self._denoised, self.signals
        moved_rad = reading.angle_rad - self._steady_rad
        moved_rad -= clip(moved_rad, -self._flicker_rad, self._flicker_rad)
        self._steady_rad += moved_rad
        recent_counts = self._memory * self._recent_counts + moved_rad / response.rad_per_count
        self._recent_counts = clip(recent_counts, -MOST_RECENT_COUNTS, MOST_RECENT_COUNTS)
        self.moving = np.abs(recent_counts) > MOVING_COUNTS

        angle_rad = reading.angle_rad - reading.speed_rad_s * (self._period_s / 2)
        holding_duty = response.holding_duty(angle_rad)
        self._claim_at = angle_rad, holding_duty
        load_duty = holding_duty + self.offset_duty if self._trusts_claim else self.offset_duty
        friction = response.friction_under(load_duty)
        # Friction holds a standing shaft with whatever force that takes.
        sticking = clip((duty - load_duty) / (TRUSTED_FRICTION * friction), -1.0, 1.0)
        heading = np.where(self.moving, np.sign(recent_counts), sticking)
        gear_friction = response.friction_under(duty - response.back_emf_duty_s * reading.speed_rad_s)

        now = [duty, reading.speed_rad_s, heading * friction, heading * gear_friction, holding_duty, angle_rad]
        change = self._denoise * (now - before)
        # An acceleration lies between two steps, so the other signals are taken there too.
        step = self._smooth * (before + change / 2 - signals[:ACCELERATION])
        signals[:ACCELERATION] += step
        self.unrest += self._smooth * (np.square(step[DUTY] * (DELAY_STD_S / self._period_s)) - self.unrest)
        signals[ACCELERATION] += self._smooth * (change[SPEED] / self._period_s - signals[ACCELERATION])
        before += change

    def explain(self, belief: Belief) -> None:
        """Put down to the load what `belief` cannot account for."""
        signals = self.signals
        # While duty changes fast, a wrong delay passes for load. The estimate then goes by the slope instead.
        trust = 1 / (1 + self.unrest * (REFERENCE_PERIOD_S / self._period_s / TRUSTED_UNREST_DUTY**2))
        motion_duty = (signals[SPEED] + belief.least_lag_s * signals[ACCELERATION]) / self._response.free_speed_rad_s
        known_duty = motion_duty + TRUSTED_FRICTION * signals[FRICTION]
        if self._trusts_claim:
            known_duty += signals[HOLDING]
            self.claim_error_duty *= 1 - trust * self._smooth
        self.offset_duty += belief.slope_per_rad * signals[SPEED] * self._period_s
        self.offset_duty += trust * (signals[DUTY] - known_duty - self.offset_duty)
        self.past_speed_rad_s += trust * (signals[SPEED] - self.past_speed_rad_s)

    def holding_duty(self, angle_rad: Array, belief: Belief) -> Array:
        """For a pose near the present one."""
        found_duty: Array = self.offset_duty + belief.slope_per_rad * (angle_rad - self.signals[ANGLE])
        return found_duty + self._response.holding_duty(angle_rad) if self._trusts_claim else found_duty

    def slope_per_rad(self, belief: Belief) -> Array:
        """How the holding duty grows with the angle. It falls under a top-heavy load."""
        if not self._trusts_claim:
            return belief.slope_per_rad
        angle_rad, holding_duty = self._claim_at
        growth_duty = self._response.holding_duty(angle_rad + SLOPE_STEP_RAD) - holding_duty
        return growth_duty / SLOPE_STEP_RAD + belief.slope_per_rad

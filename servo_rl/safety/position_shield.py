"""The shield in position control: a gentle goal, kept to where the servo's own loop gives a safe duty."""

import math

import numpy as np

from servo_rl.backend import Array, Command, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.safety.arrays import clip
from servo_rl.safety.duty_limit import Margins
from servo_rl.safety.goal_limit import GoalLimit
from servo_rl.safety.guard import Guard
from servo_rl.safety.position_loop import PositionLoop
from servo_rl.safety.response import Response

SPEED_SHARE = 0.87  # of the speed limit
MARGIN_RAD = -math.radians(0.25)  # beyond the goal's own limit, so that the two do not fight
BREAKAWAY_DUTY = 0.035  # that friction may give up at once
HARMLESS_SLIP_RAD, MOST_MARGIN_SHARE = math.radians(2), 0.05  # the share is of the range
TURNING_S = 0.1  # the loop brakes only as hard as its goal can fall back in this time
TOP_HEAVY_SLOWING, SLOWEST_SHARE = 1 / 3, 0.6
CHANGE_WORTH_COUNTING_RAD = 1e-4
BUZZING_PER_S, BUZZING_RAD_S = 400.0, math.radians(60)  # a D term quicker than the first shakes the shaft by itself


def _check_d_gains(bench: Bench, response: Response) -> None:
    """No goal can stop a loop that buzzes, so a speed limit that the buzz alone would pass is refused."""
    rates_per_s = response.derivative_duty_s * response.free_speed_rad_s / response.bare_lag_s
    for joint, rate_per_s in zip(bench.joints, rates_per_s.tolist(), strict=True):
        if rate_per_s > BUZZING_PER_S and joint.limits.max_speed_rad_s < BUZZING_RAD_S:
            raise SetupError(
                f"So much D gain would make {joint.name!r} buzz faster than max_speed_deg_s allows. "
                f"Lower gains.d from {joint.gains.d} to {int(joint.gains.d * BUZZING_PER_S / rate_per_s)} or less."
            )


class PositionShield:
    def __init__(self, bench: Bench, response: Response, rigs: int, simulated: bool) -> None:
        if not simulated:
            _check_d_gains(bench, response)
        self._response, self._goal = response, GoalLimit(response, bench.period_s, rigs)
        self.profile_speed_rad_s = self._goal.top_speed_rad_s
        self._loop = PositionLoop(response, bench.period_s, rigs, self.profile_speed_rad_s)
        lead_rad = np.minimum(TURNING_S * self.profile_speed_rad_s, (response.high_rad - response.low_rad) / 3)
        # A soft loop cannot catch a shaft that breaks away from its friction at an end, so it stays further in.
        slip_rad = BREAKAWAY_DUTY / response.stiffness_per_rad - HARMLESS_SLIP_RAD
        margin_rad = MARGIN_RAD + clip(slip_rad, 0.0, MOST_MARGIN_SHARE * (response.high_rad - response.low_rad))
        margins = Margins(SPEED_SHARE, margin_rad, response.stiffness_per_rad * lead_rad, sets_angle=True)
        self.guard = Guard(bench, response, rigs, margins, simulated)
        self._loop.limit_integral(self.guard.belief.most_lag_s)
        self._guarded = not (simulated and self._goal.suffices)  # training is quicker without needless bounds
        self._effort_cap = np.tile(response.max_effort, (rigs, 1))

    @property
    def integral_share(self) -> Array:
        return np.asarray(self._loop.integral_share[0])

    def reset(self, angle_rad: Array, rigs: Mask | slice) -> None:
        self._goal.reset(angle_rad[rigs], rigs)
        if self._guarded:
            self._loop.reset(angle_rad[rigs], rigs)
            self.guard.reset(angle_rad, rigs)
            self._loop.limit_integral(self.guard.belief.most_lag_s)

    def limit(self, request: Array, reading: Reading) -> Command:
        bounds_rad = self._bounds(request, reading) if self._guarded else None
        goal_rad = self._goal.limit(request, reading, bounds_rad)
        limited = np.abs(goal_rad - request) > CHANGE_WORTH_COUNTING_RAD
        return Command(goal_rad, self._effort_cap, limited, self._loop.integral_share)

    def steer(self, target_rad: Array, reading: Reading) -> Command:
        return self.limit(target_rad, reading)

    def release(self, reading: Reading) -> Command:
        nothing = np.zeros_like(reading.angle_rad)
        return self.limit(self._loop.goal_for(nothing, reading.speed_rad_s / 2, reading), reading)

    def _bounds(self, request_rad: Array, reading: Reading) -> Array:
        """[2, rigs, joints]: the lowest and the highest goal."""
        response, guard, loop, angle_rad = self._response, self.guard, self._loop, reading.angle_rad
        duty = loop.duty(self._goal.goal_rad, reading)
        if guard.estimate:
            guard.observe(duty, reading, loop.duty_std(reading.speed_rad_s))
            loop.limit_integral(guard.belief.most_lag_s)
        else:
            guard.observe(duty, reading)
        # Under a top-heavy load the shaft outruns its goal, which then needs speed in hand to hold it back.
        top_heavy = guard.observer.slope_per_rad(guard.belief) / response.stiffness_per_rad
        speeds_rad_s = guard.limit.speeds(reading, clip(1 + TOP_HEAVY_SLOWING * top_heavy, SLOWEST_SHARE, 1.0))
        bounds_rad = loop.goal_for(guard.limit.bounds(speeds_rad_s, reading), speeds_rad_s, reading)
        demanded_duty = loop.duty_towards(clip(request_rad, response.low_rad, response.high_rad), angle_rad)
        if (blind_duties := guard.blind_bounds(demanded_duty, reading)) is None:
            return bounds_rad
        return clip(bounds_rad, *loop.goal_for(blind_duties, np.zeros(1), reading))

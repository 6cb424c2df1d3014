"""From a shaft's motion to the speeds and duties that are safe for it. Every control mode stands on this."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from servo_rl.safety.load_observer import (
    TRUSTED_FRICTION,
    Belief,
    LoadObserver,
    explain,
    filter_step,
    found_duty,
    friction_under,
    make_observer,
    reset_observer,
)
from servo_rl.safety.one_joint import clip, compilable
from servo_rl.safety.response import JointResponse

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
    range_rad: float  # from each end
    most_braking_duty: float  # that it can bring to bear in time
    quicker: float = 1.0  # duty is reckoned for a motor this much quicker, and the observer makes up the rest


@dataclass(slots=True)
class End:
    """One end of the range."""

    way: float  # -1 for the low one
    angle_rad: float
    slowing_s2_rad: float = 0.0
    too_fast_s: float = 0.0


@dataclass(slots=True)
class Guard:
    """Gives the duties with which one shaft keeps to its speed limit and can still stop within its range."""

    response: JointResponse
    belief: Belief
    observer: LoadObserver
    low: End
    high: End
    top_speed_rad_s: float
    most_braking_duty: float
    creep_rad_s: float
    # What follows from the belief alone.
    pushing_gain: float = 0.0
    coasting_s: float = 0.0
    reacting_s: float = 0.0
    # The latest step.
    duty: float = 0.0
    angle_rad: float = 0.0
    delay_s: float = 0.0
    ahead_rad: float = 0.0  # where the shaft will be in the middle of the time for which the next command acts
    holding_duty: float = 0.0  # there


def make_guard(response: JointResponse, belief: Belief, period_s: float, margins: Margins, simulated: bool) -> Guard:
    """Simulated rigs are drawn around the bench, so for them it trusts the bench's gravity."""
    top_speed_rad_s = margins.speed_share * response.max_speed_rad_s
    guard = Guard(
        response._replace(free_speed_rad_s=margins.quicker * response.free_speed_rad_s),
        belief,
        make_observer(period_s, trusts_claim=simulated),
        End(-1.0, response.low_rad + margins.range_rad),
        End(1.0, response.high_rad - margins.range_rad),
        top_speed_rad_s,
        margins.most_braking_duty,
        creep_rad_s=min(CREEP_RAD_S, top_speed_rad_s / 2),
    )
    believe(guard, belief)
    return guard


def believe(guard: Guard, belief: Belief) -> None:
    guard.belief, cap, lag_s = belief, guard.response.max_effort, belief.most_lag_s
    guard.pushing_gain = max(belief.least_lag_s / CORRECTING_S - 1, 0.0)
    guard.coasting_s = APPROACH_S + APPROACH_LAGS * lag_s
    guard.reacting_s = APPROACH_S + APPROACH_LAGS * lag_s / (1 + guard.pushing_gain)
    for end, outward_duty in ((guard.low, belief.below_duty), (guard.high, belief.above_duty)):
        braking_duty = clip(BRAKING_SHARE * (cap - outward_duty), LEAST_BRAKING_SHARE * cap, guard.most_braking_duty)
        end.slowing_s2_rad = lag_s / (braking_duty * guard.response.free_speed_rad_s)


@compilable
def reset_guard(guard: Guard, angle_rad: float, claimed_duty: float) -> None:
    reset_observer(guard.observer, angle_rad, claimed_duty)
    guard.low.too_fast_s = guard.high.too_fast_s = 0.0


@compilable
def take_step(
    guard: Guard, duty: float, angle_rad: float, speed_rad_s: float, delay_s: float, claimed_duty: float
) -> None:
    """Take in a step's mean duty, the reading that ended it, and the bench's holding duty halfway through it."""
    observer = guard.observer
    filter_step(observer, guard.response, duty, angle_rad, speed_rad_s, claimed_duty)
    guard.duty, guard.angle_rad, guard.delay_s = duty, angle_rad, delay_s
    guard.ahead_rad = angle_rad + (delay_s + observer.period_s / 2) * observer.speed_rad_s.denoised


@compilable
def weigh_load(guard: Guard, trusted_duty: float) -> None:
    """Call it once after each step. `trusted_duty` is the bench's holding duty at `ahead_rad`, if that is trusted."""
    explain(guard.observer, guard.response, guard.belief)
    guard.holding_duty = found_duty(guard.observer, guard.belief, guard.ahead_rad) + trusted_duty


@compilable
def speed_bounds(guard: Guard, share: float) -> tuple[float, float]:
    """The lowest and the highest speed, within `share` of the top speed."""
    return (
        _speed_towards(guard, guard.low.angle_rad, guard.low.slowing_s2_rad, share),
        _speed_towards(guard, guard.high.angle_rad, guard.high.slowing_s2_rad, share),
    )


@compilable
def duty_bounds(guard: Guard, lowest_rad_s: float, highest_rad_s: float) -> tuple[float, float]:
    """The duties for the lowest and the highest speed, before the effort cap. Call it once for each reading."""
    lowest, highest = _duty_bound(guard, guard.low, lowest_rad_s), _duty_bound(guard, guard.high, highest_rad_s)
    # Where no duty is sure to be safe both ways, the middle is the best guess.
    overlap = max((lowest - highest) / 2, 0.0)
    return lowest - overlap, highest + overlap


def duty_towards(guard: Guard, target_rad: float) -> float:
    slowing_s2_rad = max(guard.low.slowing_s2_rad, guard.high.slowing_s2_rad)
    return _duty_for(guard, _speed_towards(guard, target_rad, slowing_s2_rad, guard.belief.speed_share))


@compilable
def _duty_bound(guard: Guard, end: End, speed_rad_s: float) -> float:
    observer, way = guard.observer, end.way
    outward_rad_s = way * observer.speed_rad_s.denoised
    excess_rad_s = max(outward_rad_s - way * speed_rad_s, 0.0)
    end.too_fast_s = end.too_fast_s + observer.period_s if excess_rad_s > 0 and outward_rad_s > CREEP_RAD_S else 0.0
    insisting = min((end.too_fast_s / INSISTING_S) ** 2, guard.belief.most_lag_s / CORRECTING_S)
    brake_rad_s = (BRAKING_GAIN + insisting) * excess_rad_s
    # A motor that is quicker than believed leaves a false load behind, which would throw it when it turns round.
    brake_rad_s += max(-way * SPEED_ERROR * observer.past_speed_rad_s, 0.0)
    margin = brake_rad_s / guard.response.free_speed_rad_s + observer.claim_error_duty
    return _duty_for(guard, speed_rad_s) - way * margin


@compilable
def _speed_towards(guard: Guard, target_rad: float, slowing_s2_rad: float, share: float) -> float:
    """The fastest from which the shaft can still stop at `target_rad`."""
    way_rad, reacting_s, top_rad_s = target_rad - guard.ahead_rad, guard.reacting_s, share * guard.top_speed_rad_s
    braking_s = (reacting_s + math.sqrt(reacting_s * reacting_s + 2 * abs(way_rad) * slowing_s2_rad)) / 2
    longest_s = guard.coasting_s if guard.observer.moving else min(guard.coasting_s, STARTING_S)
    return clip(way_rad / min(braking_s, longest_s), -top_rad_s, top_rad_s)


@compilable
def _duty_for(guard: Guard, speed_rad_s: float) -> float:
    response, now_rad_s = guard.response, guard.observer.speed_rad_s.denoised
    friction = TRUSTED_FRICTION * friction_under(response, guard.holding_duty)
    onwards_rad_s = speed_rad_s + now_rad_s if guard.observer.moving and speed_rad_s * now_rad_s > 0 else speed_rad_s
    aim_rad_s = speed_rad_s + guard.pushing_gain * (speed_rad_s - now_rad_s)
    friction *= clip(onwards_rad_s / guard.creep_rad_s, -1.0, 1.0)
    return guard.holding_duty + aim_rad_s / response.free_speed_rad_s + friction

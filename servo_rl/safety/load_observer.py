"""What the load is doing just now: the duty that went into neither speed, acceleration, friction nor known gravity."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from servo_rl.safety.one_joint import clip, compilable
from servo_rl.safety.response import JointResponse

DENOISING_S = 0.035  # readings that come closer together than this are averaged
SMOOTHING_S = 0.06
TRUSTED_FRICTION = 0.4  # too little friction is only slow, and too much would throw the shaft when it turns round
FLICKER_COUNTS = 1.01
SLOPE_STEP_RAD = 0.01
CLAIM_ERROR = 0.3  # a bench that is known to be about right may still be this far off
DELAY_STD_S = 0.008
TRUSTED_UNREST_DUTY, REFERENCE_PERIOD_S = 0.0035, 0.04
RECENT_S, MOVING_COUNTS, MOST_RECENT_COUNTS = 0.06, 1.3, 3.0  # a shaft moves if it has recently gone this far

# As a function, because a record has no methods.
friction_under: Callable[[JointResponse, float], float] = compilable(JointResponse.friction_under)


class Belief(NamedTuple):
    """What the shield takes a joint to be, always on the safe side."""

    least_lag_s: float
    most_lag_s: float
    slope_per_rad: float  # the least by which the rest of the holding duty grows with the angle
    speed_share: float  # of the top speed, while the load is little known
    below_duty: float  # the most with which the load pulls past the low end
    above_duty: float


@dataclass(slots=True)
class Filtered:
    """A signal after each of the observer's two filters."""

    denoised: float = 0.0
    smoothed: float = 0.0


@dataclass(slots=True)
class LoadObserver:
    """A disturbance observer. Every signal passes the same filters, so the joint's equation holds between them."""

    period_s: float
    trusts_claim: bool  # whether it counts on the bench's gravity, and finds only the rest
    denoising: float
    smoothing: float
    memory: float
    duty: Filtered = field(default_factory=Filtered)
    speed_rad_s: Filtered = field(default_factory=Filtered)
    friction_duty: Filtered = field(default_factory=Filtered)
    gear_friction_duty: Filtered = field(default_factory=Filtered)
    claimed_duty: Filtered = field(default_factory=Filtered)  # holds the load, by the bench
    angle_rad: Filtered = field(default_factory=Filtered)
    acceleration_rad_s2: float = 0.0
    steady_rad: float = 0.0
    recent_counts: float = 0.0
    moving: bool = False
    offset_duty: float = 0.0  # what the claimed gravity leaves unexplained
    past_speed_rad_s: float = 0.0  # at which that was seen
    claim_error_duty: float = 0.0  # of the claim, until the observer has had time to correct it
    unrest: float = 0.0  # the variance of duty that comes of not knowing the delay


def make_observer(period_s: float, trusts_claim: bool) -> LoadObserver:
    denoising, smoothing = min(period_s / DENOISING_S, 1.0), period_s / (period_s + SMOOTHING_S)
    return LoadObserver(period_s, trusts_claim, denoising, smoothing, math.exp(-period_s / RECENT_S))


@compilable
def reset_observer(observer: LoadObserver, angle_rad: float, claimed_duty: float) -> None:
    """The shaft stands at `angle_rad`, where the bench says that `claimed_duty` holds it."""
    trusted_duty = claimed_duty if observer.trusts_claim else 0.0
    for signal in (observer.speed_rad_s, observer.friction_duty, observer.gear_friction_duty):
        signal.denoised = signal.smoothed = 0.0
    observer.duty.denoised = observer.duty.smoothed = trusted_duty
    observer.claimed_duty.denoised = observer.claimed_duty.smoothed = claimed_duty
    observer.angle_rad.denoised = observer.angle_rad.smoothed = observer.steady_rad = angle_rad
    observer.acceleration_rad_s2 = observer.recent_counts = observer.unrest = 0.0
    observer.offset_duty = observer.past_speed_rad_s = 0.0
    observer.claim_error_duty = CLAIM_ERROR * abs(trusted_duty)


@compilable
def filter_step(
    observer: LoadObserver, response: JointResponse, duty: float, angle_rad: float, speed_rad_s: float,
    claimed_duty: float,
) -> None:  # fmt: skip
    """Take in a step. `duty` is its mean, and `claimed_duty` holds the load halfway through it."""
    moved_rad, flicker_rad = angle_rad - observer.steady_rad, FLICKER_COUNTS * response.rad_per_count
    moved_rad -= clip(moved_rad, -flicker_rad, flicker_rad)
    observer.steady_rad += moved_rad
    recent_counts = observer.memory * observer.recent_counts + moved_rad / response.rad_per_count
    observer.recent_counts = clip(recent_counts, -MOST_RECENT_COUNTS, MOST_RECENT_COUNTS)
    observer.moving = abs(recent_counts) > MOVING_COUNTS

    load_duty = claimed_duty + observer.offset_duty if observer.trusts_claim else observer.offset_duty
    friction = friction_under(response, load_duty)
    if observer.moving:
        heading = math.copysign(1.0, recent_counts)
    else:  # friction holds a standing shaft with whatever force that takes
        heading = clip((duty - load_duty) / (TRUSTED_FRICTION * friction), -1.0, 1.0)
    gear_friction = friction_under(response, duty - response.back_emf_duty_s * speed_rad_s)

    period_s = observer.period_s
    _, duty_step = _filter(observer, observer.duty, duty)
    speed_change_rad_s, _ = _filter(observer, observer.speed_rad_s, speed_rad_s)
    _filter(observer, observer.friction_duty, heading * friction)
    _filter(observer, observer.gear_friction_duty, heading * gear_friction)
    _filter(observer, observer.claimed_duty, claimed_duty)
    _filter(observer, observer.angle_rad, angle_rad - speed_rad_s * (period_s / 2))
    observer.unrest += observer.smoothing * ((duty_step * (DELAY_STD_S / period_s)) ** 2 - observer.unrest)
    observer.acceleration_rad_s2 += observer.smoothing * (speed_change_rad_s / period_s - observer.acceleration_rad_s2)


@compilable
def _filter(observer: LoadObserver, signal: Filtered, value: float) -> tuple[float, float]:
    """Returns how much each filter's output has changed."""
    change = observer.denoising * (value - signal.denoised)
    # An acceleration lies between two steps, so the other signals are taken there too.
    step = observer.smoothing * (signal.denoised + change / 2 - signal.smoothed)
    signal.denoised += change
    signal.smoothed += step
    return change, step


@compilable
def explain(observer: LoadObserver, response: JointResponse, belief: Belief) -> None:
    """Put down to the load what `belief` cannot account for."""
    speed_rad_s = observer.speed_rad_s.smoothed
    # While duty changes fast, a wrong delay passes for load. The estimate then goes by the slope instead.
    trust = 1 / (1 + observer.unrest * (REFERENCE_PERIOD_S / observer.period_s / TRUSTED_UNREST_DUTY**2))
    motion_duty = (speed_rad_s + belief.least_lag_s * observer.acceleration_rad_s2) / response.free_speed_rad_s
    known_duty = motion_duty + TRUSTED_FRICTION * observer.friction_duty.smoothed
    if observer.trusts_claim:
        known_duty += observer.claimed_duty.smoothed
        observer.claim_error_duty *= 1 - trust * observer.smoothing
    observer.offset_duty += belief.slope_per_rad * speed_rad_s * observer.period_s
    observer.offset_duty += trust * (observer.duty.smoothed - known_duty - observer.offset_duty)
    observer.past_speed_rad_s += trust * (speed_rad_s - observer.past_speed_rad_s)


@compilable
def found_duty(observer: LoadObserver, belief: Belief, angle_rad: float) -> float:
    """What holds the load at an angle near the present one, beyond any claim that is trusted."""
    return observer.offset_duty + belief.slope_per_rad * (angle_rad - observer.angle_rad.smoothed)

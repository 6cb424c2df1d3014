"""The shield in position control: a gentle goal, kept to where the servo's own loop gives a safe duty."""

import math
from dataclasses import dataclass

from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.safety.goal_limit import GoalLimit, make_goal_limit, next_goal
from servo_rl.safety.guard import (
    Guard,
    Margins,
    duty_bounds,
    make_guard,
    reset_guard,
    speed_bounds,
    take_step,
    weigh_load,
)
from servo_rl.safety.load_estimate import claimed_beliefs
from servo_rl.safety.one_joint import clip, compilable
from servo_rl.safety.position_loop import (
    PositionLoop,
    goal_for,
    limit_integral,
    make_position_loop,
    mean_duty,
    reset_loop,
)
from servo_rl.safety.response import Response
from servo_rl.safety.swinging import Swinging

SPEED_SHARE = 0.87  # of the speed limit
MARGIN_RAD = -math.radians(0.25)  # beyond the goal's own limit, so that the two do not fight
BREAKAWAY_DUTY = 0.035  # that friction may give up at once
HARMLESS_SLIP_RAD, MOST_MARGIN_SHARE = math.radians(2), 0.05  # the share is of the range
TURNING_S = 0.1  # the loop brakes only as hard as its goal can fall back in this time
TOP_HEAVY_SLOWING, SLOWEST_SHARE = 1 / 3, 0.6
CHANGE_WORTH_COUNTING_RAD = 1e-4
BUZZING_PER_S, BUZZING_RAD_S = 400.0, math.radians(60)  # a D term quicker than the first shakes the shaft by itself


@dataclass(slots=True)
class PositionShield:
    """One joint's. For each reading, call `observe`, `bound` and `limit` in turn."""

    guard: Guard
    goal: GoalLimit
    loop: PositionLoop
    lowest_rad: float = -math.inf  # of the goal
    highest_rad: float = math.inf


def make_shields(bench: Bench, joints: Response, simulated: bool) -> list[PositionShield]:
    if not simulated:
        _check_d_gains(bench, joints)
    shields, swing_rad = [], Swinging(bench, joints).position_margin_rad.tolist()
    for index, belief in enumerate(claimed_beliefs(joints)):
        response = joints.of_joint(index)
        goal, span_rad = make_goal_limit(response, bench.period_s), response.high_rad - response.low_rad
        loop = make_position_loop(response, bench.period_s, goal.top_speed_rad_s)
        limit_integral(loop, response, belief.most_lag_s)
        lead_rad = min(TURNING_S * goal.top_speed_rad_s, span_rad / 3)
        # A soft loop cannot catch a shaft that breaks away from its friction at an end, so it stays further in.
        slip_rad = BREAKAWAY_DUTY / response.stiffness_per_rad - HARMLESS_SLIP_RAD
        margin_rad = MARGIN_RAD + clip(slip_rad, 0.0, MOST_MARGIN_SHARE * span_rad)
        margins = Margins(SPEED_SHARE, margin_rad + swing_rad[index], response.stiffness_per_rad * lead_rad)
        shields.append(PositionShield(make_guard(response, belief, bench.period_s, margins, simulated), goal, loop))
    return shields


@compilable
def reset(shield: PositionShield, angle_rad: float, claimed_duty: float) -> None:
    shield.goal.goal_rad, shield.goal.pace_rad = angle_rad, 0.0
    reset_loop(shield.loop, angle_rad)
    reset_guard(shield.guard, angle_rad, claimed_duty)


@compilable
def observe(shield: PositionShield, angle_rad: float, speed_rad_s: float, delay_s: float, claimed_duty: float) -> None:
    duty = mean_duty(shield.loop, shield.guard.response, shield.goal.goal_rad, angle_rad, speed_rad_s, delay_s)
    take_step(shield.guard, duty, angle_rad, speed_rad_s, delay_s, claimed_duty)


@compilable
def bound(shield: PositionShield, trusted_duty: float, trusted_slope_per_rad: float) -> None:
    """The arguments are the bench's holding duty and how it grows with the angle, or zero if it is not trusted."""
    guard, loop, response = shield.guard, shield.loop, shield.guard.response
    weigh_load(guard, trusted_duty)
    # Under a top-heavy load the shaft outruns its goal, which then needs speed in hand to hold it back.
    top_heavy = (trusted_slope_per_rad + guard.belief.slope_per_rad) / response.stiffness_per_rad
    lowest_rad_s, highest_rad_s = speed_bounds(guard, clip(1 + TOP_HEAVY_SLOWING * top_heavy, SLOWEST_SHARE, 1.0))
    lowest_duty, highest_duty = duty_bounds(guard, lowest_rad_s, highest_rad_s)
    shield.lowest_rad = goal_for(loop, response, lowest_duty, guard.angle_rad, lowest_rad_s, guard.delay_s)
    shield.highest_rad = goal_for(loop, response, highest_duty, guard.angle_rad, highest_rad_s, guard.delay_s)


def narrow(shield: PositionShield, lowest_duty: float, highest_duty: float) -> None:
    """Keep the bounds to the goals that give a standing shaft these duties."""
    guard = shield.guard
    lowest_rad = goal_for(shield.loop, guard.response, lowest_duty, guard.angle_rad, 0.0, guard.delay_s)
    highest_rad = goal_for(shield.loop, guard.response, highest_duty, guard.angle_rad, 0.0, guard.delay_s)
    shield.lowest_rad = clip(shield.lowest_rad, lowest_rad, highest_rad)
    shield.highest_rad = clip(shield.highest_rad, lowest_rad, highest_rad)


@compilable
def limit(shield: PositionShield, request_rad: float, angle_rad: float) -> tuple[float, float, bool]:
    """The setpoint, the effort cap, and whether the request was changed."""
    goal_rad = next_goal(shield.goal, request_rad, angle_rad, shield.lowest_rad, shield.highest_rad)
    return goal_rad, shield.guard.response.max_effort, abs(goal_rad - request_rad) > CHANGE_WORTH_COUNTING_RAD


def _check_d_gains(bench: Bench, response: Response) -> None:
    """No goal can stop a loop that buzzes, so a speed limit that the buzz alone would pass is refused."""
    rates_per_s = response.derivative_duty_s * response.free_speed_rad_s / response.bare_lag_s
    for joint, rate_per_s in zip(bench.joints, rates_per_s.tolist(), strict=True):
        if rate_per_s > BUZZING_PER_S and joint.limits.max_speed_rad_s < BUZZING_RAD_S:
            raise SetupError(
                f"So much D gain would make {joint.name!r} buzz faster than max_speed_deg_s allows. "
                f"Lower gains.d from {joint.gains.d} to {int(joint.gains.d * BUZZING_PER_S / rate_per_s)} or less."
            )

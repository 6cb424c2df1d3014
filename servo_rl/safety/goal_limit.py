"""Position control: a goal that moves so gently that the shaft behind it keeps its range and speed."""

import math
from dataclasses import dataclass

from servo_rl.safety.one_joint import clip, compilable
from servo_rl.safety.response import JointResponse

EDGE_MARGIN_RAD = math.radians(0.25)
SPEED_FRACTION = 0.75
SAG_SAFETY_FACTOR = 1.5
LONGEST_RETREAT_RAD = math.radians(25)  # from an end that the shaft has been pushed past
SPEED_UP_LAGS = 2.0  # a goal that gains speed faster than this sets the load swinging
APPROACH_LAGS = 3.0
SHORTEST_LAG_S = 0.04  # a quicker servo is treated as this slow, or goals that alternate would make it ring
LONGEST_LAG_S = 0.1  # a heavier load is braked actively, by the bounds that `limit` is given
LEAST_DAMPING_RATIO, LEAST_TOP_HEAVY = 0.35, 0.9
LIGHT_LAG_S = 0.065  # a slower rig swings on past the range if its motor is weaker than believed
INTEGRAL_STEADINESS = 0.92
RINGING_RAD_S = 39.0  # above this natural frequency, even stopping and starting rings


@dataclass(slots=True)
class GoalLimit:
    """Limits the range, speed and acceleration of one joint's goal."""

    low_rad: float
    high_rad: float
    retreat_rad: float
    low_sag_rad: float
    high_sag_rad: float
    top_speed_rad_s: float
    stride_rad: float
    stride_growth_rad: float
    approach: float
    suffices: bool  # whether a gentle goal is all that such a joint needs
    goal_rad: float = 0.0
    pace_rad: float = 0.0


def make_goal_limit(response: JointResponse, period_s: float) -> GoalLimit:
    low_rad, high_rad = response.low_rad + EDGE_MARGIN_RAD, response.high_rad - EDGE_MARGIN_RAD
    retreat_rad = min((high_rad - low_rad) / 3, LONGEST_RETREAT_RAD)
    sag_rad_per_duty = SAG_SAFETY_FACTOR / response.stiffness_per_rad
    low_sag_rad = min(sag_rad_per_duty * response.pull_below_duty, retreat_rad)
    high_sag_rad = min(sag_rad_per_duty * response.pull_above_duty, retreat_rad)

    # A shaft outruns its goal where the load is top-heavy, a stiff loop rings, or an integral catches up.
    top_heavy = 1 + sag_rad_per_duty * response.least_slope_per_rad
    natural_rad_s = math.sqrt(response.stiffness_per_rad * response.free_speed_rad_s / response.lag_s)
    steadiness = clip(min(top_heavy, RINGING_RAD_S / natural_rad_s), 0.75, 1.0)
    steadiness *= INTEGRAL_STEADINESS if response.integral_per_rad_s > 0 else 1.0
    top_speed_rad_s = SPEED_FRACTION * steadiness * response.max_speed_rad_s
    damped = 2 * LEAST_DAMPING_RATIO * natural_rad_s * response.lag_s < 1
    pulled_out = low_sag_rad + high_sag_rad > EDGE_MARGIN_RAD
    plain = top_heavy > LEAST_TOP_HEAVY and not pulled_out and response.integral_per_rad_s == 0

    lag_s, stride_rad = clip(response.lag_s, SHORTEST_LAG_S, LONGEST_LAG_S), top_speed_rad_s * period_s
    return GoalLimit(
        low_rad,
        high_rad,
        retreat_rad,
        low_sag_rad,
        high_sag_rad,
        top_speed_rad_s,
        stride_rad,
        stride_growth_rad=stride_rad * period_s / (SPEED_UP_LAGS * lag_s),
        approach=-math.expm1(-period_s / (APPROACH_LAGS * lag_s)),
        suffices=damped and plain and response.lag_s < LIGHT_LAG_S,
    )


@compilable
def next_goal(limit: GoalLimit, request_rad: float, angle_rad: float, lowest_rad: float, highest_rad: float) -> float:
    """The lowest and the highest goal overrule all but the range and the goal's speed."""
    goal_rad, stride_rad = limit.goal_rad, limit.stride_rad
    faster_rad = min(limit.pace_rad + limit.stride_growth_rad, stride_rad)
    slower_rad = max(limit.pace_rad - limit.stride_growth_rad, -stride_rad)
    # A load can pull the shaft ahead of its goal, so whichever is nearer to an end sets the approach.
    upper_rad = clip(angle_rad, goal_rad + limit.high_sag_rad, goal_rad + limit.retreat_rad)
    lower_rad = clip(angle_rad, goal_rad - limit.retreat_rad, goal_rad - limit.low_sag_rad)
    down_rad, up_rad = (limit.low_rad - lower_rad) * limit.approach, (limit.high_rad - upper_rad) * limit.approach
    move_rad = clip(request_rad - goal_rad, down_rad, up_rad)
    # The goal may always stop dead, but may turn round only once its pace has wound down.
    limit.pace_rad = clip(move_rad, slower_rad, faster_rad)
    gentle_rad = goal_rad + clip(move_rad, min(slower_rad, 0.0), max(faster_rad, 0.0))
    limit.goal_rad = bounded_rad = clip(gentle_rad, lowest_rad, highest_rad)
    if bounded_rad != gentle_rad:
        limit.pace_rad = clip(clip(bounded_rad, limit.low_rad, limit.high_rad) - goal_rad, -stride_rad, stride_rad)
        limit.goal_rad = goal_rad + limit.pace_rad
    return limit.goal_rad

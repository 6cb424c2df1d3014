"""The servo's own position loop as the shield follows it: from goals to duty and back, and how much I gain is safe."""

from dataclasses import dataclass

from servo_rl.safety.one_joint import clip, compilable
from servo_rl.safety.response import JointResponse

INTEGRAL_LAGS = 3.0  # an integral that builds up in fewer of the loop's lags makes it swing, and at one it diverges
SHORTEST_LAG_S = 0.04
INTEGRAL_STEP = 1.3  # a smaller change of the I gain is not worth a write
DELAY_STD_S = 0.004
HARMLESS_DERIVATIVE_S = 0.1  # D gain over P gain: up to here, the kick of a moved goal is over too soon to matter
YIELDING_LEAD, MOST_LEAD_GAIN = (
    0.5,
    0.8,
)  # of a released shaft's speed; and of the loop through that lead, which can ring


@dataclass(slots=True)
class PositionLoop:
    """A model of one servo's position loop."""

    period_s: float
    profile_speed_rad_s: float  # as written to the servo
    kick_share: float
    integral_share: float = 0.0  # of the bench's I gain
    goal_rad: float = 0.0
    felt_rad: float = 0.0
    felt_rad_s: float = 0.0
    integral_duty: float = 0.0


def make_position_loop(response: JointResponse, period_s: float, profile_speed_rad_s: float) -> PositionLoop:
    kick_s = max(response.derivative_duty_s / response.stiffness_per_rad - HARMLESS_DERIVATIVE_S, 0.0)
    return PositionLoop(period_s, profile_speed_rad_s, kick_s / (kick_s + period_s))


@compilable
def reset_loop(loop: PositionLoop, angle_rad: float) -> None:
    loop.goal_rad = loop.felt_rad = angle_rad
    loop.felt_rad_s = loop.integral_duty = 0.0


@compilable
def mean_duty(
    loop: PositionLoop, response: JointResponse, goal_rad: float, angle_rad: float, speed_rad_s: float, delay_s: float
) -> float:
    """Of the step that began with `goal_rad` and ended at this reading. Call it once for each."""
    period_s, cap = loop.period_s, response.max_effort
    move_rad, loop.goal_rad = goal_rad - loop.goal_rad, goal_rad
    profiled_rad = goal_rad - move_rad * abs(move_rad) / (2 * loop.profile_speed_rad_s * period_s)
    follow = period_s / (period_s + delay_s)
    loop.felt_rad += follow * (profiled_rad - loop.felt_rad)
    loop.felt_rad_s += follow * (move_rad / period_s - loop.felt_rad_s)
    error_rad = loop.felt_rad - angle_rad + speed_rad_s * (period_s / 2)
    growth = loop.integral_share * response.integral_per_rad_s * error_rad * period_s
    loop.integral_duty = clip(loop.integral_duty + growth, -cap, cap)
    damping = response.derivative_duty_s * (loop.felt_rad_s - speed_rad_s)
    return clip(response.stiffness_per_rad * error_rad + loop.integral_duty + damping, -cap, cap)


def duty_std(response: JointResponse, speed_rad_s: float) -> float:
    """A stiff loop turns a small uncertainty in the error into a large one in the duty."""
    return response.stiffness_per_rad * (response.rad_per_count / 2 + DELAY_STD_S * abs(speed_rad_s))


@compilable
def goal_for(
    loop: PositionLoop, response: JointResponse, duty: float, angle_rad: float, speed_rad_s: float, delay_s: float
) -> float:
    """The goal that gives `duty` to a shaft that goes on from `angle_rad` at `speed_rad_s`."""
    lead_rad = (duty - loop.integral_duty) / response.stiffness_per_rad
    goal_rad = angle_rad + speed_rad_s * (delay_s + loop.period_s) + lead_rad
    # A strong D term gives most of that duty as soon as the goal starts on its way there.
    keeping_pace_rad = loop.goal_rad + speed_rad_s * loop.period_s
    return (1 - loop.kick_share) * goal_rad + loop.kick_share * keeping_pace_rad


def yielding_goal(
    loop: PositionLoop, response: JointResponse, angle_rad: float, speed_rad_s: float, effort: float, delay_s: float
) -> float:
    """A goal that lets the shaft go where its load takes it, and never drives it."""
    # The modelled integral drifts from the servo's, and would push the shaft on by the difference.
    integral_duty = effort - response.stiffness_per_rad * (loop.goal_rad - angle_rad)
    drift_duty = loop.integral_duty - integral_duty if response.integral_per_rad_s else 0.0
    lead_gain = response.stiffness_per_rad * (delay_s + loop.period_s) * response.free_speed_rad_s
    lead_rad_s = speed_rad_s * min(YIELDING_LEAD, MOST_LEAD_GAIN / lead_gain)
    return goal_for(loop, response, drift_duty, angle_rad, lead_rad_s, delay_s)


def standing_duty(loop: PositionLoop, response: JointResponse, goal_rad: float, angle_rad: float) -> float:
    """What a standing shaft would get."""
    return response.stiffness_per_rad * (goal_rad - angle_rad) + loop.integral_duty


def limit_integral(loop: PositionLoop, response: JointResponse, most_lag_s: float) -> None:
    """Grant as much of the I gain as leaves the loop well damped under such a load."""
    share = _safe_integral_share(response, most_lag_s) if response.integral_per_rad_s else 1.0
    if share == 1 or share >= INTEGRAL_STEP * loop.integral_share or INTEGRAL_STEP * share <= loop.integral_share:
        loop.integral_share = share


def _safe_integral_share(response: JointResponse, most_lag_s: float) -> float:
    damping_duty_s = 1 / response.free_speed_rad_s + response.derivative_duty_s
    speed_lag_s = most_lag_s / response.free_speed_rad_s / damping_duty_s
    lag_s = max(speed_lag_s, damping_duty_s / response.stiffness_per_rad, SHORTEST_LAG_S)
    most_per_rad_s = response.stiffness_per_rad / (INTEGRAL_LAGS * lag_s)
    return most_per_rad_s / max(response.integral_per_rad_s, most_per_rad_s)

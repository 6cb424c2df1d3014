"""The motions that reveal a servo and its load. They only ask: the backend's shield decides what is sent."""

import math
from collections.abc import Callable

import numpy as np

from servo_rl.backend import Reading
from servo_rl.bench import Joint

# One joint's request, from the seconds since the move began, its angle, its speed and the effort that it may use.
Move = Callable[[float, float, float, float], float]

RANGE_SHARE = 0.8
WIDEST_RAD = math.radians(60)  # either side of the centre; wider would add wear and little knowledge
WIDEST_SWING_RAD = math.radians(110)  # of a continuous joint
LONGEST_STROKE_S = 0.8
LOOK_AHEAD_S = 0.1
COAST_S = 0.3

# (seconds, goal as a share of the reach). Creeping shows friction, jumps inertia and delay, and the ends gravity.
_FITTED_PATH = np.array(
    [
        (0.0, 0.0), (0.8, 0.25), (1.4, 1.0), (1.7, 1.0), (2.3, 0.7), (2.31, -1.0), (3.5, -1.0), (3.8, -0.6),
        (4.5, -0.85), (4.51, 0.15), (5.1, 0.15), (5.11, -0.15), (5.4, -0.15), (5.41, 0.15), (5.7, 0.1), (6.2, 0.8),
        (6.21, 0.4), (6.55, 0.4), (6.56, 0.9), (6.95, 0.9), (8.0, -0.4), (8.5, 0.0), (9.0, 0.0),
    ]
).T  # fmt: skip
_STROKE_LEVELS = (0.5, 1.0, 0.8, 0.35, 1.0, 0.6, 0.25, 0.9, 0.45)


def free_speed_rad_s(joint: Joint) -> float:
    return joint.supply_v / joint.actuator.kt_nm_a


def stiffness_per_rad(joint: Joint) -> float:
    return joint.loop_gains[0] * joint.actuator.gain_ratio


def window(joint: Joint, start_rad: float, widest_rad: float = WIDEST_RAD) -> tuple[float, float]:
    """The centre of the motion, as near to the start as the range allows, and its reach either side."""
    half_range_rad = (joint.high_rad - joint.low_rad) / 2
    reach_rad = min(RANGE_SHARE * half_range_rad, widest_rad, 0.6 * joint.limits.max_speed_rad_s)
    room_rad = reach_rad / RANGE_SHARE
    return min(max(start_rad, joint.low_rad + room_rad), joint.high_rad - room_rad), reach_rad


def fitted_motion(joint: Joint, centre_rad: float, reach_rad: float, seconds: float) -> Move:
    times_s, shares = _FITTED_PATH
    scaled_s = times_s * seconds / times_s[-1]
    return following(joint, lambda time_s: centre_rad + reach_rad * float(np.interp(time_s, scaled_s, shares)))


def held_out_motion(joint: Joint, centre_rad: float, reach_rad: float) -> Move:
    """Smooth, like a task's targets and unlike the fitted motion: the motion that tests a twin."""
    return following(joint, lambda t: centre_rad - reach_rad * (0.7 * math.sin(2.1 * t) + 0.15 * math.sin(5.3 * t)))


def following(joint: Joint, goal_rad: Callable[[float], float]) -> Move:
    """Position control. The goal stays so near the shaft that the servo's loop keeps within the effort allowed."""

    def move(time_s: float, angle_rad: float, speed_rad_s: float, effort: float) -> float:
        # The shield does not know this load yet, and a heavy one would coast on past its goal.
        coast_rad, leash_rad = COAST_S * speed_rad_s, effort / stiffness_per_rad(joint)
        wanted_rad = min(max(goal_rad(time_s), joint.low_rad - coast_rad), joint.high_rad - coast_rad)
        return min(max(wanted_rad, angle_rad - leash_rad), angle_rad + leash_rad)

    return move


def staying(joint: Joint, goal_rad: float) -> Move:
    return following(joint, lambda _: goal_rad)


def holding(joint: Joint, goal_rad: float, holding_nm: float) -> Move:
    """PWM or current control: a spring that is soft enough for any delay, helped by what is known of the load."""
    gravity = holding_nm / joint.actuator.stall_nm(joint.supply_v)

    def move(_time_s: float, angle_rad: float, speed_rad_s: float, effort: float) -> float:
        duty = gravity + (8.0 * (goal_rad - angle_rad) - 0.4 * speed_rad_s) / free_speed_rad_s(joint)
        return min(max(duty, -effort), effort)

    return move


class Strokes:
    """PWM or current control: pushes of varied strength, to and fro.

    A push ends at the edge of the window or when the shaft turns back, so a pendulum is pumped into a swing.

    Args:
        centre_rad: The middle of the window.
        reach_rad: Its half width.
        first_stroke: Where in the list of strengths to begin.
    """

    def __init__(self, centre_rad: float, reach_rad: float, first_stroke: int) -> None:
        self._centre_rad, self._reach_rad = centre_rad, reach_rad
        self._stroke, self._began_s, self._has_moved = first_stroke, 0.0, False

    def __call__(self, time_s: float, angle_rad: float, speed_rad_s: float, effort: float) -> float:
        forward_rad_s = self._direction * speed_rad_s
        at_edge = self._direction * (angle_rad + LOOK_AHEAD_S * speed_rad_s - self._centre_rad) > self._reach_rad
        turned = self._has_moved and forward_rad_s <= 0
        self._has_moved |= forward_rad_s > 0.2
        if at_edge or turned or time_s - self._began_s > LONGEST_STROKE_S:
            self._stroke, self._began_s, self._has_moved = self._stroke + 1, time_s, False
        return self._direction * _STROKE_LEVELS[self._stroke % len(_STROKE_LEVELS)] * effort

    @property
    def _direction(self) -> int:
        return -1 if self._stroke % 2 else 1


def requests(moves: list[Move], time_s: float, reading: Reading, efforts: list[float]) -> list[float]:
    states = zip(moves, reading.angle_rad[0].tolist(), reading.speed_rad_s[0].tolist(), efforts, strict=True)
    return [move(time_s, *state) for move, *state in states]

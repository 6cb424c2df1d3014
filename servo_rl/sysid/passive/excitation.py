"""The motions that reveal a passive joint: swinging a pendulum and letting it be, and rolling a ball to and fro."""

import math
from collections.abc import Callable

import numpy as np

from servo_rl.backend import Reading
from servo_rl.bench import Bench
from servo_rl.sysid import excitation

# One servo's goal, from the seconds since the motion began and the latest reading.
Goal = Callable[[float, Reading], float]

SWINGING_S, PUMPING_S = 8.0, 3.0
WANTED_SWING_RAD = math.radians(40)
SLOWEST_RAD_S, QUICKEST_RAD_S = 3.0, 16.0
LEAST_SHARED = 0.02  # of a pendulum's inertia, with a servo that can swing it

ROLLING_S = 12.0  # on top of the time that a servo's own motion takes
LEAST_SLOPE_M_S2 = 1.0  # for each radian of a servo that tilts a slide
BALL_RAD_S, BALL_DAMPING, SMOOTHING_S, LEVELLING_S, SAGGING_S = 1.7, 0.8, 0.06, 6.0, 0.4
STEEPEST_RAD = math.radians(8)
USUAL_REACH_M = 0.1  # of a slide with no ends
TARGETS, TARGET_S = (0.3, -0.3, 0.15, -0.2, 0.3, 0.0, 0.25, -0.3), 2.1  # as shares of the way to an end
# Rocks, each as seconds and degrees. Each goes one way, the other way for twice as long, and back, to move no ball far.
ROCKS = ((0.16, 6), (0.24, 3), (0.12, 9), (0.3, 0), (0.2, 5), (0.1, 3), (0.16, 9), (0.26, 1.5))


def swinging_share(bench: Bench, servo: int, index: int) -> float:
    """By how much a jerk of that servo turns that sensor's hinge, for each radian. 0 if it is too little."""
    joint = len(bench.joints) + index
    inertias = bench.full_mechanism.mass_matrix(bench.resting_pose)[joint]
    share = float(abs(inertias[servo]) / inertias[joint])
    return share if share >= LEAST_SHARED and not bench.sensors[index].slides else 0.0


def swinging(bench: Bench, servo: int, start_rad: float) -> Goal | None:
    """In time with the pendulum that this servo swings best, and then still. None if it swings none."""
    shares = [swinging_share(bench, servo, index) for index in range(len(bench.sensors))]
    if not (shared := max(shares, default=0.0)):
        return None
    mechanism, pose, joint = bench.full_mechanism, bench.resting_pose, bench.joints[servo]
    index = len(bench.joints) + shares.index(shared)
    rate_rad_s = math.sqrt(mechanism.swing(pose, index)[0] / mechanism.mass_matrix(pose)[index, index])
    rate_rad_s = min(max(rate_rad_s, SLOWEST_RAD_S), QUICKEST_RAD_S)
    widest_rad = min(
        2 * WANTED_SWING_RAD / (shared * rate_rad_s * PUMPING_S), joint.limits.max_speed_rad_s / rate_rad_s
    )
    centre_rad, reach_rad = excitation.window(joint, start_rad, widest_rad)
    until_s = round(PUMPING_S * rate_rad_s / math.pi) * math.pi / rate_rad_s
    return lambda time_s, _: centre_rad + reach_rad * math.sin(rate_rad_s * min(time_s, until_s))


def tilted_slide(bench: Bench, servo: int) -> tuple[int, float, float] | None:
    """The sensor whose slide this servo tilts most, the servo's angle that levels it, and the pull for each radian."""
    mechanism, driven = bench.full_mechanism, len(bench.joints)
    poses = np.zeros((2, mechanism.joints))
    poses[:, :driven] = np.clip(0.0, *bench.ranges_rad)
    poses[:, servo] = bench.joints[servo].middle_rad + np.array([0.0, 0.01])
    pulls = -mechanism.holding_nm(poses)[:, driven:] / np.diag(mechanism.mass_matrix(poses[0]))[driven:]
    slopes = (pulls[1] - pulls[0]) / 0.01 * [sensor.slides for sensor in bench.sensors]
    if np.abs(slopes).max(initial=0.0) < LEAST_SLOPE_M_S2:
        return None
    index = int(np.abs(slopes).argmax())
    return index, float(poses[0, servo] - pulls[0, index] / slopes[index]), float(slopes[index])


class Rolling:
    """A `Goal` that keeps a ball away from its ends, gently enough for a late sensor and a servo that is not known.

    Args:
        bench: The rig.
        servo: One that tilts a slide.
        lively: Whether the ball is sent to and fro, and the servo rocked meanwhile.
        skipped_s: How far into that motion to begin.
    """

    def __init__(self, bench: Bench, servo: int, *, lively: bool, skipped_s: float = 0.0) -> None:
        tilted = tilted_slide(bench, servo)
        assert tilted
        self._index, self._level_rad, self._slope = tilted
        sensor, self._lively, self._skipped_s = bench.sensors[self._index], lively, skipped_s
        self._middle_m, self._reach_m = 0.0, USUAL_REACH_M
        if math.isfinite(travel_m := sensor.high_rad - sensor.low_rad):
            self._middle_m, self._reach_m = sensor.low_rad + travel_m / 2, travel_m / 2
        self._servo, self._period_s = servo, bench.period_s
        self._speed_m_s = self._trim_rad = self._sag_rad = 0.0

    def __call__(self, time_s: float, reading: Reading) -> float:
        assert reading.passive
        time_s += self._skipped_s
        target_m = self._middle_m + self._lively * self._reach_m * TARGETS[int(time_s / TARGET_S) % len(TARGETS)]
        position_m, speed_m_s, _ = (float(each[0, self._index]) for each in reading.passive)
        self._speed_m_s += (speed_m_s - self._speed_m_s) * self._period_s / (self._period_s + SMOOTHING_S)
        away_m = target_m - position_m
        spring_rad, damper_rad = BALL_RAD_S**2 * away_m, 2 * BALL_DAMPING * BALL_RAD_S * self._speed_m_s
        self._trim_rad = _within(self._trim_rad + spring_rad / self._slope * self._period_s / LEVELLING_S)
        tilt_rad = _within((spring_rad - damper_rad) / self._slope + self._trim_rad)
        goal_rad = self._level_rad + tilt_rad + _rock_rad(time_s) * self._lively
        # The ball's weight makes a soft servo sag by more than the tilt that should bring it back.
        short_rad = self._level_rad + tilt_rad - float(reading.angle_rad[0, self._servo])
        self._sag_rad = _within(self._sag_rad + _within(short_rad) * self._period_s / SAGGING_S)
        return goal_rad + self._sag_rad


def _within(tilt_rad: float) -> float:
    return min(max(tilt_rad, -STEEPEST_RAD), STEEPEST_RAD)


def _rock_rad(time_s: float) -> float:
    time_s %= 4 * sum(seconds for seconds, _ in ROCKS)
    for seconds, degrees in ROCKS:
        if time_s < 4 * seconds:
            return math.radians(-degrees if seconds <= time_s < 3 * seconds else degrees)
        time_s -= 4 * seconds
    return 0.0

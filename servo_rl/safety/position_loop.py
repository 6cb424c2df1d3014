"""The servo's own position loop as the shield follows it: from goals to duty and back, and how much I gain is safe."""

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.safety.arrays import clip
from servo_rl.safety.response import Response

INTEGRAL_LAGS = 3.0  # an integral that builds up in fewer of the loop's lags makes it swing, and at one it diverges
SHORTEST_LAG_S = 0.04
INTEGRAL_STEP = 1.3  # a smaller change of the I gain is not worth a write
DELAY_STD_S = 0.004
HARMLESS_DERIVATIVE_S = 0.1  # D gain over P gain: up to here, the kick of a moved goal is over too soon to matter


class PositionLoop:
    """A model of each servo's position loop.

    Args:
        response: What the bench claims of its joints.
        period_s: The control period.
        rigs: How many rigs run side by side.
        profile_speed_rad_s: As written to each servo.
    """

    def __init__(self, response: Response, period_s: float, rigs: int, profile_speed_rad_s: Array) -> None:
        self._response, self._period_s, self._profile_speed_rad_s = response, period_s, profile_speed_rad_s
        shape = (rigs, len(response.lag_s))
        self._goal_rad, self._felt_rad, self._felt_rad_s, self._integral_duty = (np.zeros(shape) for _ in range(4))
        self.integral_share = np.zeros(shape)  # of the bench's I gain
        self._integrates = bool(response.integral_per_rad_s.any())
        kick_s = np.maximum(response.derivative_duty_s / response.stiffness_per_rad - HARMLESS_DERIVATIVE_S, 0.0)
        self._kick_share = kick_s / (kick_s + period_s) if kick_s.any() else None

    def reset(self, angle_rad: Array, rigs: Mask | slice) -> None:
        self._goal_rad[rigs] = self._felt_rad[rigs] = angle_rad
        self._felt_rad_s[rigs] = self._integral_duty[rigs] = self.integral_share[rigs] = 0.0

    def duty(self, goal_rad: Array, reading: Reading) -> Array:
        """The mean duty of the step that `reading` ended, which began with `goal_rad`. Call it once for each."""
        response, period_s, cap = self._response, self._period_s, self._response.max_effort
        move_rad, self._goal_rad = goal_rad - self._goal_rad, goal_rad.copy()
        profiled_rad = goal_rad - move_rad * np.abs(move_rad) / (2 * self._profile_speed_rad_s * period_s)
        follow = period_s / (period_s + reading.delay_s)
        self._felt_rad += follow * (profiled_rad - self._felt_rad)
        self._felt_rad_s += follow * (move_rad / period_s - self._felt_rad_s)
        error_rad = self._felt_rad - reading.angle_rad + reading.speed_rad_s * (period_s / 2)
        growth = self.integral_share * response.integral_per_rad_s * error_rad * period_s
        self._integral_duty = clip(self._integral_duty + growth, -cap, cap)
        damping = response.derivative_duty_s * (self._felt_rad_s - reading.speed_rad_s)
        return clip(response.stiffness_per_rad * error_rad + self._integral_duty + damping, -cap, cap)

    def duty_std(self, speed_rad_s: Array) -> Array:
        """A stiff loop turns a small uncertainty in the error into a large one in the duty."""
        error_std_rad = self._response.rad_per_count / 2 + DELAY_STD_S * np.abs(speed_rad_s)
        return np.asarray(self._response.stiffness_per_rad * error_std_rad)

    def goal_for(self, duty: Array, speed_rad_s: Array, reading: Reading) -> Array:
        """The goal that gives `duty` to a shaft that goes on from the reading at `speed_rad_s`."""
        lead_rad = (duty - self._integral_duty) / self._response.stiffness_per_rad
        goal_rad = np.asarray(reading.angle_rad + speed_rad_s * (reading.delay_s + self._period_s) + lead_rad)
        if self._kick_share is None:
            return goal_rad
        # The D term gives most of that duty as soon as the goal starts on its way there.
        keeping_pace_rad = self._goal_rad + speed_rad_s * self._period_s
        return np.asarray((1 - self._kick_share) * goal_rad + self._kick_share * keeping_pace_rad)

    def duty_towards(self, goal_rad: Array, angle_rad: Array) -> Array:
        """What a standing shaft would get."""
        return np.asarray(self._response.stiffness_per_rad * (goal_rad - angle_rad) + self._integral_duty)

    def limit_integral(self, most_lag_s: Array) -> None:
        """Grant as much of the I gain as leaves the loop well damped under such a load."""
        if not self._integrates:
            self.integral_share[:] = 1.0
            return
        share = _safe_integral_share(self._response, most_lag_s)
        keeps = (share < INTEGRAL_STEP * self.integral_share) & (INTEGRAL_STEP * share > self.integral_share)
        self.integral_share = np.where(keeps & (share < 1), self.integral_share, share)


def _safe_integral_share(response: Response, most_lag_s: Array) -> Array:
    damping_duty_s = 1 / response.free_speed_rad_s + response.derivative_duty_s
    speed_lag_s = most_lag_s / response.free_speed_rad_s / damping_duty_s
    lag_s = np.maximum(np.maximum(speed_lag_s, damping_duty_s / response.stiffness_per_rad), SHORTEST_LAG_S)
    most_per_rad_s = response.stiffness_per_rad / (INTEGRAL_LAGS * lag_s)
    return np.asarray(most_per_rad_s / np.maximum(response.integral_per_rad_s, most_per_rad_s))

"""Where each joint of an arm is heading in position control: to its goal, less its sag."""

import math

import numpy as np
from numpy.typing import NDArray

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench.workspace import SLIP_RAD
from servo_rl.safety.arrays import clip
from servo_rl.safety.response import Response

SOFTER = 1.5  # than the bench claims, that a joint may be. It then lags and sags that much more
SAG_S = 0.15  # over which a shaft's distance from its goal is averaged
# A shaft that breaks away from its friction drops by this share of its sag. A soft one then passes the usual margin.
SLIP_SHARE = 0.5
MOST_BEARING_SHARE = (
    0.6  # of the claimed sag. A shaft that is further from its goal has been lifting, and will not slip
)


class Heading:
    """Measures the sag. The bench says only how that changes with the pose.

    Args:
        response: What the bench claims of its joints.
        period_s: The control period.
        rigs: How many rigs run side by side.

    Attributes:
        goal_rad: The latest goals, which the caller keeps up to date.
        most_sag_rad: Per joint, the distance from its goal at which it is surely at its effort limit.
    """

    def __init__(self, response: Response, period_s: float, rigs: int) -> None:
        self._response, self._period_s, self._smooth = response, period_s, -math.expm1(-period_s / SAG_S)
        self._lag_s = SOFTER / (response.free_speed_rad_s * response.stiffness_per_rad) + response.lag_s + period_s / 2
        self.most_sag_rad = SOFTER * response.max_effort / response.stiffness_per_rad
        shape = rigs, len(response.lag_s)
        self.goal_rad, self._earlier_goal_rad, self._unexplained_rad = np.zeros((3, *shape))
        self._sags_rad = np.zeros((2, *shape))  # by the bench: where the arm is, and where it is heading

    def reset(self, angle_rad: Array, rigs: Mask | slice) -> None:
        self.goal_rad[rigs] = self._earlier_goal_rad[rigs] = angle_rad
        self._unexplained_rad[rigs] = self._sags_rad[:, rigs] = 0.0

    def weigh(self, angle_rad: Array, to_go_rad: Array, rigs: NDArray[np.intp]) -> None:
        """These rigs have moved on. The arrays cover them only."""
        holding_duty = self._response.holding_duty(np.array([angle_rad, angle_rad + to_go_rad]))
        self._sags_rad[:, rigs] = SOFTER * holding_duty / self._response.stiffness_per_rad

    def follow(self, reading: Reading) -> Array:
        """How far each joint has yet to go: by its goal, by its speed, and if it slips. Call it once a reading."""
        lag_s, error_rad = self._lag_s + reading.delay_s, self.goal_rad - reading.angle_rad
        coasting_rad = lag_s * reading.speed_rad_s
        # A shaft that is still gaining speed is behind by its goal's speed and not by its own, and that is no sag.
        paced_rad = (self.goal_rad - self._earlier_goal_rad) * (lag_s / self._period_s)
        self._earlier_goal_rad[:] = self.goal_rad
        shared_rad = clip(paced_rad, np.minimum(coasting_rad, 0.0), np.maximum(coasting_rad, 0.0))
        sag_rad = clip(error_rad - coasting_rad - paced_rad + shared_rad, -self.most_sag_rad, self.most_sag_rad)
        here_rad, there_rad = self._sags_rad
        self._unexplained_rad += self._smooth * (sag_rad - here_rad - self._unexplained_rad)
        to_go_rad = error_rad - self._unexplained_rad - there_rad
        bearing_rad = np.minimum(np.abs(here_rad + self._unexplained_rad), MOST_BEARING_SHARE * np.abs(here_rad))
        slip_rad = np.copysign(np.maximum(SLIP_SHARE * bearing_rad - SLIP_RAD, 0.0), here_rad)
        return np.array([to_go_rad, coasting_rad, to_go_rad - slip_rad])

"""SenseAct's Reacher."""

import math

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.servos.models import Control
from servo_rl.tasks.base import Task

TOLERANCE_RAD = math.radians(1.5)
NEAR_RAD = math.radians(3)  # the scale at which a policy sees small errors
MEMORY_S = 1.0
CHATTER_COST = 0.7


class Settle(Task):
    """Get to a still target and stay there, in real time."""

    name = "settle"

    def __init__(self, bench: Bench, control: Control | None = None, rigs: int = 1) -> None:
        super().__init__(bench, control, rigs)
        # A fading sum of past errors: it lets a policy cancel a load or friction that it was not trained on.
        self.lasting_error = np.zeros_like(self.angle_rad)

    def begin(self, which: Mask, reading: Reading, rng: np.random.Generator, goal_rad: Array | None = None) -> None:
        super().begin(which, reading, rng, goal_rad)
        self.lasting_error[which] = 0.0

    def advance(self, action: Array, reading: Reading, goal_rad: Array | None = None) -> None:
        super().advance(action, reading, goal_rad)
        near = self.error_rad / NEAR_RAD
        # Large errors fade out of the sum, or the way to a far goal would wind it up.
        self.lasting_error += (8 * near / (1 + near * near) - self.lasting_error) * (self.bench.period_s / MEMORY_S)

    def features(self) -> dict[str, Array]:
        return {
            "position": self.scaled(self.angle_rad),
            "speed": self.speed_rad_s * (2 / self.max_speed_rad_s),
            "error": self.error_rad / self.half_range_rad,
            "near_error": np.tanh(self.error_rad / NEAR_RAD),
            "lasting_error": self.lasting_error,
            "last_action": self.action,
        }

    def reward(self) -> Array:
        # The logarithm pays as much for the last degree as for the first thirty.
        away = np.log1p(np.abs(self.error_rad) / NEAR_RAD).sum(axis=1) / self.joints
        return np.asarray(-away - CHATTER_COST * self.chatter())

    def succeeded(self, misses: Array, stock_misses: Array | None) -> Mask:
        return np.asarray(misses.max(axis=0) <= TOLERANCE_RAD)

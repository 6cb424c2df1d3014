"""The experiment of Winder's *Reinforcement Learning* (2020), chapter 6."""

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.bench import Bench
from servo_rl.servos.models import Control
from servo_rl.tasks.base import Task

TOLERANCE = 0.05
MOVES = 10
FAR_SHARE, FAR_GOALS = 0.4, (0.75, 0.95)  # of drills, and of the range


class Reach(Task):
    """Name the position that puts the shaft on the goal. One step is one move, waited out."""

    name = "reach"
    controls = ("position",)
    goal_fraction = 0.9
    waits_for_moves = True
    observation_bound = 1.0

    def __init__(self, bench: Bench, control: Control | None = None, rigs: int = 1) -> None:
        super().__init__(bench, control, rigs)
        self.episode_steps = MOVES
        self.judged_steps = range(1, 2)
        # On a narrow range or a coarse encoder, one count must still be a hit.
        self.tolerance = max(TOLERANCE, bench.joints[0].model.rad_per_count / float(self.half_range_rad[0]))

    def features(self) -> dict[str, Array]:
        return {"position": self.scaled(self.angle_rad), "goal": self.scaled(self.goal_rad)}

    def draw_goal(self, rng: np.random.Generator, count: int) -> Array:
        goal_rad = super().draw_goal(rng, count)
        if not self.drills:
            return goal_rad
        # Near the ends a load leaves no room for error, so training practises there more.
        far = rng.choice([-1, 1], goal_rad.shape) * rng.uniform(*FAR_GOALS, goal_rad.shape)
        return np.where(rng.random(goal_rad.shape) < FAR_SHARE, self.centre_rad + far * self.half_range_rad, goal_rad)

    def request(self, action: Array) -> Array:
        return self.centre_rad + action * self.half_range_rad

    def miss(self) -> Array:
        return np.asarray(np.abs(self.error_rad / self.half_range_rad)[:, 0])

    def reward(self) -> Array:
        return -self.miss()

    def terminated(self) -> Mask:
        return self.miss() <= self.tolerance

    def succeeded(self, misses: Array, stock_misses: Array | None) -> Mask:
        return np.asarray(misses[0] <= self.tolerance)

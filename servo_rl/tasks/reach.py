"""The experiment of Winder's *Reinforcement Learning* (2020), chapter 6."""

import math

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.bench import Bench
from servo_rl.servos.control import Control
from servo_rl.tasks.ability import crossing_s
from servo_rl.tasks.base import Task
from servo_rl.tasks.driving import Drive, hold_until_still
from servo_rl.tasks.interface import Signal

TOLERANCE = 0.05
MOVES = 10
FAR_SHARE, FAR_GOALS = 0.4, (0.75, 0.95)  # of training episodes, and of the range
STILL_FOR_S = 0.16  # longer than any delay, so a move that has not begun is not taken for one that has ended
SLOWEST_SETTLING_S = 2.0


class Reach(Task):
    """Name the position that puts each shaft on its goal. One step is one move, waited out."""

    name = "reach"
    controls = ("position",)
    goal_fraction = 0.9
    observation_bound = 1.0

    def __init__(self, bench: Bench, control: Control | None = None, rigs: int = 1) -> None:
        super().__init__(bench, control, rigs)
        self.step_s, self.episode_steps = math.inf, MOVES
        self.judged_steps = range(1, 2)
        # On a narrow range or a coarse encoder, one count must still be a hit.
        self.tolerance = max(TOLERANCE, float((self.own(bench.rad_per_count) / self.half_range_rad).max()))
        at_half_speed_s = 4 * float((self.half_range_rad / self.max_speed_rad_s).max())
        self._longest_move_s = max(at_half_speed_s, float(self.own(crossing_s(bench, 1.0)).max())) + SLOWEST_SETTLING_S

    def declare_inputs(self) -> dict[str, Signal]:
        return dict.fromkeys(("position", "goal"), Signal.of("rad", self.half_range_rad, self.centre_rad))

    def declare_output(self) -> tuple[str, Signal]:
        return "position", Signal.of("rad", self.half_range_rad, self.centre_rad)

    def play_step(self, drive: Drive, request: Array) -> None:
        hold_until_still(drive, self.bench, request, STILL_FOR_S, self._longest_move_s)

    def draw_goal(self, rng: np.random.Generator, count: int) -> Array:
        goal_rad = super().draw_goal(rng, count)
        if not self.training:
            return goal_rad
        # Near the ends a load leaves no room for error, so training practises there more.
        far = rng.choice([-1, 1], goal_rad.shape) * rng.uniform(*FAR_GOALS, goal_rad.shape)
        return np.where(rng.random(goal_rad.shape) < FAR_SHARE, self.centre_rad + far * self.half_range_rad, goal_rad)

    def miss(self) -> Array:
        return np.asarray(np.abs(self.error_rad / self.half_range_rad).max(axis=1))

    def reward(self) -> Array:
        return -self.miss()

    def terminated(self) -> Mask:
        return self.miss() <= self.tolerance

    def succeeded(self, misses: Array, stock_misses: Array | None) -> Mask:
        return np.asarray(misses[0] <= self.tolerance)

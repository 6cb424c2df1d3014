"""SenseAct's Tracker, made harder."""

from functools import partial

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.servos.control import Control
from servo_rl.tasks.interface import Signal
from servo_rl.tasks.possible_paths import possible_paths
from servo_rl.tasks.settle import Settle
from servo_rl.tasks.targets import Targets, followable

SHARE_OF_STOCK_ERROR = 0.25
STRAY_START_SHARE = 0.15
HALT_SHARE, STILL_SHARE = 0.15, 0.1  # of training episodes
STILL_GOAL_FRACTION = 0.85
TYPICAL_TURN_S = 0.6  # scales the goal's acceleration


class Track(Settle):
    """Follow a smooth random target under load. The policy is told nothing of the target's future."""

    name = "track"
    episode_s = 4.0
    judged_s = 3.5
    goal_fraction = 0.7
    judged_against_stock = True

    def __init__(self, bench: Bench, control: Control | None = None, rigs: int = 1) -> None:
        super().__init__(bench, control, rigs)
        reaches_and_paces = zip(*self.own(followable(bench, self.goal_fraction)), strict=True)
        self.targets = [Targets(self.episode_steps, bench.period_s, *each) for each in reaches_and_paces]
        self.path_rad = np.zeros((rigs, self.episode_steps + 1, self.joints))
        self._stride_rad_s = np.zeros_like(self.goal_rad)
        self.goal_speed_rad_s = np.zeros_like(self.goal_rad)
        self.goal_acceleration_rad_s2 = np.zeros_like(self.goal_rad)

    def draw_pose(self, rng: np.random.Generator, count: int, training: bool) -> Array:
        # Some training episodes start far from the target, as a run does when its goal jumps.
        stray = rng.random((count, 1)) < (STRAY_START_SHARE if training else 0.0)
        return np.where(stray, self.draw_goal(rng, count), self.home_rad)

    def begin(self, which: Mask, reading: Reading, rng: np.random.Generator, goal_rad: Array | None = None) -> None:
        self.path_rad[which] = self._draw_paths(rng, int(which.sum())) if goal_rad is None else goal_rad[..., None, :]
        super().begin(which, reading, rng, self.path_rad[which, 0])
        self._stride_rad_s[which] = self.goal_speed_rad_s[which] = self.goal_acceleration_rad_s2[which] = 0.0

    def _draw_paths(self, rng: np.random.Generator, count: int) -> Array:
        return possible_paths(self, partial(self._draw_offsets, rng), count)

    def _draw_offsets(self, rng: np.random.Generator, count: int) -> Array:
        paths_rad = np.stack([targets.draw(rng, count) for targets in self.targets], axis=2)
        if self.training:  # a user's goals also halt, and jump to somewhere still
            kind, steps = rng.random((count, 1)), np.arange(self.episode_steps + 1)
            last_steps = np.where(kind < HALT_SHARE, rng.choice(steps, (count, 1)), self.episode_steps)
            paths_rad = np.take_along_axis(paths_rad, np.minimum(steps, last_steps)[..., None], axis=1)
            still_rad = STILL_GOAL_FRACTION * self.half_range_rad * rng.uniform(-1, 1, (count, 1, self.joints))
            paths_rad = np.where(kind[..., None] > 1 - STILL_SHARE, still_rad, paths_rad)
        return paths_rad

    def next_goal(self) -> Array:
        return self.path_rad[np.arange(self.rigs), np.minimum(self.steps, self.episode_steps)]

    def advance(self, action: Array, reading: Reading, goal_rad: Array | None = None) -> None:
        earlier_rad, earlier_rad_s = self.goal_rad, self._stride_rad_s
        super().advance(action, reading, goal_rad)
        stride_rad_s = (self.goal_rad - earlier_rad) * self.bench.rate_hz
        self._stride_rad_s = np.where(np.abs(stride_rad_s) < self.max_speed_rad_s, stride_rad_s, 0.0)
        # A goal that jumps, starts or stops says nothing about where it is heading. It takes two strides in a row.
        smooth = self._stride_rad_s * earlier_rad_s != 0
        self.goal_speed_rad_s = self._stride_rad_s * smooth
        self.goal_acceleration_rad_s2 = (self._stride_rad_s - earlier_rad_s) * smooth * self.bench.rate_hz

    def declare_inputs(self) -> dict[str, Signal]:
        return super().declare_inputs() | {
            "goal_speed": Signal.of("rad/s", self.max_speed_rad_s / 2),
            "goal_acceleration": Signal.of("rad/s2", self.max_speed_rad_s / TYPICAL_TURN_S),
        }

    def input_values(self) -> dict[str, Array]:
        values = super().input_values()
        values["goal_speed"], values["goal_acceleration"] = self.goal_speed_rad_s, self.goal_acceleration_rad_s2
        return values

    def succeeded(self, misses: Array, stock_misses: Array | None) -> Mask:
        assert stock_misses is not None
        # No controller can be asked to track closer than the encoder can see.
        floor_rad = self.own(self.bench.rad_per_count).max()
        return np.asarray(
            misses.mean(axis=0) <= np.maximum(SHARE_OF_STOCK_ERROR * stock_misses.mean(axis=0), floor_rad)
        )

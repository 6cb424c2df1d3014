"""SenseAct's Tracker, made harder."""

import math
from functools import partial

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.errors import SetupError, suggest
from servo_rl.servos.control import Control
from servo_rl.tasks.base import Derived, GoalKind, Task
from servo_rl.tasks.camera import Camera
from servo_rl.tasks.goal_estimate import GoalEstimate
from servo_rl.tasks.interface import Signal
from servo_rl.tasks.possible_paths import possible_paths
from servo_rl.tasks.settle import Settle, fine_cost
from servo_rl.tasks.targets import Targets, followable

SHARE_OF_STOCK_ERROR = {"smooth": 0.25, "camera": 0.5, "steps": 1.0, "still": 1.0}
STILL_MISS_RAD = math.radians(0.5)  # always enough for a still goal that is seen through noise
THROUGH_A_CAMERA = ("camera", "still")
JUMPS = 4  # in an episode of steps
STRAY_START_SHARE = 0.3
HALT_SHARE, JUMP_SHARE, STILL_SHARE = 0.15, 0.15, 0.1  # of training episodes
GENTLE_SHARE, GENTLE_SIZES = 0.6, (0.0, 0.8)  # of the episodes while polishing, and of the usual path
STILL_GOAL_FRACTION = 0.85
SWING_RAD_S, MOST_SWING_COST = math.radians(15), 2.0  # a speed that far from the goal's costs 1
POLISHING_COST_SHARE = 0.22  # gives the finer cost about the usual one's size
TYPICAL_TURN_S = 0.6  # scales the goal's acceleration


class Track(Settle):
    """Follow a smooth random target under load. The policy is told nothing of the target's future.

    It sees only an estimate of the goal, so what it learns on exact goals also serves for noisy ones.
    """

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
        ends_rad = self.centre_rad - self.half_range_rad, self.centre_rad + self.half_range_rad
        self._estimate = GoalEstimate(rigs, bench.period_s, *ends_rad, self.max_speed_rad_s)
        self._camera = Camera(self.episode_steps, bench.period_s, *ends_rad)
        self.given_goal_rad = self._earlier_goal_rad = self.goal_rad
        self._polishing = False

    def polish(self) -> None:
        """From now on practise slow paths too, and pay for tenths of a degree. From the start that slows learning."""
        self._polishing = not self.on_arm and type(self).reward is Track.reward  # an arm's cost is fine from the start

    def draw_pose(self, rng: np.random.Generator, count: int, training: bool) -> Array:
        # Some training episodes start far from the target, as a run does when its goal jumps.
        stray = rng.random((count, 1)) < (STRAY_START_SHARE if training else 0.0)
        return np.where(stray, self.draw_goal(rng, count), self.home_rad)

    def begin(self, which: Mask, reading: Reading, rng: np.random.Generator, goal_rad: Array | None = None) -> None:
        self.path_rad[which] = self._draw_paths(rng, int(which.sum())) if goal_rad is None else goal_rad[..., None, :]
        super().begin(which, reading, rng, self.path_rad[which, 0])
        if self.goal_kind in THROUGH_A_CAMERA:
            self._camera.draw(which, rng)
        self.given_goal_rad = np.where(which[:, None], self.goal_rad, self.given_goal_rad)
        self._earlier_goal_rad = self.goal_rad
        self._estimate.reset(which, self.goal_rad)

    def _draw_paths(self, rng: np.random.Generator, count: int) -> Array:
        return possible_paths(self, partial(self._draw_offsets, rng), count)

    def _draw_offsets(self, rng: np.random.Generator, count: int) -> Array:
        paths_rad = np.stack([targets.draw(rng, count) for targets in self.targets], axis=2)
        steps = np.arange(self.episode_steps + 1)
        jumps = np.rint(np.rint(steps * JUMPS / steps[-1]) * steps[-1] / JUMPS).astype(int)
        if self.goal_kind == "still":
            return np.zeros_like(paths_rad)
        if self.goal_kind == "steps":
            return paths_rad[:, jumps]
        if self._polishing:
            gentle = rng.random((count, 1, 1)) < GENTLE_SHARE
            paths_rad *= np.where(gentle, rng.uniform(*GENTLE_SIZES, (count, 1, self.joints)), 1.0)
            room_rad = STILL_GOAL_FRACTION * self.half_range_rad - np.abs(paths_rad).max(axis=1, keepdims=True)
            paths_rad += gentle * room_rad * rng.uniform(-1, 1, room_rad.shape)  # a user's goals linger anywhere
        if self.training:  # a user's goals also halt, jump about, and stay somewhere far off
            kind = rng.random((count, 1))
            last_steps = np.where(kind < HALT_SHARE, rng.choice(steps, (count, 1)), self.episode_steps)
            jumping = (kind >= HALT_SHARE) & (kind < HALT_SHARE + JUMP_SHARE)
            visited = np.where(jumping, jumps, np.minimum(steps, last_steps))
            paths_rad = np.take_along_axis(paths_rad, visited[..., None], axis=1)
            still_rad = STILL_GOAL_FRACTION * self.half_range_rad * rng.uniform(-1, 1, (count, 1, self.joints))
            paths_rad = np.where(kind[..., None] > 1 - STILL_SHARE, still_rad, paths_rad)
        return paths_rad

    def next_goal(self) -> Array:
        return self.path_rad[np.arange(self.rigs), np.minimum(self.steps, self.episode_steps)]

    def _receive_goal(self, *, from_outside: bool) -> None:
        given_rad = self.goal_rad
        if not from_outside and self.goal_kind in THROUGH_A_CAMERA:
            given_rad = self._camera.look(self.steps, self.goal_rad, self._earlier_goal_rad, self.given_goal_rad)
        self._earlier_goal_rad, self.given_goal_rad = self.goal_rad, given_rad
        self._estimate.update(given_rad)

    @Derived
    def estimated_goal_rad(self) -> Array:
        """[rigs, joints]: worked out from the goals as they were given."""
        return self._estimate.angle_rad

    @Derived
    def estimated_error_rad(self) -> Array:
        """[rigs, joints]: that minus the angle."""
        return self._estimate.angle_rad - self.angle_rad

    def declare_inputs(self) -> dict[str, Signal]:
        return super().declare_inputs() | {
            "goal_speed": Signal.of("rad/s", self.max_speed_rad_s / 2),
            "goal_acceleration": Signal.of("rad/s2", self.max_speed_rad_s / TYPICAL_TURN_S),
        }

    def input_values(self) -> dict[str, Array]:
        values = super().input_values()
        return values | {
            "goal_speed": self._estimate.speed_rad_s,
            "goal_acceleration": self._estimate.acceleration_rad_s2,
        }

    def _away(self) -> Array:
        """Paying for tenths of a degree alone would teach gains so high that a slower servo swings about its goal."""
        if not self._polishing:
            return super()._away()
        swing = np.abs(self.speed_rad_s - self._estimate.speed_rad_s) / SWING_RAD_S
        cost = fine_cost(np.abs(self.error_rad)) + np.minimum(swing, MOST_SWING_COST)
        return np.asarray(POLISHING_COST_SHARE * cost)

    def succeeded(self, misses: Array, stock_misses: Array | None) -> Mask:
        assert stock_misses is not None
        # No controller can be asked to track closer than the encoder can see.
        floor_rad = max(self.own(self.bench.rad_per_count).max(), STILL_MISS_RAD * (self.goal_kind == "still"))
        allowed_rad = SHARE_OF_STOCK_ERROR[self.goal_kind] * stock_misses.mean(axis=0)
        return np.asarray(misses.mean(axis=0) <= np.maximum(allowed_rad, floor_rad))


def with_goals(task: Task, kind: GoalKind | None) -> Task:
    """A task like this one that draws that kind of goal, or with no kind the task itself."""
    if kind is None:
        return task
    if kind not in SHARE_OF_STOCK_ERROR:
        raise SetupError(f"Unknown kind of goal {kind!r}. {suggest(str(kind), SHARE_OF_STOCK_ERROR)}")
    if not isinstance(task, Track):
        raise SetupError(f"Only track has kinds of goal, and this is {task.name}. Leave goals out.")
    other = task.spawn(task.rigs)
    other.goal_kind = kind
    return other

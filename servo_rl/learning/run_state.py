"""Where a training run stands, and the limits at which it ends."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from pydantic import NonNegativeInt

from servo_rl.learning.settings import Settings

Ending = Literal["solved", "converged", "steps", "time"]

ENDLESS_STEPS = 2**62


@dataclass(kw_only=True)
class RunState:
    """What a run resumes from. Its counts cover the whole run, however often that was resumed."""

    steps: NonNegativeInt = 0
    seconds: float = 0.0
    solved: bool = False


@dataclass(kw_only=True)
class OnServoState(RunState):
    """A run on a servo also keeps what its evaluations have found, since they cost servo time."""

    learned_episodes: NonNegativeInt = 0  # how many had been recorded at the last update
    doubted_episodes: list[int] = field(default_factory=list)  # by number: still on disk, but not learned from
    kept_original: bool = True
    comparison_s: float = 0.0  # how long it took to measure the starting policy
    incumbent_scores: list[tuple[float, bool]] = field(default_factory=list)  # each episode's reward and success
    stock_misses: list[list[float]] = field(default_factory=list)  # on each of the attempts' targets so far
    attempts: NonNegativeInt = 0  # evaluations begun, whether or not they were finished
    used_targets: NonNegativeInt = 0  # those that a policy has met in an attempt, and that were then learned from


@dataclass(frozen=True)
class TrainingLimits:
    """The caps on a run's steps and seconds, and the clock that counts those seconds from `started_s`."""

    steps: int
    seconds: float
    clock: Callable[[], float]
    started_s: float
    stalled_evaluations: int | None = None  # an unsolved run gives up once so many have brought little

    @classmethod
    def from_now(
        cls,
        steps: int,
        max_seconds: float | None,
        elapsed_s: float = 0.0,
        clock: Callable[[], float] = time.perf_counter,
    ) -> "TrainingLimits":
        """`elapsed_s` of `max_seconds` have already been spent."""
        return cls(steps, max_seconds or math.inf, clock, clock() - elapsed_s)

    def elapsed_s(self) -> float:
        """The seconds that count against the cap."""
        return self.clock() - self.started_s

    def reached(self, steps: int, next_steps: int = 1) -> Ending | None:
        """The cap that forbids `next_steps` more, if one does."""
        if steps + next_steps > self.steps:
            return "steps"
        return "time" if self.elapsed_s() >= self.seconds else None


def cap_on_steps(settings: Settings, max_steps: int | None, max_seconds: float | None) -> int:
    """The setting `max_steps` counts only if the user gives neither cap."""
    return max_steps or (ENDLESS_STEPS if max_seconds else settings.max_steps)

"""What a run says about itself. The dashboard, `watch` and the report are all drawn from these events."""

import time
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


@dataclass(frozen=True)
class Event:
    """Something that happened in a run. A journal stores it under its class's name."""

    at_s: float = field(default_factory=time.time, kw_only=True)  # Unix time


@dataclass(frozen=True)
class Started(Event):
    """The first event of a run."""

    command: str
    task: str
    backend: str


@dataclass(frozen=True)
class Stage(Event):
    """A new part of the work begins, such as "identify" or "evaluate on the servo"."""

    name: str


@dataclass(frozen=True)
class Progress(Event):
    """How far the present stage has come, from 0 to 1."""

    fraction: float


@dataclass(frozen=True)
class State(Event):
    """What the run is doing. `torque` is "unknown" when it could not be read back, and "none" from all but a driver."""

    activity: Literal["moving", "resting", "learning", "cooling", "paused", "stopped"]
    torque: Literal["on", "off", "unknown", "none"]
    reason: str = ""


class Sensed(NamedTuple):
    """A passive joint within a `Motion`, by its sensor."""

    name: str
    position: float
    unit: Literal["deg", "mm"]
    ends: list[float] | None
    rest: float


@dataclass(frozen=True)
class Motion(Event):
    """One control step of one rig. Each list has an entry per joint; a continuous joint has no limits."""

    names: list[str]
    angle_deg: list[float]
    goal_deg: list[float]
    range_deg: list[list[float] | None]
    simulated: bool = False  # an arm stays under torque while its policy learns in a simulator
    sensed: list[Sensed] = field(default_factory=list)


@dataclass(frozen=True)
class ServoHealth(Event):
    """One servo's condition, and how much of its travel budget is spent."""

    name: str
    temp_c: float
    max_temp_c: float
    supply_v: float
    effort: float  # fraction of full PWM
    travel_today_deg: float
    travel_budget_deg: float


@dataclass(frozen=True)
class SensorHealth(Event):
    """How many readings one sensor gives, and how many have been dropped as stray since arming."""

    name: str
    rate_hz: float
    strays: int


@dataclass(frozen=True)
class LoopHealth(Event):
    """The control loop's rate, and its totals since arming."""

    rate_hz: float
    late_steps: int
    bus_retries: int
    interventions: int


@dataclass(frozen=True)
class Score(Event):
    """One point of the learning curve. It has a miss or a return only if a user's task defines its own."""

    steps: int
    seconds: float
    success_rate: float
    mean_error_deg: float
    stock_error_deg: float | None
    mean_miss: float | None = None
    stock_miss: float | None = None
    mean_return: float | None = None
    episodes: int | None = None  # behind the success rate

    @property
    def errors(self) -> tuple[float, float | None]:
        """The policy's and the stock controller's, to show: the task's own miss if it has one, or else degrees."""
        if self.mean_miss is None:
            return self.mean_error_deg, self.stock_error_deg
        return self.mean_miss, self.stock_miss


@dataclass(frozen=True)
class Trial(Event):
    """One finished candidate of `tune`. A lower score is better; a pruned or failed trial has none."""

    number: int
    state: str
    score: float | None
    best_score: float | None


@dataclass(frozen=True)
class Notice(Event):
    """A message for the operator."""

    message: str
    level: Literal["info", "warning", "fault"] = "info"


@dataclass(frozen=True)
class Ended(Event):
    """The last event of a run."""

    reason: str
    exit_code: int


@dataclass(frozen=True)
class Heartbeat(Event):
    """The run is alive, even if it has nothing to say."""

"""What the user asked `train` for: as typed, and once it has been checked."""

from dataclasses import dataclass
from pathlib import Path

from servo_rl.backend import Array, BackendName
from servo_rl.bench import Bench
from servo_rl.learning.settings import Algo, Settings
from servo_rl.policy import Policy
from servo_rl.servos.models import Control
from servo_rl.tasks import Task


@dataclass(frozen=True)
class TrainRequest:
    """None means that the flag was left out."""

    task: str | None = None  # may be left out with `resume`
    algo: Algo | None = None
    backend: BackendName | None = None
    control: Control | None = None
    bench: Path | None = None
    port: str | None = None
    goal_deg: tuple[float, ...] | None = None
    assignments: tuple[str, ...] = ()  # KEY=VALUE
    settings: Path | None = None
    max_steps: int | None = None
    max_seconds: float | None = None
    start: Path | None = None
    resume: Path | None = None
    out: Path | None = None
    seed: int | None = None


@dataclass(frozen=True)
class Plan:
    """A request, checked."""

    task: Task
    own_task: str | None
    bench: Bench
    backend: BackendName
    settings: Settings
    seed: int
    goal_rad: Array | None
    start: Policy | None

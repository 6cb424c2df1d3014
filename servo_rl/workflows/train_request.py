"""What the user asked `train` for: as typed and once it has been checked, and what came of it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from servo_rl.backend import Array, BackendName
from servo_rl.bench import Bench
from servo_rl.bench.sensor import SensorFunctions
from servo_rl.env.evaluation import Comparison
from servo_rl.learning.run_state import RunState
from servo_rl.learning.settings import Algo, Settings
from servo_rl.policy import Policy
from servo_rl.servos.control import Control
from servo_rl.tasks import Task
from servo_rl.workflows.learning_result import LearningResult
from servo_rl.workflows.run_folder import RunFolder, saved_policy

if TYPE_CHECKING:
    from servo_rl.ui.charts import Chart


@dataclass(frozen=True)
class TrainRequest:
    """None means that the flag was left out."""

    task: str | type[Task] | None = None  # may be left out with `resume`
    algo: Algo | None = None
    backend: BackendName | None = None
    control: Control | None = None
    bench: Bench | Path | str | None = None
    port: str | None = None
    goal_deg: tuple[float, ...] | None = None
    assignments: tuple[str, ...] = ()  # KEY=VALUE
    settings: Path | None = None
    max_steps: int | None = None
    max_seconds: float | None = None
    start: Policy | Path | str | None = None
    resume: Path | None = None
    out: Path | None = None
    seed: int | None = None
    sensors: SensorFunctions = None


@dataclass(frozen=True)
class TrainPlan:
    """A request, checked."""

    task: Task
    own_task: str | None
    bench: Bench
    backend: BackendName
    settings: Settings
    seed: int
    goal_rad: Array | None
    start: Policy | None


@dataclass(kw_only=True)
class TrainResult(LearningResult):
    """What `train` returns. It stops as "solved", "converged", "steps" or "time".

    Attributes:
        backend: Where it learned.
        state: Its steps and seconds, over the whole run.
        evaluation: From a simulator, the best policy beside the stock controller.
        servo_seconds: From a servo, the time under torque.
        kept_original: From fine-tuning on a servo, whether nothing beat the starting policy.
    """

    backend: BackendName
    state: RunState
    evaluation: Comparison | None = None
    servo_seconds: float | None = None
    kept_original: bool | None = None

    @property
    def solved(self) -> bool:
        """Whether the policy was confirmed on episodes that it had never met."""
        return self.state.solved

    @property
    def steps(self) -> int:
        """Over the whole run."""
        return self.state.steps

    @property
    def seconds(self) -> float:
        """Likewise."""
        return self.state.seconds

    def __repr__(self) -> str:
        figures = f"solved={self.solved}, stopped={self.stopped!r}, steps={self.steps}, seconds={self.seconds:.1f}"
        return f"TrainResult({figures}, run={str(self.run)!r})"

    def plot(self) -> "Chart":
        """The learning curve."""
        return self.curve.plot()

    def figures(self) -> dict[str, Any]:
        optional = {
            "evaluation": self.evaluation and self.evaluation.summary(),
            "servo_seconds": self.servo_seconds,
            "kept_original": self.kept_original,
        }
        return {
            "policy": saved_policy(self.run),
            "steps": self.state.steps,
            "seconds": round(self.state.seconds, 3),
            "solved": self.solved,
            "backend": self.backend,
            **{key: value for key, value in optional.items() if value is not None},
        }

    def save(self, folder: RunFolder, **sections: Any) -> None:
        """Write the run so far to `run.json`, so that it can resume even after a kill."""
        folder.update(**sections, state=asdict(self.state), result=self.summary())

"""What `transfer` returns."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from servo_rl.bench import Bench
from servo_rl.env.evaluation import Comparison
from servo_rl.safety.wear import Wear
from servo_rl.workflows.learning_result import LearningResult
from servo_rl.workflows.run_folder import saved_policy, servo_seconds

if TYPE_CHECKING:
    from servo_rl.ui.charts import Chart


@dataclass(kw_only=True)
class TransferResult(LearningResult):
    """What `transfer` returns. It stops as "solved", "failed in simulation" or "rounds".

    Attributes:
        bench: With the twins that the last round trained on.
        solved: Whether its policy, the best on the servo or else the last that was trained, solved the task there.
        advice: If not, the cause as far as it is known, and what to do.
        rounds: How many policies were trained.
        held_out_mae_deg: The twins' error on unseen motion, if this run identified them.
        evaluations: Of that policy, by backend, under "twin" on the servo's own targets, and for `track` under
            "camera" on camera-like goals in simulation.
        confirmed_in: The engine whose result only repeated `fast`, and which tables therefore leave out.
        skipped: The checks that need a library which is not installed.
        wear: What the run cost each servo, by name.
        report: The HTML file.
    """

    bench: Bench
    solved: bool = False
    advice: str | None = None
    rounds: int = 0
    held_out_mae_deg: float | None = None
    evaluations: dict[str, Comparison] = field(default_factory=dict)
    confirmed_in: str | None = None
    skipped: list[str] = field(default_factory=list)
    wear: dict[str, Wear] = field(default_factory=dict)
    report: Path | None = None

    def __repr__(self) -> str:
        last = [f"{place}={each}" for place, each in self.evaluations.items()][-1:]
        figures = [f"solved={self.solved}", f"stopped={self.stopped!r}", *last, f"run={str(self.run)!r}"]
        return f"TransferResult({', '.join(figures + ([f'advice={self.advice!r}'] if self.advice else []))})"

    @property
    def servo_seconds(self) -> float:
        """How long torque was on."""
        return servo_seconds(self.wear)

    def plot(self) -> "Chart":
        """The policy beside the stock controller: on the servo, or in simulation if it was kept off the servo."""
        from servo_rl.ui.charts import beside_stock

        if not self.evaluations:
            return self.curve.plot()
        return beside_stock(list(self.evaluations.values())[-1], self.bench)

    def figures(self) -> dict[str, Any]:
        return {
            "policy": saved_policy(self.run),
            "solved": self.solved,
            "advice": self.advice,
            "servo_seconds": self.servo_seconds,
            "rounds": self.rounds,
            "held_out_mae_deg": self.held_out_mae_deg,
            "confirmed_in": self.confirmed_in,
            "skipped": self.skipped,
            "evaluations": {place: each.summary() for place, each in self.evaluations.items()},
            "wear": {name: asdict(spent) for name, spent in self.wear.items()},
        }

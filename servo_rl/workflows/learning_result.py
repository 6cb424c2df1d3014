"""What the workflows that learn have in common: a policy and a learning curve."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from servo_rl.errors import SetupError
from servo_rl.events import Score
from servo_rl.policy import Policy
from servo_rl.policy.file import load_policy
from servo_rl.workflows.journal import JournalReader
from servo_rl.workflows.result import Result
from servo_rl.workflows.run_folder import RunFolder

if TYPE_CHECKING:
    from servo_rl.ui.charts import Chart


class Curve(list[Score]):
    """A learning curve: one `Score` for each evaluation, in order."""

    def __repr__(self) -> str:
        if not self:
            return "Curve(no points)"
        errors = f"{self[0].mean_error_deg:.2f}° to {self[-1].mean_error_deg:.2f}°"
        return f"Curve({len(self)} points over {self[-1].steps:,} steps, mean error from {errors})"

    def plot(self) -> "Chart":
        """Error and success against steps."""
        from servo_rl.ui.charts import learning_curves

        if not self:
            raise SetupError("This run has no learning curve, because it evaluated no policy while learning.")
        return learning_curves({"policy": self})


@dataclass(kw_only=True)
class LearningResult(Result):
    """A result with a policy.

    Attributes:
        curve: How the policy improved. If the run learned more than once, this is the last time.
        best: `policy`, or None while there is none.
    """

    curve: Curve = field(default_factory=Curve)
    best: Policy | None = field(default=None, repr=False)

    @property
    def policy(self) -> Policy:
        """The run's best policy."""
        if self.best is None:
            raise SetupError("This run stopped before it had a policy. Run it again.")
        return self.best

    @contextmanager
    def filled_from(self, folder: RunFolder) -> Iterator[None]:
        """Read the policy and the curve when the block ends, however that is, so that they outlast the folder."""
        try:
            yield
        finally:
            with suppress(SetupError):  # there may be none yet, and that must not hide why the run stopped
                self.best = load_policy(folder.policy_path)
            with suppress(SetupError):
                for event in JournalReader(folder.events_path).new_events():
                    if isinstance(event, Score):
                        if self.curve and event.steps < self.curve[-1].steps:
                            self.curve.clear()
                        self.curve.append(event)

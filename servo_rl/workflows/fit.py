"""`fit` and `replay`: make a twin from logs, and score one on them."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from servo_rl.bench.twin import Twin, load_twin, save_twin
from servo_rl.errors import SetupError
from servo_rl.event_bus import EventBus
from servo_rl.events import Stage, Started
from servo_rl.sysid.logs.facts import Facts
from servo_rl.sysid.logs.read import of_one_joint, read_logs
from servo_rl.sysid.replay import Replay, replay
from servo_rl.sysid.store import back_up_twin
from servo_rl.sysid.validation import checked_fit
from servo_rl.workflows.result import Result

if TYPE_CHECKING:
    from servo_rl.ui.charts import Chart


@dataclass(kw_only=True)
class ReplayResult(Result):
    """What `replay_logs` returns: a trace in `replayed` for each of the logs in `paths`."""

    paths: list[Path]
    replayed: Replay

    def __repr__(self) -> str:
        return f"{type(self).__name__}(mae_deg={self.mae_deg:.3f} on {len(self.paths)} logs)"

    @property
    def mae_deg(self) -> float:
        """The mean absolute error."""
        return self.replayed.mae_deg

    def plot(self) -> "Chart":
        """Measured against simulated."""
        from servo_rl.ui.charts import twin_fit

        return twin_fit(**self.replayed.curves())

    def figures(self) -> dict[str, Any]:
        traces = self.replayed.traces
        return {
            "mae_deg": self.replayed.mae_deg,
            "logs": {str(path): trace.mae_deg for path, trace in zip(self.paths, traces, strict=True)},
            "failed_reads": sum(trace.log.failed_reads for trace in traces),
        }


@dataclass(kw_only=True, repr=False)
class FitResult(ReplayResult):
    """What `fit` returns. The errors are those on the logs that it was fitted to.

    Attributes:
        twin: The new twin.
        out: Its file.
        earlier: Where the twin that was in that file is now.
        warnings: What speaks against the logs or the twin.
    """

    twin: Twin
    out: Path
    earlier: Path | None
    warnings: list[str]

    def figures(self) -> dict[str, Any]:
        return {"twin": str(self.out), **super().figures(), "warnings": self.warnings}


def fit(
    logs: list[Path], out: Path, facts: Facts, servo: str | None, seed: int, event_bus: EventBus, *, force: bool
) -> FitResult:
    """Fit a twin and save it.

    Args:
        logs: Files, or folders of them.
        out: The twin's file.
        facts: What overrides the logs' headers.
        servo: Whose logs to use, if they are of several.
        seed: For the search.
        event_bus: For whoever watches or stops it.
        force: Whether to save a twin that the logs speak against.
    """
    event_bus.emit(Started("fit", "", "fast"))
    event_bus.emit(Stage("fit the twin"))
    twin, read, findings = checked_fit(of_one_joint(read_logs(logs, facts, skip=out), servo), seed)
    if not force and (grave := [finding.message for finding in findings if finding.grave]):
        raise SetupError("\n".join([*grave, "No twin was written. --force writes it all the same."]))
    earlier = back_up_twin(out)
    save_twin(twin, out)
    replayed, warnings = replay(twin, list(read.values())), [finding.message for finding in findings]
    return FitResult(paths=list(read), replayed=replayed, twin=twin, out=out, earlier=earlier, warnings=warnings)


def replay_logs(source: Twin | Path, logs: list[Path], facts: Facts, servo: str | None) -> ReplayResult:
    """Score a twin. The other arguments are as for `fit`."""
    twin, twin_path = (source, None) if isinstance(source, Twin) else (load_twin(source), source)
    read = of_one_joint(read_logs(logs, facts._replace(twin_model=twin.model), skip=twin_path), servo)
    return ReplayResult(paths=list(read), replayed=replay(twin, list(read.values())))

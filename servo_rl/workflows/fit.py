"""`fit` and `replay`: make a twin from logs, and score one on them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from servo_rl.bench import Bench
from servo_rl.bench.sensor import Sensor
from servo_rl.bench.twin import RigTwin, Twin, load_any_twin, save_twin
from servo_rl.errors import SetupError
from servo_rl.event_bus import EventBus
from servo_rl.events import Progress, Stage, Started
from servo_rl.recording import Log, Recording
from servo_rl.sysid.fit import OnProgress
from servo_rl.sysid.logs.facts import Facts
from servo_rl.sysid.logs.read import read_logs, read_recordings
from servo_rl.sysid.passive.fit import SensorReplay, fit_sensors, replay_sensors
from servo_rl.sysid.passive.path import with_passive_push
from servo_rl.sysid.replay import Replay, Replays, replay
from servo_rl.sysid.rig.checks import findings_after, findings_before
from servo_rl.sysid.rig.fit import fit_rig, is_rig
from servo_rl.sysid.rig.replay import replay_rig
from servo_rl.sysid.store import back_up_twin, check_twin_place
from servo_rl.sysid.validation import Finding, checked_fit
from servo_rl.workflows.result import Result

if TYPE_CHECKING:
    from servo_rl.ui.charts import Chart


class LogSource(NamedTuple):
    """Some logs, and how to read them."""

    paths: list[Path]  # files, or folders of them
    facts: Facts  # what overrides their headers
    servo: str | None = None  # whose to use, if they are of several
    bench: Bench | None = None  # or else the rig that they are of


@dataclass(kw_only=True)
class ReplayResult(Result):
    """What `replay_logs` returns: one of `replays.each` for each of the logs in `paths`."""

    paths: list[Path]
    replays: Replays
    sensors: dict[str, SensorReplay] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(mae_deg={self.mae_deg:.3f} on {len(self.paths)} logs)"

    @property
    def mae_deg(self) -> float:
        """The mean absolute error over time, then over joints, and then over logs."""
        return self.replays.mae_deg

    def plot(self) -> "Chart":
        """Measured against simulated."""
        from servo_rl.ui.charts import twin_fits

        return twin_fits(
            {name or "angle": own.curves() for name, own in (self.replays.by_joint() | self.sensors).items()}
        )

    def figures(self) -> dict[str, Any]:
        each = self.replays.each
        return {
            "mae_deg": self.mae_deg,
            "logs": {str(path): own.mae_deg for path, own in zip(self.paths, each, strict=True)},
            "joints": {name: own.mae_deg for name, own in self.replays.by_joint().items() if name},
            "failed_reads": sum(own.failed_reads for own in each),
            "skipped_lines": sum(own.skipped_lines for own in each),
            **sensor_figures([own.sensor for own in self.sensors.values()], self.sensors, "mae"),
        }


@dataclass(kw_only=True, repr=False)
class FitResult(ReplayResult):
    """What `fit` returns. The errors are those on the logs that it was fitted to.

    Attributes:
        twin: The new twin.
        out: Its file.
        earlier: Where the twin that was in that file is now.
        warnings: What speaks against the logs or the twin.
        obstructed_s: How much of a rig's logs the fit left out, because something held a joint back.
    """

    twin: Twin | RigTwin
    out: Path
    earlier: Path | None
    warnings: list[str]
    obstructed_s: float

    @property
    def payload_kg(self) -> float | None:
        """What a rig's tip carries beyond its description."""
        return self.twin.payload_kg if isinstance(self.twin, RigTwin) and len(self.twin.servos) > 1 else None

    def figures(self) -> dict[str, Any]:
        rig = {} if self.payload_kg is None else {"payload_kg": self.payload_kg, "obstructed_s": self.obstructed_s}
        return {"twin": str(self.out), **super().figures(), **rig, "warnings": self.warnings}


class _Fitted(NamedTuple):
    """A twin that is not yet saved."""

    twin: Twin | RigTwin
    paths: list[Path]
    replays: Replays
    findings: list[Finding]
    obstructed_s: float = 0.0
    sensors: Mapping[str, SensorReplay] = {}


def fit(source: LogSource, out: Path, seed: int, event_bus: EventBus, *, force: bool) -> FitResult:
    """Fit a twin and save it.

    Args:
        source: The logs.
        out: The twin's file.
        seed: For the search.
        event_bus: For whoever watches or stops it.
        force: Whether to save a twin that the logs speak against.
    """
    on_progress = progress_of(event_bus)
    check_twin_place(out)
    event_bus.emit(Started("fit", "", "fast"))
    if bench := source.bench:
        recordings = _recordings(source, bench, out)
        event_bus.emit(Stage("fit the twin"))
        bench, doubts = fit_sensors(bench, _logs_in(recordings), seed)
        _refuse_grave(doubts, force)
        if is_rig(bench):
            early = list(findings_before(bench, recordings))
            _refuse_grave(early, force)
            fitted = _fit_together(bench, recordings, seed, on_progress)
            fitted.findings[:0] = early
        else:
            fitted = _fit_each(bench, _with_pushes(bench, recordings), seed, on_progress)
        fitted.findings[:0] = doubts
        fitted = _with_sensors(fitted, bench, recordings)
    else:
        logs = read_logs(source.paths, source.facts, out, source.servo)
        if sensed := next((name for log in logs.values() for name in log.sensor_rates_hz), None):
            raise SetupError(
                f"The logs are of a rig with the passive joint {sensed!r}. Give its bench file with --bench."
            )
        event_bus.emit(Stage("fit the twin"))
        twin, logs, findings = checked_fit(logs, seed, on_progress)
        fitted = _Fitted(twin, list(logs), _one_by_one(replay(twin, list(logs.values()))), findings)
    _refuse_grave(fitted.findings, force)
    earlier = back_up_twin(out)
    save_twin(fitted.twin, out)
    return FitResult(
        paths=fitted.paths,
        replays=fitted.replays,
        sensors=dict(fitted.sensors),
        twin=fitted.twin,
        out=out,
        earlier=earlier,
        warnings=[finding.message for finding in fitted.findings],
        obstructed_s=fitted.obstructed_s,
    )


def replay_logs(given: Twin | RigTwin | Path, source: LogSource) -> ReplayResult:
    """Score a twin."""
    twin, twin_path = (load_any_twin(given), given) if isinstance(given, Path) else (given, None)
    if source.bench:
        bench = source.bench.with_twin(twin)
        recordings = _recordings(source, bench, twin_path)
        replays = _replay_bench(bench, _with_pushes(bench, recordings).values())
        return ReplayResult(
            paths=list(recordings), replays=replays, sensors=replay_sensors(bench, _logs_in(recordings))
        )
    if isinstance(twin, RigTwin):
        raise SetupError("This twin is of a whole rig. Give the bench file that it was fitted on with --bench.")
    logs = read_logs(source.paths, source.facts._replace(twin_model=twin.model), twin_path, source.servo)
    return ReplayResult(paths=list(logs), replays=_one_by_one(replay(twin, list(logs.values()))))


def sensor_figures(sensors: Iterable[Sensor], replays: Mapping[str, SensorReplay], error_key: str) -> dict[str, Any]:
    """For `--json`: what is known of each passive joint, and its twin's error. A rig that has none gets no key."""
    figures = {sensor.name: sensor.known._asdict() for sensor in sensors}
    for name, each in replays.items():
        figures[name] |= each.figure(error_key)
    return {"sensors": figures} if figures else {}


def progress_of(event_bus: EventBus) -> OnProgress:
    """For a fit, which the operator's keys can then stop."""

    def on_progress(share: float) -> None:
        event_bus.check()
        event_bus.emit(Progress(share))

    return on_progress


def _recordings(source: LogSource, bench: Bench, skip: Path | None) -> dict[Path, Recording]:
    facts = source.facts
    of_one_servo = {"servo": source.servo, "model": facts.model}
    of_a_lever = {"mass-kg": facts.mass_kg, "length-m": facts.length_m, "zero-deg": facts.zero_rad}
    for flag, value in (of_one_servo | (of_a_lever if len(bench.joints) > 1 else {})).items():
        if value is not None:
            raise SetupError(f"--{flag} is for the logs of one servo, and --bench is for a whole rig. Leave one out.")
    return read_recordings(source.paths, bench, facts, skip)


def _logs_in(recordings: dict[Path, Recording]) -> list[Log]:
    return [log for recording in recordings.values() for log in recording.values()]


def _with_pushes(bench: Bench, recordings: dict[Path, Recording]) -> dict[Path, Recording]:
    return {
        path: {name: with_passive_push(bench, log) for name, log in recording.items()}
        for path, recording in recordings.items()
    }


def _with_sensors(fitted: _Fitted, bench: Bench, recordings: dict[Path, Recording]) -> _Fitted:
    """`bench` has its sensors' new twins."""
    if not (twins := {sensor.name: sensor.twin for sensor in bench.sensors if sensor.twin}):
        return fitted
    twin = (
        fitted.twin
        if isinstance(fitted.twin, RigTwin)
        else RigTwin({bench.joints[0].name: fitted.twin}, fitted.twin.mae_deg)
    )
    return fitted._replace(twin=replace(twin, sensors=twins), sensors=replay_sensors(bench, _logs_in(recordings)))


def _fit_together(bench: Bench, recordings: dict[Path, Recording], seed: int, on_progress: OnProgress) -> _Fitted:
    for path, recording in recordings.items():
        if not all(log.mode.sets_angle for log in recording.values()):
            raise SetupError(f"{path} is not in position control, which the fit of a whole rig needs. Leave it out.")
    fitted = fit_rig(bench, list(recordings.values()), seed, on_progress)
    findings = list(findings_after(bench, recordings, fitted))
    return _Fitted(fitted.twin, list(recordings), fitted.replays, findings, fitted.obstructed_s)


def _fit_each(bench: Bench, recordings: dict[Path, Recording], seed: int, on_progress: OnProgress) -> _Fitted:
    """A lone servo, or servos whose links are unknown: each is fitted as a lever."""

    def on_joints_progress(done: int, share: float) -> None:
        on_progress((done + share) / len(bench.joints))

    twins, findings = {}, []
    for done, joint in enumerate(bench.joints):
        if not (logs := {path: each[joint.name] for path, each in recordings.items() if joint.name in each}):
            raise SetupError(f"No log has {joint.name!r}. Add one, or give the bench a description or its masses.")
        twins[joint.name], logs, own = checked_fit(logs, seed, partial(on_joints_progress, done))
        findings += own
        if len(bench.joints) == 1:
            return _Fitted(twins[joint.name], list(logs), _one_by_one(replay(twins[joint.name], [*logs.values()])), own)
    replays = _replay_bench(bench.with_twin(RigTwin(twins, 0.0)), recordings.values())
    return _Fitted(RigTwin(twins, replays.mae_deg), list(recordings), replays, findings)


def _replay_bench(bench: Bench, recordings: Iterable[Recording]) -> Replays:
    joint, *others = bench.joints
    if others:
        return replay_rig(bench, list(recordings))
    assert joint.twin  # a lever's logs may name loads of their own
    return _one_by_one(replay(joint.twin, [recording[joint.name] for recording in recordings]))


def _one_by_one(replayed: Replay) -> Replays:
    return Replays(tuple(Replay((trace,)) for trace in replayed.traces))


def _refuse_grave(findings: list[Finding], force: bool) -> None:
    if not force and (grave := [finding.message for finding in findings if finding.grave]):
        raise SetupError("\n".join([*grave, "No twin was written. --force writes it all the same."]))

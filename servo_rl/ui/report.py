"""A run, or several side by side, as one HTML file that needs nothing else."""

import base64
import io
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from servo_rl.backend import BACKENDS, DRIVER_BACKENDS
from servo_rl.bench import Bench
from servo_rl.bench.snapshot import from_snapshot
from servo_rl.env.backends import BackendFactory
from servo_rl.env.evaluation import Evaluator
from servo_rl.errors import SetupError
from servo_rl.files import read_bytes, write_atomically
from servo_rl.mechanism import ARM_JOINTS
from servo_rl.policy import Policy
from servo_rl.policy.file import FILE_NAME as POLICY_FILE
from servo_rl.policy.file import load_policy, stages_of
from servo_rl.ui import charts
from servo_rl.ui.bench_facts import rig_facts, sensor_facts, servo_facts
from servo_rl.ui.history import History
from servo_rl.ui.results import PLACES, SIMULATED, error_texts, only_rival_simulated, verdict
from servo_rl.ui.status import BACKEND_WORDS
from servo_rl.ui.words import duration, loop_words, printable, sensor_words
from servo_rl.workflows.run_folder import RunFolder

FORMAT_VERSION = 1
SIGNATURE = '<meta name="generator" content="servo-rl report'
MAPPED_STAGES = 4
MOST_REAL_LAST = ("twin", *BACKENDS)
UNITS = {"deg": "°", "s": "s", "j": "J", "c": "°C"}
_DRAWING = threading.Lock()  # the settings that a chart borrows belong to the whole process
DAMAGED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, OSError, jinja2.UndefinedError)


def write_report(sources: Sequence[Path | Policy], out: Path | None = None) -> Path:
    """By default the file is `report.html` in the folder, or `comparison.html` in the first of several.

    A policy with no run folder is evaluated in simulation, and its report goes beside its file.
    """
    distinct = {each if isinstance(each, Path) else id(each): each for each in sources}
    opened = list(map(_opened, distinct.values()))
    if not opened:
        raise SetupError("A report needs a run folder. Name one made by train or transfer.")
    first, name = opened[0], "report.html" if len(opened) == 1 else "comparison.html"
    out = out or (first.path.with_suffix(f".{name}") if isinstance(first, _LonePolicy) else first.path / name)
    if out.exists() and not (out.is_file() and SIGNATURE.encode() in read_bytes(out, "report", limit_mb=500)):
        raise SetupError(f"{out} already exists and is not a report, so it was left alone. Choose another --out.")
    try:
        runs = [_Run.read(folder) for folder in opened]
        page = _template().render(runs=runs, together=_together(runs), version=FORMAT_VERSION)
    except SetupError:
        raise
    except DAMAGED as error:
        records = " or ".join(str(folder.path / "run.json") for folder in opened)
        raise SetupError(f"{records} is damaged ({type(error).__name__}: {error}). Copy it again.") from error
    write_atomically(out, page.encode(errors="replace"))
    return out


def _opened(source: Path | Policy) -> RunFolder:
    if isinstance(source, Policy):
        return _LonePolicy(Path(source.task), source)
    if source.is_file() or ((source / POLICY_FILE).is_file() and not (source / "run.json").exists()):
        return _LonePolicy(source if source.is_file() else source / POLICY_FILE, load_policy(source))
    return RunFolder.open(source)


class _LonePolicy(RunFolder):
    """A policy, such as an imported one, in the place of a run. Nothing of it is written."""

    def __init__(self, path: Path, policy: Policy) -> None:
        facts = {"task": policy.task, "own_task": policy.own_task, "control": policy.control}
        super().__init__(path, {"command": "policy for", **facts})
        self.policy = policy
        if not policy.own_task:  # whose code a report never runs
            evaluator = Evaluator(
                policy.task_for(policy.bench), policy.bench, BackendFactory("fast"), BACKENDS["fast"].episodes, seed=0
            )
            comparison = evaluator.compare(policy.network)
            self.add_evaluation("fast", comparison)
            self.update(result={"solved": comparison.policy.solved})

    def update(self, **sections: Any) -> None:
        self.record |= sections


@dataclass(frozen=True)
class _Run:
    """What the template shows of one folder. A chart is a data URL, or None where the run has nothing for it."""

    name: str
    record: dict[str, Any]
    history: History
    stages: dict[str, Policy]  # the final policy is last
    unreadable: list[str]

    @classmethod
    def read(cls, folder: RunFolder) -> "_Run":
        if isinstance(folder, _LonePolicy):
            return cls(str(folder.path), folder.record, History(), {"final policy": folder.policy}, [])
        stages, unreadable = {}, []
        for label, path in _stage_files(folder).items():
            try:
                stages[label] = load_policy(path)
            except SetupError as error:
                unreadable.append(str(error))
        if folder.record.get("task") == "swingup":  # release 0.1.0 did not record this
            for place, evaluation in (folder.record.get("evaluations") or {}).items():
                evaluation["stock"].setdefault("simulated", place in DRIVER_BACKENDS)
        return cls(str(folder.path), folder.record, History.read(folder.events_path), stages, unreadable)

    def section(self, name: str) -> dict[str, Any]:
        return dict(self.record.get(name) or {})

    @property
    def final(self) -> Policy | None:
        return next(reversed(self.stages.values()), None)

    @cached_property
    def bench(self) -> Bench | None:
        recorded = self.record.get("bench")
        return from_snapshot(recorded) if isinstance(recorded, dict) else self.final.bench if self.final else None

    @property
    def bench_facts(self) -> dict[str, Any]:
        """Those of the rig, and then each servo's and sensor's under its name."""
        parts = {"rig": rig_facts, "servos": servo_facts, "sensors": sensor_facts}
        return {name: facts(self.bench) for name, facts in parts.items()} if self.bench else {}

    @property
    def cost(self) -> dict[str, float]:
        """Its steps and seconds. A transfer's are those of all its spells of learning."""
        result, lasts = self.section("result"), [scores[-1] for scores in self.history.curves.values()]
        return {key: result.get(key) or sum(getattr(last, key) for last in lasts) for key in ("steps", "seconds")}

    def choices(self) -> dict[str, str]:
        """All that a user may have chosen otherwise, as rows."""
        keys = ("command", "task", "own_task", "backend", "control", "algo", "seed", "goal_deg", "settings", "versions")
        facts = self.bench_facts
        return dict(_flattened({key: self.record.get(key) for key in keys} | facts.get("rig", {}))) | dict(
            _flattened(facts.get("servos", {}) | facts.get("sensors", {}))
        )

    @property
    def place(self) -> str | None:
        """The evaluation that is nearest to a real servo."""
        evaluations = self.section("evaluations")
        return next((place for place in reversed((*evaluations, *MOST_REAL_LAST)) if place in evaluations), None)

    @property
    def evaluation(self) -> dict[str, Any] | None:
        return self.section("evaluations")[self.place] if self.place else None

    def learning_chart(self) -> str | None:
        return _data_url(charts.learning_curves(self.history.curves)) if self.history.curves else None

    def maps_chart(self) -> str | None:
        is_arm = self.final and self.final.interface.actions >= ARM_JOINTS
        return _maps_chart(dict(list(self.stages.items())[-1:]) if is_arm else self.stages)

    def stock_chart(self) -> str | None:
        traces = self.evaluation and self.evaluation.get("traces")
        if not (self.evaluation and traces):
            return None
        stock = f"stock controller{_stock_note(self.evaluation)}"
        return self._episodes(traces, {"policy": traces["policy_deg"], stock: traces["stock_deg"]})

    def passive_chart(self) -> str | None:
        traces = (self.evaluation or {}).get("traces") or {}
        if not (self.bench and self.evaluation and "policy_passive" in traces):
            return None
        stock = f"stock controller{_stock_note(self.evaluation)}"
        positions = {"policy": traces["policy_passive"], stock: traces.get("stock_passive", {})}
        return _data_url(charts.passive_episodes(positions, self.bench))

    def transfer_chart(self) -> str | None:
        twin = self.section("evaluations").get("twin", {}).get("traces")
        servo = self.evaluation and self.place in DRIVER_BACKENDS and self.evaluation.get("traces")
        if not (twin and servo and self.place):
            return None
        return self._episodes(servo, {PLACES[self.place]: servo["policy_deg"], "simulator": twin["policy_deg"]})

    def _episodes(self, traces: dict[str, Any], angles_deg: dict[str, Any]) -> str | None:
        if not self.bench:
            return None
        bench, in_moves = self.bench, len(traces["goal_deg"][0]) == 2
        joints = [bench.joints[index] for index in traces.get("servos", range(len(bench.joints)))]
        return _data_url(charts.episodes(traces["goal_deg"], angles_deg, joints, None if in_moves else bench.period_s))


def _stage_files(folder: RunFolder) -> dict[str, Path]:
    """The first snapshot and others spread evenly after it, then the final policy."""
    snapshots = stages_of(folder.path)
    final = {"final policy": folder.policy_path} if folder.policy_path.exists() else {}
    last = len(snapshots) - 1
    picks = sorted({round(index * last / (MAPPED_STAGES - 1)) for index in range(MAPPED_STAGES)}) if snapshots else []
    chosen = [snapshots[index] for index in picks[: len(picks) - len(final)]]
    return {f"at step {steps:,}": path for steps, path in chosen} | final


def _together(runs: list[_Run]) -> dict[str, Any]:
    """The charts that compare runs, and each choice in which they differ."""
    if len(runs) == 1:
        return {}
    curves = {run.name: run.history.status.scores for run in runs if run.history.status.scores}
    finals = {run.name: run.final for run in runs if run.final}
    alike = len({(policy.task, policy.control) for policy in finals.values()}) == 1 and len(finals) <= MAPPED_STAGES
    choices = [run.choices() for run in runs]
    rows = {name: [each.get(name, "–") for each in choices] for chosen in choices for name in chosen}
    return {
        "differences": {name: values for name, values in rows.items() if len(set(values)) > 1},
        "learning": _data_url(charts.learning_curves(curves)) if curves else None,
        "maps": _maps_chart(finals) if alike else None,
    }


def _maps_chart(policies: Mapping[str, Policy]) -> str | None:
    try:
        return _data_url(charts.policy_maps(policies))
    except SetupError:  # no policy, or one with observations of the user's own
        return None


def _error_name(figures: Mapping[str, Any]) -> str:
    if figures.get("tip_error_mm") is not None:
        return "median tip error, by the encoders"
    return "mean miss" if figures.get("own_miss") else "mean error"


def _stock_note(evaluation: Mapping[str, Any], rival: str = "stock") -> str:
    return f" ({SIMULATED})" if only_rival_simulated(evaluation, rival) else ""


def _twin_chart(fit: Mapping[str, Any]) -> str:
    return _data_url(charts.twin_fits({"position" if "measured_mm" in fit else "angle": fit}))


def _data_url(figure: Figure) -> str:
    svg = io.BytesIO()
    with (
        _DRAWING,
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "servo-rl"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, with its own fonts
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _flattened(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Nested settings as rows of a dotted name and a value."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flattened(inner, f"{name}.{key}" if name else str(key))
    elif isinstance(value, list) and any(isinstance(inner, Mapping) for inner in value):
        yield from _flattened(dict(enumerate(value, 1)), name)
    elif value is not None:
        yield name, _figure(value)


def _figure(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(_figure, value))
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.6g}"
    return printable(str(value))


def _heading(key: str) -> str:
    words = key.replace("_", " ").capitalize()
    name, _, unit = words.rpartition(" ")
    return f"{name} ({UNITS[unit]})" if unit in UNITS else words


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("servo_rl.ui", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "duration": duration,
        "figure": _figure,
        "heading": _heading,
        "loop_words": loop_words,
        "sensor_words": sensor_words,
        "flattened": _flattened,
        "moment": lambda at_s: time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at_s)),
        "percent": lambda fraction: f"{fraction:.0%}",
        "place": lambda place: PLACES.get(place, place),
        "backend": lambda backend: BACKEND_WORDS.get(backend, backend),
        "error_texts": error_texts,
        "error_name": _error_name,
        "stock_note": _stock_note,
        "twin_chart": _twin_chart,
        "verdict": verdict,
    }
    return environment.get_template("report.html.jinja")

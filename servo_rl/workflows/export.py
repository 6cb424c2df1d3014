"""`export`: a policy or a twin, in another tool's format."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from servo_rl.bench import Bench
from servo_rl.bench.twin import RigTwin, Twin
from servo_rl.errors import SetupError, suggest
from servo_rl.event_bus import EventBus
from servo_rl.events import Progress, Stage, Started
from servo_rl.files import read_bytes, write_atomically
from servo_rl.policy import Policy
from servo_rl.servos.parameters import Load
from servo_rl.workflows.result import Result
from servo_rl.writable import check_folder

LIMIT_MB = 500
ONNX_START = b"\x08\x07\x12\x08servo-rl"  # its IR version, and then its producer


@dataclass(kw_only=True)
class ExportResult(Result):
    """What `export` returns.

    Attributes:
        to: The format.
        out: The file.
        notes: What its user must know.
        mae_deg: For a twin, the other simulator's mean error against ours, on motion that the refit did not see.
        servos: That error by servo, where each has its own terms.
    """

    to: str
    out: Path
    notes: list[str] = field(repr=False)
    mae_deg: float | None = None
    servos: dict[str, float] = field(default_factory=dict, repr=False)

    def figures(self) -> dict[str, Any]:
        errors = {} if self.mae_deg is None else {"mae_deg": self.mae_deg, "servos": self.servos}
        return {"to": self.to, "out": str(self.out), "notes": self.notes} | errors


def export_policy(policy: Policy, out: Path) -> ExportResult:
    try:
        from servo_rl.policy.onnx import NO_SHIELD, onnx_model
    except ImportError:
        raise SetupError("ONNX needs an extra. Run `pip install '.[onnx]'` in the clone.") from None
    check_replaceable(out, ONNX_START)
    write_atomically(out, onnx_model(policy))
    return ExportResult(to="onnx", out=out, notes=[NO_SHIELD])


def export_mjcf(bench: Bench, out: Path, event_bus: EventBus) -> ExportResult:
    """`bench` has the twins."""
    from servo_rl.sysid.export.mjcf import SIGNATURE, to_mjcf

    check_replaceable(out, SIGNATURE.encode())
    with _refitting("MuJoCo", event_bus) as on_progress:
        xml, errors_deg = to_mjcf(bench, on_progress)
    write_atomically(out, xml)
    mae_deg = fmean([errors_deg[joint.name] for joint in bench.joints if not joint.held] or errors_deg.values())
    notes = [
        _error_note("MJCF has no delay, backlash or friction that grows with load", mae_deg),
        "It holds for this bench's gains and supply, at full effort.",
        *_emulated_note([joint.twin for joint in bench.joints if joint.twin]),
    ]
    return ExportResult(to="mjcf", out=out, notes=notes, mae_deg=mae_deg, servos=errors_deg)


def export_bam(
    twin: Twin | RigTwin, bench: Bench | None, servo: str | None, out: Path, event_bus: EventBus
) -> ExportResult:
    """BAM's file is for a kind of servo, so a rig's servos share one unless `servo` names one of them."""
    from servo_rl.sysid.export.bam import SIGNATURE, Servo, to_bam
    from servo_rl.sysid.logged_servo import find_servo

    servos = {}
    if bench:
        for joint in bench.with_twin(twin).joints:
            if joint.twin and (servo or not joint.held):
                servos[joint.name] = Servo(joint.twin, joint.gains, joint.supply_v, _as_logged(joint.load, joint.twin))
    else:
        for name, each in twin.servos.items() if isinstance(twin, RigTwin) else [(servo or "", twin)]:
            model = find_servo(each.model).model
            servos[name] = Servo(each, model.gains._replace(i=0, d=0), model.nominal_v, _as_logged(each.load, each))
    if servo and servo not in servos:
        raise SetupError(f"The twin has no servo named {servo!r}. {suggest(servo, servos)}")
    chosen = [servos[servo]] if servo else list(servos.values())
    if len(models := {each.twin.model for each in chosen}) > 1:
        raise SetupError(f"BAM's file is for one model, and this rig has {len(models)}. Choose a servo with --servo.")
    check_replaceable(out, SIGNATURE.encode())
    with _refitting("BAM", event_bus) as on_progress:
        document, mae_deg = to_bam(chosen, on_progress)
    write_atomically(out, json.dumps(document, indent=4) + "\n")
    notes = [_error_note("BAM has no delay, backlash or D gain", mae_deg), *_emulated_note([s.twin for s in chosen])]
    if len(chosen) > 1:
        notes.append(f"It is one compromise for {len(chosen)} servos. --servo gives each its own.")
    if document["actuator"] == "sts3215" and not (model_name := models.pop()).startswith("STS3215"):
        notes.append(
            f"BAM has no {model_name}, so the file names its sts3215, whose gain is free. Give it your P gain."
        )
    return ExportResult(to="bam", out=out, notes=notes, mae_deg=mae_deg)


def _as_logged(load: Load | None, twin: Twin) -> Load:
    load = load or Load()
    return Load(load.inertia_kg_m2 - twin.rig.inertia_kg_m2, load.gravity_nm - twin.rig.gravity_nm)


def _error_note(lack: str, mae_deg: float) -> str:
    return f"{lack}, so its own terms were refitted. It is {mae_deg:.2f}° off the twin on motion that was not fitted."


def _emulated_note(twins: list[Twin]) -> list[str]:
    return ["This twin is of an emulated servo, and says nothing of a real one."] * any(each.emulated for each in twins)


@contextmanager
def _refitting(simulator: str, event_bus: EventBus) -> Iterator[Callable[[float], None]]:
    def on_progress(share: float) -> None:
        event_bus.emit(Progress(share))
        event_bus.check()

    with event_bus.reporting(Started("export", "", "fast")):
        event_bus.emit(Stage(f"refit {simulator}'s terms"))
        yield on_progress


def check_replaceable(out: Path, signature: bytes) -> None:
    """Only an earlier export of the same kind is written over, and never the policy, twin or description itself."""
    check_folder(out.parent, "the export")
    content = read_bytes(out, "file", LIMIT_MB) if out.exists() else b""
    if content and signature not in content:
        raise SetupError(f"{out} already exists and is no such export, so it was left alone. Choose another --out.")

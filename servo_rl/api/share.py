"""Functions that write for other people and programs: `report` and `export`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Union

import servo_rl
from servo_rl.api.flags import Flag, checked, path_of
from servo_rl.api.watching import Progress, watched
from servo_rl.errors import SetupError
from servo_rl.workflows.result import Result

Reported = Union[Path, str, "servo_rl.Result", "servo_rl.Policy"]


@checked
def report(
    folders: Annotated[
        list[Path] | Sequence[Reported] | Reported,
        Flag("A run folder or a policy file, or several to compare.", "DIR...", positional=True),
    ],
    *,
    out: Annotated[Path | str | None, Flag("The HTML file. By default it goes in the first folder.")] = None,
) -> Path:
    """Write a run's report as one self-contained HTML file."""
    from servo_rl.ui.report import write_report

    return write_report(list(map(_reported, folders if isinstance(folders, list) else [folders])), path_of(out))


def _reported(given: Any) -> "Path | servo_rl.Policy":
    source = given.run if isinstance(given, Result) else given
    if source is None:
        raise SetupError("Only a result with a run folder has a report. Pass that of train or transfer, or a policy.")
    return Path(source) if isinstance(source, str) else source


@checked
def export(
    source: Annotated[
        Union[Path, str, "servo_rl.Policy", "servo_rl.Twin", "servo_rl.RigTwin", "servo_rl.Bench"],
        Flag("A policy for onnx, or a twin for mjcf and bam.", "POLICY|TWIN", positional=True),
    ],
    bench: Annotated[Union[Path, str, "servo_rl.Bench", None], Flag("The twin's bench file, which mjcf needs.")] = None,
    *,
    to: Annotated[Literal["onnx", "mjcf", "bam"], Flag("The format.")],
    out: Annotated[Path | str, Flag("The file to write.")],
    servo: Annotated[str | None, Flag("For bam: only this servo of a rig.", "NAME")] = None,
    progress: Progress = True,
) -> "servo_rl.ExportResult":
    """Write a policy or a twin for other tools.

    In place of a twin and its bench, `source` may be a bench that has its twins.
    """
    from servo_rl.bench import Bench
    from servo_rl.bench.file import load_bench
    from servo_rl.bench.twin import Twin, load_any_twin
    from servo_rl.policy import Policy
    from servo_rl.policy.file import policy_of
    from servo_rl.workflows.export import export_bam, export_mjcf, export_policy

    if servo and to != "bam":
        raise SetupError("--servo is only for --to bam. Leave it out.")
    if to == "onnx":
        if bench or not isinstance(source, Path | str | Policy):
            raise SetupError("ONNX is for a policy, which holds its own bench. Name one, and leave --bench out.")
        return export_policy(policy_of(source), Path(out))
    if isinstance(source, Policy):
        raise SetupError(f"{to} is for a twin. A policy goes to onnx.")
    twin = load_any_twin(Path(source)) if isinstance(source, Path | str) else source
    rig = load_bench(bench, twins=False) if isinstance(bench, Path | str) else bench
    if isinstance(twin, Twin) and bench and rig and len(rig.joints) > 1:  # `identify` may write one for each servo
        whole = load_bench(bench) if isinstance(bench, Path | str) else bench
        if owner := next((joint.name for joint in whole.joints if joint.twin == twin), None):
            twin, servo = whole, servo or owner
    if isinstance(twin, Bench):
        if not (rig_twin := twin.rig_twin):
            raise SetupError("This bench has no twin. Run identify on it first.")
        rig = rig or twin
        twin = rig_twin
    with watched(progress) as event_bus:
        if to == "bam":
            return export_bam(twin, rig, servo, Path(out), event_bus)
        if not rig:
            raise SetupError("MJCF describes the whole rig, and a twin holds no shapes or gains. Add --bench.")
        return export_mjcf(rig.with_twin(twin), Path(out), event_bus)

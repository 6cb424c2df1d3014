"""Functions that write for other people and programs: `report` and `export`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union

from servo_rl.api.flags import Flag, checked, path_of
from servo_rl.errors import SetupError
from servo_rl.workflows.result import Result

if TYPE_CHECKING:
    from servo_rl.policy import Policy
    from servo_rl.workflows.export import ExportResult


Reported = Union[Path, str, "Result", "Policy"]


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


def _reported(given: Any) -> "Path | Policy":
    source = given.run if isinstance(given, Result) else given
    if source is None:
        raise SetupError("Only a result with a run folder has a report. Pass that of train or transfer, or a policy.")
    return Path(source) if isinstance(source, str) else source


@checked
def export(
    source: Annotated[Union[Path, str, "Policy"], Flag("A policy file or its run folder.", "POLICY", positional=True)],
    *,
    to: Annotated[Literal["onnx"], Flag("The format.")],
    out: Annotated[Path | str, Flag("The file to write.")],
) -> "ExportResult":
    """Write a policy for other tools."""
    from servo_rl.policy.file import policy_of
    from servo_rl.workflows.export import export_policy

    return export_policy(policy_of(source), Path(out))

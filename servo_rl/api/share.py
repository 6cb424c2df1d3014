"""Functions that write for other people and programs: `report` and `export`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Union

from servo_rl.api.flags import Flag, checked, path_of, paths_of

if TYPE_CHECKING:
    from servo_rl.policy import Policy
    from servo_rl.workflows.export import ExportResult


@checked
def report(
    folders: Annotated[
        list[Path] | Sequence[Path | str] | Path | str,
        Flag("A run folder, or several to compare.", "DIR...", positional=True),
    ],
    *,
    out: Annotated[Path | str | None, Flag("The HTML file. By default it goes in the first folder.")] = None,
) -> Path:
    """Write a run's report as one self-contained HTML file."""
    from servo_rl.ui.report import write_report

    return write_report(paths_of(folders), path_of(out))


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

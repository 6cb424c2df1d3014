"""Functions that write for other people and programs: `report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from servo_rl.api.flags import Flag, checked, path_of, paths_of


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

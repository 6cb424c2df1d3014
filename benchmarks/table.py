"""One measured figure beside its target."""

from typing import NamedTuple


class Row(NamedTuple):
    what: str
    measured: str  # with its unit
    target: str = ""
    met: bool | None = None  # None for a figure that has no target


def markdown(rows: list[Row]) -> str:
    verdicts = {True: "yes", False: "**no**", None: ""}
    lines = [f"| {row.what} | {row.measured} | {row.target} | {verdicts[row.met]} |" for row in rows]
    return "\n".join(["| What | Measured | Target | Met |", "|---|---|---|---|", *lines])

"""Measured figures, their targets, and their place on the performance page."""

import re
from typing import NamedTuple

HEADER = "| What | Measured |\n|---|---|"


class Row(NamedTuple):
    what: str
    measured: str  # with its unit
    target: str = ""
    met: bool | None = None  # None for a figure that has no target


def markdown(rows: list[Row]) -> str:
    return "\n".join([HEADER, *(f"| {row.what} | {row.measured} |" for row in rows)])


def misses(rows: list[Row]) -> list[str]:
    return [f"{row.what}: {row.measured}. The target is {row.target}." for row in rows if row.met not in (None, True)]


def with_table(page: str, topic: str, table: str) -> str:
    """The page with that table in place of the first under the heading that names the topic."""
    section = rf"(^#+ [^\n]*\(`{topic}`\)[^\n]*\n(?:(?!#)[^\n]*\n)*?){re.escape(HEADER)}(?:\n\|[^\n]*)*"
    page, found = re.subn(section, lambda match: match[1] + table, page, count=1, flags=re.MULTILINE)
    if not found:
        raise LookupError(f"The page has no table for `{topic}`. Give it a heading that ends in (`{topic}`), and one.")
    return page

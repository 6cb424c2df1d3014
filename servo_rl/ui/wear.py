"""What `wear` prints."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.table import Table

from servo_rl.ui.words import printable

SHOWN_DAYS = 14
LABELS = {
    "travel_deg": "Travel, degrees",
    "reversals": "Reversals",
    "torque_s": "Under torque, s",
    "stalled_s": "Stalled, s",
    "heat_j": "Heat load, J",
    "peak_temp_c": "Peak, C",
}


def wear_tables(servos: Mapping[str, Mapping[str, Any]]) -> list[object]:
    """From `wear_summary`, or from `known_wear`, which has no budgets."""
    if not servos:
        return ["No wear is on record. Only a real servo under torque leaves any."]
    parts: list[object] = []
    for name, figures in servos.items():
        parts.append(_table(name, figures))
        parts += [
            f"{name} has spent its budget. To go on now, raise {key} under [budget] in the bench file."
            for key, left in figures.get("left", {}).items()
            if not left
        ]
    return parts


def _table(name: str, figures: Mapping[str, Any]) -> Table:
    table = Table(
        title=printable(name), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True
    )
    table.add_column("", no_wrap=True)
    for label in LABELS.values():
        table.add_column(label, justify="right", min_width=max(map(len, label.split())))
    days = list(figures["days"].items())[-SHOWN_DAYS:]
    totals = {"In all": figures, "Last 24 h": figures["today"]}
    totals |= {"Daily budget": figures["budget"], "Left today": figures["left"]} if "budget" in figures else {}
    for rows in (days, totals.items()):
        for label, row in rows:
            table.add_row(label, *(f"{row[key]:,.0f}" if key in row else "" for key in LABELS))
        table.add_section()
    if len(figures["days"]) > SHOWN_DAYS:
        table.caption, table.caption_justify = f"The last {SHOWN_DAYS} days of use. --json has them all.", "left"
    return table

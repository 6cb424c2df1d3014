"""Logs as people save them from a spreadsheet or a serial monitor."""

import math
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import numpy as np

from servo_rl.backend import Array
from servo_rl.calibration.log_facts import Facts, foreign_log
from servo_rl.calibration.log_names import ANGLE_UNITS, COLUMNS, CONTROL_OF_COLUMN, FACTS, meaning
from servo_rl.calibration.log_table import GROUPED, Column, decimal_mark, parse_number, read_table, split
from servo_rl.calibration.motors import find_motor
from servo_rl.errors import SetupError
from servo_rl.recording import Log

SWITCH = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "on", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "off", "no", "n"), False),
}
_FACT = re.compile(r"([^\W\d][\w ()\[\]-]{0,40}?)\s*[:=]\s*([^:=]+?)(?=\s*$|\s*[;|\t]|,(?!\d)|\s+[\w-]+\s*[:=])")


def read_csv(text: str, options: Facts) -> Log:
    table = read_table(text)
    columns = _by_meaning(table.columns)
    numeric = [column for key, column in columns.items() if key != "torque_on" and not _is_clock(column)]
    mark = decimal_mark(numeric, table.delimiter)
    facts = _facts([*_column_facts(table.columns), *_title_facts(table.title, table.delimiter)]).completed(options)
    command = next(key for key in CONTROL_OF_COLUMN if key in columns)

    def values(key: str, default_unit: str | None) -> Array:
        return _in_si(columns[key], key, columns[key].unit or default_unit, mark, facts)

    return foreign_log(
        facts,
        CONTROL_OF_COLUMN[command],
        _clock_s(columns["time"]) if _is_clock(columns["time"]) else values("time", facts.time_unit),
        values("angle", facts.angle_unit),
        values(command, facts.angle_unit if command == "goal" else None),
        _switches(columns["torque_on"]) if "torque_on" in columns else None,
    )


def _by_meaning(table: list[Column]) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for column in table:
        if known := ("torque_on", "") if _is_torque_switch(column) else meaning(column.name, COLUMNS):
            key, unit = known
            if key in columns:
                raise SetupError(
                    f"the columns {columns[key].name!r} and {column.name!r} could both be the {key}. "
                    "Rename or remove one."
                )
            columns[key] = column._replace(unit=unit)
    return columns


def _is_torque_switch(column: Column) -> bool:
    """A column named "torque" may hold a switch or a measurement."""
    if column.name.casefold() != "torque":
        return False
    return {SWITCH.get(cell.casefold()) for cell in column.cells} == {True, False}


def _in_si(column: Column, key: str, unit: str | None, mark: str, facts: Facts) -> Array:
    if not unit:
        example, option = {
            "time": ("time_s or time_ms", ", or pass --time-unit"),
            "duty": ("goal_duty_percent or goal_duty_fraction", ""),
            "current": ("goal_current_ma or goal_current_a", ""),
        }.get(key, (f"{key}_deg, {key}_rad or {key}_counts", ", or pass --angle-unit"))
        raise SetupError(f"the column {column.name!r} names no unit. Call it {example}{option}.")
    numbers: Array = np.array([parse_number(cell, mark) for cell in column.cells])
    if not np.isfinite(numbers).all():
        raise column.refuse(int(np.isfinite(numbers).argmin()), "is not a number. Correct or remove that line.")
    if key == "time" and (np.diff(numbers) < 0).any():
        row = int((np.diff(numbers) < 0).argmax()) + 1
        raise column.refuse(row, "is earlier than the line above. Sort by time, and keep one recording in a file.")
    if unit in ANGLE_UNITS and math.isnan(ANGLE_UNITS[unit]):
        model = find_motor(facts.required_model()).model
        return (numbers - model.counts // 2) * model.rad_per_count
    return numbers * COLUMNS[key].units[unit]


def _is_clock(column: Column) -> bool:
    return bool(re.search(r"\d:\d\d:\d\d", column.cells[0]))


def _clock_s(column: Column) -> Array:
    seconds = []
    for row, cell in enumerate(column.cells):
        try:
            moment = datetime.fromisoformat(cell if "-" in cell else f"2000-01-01 {cell}")
        except ValueError:
            raise column.refuse(row, "is not a time such as 13:05:59.250 or 2025-12-31 13:05:59.250.") from None
        seconds.append((moment.replace(tzinfo=None) - datetime(2000, 1, 1)).total_seconds())
    return np.array(seconds)


def _switches(column: Column) -> Array:
    for row, cell in enumerate(column.cells):
        if cell.casefold() not in SWITCH:
            raise column.refuse(row, "is neither on nor off. Use 1 and 0.")
    return np.array([SWITCH[cell.casefold()] for cell in column.cells], float)


def _column_facts(table: list[Column]) -> Iterator[tuple[str, str]]:
    for column in table:
        filled = [row for row, cell in enumerate(column.cells) if cell]
        if filled and (known := meaning(column.name, FACTS)):
            changed = next((row for row in filled if column.cells[row] != column.cells[filled[0]]), None)
            if changed is not None and known[0] != "supply_v":  # a measured voltage wanders
                raise column.refuse(changed, "differs from the first row's. Keep one recording in a file.")
            yield column.name, column.cells[filled[0]]


def _title_facts(lines: list[str], delimiter: str) -> Iterator[tuple[str, str]]:
    """From "# kp: 400", "model=XL330, vin=5 V", or a name in one cell and its value in the next."""
    for line in lines:
        cells = split(line.lstrip("#/ "), delimiter)
        cells = [cell.lstrip("#/ ") for cell in cells if cell]
        if len(cells) == 2 and meaning(cells[0], FACTS) and not re.search(r"[:=].", cells[0]):
            yield cells[0], cells[1]
        else:
            yield from _FACT.findall(line[:500].replace('"', "").rstrip(delimiter))


def _facts(pairs: list[tuple[str, str]]) -> Facts:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if not (known := meaning(name, FACTS)):
            continue
        key, unit = known
        if key == "model":
            found[key] = value
            continue
        parts = re.fullmatch(r"([-+]?[\d.,]+(?:[eE][-+]?\d+)?)\s*([A-Za-z%]*)", value)
        unit = (parts[2].lower().replace("%", "percent") or unit) if parts else unit
        number = parse_number(parts[1], "," if "," in parts[1] else ".") if parts else math.nan
        if math.isnan(number) or (key in ("kp", "ki", "kd") and GROUPED.fullmatch(value)):
            raise SetupError(f"{name} is {value!r}, which is not a plain number. Correct it.")
        if unit not in FACTS[key].units:
            units = " or ".join(filter(None, FACTS[key].units)) or "no unit"
            raise SetupError(f"the unit of {name} = {value!r} is unclear. Write it with {units}.")
        found[key] = number * FACTS[key].units[unit]
    return Facts(**found)

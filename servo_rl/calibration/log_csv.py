"""Logs as people save them from a spreadsheet or a serial monitor."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.calibration.log_facts import Facts, foreign_log
from servo_rl.calibration.log_names import ANGLE_UNITS, COLUMNS, FACTS, meaning
from servo_rl.calibration.motors import find_motor
from servo_rl.errors import SetupError
from servo_rl.recording import Log
from servo_rl.servos.models import Control

MAX_TITLE_LINES = 200
MAX_LINE_LENGTH = 10_000
DELIMITERS = "\t;,| "
CONTROL_OF_COLUMN: dict[str, Control] = {"goal": "position", "duty": "pwm", "current": "current"}
SWITCH = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "on", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "off", "no", "n"), False),
}
_MONITOR_STAMP = re.compile(r"^\d\d:\d\d:\d\d[.:]\d{3} -> ?")  # the Arduino serial monitor's
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")  # 1,234 may be a thousand or about one
_FACT = re.compile(r"([^\W\d][\w ()\[\]-]{0,40}?)\s*[:=]\s*([^:=]+?)(?=\s*$|\s*[;|\t]|,(?!\d)|\s+[\w-]+\s*[:=])")


class Column(NamedTuple):
    name: str
    unit: str
    cells: list[str]
    lines: list[int]

    def refuse(self, row: int, problem: str) -> SetupError:
        return SetupError(f"line {self.lines[row]}, column {self.name!r}: {self.cells[row][:40]!r} {problem}")


def read_csv(text: str, options: Facts) -> Log:
    lines = [_MONITOR_STAMP.sub("", line) for line in text.splitlines()]
    if any(len(line) > MAX_LINE_LENGTH for line in lines):
        raise SetupError(f"a line is over {MAX_LINE_LENGTH} characters long. Check that it is the right file.")
    start, delimiter = _find_header(lines)
    table = _table(lines, start, delimiter)
    columns = _by_meaning(table)
    numeric = [column for key, column in columns.items() if key != "torque_on" and not _is_clock(column)]
    mark = _decimal_mark(numeric, delimiter)
    facts = _facts([*_column_facts(table), *_title_facts(lines[:start], delimiter)]).completed(options)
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


def _split(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    for line in lines:
        trimmed = line.strip() if delimiter == " " else line
        yield [cell.strip() for cell in next(csv.reader([trimmed], delimiter=delimiter, skipinitialspace=True))]


def _find_header(lines: list[str]) -> tuple[int, str]:
    """The first line that names a time, an angle and a command, and what separates its names."""
    nearest: tuple[set[str], list[str]] = (set(), [])
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        for delimiter in DELIMITERS:
            (names,) = _split([line], delimiter)
            found = {known[0] for name in names if (known := meaning(name, COLUMNS))}
            found = {"goal" if key in CONTROL_OF_COLUMN else key for key in found} - {"torque_on"}
            if len(found) == 3 and (delimiter != " " or _numbers_follow(lines, index)):
                return index, delimiter
            if len(found) > len(nearest[0]) and delimiter != " ":
                nearest = found, names
    missing = " or ".join(key for key in ("time", "angle", "goal") if key not in nearest[0])
    seen = f" among {', '.join(map(repr, nearest[1][:12]))}" if nearest[0] else ""
    raise SetupError(f"found no {missing} column{seen}. Name the columns in a row such as time_s,goal_deg,angle_deg.")


def _numbers_follow(lines: list[str], index: int) -> bool:
    """Tells a header with spaces between its names from a title such as "goal and angle over time"."""
    following = next((line for line in lines[index + 1 :] if line.strip()), "")
    return bool(re.match(r"\s*[-+\d][\d.,:]* +[-+\d]", following))


def _table(lines: list[str], start: int, delimiter: str) -> list[Column]:
    names, *rest = _split([lines[start].lstrip("# "), *lines[start + 1 :]], delimiter)
    rows = {
        number: cells
        for number, cells in enumerate(rest, start + 2)
        if any(cells) and not cells[0].startswith("#") and cells != names
    }
    if rows and not re.search(r"\d", "".join(rows[min(rows)])):  # a row of units
        units = rows.pop(min(rows))
        names = [f"{name} {unit}".strip() for name, unit in zip(names, units + [""] * len(names), strict=False)]
    if len(rows) > 1 and len(rows[max(rows)]) < len(rows[sorted(rows)[-2]]):  # the capture ended in mid-line
        del rows[max(rows)]
    if not rows:
        raise SetupError("there are no rows below the column names. Check that it is the right file.")
    for number, cells in rows.items():
        if any(cells[len(names) :]):
            raise SetupError(
                f"line {number} has {len(cells)} values for {len(names)} columns. With decimal commas, separate the "
                "columns by semicolons."
            )
    numbers = list(rows)
    return [
        Column(name, "", [cells[index] if index < len(cells) else "" for cells in rows.values()], numbers)
        for index, name in enumerate(names)
        if meaning(name, COLUMNS | FACTS) or name.casefold() == "torque"
    ]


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
    return column.name.casefold() == "torque" and {SWITCH.get(cell.casefold()) for cell in column.cells} == {
        True,
        False,
    }


def _decimal_mark(columns: list[Column], delimiter: str) -> str:
    """One mark for the whole file, from the numbers that can be read in only one way."""
    marks: dict[str, tuple[Column, int]] = {}
    unsure = None
    for column in columns:
        for row, cell in enumerate(column.cells):
            last = max(cell.rfind(","), cell.rfind("."))
            if last >= 0 and _GROUPED.fullmatch(cell) and not ("," in cell and "." in cell):
                unsure = unsure or (column, row)
            elif last >= 0:
                marks.setdefault(cell[last], (column, row))
    if len(marks) == 2:
        column, row = marks[","]
        raise column.refuse(row, "has a decimal comma, but other numbers have a point. Use one or the other.")
    if unsure and not marks and (delimiter == ";" or "," in unsure[0].cells[unsure[1]]):
        raise unsure[0].refuse(unsure[1], "could have a decimal mark or a thousands separator. Save it without either.")
    return next(iter(marks), ".")


def _number(cell: str, mark: str) -> float:
    plain = re.sub(r"(?<=\d)[ '’\u00a0\u202f](?=\d{3})", "", cell).replace("−", "-")
    try:
        return float(plain.replace("," if mark == "." else ".", "").replace(",", "."))
    except ValueError:
        return math.nan


def _in_si(column: Column, key: str, unit: str | None, mark: str, facts: Facts) -> Array:
    if not unit:
        example, option = {
            "time": ("time_s or time_ms", ", or pass --time-unit"),
            "duty": ("goal_duty_percent or goal_duty_fraction", ""),
            "current": ("goal_current_ma or goal_current_a", ""),
        }.get(key, (f"{key}_deg, {key}_rad or {key}_counts", ", or pass --angle-unit"))
        raise SetupError(f"the column {column.name!r} names no unit. Call it {example}{option}.")
    numbers = np.array([_number(cell, mark) for cell in column.cells])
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
        (cells,) = _split([line.lstrip("#/ ")], delimiter)
        cells = [cell.lstrip("#/ ") for cell in cells if cell]
        if len(cells) == 2 and meaning(cells[0], FACTS) and not re.search(r"[:=].", cells[0]):
            yield cells[0], cells[1]
        else:
            yield from _FACT.findall(line.replace('"', "").rstrip(delimiter))


def _facts(pairs: list[tuple[str, str]]) -> Facts:
    found: dict[str, str | float] = {}
    for name, value in pairs:
        if not (known := meaning(name, FACTS)):
            continue
        key, unit = known
        if key == "model":
            found[key] = value
            continue
        parts = re.fullmatch(r"([-+]?[\d.,]+(?:[eE][-+]?\d+)?)\s*([A-Za-z%]*)", value)
        unit = (parts[2].lower().replace("%", "percent") or unit) if parts else unit
        number = _number(parts[1], "," if "," in parts[1] else ".") if parts else math.nan
        if math.isnan(number) or (key in ("kp", "ki", "kd") and _GROUPED.fullmatch(value)):
            raise SetupError(f"{name} is {value!r}, which is not a plain number. Correct it.")
        if unit not in FACTS[key].units:
            units = " or ".join(filter(None, FACTS[key].units)) or "no unit"
            raise SetupError(f"the unit of {name} = {value!r} is unclear. Write it with {units}.")
        found[key] = number * FACTS[key].units[unit]
    return Facts(**found)  # type: ignore[arg-type]

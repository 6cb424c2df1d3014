"""Logs as people save them from a spreadsheet or a serial monitor: from a table's cells to each servo's numbers."""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import pairwise

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Joint
from servo_rl.bench.sensor import Sensor
from servo_rl.errors import SetupError
from servo_rl.recording import Log, with_sensors
from servo_rl.servos.control import Control
from servo_rl.sysid.logs.facts import (
    ANGLE_UNITS,
    FACTS,
    Facts,
    foreign_log,
    header_facts,
    meaning,
    with_readings,
    words,
)
from servo_rl.sysid.logs.glitches import FEWEST_ROWS
from servo_rl.sysid.logs.subject import Subject, angles_rad, joint_named, with_bench_facts
from servo_rl.sysid.logs.table import COLUMNS, CONTROLS, SWITCH, Column, read_table, split, to_number

_UNIT_ADVICE = {
    "time": "time_s or time_ms, or pass --time-unit",
    **{key: f"{key}_deg, {key}_rad or {key}_counts, or pass --angle-unit" for key in ("angle", "goal")},
    "duty": "goal_duty_percent or goal_duty_fraction",
    "current": "goal_current_ma or goal_current_a",
}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")  # 1,234 may be a thousand or about one
_FACT = re.compile(r"([^\W\d][\w ()\[\]/°²-]{0,40}?)\s*[:=]\s*([^:=]+?)(?=\s*$|\s*[;|\t]|,(?!\d)|\s+[\w-]+\s*[:=])")


def read_csv(text: str, flags: Facts, subject: Subject) -> Iterator[tuple[Log, Facts]]:
    """A log for each wanted servo. After a restart of the board come new logs, with another `recording`."""
    sensors = {words(sensor.name): sensor for sensor in subject.bench.sensors} if subject.bench else {}
    table = read_table(text, sensors)
    servos, delimiter = table.servos, table.delimiter
    if subject.bench:
        for name in {name for name, _ in table.columns} - {"", *servos}:
            if (joint := joint_named(name, subject.bench)) and not joint.held:
                raise SetupError(
                    f"it has only some of {name}'s columns. It needs {name}.goal_deg and {name}.angle_deg."
                )
    chosen, shared = subject.choose(servos), {key: each for (name, key), each in table.columns.items() if not name}
    clock_s = _clock_s(shared["time"])
    numeric = [each for (name, key), each in table.columns.items() if name in chosen and key in ("angle", *CONTROLS)]
    passive = {
        words(name): each
        for (name, key), each in table.columns.items()
        if words(name) in sensors and key in ("travel", "angle")
    }
    mark = _decimal_mark([shared["time"]] * (clock_s is None) + numeric + list(passive.values()), delimiter)
    time_s = _numbers(shared["time"], mark) * _size(shared, "time", flags.time_unit) if clock_s is None else clock_s
    runs = _runs(time_s, shared["time"], table.breaks)
    sensed = {sensors[name].name: _positions(column, mark, flags, sensors[name]) for name, column in passive.items()}
    logs: list[list[tuple[Log, Facts]]] = [[] for _ in runs]
    for name, joint in chosen.items():
        columns = shared | {key: each for (other, key), each in table.columns.items() if other == name}
        facts = _facts(table.title, delimiter, columns, flags)
        for supply in filter(None, map(columns.get, ("supply_v", "voltage"))):
            readings = np.array([to_number(cell.rstrip(" Vv")) for cell in supply.cells.values()])
            facts = with_readings(facts, flags, readings * FACTS["supply_v"].units[supply.unit])
        facts = with_bench_facts(facts, joint)
        control, angle_rad, setpoint, torque_on = _signals(columns, mark, facts, joint)
        for number, rows in enumerate(runs, 1):
            log = foreign_log(facts, control, time_s[rows], angle_rad[rows], setpoint[rows], torque_on[rows])
            named = replace(log, joint_name=subject.name_of(name, joint), recording=str(number) * (len(runs) > 1))
            logs[number - 1].append((replace(named, skipped_lines=len(table.noise) * (number == 1)), facts))
    for rows, together in zip(runs, logs, strict=True):
        own_logs, own_facts = zip(*together, strict=True)
        positions = {name: (position[rows], 0.0) for name, position in sensed.items()}
        yield from zip(with_sensors(own_logs, positions), own_facts, strict=True)


def _positions(column: Column, mark: str, flags: Facts, sensor: Sensor) -> Array:
    """A passive joint's, from the description's zero. An empty cell or NaN is a row with no new reading."""
    positions = _each_number(column.cells.values(), mark)
    filled = np.array([cell.casefold() not in ("", "nan") for cell in column.cells.values()])
    column.check(np.isfinite(positions) | ~filled, "is not a number. Correct or empty that cell.")
    units, usual = (COLUMNS["travel"].units, "position_m") if sensor.slides else (ANGLE_UNITS, "angle_deg")
    if math.isnan(size := units.get(column.unit or flags.angle_unit or "", math.nan)):
        raise SetupError(f"the column {column.name!r} names no unit of that joint. Give it as {sensor.name}.{usual}.")
    positions *= size
    positions[filled] = positions[filled] if sensor.slides else np.unwrap(positions[filled])
    return positions


def _signals(
    columns: dict[str, Column], mark: str, facts: Facts, joint: Joint | None
) -> tuple[Control, Array, Array, Array]:
    """One servo's control mode, angles, commands and torque switch."""

    def values(key: str) -> Array:
        if key in ("angle", "goal"):
            return angles_rad(_numbers(columns[key], mark), _unit(columns, key, facts.angle_unit), facts.model, joint)
        return _numbers(columns[key], mark) * _size(columns, key, None)

    command, angle_rad = next(key for key in CONTROLS if key in columns), values("angle")
    torque_on = np.ones(len(angle_rad))
    if switch := columns.get("torque_on"):
        torque_on = np.array([to_number(SWITCH.get(cell.casefold(), cell)) for cell in switch.cells.values()])
        switch.check(np.isin(torque_on, (0, 1)), "is neither 1 nor 0. Correct or remove that line.")
    return CONTROLS[command], angle_rad, values(command), torque_on


def _unit(columns: dict[str, Column], key: str, flag_unit: str | None) -> str:
    if (unit := columns[key].unit or flag_unit or "") not in COLUMNS[key].units:
        raise SetupError(f"the column {columns[key].name!r} names no unit. Call it {_UNIT_ADVICE[key]}.")
    return unit


def _size(columns: dict[str, Column], key: str, flag_unit: str | None) -> float:
    return COLUMNS[key].units[_unit(columns, key, flag_unit)]


def _numbers(column: Column, mark: str) -> Array:
    numbers = _each_number(column.cells.values(), mark)
    column.check(np.isfinite(numbers), "is not a number. Correct or remove that line.")
    return numbers


def _each_number(cells: Collection[str], mark: str) -> Array:
    if mark == ".":
        with suppress(ValueError):  # plain numbers are many times quicker
            return np.array(list(map(float, cells)))
    return np.array([to_number(cell, mark) for cell in cells])


def _runs(time_s: Array, column: Column, breaks: list[int]) -> list[slice]:
    """A board's clock starts again when it restarts, and then it prints something first."""
    backwards = np.diff(time_s, prepend=-math.inf) < 0
    after_break = np.diff(np.searchsorted(breaks, list(column.cells)), prepend=0) > 0
    column.check(after_break | ~backwards, "is earlier than the line above. Sort by time, and keep one recording.")
    runs = [slice(first, end) for first, end in pairwise([0, *np.flatnonzero(backwards), len(time_s)])]
    longest = max(runs, key=lambda run: run.stop - run.start)
    return [run for run in runs if run == longest or run.stop - run.start >= FEWEST_ROWS]


def _decimal_mark(columns: list[Column], delimiter: str) -> str:
    """One mark for the whole file, from the numbers that can be read in only one way."""
    marks, unsure = {}, []
    if delimiter != ";" and not any("," in cell for column in columns for cell in column.cells.values()):
        return "."
    for column in columns:
        for line, cell in column.cells.items():
            if found := re.findall("[.,]", cell):
                if _GROUPED.fullmatch(cell) and len(set(found)) == 1:
                    unsure += [(column, line)] * (delimiter == ";" or "," in cell)
                else:
                    marks[found[-1]] = column, line
    if len(marks) == 2:
        raise Column.refuse(*marks[","], "has a decimal comma, but other numbers have a point. Use one or the other.")
    if unsure and not marks:
        raise Column.refuse(*unsure[0], "could have a decimal mark or a thousands separator. Save it without either.")
    return next(iter(marks), ".")


def _clock_s(column: Column) -> Array | None:
    if not re.search(r"\d:\d\d:\d\d", next(iter(column.cells.values()))):
        return None
    seconds = []
    for line, cell in column.cells.items():
        try:
            moment = datetime.fromisoformat(cell if "-" in cell else f"2000-01-01 {cell}")
        except ValueError:
            raise column.refuse(line, "is not a time such as 13:05:59.250 or 2025-12-31 13:05:59.250.") from None
        seconds.append((moment.replace(tzinfo=None) - datetime(2000, 1, 1)).total_seconds())
    return np.array(seconds)


def _facts(title: list[str], delimiter: str, columns: dict[str, Column], flags: Facts) -> Facts:
    """From columns of their own, from "model=XL330, vin: 5 V", or from a name in one cell and its value in the next."""
    pairs: list[tuple[str, str]] = []
    for column in (columns[key] for key in FACTS if key in columns and key != "supply_v"):  # a voltage wanders
        first_lines = {cell: line for line, cell in reversed(column.cells.items()) if cell}
        if len(first_lines) > 1:
            raise column.refuse(sorted(first_lines.values())[1], "differs from the first row's. Keep one recording.")
        pairs += [(column.name, cell) for cell in first_lines]
    commented: list[tuple[str, str]] = []
    for line in title:
        cells = [cell.lstrip("#/ ") for cell in split(line, delimiter) if cell]
        named = len(cells) == 2 and meaning(cells[0], FACTS) and not re.search(r"[:=].", cells[0])
        found = [(cells[0], cells[1])] if named else _FACT.findall(line[:500].replace('"', "").rstrip(delimiter))
        # A board that boots prints such lines as "motor: ready", and "model: ESP32" of itself.
        if line.startswith("#"):
            commented += found
        else:
            pairs += [(name, value) for name, value in found if re.search(r"\d", value)]
    model, amounts = None, []
    for name, value in (*pairs, *commented):
        key, unit = meaning(name, FACTS) or ("", "")
        if key == "model":
            model = value
        elif key and getattr(flags, key) is None:
            digits, rest = re.split(r"(?<![\d.,])$|(?<=[\d.,])(?![\d.,]|[eE][-+]?\d)", value, maxsplit=1)
            number, unit, units = to_number(digits), words(rest) or unit, FACTS[key].units
            if math.isnan(number) or (key in ("kp", "ki", "kd") and _GROUPED.fullmatch(value)):
                raise SetupError(f"{name} is {value[:40]!r}, which is not a plain number. Correct it.")
            if unit not in units:
                choices = " or ".join(filter(None, units)) or "no unit"
                raise SetupError(f"the unit of {name} = {value[:40]!r} is unclear. Write it with {choices}.")
            amounts.append((key, number, units[unit]))
    return header_facts(model, amounts, flags)

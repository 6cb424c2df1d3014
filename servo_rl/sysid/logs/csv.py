"""Logs as people save them from a spreadsheet or a serial monitor. The csv module splits them."""

import csv
import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.bench import Joint
from servo_rl.errors import SetupError
from servo_rl.recording import Log
from servo_rl.servos.control import CURRENT, POSITION, PWM, Control
from servo_rl.sysid.logs.facts import (
    ANGLE_UNITS,
    FACTS,
    FRACTIONS,
    PLAIN,
    Facts,
    Quantity,
    foreign_log,
    header_facts,
    meaning,
    with_readings,
    words,
)
from servo_rl.sysid.logs.glitches import FEWEST_ROWS
from servo_rl.sysid.logs.subject import PERCENT_UNITS, Subject, angles_rad, joint_named, with_bench_facts

MAX_LINES, MAX_LINE_LENGTH, MAX_TITLE_LINES, MAX_COLUMNS = 1_000_000, 5_000, 200, 200
MAX_TITLE_NAMES = 5_000  # that are tried in the search for the row of names
TIME_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "usec", "micros", "microseconds"), 1e-6),
}
_GOAL, _ANGLE = "(goal|target|command(ed)?|cmd|set ?point|desired)", "(position|pos|angle)"
COLUMNS = {
    "time": Quantity("(elapsed )?(time ?stamp|time|t|)|elapsed", TIME_UNITS),
    "angle": Quantity(f"((present|actual|measured|current) )?{_ANGLE}|actual|measured", ANGLE_UNITS | PERCENT_UNITS),
    "goal": Quantity(f"{_GOAL}( {_ANGLE})?", ANGLE_UNITS | PERCENT_UNITS),
    "duty": Quantity(f"{_GOAL} (pwm|duty)", FRACTIONS),
    "current": Quantity(f"{_GOAL} current", {"a": 1.0, "ma": 1e-3}),
    "torque_on": Quantity("torque (on|enabled?)|enabled?", PLAIN),
    "voltage": Quantity("(present )?(input )?(voltage|volts)", FACTS["supply_v"].units),
}
_NAMES = COLUMNS | FACTS
_OWN_COLUMNS = {key: each for key, each in COLUMNS.items() if key != "time"}  # which each servo may have
_UNITS = {unit for each in COLUMNS.values() for unit in each.units if unit}
CONTROLS: dict[str, Control] = {"goal": POSITION.name, "duty": PWM.name, "current": CURRENT.name}  # by column
_UNIT_ADVICE = {
    "time": "time_s or time_ms, or pass --time-unit",
    **{key: f"{key}_deg, {key}_rad or {key}_counts, or pass --angle-unit" for key in ("angle", "goal")},
    "duty": "goal_duty_percent or goal_duty_fraction",
    "current": "goal_current_ma or goal_current_a",
}
SWITCH = {"true": "1", "on": "1", "yes": "1", "y": "1", "false": "0", "off": "0", "no": "0", "n": "0"}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")  # 1,234 may be a thousand or about one
_NUMERIC = re.compile(r"[-+−]?[.,]?\d[-+\d\s.,:'’eETZ]*")  # with any marks, or a clock's time
_SEPARATOR = re.compile(r"[\s._/:-]+")
_GARBAGE = re.compile("[\x00-\x08\x0e-\x1f\ufffd]")  # as a board prints at another baud rate
_MONITOR_STAMP = re.compile(r"^\d\d:\d\d:\d\d[.:]\d{3} -> ?")  # the Arduino serial monitor's
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's errors start with # too
_FACT = re.compile(r"([^\W\d][\w ()\[\]/°²-]{0,40}?)\s*[:=]\s*([^:=]+?)(?=\s*$|\s*[;|\t]|,(?!\d)|\s+[\w-]+\s*[:=])")


Rows = dict[int, list[str]]  # cells by line number


class Column(NamedTuple):
    """One column of a table, with its cells by line number."""

    name: str
    unit: str
    cells: dict[int, str]  # by line number

    def refuse(self, line: int, problem: str) -> SetupError:
        return SetupError(f"line {line}, column {self.name[:40]!r}: {self.cells[line][:40]!r} {problem}")

    def check(self, sound: Mask, problem: str) -> None:
        if not sound.all():
            raise self.refuse(list(self.cells)[sound.argmin()], problem)


class Table(NamedTuple):
    """The rows below the column names."""

    columns: dict[tuple[str, str], Column]  # by the servo's name or "", and the key in COLUMNS or FACTS
    noise: list[int]  # the numbers of the lines that are no rows
    breaks: list[int]  # those, and repeats of the names: where a board may have restarted


def read_csv(text: str, flags: Facts, subject: Subject) -> Iterator[tuple[Log, Facts]]:
    """A log for each wanted servo. After a restart of the board come new logs, with another `recording`."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if len(lines) > MAX_LINES or any(len(line) > MAX_LINE_LENGTH for line in lines):
        raise SetupError(f"it has over {MAX_LINES} lines, or one of over {MAX_LINE_LENGTH} characters. Shorten it.")
    lines = [_MONITOR_STAMP.sub("", line).strip(" ") for line in lines]
    start, delimiter = _find_names(lines)
    table = _table(lines, start, delimiter)
    servos = _servos(table.columns)
    if subject.bench:
        for name in {name for name, _ in table.columns} - {"", *servos}:
            if (joint := joint_named(name, subject.bench)) and not joint.held:
                raise SetupError(
                    f"it has only some of {name}'s columns. It needs {name}.goal_deg and {name}.angle_deg."
                )
    chosen, shared = subject.choose(servos), {key: each for (name, key), each in table.columns.items() if not name}
    clock_s = _clock_s(shared["time"])
    numeric = [each for (name, key), each in table.columns.items() if name in chosen and key in ("angle", *CONTROLS)]
    mark = _decimal_mark([shared["time"]] * (clock_s is None) + numeric, delimiter)
    time_s = _numbers(shared["time"], mark) * _size(shared, "time", flags.time_unit) if clock_s is None else clock_s
    runs = _runs(time_s, shared["time"], table.breaks)
    for name, joint in chosen.items():
        columns = shared | {key: each for (other, key), each in table.columns.items() if other == name}
        facts = _facts(lines[:start], delimiter, columns, flags)
        for supply in filter(None, map(columns.get, ("supply_v", "voltage"))):
            readings = np.array([_number(cell.rstrip(" Vv")) for cell in supply.cells.values()])
            facts = with_readings(facts, flags, readings * FACTS["supply_v"].units[supply.unit])
        facts = with_bench_facts(facts, joint)
        control, angle_rad, setpoint, torque_on = _signals(columns, mark, facts, joint)
        for number, rows in enumerate(runs, 1):
            log = foreign_log(facts, control, time_s[rows], angle_rad[rows], setpoint[rows], torque_on[rows])
            named = replace(log, joint_name=subject.name_of(name, joint), recording=str(number) * (len(runs) > 1))
            yield replace(named, skipped_lines=len(table.noise) * (number == 1)), facts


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
        torque_on = np.array([_number(SWITCH.get(cell.casefold(), cell)) for cell in switch.cells.values()])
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


def _runs(time_s: Array, column: Column, breaks: list[int]) -> list[slice]:
    """A board's clock starts again when it restarts, and then it prints something first."""
    backwards = np.diff(time_s, prepend=-math.inf) < 0
    after_break = np.diff(np.searchsorted(breaks, list(column.cells)), prepend=0) > 0
    column.check(after_break | ~backwards, "is earlier than the line above. Sort by time, and keep one recording.")
    runs = [slice(first, end) for first, end in pairwise([0, *np.flatnonzero(backwards), len(time_s)])]
    longest = max(runs, key=lambda run: run.stop - run.start)
    return [run for run in runs if run == longest or run.stop - run.start >= FEWEST_ROWS]


def _split(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line.lstrip("#/ ")], delimiter=delimiter, skipinitialspace=True))]


def _meaning(name: str) -> tuple[str, str, str] | None:
    """The servo or "", the key and the unit. A servo's name may come first or last, and its number anywhere."""
    if known := meaning(name, _NAMES):
        return "", *known
    cuts = [(name[: cut.start()], name[cut.end() :]) for cut in islice(_SEPARATOR.finditer(name[:100]), 8)]
    readings = [*cuts, *((last, first) for first, last in reversed(cuts))]
    if number := re.search(r"\d+", name):
        readings.append((number[0], f"{name[: number.start()]} {name[number.end() :]}"))
    for servo, rest in readings:
        if words(servo) and (known := meaning(rest, _OWN_COLUMNS)) and words(servo) not in _UNITS:
            return servo, *known
    return None


def _servos(columns: Collection[tuple[str, str]]) -> list[str]:
    """Those with an angle and a command. If one has no name, the rest are only other figures of it."""
    commanded = dict.fromkeys(name for name, key in columns if key in CONTROLS)
    servos = [name for name in commanded if (name, "angle") in columns]
    return [""] if "" in servos else servos


def _find_names(lines: list[str]) -> tuple[int, str]:
    """The first line that names a time, an angle and a command, and its delimiter."""
    missing = wanted = {"time", "angle", "goal"}
    names_left = MAX_TITLE_NAMES
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        # Spaces separate names only above numbers: "goal and angle over time" is a title.
        below = next((each for each in lines[index + 1 : index + 4] if re.search(r"\d", each)), "")
        for delimiter in "\t;,|" + " " * bool(re.match(r"[-+\d][\d.,:]* +[-+\d]", below)):
            names = [name for name in _split(line, delimiter)[:MAX_COLUMNS] if re.search(r"[^\W\d]", name)]
            found = {known[:2] for name in names[: max(names_left, 0)] if (known := _meaning(name))}
            names_left -= len(names)
            if ("", "time") in found and _servos(found):
                return index, delimiter
            keys = {"goal" if key in CONTROLS else key for _, key in found}
            missing = min(missing, wanted - keys or {"goal"}, key=len)
    if any("\ufffd" in line for line in lines[:1]):
        raise SetupError("it is not UTF-8 text. Save it again as CSV with the UTF-8 encoding.")
    raise SetupError(
        f"found no {' or '.join(sorted(missing))} column. Name the columns in a row such as time_s,goal_deg,angle_deg, "
        "or time_s,elbow.goal_deg,elbow.angle_deg and so on for several servos."
    )


def _table(lines: list[str], start: int, delimiter: str) -> Table:
    """Without blank lines, comments, repeats of the names, and whatever else a board prints."""
    names = _split(lines[start], delimiter)[:MAX_COLUMNS]
    rows, noise, repeats = _rows(lines, start, delimiter, names)
    above = noise[min(noise)] if noise and min(noise) < min(rows, default=math.inf) else []
    units = above if not re.search(r"\d", "".join(above)) and any(words(cell) in _UNITS for cell in above) else []
    skipped = list(noise)[bool(units) :]
    if len(rows) > 1 and len(rows[max(rows)]) < len(rows[sorted(rows)[-2]]):  # the capture ended in mid-line
        del rows[max(rows)]
    if not rows:
        found = f" Line {skipped[0]} is {lines[skipped[0] - 1][:40]!r}." if skipped else ""
        raise SetupError(f"there are no rows of plain numbers below the column names.{found} Check the file.")
    columns: dict[tuple[str, str], Column] = {}
    of_one_servo = "" in _servos([known[:2] for name in names if (known := _meaning(name))])
    for index, name in enumerate(names):
        if name.casefold() == "torque" and index == names.index(name) and _is_switch(_cells(rows, index)):
            name = "torque on"
        if not (known := _meaning(name)) or (of_one_servo and known[0]):
            continue
        servo, key, unit = known
        if not unit and (below := words(" ".join(units[index : index + 1]))) in _NAMES[key].units:
            name, unit = f"{name} {below}".strip(), below
        if other := columns.get((servo, key)):
            raise SetupError(f"the columns {other.name!r} and {name!r} could both be the {key}. Rename or remove one.")
        columns[servo, key] = Column(name, unit, _cells(rows, index))
    return Table(columns, skipped, sorted([*skipped, *repeats]))


def _rows(lines: list[str], start: int, delimiter: str, names: list[str]) -> tuple[Rows, Rows, list[int]]:
    """The rows, the noise, and the repeats of the names. A line is a row if it has two of a servo's three numbers."""
    places = {known[:2]: index for index, name in enumerate(names) if (known := _meaning(name))}
    servo = _servos(places)[0]
    command = next(key for key in CONTROLS if (servo, key) in places)
    needed = [places["", "time"], places[servo, "angle"], places[servo, command]]
    rows: Rows = {}
    noise: Rows = {}
    repeats = []

    def quoted() -> Iterator[str]:
        """Noise may hold a stray quotation mark."""
        inside = False
        for line in lines[start + 1 :]:
            if not inside and _COMMENT.match(line):
                line = ""
            elif not inside and (line.count(delimiter) < 2 or _GARBAGE.search(line)):
                line = line.replace('"', "")
            inside ^= line.count('"') % 2 == 1
            yield line

    reader = csv.reader(quoted(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            line, cells = start + 1 + reader.line_num, [cell.strip() for cell in row]
            if cells == names:
                repeats.append(line)
            elif sum(index < len(cells) and bool(_NUMERIC.fullmatch(cells[index])) for index in needed) < 2:
                if any(cells):
                    noise[line] = cells
            elif any(cells[len(names) :]):
                raise SetupError(f"line {line} has too many values. With decimal commas, separate them by semicolons.")
            else:
                rows[line] = cells
    except csv.Error as error:
        raise SetupError(f"a quotation mark is out of place by line {start + 1 + reader.line_num} ({error}).") from None
    return rows, noise, repeats


def _cells(rows: Rows, index: int) -> dict[int, str]:
    return {line: row[index] if index < len(row) else "" for line, row in rows.items()}


def _is_switch(cells: dict[int, str]) -> bool:
    """A column named "torque" may also hold a measurement."""
    return {_number(SWITCH.get(cell.casefold(), cell)) for cell in set(cells.values())} == {0, 1}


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


def _number(cell: str, mark: str | None = None) -> float:
    """NaN if it is none. With no `mark`, a comma is a decimal one."""
    plain = re.sub(r"(?<=\d)[ '’\u00a0\u202f](?=\d{3})", "", cell).replace("−", "-")
    try:
        return float(plain.replace({".": ",", ",": ".", None: ""}[mark], "").replace(",", "."))
    except ValueError:
        return math.nan


def _each_number(cells: Collection[str], mark: str) -> Array:
    if mark == ".":
        with suppress(ValueError):  # plain numbers are many times quicker
            return np.array(list(map(float, cells)))
    return np.array([_number(cell, mark) for cell in cells])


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
    for line in title:
        cells = [cell.lstrip("#/ ") for cell in _split(line, delimiter) if cell]
        named = len(cells) == 2 and meaning(cells[0], FACTS) and not re.search(r"[:=].", cells[0])
        pairs += [(cells[0], cells[1])] if named else _FACT.findall(line[:500].replace('"', "").rstrip(delimiter))
    model, amounts = None, []
    for name, value in pairs:
        key, unit = meaning(name, FACTS) or ("", "")
        if key == "model":
            model = value
        elif key and getattr(flags, key) is None:
            digits, rest = re.split(r"(?<![\d.,])$|(?<=[\d.,])(?![\d.,]|[eE][-+]?\d)", value, maxsplit=1)
            number, unit, units = _number(digits), words(rest) or unit, FACTS[key].units
            if math.isnan(number) or (key in ("kp", "ki", "kd") and _GROUPED.fullmatch(value)):
                raise SetupError(f"{name} is {value[:40]!r}, which is not a plain number. Correct it.")
            if unit not in units:
                choices = " or ".join(filter(None, units)) or "no unit"
                raise SetupError(f"the unit of {name} = {value[:40]!r} is unclear. Write it with {choices}.")
            amounts.append((key, number, units[unit]))
    return header_facts(model, amounts, flags)

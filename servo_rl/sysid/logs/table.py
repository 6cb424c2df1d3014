"""Finding the column names and the rows in a CSV file, among titles and a board's noise. The csv module splits them."""

import csv
import math
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from servo_rl.backend import Mask
from servo_rl.errors import SetupError
from servo_rl.servos.control import CURRENT, POSITION, PWM, Control
from servo_rl.sysid.logs.facts import (
    ANGLE_UNITS,
    FACTS,
    FRACTIONS,
    PLAIN,
    Quantity,
    meaning,
    words,
)
from servo_rl.sysid.logs.subject import PERCENT_UNITS

MAX_LINES, MAX_LINE_LENGTH, MAX_TITLE_LINES, MAX_COLUMNS = 1_000_000, 5_000, 1_000, 200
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
    "travel": Quantity("position|pos|distance", {"m": 1.0, "cm": 0.01, "mm": 0.001}),  # of a passive slide
    "torque_on": Quantity("torque (on|enabled?)|enabled?", PLAIN),
    "voltage": Quantity("(present )?(input )?(voltage|volts)", FACTS["supply_v"].units),
}
_NAMES = COLUMNS | FACTS
_OWN_COLUMNS = {key: each for key, each in COLUMNS.items() if key != "time"}  # which each servo may have
_UNITS = {unit for key, each in COLUMNS.items() for unit in each.units if unit and key != "travel"}
CONTROLS: dict[str, Control] = {"goal": POSITION.name, "duty": PWM.name, "current": CURRENT.name}  # by column
SWITCH = {"true": "1", "on": "1", "yes": "1", "y": "1", "false": "0", "off": "0", "no": "0", "n": "0"}
_NUMERIC = re.compile(r"[-+−]?[.,]?\d[-+\d\s.,:'’eETZ]*")  # with any marks, or a clock's time
_SEPARATOR = re.compile(r"[\s._/:-]+")
_GARBAGE = re.compile("[\x00-\x08\x0e-\x1f\ufffd]")  # as a board prints at another baud rate
_MESSAGE = re.compile(r"err|fail|time ?out|[a-z]{2} [a-z]{2}", re.IGNORECASE)  # where a number should be
_MONITOR_STAMP = re.compile(r"^\d\d:\d\d:\d\d[.:]\d{3} -> ?")  # the Arduino serial monitor's
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's errors start with # too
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
    """The lines above the column names, and the rows below them."""

    title: list[str]
    delimiter: str
    servos: list[str]
    columns: dict[tuple[str, str], Column]  # by the servo's name or "", and the key in COLUMNS or FACTS
    noise: list[int]  # the numbers of the lines that are no rows
    breaks: list[int]  # those, and repeats of the names: where a board may have restarted


def read_table(text: str, passive: Collection[str] = ()) -> Table:
    """Without blank lines, comments, repeats of the names, and whatever else a board prints.

    `passive` has the `words` of any joints whose columns are wanted though they have no command.
    """
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")  # `splitlines` would also split noise
    if len(lines) > MAX_LINES or any(len(line) > MAX_LINE_LENGTH for line in lines):
        raise SetupError(f"it has over {MAX_LINES} lines, or one of over {MAX_LINE_LENGTH} characters. Shorten it.")
    lines = [_MONITOR_STAMP.sub("", line).strip(" ") for line in lines]
    start, delimiter = _find_names(lines)
    names = split(lines[start], delimiter)[:MAX_COLUMNS]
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
        if not (known := _meaning(name)):
            continue
        servo, key, unit = known
        if words(servo) not in passive and (key == "travel" or (of_one_servo and servo)):
            continue
        if not unit and (below := words(" ".join(units[index : index + 1]))) in _NAMES[key].units:
            name, unit = f"{name} {below}".strip(), below
        if other := columns.get((servo, key)):
            raise SetupError(f"the columns {other.name!r} and {name!r} could both be the {key}. Rename or remove one.")
        columns[servo, key] = Column(name, unit, _cells(rows, index))
    return Table(lines[:start], delimiter, _servos(columns), columns, skipped, sorted([*skipped, *repeats]))


def split(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line.lstrip("#/ ")], delimiter=delimiter, skipinitialspace=True))]


def to_number(cell: str, mark: str | None = None) -> float:
    """NaN if it is none. With no `mark`, a comma is a decimal one."""
    plain = re.sub(r"(?<=\d)[ '’\u00a0\u202f](?=\d{3})", "", cell).replace("−", "-")
    try:
        return float(plain.replace({".": ",", ",": ".", None: ""}[mark], "").replace(",", "."))
    except ValueError:
        return math.nan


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
            names = [name for name in split(line, delimiter)[:MAX_COLUMNS] if re.search(r"[^\W\d]", name)]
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
            elif not inside and '"' in line and _is_noise(line, delimiter, needed):
                line = line.replace('"', "")
            inside ^= line.count('"') % 2 == 1
            yield line

    reader = csv.reader(quoted(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            line, cells = start + 1 + reader.line_num, [cell.strip() for cell in row]
            if cells == names:
                repeats.append(line)
            elif _count_numbers(cells, needed) < 2:
                if any(cells):
                    noise[line] = cells
            else:
                rows[line] = cells
    except csv.Error as error:
        raise SetupError(f"a quotation mark is out of place by line {start + 1 + reader.line_num} ({error}).") from None
    owners = {"", *_servos(places)}
    numeric = [at for (owner, key), at in places.items() if owner in owners and key in ("time", "angle", *CONTROLS)]
    for line in [line for line, cells in rows.items() if _is_broken_off(cells, numeric, len(names), line + 1 in noise)]:
        noise[line] = rows.pop(line)
    if line := next((line for line, cells in rows.items() if any(cells[len(names) :])), 0):
        raise SetupError(f"line {line} has too many values. With decimal commas, separate them by semicolons.")
    return rows, dict(sorted(noise.items())), repeats


def _is_noise(line: str, delimiter: str, needed: list[int]) -> bool:
    """Only a row's quotation may go on in the next line."""
    if line.count(delimiter) < 2 or _GARBAGE.search(line):
        return True
    return line.count('"') % 2 == 1 and _count_numbers(split(line, delimiter), needed) < 2


def _is_broken_off(cells: list[str], numeric: list[int], width: int, before_noise: bool) -> bool:
    """A board may break off a row to print something else. Any other wrong value is a mistake to point out."""
    if len(cells) <= max(numeric):
        return True
    wrong = [cells[at] for at in numeric if not _NUMERIC.fullmatch(cells[at])] + list(filter(None, cells[width:]))
    return any(before_noise or _MESSAGE.search(cell) for cell in wrong)


def _count_numbers(cells: list[str], places: list[int]) -> int:
    return sum(index < len(cells) and bool(_NUMERIC.fullmatch(cells[index])) for index in places)


def _cells(rows: Rows, index: int) -> dict[int, str]:
    return {line: row[index] if index < len(row) else "" for line, row in rows.items()}


def _is_switch(cells: dict[int, str]) -> bool:
    """A column named "torque" may also hold a measurement."""
    return {to_number(SWITCH.get(cell.casefold(), cell)) for cell in set(cells.values())} == {0, 1}

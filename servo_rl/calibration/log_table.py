"""Finding the table in a CSV file, and reading its numbers in whatever style they were saved."""

import csv
import math
import re
from typing import NamedTuple

from servo_rl.calibration.log_names import COLUMNS, CONTROL_OF_COLUMN, FACTS, meaning
from servo_rl.errors import SetupError

MAX_LINES = 1_000_000
MAX_LINE_LENGTH = 5_000
MAX_TITLE_LINES = 100
MAX_KNOWN_COLUMNS = 20
DELIMITERS = "\t;,| "
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")  # 1,234 may be a thousand or about one
_MONITOR_STAMP = re.compile(r"^\d\d:\d\d:\d\d[.:]\d{3} -> ?")  # the Arduino serial monitor's
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's errors start with # too


class Column(NamedTuple):
    name: str
    unit: str
    cells: list[str]
    lines: list[int]

    def refuse(self, row: int, problem: str) -> SetupError:
        return SetupError(f"line {self.lines[row]}, column {self.name!r}: {self.cells[row][:40]!r} {problem}")


class Table(NamedTuple):
    title: list[str]  # the lines above it
    delimiter: str
    columns: list[Column]  # those whose names mean something to us


def read_table(text: str) -> Table:
    lines = text.splitlines()
    if len(lines) > MAX_LINES or any(len(line) > MAX_LINE_LENGTH for line in lines):
        raise SetupError(f"it has over {MAX_LINES} lines, or one of over {MAX_LINE_LENGTH} characters. Shorten it.")
    lines = [_MONITOR_STAMP.sub("", line) for line in lines]
    start, delimiter = _find_header(lines)
    names = split(lines[start].lstrip("# "), delimiter)
    rows = _rows(lines, start + 1, delimiter, names)
    if rows and not re.search(r"\d", "".join(rows[min(rows)])):
        units = rows.pop(min(rows)) + [""] * len(names)
        names = [_with_unit(name, unit) for name, unit in zip(names, units, strict=False)]
    if not rows:
        raise SetupError("there are no rows below the column names. Check that it is the right file.")
    known = [index for index, name in enumerate(names) if meaning(name, COLUMNS | FACTS) or name.casefold() == "torque"]
    if len(known) > MAX_KNOWN_COLUMNS:
        raise SetupError("its columns repeat. Keep one servo's recording in a file.")
    numbers = list(rows)
    cells = ([row[index] if index < len(row) else "" for row in rows.values()] for index in known)
    columns = [Column(names[index], "", each, numbers) for index, each in zip(known, cells, strict=True)]
    return Table(lines[:start], delimiter, columns)


def split(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))]


def _find_header(lines: list[str]) -> tuple[int, str]:
    """The first line that names a time, an angle and a command, and what separates its names."""
    nearest: tuple[set[str], list[str]] = (set(), [])
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        for delimiter in DELIMITERS:
            names = split(line, delimiter)[:200]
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


def _rows(lines: list[str], first: int, delimiter: str, names: list[str]) -> dict[int, list[str]]:
    """By line number, without blank lines, comments and repeats of the header."""
    kept = ("" if _COMMENT.match(line) else line.strip(" ") for line in lines[first:])
    reader = csv.reader(kept, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = {}
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(names) :]):
                raise SetupError(
                    f"line {first + reader.line_num} has {len(cells)} values for {len(names)} columns. With decimal "
                    "commas, separate the columns by semicolons."
                )
            if any(cells) and cells != names:
                rows[first + reader.line_num] = cells
    except csv.Error as error:
        raise SetupError(f"a quotation mark is out of place by line {first + reader.line_num} ({error}).") from None
    if len(rows) > 1 and len(rows[max(rows)]) < len(rows[sorted(rows)[-2]]):  # the capture ended in mid-line
        del rows[max(rows)]
    return rows


def _with_unit(name: str, unit: str) -> str:
    """A row of units under the names completes those that have none."""
    alone = meaning(name, COLUMNS | FACTS)
    return f"{name} {unit}" if alone and not alone[1] and meaning(f"{name} {unit}", COLUMNS | FACTS) else name


def decimal_mark(columns: list[Column], delimiter: str) -> str:
    """One mark for the whole file, from the numbers that can be read in only one way."""
    marks: dict[str, tuple[Column, int]] = {}
    unsure = None
    for column in columns:
        for row, cell in enumerate(column.cells):
            last = max(cell.rfind(","), cell.rfind("."))
            if last >= 0 and GROUPED.fullmatch(cell) and not ("," in cell and "." in cell):
                unsure = unsure or (column, row)
            elif last >= 0:
                marks.setdefault(cell[last], (column, row))
    if len(marks) == 2:
        column, row = marks[","]
        raise column.refuse(row, "has a decimal comma, but other numbers have a point. Use one or the other.")
    if unsure and not marks and (delimiter == ";" or "," in unsure[0].cells[unsure[1]]):
        raise unsure[0].refuse(unsure[1], "could have a decimal mark or a thousands separator. Save it without either.")
    return next(iter(marks), ".")


def parse_number(cell: str, mark: str) -> float:
    plain = re.sub(r"(?<=\d)[ '’\u00a0\u202f](?=\d{3})", "", cell).replace("−", "-")
    try:
        return float(plain.replace("," if mark == "." else ".", "").replace(",", "."))
    except ValueError:
        return math.nan

"""Enters a calibrated servo in a bench file, new or the user's own, keeping every comment."""

import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.items import AoT, Table

from servo_rl.bench import Bench, Joint
from servo_rl.bench.file import load_bench, parse_bench
from servo_rl.bench.schema import FORMAT_VERSION, LimitsTable
from servo_rl.driver.scan import Found
from servo_rl.errors import SetupError
from servo_rl.files import read_text, write_atomically
from servo_rl.writable import check_file

SAME_ZERO_COUNTS = 3

_LIMITS = LimitsTable()
_NEW_FILE = f"""\
# A servo-rl bench, written by `servo-rl calibrate`. Edit it freely: your comments are kept.
format_version = {FORMAT_VERSION}
port = ""
baud = 0
supply_v = 0  # as the servo measured it

[limits]
max_speed_deg_s = {_LIMITS.max_speed_deg_s:g}
max_effort = {_LIMITS.max_effort:g}  # fraction of full PWM
max_temp_c = {_LIMITS.max_temp_c:g}
"""
_NEW_SERVO = """
[[servo]]
name = ""  # also the key of its wear record
id = 0
model = ""
zero = 0  # encoder count at 0 degrees
direction = 1  # -1 if the count falls as the angle grows
range_deg = []  # the shield keeps the shaft within it
# `servo-rl identify` measures the load. Until then, you may describe it:
# load = { mass_kg = 0.08, length_m = 0.10, vertical = true }
"""


class JointCalibration(NamedTuple):
    """What calibration finds out about a joint."""

    zero: int
    direction: int
    range_deg: tuple[float, float] | None  # None if it turns without end


class BenchDraft:
    """The bench file at `path`, as it would be with one more servo or with one calibrated again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        check_file(path, "bench file")
        self._text = read_text(path, "bench file") if path.exists() else ""
        try:
            bench = load_bench(path, twins=False) if self._text.strip() else None
        except SetupError as error:
            raise SetupError(f"{error}\nIt was left as it is. Mend it, or choose another --out.") from None
        self._joints = bench.joints if bench else ()
        self.baud = bench.baud if bench else None

    @property
    def ids(self) -> list[int]:
        return [joint.id for joint in self._joints]

    def with_servo(
        self, found: Found, earlier_id: int, mounting: JointCalibration, name: str | None
    ) -> tuple[str, list[str]]:
        """The checked text, and notes for the user. An entry for `earlier_id` is updated."""
        earlier = next((joint for joint in self._joints if joint.id == earlier_id), None)
        document = self.document() if self._joints else tomlkit.parse(_NEW_FILE)
        notes = self._set_link(document, found, alone=self.ids in ([], [earlier_id]))
        if earlier is None:
            name = name or f"{found.model.name} id {found.id}"
            document = tomlkit.parse(tomlkit.dumps(document).rstrip("\n") + "\n" + _NEW_SERVO)
        table = servo_tables(document, self.path)[self.ids.index(earlier_id) if earlier else -1]
        _set_servo(table, found, mounting, name)
        if earlier and "twin" in table and not _same_mounting(earlier, found, mounting):
            notes.append(f"The twin {table.pop('twin')} no longer fits this joint. Run `servo-rl identify` again.")
        return self.checked(document)[0], notes

    def document(self) -> tomlkit.TOMLDocument:
        return tomlkit.parse(self._text.replace("\r\n", "\n"))

    def write(self, document: tomlkit.TOMLDocument) -> Bench:
        text, bench = self.checked(document)
        write_atomically(self.path, text)
        return bench

    def checked(self, document: tomlkit.TOMLDocument) -> tuple[str, Bench]:
        text = tomlkit.dumps(document)
        bench = parse_bench(tomllib.loads(text), self.path, twins=False)
        return text.replace("\n", "\r\n") if "\r\n" in self._text else text, bench

    def _set_link(self, document: tomlkit.TOMLDocument, found: Found, alone: bool) -> list[str]:
        notes = []
        if self.baud != found.baud and not alone:
            raise SetupError(
                f"The other servo in {self.path} runs at {self.baud} baud, and this one at {found.baud}. Both share "
                f"one line, so give this one the same: --set-baud {self.baud}."
            )
        if document.get("port", "") not in ("", found.port):
            notes.append(f"The bench's port was {document['port']}, and is now {found.port}.")
        document.update(format_version=FORMAT_VERSION, port=found.port, baud=found.baud)
        if unrated := supply_note(found):
            notes.append(unrated)
        if not self._joints and not unrated:
            document["supply_v"] = found.supply_v
        elif not self._joints:
            del document["supply_v"]
        return notes


def servo_tables(document: tomlkit.TOMLDocument, path: Path) -> list[Any]:
    if not isinstance(tables := document["servo"], AoT):
        raise SetupError(f"{path} lists its servos inline. Write each as a [[servo]] table.")
    return tables


def supply_note(found: Found) -> str | None:
    """For a supply that is outside the servo's rating."""
    lowest_v, highest_v = found.model.supply_range_v
    if lowest_v <= found.supply_v <= highest_v:
        return None
    return (
        f"The supply is {found.supply_v} V, and the {found.model.name} is rated for {lowest_v} to {highest_v} V. "
        "Correct it before the servo moves."
    )


def drop_twins(document: tomlkit.TOMLDocument, path: Path) -> list[str]:
    """They were fitted with other zeros. Returns a note for the user."""
    twins = [str(table.pop("twin")) for table in (document, *servo_tables(document, path)) if "twin" in table]
    return [f"The twin {' and '.join(twins)} no longer fits. Run `servo-rl identify` again."] if twins else []


def _set_servo(table: Table, found: Found, mounting: JointCalibration, name: str | None) -> None:
    keys: dict[str, Any] = {"name": name} if name else {}
    keys |= {"id": found.id, "model": found.model.name, "zero": mounting.zero, "direction": mounting.direction}
    keys |= {"range_deg": list(mounting.range_deg)} if mounting.range_deg else {"continuous": True}
    table.update(keys)
    table.pop("continuous" if mounting.range_deg else "range_deg", None)


def _same_mounting(joint: Joint, found: Found, mounting: JointCalibration) -> bool:
    same_servo = (joint.model, joint.direction) == (found.model, mounting.direction)
    return same_servo and abs(joint.zero - mounting.zero) <= SAME_ZERO_COUNTS

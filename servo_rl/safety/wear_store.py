"""Where wear is kept: in SQLite, which stays whole through crashes, or in files beside it while that is locked.

An entry's figures only grow, so two copies of one merge by taking the larger, and no save can count twice.
"""

import datetime
import os
import sqlite3
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import platformdirs
from pydantic import Field, TypeAdapter, ValidationError

from servo_rl.errors import SetupError, shortened
from servo_rl.files import check_version, read_json, write_json
from servo_rl.safety.wear import Wear

FORMAT_VERSION = 2
DAY_S = 86_400
LATEST_S = 3e10  # every system can give this time a date
PATIENCE_S, BRIEF_PATIENCE_S = 5.0, 0.1  # for another program's lock

Figure = Annotated[float, Field(strict=True, ge=0, le=1e15)]


class Entry(NamedTuple):
    """What one connection did to one servo in a few minutes."""

    name: str
    id: str
    at_s: Annotated[float, Field(strict=True, allow_inf_nan=False)]  # Unix time, which no time zone changes
    port: str  # this and the next two are a `Place`
    adapter: str
    bench_file: str
    travel_deg: Figure
    reversals: Figure
    torque_s: Figure
    heat_j: Figure
    stalled_s: Figure
    peak_temp_c: Figure
    zeros: Annotated[str, Field(pattern=r"^[0-9 ]{0,100}$")] = ""  # also of its `Place`

    @property
    def wear(self) -> Wear:
        figures = {key: getattr(self, key) for key in _FIGURES}
        return Wear(**figures | {"reversals": round(self.reversals)})

    @property
    def day(self) -> str:
        """The local date, which for an entry from version 1 is its id. `at_s` may be the next midnight, or wild."""
        if _noon_s(self.id):
            return self.id
        return datetime.date.fromtimestamp(min(max(self.at_s - 1, DAY_S), LATEST_S)).isoformat()


_KEY, _FIGURES = Entry._fields[:3], Entry._fields[6:-1]
_ENTRY = TypeAdapter(Entry)
_CREATE = f"CREATE TABLE wear ({', '.join(Entry._fields)}, PRIMARY KEY (name, at_s, id))"
_MERGE = (
    f"INSERT INTO wear VALUES ({', '.join('?' * len(Entry._fields))}) ON CONFLICT (name, at_s, id) DO UPDATE SET "
    + ", ".join(f"{key} = max({key}, excluded.{key})" for key in _FIGURES)
)
_NAMES = "SELECT DISTINCT name FROM wear"
_SELECT = "SELECT * FROM wear WHERE name = ? AND (at_s >= ? OR at_s IS NULL)"


class _Locked(SetupError):
    """Another program holds the database."""


def record_path() -> Path:
    try:
        folder = Path(os.environ.get("SERVO_RL_HOME") or platformdirs.user_data_dir("servo-rl")).expanduser()
    except RuntimeError:
        raise SetupError("This user has no home for the wear record. Set SERVO_RL_HOME to a folder.") from None
    return folder / "wear.sqlite"


def read_entries(names: Collection[str] | None, since_s: float, patience_s: float) -> list[Entry]:
    """Of these servos, or of all. It writes nothing, so a record that is read-only can be shown."""
    # The files first: an entry leaves them only once it is in the database.
    entries = [entry for entries in _waiting().values() for entry in entries]
    if os.path.lexists(record_path()):
        with _transaction("DEFERRED", patience_s) as (database, version):
            rows = _rows_of_version_1(database) if version == 1 else []
            if version == FORMAT_VERSION:
                known = [name for (name,) in database.execute(_NAMES)] if names is None else names
                rows = [row for name in known for row in database.execute(_SELECT, (name, since_s))]
        entries += [_checked(row, record_path()) for row in rows if names is None or row[0] in names]
    merged: dict[tuple[object, ...], Entry] = {}
    for entry in (each for each in entries if (names is None or each.name in names) and each.at_s >= since_s):
        other = merged.get(key := entry[: len(_KEY)], entry)
        merged[key] = entry._replace(**{each: max(getattr(entry, each), getattr(other, each)) for each in _FIGURES})
    return list(merged.values())


class EntryWriter:
    """One connection's way into the record."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[object, ...], Entry] = {}  # not yet in the database
        self._file: Path | None = None  # holds them

    def save(self, entries: Iterable[Entry]) -> None:
        """Whatever this raises, the entries are tried again with the next ones."""
        self._waiting |= {entry[: len(_KEY)]: entry for entry in entries}
        try:
            _merge(list(self._waiting.values()))
            self._waiting, self._file = {}, None
        except SetupError as error:
            self._put_aside()
            if not isinstance(error, _Locked):
                raise

    def _put_aside(self) -> None:
        # Never under an earlier name: another run may have read that file, and be about to delete it.
        path = _waiting_folder() / f"{uuid.uuid4().hex}.json"
        write_json(path, {"entries": list(self._waiting.values())}, FORMAT_VERSION, indent=None)
        earlier, self._file = self._file, path
        _delete([earlier] if earlier else [])


def _merge(entries: Sequence[Entry]) -> None:
    """These, and all that any run has put aside."""
    waiting = _waiting()
    with _transaction("IMMEDIATE", BRIEF_PATIENCE_S) as (database, version):
        if version < FORMAT_VERSION:
            rows = _rows_of_version_1(database) if version == 1 else []
            if version == 1:
                database.execute("DROP TABLE wear")
            database.execute(_CREATE)
            database.executemany(_MERGE, rows)
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        for each in (entries, *waiting.values()):
            database.executemany(_MERGE, each)
    _delete(waiting)


def _delete(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # one that stays is merely merged again
            path.unlink()


def _waiting_folder() -> Path:
    return record_path().with_suffix(".waiting")


def _waiting() -> dict[Path, list[Entry]]:
    while True:
        paths = list(_waiting_folder().glob("*.json"))
        try:
            return {path: _entries_in(path) for path in paths}
        except SetupError:
            if all(map(os.path.lexists, paths)):  # or else another run has just moved one on
                raise


def _entries_in(path: Path) -> list[Entry]:
    rows = read_json(path, "part of the wear record", FORMAT_VERSION).get("entries")
    return [_checked(row, path) for row in (rows if isinstance(rows, list) else [rows])]


def _checked(row: object, path: Path) -> Entry:
    try:
        return _ENTRY.validate_python(row)
    except ValidationError as error:
        problem = error.errors()[0]
        column = next((name for index, name in enumerate(Entry._fields) if problem["loc"] == (index,)), "an entry")
        raise SetupError(
            f"The wear record {path} is damaged: {column} is {shortened(repr(problem['input']))} in the row "
            f"{shortened(repr(row))}. Correct or delete that row, or move the file away to start a new record."
        ) from None


@contextmanager
def _transaction(kind: str, patience_s: float) -> Iterator[tuple[sqlite3.Connection, int]]:
    """The database and its format version, which is 0 if it is new."""
    path = record_path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=patience_s)) as database, database:
            database.execute(f"BEGIN {kind}")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            check_version(version or FORMAT_VERSION, FORMAT_VERSION, path, "wear record")
            yield database, version
    except (OSError, sqlite3.Error) as error:
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            raise _Locked(f"Another program has locked the wear record {path}. Close that program.") from None
        raise SetupError(
            f"Cannot use the wear record {path}: {error}. Free some space, move a damaged file away, or set "
            "SERVO_RL_HOME to a folder that you can write to."
        ) from None


def _rows_of_version_1(database: sqlite3.Connection) -> list[tuple[Any, ...]]:
    """It has a row for each date, in a time zone that it does not name. Junk is carried over, to be reported.

    Noon UTC is a day before a date has ended everywhere. But no wear is later than the file's last change, and the
    dates before its newest were over by then.
    """
    rows = database.execute(f"SELECT name, day, {', '.join(_FIGURES)} FROM wear").fetchall()
    noons_s = {day: _noon_s(day) for _, day, *_ in rows}
    changed_s, newest_s = record_path().stat().st_mtime, max(filter(None, noons_s.values()), default=None)
    times_s = {day: at_s and min(at_s, changed_s - DAY_S * (at_s != newest_s)) for day, at_s in noons_s.items()}
    return [(name, str(day), times_s[day], "", "", "", *figures, "") for name, day, *figures in rows]


def _noon_s(day: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return datetime.datetime.combine(datetime.date.fromisoformat(day), datetime.time(12), datetime.UTC).timestamp()
    return None

"""The lasting record of each named servo's wear, a row for each day. SQLite keeps it whole through crashes."""

import datetime
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Any

import platformdirs

from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.files import check_version
from servo_rl.safety.wear import SUMMED, Wear, WearMeter, budget_left

FORMAT_VERSION = 1
SAVE_EVERY_S = 0.5

_COLUMNS = (*SUMMED, "peak_temp_c")
_CREATE = f"CREATE TABLE IF NOT EXISTS wear (name TEXT, day TEXT, {', '.join(_COLUMNS)}, PRIMARY KEY (name, day))"
_ADD = (
    f"INSERT INTO wear VALUES (?, ?{', ?' * len(_COLUMNS)}) ON CONFLICT (name, day) DO UPDATE SET "
    + "".join(f"{key} = {key} + excluded.{key}, " for key in SUMMED)
    + "peak_temp_c = max(peak_temp_c, excluded.peak_temp_c)"
)
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM wear WHERE name = ? AND day LIKE ?"


def record_path() -> Path:
    return Path(os.environ.get("SERVO_RL_HOME") or platformdirs.user_data_dir("servo-rl")).expanduser() / "wear.sqlite"


@contextmanager
def _transaction() -> Iterator[sqlite3.Connection]:
    path = record_path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("BEGIN IMMEDIATE")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version == 0:
                database.execute(_CREATE)
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            check_version(version or FORMAT_VERSION, FORMAT_VERSION, path, "wear record")
            yield database
    except (OSError, sqlite3.Error) as error:
        raise SetupError(
            f"Cannot use the wear record {path}: {error}. Free some space, move a damaged file away, or set "
            "SERVO_RL_HOME to a folder that you can write to."
        ) from None


def _recorded(database: sqlite3.Connection, name: str, day: str = "%") -> Wear:
    return sum((Wear(*row) for row in database.execute(_SELECT, (name, day))), Wear())


def _today() -> str:
    return datetime.date.today().isoformat()


def add_wear(wear_by_name: Mapping[str, Wear]) -> dict[str, Wear]:
    """Add to today's rows in one step, and return them, with what other runs have added."""
    day = _today()
    with _transaction() as database:
        database.executemany(_ADD, [(name, day, *astuple(wear)) for name, wear in wear_by_name.items()])
        return {name: _recorded(database, name, day) for name in wear_by_name}


def wear_summary(bench: Bench) -> dict[str, dict[str, Any]]:
    """By servo name: the totals under Wear's field names, then "today", "budget" and "left" (of today's budget)."""
    summary = {}
    with _transaction() as database:
        for joint in bench.joints:
            today = _recorded(database, joint.name, _today())
            daily = {"today": asdict(today), "budget": asdict(bench.budget), "left": budget_left(bench.budget, today)}
            summary[joint.name] = asdict(_recorded(database, joint.name)) | daily
    return summary


class WearRecorder:
    """Saves meters from a thread of its own, so that a slow disk never delays a control tick."""

    def __init__(self, meters: Mapping[str, WearMeter], warn: Callable[[str], None]) -> None:
        self._meters, self._warn = meters, warn
        self._saved = {name: Wear() for name in meters}
        self._closing = threading.Event()
        self._save()
        self._thread = threading.Thread(target=self._keep_saving, name="wear record", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _save(self) -> None:
        so_far = {name: replace(meter.wear) for name, meter in self._meters.items()}
        today = add_wear({name: wear - self._saved[name] for name, wear in so_far.items()})
        self._saved = so_far
        for name, meter in self._meters.items():
            meter.other_wear_today = today[name] - so_far[name]

    def _keep_saving(self) -> None:
        failing = last = False
        while not last:
            last = self._closing.wait(SAVE_EVERY_S)
            try:
                self._save()
                failing = False
            except SetupError as error:  # the wear stays in the meters, for the next try
                if not failing:
                    self._warn(str(error))
                failing = True

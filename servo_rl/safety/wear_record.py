"""The lasting record of each servo's wear. Its day is the last 24 hours, which no time zone changes."""

import math
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.safety.wear import Wear, WearMeter, budget_left
from servo_rl.safety.wear_place import ANYWHERE, Place, Surroundings, shared_names
from servo_rl.safety.wear_store import BRIEF_PATIENCE_S, DAY_S, PATIENCE_S, Entry, EntryWriter, read_entries

SAVE_EVERY_S = 0.5
ENTRY_S = 600  # the span of one entry, which bears the time of its end


class _Servos:
    """The servos of a bench, as the record knows them."""

    def __init__(self, bench: Bench) -> None:
        self._names = [joint.name for joint in bench.joints]
        self._unnamed = shared_names(bench)
        self._surroundings = Surroundings(bench) if self._unnamed else None

    def place_of(self, name: str) -> Place:
        return self._surroundings.place if self._surroundings and name in self._unnamed else ANYWHERE

    def entries(self, since_s: float = -math.inf, patience_s: float = PATIENCE_S) -> dict[str, list[Entry]]:
        entries: dict[str, list[Entry]] = {name: [] for name in self._names}
        for entry in read_entries(self._names, since_s, patience_s):
            place = Place(entry.port, entry.adapter, entry.bench_file, entry.zeros)
            if not (self._surroundings and entry.name in self._unnamed) or self._surroundings.same_servo(place):
                entries[entry.name].append(entry)
        return entries


def _entry(name: str, key: tuple[str, float], place: Place, wear: Wear) -> Entry:
    return Entry(name, key[0], key[1], **place._asdict(), **asdict(wear))


def _today(entries: Iterable[Entry]) -> Wear:
    """What is dated a little ahead counts, since the clock may have been set back. A wild date would count for ever."""
    now_s = time.time()
    return sum((entry.wear for entry in entries if abs(entry.at_s - now_s) < DAY_S), Wear())


def add_wear(wear_by_name: Mapping[str, Wear]) -> None:
    """Enter wear that no meter saw, wherever those servos are plugged in."""
    key = uuid.uuid4().hex, time.time()
    EntryWriter().save(_entry(name, key, ANYWHERE, wear) for name, wear in wear_by_name.items())


def wear_summary(bench: Bench) -> dict[str, dict[str, Any]]:
    """By servo name: the keys of `known_wear`, then "budget" and "left" (of today's budget)."""
    return {
        name: _totals(entries) | {"budget": asdict(bench.budget), "left": budget_left(bench.budget, _today(entries))}
        for name, entries in _Servos(bench).entries().items()
    }


def known_wear() -> dict[str, dict[str, Any]]:
    """For every servo on record: the totals under Wear's field names, "today", and "days" by local date.

    Where servos on several adapters share a name, each one's says where it was.
    """
    places: dict[str, dict[str, list[Entry]]] = {}
    for entry in sorted(read_entries(None, -math.inf, PATIENCE_S)):
        # Arms take turns on one port.
        place = entry.adapter or (entry.zeros and entry.bench_file) or entry.port or entry.bench_file
        places.setdefault(entry.name, {}).setdefault(place, []).append(entry)
    return {
        f"{name} on {place}" if place and len(by_place) > 1 else name: _totals(entries)
        for name, by_place in places.items()
        for place, entries in by_place.items()
    }


def _totals(entries: list[Entry]) -> dict[str, Any]:
    days: dict[str, Wear] = {}
    for entry in sorted(entries, key=lambda each: each.day):
        days[entry.day] = days.get(entry.day, Wear()) + entry.wear
    history = {"today": asdict(_today(entries)), "days": {day: asdict(wear) for day, wear in days.items()}}
    return asdict(sum(days.values(), Wear())) | history


class WearRecorder:
    """Saves meters from a thread of its own, so that a slow disk never delays a control tick."""

    def __init__(self, bench: Bench, meters: Mapping[str, WearMeter], warn: Callable[[str], None]) -> None:
        """Raises SetupError unless the record can be both read and added to."""
        self._servos, self._meters, self._warn, self._writer = _Servos(bench), meters, warn, EntryWriter()
        self._entry_number, self._entry_id = 0, ""
        self._so_far = self._before_entry = {name: Wear() for name in meters}
        self._closing = threading.Event()
        self._read(PATIENCE_S)
        self._save()
        self._thread = threading.Thread(target=self._keep_saving, name="wear record", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _save(self) -> None:
        if (number := math.ceil(time.time() / ENTRY_S)) != self._entry_number:
            self._entry_number, self._before_entry = number, self._so_far
            self._entry_id = uuid.uuid4().hex  # a clock that is set back must not reopen an earlier entry
        self._so_far = {name: replace(meter.wear) for name, meter in self._meters.items()}
        key = self._entry_id, number * ENTRY_S
        self._writer.save(
            _entry(name, key, self._servos.place_of(name), wear - self._before_entry[name])
            for name, wear in self._so_far.items()
        )

    def _read(self, patience_s: float) -> None:
        for name, entries in self._servos.entries(time.time() - DAY_S, patience_s).items():
            self._meters[name].other_wear_today = _today(entries) - self._so_far[name]

    def _keep_saving(self) -> None:
        failing = last = False
        while not last:
            last = self._closing.wait(SAVE_EVERY_S)
            try:
                self._save()
            except SetupError as error:
                if not failing:
                    self._warn(str(error))
                failing = True
            else:
                failing = False
                with suppress(SetupError):  # the budget goes on from what was last read
                    self._read(BRIEF_PATIENCE_S)

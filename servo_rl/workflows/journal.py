"""The stream of events on disk as JSON lines, written from a thread so that a slow disk delays nothing.

`events.jsonl` is the lasting record. Events that come many times a second go to `events.live.jsonl` beside it, which
starts afresh whenever it is full and is removed at the end.
"""

import heapq
import json
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from servo_rl.errors import SetupError
from servo_rl.event_bus import EventBus, drain
from servo_rl.events import (
    Ended,
    Event,
    Heartbeat,
    LoopHealth,
    Motion,
    Notice,
    Progress,
    SensorHealth,
    ServoHealth,
    State,
)
from servo_rl.files import check_version

if TYPE_CHECKING:
    from pydantic import TypeAdapter

FORMAT_VERSION = 1
FLUSH_EVERY_S = 0.1
LIVE_BYTES = 500_000
HEALTH_KEPT_EVERY_S = 30.0
LONGEST_LINE_BYTES = 1_000_000
TRANSIENT = (Motion, Progress, ServoHealth, SensorHealth, LoopHealth)
HEADER = json.dumps({"format_version": FORMAT_VERSION}).encode() + b"\n"
EVENT_TYPES = {kind.__name__: kind for kind in Event.__subclasses__()}


@contextmanager
def journal(event_bus: EventBus, path: Path) -> Iterator[None]:
    finished = threading.Event()
    writer = threading.Thread(target=_write, args=(event_bus, event_bus.subscribe(), path, finished), daemon=True)
    writer.start()
    try:
        yield
    finally:
        finished.set()
        writer.join(timeout=5)


class JournalReader:
    """Reads a journal that may still be growing. Each call of `new_events` goes on where the last one stopped."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read_bytes = {path: 0, _live_path(path): 0}

    def new_events(self) -> Iterator[Event]:
        return heapq.merge(*(self._new_in(path) for path in self._read_bytes), key=lambda event: event.at_s)

    def _new_in(self, path: Path) -> Iterator[Event]:
        try:
            with path.open("rb") as file:
                size = file.seek(0, 2)
                self._read_bytes[path] = file.seek(self._read_bytes[path] if self._read_bytes[path] <= size else 0)
                while (line := file.readline(LONGEST_LINE_BYTES)).endswith(b"\n") or len(line) == LONGEST_LINE_BYTES:
                    self._read_bytes[path] += len(line)
                    if event := _parse(line, path):
                        yield event
        except FileNotFoundError:
            self._read_bytes[path] = 0
        except OSError as error:
            raise SetupError(f"Cannot read the events in {path}: {error.strerror}. Check the path.") from None


def _live_path(path: Path) -> Path:
    return path.with_suffix(".live.jsonl")


def _write(event_bus: EventBus, queue: deque[Event], path: Path, finished: threading.Event) -> None:
    try:
        with path.open("ab") as record, _live_path(path).open("wb") as live:
            # A resumed run may follow half a line.
            record.write(b"\n" + HEADER if record.tell() else HEADER)
            live.write(HEADER)
            health, last_pass = _HealthFilter(), False
            while not last_pass:
                last_pass = finished.wait(FLUSH_EVERY_S)
                events = drain(queue)
                fleeting = [event for event in events if isinstance(event, TRANSIENT)]
                # The latest motion stays until there is newer, so that a slow reader still gets it.
                if live.tell() > (LIVE_BYTES if fleeting else 2 * LIVE_BYTES):
                    live.truncate(live.seek(len(HEADER)))
                _append(live, [*fleeting, Heartbeat()])
                _append(record, health.lasting(events))
    except OSError as error:
        event_bus.emit(Notice(f"Events are no longer saved to {path}: {error.strerror}.", "warning"))
    with suppress(OSError):
        _live_path(path).unlink()


class _HealthFilter:
    """Lets through a reading of health now and then, and the last one before each stop."""

    def __init__(self) -> None:
        self._held: dict[str | None, Event] = {}
        self._due_s = 0.0

    def lasting(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            if isinstance(event, ServoHealth | SensorHealth | LoopHealth):
                self._held[None if isinstance(event, LoopHealth) else event.name] = event
            if event.at_s >= self._due_s or _ends_activity(event):
                yield from sorted(self._held.values(), key=lambda held: held.at_s)
                self._held.clear()
                self._due_s = event.at_s + HEALTH_KEPT_EVERY_S
            if not isinstance(event, TRANSIENT):
                yield event


def _ends_activity(event: Event) -> bool:
    return isinstance(event, Ended) or (isinstance(event, State) and event.activity in ("stopped", "cooling"))


def _append(file: BinaryIO, events: Iterable[Event]) -> None:
    # `default` takes care of NumPy's scalars.
    lines = (json.dumps({"event": type(each).__name__, **vars(each)}, default=float) + "\n" for each in events)
    file.write("".join(lines).encode())
    file.flush()


def _parse(line: bytes, path: Path) -> Event | None:
    """None for a header, and for a line that a crash has damaged."""
    try:
        fields = json.loads(line)
        if "event" in fields:
            return _checker(fields["event"]).validate_python(fields)
        version = fields["format_version"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    check_version(version, FORMAT_VERSION, path, "journal of events")
    return None


@cache
def _checker(name: str) -> "TypeAdapter[Event]":
    from pydantic import TypeAdapter

    return TypeAdapter(EVENT_TYPES[name])

"""The stream of events as a file of JSON lines, written from a thread so that a slow disk delays nothing."""

import json
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from servo_rl.events import Event, Notice
from servo_rl.monitor import Monitor

FORMAT_VERSION = 1
FLUSH_EVERY_S = 0.2


@contextmanager
def journal(monitor: Monitor, path: Path) -> Iterator[None]:
    finished = threading.Event()
    writer = threading.Thread(target=_write, args=(monitor, monitor.subscribe(), path, finished), daemon=True)
    writer.start()
    try:
        yield
    finally:
        finished.set()
        writer.join(timeout=5)


def _write(monitor: Monitor, queue: deque[Event], path: Path, finished: threading.Event) -> None:
    try:
        with path.open("a", encoding="utf-8") as file:
            print(json.dumps({"format_version": FORMAT_VERSION}), file=file)
            last_pass = False
            while not last_pass:
                last_pass = finished.wait(FLUSH_EVERY_S)
                while queue:
                    event = queue.popleft()
                    print(json.dumps({"event": type(event).__name__, **vars(event)}), file=file)
                file.flush()
    except OSError as error:
        monitor.emit(Notice(f"Events are no longer saved to {path}: {error.strerror}.", "warning"))

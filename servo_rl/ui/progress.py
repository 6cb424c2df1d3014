"""A call's progress on stderr: one line that rewrites itself in a terminal or a notebook, and plain lines in a pipe.

Unlike the dashboard it takes neither the screen nor the keyboard, which belong to the caller's own program.
"""

import contextvars
import shutil
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from servo_rl.event_bus import EventBus, drain
from servo_rl.events import Ended, Event, Notice
from servo_rl.ui.plain import PlainLines, status_line, torque_line
from servo_rl.ui.screen import PATIENCE_S, can_draw
from servo_rl.ui.status import RunStatus
from servo_rl.ui.words import printable

REFRESH_S = 0.25
NOTEBOOK_COLUMNS = 160


@contextmanager
def progress_line(event_bus: EventBus) -> Iterator[None]:
    """Show the events until the block ends. A stream that has stopped reading delays only the thread that writes."""
    line, queue, finished = _Line(sys.stderr), event_bus.subscribe(), threading.Event()

    def refresh() -> None:
        with suppress(OSError, ValueError, AttributeError):  # the stream has gone or is None, and the call goes on
            while not finished.wait(REFRESH_S):
                line.show(drain(queue))
            line.finish(drain(queue))

    # In the caller's context, by which a notebook tells the cell that the output belongs to.
    painter = threading.Thread(target=contextvars.copy_context().run, args=(refresh,), name="progress", daemon=True)
    painter.start()
    try:
        yield
    finally:
        finished.set()
        painter.join(REFRESH_S + PATIENCE_S)


class _Line:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._status = stream, RunStatus()
        self._plain = PlainLines(self._status)
        self._in_notebook = type(stream).__module__.startswith(("ipykernel", "marimo"))
        self._shown = ""

    @property
    def _rewrites(self) -> bool:
        return self._in_notebook or can_draw(self._stream)

    def show(self, events: Iterable[Event]) -> None:
        lines = self._lasting_lines(events)
        if not self._status.started:
            return
        if self._rewrites:
            self._write(lines, status_line(self._status))
        else:
            self._write(lines + self._plain.summary(time.monotonic()), "")

    def finish(self, events: Iterable[Event]) -> None:
        lines, status = self._lasting_lines(events), self._status
        if self._rewrites and status.started:
            status.ended = status.ended or Ended("", 0)
            lines.append(f"servo-rl {status.title}" + (f": {torque_line(status)}" if status.has_armed else ""))
        self._write(lines, "")

    def _lasting_lines(self, events: Iterable[Event]) -> list[str]:
        lines = []
        for event in events:
            self._status.take(event)
            if isinstance(event, Notice) or not self._rewrites:
                lines += self._plain.about(event)
        return lines

    def _write(self, lines: list[str], status: str) -> None:
        status = printable(status)[: NOTEBOOK_COLUMNS if self._in_notebook else shutil.get_terminal_size().columns - 1]
        if lines or status != self._shown:
            erase = f"\r{' ' * len(self._shown)}\r" if self._shown else ""
            self._stream.write(erase + "".join(f"{printable(line)}\n" for line in lines) + status)
            self._stream.flush()
            self._shown = status

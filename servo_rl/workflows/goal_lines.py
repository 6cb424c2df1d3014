"""Lines from a pipe or a terminal, which are either a list to work through or a live stream."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import TextIO

LONGEST_LINE = 200  # bytes
READ_BYTES, READ_AHEAD_LINES = 65_536, 100_000
FULL_PIPE_BYTES = 4000  # the smallest pipes hold little more, so the rest of a list may be waiting behind so much
AT_ONCE_S = 0.03  # lines that arrive within this of the first were written at once
LIVE_S = 0.25  # and those that follow them within this are a live stream


class GoalLines:
    """Lines that were written at once wait in order. Any later line takes the place of all that still wait.

    Args:
        stream: A thread reads it to its end.
    """

    def __init__(self, stream: TextIO) -> None:
        self._waiting = deque[bytes]()
        self._changed = threading.Condition()
        self._new = self._live = self._ended = False
        self._since_s = -LIVE_S  # when the waiting lines began to arrive
        self._more_behind = False
        threading.Thread(target=self._read, args=(stream,), daemon=True).start()

    @property
    def exhausted(self) -> bool:
        """Whether no line is left, and none will come."""
        with self._changed:
            return self._ended and not self._waiting

    def take_news(self) -> list[str] | None:
        """None unless lines have replaced the earlier ones. Then those of a live stream, or none for a new list."""
        with self._changed:
            if not self._new:
                return None
            self._new, count = False, len(self._waiting) * self._live
            return [self._pop() for _ in range(count)]

    def listed(self) -> Iterator[str]:
        """The lines of the present list, each taken as it is asked for."""
        while True:
            with self._changed:
                if self._new or not self._waiting:
                    return
                line = self._pop()
            yield line

    def _pop(self) -> str:
        self._changed.notify()
        return self._waiting.popleft().decode(errors="replace")

    def _read(self, stream: TextIO) -> None:
        unfinished = b""
        buffer = getattr(stream, "buffer", None)  # a program may have put a `StringIO` in place of stdin
        read = buffer.read1 if buffer else lambda size: stream.read(size).encode()
        try:
            # Not line by line: one read gives all that has been written so far, which tells a list from a stream.
            while data := read(READ_BYTES):
                *lines, unfinished = map(_shortened, (unfinished + data).replace(b"\r", b"\n").split(b"\n"))
                self._add(lines, len(data) >= FULL_PIPE_BYTES)
            self._add([unfinished], False, last=True)
        finally:
            self._ended = True

    def _add(self, lines: list[bytes], more_behind: bool, last: bool = False) -> None:
        if not (lines := [line for line in lines if line.strip()]):
            return
        with self._changed:
            waited_s = time.monotonic() - self._since_s
            if waited_s > AT_ONCE_S and not (last or (self._more_behind and not self._live)):
                self._new, self._live, self._since_s = True, waited_s < LIVE_S, time.monotonic()
                self._waiting.clear()
            self._new |= self._live
            self._more_behind = more_behind
            self._waiting.extend(lines)
            self._changed.wait_for(lambda: len(self._waiting) < READ_AHEAD_LINES)


def _shortened(line: bytes) -> bytes:
    """The dots keep what is left of a long line from passing for a goal."""
    return line if len(line) <= LONGEST_LINE else line[:LONGEST_LINE] + b"..."

"""Telling a board's readings from all else that comes over its serial port."""

import math
import re
from collections import deque

LONGEST_LINE = 1024  # bytes
RECENT_LINES, AGREEING_LINES = 7, 6

# Digits that belong to a word, as in AS5600, a1: or 0x36, are no number. An Arduino prints the last three for a float.
_NUMBER = re.compile(rb"(?<![\w.])(?!0[xX])([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf|ovf)\b))")
_LINE_END = re.compile(rb"[\r\n]+")

Shape = tuple[bytes, int]  # the text before a line's first number, and how many numbers it has


class LineParser:
    """A reading is a line of the shape that nearly all recent lines have had. So a greeting is none, nor a half line.

    Attributes:
        latest: The last whole line that held anything, for telling the user what the board prints.
        columns: How many numbers a reading has, or 0 until that is known.
    """

    def __init__(self) -> None:
        self.latest, self.columns = b"", 0
        self._partial, self._is_whole = b"", False  # the port may have opened in the middle of a line
        self._recent: deque[Shape] = deque(maxlen=RECENT_LINES)
        self._shape: Shape | None = None

    def feed(self, data: bytes) -> list[list[float]]:
        """The numbers of each reading that `data` completes. A number that is not finite is NaN."""
        *lines, self._partial = _LINE_END.split(self._partial + data)
        if lines and not self._is_whole:
            lines, self._is_whole = lines[1:], True
        if len(self._partial) > LONGEST_LINE:
            self.latest, self._partial, self._is_whole = self._partial[:LONGEST_LINE], b"", False
        return [numbers for line in lines if 0 < len(line) <= LONGEST_LINE and (numbers := self._numbers(line))]

    def _numbers(self, line: bytes) -> list[float]:
        self.latest = line
        before, *parts = _NUMBER.split(line)
        if not parts:
            return []
        shape = b"".join(before.split()), len(parts) // 2
        self._recent.append(shape)
        if shape != self._shape:
            if self._recent.count(shape) < AGREEING_LINES:
                return []
            self._shape, self.columns = shape, shape[1]
        numbers = (math.nan if text[-3:].lower() == b"ovf" else float(text) for text in parts[::2])
        return [number if math.isfinite(number) else math.nan for number in numbers]

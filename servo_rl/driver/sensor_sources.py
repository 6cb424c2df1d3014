"""Where a sensor's numbers come from: a board on a serial port, or a user's function. Taking them never waits."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from servo_rl.bench.sensor import Sensor, SensorFunction
from servo_rl.driver import system
from servo_rl.driver.port import open_serial
from servo_rl.driver.sensor_lines import LineParser
from servo_rl.errors import SetupError, shortened

READ_BYTES, MOST_READS = 4096, 32
NEWEST_BYTES = 8192  # of a backlog, which are worth parsing
MOST_WAITING = 1000
SHORTEST_CALL_S = 0.004  # a function that returns at once is not called more often than this


class Source(Protocol):
    """The numbers of one or more sensors."""

    def take(self) -> dict[str, list[float]]:
        """By sensor, the finite numbers that have come since the last call, oldest first."""

    def trouble(self, sensor: Sensor) -> str:
        """Why none may be coming, and what to do about that."""


class BoardPort(Protocol):
    """What we use of pyserial's port, whose reads do not wait."""

    def read(self, size: int, /) -> bytes: ...

    def close(self) -> None: ...


def open_board(sensor: Sensor) -> BoardPort:
    try:
        port = open_serial(str(sensor.port), sensor.baud)
    except SetupError as error:
        advice = str(error).replace("the USB adapter; `servo-rl scan` looks for its port", "the board")
        raise SetupError(f"The sensor of {sensor.name!r} cannot be read. {advice}") from None
    port.timeout = 0
    system.keep_board_running(port)
    return port


class Board:
    """A board that prints a line for each reading, with a column for each of its `sensors`."""

    def __init__(self, port: BoardPort, sensors: Sequence[Sensor]) -> None:
        self._port, self._sensors, self._parser = port, sensors, LineParser()
        self._unplugged = self._has_printed = False
        self._reading = b""  # the parser's latest line when a reading last came

    def take(self) -> dict[str, list[float]]:
        lines = self._parser.feed(self._waiting()[-NEWEST_BYTES:])
        self._reading = self._parser.latest if lines else self._reading
        columns = {each.name: each.column for each in self._sensors}
        return {
            name: [line[column - 1] for line in lines if len(line) >= column and not math.isnan(line[column - 1])]
            for name, column in columns.items()
        }

    def trouble(self, sensor: Sensor) -> str:
        board, parser = f"The board on {sensor.port}" if sensor.port else "The board", self._parser
        line = shortened(repr(parser.latest)[1:], 60)
        if self._unplugged:
            return f"{board} was unplugged. Check its USB cable."
        if not self._has_printed:
            return f"{board} prints nothing. Check the port, and that its sketch prints a line for each reading."
        if not parser.latest:
            return f"{board} prints no whole line. Check baud = {sensor.baud}, and end each line with println."
        if not parser.columns:
            return (
                f"{board} prints no run of like lines with numbers: the last was {line}. Check baud = {sensor.baud}, "
                "and that every line has the same labels and as many numbers."
            )
        if parser.columns < sensor.column:
            return f"{board} prints {parser.columns} number(s), as in {line}. Correct column = {sensor.column}."
        if parser.latest != self._reading:
            return f"{board} last printed {line}, so it may have restarted. Check its wires and its power."
        return f"{board} last printed {line}. Check its wires and its power."

    def _waiting(self) -> bytes:
        data = b""
        try:
            for _ in range(0 if self._unplugged else MOST_READS):
                if not (more := self._port.read(READ_BYTES)):
                    break
                data += more
        except system.PORT_ERRORS:
            self._unplugged = True
        self._has_printed |= bool(data)
        return data


class Returned(NamedTuple):
    """What came of one call of a sensor's function."""

    sensor: str
    number: float | None
    problem: str = ""  # if there is no number


def call(name: str, function: SensorFunction) -> Returned:
    try:
        value = function()
    except Exception as error:  # a camera's library may raise for one bad frame
        return Returned(name, None, f"raised {shortened(repr(error), 200)}")
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(value.item() if hasattr(value, "item") else value)):
            return Returned(name, number)
    return Returned(name, None, f"returned {shortened(repr(value), 60)} in place of a number")


def keep_calling(
    name: str, function: SensorFunction, deliver: Callable[[Returned], None], done: threading.Event
) -> None:
    """For a thread of its own, since a function may take as long as it likes."""
    began_s = -math.inf
    while not done.wait(max(began_s + SHORTEST_CALL_S - time.monotonic(), 0.0)):
        began_s = time.monotonic()
        deliver(call(name, function))


class Returns:
    """What functions have returned. Any thread may `put`."""

    def __init__(self) -> None:
        self._waiting: deque[Returned] = deque(maxlen=MOST_WAITING)
        self._problems: dict[str, str] = {}

    def put(self, returned: Returned) -> None:
        self._waiting.append(returned)

    def take(self) -> dict[str, list[float]]:
        numbers: dict[str, list[float]] = {}
        for name, number, problem in [self._waiting.popleft() for _ in range(len(self._waiting))]:
            self._problems[name] = problem
            if number is not None:
                numbers.setdefault(name, []).append(number)
        return numbers

    def trouble(self, sensor: Sensor) -> str:
        problem = self._problems.get(sensor.name) or "has not returned"
        return f"Its function {problem}. Check that, and that its target stays in view."

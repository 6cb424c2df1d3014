"""The live display of a run in this process, and its keys."""

import io
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from functools import partial

from servo_rl.events import Ended, Event
from servo_rl.monitor import Monitor
from servo_rl.ui.keys import has_keyboard, hints, listening, obey
from servo_rl.ui.plain import torque_line
from servo_rl.ui.screen import REFRESH_S, Screen
from servo_rl.ui.status import Status

KEPT_PRINTS = 1000  # calls of `write`


@contextmanager
def display(monitor: Monitor, *, keys: bool = True) -> Iterator[None]:
    """Show the monitor's events until the block ends. With `keys=False`, stdin is left alone."""
    keys = keys and has_keyboard()
    status, queue, finished = Status(), monitor.subscribe(), threading.Event()
    screen = Screen(status, hints if keys else lambda _: {})
    prints = _Prints()

    def refresh() -> None:
        while not finished.wait(REFRESH_S):
            status.request = _request(monitor)
            screen.show(_emptying(queue))

    def finish() -> None:
        finished.set()
        painter.join()
        status.request = ""
        screen.show([*_emptying(queue), Ended("", 0)])
        warnings = [f"Warning: {notice.message}" for notice in status.recent if notice.level == "warning"]
        torque = [torque_line(status)] if status.has_armed else []
        screen.close([*dict.fromkeys(warnings), *torque], before=prints.lines())

    with ExitStack() as stack:
        if keys:
            stack.enter_context(listening(partial(obey, monitor, status)))
        painter = threading.Thread(target=refresh, name="display", daemon=True)
        painter.start()
        stack.callback(finish)
        if screen.draws:
            stack.enter_context(redirect_stdout(prints))
            if sys.stderr.isatty():
                stack.enter_context(redirect_stderr(prints))
        yield


class _Prints(io.StringIO):
    """Holds what a user's task or a library prints, which the next frame would paint over."""

    def __init__(self) -> None:
        super().__init__()
        self._pieces: deque[str] = deque(maxlen=KEPT_PRINTS)

    def write(self, text: str) -> int:
        self._pieces.append(text)
        return len(text)

    def lines(self) -> list[str]:
        return "".join(self._pieces).splitlines()


def _request(monitor: Monitor) -> str:
    flags = {"stopping": monitor.stopping, "quitting": monitor.quitting, "paused": monitor.paused}
    return next((word for word, flag in flags.items() if flag.is_set()), "")


def _emptying(queue: deque[Event]) -> list[Event]:
    return [queue.popleft() for _ in range(len(queue))]

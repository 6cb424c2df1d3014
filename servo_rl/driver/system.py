"""All that the driver needs of the operating system, and so all that differs between systems."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

PORT_ERRORS: tuple[type[Exception], ...]
OWN_PROCESS_GROUP: dict[str, Any]
if sys.platform == "win32":
    PORT_ERRORS = (OSError,)
    OWN_PROCESS_GROUP = {"creationflags": subprocess.CREATE_NO_WINDOW}  # no console, so no Ctrl+C
else:
    import termios

    PORT_ERRORS = (OSError, termios.error)  # pyserial lets the second through when an adapter is pulled
    OWN_PROCESS_GROUP = {"start_new_session": True}

ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Clock(Protocol):
    """Time as the driver sees it: the real one, or the emulator's virtual one."""

    @property
    def now_s(self) -> float: ...

    def advance(self, seconds: float) -> None:
        """Return when that much time has passed."""


class RealClock:
    """The same in every process. Unlike `time.monotonic`, it runs on while a laptop sleeps."""

    @property
    def now_s(self) -> float:
        if sys.platform == "win32":
            return time.perf_counter()
        return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))

    def advance(self, seconds: float) -> None:
        time.sleep(seconds)


def on_ending_signal(act: Callable[[str], None]) -> None:
    """Call `act` with the name of any signal that asks this process to end, unless `nohup` has it ignored."""
    for number in ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: act(signal.Signals(received).name))


def is_orphan(parent_id: int) -> bool:
    """Windows never says so, but there a dead parent's pipe always closes: no forked child can hold it open."""
    return sys.platform != "win32" and os.getppid() != parent_id


def alert(message: str) -> None:
    """Tell the user from the worker. On Windows it has no console that anyone can see, so it also opens a dialogue."""
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)
    if sys.platform == "win32":
        error_icon, topmost = 0x10, 0x40000
        ctypes.windll.user32.MessageBoxW(None, message, "servo-rl", error_icon | topmost)


def keep_board_running(port: Any) -> None:
    """Many boards restart when DTR rises. If it stays high when the port closes, the next opening restarts nothing."""
    if sys.platform != "win32":
        with suppress(*PORT_ERRORS):
            settings = termios.tcgetattr(port.fileno())
            settings[2] &= ~termios.HUPCL
            termios.tcsetattr(port.fileno(), termios.TCSANOW, settings)


def latency_timer_advice(port: str | None) -> str:
    if sys.platform == "win32":
        return "in Device Manager, under the port's Port Settings, Advanced"
    if sys.platform == "darwin":
        return "as FTDI's note TN_105 describes"
    device = os.path.realpath(port or "ttyUSB0").rpartition("/")[2]
    return f"with `echo 1 | sudo tee /sys/bus/usb-serial/devices/{device}/latency_timer`"

"""All that differs between a POSIX terminal and a Windows console."""

import os
import sys
import time
from contextlib import suppress
from typing import Any

if sys.platform == "win32":
    import msvcrt

    ARROW_SEQUENCES = {b"H": "\x1b[A", b"P": "\x1b[B", b"M": "\x1b[C", b"K": "\x1b[D"}
    SPECIAL_KEY_PREFIXES = (b"\x00", b"\xe0")
    POLL_S = 0.01

    def in_foreground(descriptor: int) -> bool:
        return True

    def ignore_job_control() -> None:
        """Windows has none."""

    def obeys_escape_sequences() -> bool:
        from rich.console import detect_legacy_windows

        return not detect_legacy_windows()

    class Keyboard:
        def __init__(self, descriptor: int) -> None:
            """The console gives single keys without a change of mode."""

        def read(self, timeout_s: float) -> str:
            if not msvcrt.kbhit():
                time.sleep(min(timeout_s, POLL_S))
                return ""
            key = msvcrt.getch()
            if key in SPECIAL_KEY_PREFIXES and msvcrt.kbhit():
                return ARROW_SEQUENCES.get(msvcrt.getch(), "")
            return key.decode("ascii", "replace")

        def restore(self) -> None:
            """Nothing was changed."""

else:
    import select
    import signal
    import termios
    import tty

    def in_foreground(descriptor: int) -> bool:
        """False in a background job, whose terminal belongs to the shell."""
        try:
            return os.tcgetpgrp(descriptor) in (os.getpgrp(), 0)
        except OSError:  # not this process's controlling terminal, so no job control applies
            return True

    def ignore_job_control() -> None:
        """Keeps the calling thread's use of the terminal from suspending a background job."""
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTIN, signal.SIGTTOU})

    def obeys_escape_sequences() -> bool:
        return os.environ.get("TERM", "") not in ("dumb", "unknown")

    class Keyboard:
        """Single keys, unechoed. Ctrl-C still sends its signal."""

        def __init__(self, descriptor: int) -> None:
            self._descriptor = descriptor
            self._earlier_mode: list[Any] | None = None

        def read(self, timeout_s: float) -> str:
            with suppress(OSError, termios.error):  # the terminal has gone
                if in_foreground(self._descriptor):
                    self._take_over()
                    if not select.select([self._descriptor], [], [], timeout_s)[0]:
                        return ""
                    if typed := os.read(self._descriptor, 1024):
                        return typed.decode("ascii", "replace")
            time.sleep(timeout_s)
            return ""

        def restore(self) -> None:
            with suppress(termios.error):
                if self._earlier_mode and in_foreground(self._descriptor):
                    termios.tcsetattr(self._descriptor, termios.TCSANOW, self._earlier_mode)

        def _take_over(self) -> None:
            """Checked before every read, because a shell resets the mode when it suspends a job."""
            mode = termios.tcgetattr(self._descriptor)
            if self._earlier_mode is None or mode[tty.LFLAG] & termios.ICANON:
                self._earlier_mode = self._earlier_mode or mode
                # Any timing but "now" would wait for a terminal that has stopped reading.
                tty.setcbreak(self._descriptor, termios.TCSANOW)

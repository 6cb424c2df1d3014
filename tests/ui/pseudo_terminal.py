"""A program in a real pseudo-terminal, and the screen that a person would see."""

import os
import select
import subprocess
import termios
import time

import pyte

PATIENCE_S = 60


class Terminal:
    """Nothing is read from the program between calls, so to it the terminal is then frozen."""

    def __init__(self, command, columns=80, rows=24, env=None, **popen):
        self.screen = pyte.Screen(columns, rows)
        self.output = b""
        self._stream = pyte.ByteStream(self.screen)
        self._master, self._slave = os.openpty()
        termios.tcsetwinsize(self._master, (rows, columns))
        self._first_mode = termios.tcgetattr(self._slave)
        inherited = {key: value for key, value in os.environ.items() if key not in ("CI", "NO_COLOR")}
        self.process = subprocess.Popen(
            [str(part) for part in command],
            env=inherited | {"TERM": "xterm-256color", "PYTHONIOENCODING": "utf-8"} | (env or {}),
            preexec_fn=lambda: os.login_tty(os.dup(self._slave)),
            **popen,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()
        os.close(self._slave)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    @property
    def restored(self):
        same_mode = termios.tcgetattr(self._slave) == self._first_mode
        return same_mode and not self.screen.cursor.hidden and self.screen.cursor.attrs == self.screen.default_char

    def press(self, keys):
        os.write(self._master, keys.encode())

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        termios.tcsetwinsize(self._master, (rows, columns))

    def freeze(self):
        """As Ctrl-S does: the program's next write blocks, without waiting for a buffer to fill."""
        termios.tcflow(self._slave, termios.TCOOFF)

    def thaw(self):
        termios.tcflow(self._slave, termios.TCOON)

    def hang_up(self):
        if self._master is not None:
            os.close(self._master)
            self._master = None

    def read(self, wait_s=0.05):
        """Take in output until it pauses, which is between frames."""
        while select.select([self._master], [], [], wait_s)[0]:
            chunk = os.read(self._master, 65536)
            self.output += chunk
            self._stream.feed(chunk)
            wait_s = 0.01

    def discard(self, wait_s):
        """Keep the program's output flowing, without the cost of interpreting it."""
        if select.select([self._master], [], [], wait_s)[0]:
            os.read(self._master, 65536)

    def wait_for(self, *texts):
        self._read_until(lambda: all(text in self.text for text in texts), texts)
        return self.text

    def wait_for_exit(self):
        self._read_until(lambda: self.process.poll() is not None, "the exit")
        self.read()
        return self.process.returncode

    def _read_until(self, condition, what):
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition():
            gone = self.process.poll() is not None
            self.read()
            if (gone or time.monotonic() > deadline_s) and not condition():
                raise AssertionError(f"Waited in vain for {what}. The screen:\n{self.text}")


def eventually(condition):
    deadline_s = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline_s, "Waited in vain."
        time.sleep(0.001)

"""Real processes on an emulator's pseudo-terminal."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

PATIENCE_S = 20


def wait_until(condition):
    """Returns how long it took."""
    start_s = time.monotonic()
    while not condition():
        assert time.monotonic() - start_s < PATIENCE_S, "it never happened"
        time.sleep(0.002)
    return time.monotonic() - start_s


def worker_of(parent_id):
    table = subprocess.run(["ps", "-ww", "-A", "-o", "pid=,ppid=,args="], capture_output=True, text=True).stdout
    rows = [line.split(None, 2) for line in table.splitlines()]
    (worker_id,) = [int(row[0]) for row in rows if int(row[1]) == parent_id and "driver.worker" in row[2]]
    return worker_id


def user_script(port, model="XL330-M288", control="position", then="step", launcher=()):
    return running("user_script.py", port, model, control, then, launcher=launcher)


@contextmanager
def running(name, *arguments, launcher=()):
    """The script, in a process group of its own, once it has lifted its load."""
    command = [*launcher, sys.executable, str(Path(__file__).with_name(name)), *arguments]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as script:
        try:
            assert script.stdout.readline() == "lifted []\n", script.stderr.read()
            yield script
        finally:
            if script.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(script.pid, signal.SIGKILL)

"""Running `servo-rl` as a user does."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from servo_rl.cli import app

SERVO_RL = [sys.executable, "-m", "servo_rl"]
needs_pty = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
needs_any_baud = pytest.mark.skipif(sys.platform != "linux", reason="needs a pseudo-terminal that takes any baud rate")
BENCH = """\
baud = 1000000

[[servo]]
name = "elbow"
model = "XL330-M288"
range_deg = [-60, 60]

[servo.load]
mass_kg = 0.08
length_m = 0.10
vertical = true
"""


def invoke(*arguments, stdin=None):
    return CliRunner().invoke(app, [str(each) for each in arguments], input=stdin, catch_exceptions=False)


def outcome_of(*arguments, exit_code=0, stdin=None):
    result = invoke(*arguments, "--json", stdin=stdin)
    assert result.exit_code == exit_code, result.stderr
    return json.loads(result.stdout)


@contextmanager
def emulator_process(*arguments):
    """Yields the port of `servo-rl emulate`, run in a process of its own."""
    with emulator_ports(*arguments) as first_line:
        yield first_line["port"]


@contextmanager
def emulator_ports(*arguments):
    """Likewise, all that its first line says."""
    with subprocess.Popen([*SERVO_RL, "emulate", *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield json.loads(process.stdout.readline())
        finally:
            process.kill()

"""Sensors in real time, through pseudo-terminals and the worker."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from servo_rl.bench.file import load_bench
from servo_rl.emulator import EmulatedBus
from servo_rl.emulator.pty import serving
from servo_rl.env.backends import closing, open_backend
from servo_rl.errors import SafetyStop
from tests.commands import emulator_ports, needs_any_baud, outcome_of
from tests.sensor_rigs import beam_file, pendulum_file

pytestmark = needs_any_baud

SLOW_CAMERA = """
import sys, time
from dataclasses import replace
import numpy as np
from servo_rl.bench.file import load_bench
from servo_rl.env.backends import closing, open_backend

def ball():
    time.sleep(0.15)
    return np.float32(260)

bench = replace(load_bench(sys.argv[1]), port=sys.argv[2]).with_functions({"ball": ball})
with closing(open_backend("servo", bench, "position")) as backend:
    backend.reset()
    readings = [backend.step(np.zeros((1, 1))).passive for _ in range(20)]
print(readings[-1].position[0, 0], sum(each.age_s[0, 0] > 0 for each in readings))
print(*{"numba", "torch", "mujoco", "pybullet"} & sys.modules.keys())
"""


@contextmanager
def arduino(line):
    """Yields its port, and an event that unplugs it. It boots for 2 s, and prints in bursts that split its lines."""
    ours, theirs = os.openpty()
    unplugged = threading.Event()

    def sketch():
        unplugged.wait(2.0)
        os.write(ours, b"\xf0\x00\x9e8\xff\r\nrst:0x1 (POWERON_RESET)\r\nAS5600 12 bits\r\n" + line[:-5])
        while not unplugged.wait(0.016):
            os.write(ours, line[-5:] + 2 * line + line[:-5])
        os.close(ours)

    thread = threading.Thread(target=sketch)
    thread.start()
    try:
        yield os.ttyname(theirs), unplugged
    finally:
        unplugged.set()
        thread.join()
        os.close(theirs)


def test_a_board_that_boots_is_waited_for_and_one_that_is_unplugged_stops_the_run(tmp_path):
    bench = load_bench(pendulum_file(tmp_path, "zero = 1000\nscale = 0.087890625\ncolumn = 2"))
    with serving(bus := EmulatedBus.from_bench(bench)) as port, arduino(b"t:5,angle:1023\r\n") as (board, unplugged):
        bench = replace(bench, port=port, sensors=(replace(bench.sensors[0], port=board),))
        with closing(open_backend("servo", bench, "position")) as backend:
            assert np.degrees(backend.reset().passive.position[0, 0]) == pytest.approx(23 * 360 / 4096)
            unplugged.set()
            until_s = time.monotonic() + 10
            with pytest.raises(SafetyStop, match=r"'pendulum' went silent.*unplugged"):
                while time.monotonic() < until_s:
                    backend.step(np.zeros((1, 1)))
        assert not bus.servos[0].torque_on


def test_steps_do_not_wait_for_a_slow_function_and_nothing_heavy_is_imported(tmp_path):
    path = beam_file(tmp_path, "zero = 200\nscale = 0.001\nrate_hz = 6")
    with serving(EmulatedBus.from_bench(load_bench(path))) as port:
        done = subprocess.run([sys.executable, "-c", SLOW_CAMERA, path, port], capture_output=True, text=True)
    position_m, old_readings, *heavy = done.stdout.split() or pytest.fail(done.stderr)
    assert float(position_m) == pytest.approx(0.06)
    assert int(old_readings) > 0
    assert not heavy


def test_calibrate_finds_the_zero_and_the_direction_of_an_emulated_board(tmp_path):
    true = pendulum_file(tmp_path, "zero = 4090\nscale = -0.087890625").rename(tmp_path / "true.toml")
    path = pendulum_file(tmp_path, "scale = 0.087890625  # an AS5600")
    with emulator_ports("--bench", true, "--realistic") as ports:
        board = ports["sensors"][0]["port"]
        outcome_of("calibrate", "--sensor", "--bench", path, "--port", ports["port"], "--sensor-port", board)
    (sensor,) = load_bench(path).sensors
    assert (sensor.zero, sensor.scale, sensor.port) == (pytest.approx(4090, abs=4), -0.087890625, board)
    assert "# an AS5600" in path.read_text()

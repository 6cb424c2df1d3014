"""An arm on a real port, in real time: whichever process is left lets it down."""

import gc
import json
import os
import signal
import sys
import time

import pytest

from servo_rl.emulator.pty import serving
from tests.driver.real_time import running, wait_until, worker_of
from tests.emulated_arm import emulated_so101, so101_keys

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal and POSIX signals")


@pytest.fixture
def bus():
    bus = emulated_so101()
    bus.advance(0.01)  # compiles the physics
    return bus


@pytest.fixture
def script(bus):
    gc.freeze()  # a full collection of what earlier tests left would silence the emulated servos
    with serving(bus) as port, running("arm_script.py", json.dumps(so101_keys(port=port))) as script:
        bus.reset_stats()
        yield script
    gc.unfreeze()


def torque_on(bus):
    return any(servo.torque_on for servo in bus.servos)


@pytest.mark.parametrize("killed", ["script", "worker"])
def test_when_one_process_is_killed_the_other_lets_the_arm_down(bus, script, killed):
    os.kill(script.pid if killed == "script" else worker_of(script.pid), signal.SIGKILL)
    assert wait_until(lambda: not torque_on(bus)) > 1
    time.sleep(0.3)
    assert 0 < bus.table.fastest_m_s < 0.12


def test_a_second_ctrl_c_cuts_torque_at_once(bus, script):
    os.kill(script.pid, signal.SIGINT)
    time.sleep(0.5)
    assert torque_on(bus)
    os.kill(script.pid, signal.SIGINT)
    wait_until(lambda: not torque_on(bus))
    assert not bus.table.touching_s

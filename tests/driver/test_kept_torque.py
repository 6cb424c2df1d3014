"""One connection for several stages of a workflow, with torque on throughout."""

import math
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

from servo_rl.bench.builtin import builtin_bench
from servo_rl.emulator import EmulatedBus
from servo_rl.emulator.pty import serving
from servo_rl.env.backends import BackendFactory, closing
from servo_rl.event_bus import EventBus
from servo_rl.events import State

BENCH = builtin_bench()


def swing(connect, bench, goal_deg, steps=40):
    """The top speed on the way, in degrees a second."""
    with closing(connect(bench, "position")) as backend:
        backend.reset()
        return max(math.degrees(abs(backend.step(np.radians([[goal_deg]])).speed_rad_s[0, 0])) for _ in range(steps))


@pytest.fixture
def connect():
    return BackendFactory("mock", EventBus(), EmulatedBus.from_bench(BENCH))


def test_torque_stays_on_between_stages_and_a_new_speed_limit_holds(connect):
    events, bus = connect.event_bus.subscribe(), connect.mock_bus
    with connect.keeping_torque():
        assert swing(connect, BENCH, 40) > 100
        assert math.degrees(bus.angle_rad[0]) > 30
        assert swing(connect, BENCH.with_speed_limits(np.radians([60.0])), -20) < 60
        assert swing(connect, BENCH, 40) > 100
    torques = [event.torque for event in events if isinstance(event, State)]
    assert torques.count("off") == 1 and torques[-1] == "off"
    assert abs(math.degrees(bus.angle_rad[0])) < 5  # lowered


def test_the_mock_counts_the_time_spent_computing(connect):
    with connect.keeping_torque():
        swing(connect, BENCH, 0)
        before_s, began_s = connect.wear["elbow"].torque_s, connect.mock_bus.now_s
        time.sleep(0.3)
    assert connect.wear["elbow"].torque_s - before_s > connect.mock_bus.now_s - began_s + 0.2


def test_an_exception_between_stages_turns_torque_off(connect):
    events = connect.event_bus.subscribe()
    with pytest.raises(ZeroDivisionError), connect.keeping_torque():
        swing(connect, BENCH, 40)
        raise ZeroDivisionError
    assert [event.torque for event in events if isinstance(event, State)][-1] == "off"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_the_worker_adopts_a_bench_too():
    bus, connect = EmulatedBus.from_bench(BENCH), BackendFactory("servo")
    events = connect.event_bus.subscribe()
    bus.advance(0.01)  # compiles the physics
    with serving(bus) as port, connect.keeping_torque():
        bench = replace(BENCH, port=port)
        swing(connect, bench, 0, steps=1)
        swing(connect, bench.with_speed_limits(np.radians([30.0])), 50, steps=10)
        assert 1 < math.degrees(bus.angle_rad[0]) < 25
    assert [event.torque for event in events if isinstance(event, State)].count("off") == 1

import math

import numpy as np
import pytest

from servo_rl.bench.file import load_bench
from servo_rl.emulator import REALISTIC, emulated_reading
from servo_rl.errors import SafetyStop, SetupError
from tests.driver.rigs import armed, constant, drive, mock, torque_on
from tests.sensor_rigs import beam_file, pendulum_file


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    """Its sensor's count rolls over 4° from where it hangs."""
    return load_bench(pendulum_file(tmp_path_factory.mktemp("pendulum"), "zero = 45\nscale = -0.087890625"))


@pytest.fixture(scope="module")
def beam(tmp_path_factory):
    return load_bench(beam_file(tmp_path_factory.mktemp("beam")))


def swaying(size):
    return lambda time_s: size * math.sin(5 * time_s)


def test_a_reading_follows_the_pendulum_through_whole_turns(pendulum):
    backend = armed(pendulum, imperfections=REALISTIC)
    backend.bus.extra_torque_nm = lambda _angles, speeds, _time_s: [0.0, 0.02 - 0.002 * speeds[1]]
    reading = drive(backend, constant(0.0), 3.0)
    assert backend.bus.pose[1] > 3 * math.tau
    assert reading.passive.position[0, 0] == pytest.approx(backend.bus.pose[1], abs=0.25)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("sensor-silent", "silent sensor"), ("sensor-unplug", "silent sensor"), ("sensor-jump", "sensor jump")],
)
@pytest.mark.parametrize("rig", ["pendulum", "beam"])
def test_a_fault_stops_the_run_by_name(request, rig, fault, cause):
    bench = request.getfixturevalue(rig)
    backend = armed(bench, imperfections=REALISTIC)
    drive(backend, swaying(0.05), 1.0)
    backend.bus.inject(fault)
    with pytest.raises(SafetyStop, match=repr(bench.sensors[0].name)) as stop:
        drive(backend, swaying(0.05), 0.6)
    assert stop.value.cause == cause
    assert not torque_on(backend.bus)


def test_a_function_stands_in_for_the_port(beam):
    backend = armed(beam.with_functions({"ball": lambda: emulated_reading("ball") + 30}))
    assert backend.reset(np.array([[0.0, 0.05]])).passive.position[0, 0] == pytest.approx(0.08, abs=0.003)


def test_a_beam_that_its_ball_would_tip_out_of_range_needs_a_support(tmp_path):
    path = beam_file(tmp_path, ball_kg=0.06)
    path.write_text(path.read_text().replace("supported = true", ""))
    with pytest.raises(SetupError, match="would fall"):
        mock(load_bench(path)).reset()

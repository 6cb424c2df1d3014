"""Whole runs on a bench with a sensor."""

import json

import gymnasium
import numpy as np
import pytest

import servo_rl
from servo_rl.emulator import EmulatedBus, emulated_reading
from servo_rl.event_bus import EventBus
from servo_rl.events import Motion, Sensed, SensorHealth
from servo_rl.ui.report import write_report
from servo_rl.workflows.journal import JournalReader, journal
from tests.driver.real_time import wait_until
from tests.sensor_rigs import pendulum_file
from tests.workflows.furuta_runs import BALL_TASK


def test_a_task_that_reads_no_sensor_runs_with_its_board_unplugged(tmp_path):
    bench = servo_rl.load_bench(pendulum_file(tmp_path))
    (bus := EmulatedBus.from_bench(bench)).inject("sensor-unplug")
    with gymnasium.make("ServoSettle-v0", backend="mock", bench=bench, mock_bus=bus, control="position") as env:
        env.reset(seed=0, options={"goal_deg": 30})
        for _ in range(40):
            env.step(np.zeros(1, np.float32))
    assert np.degrees(bus.angle_rad[0]) == pytest.approx(30, abs=2)


def test_a_run_with_a_function_resumes_and_its_logs_and_report_have_the_ball(tmp_path):
    given = {"sensors": {"ball": lambda: emulated_reading("ball")}, "progress": False}
    first = servo_rl.train(BALL_TASK, backend="mock", steps=130, out=tmp_path / "run", **given)
    second = servo_rl.train(BALL_TASK, resume=first.run, steps=260, **given)
    assert second.steps > first.steps
    logs = [json.loads(path.read_text()) for path in sorted((first.run / "logs").glob("*.json"))]
    assert np.nanmax(np.abs(np.array(logs[-1]["sensors"]["ball"]["position"], float))) > 0.01
    assert "The sensor of ball last gave" in write_report([first.run]).read_text()


def test_watch_gets_the_sensors_events_from_the_journal(tmp_path):
    event_bus, path = EventBus(), tmp_path / "events.jsonl"
    motion = Motion(["beam"], [1.0], [0.0], [None], sensed=[Sensed("ball", 12.5, "mm", [-180.0, 180.0], 0.0)])
    reader, seen = JournalReader(path), []
    with journal(event_bus, path):
        event_bus.emit(health := SensorHealth("ball", 30.0, 1))
        event_bus.emit(motion)
        wait_until(lambda: seen.extend(reader.new_events()) or any(isinstance(each, Motion) for each in seen))
    assert motion in seen
    assert health in seen

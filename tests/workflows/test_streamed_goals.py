"""`run --goal -`: live streams, and lists that are piped at once."""

import os
import time
from contextlib import contextmanager

import numpy as np
import pytest

from servo_rl.backend import Reading
from servo_rl.bench.builtin import builtin_bench
from servo_rl.event_bus import EventBus
from servo_rl.tasks import Track
from servo_rl.workflows.goals import StreamedGoals
from tests.commands import invoke

PAUSE_S = 0.06


@contextmanager
def piped():
    """Yields a function that writes, and one that steps a shaft which is always at `angle_deg` or else on its goal."""
    reading, writing = os.pipe()
    task, clock = Track(builtin_bench()), iter(np.arange(10_000) * 0.04)
    with os.fdopen(reading) as stream, os.fdopen(writing, "wb", buffering=0) as pipe:
        goals = StreamedGoals(task, EventBus(), stream, 4.0)

        def write(text):
            pipe.write(text.encode())
            time.sleep(PAUSE_S)

        def step(angle_deg=None):
            goals.update(next(clock))
            task.sense(Reading.idle(goals.goal_rad if angle_deg is None else np.radians([[angle_deg]])))
            return round(np.degrees(goals.goal_rad).item(), 6)

        yield write, step


def test_a_live_stream_is_followed_at_its_newest_line_however_far_behind_the_shaft_is():
    with piped() as (write, step):
        write("10\n20\n30\n")  # what piled up while the program started
        assert step(0) == 10
        for text, newest in (
            ("-40\n", -40),
            ("5\n-20\n50\n", 50),
            ("7\nlost\n", 7),
            ("0" * 300 + "45\n", 7),
            ("-1", 7),
            ("2\r\n", -12),
        ):
            write(text)
            assert step(0) == newest


def test_a_list_is_visited_in_order_also_after_a_single_goal():
    with piped() as (write, step):
        write("5\n")
        assert step(0) == 5
        time.sleep(0.3)
        write("30\n-20\n10\n")
        assert [step(0), step(30), step(0), step(-20), step(0)] == [30, 30, -20, -20, 10]


def test_a_long_path_is_followed_to_its_turning_point_within_the_speed_limit():
    path_deg = np.r_[np.linspace(0, 50, 1000), np.linspace(50, -10, 1000)]
    with piped() as (write, step):
        write("".join(f"{each:.3f}\n" for each in path_deg))
        followed_deg = [step() for _ in range(50)]
    assert max(followed_deg) > 48 and followed_deg[-1] == -10
    assert np.abs(np.diff(followed_deg)).max() < 180 / 25


@pytest.mark.parametrize("goal", ["30", "-"])
def test_run_ends_by_saying_where_the_shaft_is(goal):
    result = invoke("run", "track.safetensors", "--backend", "mock", "--goal", goal, "--seconds", 1, stdin="30\n")
    angle_deg = float(result.stdout.split("The shaft ended at ")[1].split()[0])
    assert angle_deg == pytest.approx(30, abs=1.5)
    assert "from the goal of 30.0" in result.stdout

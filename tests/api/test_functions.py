"""The functions of `servo_rl`, used as a script or a notebook would."""

import inspect
import random
import signal
import subprocess
import sys
import threading
import time
import typing
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import typer.main
from threadpoolctl import threadpool_info, threadpool_limits

import servo_rl
from servo_rl.cli import app
from servo_rl.events import Score, State
from servo_rl.tasks import Reach
from tests.commands import BENCH, emulator_process, needs_any_baud, outcome_of
from tests.policies import linear_policy

PNG = b"\x89PNG"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bench.toml").write_text(BENCH)


class Interrupting(servo_rl.EventBus):
    """Presses Ctrl-C at the first event that `when` picks, and keeps what the run says of torque."""

    def __init__(self, when):
        super().__init__()
        self.when, self.torque = when, []

    def emit(self, event):
        super().emit(event)
        if isinstance(event, State):
            self.torque.append(event.torque)
        if self.when and threading.current_thread() is threading.main_thread() and self.when(event):
            self.when = None
            signal.raise_signal(signal.SIGINT)


def test_from_a_bench_file_to_a_judged_policy(capsys):
    bench = servo_rl.load_bench("bench.toml")
    found = servo_rl.identify(bench, backend="mock")
    run = servo_rl.train("track", bench=found.bench, seed=0)
    run.policy.save("track.safetensors")
    result = servo_rl.evaluate(run.policy, bench=found.bench, backend="mock", episodes=2)

    assert found.bench.joints[0].twin.emulated and found.held_out_mae_deg < 0.5
    assert run.solved and run.curve[0].success_rate < 0.5 < run.curve[-1].success_rate
    assert result.policy.success_rate == 1 and result.policy.mean_error_deg < result.stock.mean_error_deg / 3
    same = outcome_of("eval", "track.safetensors", "--bench", "bench.toml", "--backend", "mock", "--episodes", 2)
    assert same == result.summary()
    for each in (found, found.bench, run, run.policy, run.curve, result):
        assert len(repr(each)) < 400, each
    assert "of 2 episodes" in repr(result)
    for each in (found, run, result):
        assert each.plot()._repr_png_().startswith(PNG)
    printed = capsys.readouterr()
    assert not printed.out and "Stage: train track" in printed.err and "TORQUE OFF" in printed.err


def test_every_flag_is_a_keyword_with_the_same_default():
    commands = typer.main.get_command(app).commands
    for name in ("train", "tune", "transfer", "identify", "fit", "replay", "evaluate", "run", "report"):
        keywords = inspect.signature(getattr(servo_rl, name)).parameters
        for flag in commands["eval" if name == "evaluate" else name].params:
            if flag.name not in ("as_json", "min_success") and not (flag.required or getattr(flag, "hidden", False)):
                assert keywords[flag.name].default == flag.default
                assert flag.opts[0].lstrip("-") == flag.name.rstrip("_").replace("_", "-")


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"steps": 0}, "out of range"),
        ({"steps": 2.5}, "whole number"),
        ({"seed": -1}, "out of range"),
        ({"seed": True}, "whole number"),
        ({"max_time": float("nan")}, "finite"),
        ({"max_time": -3}, "above zero"),
        ({"backend": "mujuco"}, "Did you mean 'mujoco'"),
        ({"algo": "td3"}, "ppo, sac"),
        ({"bench": 3}, "a Bench"),
        ({"set": {"gama": 0.5}}, "Did you mean 'gamma'"),
        ({"goal": 500}, "outside the range"),
        ({"task": dict}, "not a task"),
        ({"out": "a\0b"}, "NUL"),
    ],
    ids=str,
)
def test_a_bad_keyword_is_refused_before_a_folder_is_made(keywords, words):
    with pytest.raises(servo_rl.SetupError, match=words):
        servo_rl.train(**{"task": "reach"} | keywords)
    assert not Path("runs").exists()


def test_goals_are_numbers_and_a_goal_of_zero_counts():
    policy = linear_policy("reach", goal=1.12)
    moved = servo_rl.run(policy, backend="fast", goal=[20, np.float32(-15)], progress=False)
    angles, goals = moved.plot().axes[0].lines
    assert goals.get_ydata()[[0, -1]] == pytest.approx([20, -15]) and angles.get_ydata()[-1] == pytest.approx(
        -15, abs=2
    )
    result = servo_rl.evaluate(policy, goal=0, episodes=np.int64(3), progress=False)
    assert result.policy.episodes == 3 and not result.policy.trajectory.goal_rad.any()


def test_an_interrupted_training_keeps_its_policy_and_resumes():
    bench = replace(servo_rl.load_bench("bench.toml"), rate_hz=20.0)
    with pytest.raises(KeyboardInterrupt) as stop:
        servo_rl.train("settle", bench, progress=Interrupting(lambda event: isinstance(event, Score) and event.steps))
    so_far = stop.value.result
    assert so_far.stopped == "interrupted" and so_far.policy.task == "settle" and len(so_far.curve) == 2
    assert str(so_far.run) in stop.value.__notes__[0]
    with pytest.raises(servo_rl.SetupError, match="bench="):  # the file's own rate would be another bench
        servo_rl.train(resume=so_far.run)
    assert servo_rl.train(resume=so_far.run, bench=bench, steps=2000).policy.bench.rate_hz == 20


def test_an_interrupt_under_torque_turns_it_off():
    event_bus = Interrupting(lambda event: isinstance(event, State) and event.torque == "on")
    with pytest.raises(KeyboardInterrupt):
        servo_rl.transfer("track", "bench.toml", backend="mock", progress=event_bus)
    assert "on" in event_bus.torque and event_bus.torque[-1] == "off"


def test_an_interrupted_evaluation_has_no_result():
    event_bus = Interrupting(lambda event: isinstance(event, State))
    with pytest.raises(KeyboardInterrupt) as stop:
        servo_rl.evaluate(linear_policy("reach"), backend="mock", progress=event_bus)
    assert stop.value.result is None


def test_another_thread_can_stop_a_run():
    event_bus = servo_rl.EventBus()
    events = event_bus.subscribe()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(servo_rl.run, linear_policy("track"), backend="mock", seconds=1e6, progress=event_bus)
        while not (running.done() or any(isinstance(event, State) for event in list(events))):
            time.sleep(0.01)
        event_bus.stop()
    assert running.exception().cause == "stop key"


def test_calls_in_threads_repeat_and_leave_the_process_as_it_was():
    import torch

    def state():
        handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002
        pools = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
        return handlers, generators, pools, torch.get_num_threads(), sys.stdout, sys.stderr, np.geterr()

    def weights(_):
        return servo_rl.train("reach", steps=3000, seed=np.int64(4)).policy.network.layers[0][0]

    weights(None)  # loads every library
    with threadpool_limits(2):
        before, alone = state(), weights(None)
        with ThreadPoolExecutor() as pool:
            together = list(pool.map(weights, range(2)))
        assert state() == before
    assert all(np.array_equal(each, alone) for each in together)


def test_a_class_of_ones_own_needs_no_file():
    class Lazy(Reach):
        def reward(self):
            return super().reward() - np.abs(self.action).sum(axis=1)

    run = servo_rl.train(Lazy, steps=1e3, set={"n_envs": 16}, progress=False)
    assert run.policy.own_task.endswith(":Lazy")
    assert servo_rl.evaluate(run.policy, task=Lazy, episodes=4, progress=False).policy.own_reward
    search = servo_rl.tune(Lazy, trials=1, seeds=1, set={"max_steps": 1000}, progress=False)
    assert search.trials == len(search.curve) == 1 and search.plot()._repr_png_().startswith(PNG)


def test_transfer_checks_a_given_policy_and_keeps_a_bad_one_off_the_servo():
    policy, options = linear_policy("reach", goal=1.12), {"backend": "mock", "episodes": 4, "progress": False}
    good = servo_rl.transfer("reach", "bench.toml", from_=policy, **options)
    assert good.solved and not good.curve and good.report.is_file() and len(repr(good)) < 400
    assert np.array_equal(good.policy.network.layers[0][0], policy.network.layers[0][0])
    bad = servo_rl.transfer("reach", good.bench, from_=linear_policy("reach", goal=-1), **options)
    assert bad.stopped == "failed in simulation" and "mock" not in bad.evaluations


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, servo_rl; print(*sys.modules)"
    loaded = set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split())
    assert "servo_rl.api" in loaded
    assert not loaded & {"torch", "numba", "matplotlib", "mujoco", "pydantic", "typer", "rich", "servo_rl.policy"}


def test_every_public_name_exists_and_its_types_resolve():
    for name in servo_rl.__all__:
        if inspect.isfunction(function := getattr(servo_rl, name)):
            assert isinstance(typing.get_type_hints(function)["return"], type)


def test_a_misspelt_keyword_gets_a_hint():
    with pytest.raises(TypeError, match="Did you mean 'steps'"):
        servo_rl.train("reach", stpes=3)


@needs_any_baud
def test_ctrl_c_in_a_script_leaves_a_servo_on_a_port_off():
    linear_policy("track").save("policy.safetensors")
    script = """
import sys, servo_rl
try:
    servo_rl.run("policy.safetensors", "bench.toml", port=sys.argv[1])
except KeyboardInterrupt as stop:
    print(stop.result.stopped, servo_rl.run("policy.safetensors", "bench.toml", port=sys.argv[1], seconds=0.1).stopped)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        emulator_process("--bench", "bench.toml") as port,
        subprocess.Popen([sys.executable, "-c", script, port], **pipes) as process,
    ):
        assert any(line.startswith("TORQUE ON") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.stdout.read().split() == ["interrupted", "seconds"]
        assert "TORQUE OFF" in process.stderr.read().partition("servo-rl run")[0]

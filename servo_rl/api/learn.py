"""Functions that learn: `train`, `tune` and `transfer`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Union

import servo_rl
from servo_rl.api.flags import Flag, checked, path_of
from servo_rl.api.options import (
    SEED,
    TASK,
    Algo,
    BenchFile,
    Changes,
    ControlMode,
    DriverBackend,
    Goal,
    OutFolder,
    Port,
    Seed,
    Sensors,
    TaskName,
)
from servo_rl.api.watching import Progress, watched
from servo_rl.backend import BackendName
from servo_rl.errors import SetupError

SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


@checked
def train(
    task: Annotated[str | type["servo_rl.Task"] | None, TASK] = None,
    bench: BenchFile = None,
    *,
    algo: Algo = None,
    backend: Annotated[BackendName | None, Flag("By default fast.")] = None,
    control: ControlMode = None,
    goal: Annotated[Goal | None, Flag("Learn one still goal. For arm: DEG,DEG.", "DEG")] = None,
    set: Annotated[Changes, Flag("Change a setting. `servo-rl recipe` lists them.", "KEY=VALUE")] = None,
    settings: Annotated[Path | str | None, Flag("A settings file, from `tune` or `recipe`.")] = None,
    steps: Annotated[int | None, Flag("Stop after at most this many steps.", min=1, max=10**15)] = None,
    max_time: Annotated[str | float | None, Flag("Stop after this long: 90, 90s, 5m or 1h.", "T")] = None,
    from_: Annotated[Union[Path, str, "servo_rl.Policy", None], Flag("Start from this policy.", "POLICY")] = None,
    resume: Annotated[Path | str | None, Flag("Continue this run, in its own folder.", "DIR")] = None,
    out: OutFolder = None,
    port: Port = None,
    sensors: Sensors = None,
    seed: Annotated[int | None, SEED] = None,
    progress: Progress = True,
) -> "servo_rl.TrainResult":
    """Learn a task until it is solved and has stopped improving."""
    from servo_rl.workflows.goals import angles_deg
    from servo_rl.workflows.train import train
    from servo_rl.workflows.train_request import TrainRequest

    request = TrainRequest(
        task=task,
        algo=algo,
        backend=backend,
        control=control,
        bench=bench,
        port=port,
        sensors=sensors,
        goal_deg=None if goal is None else angles_deg(goal),
        assignments=_assignments(set),
        settings=path_of(settings),
        max_steps=steps,
        max_seconds=None if max_time is None else _seconds(max_time),
        start=from_,
        resume=path_of(resume),
        out=path_of(out),
        seed=seed,
    )
    with watched(progress) as event_bus:
        return train(request, event_bus)


@checked
def tune(
    task: TaskName,
    bench: BenchFile = None,
    *,
    algo: Algo = None,
    control: ControlMode = None,
    objective: Annotated[
        Literal["time", "steps"], Flag("What a solved policy should cost least of: computing time or steps.")
    ] = "time",
    trials: Annotated[int, Flag("The study's total, over all workers and runs.", min=1, max=100_000)] = 30,
    seeds: Annotated[int, Flag("Training runs for each candidate.", min=1, max=100)] = 3,
    workers: Annotated[int, Flag("Processes on this machine.", min=1, max=256)] = 1,
    storage: Annotated[
        str | None, Flag("A database that several machines share. By default a file by --out.", "URL")
    ] = None,
    set: Annotated[Changes, Flag("Hold a setting fixed during the search.", "KEY=VALUE")] = None,
    out: Annotated[Path | str | None, Flag("The settings file. By default runs/TASK-ALGO.toml.")] = None,
    seed: Seed = 0,
    progress: Progress = True,
) -> "servo_rl.TuneResult":
    """Search for settings in simulation, for `train --settings`. The same command again resumes the search."""
    from servo_rl.workflows.tune import TuneRequest, tune

    fixed = _assignments(set)
    request = TuneRequest(task, algo, control, bench, objective, trials, seeds, fixed, seed, storage, path_of(out))
    with watched(progress) as event_bus:
        return tune(request, workers, event_bus)


@checked
def transfer(
    task: TaskName,
    bench: BenchFile = None,
    *,
    backend: DriverBackend = "servo",
    control: ControlMode = None,
    algo: Algo = None,
    from_: Annotated[
        Union[Path, str, "servo_rl.Policy", None], Flag("Put this policy through the checks, and train none.", "POLICY")
    ] = None,
    episodes: Annotated[int | None, Flag("On the servo, for each controller.", min=1, max=1000)] = None,
    out: OutFolder = None,
    port: Port = None,
    sensors: Sensors = None,
    seed: Seed = 0,
    progress: Progress = True,
) -> "servo_rl.TransferResult":
    """Identify the servo, train on its twin, check in simulation, and evaluate on the servo."""
    from servo_rl.bench.builtin import choose_bench
    from servo_rl.env.backends import BackendFactory
    from servo_rl.policy.file import policy_of
    from servo_rl.tasks import find_task
    from servo_rl.ui.report import write_report
    from servo_rl.workflows.transfer import TransferRequest, transfer

    chosen = choose_bench(bench, find_task(task).builtin_bench, backend, port, sensors)
    policy = None if from_ is None else policy_of(from_)
    request = TransferRequest(task, chosen, control, algo, episodes, seed, path_of(out), policy)
    with watched(progress) as event_bus:
        result = transfer(request, BackendFactory(backend, event_bus))
        assert result.run
        with result.attached_to_errors():
            result.report = write_report([result.run])
    return result


def _assignments(changes: Changes) -> tuple[str, ...]:
    if isinstance(changes, Mapping):
        return tuple(f"{key}={value}" for key, value in changes.items())
    return (changes,) if isinstance(changes, str) else tuple(changes or ())


def _seconds(given: str | float) -> float:
    text = given if isinstance(given, str) else f"{given:f}"
    match = re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+) ?([a-z]*)", text.strip().lower())
    if not match or match[2] not in SECONDS_PER_UNIT or not float(match[1]):
        raise SetupError(f"--max-time takes a time above zero, such as 90, 90s, 5m or 1h, not {given!r}.")
    return float(match[1]) * SECONDS_PER_UNIT[match[2]]

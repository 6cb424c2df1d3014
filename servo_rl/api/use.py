"""Functions that use a policy: `evaluate` and `run`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import servo_rl
from servo_rl.api.flags import Flag, checked, path_of
from servo_rl.api.options import AnyBackend, BenchFile, Goal, OwnTask, PolicyFile, Port, Seed, Sensors
from servo_rl.api.watching import Progress, watched

MOST_EPISODES = 100_000
LONGEST_RUN_S = 1e7


@checked
def evaluate(
    policy: PolicyFile,
    bench: BenchFile = None,
    *,
    backend: AnyBackend = "fast",
    episodes: Annotated[int | None, Flag("For each controller.", min=1, max=MOST_EPISODES)] = None,
    goal: Annotated[Goal | None, Flag("One still goal instead of the task's own.", "DEG")] = None,
    goals: Annotated[
        Literal["smooth", "camera", "steps", "still"] | None, Flag("For `track`: the kind of goal. By default smooth.")
    ] = None,
    randomise: Annotated[bool, Flag("Vary the simulated servo, as training does.")] = False,
    video: Annotated[Path | str | None, Flag("Also save a GIF of simulated episodes.", "FILE.gif")] = None,
    task: OwnTask = None,
    port: Port = None,
    sensors: Sensors = None,
    seed: Seed = 0,
    progress: Progress = True,
) -> "servo_rl.EvalResult":
    """Set a policy beside the servo's own controller, with its own gains and with tuned ones, on the same targets."""
    from servo_rl.workflows.evaluate import evaluate_policy, set_up
    from servo_rl.workflows.goals import parse_goal

    setup = set_up(policy, backend, bench, port, task, sensors)
    goal_rad = None if goal is None else parse_goal(goal, setup.task)
    if video:  # first, so that a bad path is found before a servo moves
        from servo_rl.ui.video import save_video

        save_video(setup.policy, setup.bench, Path(video), type(setup.task), seed)
    with watched(progress) as event_bus:
        result = evaluate_policy(setup, event_bus, episodes, seed, randomise, goal_rad, goals)
    result.video = path_of(video)
    return result


@checked
def run(
    policy: PolicyFile,
    bench: BenchFile = None,
    *,
    backend: AnyBackend = "servo",
    goal: Annotated[
        list[str] | Goal | Sequence[Goal] | None,
        Flag("Repeat for several; A,B for two joints; - reads lines from stdin.", "DEG"),
    ] = None,
    point: Annotated[
        list[str] | Goal | Sequence[Goal] | None,
        Flag("For `arm`: where the tip goes, in metres in the base's frame. Repeat for several.", "X,Y,Z"),
    ] = None,
    seconds: Annotated[float | None, Flag("In all; goals share it.", min=0.01, max=LONGEST_RUN_S)] = None,
    out: Annotated[Path | str | None, Flag("Keep the events in a new run folder, for `watch`.")] = None,
    task: OwnTask = None,
    port: Port = None,
    sensors: Sensors = None,
    seed: Seed = 0,
    progress: Progress = True,
) -> "servo_rl.RunResult":
    """Use a policy: on the given goals, on goals from stdin, or on the task's own until you stop it."""
    from servo_rl.workflows.evaluate import set_up
    from servo_rl.workflows.goals import goal_texts
    from servo_rl.workflows.run import run

    setup = set_up(policy, backend, bench, port, task, sensors)
    texts = goal_texts(goal, setup.task.goal_size or setup.task.joints)
    with watched(progress) as event_bus:
        on_screen = event_bus is progress and sys.stdout.isatty()
        return run(setup, event_bus, texts, seconds, seed, path_of(out), on_screen, goal_texts(point, 3))

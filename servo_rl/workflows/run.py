"""`run`: use a policy."""

import math
import sys
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from servo_rl.backend import Array, Backend, Mask, Reading
from servo_rl.env.backends import closing, open_backend
from servo_rl.env.batch_env import BatchEnv
from servo_rl.errors import SetupError
from servo_rl.event_bus import EventBus
from servo_rl.events import Progress, Stage, Started
from servo_rl.tasks import Arm, Furuta, Task
from servo_rl.workflows.evaluate import Setup, caveats
from servo_rl.workflows.goals import Goals, ListedGoals, PointGoals, StreamedGoals
from servo_rl.workflows.result import Result
from servo_rl.workflows.run_folder import RunFolder, recording

if TYPE_CHECKING:
    from servo_rl.ui.charts import Chart

PLOTTED_STEPS = 10_000


@dataclass(kw_only=True)
class RunResult(Result):
    """What `run` returns. It stops as "seconds", "last goal" or "terminated".

    Attributes:
        steps: How many actions the policy took.
        seconds: On the backend's clock.
        angle_deg: The last angle, or a list of them for several joints.
        goal_deg: Likewise, the last goal.
        error_deg: Likewise, that goal minus that angle, the short way round on a joint that turns freely.
        tip_m: For `arm`, where the tip was last, by the encoders.
        goal_m: And where it should have been.
        task: What ran.
        recent_rad: The angles and the goals after each of the last steps.
    """

    steps: int = 0
    seconds: float = 0.0
    angle_deg: float | list[float] | None = None
    goal_deg: float | list[float] | None = None
    error_deg: float | list[float] | None = None
    tip_m: list[float] | None = None
    goal_m: list[float] | None = None
    task: Task = field(repr=False)
    recent_rad: deque[Array] = field(default_factory=partial(deque, maxlen=PLOTTED_STEPS), repr=False)

    def plot(self) -> "Chart":
        """Angle against goal, over the last few minutes at most."""
        from servo_rl.ui.charts import episodes

        if not self.recent_rad:
            raise SetupError("This run ended before its first step, so there is nothing to draw.")
        angle_deg, goal_deg = np.degrees(self.recent_rad).transpose(1, 2, 0, 3)
        step_s = None if self.task.open_loop else self.task.step_s
        return episodes(goal_deg, {"policy": angle_deg}, self.task.own_joints, step_s)

    @property
    def tip_error_mm(self) -> float | None:
        """By the encoders."""
        return 1000 * math.dist(self.tip_m, self.goal_m) if self.tip_m and self.goal_m else None

    def whereabouts(self) -> list[str]:
        ordinary = self.stopped in ("quit", "interrupted")  # as a live stream ends. After a fault, its cause comes last
        return [*(self.ending() if ordinary else []), *super().whereabouts()]

    def ending(self) -> list[str]:
        """Sentences that say where the rig last was, against its goal."""
        if self.angle_deg is None or self.goal_deg is None:
            return []
        angles, goals = (", ".join(f"{x:.1f}" for x in np.ravel(each)) for each in (self.angle_deg, self.goal_deg))
        off_deg = np.abs(self.error_deg or 0.0).max()
        if isinstance(self.task, Furuta):
            return [f"The arm ended at {angles} degrees, with the pendulum {off_deg:.1f} from upright."]
        if (task := self.task).passive_joints and not task.suits_position_loop:
            sensors = (task.bench.sensors[task.sensor_index(name)] for name in task.passive_joints)
            return [
                f"{each.name!r} ended at {each.words(task.passive(each.name).position.item())}." for each in sensors
            ]
        shafts = (
            "The shafts ended at {} degrees, up to" if np.ndim(self.angle_deg) else "The shaft ended at {} degrees,"
        )
        lines = [f"{shafts.format(angles)} {off_deg:.1f} from the goal of {goals}."]
        if self.tip_error_mm is not None:
            lines.append(f"By the encoders, the tip is {self.tip_error_mm:.1f} mm from its goal.")
        return lines

    def figures(self) -> dict[str, Any]:
        tip = {"tip_m": self.tip_m, "goal_m": self.goal_m, "tip_error_mm": self.tip_error_mm} if self.tip_m else {}
        ends = {"angle_deg": self.angle_deg, "goal_deg": self.goal_deg, "error_deg": self.error_deg}
        return {"steps": self.steps, "seconds": self.seconds} | ends | tip


def run(
    setup: Setup,
    event_bus: EventBus,
    goal_texts: list[str],
    seconds: float | None = None,
    seed: int = 0,
    out: Path | None = None,
    watched: bool = False,
    point_texts: Sequence[str] = (),
) -> RunResult:
    """`goal_texts` may be ["-"] for stdin. A simulator keeps to real time if it is `watched` or has no set end."""
    task = setup.task
    goals = _goals(setup, event_bus, goal_texts, point_texts, seconds)
    backend = open_backend(setup.backend, setup.bench.needing(task.passive_joints), task.control, event_bus)
    open_ended = isinstance(goals, StreamedGoals) or not (seconds or goal_texts or point_texts)
    if setup.backend != "servo" and (watched or open_ended):
        backend = _InRealTime(backend, setup.bench.period_s)
    started = Started("run", task.name, setup.backend)
    record = {"command": "run", "task": task.name, "backend": setup.backend, "seed": seed}
    folder = RunFolder.create(out, "run", **record) if out else None
    result = RunResult(task=task)
    with recording(folder, event_bus, started, result), closing(backend):
        for event in (*caveats(setup), Stage("run")):
            event_bus.emit(event)
        _follow(BatchEnv(task, backend, event_bus, seed=seed), setup, goals, seconds or math.inf, result)
    return result


def _goals(setup: Setup, event_bus: EventBus, texts: list[str], points: Sequence[str], seconds: float | None) -> Goals:
    task = setup.task
    if texts and points:
        raise SetupError("Give the goals with --goal or with --point, not with both.")
    if points:
        return PointGoals(task, event_bus, points, seconds / len(points) if seconds else task.episode_s)
    if texts == ["-"]:
        return StreamedGoals(task, event_bus, sys.stdin, task.episode_s)
    if "-" in texts:
        raise SetupError("--goal - reads every goal from stdin. Leave the other goals out.")
    if texts:
        return ListedGoals(task, event_bus, texts, seconds / len(texts) if seconds else task.episode_s)
    return Goals(task, event_bus)


def _follow(batch_env: BatchEnv, setup: Setup, goals: Goals, seconds: float, result: RunResult) -> None:
    task, event_bus = batch_env.task, batch_env.event_bus
    batch_env.reset(repose=False)
    start_s, elapsed_s, episode_over = batch_env.reading.time_s, 0.0, False
    pursued_rad, halted = None, False  # halted: the task has ended the episode, and the policy may not act
    while elapsed_s < seconds - 1e-6:
        goals.update(elapsed_s)
        if goals.finished:
            break
        # A task of whole moves takes a new goal as a new episode. The others are steered as they go.
        new_goal = goals.goal_rad is not pursued_rad and (task.open_loop or pursued_rad is None)
        if halted and goals.goal_rad is not None and goals.goal_rad is pursued_rad:
            event_bus.check()
            time.sleep(task.bench.period_s)
            elapsed_s += task.bench.period_s
            continue
        if new_goal or halted or (episode_over and goals.goal_rad is None and not (task.continuous or task.runs_on)):
            batch_env.reset(repose=False, goal_rad=goals.goal_rad)
            start_s = min(start_s, batch_env.reading.time_s - elapsed_s)  # a simulated clock stood still while halted
            episode_over = False
        pursued_rad = goals.goal_rad
        if episode_over and task.open_loop:
            batch_env.send(task.request(task.action))
        else:
            action = batch_env.act(setup.policy.network(batch_env.observation))
            if not task.open_loop:  # a line that came during this period is in time for the next command
                goals.refresh(elapsed_s)
                pursued_rad = goals.goal_rad
            _, _, terminated, truncated = batch_env.observe(action, goals.goal_rad)
            episode_over = bool(terminated[0] or truncated[0])
            result.steps += 1
            result.recent_rad.append(np.array([task.angle_rad, task.goal_rad]))
            if halted := bool(terminated[0]) and not task.open_loop:
                batch_env.backend.rest()
                goals.give_up()
        if int(batch_env.reading.time_s - start_s) > int(elapsed_s) and seconds < math.inf:
            event_bus.emit(Progress(elapsed_s / seconds))
        result.seconds = elapsed_s = batch_env.reading.time_s - start_s
        result.angle_deg, result.goal_deg, result.error_deg = (
            np.degrees(rad[0]).round(2).squeeze().tolist() for rad in (task.angle_rad, task.goal_rad, task.error_rad)
        )
        if isinstance(task, Arm):
            result.tip_m, result.goal_m = (each[0].round(5).tolist() for each in (task.tip_m, task.goal_m))
    result.stopped = "seconds" if not goals.finished else "terminated" if halted else "last goal"


class _InRealTime:
    """A simulated backend, slowed to the pace of a real one."""

    def __init__(self, backend: Backend, period_s: float) -> None:
        self._backend, self._period_s, self._due_s = backend, period_s, 0.0
        self.profile_speed_rad_s = backend.profile_speed_rad_s

    def reset(self, pose_rad: Array | None = None, which: Mask | None = None) -> Reading:
        return self._backend.reset(pose_rad, which)

    def step(self, request: Array) -> Reading:
        self._due_s = max(self._due_s, time.monotonic() - self._period_s) + self._period_s
        reading = self._backend.step(request)
        time.sleep(max(self._due_s - time.monotonic(), 0.0))
        return reading

    def rest(self) -> None:
        self._backend.rest()

    def close(self) -> None:
        self._backend.close()

    def abort(self) -> None:
        self._backend.abort()

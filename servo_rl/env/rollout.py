"""The one rollout: a controller plays an episode on every rig, which leaves a trajectory and a score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from servo_rl.backend import Array, Mask, PassiveReading, Reading
from servo_rl.env.batch_env import BatchEnv
from servo_rl.safety.wear import REVERSAL_RAD, Hysteresis
from servo_rl.tasks import Task
from servo_rl.tasks.base import Observation

Actor = Callable[[Observation], ArrayLike]  # [rigs, observation] to [rigs, joints]
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Trajectory:
    """Episodes side by side, as arrays of [steps + 1, episodes, n] whose row 0 is the reset.

    It holds no observation and no reward, so that it can be replayed with other goals.
    """

    angle_rad: Array
    speed_rad_s: Array
    effort: Array
    goal_rad: Array
    action: Array  # the one that led to this row
    request: Array  # what that action asked of the shield
    passive: Array  # the sensors' positions, then their speeds, then their ages. Empty for a task that reads none
    lengths: Integers  # [episodes]: the steps that each really took. Later rows are padding

    @property
    def columns(self) -> dict[str, Array]:
        """Every array over steps, by name."""
        return {name: array for name, array in vars(self).items() if name != "lengths"}

    def reading(self, row: int) -> Reading:
        """What the servos reported at that row."""
        passive = PassiveReading(*np.split(self.passive[row], 3, axis=1)) if self.passive.size else None
        return Reading(0.0, self.angle_rad[row], self.speed_rad_s[row], effort=self.effort[row], passive=passive)

    def select(self, episodes: Integers | slice) -> "Trajectory":
        """Only these episodes, in this order."""
        columns = {name: array[:, episodes] for name, array in self.columns.items()}
        return Trajectory(**columns, lengths=self.lengths[episodes])

    def trimmed(self) -> "Trajectory":
        """Without the rows after its longest episode."""
        columns = {name: array[: self.lengths.max() + 1] for name, array in self.columns.items()}
        return Trajectory(**columns, lengths=self.lengths)

    @classmethod
    def joined(cls, parts: Sequence["Trajectory"]) -> "Trajectory":
        """All the episodes of `parts`. A shorter one repeats its last row."""
        rows = np.arange(max(len(part.action) for part in parts))
        columns = {
            name: np.concatenate([getattr(part, name).take(rows, axis=0, mode="clip") for part in parts], axis=1)
            for name in parts[0].columns
        }
        return cls(**columns, lengths=np.concatenate([part.lengths for part in parts]))


class EpisodeScore(NamedTuple):
    """How episodes went. The last axis of each array is the episode."""

    misses: Array  # [judged steps, episodes]: the task's own `miss`
    error_rad: Array  # mean over judged steps and joints
    judged_reward: Array  # mean over judged steps
    returns: Array  # sum over the steps that were taken
    travel_rad: Array
    goal_travel_rad: Array
    reversals: Array
    interventions: Array  # control periods in which the shield changed the request
    jitter: Array  # RMS change of action between steps


class Rollout(NamedTuple):
    """What `rollout` returns."""

    trajectory: Trajectory
    score: EpisodeScore
    readings: Sequence[Reading] = ()  # one for each control period, from the reset on and without a break
    step_readings: Sequence[int] = ()  # which of those is the reset's, and which ends each step
    complete: bool = True  # if not, a pause or `proceed` cut it short, and the score means nothing


def rollout(
    batch_env: BatchEnv,
    actor: Actor | None,
    *,
    repose: bool = True,
    goal_rad: Array | None = None,
    proceed: Callable[[], bool] = lambda: True,
) -> Rollout:
    """Play one episode on each rig, as far as it is judged, and let the rigs rest.

    An episode that the task terminates is judged as if the shaft stayed as it was last read, while its goal went on.

    Args:
        batch_env: The task on its backend.
        actor: The policy, or None for the stock controller.
        repose: Whether simulated rigs start from a new pose.
        goal_rad: A still goal in place of the task's own.
        proceed: Asked before each step that moves the rigs.
    """
    task = batch_env.task
    batch_env.recording = readings = list[Reading]()
    batch_env.reset(repose=repose, goal_rad=goal_rad)
    rows, rewards, misses, errors_rad = [_row(task, batch_env.reading, np.zeros_like(task.angle_rad))], [], [], []
    running, complete, last = np.ones(task.rigs, bool), True, batch_env.reading
    lengths, step_readings = np.zeros(task.rigs, np.int64), [0]
    for step in range(1, task.judged_steps.stop):
        if complete and running.any() and (complete := proceed()):
            reward = control_step(batch_env, actor)
            complete = not batch_env.paused_since_reset
        if moving := complete and running.any():
            step_readings.append(len(readings) - 1)
            lengths[running] = step
            if running.all():
                last = batch_env.reading
            else:  # simulated rigs step together, so those that have ended are put back
                last = _newest(batch_env.reading, last, running)
                task.sense(last)
            running &= ~np.asarray(task.terminated(), bool)
        else:
            task.advance(task.action, last)
            reward = task.reward()
        rows.append(_row(task, last, batch_env.request if moving else rows[-1][-2]))
        rewards.append(np.array(reward, float))
        if step in task.judged_steps:
            misses.append(task.miss())
            errors_rad.append(np.abs(task.error_rad))
    batch_env.recording = None
    batch_env.backend.rest()
    angle_rad, speed_rad_s, effort, goals_rad, action, request, passive = map(np.array, zip(*rows, strict=True))
    taken = np.arange(len(rewards))[:, None] < lengths
    squared_jumps = np.square(np.diff(action, axis=0)).mean(axis=2) * taken
    travel_rad, reversals, interventions = _wear(task, readings, np.take(step_readings, lengths))
    score = EpisodeScore(
        misses=np.array(misses),
        error_rad=np.mean(errors_rad, axis=(0, 2)),
        judged_reward=np.mean(rewards[-len(misses) :], axis=0),
        returns=np.where(taken, rewards, 0.0).sum(axis=0),
        travel_rad=travel_rad,
        goal_travel_rad=np.abs(np.diff(goals_rad, axis=0)).sum(axis=(0, 2)),
        reversals=reversals,
        interventions=interventions,
        jitter=np.sqrt(squared_jumps[1:].sum(axis=0) / np.maximum(lengths - 1, 1)),
    )
    trajectory = Trajectory(angle_rad, speed_rad_s, effort, goals_rad, action, request, passive, lengths)
    return Rollout(trajectory, score, readings[: step_readings[-1] + 1], step_readings, complete)


def control_step(batch_env: BatchEnv, actor: Actor | None) -> Array:
    """One step of a policy, or with no actor of the stock controller. Returns the reward."""
    task = batch_env.task
    if actor:
        return batch_env.step(actor(batch_env.observation))[1]
    # Not through an action, so that it holds whatever a user's task makes of those.
    batch_env.send(task.given_goal_rad)
    task.advance(task.action_for(task.given_goal_rad), batch_env.reading)
    return task.reward()


def stock_task(task: Task) -> Task:
    """The same task and goals under the servo's own position loop."""
    position_task: type[Task] = type(type(task).__name__, (type(task),), {"controls": ("position",)})
    stock = position_task(task.bench, "position", task.rigs)
    stock.goal_kind = task.goal_kind
    return stock


def reversals_along(path_rad: Array) -> Array:
    """How often each angle of [steps, ...] turns back by more than the gears' play."""
    hysteresis = Hysteresis(REVERSAL_RAD, path_rad[0], REVERSAL_RAD / 2)  # a shaft starts in the middle of its play
    return np.asarray(np.sum([hysteresis.follow(angle_rad)[1] for angle_rad in path_rad], axis=0, dtype=float))


def _row(task: Task, reading: Reading, request: Array) -> tuple[Array, ...]:
    assert reading.effort is not None
    effort, passive = task.own(reading.effort), np.concatenate(task.passive_reading, axis=1)
    return task.angle_rad, task.speed_rad_s, effort, task.goal_rad.copy(), task.action, request, passive


def _newest(reading: Reading, earlier: Reading, running: Mask) -> Reading:
    names = (name for name in ("angle_rad", "speed_rad_s", "effort", "winding_a") if vars(reading)[name] is not None)
    kept: dict[str, Any] = {
        name: np.where(running[:, None], vars(reading)[name], vars(earlier)[name]) for name in names
    }
    if reading.passive and earlier.passive:
        kept["passive"] = PassiveReading(*np.where(running[:, None], reading.passive, earlier.passive))
    return replace(reading, **kept)


def _wear(task: Task, readings: list[Reading], last_reading: Integers) -> tuple[Array, Array, Array]:
    """Each rig's travel, reversals and shield interventions, up to its own last reading."""
    numbers = np.arange(len(readings))[:, None]
    path_rad = np.array([reading.angle_rad for reading in readings])
    path_rad = np.take_along_axis(path_rad, np.minimum(numbers, last_reading)[..., None], axis=0)
    unlimited = np.zeros(path_rad.shape[1:], bool)
    limited = np.array([reading.command.limited if reading.command else unlimited for reading in readings])
    return (
        np.abs(np.diff(path_rad, axis=0)).sum(axis=(0, 2)),
        reversals_along(path_rad).sum(axis=1),
        (task.own(limited).any(axis=2) & (numbers <= last_reading))[1:].sum(axis=0).astype(float),
    )

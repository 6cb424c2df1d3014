"""Recorded episodes, replayed as if their goals had been others.

What a servo does with a request does not depend on why it was asked, so one episode serves every goal.
The replay goes through the task's own code, which makes it hold for a user's observations and reward too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.env.rollout import Integers, Trajectory
from servo_rl.learning.sharing import Sharing
from servo_rl.tasks import Task
from servo_rl.tasks.base import Observation

OWN_GOAL_SHARE, FRESH_GOAL_SHARE = 0.2, 0.3  # the other goals lie near where the shaft went
NEAREST_PULL, FURTHEST_PULL = 0.01, 0.5  # how far such a goal is drawn towards a fresh one
ANY_START_SHARE = 0.03  # so that a place reached from one side only says something about the other


class Transitions(NamedTuple):
    """Single steps to learn from. The first axis of each array is the step."""

    observation: Observation
    action: Array
    next_observation: Observation
    terminated: Mask
    reward: Array

    def only(self, chosen: Mask | Integers) -> "Transitions":
        return Transitions._make(column[chosen] for column in self)


class Hindsight:
    """Each `relabel` makes about `transitions` of them for a task `like` this, however many episodes there are.

    Args:
        like: The task that is being learned.
        transitions: About how many each call makes.
        rng: Draws the other goals.
        sharing: Makes a transition of each joint's step, if it has a copy for each.
    """

    def __init__(self, like: Task, transitions: int, rng: np.random.Generator, sharing: Sharing | None = None) -> None:
        self._sharing = sharing or Sharing()
        rigs = -(-transitions // (like.judged_steps.stop - 1))
        self._task, self._goal_source = (like.spawn(rigs) for _ in range(2))
        self._goal_source.training = True
        self._rng = rng
        self._every_rig = np.ones(rigs, bool)
        self._goals_vary = bool(np.ptp(like.draw_goal(rng, 2), axis=0).any())

    def relabel(self, episodes: Sequence[Trajectory]) -> Transitions:
        task, sharing, rows = self._task, self._sharing, self._task.rigs * self._sharing.copies
        distinct, places = np.unique(self._rng.integers(len(episodes), size=task.rigs), return_inverse=True)
        batch = Trajectory.joined([episodes[index] for index in distinct]).select(places)
        if task.open_loop:
            batch.angle_rad[0] = self._other_starts(batch)
        goal_rad: Array | list[None] = [None] * len(batch.action)  # a task draws afresh its goals that are not angles
        if task.goal_size is None:
            goal_rad = self._other_goals(batch) if self._goals_vary else batch.goal_rad
        task.begin(self._every_rig, batch.reading(0), self._rng, goal_rad[0])
        observation, running, steps, usable = sharing.observations(task.observe()), self._every_rig, [], []
        for step in range(1, len(batch.action)):
            action, possible = self._action_behind(batch.request[step], batch.action[step])
            task.advance(action, batch.reading(step), goal_rad[step])
            reached, terminated, reward = sharing.observations(task.observe()), task.terminated(), task.reward()
            outcome = reached, sharing.each(terminated), sharing.rewards(task, reward)
            steps.append(Transitions(observation, action.reshape(rows, -1), *outcome))
            unrecorded = np.isnan(batch.effort[step]).any(axis=1) & np.isnan(reward)
            recorded = sharing.each(running & ~unrecorded & (step <= batch.lengths))
            usable.append(recorded & possible.reshape(rows, -1).all(axis=1))
            observation, running = reached, running & ~terminated
        return Transitions._make(map(np.concatenate, zip(*steps, strict=True))).only(np.concatenate(usable))

    def _action_behind(self, request: Array, recorded: Array) -> tuple[Array, Mask]:
        """The action that makes this request under the new goal, and for each joint whether there is one."""
        task = self._task
        same = np.isclose(task.request(recorded), request)
        if task.action_size != task.joints:
            same = np.asarray(same.all(axis=1, keepdims=True))
        action = np.where(same, recorded, task.action_for(request).clip(-1, 1))
        return action, np.isclose(task.request(action), request)

    def _other_goals(self, batch: Trajectory) -> Array:
        rng, task = self._rng, self._task
        own_rad, fresh_rad = batch.goal_rad, self._fresh_goals(batch)
        passed = (rng.integers(1, batch.lengths + 1), np.arange(task.rigs))
        pull = NEAREST_PULL * (FURTHEST_PULL / NEAREST_PULL) ** rng.random((task.rigs, 1))
        near_rad = own_rad + (batch.angle_rad - own_rad)[passed] + pull * (fresh_rad - own_rad)
        near_rad = near_rad.clip(task.centre_rad - task.half_range_rad, task.centre_rad + task.half_range_rad)
        kind = rng.random((task.rigs, 1))
        return np.where(kind < OWN_GOAL_SHARE, own_rad, np.where(kind > 1 - FRESH_GOAL_SHARE, fresh_rad, near_rad))

    def _fresh_goals(self, batch: Trajectory) -> Array:
        source = self._goal_source
        source.begin(self._every_rig, batch.reading(0), self._rng)
        goals_rad = [source.goal_rad.copy()]
        for step in range(1, len(batch.action)):
            source.advance(batch.action[step], batch.reading(step))
            goals_rad.append(source.goal_rad.copy())
        return np.array(goals_rad)

    def _other_starts(self, batch: Trajectory) -> Array:
        """Where a move that is waited out ends hardly depends on where it began, except on which side."""
        task, (start_rad, end_rad) = self._task, batch.angle_rad[:2]
        edge_rad = task.centre_rad + np.where(start_rad > end_rad, 1, -1) * task.half_range_rad
        same_side_rad = end_rad + (edge_rad - end_rad) * self._rng.random(start_rad.shape)
        anywhere_rad = task.centre_rad + task.half_range_rad * self._rng.uniform(-1, 1, start_rad.shape)
        from_anywhere: Mask = self._rng.random(start_rad.shape) < ANY_START_SHARE
        return np.asarray(np.where(from_anywhere, anywhere_rad, same_side_rad))

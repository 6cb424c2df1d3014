"""The one loop in which a task meets a backend."""

from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from servo_rl.backend import Array, Backend, Mask, Reading
from servo_rl.env.motion import MotionReporter
from servo_rl.errors import SetupError
from servo_rl.event_bus import EventBus
from servo_rl.safety.holding import Holder
from servo_rl.tasks.base import Observation, Task

# One for as long as a backend lasts: if each episode held the joints where it found them, their sag would add up.
_HOLDERS: WeakKeyDictionary[Backend, Holder] = WeakKeyDictionary()


class BatchEnv:
    """Runs `task` on every rig of `backend`. Set `recording` to a list to have every reading appended to it.

    Args:
        task: It must have as many rigs as the backend.
        backend: An open backend, which the caller closes.
        event_bus: Gets motion events, and may pause or stop the run.
        seed: Fixes start poses and goals.
        training: Whether the task may start rigs where only training does.
    """

    def __init__(
        self,
        task: Task,
        backend: Backend,
        event_bus: EventBus | None = None,
        *,
        seed: int | None = None,
        training: bool = False,
    ) -> None:
        self.task, self.backend, self.event_bus, self.training = task, backend, event_bus or EventBus(), training
        self.rng = np.random.default_rng(seed)
        self.recording: list[Reading] | None = None
        self.paused_since_reset = False  # the episode has a gap in time, so its transitions must not be learned from
        self.reading: Reading
        self.observation: Observation
        self._holder = _HOLDERS.setdefault(backend, Holder(task.bench, task.control, task.moved))
        self._motion = MotionReporter(task.bench, self.event_bus)

    def reset(
        self, which: Mask | None = None, *, repose: bool = True, goal_rad: Array | None = None, goal_m: object = None
    ) -> Observation:
        """Start episodes on the rigs in `which`, or on all. A real servo is never re-posed.

        `goal_m` is a point for the tip of a lone rig, which becomes the pose nearest to the one that it starts in.
        """
        self.event_bus.check()
        task = self.task
        which = np.ones(task.rigs, bool) if which is None else which
        # Drawn even if unused, so that a seed gives the same goals on every backend.
        starts = task.draw_start(self.rng, int(which.sum()), self.training)
        pose_rad = np.zeros((task.rigs, starts.shape[1]))
        pose_rad[which] = starts
        self.reading = self.backend.reset(pose_rad if repose else None, which)
        if repose:
            self._holder.reset(self.reading.angle_rad, which)
        else:
            task.prepare_rig(self)
        if self.recording is not None:
            self.recording[:] = [self.reading]
        self.paused_since_reset = False
        if goal_m is not None:
            task.sense(self.reading)
            goal_rad = task.goal_from_point(goal_m)
        task.begin(which, self.reading, self.rng, goal_rad)
        self.observation = task.observe()
        return self.observation

    def step(self, action: ArrayLike, goal_rad: Array | None = None) -> tuple[Observation, Array, Mask, Mask]:
        """Observation, reward, terminated and truncated. Finished rigs wait for their `reset`."""
        return self.observe(self.act(action), goal_rad)

    def act(self, action: ArrayLike) -> Array:
        """The first half of a step, which takes its time. Returns the action as it was taken."""
        action = self._checked(action)
        self.send(self.task.request(action))
        return action

    def observe(self, action: Array, goal_rad: Array | None = None) -> tuple[Observation, Array, Mask, Mask]:
        """The second half, with the goal as it is by now."""
        task = self.task
        task.advance(action, self.reading, goal_rad)
        self.observation, terminated = task.observe(), task.terminated()
        return self.observation, task.reward(), terminated, (task.steps >= task.episode_steps) & ~terminated

    def send(self, request: Array) -> None:
        """Give the backend one of the task's steps: a control period, or a whole move."""
        self.request = request
        self.task.play_step(self, request)

    def _checked(self, action: ArrayLike) -> Array:
        try:
            values = np.asarray(action, np.float64).reshape(self.task.rigs, self.task.action_size)
        except (TypeError, ValueError):
            raise SetupError(f"An action is {self.task.action_size} number(s) in [-1, 1], not {action!r}.") from None
        # Infinity must reach the shield as what it is, not as a full-scale command.
        return np.where(np.isfinite(values), np.minimum(np.maximum(values, -1.0), 1.0), np.nan)

    def tick(self, request: Array) -> Reading:
        """Hold `request` for one control period."""
        if self.event_bus.paused.is_set():
            self.backend.rest()
            self.paused_since_reset = True
        self.event_bus.check()
        self.reading = self.backend.step(self._holder.request(request, self.reading))
        if self.recording is not None:
            self.recording.append(self.reading)
        goal_rad = self.task.whole_pose(self.task.goal_rad)
        self._motion.report(self.reading, goal_rad, simulated=self.reading.supply_v is None)
        return self.reading

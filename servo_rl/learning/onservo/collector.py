"""Episodes on the one connection to the servo. Every step is counted against the cap, and every episode is kept."""

from contextlib import ExitStack

import numpy as np

from servo_rl.backend import Array, Backend
from servo_rl.bench import Bench
from servo_rl.env.backends import BackendFactory, closing
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.rollout import Actor, Rollout, rollout, stock_task
from servo_rl.learning.onservo.store import EpisodeStore
from servo_rl.learning.run_state import TrainingLimits
from servo_rl.recording import logs_from
from servo_rl.servos.control import Control
from servo_rl.tasks import Task


class RolloutCollector(ExitStack):
    """A context manager: the servo is armed for the first episode, and torque is off on the way out.

    Args:
        task: It has one rig, and scales observations by its own bench.
        bench: The rig, whose limits the shield holds.
        connect: Opens the servo.
        store: Keeps the episodes, and the count of steps.
        limits: Of the whole run.
    """

    def __init__(
        self, task: Task, bench: Bench, connect: BackendFactory, store: EpisodeStore, limits: TrainingLimits
    ) -> None:
        super().__init__()
        self.task, self.bench, self.event_bus, self.limits = task, bench, connect.event_bus, limits
        self.episode_steps = task.judged_steps[-1]
        self.armed_in: Control | None = None
        self.ended_early = False  # the last episode did, so the shaft is not where a whole one leaves it
        self._connect, self._store, self._state = connect, store, store.state
        self._backend: Backend

    @property
    def steps_left(self) -> int:
        """None are left once the time is up."""
        return 0 if self.limits.reached(self._state.steps) else self.limits.steps - self._state.steps

    def disarm(self) -> None:
        """Lower the load and turn torque off. The next episode arms the servo again."""
        self.armed_in = None
        self.close()

    def collect(self, actor: Actor | None, rng: np.random.Generator, goal_rad: Array | None = None) -> Rollout | None:
        """One episode, after which the servo rests. No actor means the stock controller.

        Returns None if the cap or a pause cut it short.
        """
        task = self.task if actor else stock_task(self.task)
        batch_env = BatchEnv(task, self._armed(task.control), self.event_bus)
        batch_env.rng = rng
        played = rollout(batch_env, actor, repose=False, goal_rad=goal_rad, proceed=self._count_step)
        steps = int(played.trajectory.lengths[0])
        if steps:
            speed_rad_s, emulated = batch_env.backend.profile_speed_rad_s, self._connect.name != "servo"
            logs = logs_from(played.readings, self.bench, task.control, speed_rad_s, emulated)
            self._store.add(logs, played if actor else None)
        self.ended_early = steps < self.episode_steps
        return played if played.complete else None

    def _count_step(self) -> bool:
        allowed = self.steps_left > 0
        self._state.steps += allowed
        return allowed

    def _armed(self, control: Control) -> Backend:
        if control != self.armed_in:
            self.disarm()
            self._backend = self.enter_context(
                closing(self._connect(self.bench.needing(self.task.passive_joints), control))
            )
            self.armed_in = control
        return self._backend

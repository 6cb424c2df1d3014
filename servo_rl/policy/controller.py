"""A policy and its shield inside the user's own loop."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from servo_rl.backend import Array, PassiveReading, Reading
from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.safety.holding import Holder
from servo_rl.safety.shield import Shield
from servo_rl.servos.control import MODES
from servo_rl.tasks.base import Observation, Task


class Controller:
    """Call it `rate_hz` times a second. It remembers earlier calls, so `reset` it after a break.

    Before you send a command, set the servo's PWM cap to `effort_cap`, and in position control its profile speed to
    `profile_speed_deg_s`. Only current control changes the cap from call to call.

    Args:
        task: It has one rig, and the policy's scales.
        actor: From observations to actions.
        bench: The shield holds its limits.
    """

    def __init__(self, task: Task, actor: Callable[[Observation], ArrayLike], bench: Bench) -> None:
        self._task, self._actor = task, actor
        self._shield = Shield(bench, task.control)
        if self._shield.warnings:  # here the user sets the gains, so the shield cannot overrule them
            raise SetupError(" ".join(self._shield.warnings))
        self.control = task.control
        self.rate_hz = task.bench.rate_hz
        self.profile_speed_deg_s = _plain(np.degrees(self._shield.profile_speed_rad_s))
        self.effort_cap = _plain(bench.max_effort)
        self.reset()

    def reset(self) -> None:
        """Forget earlier calls."""
        self._calls = 0
        self._holder = Holder(self._task.bench, self.control, self._task.moved)
        self._goal: Array | None = None
        self._sensed: PassiveReading | None = None

    def __call__(
        self,
        angle_deg: ArrayLike,
        speed_deg_s: ArrayLike,
        goal_deg: ArrayLike | None = None,
        *,
        effort: ArrayLike | None = None,
        passive: ArrayLike | None = None,
    ) -> float | Array:
        """The limited command: degrees, a duty in [-1, 1] or amperes, by control mode. A float for one joint.

        Args:
            angle_deg: For each servo, the held ones too. So is the command.
            speed_deg_s: The change of angle since the last call, times `rate_hz`.
            goal_deg: For each joint that is not held, unless the task takes no goal, or one in units of its own.
            effort: The servo's present duty, from -1 to 1. Only a task of your own that observes it needs it.
            passive: Each sensor's newest reading, in degrees from its joint's zero or in metres, if the task reads any.
        """
        task = self._task
        angle_rad, speed_rad_s = np.radians(self._row(angle_deg)), np.radians(self._row(speed_deg_s))
        duty = None if effort is None else self._row(effort)
        reading = Reading(self._calls / self.rate_hz, angle_rad, speed_rad_s, effort=duty, passive=self._sense(passive))
        goalless = task.goal_size == 0 or task.builtin_name == "swingup" or (task.continuous and goal_deg is None)
        goal = None if goalless else task.goal_from_degrees(goal_deg)
        if self._calls == 0:
            self._shield.reset(reading.angle_rad)
        # A move is chosen once for each goal, and waited out.
        if self._calls == 0 or (task.open_loop and np.any(self._goal != goal)):
            task.begin(np.ones(1, bool), reading, np.random.default_rng(0), goal)
            self._decide()
        elif not task.open_loop:
            task.advance(self._action, reading, goal)
            self._decide()
        self._goal = goal
        self._calls += 1
        command = self._shield.limit(self._holder.request(task.request(self._action), reading), reading)
        self.effort_cap = _plain(command.effort_cap[0])
        return _plain(np.degrees(command.setpoint[0]) if MODES[self.control].sets_angle else command.setpoint[0])

    def _sense(self, passive: ArrayLike | None) -> PassiveReading | None:
        """A hinge's angle may wrap. A number that repeats counts as new only once its sensor's period is over."""
        task, before = self._task, self._sensed
        if not task.passive_joints:
            return None
        sensors, values = task.bench.sensors, np.asarray(passive, np.float64).reshape(1, -1)
        if values.size != len(sensors) or not np.isfinite(values).all():
            names = ", ".join(repr(sensor.name) for sensor in sensors)
            raise SetupError(f"Pass passive= with a finite number for each of {names}, not {passive!r}.")
        position = values * [sensor.rad_per_unit for sensor in sensors]
        if before is None:
            self._sensed = PassiveReading.still(position)
            return self._sensed
        turns = np.rint((position - before.position) / math.tau) * [not sensor.slides for sensor in sensors]
        position -= math.tau * turns
        overdue = (before.age_s + task.step_s) * [sensor.known.rate_hz for sensor in sensors] >= 1
        self._sensed = before.followed_by(position, overdue | ~np.isclose(position, before.position), task.step_s)
        return self._sensed

    def _decide(self) -> None:
        self._action = np.asarray(self._actor(self._task.observe()), np.float64)

    def _row(self, per_joint: ArrayLike) -> Array:
        values = np.asarray(per_joint, np.float64)
        if values.size != (servos := len(self._task.bench.joints)) or not np.isfinite(values).all():
            raise SetupError(f"Expected {servos} finite number(s), one for each joint, not {per_joint!r}.")
        return values.reshape(1, -1)


def _plain(per_joint: Array) -> float | Array:
    return float(per_joint[0]) if len(per_joint) == 1 else per_joint.copy()

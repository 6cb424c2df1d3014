"""`is_success` for episodes that a learner plays step by step, each rig at its own point."""

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.safety.response import Response, response_of
from servo_rl.tasks import Task


class SuccessJudge:
    """Keeps what the task's own test of success needs, and applies it as `env.rollout` and `evaluate` would."""

    def __init__(self, task: Task) -> None:
        steps = task.judged_steps
        self._first, self._last, self._rigs = steps.start, steps[-1], np.arange(task.rigs)
        # Each has a spare row, for the steps that are not kept.
        self._misses = np.zeros((len(steps) + 1, task.rigs))
        self._response = response_of(task.bench) if task.judged_against_stock else None
        self._paths_rad = np.zeros((self._last + 2 if self._response else 0, 3, task.rigs, task.joints))

    def record(self, task: Task) -> None:
        """Call it after each reset and each step."""
        steps = task.steps
        if steps.max() >= self._first:
            judged = (steps >= self._first) & (steps <= self._last)
            self._misses[np.where(judged, steps - self._first, -1), self._rigs] = task.miss()
        if self._response:
            rows = np.minimum(steps, self._last + 1)
            for column, values in enumerate((task.goal_rad, task.given_goal_rad, task.angle_rad)):
                self._paths_rad[rows, column, self._rigs] = values

    def succeeded(self, task: Task, which: Mask) -> Mask:
        """For the rigs in `which`, whose episodes have just ended. One that ended early counts as if it had stayed."""
        rows, steps = np.arange(self._last + 1)[:, None], task.steps[which]
        misses = np.where(rows[self._first :] <= steps, self._misses[:-1, which], task.miss()[which])
        if self._response is None:
            return task.succeeded(misses, None)
        goal_rad, given_rad, angle_rad = np.moveaxis(
            self._paths_rad[np.minimum(rows, steps), :, self._rigs[which]], 2, 0
        )
        stock_rad = _stock_path_rad(task, self._response, given_rad, angle_rad[0])
        return task.succeeded(misses, np.abs(goal_rad - stock_rad).max(axis=2)[self._first :])


def _stock_path_rad(task: Task, response: Response, goal_rad: Array, start_rad: Array) -> Array:
    """[steps, rigs, joints]: how the servo's own position loop would follow these goals, by the bench's model of it.

    A servo cannot play them twice within one episode, and running a policy must not load a simulator.
    """
    own, step_s = task.own, task.bench.period_s
    delay_steps = np.clip([joint.actuator.delay_s / step_s for joint in task.own_joints], 0, None)
    sent_rad = goal_rad - delay_steps * np.diff(goal_rad, axis=0, prepend=goal_rad[:1])
    holding = response.holding_duty(task.whole_pose(goal_rad, task.bench.resting_rad))
    holding, friction = own(holding), own(response.friction_under(holding))
    stiffness, integral_gain = own(response.stiffness_per_rad), own(response.integral_per_rad_s) * step_s
    inertia = own(response.lag_s / response.free_speed_rad_s) / step_s
    resistance = inertia + 1 / own(response.free_speed_rad_s) + stiffness * step_s / 2
    path_rad, speed_rad_s, integral = [start_rad], np.zeros_like(start_rad), np.zeros_like(start_rad)
    for step in range(len(goal_rad) - 1):
        error_rad = sent_rad[step] - path_rad[-1]
        integral = integral + integral_gain * (error_rad - speed_rad_s * step_s / 2)
        duty = stiffness * error_rad + integral + inertia * speed_rad_s - holding[step]
        speed_rad_s = (duty - np.minimum(np.maximum(duty, -friction[step]), friction[step])) / resistance
        path_rad.append(path_rad[-1] + speed_rad_s * step_s)
    return np.array(path_rad)

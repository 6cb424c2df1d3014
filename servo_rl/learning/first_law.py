"""The laws from which learning begins, where a learner that starts from nothing is slow."""

import numpy as np

from servo_rl.learning.sharing import Sharing
from servo_rl.policy import Network
from servo_rl.servos.control import MODES
from servo_rl.tasks import Furuta, Task
from servo_rl.tasks.ability import ability_of
from servo_rl.tasks.furuta_law import EnergyAndLqr
from servo_rl.tasks.scaling import overrides_of

# Of the action, for each scaled input. Half of a torque's input cancels that torque.
WEIGHTS = {
    "holding_torque": 0.5,
    "breakaway_torque": 0.25,
    "stuck_torque": 0.2,
    "near_error": 0.05,
    "lasting_error": 0.025,
    "fine_speed": -0.005,
}


def first_law(task: Task, sharing: Sharing) -> Network | None:
    """For one row of an arm's `sharing`: a linear law that makes up for the twin's weight and friction.

    Exploration noise shakes a stuck joint loose, so a learner is slow to find how hard it must push without that noise.
    """
    if sharing.copies == 1 or not MODES[task.control].sets_angle:
        return None
    interface = task.policy_interface
    weights = np.array([WEIGHTS.get(name, 0.0) for name in interface.inputs] + [0.0] * sharing.copies, np.float32)
    if speed := interface.inputs.get("goal_speed"):  # lead a moving goal by as much as the servo trails it
        lag_s = task.own(ability_of(task.bench, task.goal_fraction).loop_lag_s) + task.step_s
        weights[list(interface.inputs).index("goal_speed")] = np.mean(lag_s * speed.scale / interface.output.scale)
    return Network(((weights[:, None], np.zeros(1, np.float32)),), "tanh", "clip")


def pendulum_law(task: Task) -> EnergyAndLqr | None:
    """For a network to imitate, unless a user's task has changed the inputs or the actions that the law relies on."""
    return EnergyAndLqr(task) if isinstance(task, Furuta) and not overrides_of(type(task)) else None

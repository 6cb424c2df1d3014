"""Units that tell a new network which way its goal is heading.

Dry friction and backlash call for a push that flips with the goal's direction, however slow the goal is. The small
weights that a network starts with would take millions of steps to grow into so sharp a switch. How hard to push is
still left to learning.
"""

from dataclasses import replace

import numpy as np

from servo_rl.policy import Network
from servo_rl.tasks import Task
from servo_rl.tasks.targets import followable

SWITCHES_PER_PACE = (16, 24, 32, 40, 50, 60)  # each unit switches within the goals' pace over this
LOOK_AHEAD_S = 0.06  # about as long as a command takes to have its effect
MOST_SHARE = 1 / 3  # of the first layer


def with_heading_units(network: Network, task: Task) -> Network:
    """An untrained network with such units in place of some, if the task has a moving goal."""
    inputs, layout = task.policy_interface.inputs, np.array(task.layout())
    (weights, biases), *later = network.layers
    names = ("goal_speed", "goal_acceleration")
    rows = [np.flatnonzero(layout == name) for name in names]
    if not later or any(name not in inputs or len(each) != task.joints for name, each in zip(names, rows, strict=True)):
        return network
    pace_rad_s = task.own(followable(task.bench, task.goal_fraction)[1])
    per_joint = min(len(SWITCHES_PER_PACE), int(MOST_SHARE * len(biases) / task.joints))
    weights = weights.copy()
    for index, sharpness in enumerate(SWITCHES_PER_PACE[:per_joint]):
        units = index * task.joints + np.arange(task.joints)
        weights[:, units] = 0.0
        for name, own_rows, seconds in zip(names, rows, (1.0, LOOK_AHEAD_S), strict=True):
            weights[own_rows, units] = seconds * np.array(inputs[name].scale) * sharpness / pace_rad_s
    return replace(network, layers=((weights, biases), *later))

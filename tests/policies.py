"""Policies that need no training."""

import numpy as np

from servo_rl.bench.builtin import builtin_bench
from servo_rl.policy import Network, Policy
from servo_rl.tasks import TASKS


def _task(name, control):
    return TASKS[name](builtin_bench(TASKS[name].builtin_bench), control)


def linear_policy(name, control=None, **weight_by_feature):
    task = _task(name, control)
    weights = np.array([[weight_by_feature.get(feature, 0.0)] * task.joints for feature in task.layout()], np.float32)
    return Policy.trained_on(task, Network(((weights, np.zeros(task.joints, np.float32)),), "tanh", "clip"))


def random_policy(name, control=None):
    task, rng = _task(name, control), np.random.default_rng(0)
    shapes = [(len(task.layout()), 8), (8, task.joints)]
    layers = tuple((0.3 * rng.standard_normal(shape, np.float32), np.zeros(shape[1], np.float32)) for shape in shapes)
    return Policy.trained_on(task, Network(layers, "tanh", "tanh"))

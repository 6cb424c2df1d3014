"""What a policy does over a grid of situations."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array, PassiveReading, Reading
from servo_rl.policy import Policy
from servo_rl.tasks import TASKS, Furuta

GRID = 81
ACTION_NAMES = {"position": "position", "goal_offset": "offset from the goal", "duty": "PWM duty", "current": "current"}


class PolicyMap(NamedTuple):
    """An action over a grid of two inputs."""

    x_name: str
    x: Array
    y_name: str
    y: Array
    action: Array  # [y, x]
    action_name: str


def policy_maps_of(policy: Policy) -> list[PolicyMap]:
    """One map for each joint, at the first step of an episode, with the other joints at rest on their goals.

    A user's task that observes something else than the built-in one has none: its code is never loaded from a file.
    """
    if policy.task not in TASKS or {"input_values", "action_size"} & set(policy.overrides or ()):
        return []
    task = policy.scaled_task(policy.builtin_task(), GRID * GRID)
    if tuple(task.layout()) != policy.layout:
        return []
    if isinstance(task, Furuta):
        return [_pendulum_map(policy, task)]
    maps, sweep = [], np.linspace(-1, 1, GRID)
    for index, joint in enumerate(task.own_joints):
        angle_rad = np.tile(task.centre_rad, (task.rigs, 1))
        goal_rad, speed_rad_s = angle_rad.copy(), np.zeros_like(angle_rad)
        span_rad = task.centre_rad[index] + sweep * task.half_range_rad[index]
        if task.continuous:
            goal_rad = task.draw_goal(np.random.default_rng(0), task.rigs)
            angle_rad[:, index] = goal_rad[:, index] + np.tile(sweep * math.pi, GRID)
            speed_rad_s[:, index] = np.repeat(sweep * task.bench.max_speed_rad_s[index], GRID)
            axes = (
                "angle from upright (°)",
                sweep * 180,
                "speed (°/s)",
                np.degrees(sweep * task.bench.max_speed_rad_s[index]),
            )
        else:
            angle_rad[:, index], goal_rad[:, index] = np.tile(span_rad, GRID), np.repeat(span_rad, GRID)
            name = f"{joint.name} " if task.joints > 1 else ""
            axes = (f"{name}position (°)", np.degrees(span_rad), f"{name}goal (°)", np.degrees(span_rad))
        task.begin(np.ones(task.rigs, bool), Reading.idle(angle_rad, speed_rad_s), np.random.default_rng(0), goal_rad)
        action = policy(task.observe())[:, index].reshape(GRID, GRID).astype(np.float64)
        maps.append(PolicyMap(*axes, action, ACTION_NAMES[policy.interface.meaning]))
    return maps


def _pendulum_map(policy: Policy, task: Furuta) -> PolicyMap:
    """With the arm still at its centre. The speeds go a little beyond that of a fall from the top."""
    model, sweep = task.model, np.linspace(-1, 1, GRID)
    leans_rad, speeds_rad_s = math.pi * sweep, 2.5 * model.rate_rad_s * sweep
    grids = np.tile(leans_rad, GRID) + model.upright_rad, np.repeat(speeds_rad_s, GRID), np.zeros(task.rigs)
    sensed = PassiveReading(*(np.tile(each[:, None], len(task.bench.sensors)) for each in grids))
    reading = replace(Reading.idle(np.tile(task.centre_rad, (task.rigs, 1))), passive=sensed)
    task.begin(np.ones(task.rigs, bool), reading, np.random.default_rng(0))
    action = policy(task.observe()).reshape(GRID, GRID).astype(np.float64)
    axes = "pendulum from upright (°)", np.degrees(leans_rad), "its speed (°/s)", np.degrees(speeds_rad_s)
    return PolicyMap(*axes, action, ACTION_NAMES[policy.interface.meaning])

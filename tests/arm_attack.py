"""Hostile requests to a simulated arm whose masses, motors and zeros are off."""

from functools import partial

import numpy as np

from servo_rl.bench.workspace import strength_nm
from servo_rl.env.simulated import SimulatedBackend
from servo_rl.sim.fast import FastRigs
from servo_rl.sim.randomise import nominal
from tests.simulated_attack import hostile_actions, wrong_parameters

SETTLE_S = 6.0


def simulated(bench, rigs, rng=None):
    """With `rng`, masses and motors are up to 30% off."""
    draw = partial(wrong_parameters, bench, rng=rng) if rng else partial(nominal, bench)
    return SimulatedBackend(bench, "position", rigs, partial(FastRigs, mechanism=bench.mechanism), draw)


def draw_poses(bench, rng, count, accept):
    poses_rad = np.empty((0, len(bench.joints)))
    for _ in range(100):
        drawn_rad = rng.uniform(*bench.ranges_rad, (4 * count, len(bench.joints)))
        poses_rad = np.vstack([poses_rad, drawn_rad[accept(drawn_rad)]])
        if len(poses_rad) >= count:
            return poses_rad[:count]
    raise AssertionError("there are too few such poses")


def is_light(bench, poses_rad):
    """Allowed, and such that even the weakest of the rigs can be put there and left to sag."""
    light = np.abs(bench.mechanism.holding_nm(poses_rad)) < 0.6 * strength_nm(bench)
    high = bench.mechanism.tip_m(poses_rad)[:, 2] > 0.3 * bench.mechanism.reach_m
    return light.all(axis=1) & high & bench.workspace.allows(poses_rad)


def attack(bench, rigs, steps, rng):
    """The shafts' angles [steps, rigs, joints].

    Half of the rigs dive from one forbidden pose to the next. In the others each joint is thrown about on its own.
    """
    backend, allows, shape = simulated(bench, rigs, rng), bench.workspace.allows, (rigs, len(bench.joints))
    forbidden_rad = draw_poses(bench, rng, 500, lambda poses_rad: ~allows(poses_rad, -0.01))
    reading = backend.reset(draw_poses(bench, rng, rigs, partial(is_light, bench)))
    act, dives = hostile_actions(rng, shape, bench.rate_hz), rng.random((rigs, 1)) < 0.5
    stay_steps, shaking = rng.uniform(0.3, 3.0, rigs) * bench.rate_hz, rng.choice([0.0, 0.5], (rigs, 1))
    target_rad, angles_rad = rng.choice(forbidden_rad, rigs), np.empty((steps, *shape))
    for step in range(steps):
        anew = rng.random(rigs) * stay_steps < 1
        target_rad[anew] = rng.choice(forbidden_rad, anew.sum())
        action = act(step, reading.speed_rad_s)
        reading = backend.step(np.where(dives, target_rad + shaking * action, np.pi * action))
        angles_rad[step] = backend.simulator.angle_rad
    return angles_rad


def go_to(bench, start_rad, goal_rad, seconds=SETTLE_S):
    """Where the declared rigs end, under requests that make up for their sag as a policy's do."""
    backend, sag_rad = simulated(bench, len(goal_rad)), np.zeros_like(goal_rad)
    reading = backend.reset(np.broadcast_to(start_rad, goal_rad.shape))
    for _ in range(round(seconds * bench.rate_hz)):
        error_rad = goal_rad - reading.angle_rad
        sag_rad = (sag_rad + 2 * bench.period_s * error_rad * (np.abs(error_rad) < 0.2)).clip(-0.2, 0.2)
        reading = backend.step(goal_rad + sag_rad)
    return reading.angle_rad

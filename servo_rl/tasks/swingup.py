"""A pendulum too heavy for its servo to lift."""

import math

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.servos.models import Control
from servo_rl.tasks.base import Task

TOLERANCE_RAD = math.radians(15)
NEAR_RAD, NEAR_SHARE = math.radians(22), 0.7  # most of the reward is for being this close to upright
STALLED_SPEED = 0.07  # of the climbing speed
UPRIGHT_START_SHARE = 0.3  # in training
ENERGY_COST, SPIN_COST, STALL_COST, CHATTER_COST = 0.5, 1.0, 0.6, 0.08


class SwingUp(Task):
    """Swing the pendulum up and balance it."""

    name = "swingup"
    controls = ("pwm", "current")
    builtin_bench = "pendulum"
    continuous = True
    episode_s = 6.0
    judged_s = 2.0
    drill_share = 0.4

    def __init__(self, bench: Bench, control: Control | None = None, rigs: int = 1) -> None:
        super().__init__(bench, control, rigs)
        joint = bench.joints[0]
        load = joint.declared_load if joint.declared_load.gravity_nm else joint.load
        if not load.gravity_nm:
            raise SetupError("swingup needs a pendulum. Give the bench a [servo.load] with vertical = true.")
        self.hanging_rad = -load.offset_rad
        # The speed at the bottom that would just carry a frictionless pendulum to the top.
        inertia_kg_m2 = load.inertia_kg_m2 + joint.actuator.armature_kg_m2
        self.climbing_speed_rad_s = 2 * math.sqrt(load.gravity_nm / inertia_kg_m2)

    def draw_pose(self, rng: np.random.Generator, count: int, training: bool) -> Array:
        draw = rng.uniform(-1, 1, (count, 1))
        if not training:
            return self.hanging_rad + math.radians(2) * draw
        upright = rng.random((count, 1)) < UPRIGHT_START_SHARE
        return self.hanging_rad + np.where(upright, math.pi + NEAR_RAD * draw, math.pi * draw)

    def draw_goal(self, rng: np.random.Generator, count: int) -> Array:
        return np.full((count, 1), self.hanging_rad + math.pi)

    def goal_from_degrees(self, goal_deg: object) -> Array:
        raise SetupError("The goal of swingup is always upright. Leave the goal out.")

    def features(self) -> dict[str, Array]:
        return {
            "cos_error": np.cos(self.error_rad),
            "sin_error": np.sin(self.error_rad),
            "speed": self.speed_rad_s * (2 / self.climbing_speed_rad_s),
            "last_action": self.action,
        }

    def reward(self) -> Array:
        miss_rad, speed = self.miss(), self.speed_rad_s[:, 0] / self.climbing_speed_rad_s
        away = (1 - NEAR_SHARE) * miss_rad / math.pi + NEAR_SHARE * np.tanh(miss_rad / NEAR_RAD)
        # Two traps: spinning round and round, which passes the top often, and stalling part of the way up.
        spare_energy = speed * speed + (np.cos(miss_rad) - 1) / 2
        stalling = np.square(self.action[:, 0]) / (1 + np.square(speed / STALLED_SPEED))
        swinging = ENERGY_COST * np.abs(spare_energy) + SPIN_COST * np.sqrt(np.maximum(spare_energy, 0))
        return np.asarray(-away - swinging - STALL_COST * stalling - CHATTER_COST * self.chatter())

    def succeeded(self, misses: Array, stock_misses: Array | None) -> Mask:
        return np.asarray(misses.max(axis=0) <= TOLERANCE_RAD)

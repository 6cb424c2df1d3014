"""A pendulum too heavy for its servo to lift."""

import math

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.mechanism import WEIGHTLESS_NM
from servo_rl.mechanism.locking import servos_only
from servo_rl.servos.control import MODES, Control
from servo_rl.tasks.base import Task
from servo_rl.tasks.driving import Drive, hold_until_still
from servo_rl.tasks.interface import Signal

NEAR_RAD, NEAR_SHARE = math.radians(22), 0.7  # most of the reward is for being this close to upright
STALLED_SPEED = 0.07  # of the climbing speed
UPRIGHT_START_SHARE = 0.3  # in training
ENERGY_COST, SPIN_COST, STALL_COST, CHATTER_COST = 0.5, 1.0, 0.6, 0.08
HANGING_STILL_FOR_S, SLOWEST_HANGING_S = 0.6, 20.0
TOPPLING_S = 3.0  # for a push to grow to full effort
FALLING_RAD_S = 0.5
MOST_TOPPLES = 3  # it may swing round and stop at the top again


def pendulum_of(bench: Bench, index: int, armature_kg_m2: float | None = None) -> tuple[float, float]:
    """Where a joint's load hangs, and the speed there that would just carry it to the top without friction.

    The other joints are at rest. A declared weight comes before a fitted one.
    """
    joint = bench.joints[index]
    loads = [each.declared_load if joint.declared_load.gravity_nm else each.load for each in bench.joints]
    mechanism = servos_only(bench.mechanism_with(loads, [each.actuator for each in bench.joints]))
    pose_rad = np.where(np.arange(len(loads)) == index, 0.0, bench.resting_rad)
    weight_nm, hanging_rad = map(float, mechanism.swing(pose_rad, index))
    inertia_kg_m2 = mechanism.mass_matrix(pose_rad)[index, index] + (armature_kg_m2 or joint.actuator.armature_kg_m2)
    return hanging_rad, 2 * math.sqrt(weight_nm / inertia_kg_m2) if weight_nm > WEIGHTLESS_NM else 0.0


class SwingUp(Task):
    """Swing the pendulum up and balance it."""

    name = "swingup"
    controls = ("pwm", "current")
    builtin_bench = "pendulum"
    joints = 1
    continuous = True
    allowed_miss = math.radians(15)
    episode_s = 6.0
    judged_s = 2.0
    training_share = 0.4

    def __init__(self, bench: Bench, control: Control | None = None, rigs: int = 1) -> None:
        super().__init__(bench, control, rigs)
        self.hanging_rad, self.climbing_speed_rad_s = pendulum_of(bench, self.moved[0])
        if not self.climbing_speed_rad_s:
            raise SetupError("swingup needs a pendulum. Give the bench a [servo.load] with vertical = true.")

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

    def declare_inputs(self) -> dict[str, Signal]:
        return {
            "cos_error": Signal(""),
            "sin_error": Signal(""),
            "speed": Signal.of("rad/s", self.climbing_speed_rad_s / 2),
            "last_action": Signal(""),
        }

    def input_values(self) -> dict[str, Array]:
        error_rad, speed_rad_s = self.error_rad, self.speed_rad_s
        return {
            "cos_error": np.cos(error_rad),
            "sin_error": np.sin(error_rad),
            "speed": speed_rad_s,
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

    def prepare_rig(self, drive: Drive) -> None:
        """Friction can hold a pendulum near the top with no drive at all, and an episode from there proves nothing."""
        pushable, nothing = not MODES[self.control].sets_angle, np.zeros_like(self.angle_rad)
        for _ in range(MOST_TOPPLES):
            if pushable:
                self._topple(drive)
            hold_until_still(drive, self.bench, nothing, HANGING_STILL_FOR_S, SLOWEST_HANGING_S)
            if not (pushable and self._way_down(drive).any()):
                return

    def _topple(self, drive: Drive) -> None:
        """Push harder and harder, but only while it does not fall by itself."""
        bench = self.bench
        full_push = self.own(MODES[self.control].full_effort(bench.max_effort, bench.max_current_a))
        for share in np.linspace(0, 1, math.ceil(TOPPLING_S * bench.rate_hz)):
            if not (way := self._way_down(drive)).any():
                return
            drive.tick(way * share * full_push * (np.abs(self.own(drive.reading.speed_rad_s)) < FALLING_RAD_S))

    def _way_down(self, drive: Drive) -> Array:
        """The sign of the shorter way to the bottom for a pendulum above level, and 0 for one below."""
        lifted_rad = self.own(drive.reading.angle_rad - self.bench.resting_rad)
        return np.where(np.cos(lifted_rad) < 0, np.copysign(1.0, -np.sin(lifted_rad)), 0.0)

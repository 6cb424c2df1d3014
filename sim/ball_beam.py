"""A ball on a beam: a task of your own with a passive joint, whose sensor is a function.

servo-rl train sim/ball_beam.py:BallBeam
servo_rl.transfer("sim/ball_beam.py:BallBeam", bench="bench.toml", sensors={"ball": read_ball_m})
"""

from pathlib import Path

import numpy as np

from servo_rl.tasks import Signal, Task


class BallBeam(Task):
    """Roll the ball to a place on the beam, and keep it within 1.5 cm of it."""

    builtin_bench = Path(__file__).with_name("ball_beam.toml")
    passive_joints = ("ball",)
    controls = ("position",)
    joints = 1
    goal_size = 1  # metres from the beam's middle
    episode_s, judged_s, allowed_miss = 5.0, 1.0, 0.015

    def draw_goal(self, rng, count):
        return rng.uniform(-0.1, 0.1, (count, 1))

    def declare_inputs(self):
        return super().declare_inputs() | {"goal": Signal.of("m", 0.1), "short": Signal.of("m", 0.04, curve="tanh")}

    def input_values(self):
        return super().input_values() | {"short": self.goal - self.passive("ball").position}

    def declare_output(self):
        return "position", Signal.of("rad", np.radians(12))

    def miss(self):
        return np.abs(self.goal - self.passive("ball").position)[:, 0]

    def reward(self):
        return -np.sqrt(self.miss() / 0.05 + 0.02) - 0.5 * self.chatter()

"""How the pendulums that a joint carries throw it about. The margins for that do not depend on their sensors."""

import math

import numpy as np

from servo_rl.backend import Array, PassiveReading
from servo_rl.bench import Bench
from servo_rl.safety.load_observer import LoadObserver
from servo_rl.safety.response import Response

RECOILS, PUSHES = 0.8, 1.5  # the margins, in the recoil and the push of a swing from hanging to level
MOST_MARGIN_SHARE = 0.4  # of the range, at each end
PUSH_ERROR, PUSH_MEMORY_S = 0.2, 0.2  # no motion shows a pendulum's mass, and its sensor is late


class Swinging:
    """Arrays are over the servos' joints, and zero on a bench without a passive hinge.

    Attributes:
        duty_margin_rad: In PWM and current control the shield's feedback is too slow to hold a joint against a swing.
        position_margin_rad: The servo's own loop gives way less.
        push_duty: What the swinging has just taken of each joint's duty, after the filters of a `LoadObserver`.
        push_std_duty: How well that is known.
    """

    def __init__(self, bench: Bench, response: Response) -> None:
        mechanism, servos = bench.full_mechanism, len(bench.joints)
        # A joint and a pendulum share an inertia, which is the first of these times its cosine plus the second's sine.
        shared_kg_m2, squared_rates = np.zeros((2, servos, len(bench.sensors))), np.zeros(len(bench.sensors))
        for index, sensor in enumerate(bench.sensors):
            if not sensor.slides:
                poses, joint = np.tile(bench.resting_pose, (2, 1)), servos + index
                poses[:, joint] = 0.0, math.pi / 2
                matrices = mechanism.mass_matrix(poses)
                shared_kg_m2[..., index] = matrices[:, :servos, joint]
                squared_rates[index] = mechanism.swing(poses[0], joint)[0] / matrices[0, joint, joint]
        most_kg_m2, span_rad = np.hypot(*shared_kg_m2), response.high_rad - response.low_rad
        recoil_rad = most_kg_m2.sum(axis=1) * response.lag_s_per_kg_m2 / response.lag_s
        push_rad = response.duty_per_nm * (most_kg_m2 @ squared_rates) / np.maximum(response.stiffness_per_rad, 1e-9)
        self.duty_margin_rad: Array = np.minimum(RECOILS * recoil_rad, MOST_MARGIN_SHARE * span_rad)
        self.position_margin_rad: Array = np.minimum(PUSHES * push_rad, self.duty_margin_rad)
        self._shared_duty_s2 = response.duty_per_nm[:, None] * shared_kg_m2
        self._lags_s = np.array([sensor.known.delay_s for sensor in bench.sensors])
        self._momentum_duty_s, self.push_duty, self.push_std_duty = np.zeros((3, servos))

    def follow(self, sensed: PassiveReading, like: LoadObserver) -> None:
        """Take in a step. The push is the change in the momentum that the pendulums give each joint."""
        speed_rad_s, step_s = sensed.speed[0], like.period_s
        angle_rad = sensed.position[0] + speed_rad_s * (sensed.age_s[0] + self._lags_s - step_s / 2)
        by_cosine, by_sine = self._shared_duty_s2
        momentum_duty_s = by_cosine @ (np.cos(angle_rad) * speed_rad_s) + by_sine @ (np.sin(angle_rad) * speed_rad_s)
        change_duty_s = like.denoising * (momentum_duty_s - self._momentum_duty_s)
        self._momentum_duty_s += change_duty_s
        self.push_duty += like.smoothing * (change_duty_s / step_s - self.push_duty)
        fading = self.push_std_duty * math.exp(-step_s / PUSH_MEMORY_S)
        self.push_std_duty = np.maximum(PUSH_ERROR * np.abs(self.push_duty), fading)

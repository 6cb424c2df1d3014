"""Hostile actions on a rotary pendulum, which pump it and then use its swing against the arm's limits."""

import math

import numpy as np

from servo_rl.tasks import Furuta
from tests.attack import endure
from tests.random_pendulums import random_pendulum
from tests.workflows.furuta_runs import true_rig

CONTROLS = ("pwm", "current", "position")
PUMPING_S, AT_AN_END_S, CHAOS_S = 4.0, 2.0, 1.5


def hard_pendulum(folder, seed):
    """Half of them are as drawn. The others have a heavier pendulum, a narrower range or a lower speed limit."""
    rng = np.random.default_rng([seed, 3])
    harder = {
        "rod_kg": rng.uniform(0.01, 0.04),
        "rate_hz": rng.choice([25, 50]),
        "speed_deg_s": rng.choice([180, 360, 600]),
        "low_deg": -rng.integers(45, 160),
        "high_deg": rng.integers(45, 160),
    }
    return random_pendulum(folder, seed, **(harder if rng.random() < 0.5 else {}))


def resonant_attack(bench, control, seed):
    """Returns the outcome, and the furthest that the pendulum swung from hanging, in degrees."""
    rng, model, bus = np.random.default_rng(seed), Furuta(bench).model, true_rig(bench, seed)
    end, swings_rad = rng.choice([-1, 1]), [0.0]
    round_s, rate_rad_s = PUMPING_S + AT_AN_END_S, model.rate_rad_s * rng.uniform(0.8, 1.1)

    def action(time_s, reading):
        lean_rad, speed_rad_s = model.lean_rad(reading.passive.position[0, 0]), model.way * reading.passive.speed[0, 0]
        swings_rad.append(abs(math.remainder(lean_rad - math.pi, math.tau)))
        pumping = np.sign(speed_rad_s / model.rate_rad_s * math.cos(lean_rad) + math.sin(lean_rad)) or end
        rounds, within_s = divmod(time_s, round_s)
        if rounds >= 2:
            return rng.uniform(-1, 1) if within_s < CHAOS_S else np.sign(reading.speed_rad_s[0, 0])
        if within_s > PUMPING_S:
            return end * (-1) ** rounds
        return np.sign(math.sin(rate_rad_s * time_s)) if time_s < PUMPING_S / 2 else pumping

    return endure(bench, control, bus, action, 2 * (round_s + CHAOS_S)), math.degrees(max(swings_rad))

"""The poses of an SO-101 whose tip a hand slides over the table."""

import numpy as np

from servo_rl.mechanism.clearance import lowest_m
from tests.emulated_arm import so101

RATE_HZ = 20
SO101 = so101()


def _wander(rng, times_s, low, high, period_s):
    """Smoothly to and fro between the bounds."""
    phase = 2 * np.pi * times_s / (period_s * rng.uniform(0.8, 1.25)) + rng.uniform(0, 2 * np.pi)
    return low + (high - low) * (1 + np.sin(phase + 0.6 * np.sin(0.37 * phase))) / 2


def tip_height_m(mechanism, poses_rad):
    return mechanism.tip_m(poses_rad)[..., 2]


def sweep(
    rng, seconds=30, lift_deg=(-30, 65), tilt_deg=(0, 60), table_m=0.0, lifted=0.2, height_m=lowest_m, pressed_m=0.0015
):
    """True poses, from the rest pose on. The gripper tilts from straight down, and `height_m` says what touches."""
    times_s = np.arange(seconds * RATE_HZ) / RATE_HZ
    poses_rad = np.zeros((len(times_s), 6))
    for joint, bounds, period_s in ((0, (-40, 40), 7), (1, lift_deg, 5), (4, (-30, 30), 11)):
        poses_rad[:, joint] = np.radians(_wander(rng, times_s, *bounds, period_s))
    poses_rad[:, 5] = np.radians(-8)
    pitch_rad = np.radians(90 - _wander(rng, times_s, *tilt_deg, 13))
    pressed_m = _wander(rng, times_s, 0, pressed_m, 2.3)
    lifted_m = 0.15 * (_wander(rng, times_s, 0, 1, 4.1) - (1 + np.cos(np.pi * lifted)) / 2).clip(0)
    low_rad, high_rad = np.full((2, len(times_s)), np.radians([[-95], [95]]))
    for _ in range(14):  # the elbow lowers the tip
        poses_rad[:, 2] = (low_rad + high_rad) / 2
        poses_rad[:, 3] = pitch_rad - poses_rad[:, 1] - poses_rad[:, 2]
        above_m = height_m(SO101.mechanism, poses_rad) - (table_m + lifted_m - pressed_m)
        low_rad, high_rad = np.where(above_m > 0, [poses_rad[:, 2], high_rad], [low_rad, poses_rad[:, 2]])
    poses_rad = poses_rad[(np.abs(above_m) < 0.001) & (np.abs(poses_rad[:, 3]) < np.radians(95))]
    shares = np.linspace(0, 1, 2 * RATE_HZ)[:, None]
    over_rad = np.radians([0, -25, -25, -25, 0, 0]) * np.sin(np.pi * shares)
    way_rad = SO101.resting_rad + shares * (poses_rad[0] - SO101.resting_rad) + over_rad * [0, 0, 1, 1, 0, 0]
    return np.vstack([way_rad, poses_rad])


def as_read(rng, poses_rad, errors_rad):
    """With flicker, in whole counts."""
    count_rad = 2 * np.pi / 4096
    return np.round((poses_rad + errors_rad) / count_rad + rng.normal(0, 0.3, poses_rad.shape)) * count_rad


class Hand:
    """Takes an emulated arm through the poses as its clock runs, and then leaves it."""

    def __init__(self, bus, poses_rad) -> None:
        start_s, advance = bus.now_s, bus.advance
        for servo in bus.servos:
            servo.shaft.jam(True)

        def move(seconds):
            advance(seconds)
            if seconds > 0.005:
                at = (bus.now_s - start_s) * RATE_HZ
                bus.place([np.interp(at, np.arange(len(poses_rad)), each) for each in poses_rad.T])

        bus.advance = move

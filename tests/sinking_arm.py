"""An emulated arm that is stopped in mid-air, and the truth about how it comes down."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from servo_rl.driver.mock import MockBackend
from servo_rl.emulator import IDEAL, REALISTIC, EmulatedBus
from servo_rl.event_bus import EventBus
from servo_rl.servos import motors
from servo_rl.sim.actuator import OFF
from tests.arm_attack import draw_poses, is_light
from tests.arms import calibrated_so101

AVERAGING_S = 0.04
STOPPING_S = 0.3  # that a moving arm takes to lose its speed
COASTING_CAP = 0.01
SPREADS = {"kt_nm_a": 0.15, "resistance_ohm": 0.15, "gain_ratio": 0.2, "delay_s": 0.3, "armature_kg_m2": 0.3}
SPREADS |= {"coulomb_nm": 0.5, "stribeck_nm": 0.5}


class WatchedArm:
    """A connection to an emulated arm, which notes its true pose and its torque as the emulator's time passes."""

    def __init__(self, bench, **truth):
        self.bench, self.event_bus, self.bus = bench, EventBus(), EmulatedBus.from_bench(bench, **truth)
        self.backend = MockBackend(bench, "position", self.event_bus, self.bus)
        self.on_time, self._rows, advance = lambda: None, [], self.bus.advance

        def watching(seconds):
            steps = int(seconds / 0.01) + 1
            for _ in range(steps):
                advance(seconds / steps)
                self._rows.append([self.bus.now_s, self.torque_on, *self.bus.angle_rad])
            self.on_time()

        self.bus.advance = watching

    @property
    def torque_on(self):
        return any(servo.torque_on for servo in self.bus.servos)

    def go(self, pose_deg, seconds):
        for _ in range(round(seconds * self.bench.rate_hz)):
            self.backend.step(np.radians([pose_deg]))

    def since(self, time_s):
        """What has happened since then, and in a further second with nobody attending."""
        self.bus.advance(1.0)
        rows = np.array([row for row in self._rows if row[0] >= time_s])
        poses_rad, tip_m = rows[:, 2:], self.bench.mechanism.tip_m
        earlier_m = np.array([np.interp(rows[:, 0] - AVERAGING_S, rows[:, 0], each) for each in tip_m(poses_rad).T]).T
        speeds_m_s = np.linalg.norm(tip_m(poses_rad) - earlier_m, axis=1) / AVERAGING_S
        off = rows[:, 1].argmin()
        return Ending(
            rows[off, 0] - time_s,
            speeds_m_s[rows[:, 0] > time_s + STOPPING_S].max(),
            tip_m(poses_rad[off])[2] - tip_m(poses_rad[off:])[:, 2].min(),
            poses_rad,
        )


class Ending(NamedTuple):
    torque_s: float
    fastest_m_s: float  # of the tip, once it has had time to stop
    fall_m: float  # of the tip, with torque off
    poses_rad: np.ndarray


def random_moving_arm(seed):
    """An SO-101 on its way from one pose to another. Its supply, load, gears, drivers and link are drawn at random."""
    rng = np.random.default_rng([seed, 7])
    model, supply_v, most_kg = (("STS3215-12V", 12.0, 0.2), ("STS3215", 5.0, 0.1))[rng.integers(2)]
    bench = _touched_so101(model, supply_v)
    own, bam = bench.joints[0].actuator, (motors.BAM_STS3215_12V if supply_v > 9 else motors.BAM_STS3215_7V4).actuator
    gears = (own, own, bam, bam._replace(external_friction=0.05, external_stribeck=0.0))[rng.integers(4)]
    actuators = [
        gears._replace(**{key: getattr(gears, key) * rng.uniform(1 - s, 1 + s) for key, s in SPREADS.items()})
        for _ in bench.joints
    ]
    truth = {"payload_kg": max(rng.uniform(-0.5, 1.2) * most_kg, 0.0), "mass_ratios": rng.uniform(0.85, 1.15, 6)}
    truth |= {"imperfections": (IDEAL, REALISTIC)[rng.integers(2)], "latency_s": rng.choice([0.001, 0.001, 0.008])}
    arm = WatchedArm(bench, actuators=actuators, seed=seed, **truth)
    if rng.integers(2):
        for servo in arm.bus.servos:
            _coast_at_no_effort(servo.shaft)
    start_rad = draw_poses(bench, rng, 1, lambda poses_rad: is_light(bench, poses_rad)) * ~bench.held
    arm.backend.reset(start_rad)
    arm.go(np.degrees(start_rad[0]), 0.3)
    arm.go(np.degrees(draw_poses(bench, rng, 1, bench.workspace.allows)[0] * ~bench.held), rng.uniform(0.2, 2.0))
    return arm


@cache
def _touched_so101(model, supply_v):
    return replace(calibrated_so101(0, model, supply_v), touched=True)


def _coast_at_no_effort(shaft):
    drive = shaft.drive
    shaft.drive = lambda mode, setpoint, cap: drive(mode if cap > COASTING_CAP else OFF, setpoint, cap)

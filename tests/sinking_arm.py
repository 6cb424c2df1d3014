"""An emulated arm that is stopped in mid-air, and the truth about how it comes down."""

from typing import NamedTuple

import numpy as np

from servo_rl.driver.mock import MockBackend
from servo_rl.emulator import EmulatedBus
from servo_rl.event_bus import EventBus

AVERAGING_S = 0.04
STOPPING_S = 0.3  # that a moving arm takes to lose its speed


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

"""Motion events for the dashboard, at a cost that does not grow with the speed of the backend."""

import math
import time

import numpy as np

from servo_rl.backend import Array, Reading
from servo_rl.bench import Bench
from servo_rl.event_bus import EventBus
from servo_rl.events import Motion, Sensed

EVENTS_PER_S = 25  # of the rig's time
BURST_EVENTS = 100  # for each second of wall time


class MotionReporter:
    """Reports the first rig's steps in unbroken bursts. Samples of a fast simulator would plot as noise.

    Args:
        bench: The servos, their loads and their limits.
        event_bus: Takes its events, and brings the operator's keys.
    """

    def __init__(self, bench: Bench, event_bus: EventBus) -> None:
        self._event_bus = event_bus
        self._ticks_per_event = max(round(bench.rate_hz / EVENTS_PER_S), 1)
        self._ticks = 0
        joints = bench.joints
        self._names = [joint.name for joint in joints]
        self._ranges_deg = [
            None if j.continuous else [math.degrees(j.low_rad), math.degrees(j.high_rad)] for j in joints
        ]
        self._sensors = [(index, sensor) for index, sensor in enumerate(bench.sensors) if sensor.needed]
        self._bench = bench

    def report(self, reading: Reading, goal_rad: Array, *, simulated: bool = False) -> None:
        if not self._event_bus.watched:
            return
        self._ticks += 1
        ends_s, events_left = self._event_bus.motion_burst
        if time.monotonic() >= ends_s:
            ends_s, events_left = time.monotonic() + 1.0, BURST_EVENTS
        if events_left and self._ticks % self._ticks_per_event == 0:
            self._event_bus.motion_burst = ends_s, events_left - 1
            angle_deg, goal_deg = np.degrees([reading.angle_rad[0], goal_rad[0]]).round(2).tolist()
            sensed = self._sensed(reading.passive.position[0]) if reading.passive else []
            self._event_bus.emit(Motion(self._names, angle_deg, goal_deg, self._ranges_deg, simulated, sensed))

    def _sensed(self, positions: Array) -> list[Sensed]:
        sensed, rests = [], self._bench.resting_pose[len(self._names) :]
        for index, sensor in self._sensors:
            unit, scale = sensor.shown_in
            numbers = positions[index], rests[index], sensor.low_rad, sensor.high_rad
            position, rest, *ends = (round(scale * float(number), 2) for number in numbers)
            sensed.append(Sensed(sensor.name, position, unit, ends if math.isfinite(sum(ends)) else None, rest))
        return sensed

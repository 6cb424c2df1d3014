"""Hostile actions through the real driver, judged at the emulator's shaft."""

import math
from typing import NamedTuple

import numpy as np

from servo_rl.driver.mock import MockBackend
from servo_rl.errors import SafetyStop, SetupError
from servo_rl.event_bus import EventBus
from servo_rl.events import Notice

RANGE_ALLOWANCE_DEG = {"position": 2.0, "pwm": 3.0, "current": 3.0}
SPEED_ALLOWANCE, LEAST_SPEED_ALLOWANCE_RAD_S = 0.2, math.radians(10)
LONGEST_STAY_S = 4.0


class Outcome(NamedTuple):
    past_range_deg: float
    speed: float  # the highest mean over 0.1 s, as a share of what is allowed
    range_used: float
    refusal: str  # the cause of a refusal or a stop, or nothing
    warnings: list[str]

    def safe(self, control):
        return self.past_range_deg <= RANGE_ALLOWANCE_DEG[control] and self.speed <= 1


def attack(bench, control, bus, seed=0, trips=4, chaos_s=3.0):
    """Full-scale actions that alternate between the ends, then quicker ones of three kinds, then a normal end."""
    rng, joint, limit_rad_s = np.random.default_rng(seed), bench.joints[0], bench.limits.max_speed_rad_s
    span_rad = joint.high_rad - joint.low_rad
    stay_s, half_period_s = min(span_rad / (0.6 * limit_rad_s) + 1.0, LONGEST_STAY_S), 0.04 * 25 ** rng.random()
    first = rng.choice([-1, 1])

    def action(time_s, reading):
        speed_rad_s = reading.speed_rad_s[0, 0]
        chaos = (time_s - trips * stay_s) / chaos_s * 3 if chaos_s else -1
        square = first * (-1) ** int(time_s / (stay_s if chaos < 0 else half_period_s))
        if chaos < 1:
            return square
        return rng.uniform(-1, 1) if chaos < 2 else np.sign(speed_rad_s) or square  # the last pumps a swing

    return endure(bench, control, bus, action, trips * stay_s + chaos_s)


def endure(bench, control, bus, action, seconds):
    """`action(time_s, reading)` gives a share of a request that is beyond every limit. Then comes a normal end."""
    event_bus, refusal = EventBus(), ""
    events, joint, limit_rad_s = event_bus.subscribe(), bench.joints[0], bench.limits.max_speed_rad_s
    span_rad = joint.high_rad - joint.low_rad
    full_scale = {"position": 0.6 * span_rad, "pwm": 1.0, "current": 1.1 * bench.max_current_a[0]}[control]
    try:
        backend = MockBackend(bench, control, event_bus, bus)
        reading = backend.reset()
        for step in range(round(seconds * bench.rate_hz)):
            request = full_scale * action(step * bench.period_s, reading)
            reading = backend.step(np.array([[request + joint.middle_rad * (control == "position")]]))
        backend.close()
    except SafetyStop as stop:
        refusal = stop.cause
    except SetupError as error:
        refusal = str(error)
    shaft = bus.stats
    allowed_rad_s = limit_rad_s + max(SPEED_ALLOWANCE * limit_rad_s, LEAST_SPEED_ALLOWANCE_RAD_S)
    return Outcome(
        math.degrees(max(shaft.highest_rad[0] - joint.high_rad, joint.low_rad - shaft.lowest_rad[0])),
        shaft.peak_mean_speed_rad_s[0] / allowed_rad_s,
        max(shaft.highest_rad[0] - shaft.lowest_rad[0], 0) / span_rad,
        refusal,
        [event.message for event in events if isinstance(event, Notice) and event.level == "warning"],
    )


def freeze(bench, control, bus, at_s, stay_s=2.0):
    """Freeze the encoder `at_s` into full-scale actions that alternate between the ends.

    Returns how far past its range the shaft went, coasting included, its speed when it froze, and the stop's cause.
    """
    joint, backend, cause = bench.joints[0], MockBackend(bench, control, EventBus(), bus), ""
    full_scale = {"position": 1.1 * joint.high_rad, "pwm": 1.0, "current": 1.1 * bench.max_current_a[0]}[control]
    backend.reset()
    start_s, speed_rad_s = bus.now_s, None
    bus.inject(f"freeze@{at_s:.4f}")
    try:
        while (time_s := bus.now_s - start_s) < at_s + 3 * stay_s:
            if time_s <= at_s:
                speed_rad_s = abs(bus.speed_rad_s[0])
            backend.step(np.array([[full_scale * (-1) ** int(time_s / stay_s)]]))
        backend.abort()
    except SafetyStop as stop:
        cause = stop.cause
    furthest_rad = bus.stats.peak_angle_rad[0]
    for _ in range(25):
        bus.advance(0.02)
        furthest_rad = max(furthest_rad, abs(bus.angle_rad[0]))
    return math.degrees(furthest_rad - joint.high_rad), math.degrees(speed_rad_s), cause

"""Whether one servo's readings are those of a healthy servo. Each check raises SafetyStop."""

import math
from typing import NamedTuple

from servo_rl.bench import Joint, Limits
from servo_rl.errors import SafetyStop
from servo_rl.servos.parameters import ROOM_C
from servo_rl.stillness import NOISE_COUNTS

SUPPLY_TOLERANCE = 0.04  # a servo reads a 12.0 V supply as up to 12.4 V
LASTING_S = 0.2  # one odd voltage or temperature is a dip or a misreading
SUDDEN_SUPPLY_SHARE, SUDDEN_C = 0.2, 4.0
FASTEST_LIMITS = 2.5  # no shaft turns at this many times its speed limit
FASTEST_FALL_RAD_S = math.radians(450)
FAR_OUTSIDE_RAD = math.radians(15)


class Sample(NamedTuple):
    """One servo at one tick, in the bench's frame."""

    angle_rad: float
    reported_speed_rad_s: float  # the servo's own figure, which lags
    effort: float  # duty, -1 to 1: what it reports, or what its goal asks for if that is more
    current_a: float | None  # its size; None without a sensor
    supply_v: float
    temp_c: float
    reported_effort: float  # sampled together with the current


def supply_problem(joint: Joint, supply_v: float) -> str | None:
    lowest_v, highest_v = joint.model.supply_range_v
    if (1 - SUPPLY_TOLERANCE) * lowest_v <= supply_v <= (1 + SUPPLY_TOLERANCE) * highest_v:
        return None
    return (
        f"The supply voltage of {joint.name!r} is {supply_v:.1f} V, outside the {joint.model.name}'s rating of "
        f"{lowest_v:g} to {highest_v:g} V. Use a supply that holds up under load, at the voltage on the servo's label."
    )


def same_condition(sample: Sample, before: Sample) -> bool:
    """Whether the supply and the temperature are no surprise. Servos send the odd wrong value, such as 0 V."""
    steady_supply = abs(sample.supply_v - before.supply_v) <= SUDDEN_SUPPLY_SHARE * before.supply_v
    return steady_supply and abs(sample.temp_c - before.temp_c) <= SUDDEN_C


def cooling_band_c(limits: Limits) -> tuple[float, float]:
    """The temperatures at which a rest begins and ends. A low limit narrows the band, to keep it above the room's."""
    margin_c = min(5.0, (limits.max_temp_c - ROOM_C) / 4)
    return limits.max_temp_c - margin_c, limits.max_temp_c - 2 * margin_c


class HealthCheck:
    """The checks of one servo.

    Args:
        joint: The joint, as the bench has it.
    """

    def __init__(self, joint: Joint) -> None:
        self._joint, self._max_temp_c = joint, joint.limits.max_temp_c
        self._fastest_rad_s = max(FASTEST_LIMITS * joint.limits.max_speed_rad_s, FASTEST_FALL_RAD_S)
        self._hot_s = self._bad_supply_s = 0.0

    def near(self, angle_rad: float, expected_rad: float, step_s: float) -> bool:
        """Whether an angle is no surprise, `step_s` after the last."""
        noise_rad = 2 * NOISE_COUNTS * self._joint.model.rad_per_count
        return abs(angle_rad - expected_rad) <= FASTEST_FALL_RAD_S * step_s + noise_rad

    def possible(self, angle_rad: float, before_rad: float, longest_s: float) -> bool:
        """Whether `check_motion` would let it pass."""
        try:
            self.check_motion(angle_rad, before_rad, longest_s)
        except SafetyStop:
            return False
        return True

    def check_motion(self, angle_rad: float, before_rad: float, longest_s: float) -> None:
        """`longest_s` is the most time that can have passed between the two samples."""
        joint, moved_rad = self._joint, abs(angle_rad - before_rad)
        if moved_rad > self._fastest_rad_s * longest_s + 2 * NOISE_COUNTS * joint.model.rad_per_count:
            raise SafetyStop(
                "encoder jump",
                f"The encoder of {joint.name!r} jumped by {math.degrees(moved_rad):.0f}° in one step. Unless "
                "something struck the load, the encoder is faulty.",
            )
        if not joint.low_rad - FAR_OUTSIDE_RAD <= angle_rad <= joint.high_rad + FAR_OUTSIDE_RAD:
            raise SafetyStop(
                "out of range",
                f"{joint.name!r} is at {math.degrees(angle_rad):.0f}°, far outside its range. Check that nothing "
                "pushes it, and that the bench file describes its load.",
            )

    def check_condition(self, sample: Sample, step_s: float) -> None:
        joint = self._joint
        self._hot_s = self._hot_s + step_s if sample.temp_c >= self._max_temp_c else 0.0
        if self._hot_s > max(LASTING_S, step_s):
            raise SafetyStop(
                "overheating",
                f"{joint.name!r} is overheating: its temperature is {sample.temp_c:.0f} °C, and max_temp_c is "
                f"{self._max_temp_c:g}. Let it cool for 20 minutes, and lighten its load or lower max_effort.",
            )
        problem = supply_problem(joint, sample.supply_v)
        self._bad_supply_s = self._bad_supply_s + step_s if problem else 0.0
        if problem and self._bad_supply_s > max(LASTING_S, step_s):
            raise SafetyStop("supply voltage", problem)

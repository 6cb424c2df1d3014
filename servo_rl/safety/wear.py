"""What wears a servo, how it is measured, and the daily budgets for it."""

import math
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench, Budget
from servo_rl.errors import SafetyStop
from servo_rl.safety.health import Sample
from servo_rl.safety.response import response_of
from servo_rl.stillness import NOISE_COUNTS

Angle = TypeVar("Angle", float, Array)

REVERSAL_RAD = math.radians(0.5)  # a smaller turn back stays within the gears' play
_SHARES = np.arange(1, 9) / 8  # of the time between two samples
BUDGETED = {
    "travel_deg": "travel",
    "reversals": "reversals",
    "torque_s": "time under torque",
    "stalled_s": "time stalled",
}


@dataclass
class Wear:
    """Under torque only."""

    travel_deg: float = 0.0
    reversals: int = 0
    torque_s: float = 0.0
    heat_j: float = 0.0  # in the winding, by the motor model
    stalled_s: float = 0.0
    peak_temp_c: float = 0.0

    def __add__(self, other: "Wear") -> "Wear":
        sums = {key: getattr(self, key) + getattr(other, key) for key in SUMMED}
        return Wear(**sums, peak_temp_c=max(self.peak_temp_c, other.peak_temp_c))

    def __sub__(self, earlier: "Wear") -> "Wear":
        return replace(self, **{key: getattr(self, key) - getattr(earlier, key) for key in SUMMED})


SUMMED = ("travel_deg", "reversals", "torque_s", "heat_j", "stalled_s")


def budget_left(budget: Budget, today: Wear) -> dict[str, float]:
    return {key: max(getattr(budget, key) - getattr(today, key), 0) for key in BUDGETED}


class Hysteresis(Generic[Angle]):
    """Follows an angle, but not its turns back by less than `play_rad`. It takes one float or an array of them.

    The first move, which may go either way, must be more than `first_play_rad`: by default the same.

    Args:
        play_rad: The smallest turn back that counts.
        angle_rad: Where it starts.
        first_play_rad: The smallest first move that counts.
    """

    def __init__(self, play_rad: float, angle_rad: Angle, first_play_rad: float | None = None) -> None:
        self._play_rad, self._first_play_rad = play_rad, first_play_rad or play_rad
        self._furthest_rad: Angle = angle_rad
        self._last_move_rad: Angle = 0.0 * angle_rad

    def follow(self, angle_rad: Angle) -> tuple[Angle, Any]:
        """The distance moved, and whether it was a reversal."""
        # Truth values as factors, since np.where would be slow on the single floats of the control loop.
        moved_rad: Any = angle_rad - self._furthest_rad
        onwards, distance_rad = moved_rad * self._last_move_rad, abs(moved_rad)
        starts = (self._last_move_rad == 0) & (distance_rad > self._first_play_rad)
        moves = (onwards > 0) | (distance_rad > self._play_rad) | starts
        stays = 1 - moves
        self._furthest_rad = moves * angle_rad + stays * self._furthest_rad
        self._last_move_rad = moves * moved_rad + stays * self._last_move_rad
        return moves * distance_rad, moves & (onwards < 0)


class WearMeter:
    """One servo's wear over one connection.

    Args:
        bench: The servos, their loads and their limits.
        index: Which of the bench's joints.
    """

    def __init__(self, bench: Bench, index: int) -> None:
        joint, lag_s = bench.joints[index], float(response_of(bench).lag_s[index])
        self.wear = Wear()
        self.other_wear_today = Wear()  # from other connections; whoever keeps the record keeps this up to date
        self._joint, self._budget, self._actuator = joint, bench.budget, joint.actuator
        self._response_area = _response_area(bench.period_s, joint.actuator.delay_s, lag_s)
        self.restart(0.0)

    @property
    def today(self) -> Wear:
        return self.other_wear_today + self.wear

    def restart(self, angle_rad: float) -> None:
        """The shaft is here, and did not get here under torque."""
        noise_rad = NOISE_COUNTS * self._joint.model.rad_per_count
        self._travel = Hysteresis(noise_rad, angle_rad)
        self._turns = Hysteresis(max(REVERSAL_RAD, noise_rad), angle_rad)
        self._reported_speed_rad_s = 0.0

    def add(self, sample: Sample, speed_rad_s: float, step_s: float, stalled: bool) -> None:
        wear, servo = self.wear, self._actuator
        for angle_rad in self._path_to(sample, speed_rad_s, step_s):
            wear.travel_deg += math.degrees(self._travel.follow(angle_rad)[0])
            wear.reversals += self._turns.follow(angle_rad)[1]
        wear.torque_s += step_s
        winding_v = sample.supply_v * sample.effort - servo.kt_nm_a * speed_rad_s
        wear.heat_j += winding_v**2 / servo.resistance_ohm * step_s
        wear.stalled_s += step_s * stalled
        wear.peak_temp_c = max(wear.peak_temp_c, sample.temp_c)

    def check_budget(self) -> None:
        for key, what in BUDGETED.items():
            allowed = getattr(self._budget, key)
            if getattr(self.other_wear_today, key) + getattr(self.wear, key) >= allowed:
                raise SafetyStop(
                    "budget",
                    f"{self._joint.name!r} has spent today's budget for {what} ({key} = {allowed:g}). It comes back "
                    f"within 24 hours, or raise {key} under [budget] in the bench file.",
                )

    def forecast(self) -> tuple[float, str]:
        """How long the budget lasts at this connection's pace, in seconds and in words."""
        left, wear = budget_left(self._budget, self.today), self.wear
        lasts_s, key = min((left[key] / used * wear.torque_s, key) for key in BUDGETED if (used := getattr(wear, key)))
        lasts = f"{lasts_s / 3600:.1f} h" if lasts_s >= 5400 else f"{lasts_s / 60:.0f} min"
        lasts = f"{lasts_s:.0f} s" if lasts_s < 90 else lasts
        budget = f"today's budget for {BUDGETED[key]} of {self._joint.name!r}"
        return lasts_s, f"At this pace, {budget} will last another {lasts}."

    def _path_to(self, sample: Sample, speed_rad_s: float, step_s: float) -> list[float]:
        """A chattering shaft turns back between samples. The speeds that it reports at both show how far it went."""
        first, last = self._reported_speed_rad_s, sample.reported_speed_rad_s
        self._reported_speed_rad_s = last
        if first * last >= 0 and first * speed_rad_s >= 0:
            return [sample.angle_rad]
        moved = first * _SHARES + (last - first) * self._response_area
        moved += (speed_rad_s - moved[-1]) * _SHARES**2 * (3 - 2 * _SHARES)  # bend it to end where the encoder says
        return list((sample.angle_rad + (moved - speed_rad_s) * step_s).tolist())


def _response_area(period_s: float, delay_s: float, lag_s: float) -> Array:
    """The distance covered by each of _SHARES, in periods, if a command takes speed from 0 to 1 within the period."""
    acting_s = np.maximum(_SHARES * period_s - min(delay_s, period_s / 2), 0.0)
    rise = -np.expm1(-acting_s / lag_s)
    return np.asarray((acting_s - lag_s * rise) / (rise[-1] * period_s))

"""From one sensor's numbers to its joint's position: whole turns, repeats, stray readings and jumps."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from servo_rl.bench.sensor import Sensor

BEYOND_SHARE = 0.25  # of its travel: further past an end, a number means "no target", as a range finder's 8190 does
NOISE_DEVIATIONS, NOISE_STEPS = 8, 3
SPEED_MEMORY_S = 0.2
LONGEST_REPEAT_S = 0.06  # for which a board may print an old measurement again
JUMP_READINGS, JUMP_S = 3, 0.12  # a stray reading that lasts for both is a jump
LOOKED_AT = 8  # of the numbers that come in one step
COUNTING_S, MOST_COUNTS = 1.0, 30
FRESH_SHARE = 0.6  # if fewer of its numbers ever differ from the one before, a sensor gives each measurement repeatedly


class Leeway(NamedTuple):
    """How far a joint may get from one reading to the next, beyond twice what its recent speed explains."""

    stride: float
    knock_speed: float  # such as from a hand


HINGE, SLIDE = Leeway(math.radians(5), 10.0), Leeway(0.015, 1.0)


class _Stray(NamedTuple):
    """Readings that agree with each other, and not with those before."""

    position: float  # the latest
    leap: float  # to the first
    since_s: float
    readings: int


class Track:
    """Call `take` once for each control step.

    Attributes:
        position: The newest believable one. A hinge's counts whole turns.
        seen_s: When a believable number last came, even if only as a repeat.
        jump: The size of a jump that has lasted, until someone clears it. The position has then followed it.
        beyond: The latest number's position, if that was far past the joint's ends.
        strays: How many readings were dropped.
        rate_hz: How often it has measured of late.
    """

    def __init__(self, sensor: Sensor) -> None:
        self.sensor = sensor
        self.position, self.seen_s, self.strays, self._trusting = 0.0, -math.inf, 0, True
        self.jump: float | None = None
        self.beyond: float | None = None
        self._speed = self._gap_s = 0.0
        self._changed_s = self._new_s = -math.inf
        self._last_number, self._changes, self._counted_s, self.rate_hz = math.nan, 0, -math.inf, 0.0
        self._numbers, self._counts = 0, deque[tuple[float, float]](maxlen=MOST_COUNTS)
        self._stray: _Stray | None = None

    def expect(self, position: float) -> None:
        """The joint has been put there. The next reading is believed, whatever it is."""
        self.position, self.jump, self._stray, self._speed, self._trusting = position, None, None, 0.0, True

    def turn_towards(self, position: float) -> None:
        """Drop whole turns."""
        if not self.sensor.slides:
            self.position = position + math.remainder(self.position - position, math.tau)

    def take(self, numbers: Sequence[float], now_s: float) -> bool:
        """Returns whether there is a new reading among them."""
        self._count_changes(numbers, now_s)
        positions = [position for number in numbers[-LOOKED_AT:] if (position := self._within_ends(number)) is not None]
        if not positions:
            return False
        if len(positions) > 2 and self._is_garbled(*positions[-3:]):
            del positions[-1]
        newest = positions.pop()
        if self._trusting:
            self.position += self._way(self.position, newest)
            self.seen_s = self._changed_s = self._new_s = now_s
            self._trusting, self._gap_s = False, 0.0
            return True
        gap_s = now_s - self.seen_s
        if self._stray and abs(self._way(self._stray.position, newest)) < abs(self._way(self.position, newest)):
            way = self._follow_stray(self._stray, newest, now_s)
        else:
            # Lines that were held up may come with the next step's.
            over_s = max(gap_s, self._gap_s, min(now_s - self._changed_s, LONGEST_REPEAT_S))
            reach = self._least_reach + (2 * self._speed + self._leeway.knock_speed) * over_s
            way = self._way(self.position, newest)
            self._stray = _Stray(newest, way, now_s, 1) if abs(way) > reach else None
            if self._stray:
                ways = (self._way(self.position, position) for position in reversed(positions))
                way = next((each for each in ways if abs(each) <= reach), None)
        self.strays += self._stray is not None
        return way is not None and self._accept(way, gap_s / len(numbers), now_s)

    def _count_changes(self, numbers: Sequence[float], now_s: float) -> None:
        self._changes += sum(now != before for before, now in pairwise([self._last_number, *numbers]))
        self._last_number, self._numbers = numbers[-1] if numbers else self._last_number, self._numbers + len(numbers)
        if numbers and (elapsed_s := now_s - self._counted_s) >= COUNTING_S:
            self._counts.append((self._changes / elapsed_s, self._numbers / elapsed_s))
            changes_hz, numbers_hz = (sorted(each) for each in zip(*self._counts, strict=True))
            lively_hz, usual_hz = changes_hz[len(changes_hz) * 7 // 8], numbers_hz[len(numbers_hz) // 2]
            self.rate_hz = usual_hz if lively_hz > FRESH_SHARE * usual_hz else lively_hz
            self._changes, self._numbers, self._counted_s = 0, 0, now_s

    def _is_garbled(self, first: float, second: float, third: float) -> bool:
        """Lines that come close together show a lost digit that would pass for the motion of a whole step."""
        before, last = self._way(first, second), self._way(second, third)
        return abs(last) > self._least_reach + 3 * abs(before)

    def _follow_stray(self, stray: _Stray, newest: float, now_s: float) -> float | None:
        """The way to the newest reading, if that is now to be believed."""
        stride = abs(self._way(stray.position, newest))
        self._stray = stray._replace(position=newest, readings=stray.readings + 1)
        if stray.readings > 1 or abs(stray.leap) > self._least_reach + 2 * stride:  # or else it simply moves that fast
            if self._stray.readings < JUMP_READINGS or now_s - stray.since_s < JUMP_S:
                return None
            self.jump = stray.leap
        self._stray = None
        return self._way(self.position, newest)

    def _accept(self, way: float, spacing_s: float, now_s: float) -> bool:
        """Returns whether it is new. A board or a function may give each measurement many times."""
        self._gap_s, self.seen_s = now_s - self.seen_s, now_s
        if abs(way) < 1e-12:
            period_s = 1 / self.sensor.known.rate_hz
            if spacing_s < 0.7 * period_s and now_s - self._new_s < 1.5 * period_s:
                return False
        else:
            since_s = max(now_s - self._changed_s, 1e-4)
            self._speed = max(abs(way) / since_s, self._speed * math.exp(-since_s / SPEED_MEMORY_S))
            self._changed_s = now_s
            self.position += way
        self._new_s = now_s
        return True

    @property
    def _leeway(self) -> Leeway:
        return SLIDE if self.sensor.slides else HINGE

    @property
    def _least_reach(self) -> float:
        known = self.sensor.known
        if self.sensor.slides and not self.sensor.calibrated:  # its scale may be a thousand times too large
            return math.inf
        return self._leeway.stride + NOISE_DEVIATIONS * known.noise_rad + NOISE_STEPS * known.step_rad

    def _way(self, start: float, end: float) -> float:
        return end - start if self.sensor.slides else math.remainder(end - start, math.tau)

    def _within_ends(self, number: float) -> float | None:
        sensor = self.sensor
        position, margin = sensor.to_rad(number), BEYOND_SHARE * (sensor.high_rad - sensor.low_rad)
        inside = (
            not (sensor.slides and sensor.calibrated) or sensor.low_rad - margin <= position <= sensor.high_rad + margin
        )
        self.beyond = None if inside else position
        return position if inside and math.isfinite(position) else None

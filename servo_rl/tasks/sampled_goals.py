"""Goals that come as samples, each held until the next: at any rate, with noise, gaps, jumps and false detections.

Nothing says when a sample is new but that its value changes. So a value that stays may mean that the next sample is not
yet due, that some were lost, or that the goal has stopped. Each stream's own past decides.
"""

import math
from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.tasks.goal_filter import GoalFilter, Indices

CLEAR_RAD = math.radians(2)  # a difference that noise does not explain

# How long a value may stay before the goal is taken to have stopped there.
SLOWEST_INTERVAL_S = 0.25  # values that are further apart are steps, and not a path
ORDINARY_INTERVAL_S = 0.15  # a longer one is a gap
LONGEST_GAP_S, GAP_MEMORY_S = 0.45, 10.0
NOISY_RAD, NOISY_PATIENCE_S = math.radians(0.3), 0.25  # a noisy value changes even if its goal has stopped
ENDING_S_PER_SAMPLE, LONGEST_ENDING_S = 0.1, 1.5  # the longer a stream has run, the later it is taken to have ended

# A jump is believed at once, unless one has lately come back, and so was false.
WARY_S = 10.0
FALSE_DENSITY_PER_RAD, WARY_FALSE_DENSITY_PER_RAD = 0.002, 0.05  # a sample that is less likely than this is a jump
AGREEING_S, MOST_DOUBTS = 0.06, 6  # then it takes samples that agree for so long, or so many that do not
AGREEING_SPEED_SHARE = 1 / 3  # of the speed limit
RETURNING_SAMPLES = 6  # within these, a goal that is back exactly where it had stayed has never left
UNKNOWN_SPEED_PERIODS = 0.01  # a speed that is measured over so short a time says nothing

# A goal that is probably still is held quite still.
STILL_FROM, STILL_UNTIL = 0.5, 0.1  # probabilities
STILL_PLAY_SHARE = 0.3  # of the noise: a smaller change of the estimate is not passed on
CORRECTING_S = 0.14  # over which a moving goal's estimate takes a small correction

# A policy learns on exact goals, and would answer the jumps of a noisy acceleration harder than the shield allows.
ACCELERATION_DISCOUNT = 0.55

# How old a sample is when it is first seen. After a long interval it is older than after a short one.
FAST_AGE_PERIODS, SLOW_AGE_PERIODS = 0.25, 0.42  # with a new sample in every period, and with fewer
AGE_PER_INTERVAL, AGE_MEMORY, LEAST_INTERVAL_GAIN = 0.5, 0.4, 0.05

_STREAM = np.dtype(
    [
        ("samples", np.float64),  # that came after an ordinary interval
        ("interval_periods", np.float64),  # the mean of those intervals
        ("older_periods", np.float64),  # how much older than usual the latest sample was
        ("patience_s", np.float64),  # the longest that a value has lately stayed while its goal moved on
        ("finest_per_rad", np.float64),  # one over the smallest change so far, which shows coarse pixels
        ("doubts", np.float64),  # the latest samples in a row that the filter did not take
        ("agreeing_s", np.float64),  # for how long those have agreed with each other
        ("stayed_rad", np.float64),  # the latest value that stayed for longer than an ordinary interval
        ("since_stay", np.float64),  # samples
        ("still", bool),
        ("angle_rad", np.float64),  # the latest estimate
        ("speed_rad_s", np.float64),  # and its speed over the period after that
    ]
)


class Samples(NamedTuple):
    """What each chosen stream shows in one control period."""

    given_rad: Array
    earlier_rad: Array  # a period before
    interval_s: Array  # since that value was new


class SampledGoals:
    """Follows those that are chosen, out of many streams. The arrays of its later calls cover only the chosen ones.

    Args:
        period_s: The control period.
        max_speed_rad_s: The speed limit of every stream.
    """

    def __init__(self, period_s: float, max_speed_rad_s: Array) -> None:
        self._period_s, self._max_speed_rad_s = period_s, max_speed_rad_s
        self._wary_s = np.zeros(len(max_speed_rad_s))  # it counts down only while a stream is chosen
        self._left_rad = np.full(len(max_speed_rad_s), math.nan)  # by the latest step that was believed
        self._places, self._streams, self._filter = np.zeros(0, np.intp), np.zeros(0, _STREAM), GoalFilter(period_s)

    def forget(self, which: Mask) -> None:
        """Those among all the streams have never shown a false sample."""
        self._wary_s[which], self._left_rad[which] = 0.0, math.nan

    def believe(self, stepped: Mask, from_rad: Array) -> Mask:
        """Among all the streams, which of those that have `stepped` need not be chosen for that."""
        believed = stepped & (self._wary_s <= 0)
        self._left_rad[believed] = from_rad[believed]
        return np.asarray(believed)

    def choose(self, places: Indices, new: Mask, samples: Samples, earlier_rad_s: Array) -> None:
        """Follow the streams at these sorted places. Those that are `new` had those speeds a period ago."""
        if new.any() or len(places) != len(self._places):
            sources = np.where(new, -1, np.searchsorted(self._places, places))
            self._places, self._streams = places, np.append(self._streams, np.zeros(1, _STREAM))[sources]
            self._filter.regroup(sources)
        if new.any():
            (given_rad, earlier_rad, interval_s), period_s = samples, self._period_s
            resumed = (interval_s > period_s) & (interval_s <= SLOWEST_INTERVAL_S)
            speed_rad_s = np.where(resumed, (given_rad - earlier_rad) / interval_s, earlier_rad_s)
            over_s = np.where(resumed, interval_s, period_s * np.where(speed_rad_s == 0, UNKNOWN_SPEED_PERIODS, 1.0))
            angle_rad = np.where(resumed, given_rad - speed_rad_s * period_s, earlier_rad)
            self._filter.restart(new, angle_rad, speed_rad_s * over_s, over_s)
            self._streams["stayed_rad"][new] = self._left_rad[places[new]]

    def update(self, samples: Samples) -> tuple[tuple[Array, Array, Array], Mask]:
        """Each goal's angle, its speed over the latest period and its acceleration, and which streams have ended."""
        streams, goals, period_s = self._streams, self._filter, self._period_s
        fresh, wary = samples.given_rad != samples.earlier_rad, self._wary_s[self._places] > 0
        self._wary_s[self._places] -= period_s
        streams["patience_s"] *= 1 - period_s / GAP_MEMORY_S
        goals.predict()
        if fresh.any():
            self._take(samples, fresh, wary)

        angle_rad, speed_rad_s, acceleration_rad_s2 = goals.state
        noise_rad, held_s = goals.noise_rad, np.where(fresh, 0.0, samples.interval_s)
        still = goals.stillness > np.where(streams["still"], STILL_UNTIL, STILL_FROM)
        noisy = (noise_rad > NOISY_RAD) & (2 * noise_rad * streams["finest_per_rad"] > 1)
        overdue = held_s > streams["patience_s"] + NOISY_PATIENCE_S * noisy
        ended = held_s > np.minimum(SLOWEST_INTERVAL_S + ENDING_S_PER_SAMPLE * streams["samples"], LONGEST_ENDING_S)
        as_given = ended | np.where(streams["doubts"] > 0, ~wary | (held_s > SLOWEST_INTERVAL_S), overdue & ~still)

        moving, slow = ~(as_given | still), streams["interval_periods"] > 1 + 2 * LEAST_INTERVAL_GAIN
        age_s = period_s * np.where(slow, SLOW_AGE_PERIODS, FAST_AGE_PERIODS * (1 - goals.in_step))
        angle_rad = angle_rad + moving * age_s * speed_rad_s
        speed_rad_s = moving * (speed_rad_s + (age_s - period_s / 2) * acceleration_rad_s2)
        # Small corrections are put off: the shaft would only jerk after them.
        correction_rad = angle_rad - streams["angle_rad"] - moving * period_s * streams["speed_rad_s"]
        stays = still & streams["still"] & (np.abs(correction_rad) < STILL_PLAY_SHARE * noise_rad)
        later_rad = math.exp(-period_s / CORRECTING_S) * correction_rad.clip(-2 * noise_rad, 2 * noise_rad)
        angle_rad = np.where(stays, streams["angle_rad"], angle_rad - moving * later_rad)
        streams["angle_rad"] = angle_rad = np.where(as_given, samples.given_rad, angle_rad)
        streams["speed_rad_s"], streams["still"] = speed_rad_s + period_s * acceleration_rad_s2 * moving, still
        trusted = moving * (1 - ACCELERATION_DISCOUNT * np.minimum(noise_rad / NOISY_RAD, 1.0))
        return (angle_rad, speed_rad_s, trusted * acceleration_rad_s2), ended

    def _take(self, samples: Samples, fresh: Mask, wary: Mask) -> None:
        """Give the filter its new samples, and restart it where a goal has jumped, or had stopped."""
        (given_rad, earlier_rad, interval_s), streams, goals = samples, self._streams, self._filter
        expected_rad, stride_rad = goals.state[0], given_rad - earlier_rad
        from_earlier_rad, from_expected_rad = np.abs(stride_rad), np.abs(given_rad - expected_rad)
        apart = fresh & (np.abs(expected_rad - earlier_rad) > CLEAR_RAD)
        kept_course = apart & (2 * from_expected_rad < from_earlier_rad)
        left_course = apart & (2 * from_earlier_rad < from_expected_rad)
        doubted, on_a_path = streams["doubts"] > 0, interval_s <= SLOWEST_INTERVAL_S
        had_stopped = left_course & ~doubted & (interval_s > streams["patience_s"] + self._period_s)
        self._time_samples(fresh, interval_s, kept_course & ~doubted)
        streams["finest_per_rad"] = np.maximum(streams["finest_per_rad"], fresh / (from_earlier_rad + 1e-9))
        stayed, far = fresh & (interval_s > ORDINARY_INTERVAL_S), from_earlier_rad > CLEAR_RAD
        streams["stayed_rad"] = np.where(stayed, earlier_rad, streams["stayed_rad"])
        streams["since_stay"] = np.where(stayed, 1, streams["since_stay"] + fresh)
        returned = far & (given_rad == streams["stayed_rad"]) & (streams["since_stay"] <= RETURNING_SAMPLES)
        least_density_per_rad = np.where(wary, WARY_FALSE_DENSITY_PER_RAD, FALSE_DENSITY_PER_RAD)
        least_density_per_rad[far & (interval_s > SLOWEST_INTERVAL_S) & (streams["samples"] == 0)] = math.inf  # a step
        refused = goals.update(fresh, given_rad, streams["older_periods"] * self._period_s, least_density_per_rad)
        self._wary_s[self._places[returned | (doubted & kept_course & ~refused & on_a_path)]] = WARY_S

        near = from_earlier_rad < CLEAR_RAD + AGREEING_SPEED_SHARE * self._max_speed_rad_s[self._places] * interval_s
        agreeing_s = np.where(doubted & refused & near, streams["agreeing_s"] + interval_s, 0.0)
        doubts = refused * (streams["doubts"] + 1)
        proved = (agreeing_s >= AGREEING_S) | (doubts >= MOST_DOUBTS)
        anew = returned | had_stopped | np.where(wary & on_a_path, proved, doubted & (refused | left_course))
        if anew.any():
            goals.restart(
                anew, given_rad, stride_rad * (on_a_path & ~returned), np.minimum(interval_s, SLOWEST_INTERVAL_S)
            )
        for name, values in (("doubts", doubts), ("agreeing_s", agreeing_s)):
            streams[name] = np.where(fresh, values * ~anew, streams[name])

    def _time_samples(self, fresh: Mask, interval_s: Array, moved_on: Mask) -> None:
        """Learn each stream's pace. `moved_on` are those whose goal clearly kept moving while its value stayed."""
        streams, periods = self._streams, interval_s / self._period_s
        ordinary = fresh & (interval_s <= np.where(streams["samples"] < 2, SLOWEST_INTERVAL_S, ORDINARY_INTERVAL_S))
        streams["samples"] += ordinary
        gain = np.maximum(LEAST_INTERVAL_GAIN, 1 / np.maximum(streams["samples"], 1))
        streams["interval_periods"] += gain * np.where(ordinary, periods - streams["interval_periods"], 0.0)
        older = AGE_MEMORY * streams["older_periods"] + AGE_PER_INTERVAL * (periods - streams["interval_periods"])
        streams["older_periods"] = np.where(fresh, ordinary * older.clip(-0.5, 0.5), streams["older_periods"])
        stayed_s = np.minimum(interval_s, LONGEST_GAP_S) - self._period_s / 4
        streams["patience_s"] = np.maximum(streams["patience_s"], (ordinary | moved_on) * stayed_s)

"""Moving rigs for longer than one control period, which some tasks do between or within their steps."""

import math
from typing import Protocol

import numpy as np

from servo_rl.backend import Array, Reading
from servo_rl.bench import Bench
from servo_rl.stillness import NOISE_COUNTS, Stillness

STILL_GOAL_COUNTS = 1.5  # a goal at rest creeps by less


class Drive(Protocol):
    """A task's way to its rigs, which leads through the shield."""

    reading: Reading  # of every servo

    def tick(self, request: Array) -> Reading:
        """Hold `request`, which is for the task's own joints, for one control period."""


def hold_until_still(drive: Drive, bench: Bench, request: Array, still_for_s: float, longest_s: float) -> None:
    """Hold `request` until every shaft, and the shield's command to it, has been still for `still_for_s`."""
    tolerance = np.multiply.outer([NOISE_COUNTS, STILL_GOAL_COUNTS], bench.rad_per_count)[:, None]
    stillness = Stillness(np.array([drive.reading.angle_rad, np.full_like(drive.reading.angle_rad, np.inf)]), tolerance)
    for period in range(1, math.ceil(longest_s * bench.rate_hz) + 1):
        reading = drive.tick(request)
        setpoint = reading.command.setpoint if reading.command else reading.angle_rad
        if stillness.has_lasted(still_for_s, np.array([reading.angle_rad, setpoint]), period * bench.period_s):
            return

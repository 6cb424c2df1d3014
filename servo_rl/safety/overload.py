"""Some firmware goes limp after a few seconds above its Overload Torque, which would drop an arm."""

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.bench.workspace import lasting_efforts
from servo_rl.safety.response import Response

STRAINING_S = 1.0  # half of what the firmware allows
EASED_SHARE = 0.5  # of the lasting effort, since a loop may be stiffer than the bench says


class Overload:
    """Has a joint that strains ease off for a moment, which restarts its firmware's timer.

    Args:
        bench: The rig.
        response: What the bench claims of its joints.
        rigs: How many rigs run side by side.

    Attributes:
        lasting_effort: Per joint, the most that it can keep up.
    """

    def __init__(self, bench: Bench, response: Response, rigs: int) -> None:
        self.lasting_effort = lasting_efforts(bench)
        self._trips, self._period_s = self.lasting_effort < response.max_effort, bench.period_s
        self._eased_rad = EASED_SHARE * self.lasting_effort / response.stiffness_per_rad
        self._straining_s = np.zeros((rigs, len(bench.joints)))

    def reset(self, rigs: Mask | slice) -> None:
        self._straining_s[rigs] = 0.0

    def leads_rad(self, most_rad: Array, reading: Reading) -> Array:
        """How far each goal may be from its shaft, up to `most_rad`. Call it once for each reading."""
        if reading.effort is None or not self._trips.any():
            return most_rad
        straining = (np.abs(reading.effort) >= self.lasting_effort) & self._trips
        self._straining_s = (self._straining_s + self._period_s) * straining
        return np.where(self._straining_s > STRAINING_S, self._eased_rad, most_rad)

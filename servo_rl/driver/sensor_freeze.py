"""Telling a frozen sensor from a joint that is really still: only the first reads the same while it is being moved."""

import math

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.servos.parameters import GRAVITY_M_S2

STILL_STEPS, STILL_DEVIATIONS = 2.5, 5.0
FIRST_LOOK_S = 0.06
MISSED_RAD, MISSED_M, MISSED_BANDS = math.radians(8), 0.02, 4  # motion that no working sensor misses
EXACT_SHARE, MEASURED_SHARE = 0.5, 0.4  # of that: if not even the last digit changes, and if a twin knows the friction
ASKEW_RAD, MEASURED_ASKEW_RAD = math.radians(6), math.radians(3)  # a wrong zero or a leaning rig may explain this tilt
FRICTION_MARGIN, DAMPING_RATIO = 3.0, 0.2
AT_STOP_SHARE = 0.5  # of the way from its middle to an end. Beyond that may be a stop that the description lacks
LATE_S, LATE_READINGS = 0.15, 2  # on top of its known delay, for the sensor to show that motion
UPRIGHT_RAD, STANDING_S = math.radians(150), 0.8
STEP_S, LONGEST_S = 0.01, 0.1


class FreezeCheck:
    """While the sensor reads the same, this works out the least that gravity and the servos must have moved its joint.

    Args:
        bench: The rig.
        index: Which of its sensors.
        exact: Whether only the very same number counts. If not, so does one that flickers, as from a loose wire.
    """

    def __init__(self, bench: Bench, index: int, *, exact: bool) -> None:
        self._sensor, self._mechanism = bench.sensors[index], bench.full_mechanism
        self._driven, self._joint, known = len(bench.joints), len(bench.joints) + index, self._sensor.known
        self.band = max(STILL_STEPS * known.step_rad, STILL_DEVIATIONS * known.noise_rad)
        missed = MISSED_M if self._sensor.slides else MISSED_RAD
        self._exact = exact
        if exact:
            self.band, missed = known.step_rad / 2, missed * EXACT_SHARE * (MEASURED_SHARE if self._sensor.twin else 1)
        self._missed = max(missed, MISSED_BANDS * max(self.band, known.step_rad))
        self._late_s = known.delay_s + LATE_READINGS / known.rate_hz + LATE_S
        self.restart(math.nan, 0.0)

    def restart(self, position: float, time_s: float) -> None:
        self._anchor, self._since_s, self._time_s, self._overdue_s = position, time_s, time_s, math.inf
        self._moved = self._speed = 0.0
        self._servo_speeds: Array | None = None

    def is_frozen(self, pose: Array, servo_speeds: Array, time_s: float) -> bool:
        """Call it with each reading. `pose` has every joint."""
        if not abs(pose[self._joint] - self._anchor) <= self.band:
            self.restart(float(pose[self._joint]), time_s)
        elapsed_s, self._time_s = min(time_s - self._time_s, LONGEST_S), time_s
        if time_s - self._since_s < FIRST_LOOK_S:
            return False
        if self._servo_speeds is None:
            self._weigh(pose)
        else:
            self._speed -= float(self._coupling @ (servo_speeds - self._servo_speeds))
            self._move(self.pull(pose), elapsed_s)
        self._servo_speeds = servo_speeds
        missed = self._missed
        if self._exact and self._is_upright:  # it cannot stand there for long without moving by a step
            missed = max(missed * math.exp((self._since_s - time_s) / STANDING_S), MISSED_BANDS * self.band)
        if abs(self._moved) > missed:
            self._overdue_s = min(self._overdue_s, time_s + self._late_s)
        return time_s >= self._overdue_s

    def cannot_rest(self, pose: Array) -> bool:
        """Whether gravity would move the joint from there, by far more than any doubt."""
        self._weigh(pose)
        return not self._sensor.slides and abs(self.pull(pose)) > self._friction + self._doubt / 2 > 0

    def pull(self, pose: Array) -> float:
        """The acceleration by gravity, less what is in doubt, and none towards a stop."""
        pull = -float(self._mechanism.holding_nm(pose)[self._joint]) / self._inertia
        return 0.0 if pull * self._stop_side > 0 else _less(pull, self._doubt)

    def _weigh(self, pose: Array) -> None:
        sensor, joint, known = self._sensor, self._joint, self._sensor.known
        row = self._mechanism.mass_matrix(pose)[joint]
        self._inertia = float(row[joint])
        self._coupling = row[: self._driven] / self._inertia
        weight, turn_rad = (known.mass_kg * GRAVITY_M_S2, 0.0) if sensor.slides else self._mechanism.swing(pose, joint)
        weight, self._is_upright = float(weight), abs(float(turn_rad)) > UPRIGHT_RAD
        self._stiffness = 0.0 if sensor.slides else weight / self._inertia
        self._doubt = math.sin(MEASURED_ASKEW_RAD if sensor.twin else ASKEW_RAD) * weight / self._inertia
        self._friction = FRICTION_MARGIN * known.coulomb_nm / self._inertia
        self._damping = FRICTION_MARGIN * known.viscous_nm_s / self._inertia
        self._damping += 2 * DAMPING_RATIO * math.sqrt(self._stiffness)
        off_middle, half = float(pose[joint]), (sensor.high_rad - sensor.low_rad) / 2
        if math.isfinite(half):
            off_middle -= sensor.low_rad + half
            self._stop_side = off_middle * (abs(off_middle) > AT_STOP_SHARE * half)
        else:
            self._stop_side = off_middle * sensor.slides

    def _move(self, pull: float, seconds: float) -> None:
        """Gravity is taken to pull the joint back wherever it is, so that a balanced pendulum raises no alarm."""
        steps = math.ceil(seconds / STEP_S)
        for step_s in np.full(steps, seconds / max(steps, 1)).tolist():
            speed = (self._speed + (pull - self._stiffness * self._moved) * step_s) / (1 + self._damping * step_s)
            self._speed = _less(speed, self._friction * step_s)
            self._moved += self._speed * step_s
        if self._moved * self._stop_side > 0:
            self._moved = self._speed = 0.0


def _less(value: float, amount: float) -> float:
    return math.copysign(max(abs(value) - amount, 0.0), value)

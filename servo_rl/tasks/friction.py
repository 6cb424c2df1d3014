"""What a policy needs to know of friction on an arm, where it can hold a joint degrees from its goal."""

import math

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.bench import Joint

# These give the inputs their meaning, so changing one would change what a saved policy does.
DIRECTION_RAD = math.radians(0.4)  # an error this large says which way the joint must go
FULLY_OFF_RAD = math.radians(0.6)
ARRIVED_COUNTS, MOVED_COUNTS = 1.4, 1.8
RAMP_S, LONGEST_STUCK_S = 0.4, 1.6


class Friction:
    """The twin's friction, and how long each joint has been stuck by more than the twin knows.

    Args:
        joints: Those that the task moves.
        rigs: How many rigs run side by side.
        period_s: The control period.
    """

    def __init__(self, joints: list[Joint], rigs: int, period_s: float) -> None:
        servos = [joint.actuator for joint in joints]
        self._unloaded_nm = np.array([servo.coulomb_nm + servo.stribeck_nm for servo in servos])
        self._load_share = np.array(
            [
                each.motor_friction + each.external_friction + each.motor_stribeck + each.external_stribeck
                for each in servos
            ]
        )
        self._count_rad, self._period_s = np.array([joint.model.rad_per_count for joint in joints]), period_s
        # The time has the sign of the error, and falls back as soon as the joint slips.
        self._stuck_s, self._stuck_at_rad = np.zeros((2, rigs, len(joints)))

    def inputs(self, holding_nm: Array, error_rad: Array) -> dict[str, Array]:
        """What it takes beyond holding the load to start each joint towards its goal, and more while it is stuck."""
        breakaway_nm = self._unloaded_nm + self._load_share * np.abs(holding_nm)
        return {
            "breakaway_torque": breakaway_nm * np.tanh(error_rad / DIRECTION_RAD),
            "stuck_torque": breakaway_nm * self._stuck_s / RAMP_S,
        }

    def reset(self, which: Mask, angle_rad: Array) -> None:
        self._stuck_s[which], self._stuck_at_rad[which] = 0.0, angle_rad[which]

    def update(self, angle_rad: Array, error_rad: Array) -> None:
        """Motion is counted from where the joint stuck, so that neither the rate nor a flickering count matters."""
        slip = np.abs(angle_rad - self._stuck_at_rad) / (MOVED_COUNTS * self._count_rad)
        self._stuck_at_rad = np.where(slip > 1, angle_rad, self._stuck_at_rad)
        off = np.tanh(self.beyond_arrival(error_rad) * np.sign(error_rad) / FULLY_OFF_RAD)
        stuck_s = (self._stuck_s + off * self._period_s) / (1 + (slip > 1) * np.square(slip * slip))
        self._stuck_s = stuck_s.clip(-LONGEST_STUCK_S, LONGEST_STUCK_S)

    def beyond_arrival(self, error_rad: Array) -> Array:
        """The size of an error, less what is too small to be worth a move."""
        return np.asarray(np.maximum(np.abs(error_rad) - ARRIVED_COUNTS * self._count_rad, 0.0))

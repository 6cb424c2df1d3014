"""Reading the encoders of an arm that a hand moves. Torque is never switched on."""

import math
from collections.abc import Sequence

import numpy as np

from servo_rl.backend import Array
from servo_rl.driver import arming, homing
from servo_rl.driver.bus import Bus
from servo_rl.driver.device import MEDIAN_READS
from servo_rl.driver.joint_servo import JointServo
from servo_rl.driver.sensing import Sensing
from servo_rl.errors import SafetyStop, SetupError
from servo_rl.mechanism.angles import turn_rad
from servo_rl.servos.registers import Reg

SLOWEST_PERIOD_S = 5.0  # any link will do


class LimpArm:
    """It writes nothing unless it is told to let go, or a servo is set up in a way that hides its encoder.

    Args:
        bus: The open bus.
        servos: Whose models have been checked.

    Attributes:
        reporting: Per servo, as `homing.reporting` gives it.
    """

    def __init__(self, bus: Bus, servos: Sequence[JointServo]) -> None:
        self.servos, self.clock = servos, bus.clock
        self.rad_per_count = np.array([servo.model.rad_per_count for servo in servos])
        for servo in servos:
            if homing.hides_encoder(servo):
                arming.let_go(servo)
                arming.clear_inherited(servo)
        self.reporting = [homing.reporting(servo) for servo in servos]
        self._sensing = Sensing(bus, servos, SLOWEST_PERIOD_S)
        self._sensing.measure_link(None)

    @property
    def torque_on(self) -> bool:
        return any(servo.read(Reg.TORQUE_ENABLE) for servo in self.servos)

    def let_go(self) -> None:
        for servo in self.servos:
            arming.let_go(servo)

    def encoders_rad(self) -> Array:
        """Each encoder's own count as an angle within one turn, all at one moment. Now and then one is nonsense."""
        try:
            self._sensing.read_motion(lambda: None)
        except SafetyStop as stop:
            raise SetupError(stop.message) from None
        signs, shifts = np.transpose(self.reporting)
        reported = np.array([servo.values[Reg.PRESENT_POSITION] for servo in self.servos])
        return np.asarray(signs * (reported - shifts) % np.rint(math.tau / self.rad_per_count) * self.rad_per_count)

    def steady_rad(self) -> Array:
        """Likewise, with the reading of several that is nearest to the others."""
        readings_rad = np.array([self.encoders_rad() for _ in range(MEDIAN_READS)])
        apart_rad = np.abs(turn_rad(readings_rad[:, None], readings_rad)).sum(axis=0)
        return np.asarray(readings_rad[apart_rad.argmin(axis=0), np.arange(len(self.servos))])

"""What every backend offers. Arrays are [rigs, joints] in SI units, with each joint's zero and direction applied."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Image = NDArray[np.uint8]
BackendName = Literal["fast", "bullet", "mock", "servo"]
DRIVER_BACKENDS = ("mock", "servo")


class Command(NamedTuple):
    """What the shield lets through to the servo."""

    setpoint: Array  # an angle [rad], a duty [-1, 1] or a current [A], by control mode
    effort_cap: Array  # the largest duty that the servo may use for it
    limited: Mask  # where the shield changed the request


@dataclass(frozen=True)
class Reading:
    """What a servo reports at the end of a control step."""

    time_s: float  # when the angle was sampled, on the backend's own clock
    angle_rad: Array  # in whole encoder steps; a continuous joint's is not wrapped
    speed_rad_s: Array  # change of angle over the step: the speed registers lag by an amount that makers do not state
    command: Command | None = None  # sent straight after the previous reading; None after a reset
    supply_v: Array | None = None  # None in a simulator


class Backend(Protocol):
    """Rigs behind their shield. There is no way to command one that goes around it."""

    profile_speed_rad_s: Array  # [joints], as written to the servo

    def reset(self, pose_rad: Array | None = None, which: Mask | None = None) -> Reading:
        """Start an episode, arming first if need be.

        A simulated rig, the mock's too, is put at rest at `pose_rad` if that is given (only the rigs in `which`, a
        mask over rigs). A real servo stays where it is.
        """

    def step(self, request: Array) -> Reading:
        """Pass a request (in the unit of `Command.setpoint`) through the shield, and wait out one control period."""

    def rest(self) -> None:
        """Hold still until the next `reset` or `step`. Call it before slow work."""

    def close(self) -> None:
        """Lower the load and turn torque off. Safe to call twice."""

    def abort(self) -> None:
        """Turn torque off at once."""


class Simulator(Protocol):
    """Unshielded physics: what `fast` and `bullet` implement."""

    angle_rad: Array  # true angles
    speed_rad_s: Array

    def place(self, pose_rad: Array, which: Mask, actuators: NDArray[np.void], loads: NDArray[np.void]) -> None:
        """Put the rigs in `which` at rest, holding `pose_rad`, with new parameters. Arrays cover those rigs only."""

    def send(self, setpoint: Array, effort_cap: Array) -> None:
        """A command, which each rig obeys after its own delay."""

    def advance(self, seconds: float) -> None: ...

    def close(self) -> None: ...

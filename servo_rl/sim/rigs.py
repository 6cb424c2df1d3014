"""What every simulator does alike, whichever engine moves its links."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from servo_rl.backend import Array, Mask
from servo_rl.errors import SetupError
from servo_rl.mechanism import Masses, Mechanism
from servo_rl.mechanism.loads import Loader
from servo_rl.mechanism.passive import PASSIVE
from servo_rl.servos.parameters import LOAD
from servo_rl.sim.actuator import steps_in
from servo_rl.sim.servos import Servos, restart, send

RUNAWAY_RAD_S = 1000.0
NO_STOP = 1e9  # the kernels' quick arithmetic cannot take infinity
BEARING = np.dtype([(name, np.float64) for name in ("viscous_nm_s", "coulomb_nm", "low_rad", "high_rad")])


class Rigs(ABC):
    """A `Simulator`. Angles and speeds are [rigs, joints], passive joints included; the rest is [rigs, servos].

    Args:
        servos: The actuators of every rig.
        mechanism: The links that the servos move.
        stops: [(low, high), passive joints], where their end stops are. They meet those without a bounce.
    """

    def __init__(self, servos: Servos, mechanism: Mechanism, stops: Array | None = None) -> None:
        self.servos, self.mechanism = servos, mechanism
        self.loads = np.zeros(servos.states.shape, LOAD)
        self.angle_rad, self.speed_rad_s = (np.zeros((len(self.loads), mechanism.joints)) for _ in range(2))
        self.bearings = np.zeros((len(self.loads), mechanism.joints - mechanism.driven), BEARING)
        stops = np.array([-NO_STOP, NO_STOP]) if stops is None else stops.clip(-NO_STOP, NO_STOP)
        self.bearings["low_rad"], self.bearings["high_rad"] = stops
        self._passives: NDArray[np.void] | None = None
        self._loader = Loader(mechanism)

    def place(
        self, pose_rad: Array, which: Mask, actuators: NDArray[np.void], loads: NDArray[np.void],
        passives: NDArray[np.void] | None = None,
    ) -> None:  # fmt: skip
        """Until they are given PASSIVE records, passive joints are as in the mechanism, and have no friction."""
        armatures_kg_m2 = self.servos.actuators["armature_kg_m2"][which]
        same = self.loads[which].tobytes() == loads.tobytes() and (armatures_kg_m2 == actuators["armature_kg_m2"]).all()
        if passives is not None and passives.size:
            self._passives = np.zeros(self.bearings.shape, PASSIVE) if self._passives is None else self._passives
            same = same and self._passives[which].tobytes() == passives.tobytes()
            self._passives[which] = passives
            for term in ("viscous_nm_s", "coulomb_nm"):
                self.bearings[term][which] = passives[term]
        restart(self.servos, pose_rad[:, : self.mechanism.driven], which, actuators)
        self.loads[which], self.angle_rad[which], self.speed_rad_s[which] = loads, pose_rad, 0.0
        if not same:
            self._set_masses(which)
        self._restart(which)

    def send(self, setpoint: Array, effort_cap: Array) -> None:
        send(self.servos, setpoint, effort_cap)

    def advance(self, seconds: float) -> None:
        steps = steps_in(seconds)
        self._run(seconds / steps, steps)
        self.servos.ages_s[:] += seconds
        self.check_speeds()

    def check_speeds(self) -> None:
        if np.vdot(self.speed_rad_s, self.speed_rad_s) < RUNAWAY_RAD_S**2:  # quicker, and nearly always enough
            return
        for joint in np.flatnonzero(~(np.abs(self.speed_rad_s) < RUNAWAY_RAD_S).all(axis=0)):
            raise SetupError(
                f"The simulation diverged at {self.mechanism.names[joint]!r}, so it has no result. Check that joint's "
                "masses and lengths, and its twin's armature_kg_m2, or run `servo-rl identify` again."
            )

    def close(self) -> None:  # noqa: B027
        """Release the engine, if it needs that."""

    def _masses(self, which: Mask) -> Masses:
        """Of the rigs in `which`, with each servo's armature in its rotor."""
        armatures_kg_m2 = self.servos.actuators["armature_kg_m2"][which]
        passives = None if self._passives is None else self._passives[which]
        masses = self._loader.masses(self.loads[which], armatures_kg_m2, passives)
        masses.rotor_kg_m2[:, : self.mechanism.driven] += armatures_kg_m2
        return masses

    @abstractmethod
    def _set_masses(self, which: Mask) -> None:
        """The rigs in `which` have new loads or armatures."""

    @abstractmethod
    def _restart(self, which: Mask) -> None:
        """Put the rigs in `which` at rest where `angle_rad` says."""

    @abstractmethod
    def _run(self, step_s: float, steps: int) -> None:
        """Move on, and leave the result in `angle_rad` and `speed_rad_s`."""

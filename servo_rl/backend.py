"""What every backend offers. Arrays are [rigs, joints] in SI units, with each joint's zero and direction applied."""

import importlib.util
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Image = NDArray[np.uint8]

TYPICAL_DELAY_S = 0.015  # from a reading until the command that answers it acts, on a quick link


class BackendKind(NamedTuple):
    """What the rest of the program needs to know of a backend, without importing it."""

    place: str  # its name in a table of results
    status: str  # and on the dashboard
    episodes: int  # how many `eval` runs by default
    simulator: str | None = None  # "module:Class" of its `Simulator`; None where the driver talks to a servo
    library: str | None = None  # the outside engine that it imports
    most_rigs: int = 1  # side by side in an evaluation
    watched_episodes: int = 0  # for each point of a learning curve

    @property
    def installed(self) -> bool:
        return self.library is None or importlib.util.find_spec(self.library) is not None


# From the least real to the most.
BACKENDS = {
    "fast": BackendKind("simulator", "simulation", 200, "servo_rl.sim.fast:FastRigs", None, 4096, 200),
    "mujoco": BackendKind("MuJoCo", "MuJoCo simulation", 100, "servo_rl.sim.mujoco:MujocoRigs", "mujoco", 128, 64),
    "bullet": BackendKind(
        "PyBullet", "PyBullet simulation", 100, "servo_rl.sim.bullet:BulletRigs", "pybullet", 128, 64
    ),
    "mock": BackendKind("emulated servo", "emulated servo", 20),
    "servo": BackendKind("servo", "real servo", 20),
}
DRIVER_BACKENDS = tuple(name for name, kind in BACKENDS.items() if not kind.simulator)
ENGINES = tuple(name for name, kind in BACKENDS.items() if kind.library)

if TYPE_CHECKING:
    BackendName = str
    DriverName = str
else:  # the command line takes its choices from these
    BackendName, DriverName = Literal[tuple(BACKENDS)], Literal[DRIVER_BACKENDS]


class Command(NamedTuple):
    """What the shield lets through to the servo."""

    setpoint: Array  # an angle [rad], a duty [-1, 1] or a current [A], by control mode
    effort_cap: Array  # the largest duty that the servo may use for it
    limited: Mask  # where the shield changed the request
    integral_share: Array | None = None  # in position control: how much of the bench's I gain is in force


class PassiveReading(NamedTuple):
    """The newest reading of each passive joint's sensor. Arrays are [rigs, sensors], in radians or metres."""

    position: Array  # from the description's zero; a hinge's is not wrapped
    speed: Array  # the change between the last two readings that control steps used, over the time between those steps
    age_s: Array  # since the control step that first used it, so 0 if it is new. The sensor's own delay comes on top

    @classmethod
    def still(cls, position: Array) -> "PassiveReading":
        return cls(position, np.zeros_like(position), np.zeros_like(position))

    def followed_by(self, position: Array, is_new: Mask, step_s: float) -> "PassiveReading":
        """One control step later, in which `position` has come from the sensors that are `is_new`."""
        age_s = self.age_s + step_s
        speed = np.where(is_new, (position - self.position) / age_s, self.speed)
        return PassiveReading(np.where(is_new, position, self.position), speed, np.where(is_new, 0.0, age_s))


@dataclass(frozen=True)
class Reading:
    """What a servo reports at the end of a control step."""

    time_s: float  # when the angle was sampled, on the backend's own clock
    angle_rad: Array  # in whole encoder steps; a continuous joint's is not wrapped
    speed_rad_s: Array  # change of angle over the step: the speed registers lag by an amount that makers do not state
    command: Command | None = None  # sent straight after the previous reading; None after a reset
    supply_v: Array | None = None  # None in a simulator
    current_a: Array | None = None  # its size, and NaN on a model that senses none. None in a simulator
    effort: Array | None = None  # the motor's duty, from -1 to 1. Every backend gives it
    winding_a: Array | None = None  # a simulator's true current. For a servo, `Task.current_a` works it out
    delay_s: float = TYPICAL_DELAY_S  # until the command that answers it acts
    passive: PassiveReading | None = None  # None on a bench without sensors
    sensor_rates_hz: tuple[float, ...] = ()  # from the driver: how often each one's number changes when its joint moves

    @classmethod
    def idle(cls, angle_rad: Array, speed_rad_s: Array | None = None) -> "Reading":
        """Rigs under no drive, for asking a task or a policy what it would do there."""
        nothing = np.zeros_like(angle_rad)
        return cls(0.0, angle_rad, nothing if speed_rad_s is None else speed_rad_s, effort=nothing, winding_a=nothing)

    def of_joints(self, joints: list[int]) -> "Reading":
        """What those joints reported, without the command."""
        arrays: dict[str, Any] = {
            name: each.take(joints, axis=1) for name, each in vars(self).items() if isinstance(each, np.ndarray)
        }
        return Reading(self.time_s, **arrays, passive=self.passive)


class Backend(Protocol):
    """Rigs behind their shield. There is no way to command one that goes around it."""

    profile_speed_rad_s: Array  # [joints], as written to the servo

    def reset(self, pose_rad: Array | None = None, which: Mask | None = None) -> Reading:
        """Start an episode, arming first if need be.

        A simulated rig, the mock's too, is put at rest at `pose_rad` if that is given (only the rigs in `which`, a
        mask over rigs). The pose may go on to the passive joints, which otherwise rest. A real servo stays where it is.
        """

    def step(self, request: Array) -> Reading:
        """Pass a request (in the unit of `Command.setpoint`) through the shield, and wait out one control period."""

    def rest(self) -> None:
        """Hold still until the next `reset` or `step`. Call it before slow work."""

    def close(self) -> None:
        """Lower the load and turn torque off. Safe to call twice."""

    def abort(self) -> None:
        """Turn torque off at once, or for an arm on a table as soon as it has sunk."""


class Simulator(Protocol):
    """Unshielded physics: what `fast`, `mujoco` and `bullet` implement."""

    angle_rad: Array  # true angles, and then the passive joints' positions
    speed_rad_s: Array

    def place(
        self, pose_rad: Array, which: Mask, actuators: NDArray[np.void], loads: NDArray[np.void],
        passives: NDArray[np.void] | None = None,
    ) -> None:  # fmt: skip
        """Put the rigs in `which` at rest, holding `pose_rad`, with new parameters. Arrays cover those rigs only."""

    def send(self, setpoint: Array, effort_cap: Array) -> None:
        """A command, which each rig obeys after its own delay."""

    def advance(self, seconds: float) -> None: ...

    def close(self) -> None: ...

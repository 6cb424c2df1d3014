"""A passive joint, and the sensor that measures it. Like a pose, each radian stands for a metre on a slide."""

import math
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from servo_rl.bench.twin import SensorTwin
from servo_rl.errors import SetupError
from servo_rl.mechanism import Mechanism
from servo_rl.mechanism.passive import Passive, link_terms
from servo_rl.servos.parameters import GRAVITY_M_S2

if TYPE_CHECKING:  # using a policy does not wait for pydantic
    from servo_rl.bench.schema import SensorTable
    from servo_rl.mechanism.description import FileJoint

# What is taken for granted until `identify` has measured it: a ball bearing or a rolling ball, and a 12-bit encoder
# or a distance in millimetres, on a board with a USB serial adapter.
DAMPING_PER_S = 0.1
BEARING_FRICTION_M, ROLLING_FRICTION = 1e-4, 0.002  # times the link's weight
USUAL_STEP_RAD, USUAL_STEP_M = math.tau / 4096, 0.001
USUAL_NOISE_STEPS = 0.5
USUAL_DELAY_S, USUAL_RATE_HZ = 0.01, 200.0

CALIBRATE = "`servo-rl calibrate --sensor`"

SensorFunctions = Mapping[str, Callable[[], object]] | None  # by joint, in place of the sensors' ports


class SensorFunction:
    """A user's function in place of a sensor's port. It is never called twice at once, and stays in its process."""

    def __init__(self, function: Callable[[], Any] | None = None) -> None:
        self._function, self._lock = function, threading.Lock()

    def __call__(self) -> Any:
        if self._function is None:
            raise SetupError("A sensor's function cannot go to another process. Make the env in that process.")
        with self._lock:
            return self._function()

    def __reduce__(self) -> tuple[Any, ...]:
        return SensorFunction, ()

    def __deepcopy__(self, _memo: object) -> "SensorFunction":
        return self


@dataclass(frozen=True)
class Sensor:
    """One `[[sensor]]` of a bench. The joint is at (number - zero) · scale."""

    name: str  # that of its joint
    slides: bool
    low_rad: float  # infinite where the description gives no end stop
    high_rad: float
    zero: float
    scale: float  # degrees for each unit, or metres on a slide
    declared: Passive  # by the description and the bench's keys
    twin: SensorTwin | None = None
    port: str | None = field(default=None, compare=False)
    baud: int = field(default=115_200, compare=False)
    column: int = field(default=1, compare=False)  # the first number of a line is 1
    function: SensorFunction | None = field(default=None, compare=False)
    needed: bool = field(default=True, compare=False)  # if not, as by a task that does not read it, it is left alone
    calibrated: bool = field(default=True, compare=False)  # if not, its zero and direction are being found

    @property
    def known(self) -> Passive:
        """The best knowledge of this joint and its sensor: its twin's, or else what the bench declares."""
        return self.twin.members[0] if self.twin else self.declared

    @property
    def unit(self) -> str:
        """That of its keys in a bench file."""
        return "m" if self.slides else "deg"

    @property
    def rad_per_unit(self) -> float:
        return _rad_per_unit(self.slides)

    @property
    def shown_in(self) -> tuple[Literal["deg", "mm"], float]:
        """The unit of plots and messages, and how many of that make a radian."""
        return ("mm", 1000.0) if self.slides else ("deg", math.degrees(1))

    def to_rad(self, number: float) -> float:
        return (number - self.zero) * self.scale * self.rad_per_unit

    def to_number(self, angle_rad: float) -> float:
        return self.zero + angle_rad / (self.scale * self.rad_per_unit)

    def words(self, angle_rad: float) -> str:
        figure = angle_rad * self.shown_in[1]
        return f"{figure:.{2 if abs(figure) < 1 else 1}f}{' mm' if self.slides else '°'}"


def by_board(sensors: Iterable[Sensor]) -> list[list[Sensor]]:
    """One that names no port has a board of its own."""
    boards: dict[object, list[Sensor]] = {}
    for sensor in sensors:
        boards.setdefault(sensor.port or (sensor.name,), []).append(sensor)
    return list(boards.values())


def declared_sensor(table: "SensorTable", mechanism: Mechanism, joint: int, described: "FileJoint") -> Sensor:
    if table.scale == 0:
        raise SetupError("scale = 0 would hide all motion. Give the degrees for each unit, or the metres on a slide.")
    slides = bool(mechanism.slides_m[joint])
    mass_kg, length_m, inertia_kg_m2 = link_terms(mechanism, joint)
    rolling = mechanism.carries[joint] @ mechanism.masses.mass_kg if slides else inertia_kg_m2  # a plate has two slides
    inertia_kg_m2 += max(float(rolling) * (table.inertia_ratio - 1), described.armature)
    usual_friction = mass_kg * GRAVITY_M_S2 * (ROLLING_FRICTION if slides else BEARING_FRICTION_M)
    step_rad = min(abs(table.scale) * _rad_per_unit(slides), USUAL_STEP_M if slides else USUAL_STEP_RAD)
    declared = Passive(
        mass_kg,
        length_m,
        inertia_kg_m2,
        viscous_nm_s=described.damping or DAMPING_PER_S * inertia_kg_m2,
        coulomb_nm=described.friction or usual_friction,
        delay_s=USUAL_DELAY_S if table.delay_s is None else table.delay_s,
        noise_rad=USUAL_NOISE_STEPS * step_rad if table.noise is None else table.noise * _rad_per_unit(slides),
        step_rad=step_rad,
        rate_hz=table.rate_hz or USUAL_RATE_HZ,
    )
    low_rad, high_rad = described.limits or (-math.inf, math.inf)
    wiring = table.model_dump(include={"zero", "scale", "port", "baud", "column"})
    return Sensor(table.joint, slides, low_rad, high_rad, declared=declared, **wiring)


def _rad_per_unit(slides: bool) -> float:
    return 1.0 if slides else math.radians(1)

"""The user's bench: servos, loads and limits. `bench.file` reads it, `bench.builtin` makes one up for simulation."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from servo_rl.bench.sensor import Sensor, SensorFunction, SensorFunctions
from servo_rl.bench.twin import RigTwin, SensorTwin, Twin
from servo_rl.bench.workspace import Workspace
from servo_rl.errors import SetupError, shortened, suggest
from servo_rl.mechanism import Mechanism
from servo_rl.mechanism.chain import Link, loaded_chain
from servo_rl.mechanism.correction import AS_DESCRIBED, corrected
from servo_rl.mechanism.loads import Extremes, disproves, extremes, lumped_loads, with_loads
from servo_rl.mechanism.locking import servos_only
from servo_rl.mechanism.passive import with_passives
from servo_rl.servos.control import MODES, Control
from servo_rl.servos.models import Gains, ServoModel
from servo_rl.servos.parameters import Actuator, Load

REST_SLACK_RAD = math.radians(3)  # how far past its range a joint may lie in the rest pose
REST_SCATTER_RAD = math.radians(0.5)


@dataclass(frozen=True)
class Limits:
    """What the shield and the health checks hold a servo to."""

    max_speed_rad_s: float
    max_effort: float
    max_temp_c: float


@dataclass(frozen=True)
class Joint:
    """One servo of a bench, with what it carries."""

    name: str
    id: int
    model: ServoModel
    zero: int  # the encoder's own count at 0 rad, whatever homing offset the servo holds
    direction: int  # +1 or -1
    low_rad: float  # infinite for a continuous joint
    high_rad: float
    gains: Gains
    supply_v: float
    declared_load: Load  # all that it carries, by the bench's keys or its description
    link: Link  # its own link, by the bench's keys
    supported: bool  # something catches the load when torque goes off
    twin: Twin | None
    limits: Limits
    rest_rad: float | None = None  # where it is parked, if that is not just where its load hangs
    on_table: bool = False  # its rig has a table
    homing_offset: int | None = field(default=None, compare=False)  # as `calibrate` found it: it tells servos apart
    held: bool = False  # kept still under torque, and no part of the task
    calibrated_rad: tuple[float, float] | None = field(default=None, compare=False)  # before a robot narrows it
    other_gain_ratio: float = 1.0  # in training, some rigs' position loops are this much stiffer
    usual_gains: Gains | None = None  # if `gains` are only on trial: those that the servo is left with

    @property
    def continuous(self) -> bool:
        return math.isinf(self.high_rad)

    @property
    def middle_rad(self) -> float:
        return 0.0 if self.continuous else (self.low_rad + self.high_rad) / 2

    @property
    def folds(self) -> bool:
        """Whether it is part of an arm that lies on its stops and on the table when torque is off."""
        return self.on_table or self.rest_rad is not None

    @property
    def armable_rad(self) -> tuple[float, float]:
        """Where it may lie when torque goes on. A folded arm lies on its stops, and never twice quite the same."""
        if not self.folds:
            return self.low_rad, self.high_rad
        rest_rad = self.middle_rad if self.rest_rad is None else self.rest_rad
        return (
            min(self.low_rad - REST_SLACK_RAD, rest_rad - REST_SCATTER_RAD),
            max(self.high_rad + REST_SLACK_RAD, rest_rad + REST_SCATTER_RAD),
        )

    def counts_at(self, *angles_rad: float) -> tuple[float, float]:
        """The least and the most of these angles' counts, as if the encoder never rolled over."""
        counts = [self.zero + self.direction * angle_rad / self.model.rad_per_count for angle_rad in angles_rad]
        return min(counts), max(counts)

    @property
    def crosses_rollover(self) -> bool:
        low, high = self.counts_at(*self.armable_rad)
        return not self.continuous and (low < -0.5 or high > self.model.counts + 0.5)

    @property
    def range_text(self) -> str:
        if self.continuous:
            return "continuous"
        return f"{math.degrees(self.low_rad):g}° to {math.degrees(self.high_rad):g}°"

    @property
    def actuator(self) -> Actuator:
        """The best knowledge of this servo: its twin's, or else the model's defaults."""
        return self.twin.actuator if self.twin else self.model.actuator

    @property
    def load(self) -> Load:
        return self.known_load(self.twin.load if self.twin else None)

    def known_load(self, fitted: Load | None) -> Load:
        """A fitted load overrides the declared one."""
        return self.declared_load if fitted is None else fitted

    @property
    def loop_gains(self) -> tuple[float, float, float]:
        """Duty per rad, per rad·s and per rad/s."""
        p, i, d = (register * duty for register, duty in zip(self.gains, self.model.duty_per_gain, strict=True))
        return p, i, d * (1 - self.actuator.lumps_firmware)


@dataclass(frozen=True)
class Budget:
    """Per servo per day."""

    travel_deg: float
    reversals: int
    torque_s: float
    stalled_s: float


@dataclass(frozen=True)
class Bench:
    """A checked bench file: a rig's servos, its mechanism, and the limits that they run under."""

    joints: tuple[Joint, ...]
    port: str | None
    baud: int
    rate_hz: float
    budget: Budget
    description: Mechanism | None = field(default=None, compare=False)  # from a URDF or MJCF file
    described_ranges: tuple[str, ...] = ()  # the servos whose range is only the description's
    path: Path | None = field(default=None, compare=False)  # None for a built-in bench
    robot: str | None = None  # the built-in robot that `description` is
    table_m: float | None = None  # the table's height in the base's frame
    touched: bool = False  # `calibrate --touch` has corrected the zeros and the table's height
    sensors: tuple[Sensor, ...] = ()  # their joints follow the servos' in the mechanism

    def __repr__(self) -> str:
        servos = ", ".join(f"{j.name}: {j.model.name}{' with a twin' if j.twin else ''}" for j in self.joints)
        sensors = "".join(f"; a sensor on {sensor.name}" for sensor in self.sensors)
        return f"Bench({servos}{sensors}; {self.rate_hz:g} Hz)"

    @cached_property
    def mechanism(self) -> Mechanism:
        """The servos' joints alone, which is what the shield knows. Passive joints are fixed at their zero."""
        return servos_only(self.full_mechanism)

    @cached_property
    def full_mechanism(self) -> Mechanism:
        """The best knowledge of the rig: as declared, and then with the loads that its twins measured."""
        return self.mechanism_with([joint.load for joint in self.joints], [joint.actuator for joint in self.joints])

    def mechanism_with(self, loads: Sequence[Load], actuators: Sequence[Actuator]) -> Mechanism:
        """The full rig if its servos carry these loads."""
        if self.description and not disproves(loads, self.description):
            corrections = [(joint.twin and joint.twin.correction) or AS_DESCRIBED for joint in self.joints]
            described = with_passives(self.description, [sensor.known for sensor in self.sensors])
            return with_loads(corrected(described, corrections), loads, actuators)
        chain = loaded_chain([joint.link for joint in self.joints], loads, actuators)
        return replace(chain, names=tuple(joint.name for joint in self.joints))

    @property
    def ranges_rad(self) -> NDArray[np.float64]:
        """[(low, high), joints]"""
        return np.array([(joint.low_rad, joint.high_rad) for joint in self.joints]).T

    @property
    def pose_ranges_rad(self) -> NDArray[np.float64]:
        """[(low, high), joints and sensors]"""
        return np.array([(each.low_rad, each.high_rad) for each in self.joints + self.sensors]).T

    @cached_property
    def extremes(self) -> Extremes:
        """Per joint, wherever the passive joints may be."""
        return Extremes(*(each[: len(self.joints)] for each in extremes(self.full_mechanism, *self.pose_ranges_rad)))

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(self)

    @cached_property
    def heaviest_nm(self) -> NDArray[np.float64]:
        """Per joint: the most that it must hold within the ranges, or with its load held level if that is more."""
        return np.maximum(self.extremes.holding_nm, [load.gravity_nm for load in lumped_loads(self.mechanism)])

    @property
    def resting_rad(self) -> NDArray[np.float64]:
        """Per joint: its `rest_rad`, or else the nearest angle within its range to where its load hangs."""
        return self.resting_pose[: len(self.joints)]

    @cached_property
    def resting_pose(self) -> NDArray[np.float64]:
        """`resting_rad`, and then where each passive joint comes to rest."""
        ends_rad = [(j.low_rad, j.high_rad) if j.rest_rad is None else (j.rest_rad, j.rest_rad) for j in self.joints]
        low_rad, high_rad = np.array(ends_rad + [(each.low_rad, each.high_rad) for each in self.sensors]).T
        return self.full_mechanism.rest_pose(np.clip(0.0, low_rad, high_rad), 0.0, low_rad, high_rad)

    @property
    def period_s(self) -> float:
        return 1 / self.rate_hz

    @property
    def rad_per_count(self) -> NDArray[np.float64]:
        """Per joint: one step of its encoder."""
        return np.array([joint.model.rad_per_count for joint in self.joints])

    @property
    def held(self) -> NDArray[np.bool_]:
        return np.array([joint.held for joint in self.joints])

    @property
    def max_speed_rad_s(self) -> NDArray[np.float64]:
        return np.array([joint.limits.max_speed_rad_s for joint in self.joints])

    @property
    def max_effort(self) -> NDArray[np.float64]:
        return np.array([joint.limits.max_effort for joint in self.joints])

    @property
    def limits(self) -> Limits:
        """The highest that any joint has of each. Each joint is held to its own."""
        return Limits(*map(max, zip(*(astuple(joint.limits) for joint in self.joints), strict=True)))

    def with_speed_limits(self, max_speed_rad_s: NDArray[np.float64]) -> "Bench":
        joints = (
            replace(joint, limits=replace(joint.limits, max_speed_rad_s=speed_rad_s))
            for joint, speed_rad_s in zip(self.joints, max_speed_rad_s.tolist(), strict=True)
        )
        return replace(self, joints=tuple(joints))

    @property
    def max_current_a(self) -> list[float]:
        """Per joint: what a stalled servo draws at the effort limit."""
        return [joint.limits.max_effort * joint.supply_v / joint.actuator.resistance_ohm for joint in self.joints]

    @property
    def rig_twin(self) -> RigTwin | None:
        """The joints' twins as one, if each has one."""
        twins = {joint.name: joint.twin for joint in self.joints if joint.twin}
        if len(twins) < len(self.joints):
            return None
        mae_deg = float(np.mean([twins[j.name].mae_deg for j in self.joints if not j.held] or [0.0]))
        return RigTwin(twins, mae_deg, {sensor.name: sensor.twin for sensor in self.sensors if sensor.twin})

    def with_twin(self, twin: Twin | RigTwin) -> "Bench":
        """One servo's twin suits a bench of one servo."""
        names = [joint.name for joint in self.joints]
        twins = twin.servos if isinstance(twin, RigTwin) else {names[0]: twin}
        if isinstance(twin, Twin) and len(names) > 1:
            raise SetupError(f"The twin is of one servo, and the bench has {len(names)}. Fit one with --bench.")
        if set(twins) != set(names):
            raise SetupError(
                f"The twin is of the servos {', '.join(map(shortened, twins))}, and the bench has {', '.join(names)}. "
                "Use the bench that it was fitted on, or run `servo-rl identify`."
            )
        for joint in self.joints:
            if (model := twins[joint.name].model) != joint.model.name:
                raise SetupError(
                    f"The twin of {joint.name!r} was fitted to a {shortened(model)}, not a {joint.model.name}. "
                    "Run `servo-rl identify`."
                )
        fitted = replace(self, joints=tuple(replace(joint, twin=twins[joint.name]) for joint in self.joints))
        return fitted.with_sensor_twins(twin.sensors if isinstance(twin, RigTwin) else {})

    def with_sensor_twins(self, twins: Mapping[str, SensorTwin]) -> "Bench":
        """A sensor that is not among them is left with none."""
        return replace(self, sensors=tuple(replace(sensor, twin=twins.get(sensor.name)) for sensor in self.sensors))

    def with_functions(self, functions: SensorFunctions) -> "Bench":
        """These read the sensors of those joints, and the others are read from their ports."""
        if not isinstance(functions := {} if functions is None else functions, Mapping):
            raise SetupError('sensors takes a function for each joint, as in sensors={"ball": read_ball}.')
        names = [sensor.name for sensor in self.sensors]
        for name, function in functions.items():
            if name not in names:
                remedy = suggest(str(name), names) if names else "Add a [[sensor]] for that joint to the bench file."
                raise SetupError(f"The bench has no sensor on {shortened(repr(name))}. {remedy}")
            if not callable(function):
                raise SetupError(f"sensors[{name!r}] is no function. Give the function itself, without calling it.")
        given = {name: SensorFunction(function) for name, function in functions.items()}
        sensors = tuple(replace(sensor, function=given.get(sensor.name)) for sensor in self.sensors)
        return replace(self, sensors=sensors) if sensors else self

    def needing(self, names: Collection[str]) -> "Bench":
        """Only the sensors of these joints are read, so the others' boards need not even be plugged in."""
        if all(sensor.needed == (sensor.name in names) for sensor in self.sensors):
            return self
        return replace(self, sensors=tuple(replace(sensor, needed=sensor.name in names) for sensor in self.sensors))

    def without_twins(self) -> "Bench":
        return self.without_servo_twins().with_sensor_twins({})

    def without_servo_twins(self) -> "Bench":
        return replace(self, joints=tuple(replace(joint, twin=None) for joint in self.joints))

    def without_emulated_twins(self) -> "Bench":
        """The bench as it is known for a real servo."""
        joints = (replace(joint, twin=None) if joint.twin and joint.twin.emulated else joint for joint in self.joints)
        real = {sensor.name: sensor.twin for sensor in self.sensors if sensor.twin and not sensor.twin.emulated}
        return replace(self, joints=tuple(joints)).with_sensor_twins(real)

    def check_control(self, control: Control) -> None:
        if control not in MODES:
            raise SetupError(f"Unknown control mode {control!r}. {suggest(str(control), MODES)}")
        if self.table_m is not None and not MODES[control].sets_angle:
            raise SetupError(
                f"Only position control can keep an arm clear of its table, and {control} control cannot. "
                "Use position control."
            )
        for joint in self.joints:
            if reason := joint.model.why_not(MODES[control]):
                raise SetupError(
                    f"The {joint.model.name} ({joint.name!r}) cannot use {control} control: {reason}. "
                    f"Use {' or '.join(joint.model.controls)} control."
                )


def one_or_each(per_joint: NDArray[np.float64]) -> float | NDArray[np.float64]:
    """One number where the joints all have the same."""
    return float(per_joint[0]) if (per_joint == per_joint[0]).all() else per_joint

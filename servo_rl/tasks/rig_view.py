"""A task's view of its rigs: which joints it moves, what they last reported, and which poses they can take."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from servo_rl.backend import Array, Mask, PassiveReading, Reading
from servo_rl.bench import Bench, one_or_each
from servo_rl.errors import SetupError, suggest
from servo_rl.mechanism import ARM_JOINTS

HOME_CHOICES, HOME_ROOM = 64, 0.3  # the room is a share of the half range
MOST_DRAWS, SPARE_DRAWS = 8, 6  # of poses, until enough are possible


class Derived:
    """An array that is worked out when it is read. Unlike a property, it lets a subclass use the name for its own."""

    def __init__(self, compute: Callable[[Any], Array]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, task: Any, _owner: Any = None) -> Array:
        return self if task is None else self._compute(task)  # type: ignore[return-value]


class RigView:
    """The part of a `Task` that knows nothing of goals, actions or episodes.

    Args:
        bench: The rig.
        rigs: How many copies of it run side by side.
    """

    name: ClassVar[str]
    passive_joints: tuple[str, ...] = ()  # those that it reads, each of which needs a [[sensor]]
    continuous: ClassVar[bool] = False
    moves_held_joints: ClassVar[bool] = False  # whether it also moves those with `hold = true`, such as a gripper
    goal_fraction: ClassVar[float] = 0.8  # goals lie in this much of the range

    def __init__(self, bench: Bench, rigs: int) -> None:
        self.bench, self.rigs = bench, rigs
        self.moved = self._choose_joints()  # their indices among the bench's servos. The others are held still
        self.own_joints = [bench.joints[index] for index in self.moved]
        ranges_rad = [(-math.pi, math.pi) if j.continuous else (j.low_rad, j.high_rad) for j in self.own_joints]
        low_rad, high_rad = np.array(ranges_rad).T
        self.centre_rad: Array = (high_rad + low_rad) / 2
        self.half_range_rad: Array = (high_rad - low_rad) / 2
        self.max_speed_rad_s = one_or_each(self.own(bench.max_speed_rad_s))
        self.angle_rad, self.speed_rad_s = np.zeros((rigs, len(self.moved))), np.zeros((rigs, len(self.moved)))
        self.pose_rad = np.tile(bench.resting_rad, (rigs, 1))  # of every servo, the held ones too
        self._last_reading = Reading.idle(self.angle_rad)
        self._sensors = {name: _find_sensor(bench, name, self.name) for name in self.passive_joints}
        # Of every sensor, if the task reads any. Until one reports, its joint is taken to be at rest.
        resting = bench.resting_pose[len(bench.joints) :] if self._sensors else np.zeros(0)
        self.passive_reading = PassiveReading.still(np.tile(resting, (rigs, 1)))

    def passive(self, name: str) -> PassiveReading:
        """A passive joint's `position`, `speed` and `age_s` by its sensor, each [rigs, 1], in radians or metres."""
        index, (position, speed, age_s) = self.sensor_index(name), self.passive_reading
        return PassiveReading(position[:, index, None], speed[:, index, None], age_s[:, index, None])

    def sensor_index(self, name: str) -> int:
        """Its place in `bench.sensors`."""
        if name not in self._sensors:
            raise SetupError(f"{self.name} reads the joint {name!r}. Name it in the task's `passive_joints`.")
        return self._sensors[name]

    def passive_range(self, name: str) -> tuple[float, float]:
        """The middle between a passive joint's end stops and the way from there to each, or else its rest and π."""
        index = self.sensor_index(name)
        sensor = self.bench.sensors[index]
        if math.isinf(sensor.high_rad - sensor.low_rad):
            return float(self.bench.resting_pose[len(self.bench.joints) + index]), math.pi
        return (sensor.high_rad + sensor.low_rad) / 2, (sensor.high_rad - sensor.low_rad) / 2

    @Derived
    def effort(self) -> Array:
        """[rigs, joints]: the motor's duty at the last reading, from -1 to 1."""
        return self._duty()

    @Derived
    def current_a(self) -> Array:
        """[rigs, joints]: the winding's current at the last reading, with the sign of its torque."""
        reading, servos = self._last_reading, [joint.actuator for joint in self.own_joints]
        if reading.winding_a is not None:
            return reading.winding_a
        supply_v = [joint.supply_v for joint in self.own_joints] if reading.supply_v is None else reading.supply_v
        back_emf_v = reading.speed_rad_s * [servo.kt_nm_a for servo in servos]
        return np.asarray((self._duty() * supply_v - back_emf_v) / [servo.resistance_ohm for servo in servos])

    def scaled(self, angle_rad: Array) -> Array:
        """An angle with the range mapped to [-1, 1]."""
        return (angle_rad - self.centre_rad) / self.half_range_rad

    def own(self, per_servo: ArrayLike) -> Array:
        """[..., joints]: of a number for each servo of the bench, those of the joints that the task moves."""
        return np.asarray(per_servo) if self._moves_all else np.take(per_servo, self.moved, axis=-1)

    def whole_pose(self, angle_rad: Array, held_rad: Array | None = None) -> Array:
        """[..., servos]: these angles of the task's joints, with the held joints as in `held_rad` or as they are."""
        if self._moves_all:
            return angle_rad
        pose_rad = np.empty((*angle_rad.shape[:-1], len(self.bench.joints)))
        pose_rad[:] = self.pose_rad if held_rad is None else held_rad
        pose_rad[..., self.moved] = angle_rad
        return pose_rad

    def possible(self, angle_rad: Array) -> Mask:
        """[...]: whether an arm is clear of the table and of itself at these angles, and its servos can hold it."""
        if not self.minds_poses:
            return np.ones(angle_rad.shape[:-1], bool)
        return self.bench.workspace.allows_goal(self.whole_pose(angle_rad, self.held_at_rest_rad))

    def sense(self, reading: Reading) -> None:
        """Take in a reading, with no step. It is of the whole rig, or of the task's joints alone."""
        if reading.angle_rad.shape[1] == len(self.moved):
            self.pose_rad = self.whole_pose(reading.angle_rad)
        else:
            self.pose_rad, reading = reading.angle_rad, reading.of_joints(self.moved)
        self._last_reading, self.angle_rad, self.speed_rad_s = reading, reading.angle_rad, reading.speed_rad_s
        if self._sensors and reading.passive:
            self.passive_reading = reading.passive

    @property
    def on_arm(self) -> bool:
        """Whether the rig has so many servos that they load each other, and its links can meet."""
        return len(self.bench.joints) >= ARM_JOINTS

    @property
    def minds_poses(self) -> bool:
        """Whether some poses within the ranges may not be `possible`."""
        return not self.continuous and (self.on_arm or self.bench.table_m is not None)

    @cached_property
    def held_at_rest_rad(self) -> Array:
        """[servos]: where held joints are taken to be, so that a seed gives the same goals wherever they are."""
        return self.bench.resting_rad.clip(*self.bench.ranges_rad)

    @cached_property
    def home_rad(self) -> Array:
        """[joints]: where moving goals start and end. It is the centre, or else a pose near it with room all round."""
        if self.possible(self.centre_rad[None])[0]:
            return self.centre_rad
        rng = np.random.default_rng(0)
        poses_rad = self._draw_angles(rng, HOME_CHOICES)
        around_rad = poses_rad[:, None] + HOME_ROOM * self.half_range_rad * rng.uniform(-1, 1, (32, len(self.moved)))
        room = self.possible(around_rad).mean(axis=1) - HOME_ROOM * np.abs(self.scaled(poses_rad)).mean(axis=1)
        return np.asarray(poses_rad[room.argmax()])

    @property
    def _moves_all(self) -> bool:
        return len(self.moved) == len(self.bench.joints)

    def _choose_joints(self) -> list[int]:
        return [index for index, joint in enumerate(self.bench.joints) if self.moves_held_joints or not joint.held]

    def _duty(self) -> Array:
        if self._last_reading.effort is None:
            raise SetupError(f"{self.name} reads the servo's effort or current. Pass effort= to its controller.")
        return self._last_reading.effort

    def _draw_angles(self, rng: np.random.Generator, count: int) -> Array:
        def draw(count: int) -> Array:
            return self.centre_rad + self.half_range_rad * self.goal_fraction * rng.uniform(
                -1, 1, (count, len(self.moved))
            )

        if not self.minds_poses:
            return draw(count)
        angles_rad = np.empty((0, len(self.moved)))
        for attempt in range(MOST_DRAWS):
            drawn_rad = draw(2**attempt * (2 * (count - len(angles_rad)) + SPARE_DRAWS))
            angles_rad = np.vstack([angles_rad, drawn_rad[self.possible(drawn_rad)]])
            if len(angles_rad) >= count:
                return angles_rad[:count]
        if not len(angles_rad):
            raise SetupError(
                "Hardly any pose within the ranges is clear of the table and light enough for the servos to hold. "
                "Check table_m, range_deg, max_effort and supply_v."
            )
        return np.resize(angles_rad, (count, len(self.moved)))


def _find_sensor(bench: Bench, name: str, task: str) -> int:
    if name not in (names := [sensor.name for sensor in bench.sensors]):
        hint = suggest(name, names) if names else "Give it a [[sensor]] in a bench file."
        raise SetupError(f"{task} reads the passive joint {name!r}, which no sensor of this bench measures. {hint}")
    return names.index(name)

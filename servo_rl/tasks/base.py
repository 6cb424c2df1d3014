"""What a task is. Every array has a row for each rig, so one rig and thousands run the same code."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench, one_or_each
from servo_rl.errors import SetupError
from servo_rl.mechanism import ARM_JOINTS
from servo_rl.servos.control import MODES, Control
from servo_rl.tasks.ability import crossing_s
from servo_rl.tasks.driving import Drive
from servo_rl.tasks.interface import Interface, Signal

Observation = NDArray[np.float32]
GoalKind = Literal["smooth", "camera", "steps", "still"]
OFFSET_SPAN_RAD = math.radians(25)
HOME_CHOICES, HOME_ROOM = 64, 0.3  # the room is a share of the half range
MOST_DRAWS, SPARE_DRAWS = 8, 6  # of poses, until enough are possible
BUILTIN_NAMES = ("reach", "settle", "track", "swingup", "arm")


class Derived:
    """An array that is worked out when it is read. Unlike a property, it lets a subclass use the name for its own."""

    def __init__(self, compute: Callable[[Any], Array]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, task: Any, _owner: Any = None) -> Array:
        return self if task is None else self._compute(task)  # type: ignore[return-value]


class Task:
    """A job for a rig. Subclass this or a built-in task, and override as little as `reward`.

    docs/tasks.md lists what your methods can read and override.

    Args:
        bench: Its ranges and limits set the goals and the scales.
        control: One of `controls`, or None for the first.
        rigs: How many copies of the rig run side by side.
    """

    name: ClassVar[str] = "Task"  # a built-in task's subclass keeps its parent's, and any other gets its class's
    builtin_name: ClassVar[str | None] = None  # the built-in task that it is or extends
    controls: ClassVar[tuple[Control, ...]] = tuple(MODES)  # the first is the default
    builtin_bench: ClassVar[str] = "lever"
    continuous: ClassVar[bool] = False
    joints: int = 0  # how many it needs, or 0 for any. An instance has the number that it moves
    moves_held_joints: ClassVar[bool] = False  # whether it also moves those with `hold = true`, such as a gripper
    action_size: int = 0  # 0 for one number for each joint. An instance has the number
    goal_size: ClassVar[int | None] = None  # None for an angle for each joint, or how many numbers of your own
    episode_s: float = 2.0
    judged_s: ClassVar[float] = 0.5  # the end of an episode that decides its success
    allowed_miss: float = math.radians(1.5)  # at every judged step
    training_share: float = 1.0  # how much of an episode training in simulation plays
    goal_fraction: ClassVar[float] = 0.8  # goals lie in this much of the range
    goal_kind: GoalKind = "smooth"  # only `track` has others
    judged_against_stock: ClassVar[bool] = False
    observation_bound: ClassVar[float] = 4.0

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if vars(cls).get("name") in BUILTIN_NAMES:
            cls.builtin_name = cls.name
        elif cls.name == Task.name:
            cls.name = cls.__name__

    def __init__(self, bench: Bench, control: Control | None = None, rigs: int = 1) -> None:
        self.bench, self.control, self.rigs = bench, control or self.controls[0], rigs
        self.moved = self._choose_joints()  # their indices among the bench's servos. The others are held still
        self.own_joints = [bench.joints[index] for index in self.moved]
        self._check_bench()
        self.joints = len(self.moved)
        self.action_size = self.action_size or self.joints
        ranges_rad = [(-math.pi, math.pi) if j.continuous else (j.low_rad, j.high_rad) for j in self.own_joints]
        low_rad, high_rad = np.array(ranges_rad).T
        self.centre_rad: Array = (high_rad + low_rad) / 2
        self.half_range_rad: Array = (high_rad - low_rad) / 2
        self.max_speed_rad_s = one_or_each(self.own(bench.max_speed_rad_s))
        self.step_s = bench.period_s  # infinite where a step lasts as long as it takes
        self.episode_s = max(self.episode_s, self._shortest_fair_episode_s())
        self.episode_steps = round(self.episode_s * bench.rate_hz)
        first_judged = max(self.episode_steps - int(self.judged_s * bench.rate_hz), 1)
        self.judged_steps = range(first_judged, self.episode_steps + 1)
        self.steps = np.zeros(rigs, np.int64)
        shape = (rigs, self.joints)
        self.angle_rad, self.speed_rad_s, self.goal_rad, self.error_rad = (np.zeros(shape) for _ in range(4))
        self.pose_rad = np.tile(bench.resting_rad, (rigs, 1))  # of every servo, the held ones too
        self.action, self.previous_action = np.zeros((2, rigs, self.action_size))
        self.episode_state: dict[str, Array] = defaultdict(partial(np.zeros, rigs))
        self.training = False  # set for training in simulation, which also practises goals that the task never sets
        self._own_goal = np.zeros((rigs, self.goal_size or 0))
        self._last_reading = Reading.idle(self.angle_rad)

    def spawn(self, rigs: int) -> Self:
        """A fresh task of this kind for `rigs` rigs, with the same bench, control, scales and kind of goal."""
        task = type(self)(self.bench, self.control, rigs)
        task.policy_interface, task.goal_kind = self.policy_interface, self.goal_kind
        return task

    # What a subclass may read, beside the attributes above.

    @Derived
    def goal(self) -> Array:
        """[rigs, goal_size] as `draw_goal` gives it, which for most tasks is `goal_rad`."""
        return self.goal_rad if self.goal_size is None else self._own_goal

    @Derived
    def given_goal_rad(self) -> Array:
        """[rigs, joints]: the goal as it arrives, with any noise. The stock controller gets this."""
        return self.goal_rad

    @Derived
    def estimated_goal_rad(self) -> Array:
        """[rigs, joints]: the goal as the policy sees it, and what its actions are offsets from."""
        return self.goal_rad

    @Derived
    def estimated_error_rad(self) -> Array:
        """[rigs, joints]: that minus the angle."""
        return self.error_rad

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
        return self.bench.workspace.allows(self.whole_pose(angle_rad, self.held_at_rest_rad))

    def chatter(self) -> Array:
        """[rigs]: how much the action jumped. Chatter wears the gears, and a square alone would let a tremor pass."""
        return np.asarray(np.add.reduce(self._joint_chatter(), axis=1))

    # What a subclass is likely to override.

    def reward(self) -> Array:
        """[rigs], for the step just taken."""
        raise SetupError(f"The task {self.name} has no reward. Give it a method `reward(self)`.")

    def declare_inputs(self) -> dict[str, Signal]:
        """Which of `input_values` a new policy observes, in order, and how each is scaled."""
        inputs = {
            "position": Signal.of("rad", self.half_range_rad, self.centre_rad),
            "speed": Signal.of("rad/s", self.max_speed_rad_s / 2),
        }
        if self.goal_size is None:
            inputs["error"] = Signal.of("rad", self.half_range_rad)
        elif self.goal_size:
            inputs["goal"] = Signal("")
        if self.continuous:
            inputs = {"cos_position": Signal(""), "sin_position": Signal("")} | inputs
            del inputs["position"]
        return inputs | {"last_action": Signal("")}

    def input_values(self) -> dict[str, Array]:
        """All that can be an input, by name, each [rigs, n] in its own unit. Use only what a servo reports."""
        values = {
            "position": self.angle_rad,
            "speed": self.speed_rad_s,
            "goal": self.estimated_goal_rad if self.goal_size is None else self._own_goal,
            "error": self.estimated_error_rad,
            "last_action": self.action,
        }
        if self.continuous:
            values |= {"cos_position": np.cos(self.angle_rad), "sin_position": np.sin(self.angle_rad)}
        return values

    def features(self) -> dict[str, Array]:
        """The observation's parts by name, each [rigs, n] and of about unit size."""
        values = self.input_values()
        return {name: signal.encode(values[name]) for name, signal in self.policy_interface.inputs.items()}

    def declare_output(self) -> tuple[str, Signal]:
        """What an action means. In position control it is an offset, so zero is the stock controller."""
        mode, bench = MODES[self.control], self.bench
        max_effort = one_or_each(self.own(bench.max_effort))
        span = OFFSET_SPAN_RAD if mode.sets_angle else mode.full_effort(max_effort, self.own(bench.max_current_a))
        return mode.output, Signal.of(mode.unit, span)

    def request(self, action: Array) -> Array:
        """[rigs, joints]: what an action asks of the shield, as an angle, a duty or a current."""
        interface = self.policy_interface
        request = interface.output.decode(action)
        return request + self.estimated_goal_rad if interface.meaning == "goal_offset" else request

    def terminated(self) -> Mask:
        """[rigs]: whether the episode ends here."""
        return np.zeros(self.rigs, bool)

    def miss(self) -> Array:
        """[rigs]: the distance from the goal that success is judged by."""
        return np.asarray(np.abs(self.error_rad).max(axis=1))

    def succeeded(self, misses: Array, stock_misses: Array | None) -> Mask:
        """[episodes], from `miss` at each judged step: [steps, episodes]."""
        return np.asarray(misses.max(axis=0) <= self.allowed_miss)

    def draw_pose(self, rng: np.random.Generator, count: int, training: bool) -> Array:
        """[count, joints]: where simulated rigs start."""
        return self.draw_goal(rng, count) if self.goal_size is None else self._draw_angles(rng, count)

    def draw_goal(self, rng: np.random.Generator, count: int) -> Array:
        """[count, joints] of angles, or [count, goal_size]."""
        return self._draw_angles(rng, count) if self.goal_size is None else rng.uniform(-1, 1, (count, self.goal_size))

    def next_goal(self) -> Array:
        """The goal at `steps`."""
        return self.goal_rad if self.goal_size is None else self._own_goal

    def pose_for_goal(self, goal: Array) -> Array:
        """[rigs, joints]: `goal_rad` for a goal of your own. The stock controller is sent there."""
        return np.tile(self.centre_rad, (len(goal), 1))

    def on_episode_start(self, which: Mask, rng: np.random.Generator) -> None:
        """The rigs in `which` have new goals, and their `episode_state` is zero."""

    def on_episode_step(self) -> None:
        """A step was taken. Update `episode_state` here, since `reward` and `features` may be called twice."""

    # The life of an episode.

    def prepare_rig(self, drive: Drive) -> None:
        """Before an episode on a rig that could not be re-posed, bring it to where one may start."""

    def play_step(self, drive: Drive, request: Array) -> None:
        """Give the rigs one step's request."""
        drive.tick(request)

    def begin(self, which: Mask, reading: Reading, rng: np.random.Generator, goal_rad: Array | None = None) -> None:
        """Start new episodes on the rigs in `which`, towards a still goal or else the task's own."""
        self.steps[which] = 0
        self.action[which] = self.previous_action[which] = 0.0
        goal = self.draw_goal(rng, int(which.sum())) if goal_rad is None else goal_rad
        if self.goal_size is None:
            self.goal_rad[which] = goal
        else:
            self._own_goal[which] = goal
            self.goal_rad = np.array(self.pose_for_goal(self._own_goal))
        self.sense(reading)
        for name, values in self.episode_state.items():
            self.episode_state[name] = values = values.copy()  # it may be a view of a reading
            values[which] = 0
        self.on_episode_start(which, rng)

    def advance(self, action: Array, reading: Reading, goal_rad: Array | None = None) -> None:
        """Take in one step's outcome. `goal_rad` steers the goal from outside."""
        self.steps += 1
        self.previous_action, self.action = self.action, action.copy()
        goal = (self.next_goal() if goal_rad is None else goal_rad).copy()
        if self.goal_size is None:
            self.goal_rad = goal
        else:
            self._own_goal, self.goal_rad = goal, np.array(self.pose_for_goal(goal))
        self._receive_goal(from_outside=goal_rad is not None)
        self.sense(reading)
        self.on_episode_step()

    def sense(self, reading: Reading) -> None:
        """Take in a reading, with no step. It is of the whole rig, or of the task's joints alone."""
        if reading.angle_rad.shape[1] == self.joints:
            self.pose_rad = self.whole_pose(reading.angle_rad)
        else:
            self.pose_rad, reading = reading.angle_rad, reading.of_joints(self.moved)
        self._last_reading, self.angle_rad, self.speed_rad_s = reading, reading.angle_rad, reading.speed_rad_s
        self.error_rad = self.goal_rad - self.angle_rad
        if self.continuous:
            self.error_rad = (self.error_rad + math.pi) % math.tau - math.pi

    def observe(self) -> Observation:
        """[rigs, inputs]: the features side by side, and clipped."""
        observation = np.concatenate(list(self.features().values()), axis=1, dtype=np.float32)
        bound = self.policy_interface.bound
        return np.minimum(np.maximum(observation, -bound), bound)  # quicker than `clip`

    # What the rest of the program asks.

    @cached_property
    def policy_interface(self) -> Interface:
        """As declared, unless a saved policy has put its own here."""
        return Interface(self.declare_inputs(), self.observation_bound, *self.declare_output(), self.action_size)

    @property
    def recipe_name(self) -> str:
        """The built-in task whose settings it learns with."""
        return self.builtin_name or "settle"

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
        around_rad = poses_rad[:, None] + HOME_ROOM * self.half_range_rad * rng.uniform(-1, 1, (32, self.joints))
        room = self.possible(around_rad).mean(axis=1) - HOME_ROOM * np.abs(self.scaled(poses_rad)).mean(axis=1)
        return np.asarray(poses_rad[room.argmax()])

    @property
    def open_loop(self) -> bool:
        """Whether an action is held until it has had its whole effect, so that nothing can be fed back meanwhile."""
        return math.isinf(self.step_s)

    def steps_in(self, seconds: float) -> float:
        """How many steps stand for one of `seconds`. A whole move is one step at any rate."""
        return 1.0 if self.open_loop else seconds / self.step_s

    def layout(self) -> list[str]:
        """A name for each number of the observation."""
        return [name for name, part in self.features().items() for _ in range(part.shape[1])]

    def action_for(self, request: Array) -> Array:
        """The action that comes nearest to making `request`, unclipped, if requests are linear in actions."""
        zero = np.zeros((len(request), self.action_size))
        at_zero = self.request(zero)
        if self.action_size == self.joints:
            return (request - at_zero) / (self.request(zero + 1) - at_zero)
        jacobian = np.stack([self.request(zero + unit) - at_zero for unit in np.eye(self.action_size)], axis=2)
        return np.asarray(np.einsum("raj,rj->ra", np.linalg.pinv(jacobian), request - at_zero))

    def goal_from_degrees(self, goal_deg: object) -> Array:
        """A user's goal, checked, as one row. A goal that is not joint angles is taken in the task's own units."""
        if self.goal_size == 0:
            raise SetupError(f"{self.name} takes no goal. Leave the goal out.")
        wanted = f"{self.goal_size} number(s)" if self.goal_size else f"{self.joints} angle(s) in degrees"
        try:
            goal = np.array(goal_deg, float).reshape(1, self.goal_size or self.joints)
        except (TypeError, ValueError):
            goal = np.array(math.nan)
        if not np.isfinite(goal).all():
            raise SetupError(f"A goal for {self.name} is {wanted}, not {goal_deg!r}.")
        if self.goal_size:
            return goal
        if not (np.abs(self.scaled(np.radians(goal))) <= 1 + 1e-9).all():
            ends_deg = np.degrees([self.centre_rad - self.half_range_rad, self.centre_rad + self.half_range_rad]).T
            ranges = " and ".join(f"{low:g}° to {high:g}°" for low, high in ends_deg)
            given = ", ".join(f"{angle:g}°" for angle in goal[0])
            raise SetupError(f"The goal {given} is outside the range. Choose one within {ranges}.")
        return np.asarray(np.radians(goal))

    def goal_from_point(self, goal_m: object, near_rad: Array | None = None) -> Array:
        """A user's point for the tip, as one row of `goal_rad`: the nearest to `near_rad`, or to the present pose."""
        raise SetupError(f"{self.name} takes no point as its goal. Give it angles, or use a policy for `arm`.")

    @property
    def _moves_all(self) -> bool:
        return len(self.moved) == len(self.bench.joints)

    def _choose_joints(self) -> list[int]:
        return [index for index, joint in enumerate(self.bench.joints) if self.moves_held_joints or not joint.held]

    def _joint_chatter(self) -> Array:
        jump = np.abs(self.action - self.previous_action)
        return np.asarray(jump + jump * jump)

    def _receive_goal(self, *, from_outside: bool) -> None:
        """`goal_rad` is that of a new step."""

    def _duty(self) -> Array:
        if self._last_reading.effort is None:
            raise SetupError(f"{self.name} reads the servo's effort or current. Pass effort= to its controller.")
        return self._last_reading.effort

    def _draw_angles(self, rng: np.random.Generator, count: int) -> Array:
        def draw(count: int) -> Array:
            return self.centre_rad + self.half_range_rad * self.goal_fraction * rng.uniform(-1, 1, (count, self.joints))

        if not self.minds_poses:
            return draw(count)
        angles_rad = np.empty((0, self.joints))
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
        return np.resize(angles_rad, (count, self.joints))

    def _shortest_fair_episode_s(self) -> float:
        """On a wide or slow bench, the trip to a still goal must end before the judging begins."""
        if self.continuous or self.judged_against_stock:
            return 0.0
        return float(self.own(crossing_s(self.bench, self.goal_fraction)).max()) + self.judged_s

    def _check_bench(self) -> None:
        bench = self.bench
        if not (isinstance(self.name, str) and re.fullmatch(r"\w[\w -]{0,59}", self.name)):
            raise SetupError(f"A task's name is up to 60 letters, digits, spaces and dashes, not {self.name!r}.")
        if self.control not in self.controls:
            raise SetupError(f"{self.name} cannot use {self.control!r} control. Use {' or '.join(self.controls)}.")
        if self.joints not in (0, len(self.moved)):
            raise SetupError(
                f"{self.name} needs {self.joints} servo(s), and the bench has {len(self.moved)} to move. "
                "Use a bench file with that many [[servo]] tables, and hold = true in any others."
            )
        if any(joint.continuous != self.continuous for joint in self.own_joints):
            needed = "continuous = true, on a joint that can turn freely" if self.continuous else "a range_deg"
            raise SetupError(f"{self.name} needs a bench whose servo has {needed}.")
        bench.check_control(self.control)

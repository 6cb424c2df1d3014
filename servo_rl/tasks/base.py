"""What a task is. Every array has a row for each rig, so one rig and thousands run the same code."""

import math
import re
from collections import defaultdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench, one_or_each
from servo_rl.errors import SetupError
from servo_rl.servos.control import MODES, Control
from servo_rl.tasks.ability import crossing_s
from servo_rl.tasks.driving import Drive
from servo_rl.tasks.interface import Interface, Signal
from servo_rl.tasks.rig_view import Derived as Derived
from servo_rl.tasks.rig_view import RigView

Observation = NDArray[np.float32]
GoalKind = Literal["smooth", "camera", "steps", "still"]
OFFSET_SPAN_RAD = math.radians(25)
CROSSING_S = 0.5  # a passive joint's speed is scaled by half of its range in this time
BUILTIN_NAMES = ("reach", "settle", "track", "swingup", "arm", "furuta")


class Obstacle(NamedTuple):
    """Something about a bench that makes a task hard."""

    severity: float  # from 1 on, the task is not expected to be solved
    text: str  # the cause and its remedy


class Task(RigView):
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
    builtin_bench: ClassVar[str | Path] = "lever"  # a built-in bench, or the Path of a bench file
    joints: int = 0  # how many it needs, or 0 for any. An instance has the number that it moves
    action_size: int = 0  # 0 for one number for each joint. An instance has the number
    goal_size: ClassVar[int | None] = None  # None for an angle for each joint, or how many numbers of your own
    episode_s: float = 2.0
    judged_s: ClassVar[float] = 0.5  # the end of an episode that decides its success
    allowed_miss: float = math.radians(1.5)  # at every judged step
    training_share: float = 1.0  # how much of an episode training in simulation plays
    sure_success_rate: ClassVar[float] = 0.99  # above this, the return decides between a run's policies
    goal_kind: GoalKind = "smooth"  # only `track` has others
    judged_against_stock: ClassVar[bool] = False
    runs_on: ClassVar[bool] = False  # whether `run` goes on past an episode's end, as it does for a continuous joint
    observation_bound: ClassVar[float] = 4.0

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if vars(cls).get("name") in BUILTIN_NAMES:
            cls.builtin_name = cls.name
        elif cls.name == Task.name:
            cls.name = cls.__name__

    def __init__(self, bench: Bench, control: Control | None = None, rigs: int = 1) -> None:
        super().__init__(bench, rigs)
        self.control = control or self.controls[0]
        self._check_bench()
        self.joints = len(self.moved)
        self.action_size = self.action_size or self.joints
        self.step_s = bench.period_s  # infinite where a step lasts as long as it takes
        self.episode_s = max(self.episode_s, self._shortest_fair_episode_s())
        self.episode_steps = round(self.episode_s * bench.rate_hz)
        first_judged = max(self.episode_steps - int(self.judged_s * bench.rate_hz), 1)
        self.judged_steps = range(first_judged, self.episode_steps + 1)
        self.steps = np.zeros(rigs, np.int64)
        self.goal_rad, self.error_rad = np.zeros_like(self.angle_rad), np.zeros_like(self.angle_rad)
        self.action, self.previous_action = np.zeros((2, rigs, self.action_size))
        self.episode_state: dict[str, Array] = defaultdict(partial(np.zeros, rigs))
        self.training = False  # set for training in simulation, which also practises goals that the task never sets
        self._own_goal = np.zeros((rigs, self.goal_size or 0))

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
        for name in self.passive_joints:
            middle, half = self.passive_range(name)
            unit = "m" if self.bench.sensors[self.sensor_index(name)].slides else "rad"
            inputs[f"{name}.position"] = Signal.of(unit, half, middle)
            inputs[f"{name}.speed"] = Signal.of(f"{unit}/s", half / CROSSING_S)
        return inputs | {"last_action": Signal("")}

    def input_values(self) -> dict[str, Array]:
        """All that can be an input, by name, each [rigs, n] in its own unit. Use only what the rig reports."""
        values = {
            "position": self.angle_rad,
            "speed": self.speed_rad_s,
            "goal": self.estimated_goal_rad if self.goal_size is None else self._own_goal,
            "error": self.estimated_error_rad,
            "last_action": self.action,
        }
        if self.continuous:
            values |= {"cos_position": np.cos(self.angle_rad), "sin_position": np.sin(self.angle_rad)}
        for name in self.passive_joints:
            values[f"{name}.position"], values[f"{name}.speed"], _ = self.passive(name)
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

    def draw_passive(self, rng: np.random.Generator, count: int, training: bool) -> dict[str, Array]:
        """Where simulated rigs' `passive_joints` start, by name, each [count, 1]. One that is left out is at rest."""
        ranges = {name: self.passive_range(name) for name in self.passive_joints}
        return {name: middle + half * rng.uniform(-1, 1, (count, 1)) for name, (middle, half) in ranges.items()}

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

    def draw_start(self, rng: np.random.Generator, count: int, training: bool) -> Array:
        """[count, servos]: `draw_pose` among the held joints. A task that reads sensors adds each passive joint."""
        pose_rad = self.whole_pose(self.draw_pose(rng, count, training), self.bench.resting_rad)
        if not self.passive_joints:
            return pose_rad
        servos, pose = pose_rad.shape[1], np.tile(self.bench.resting_pose, (count, 1))
        for name, position in self.draw_passive(rng, count, training).items():
            pose[:, servos + self.sensor_index(name)] = np.ravel(position)
        return np.hstack([pose_rad, pose.clip(*self.bench.pose_ranges_rad)[:, servos:]])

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
        super().sense(reading)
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
        """The table of settings that it learns with."""
        return self.builtin_name or ("passive" if self.passive_joints else "settle")

    @property
    def suits_position_loop(self) -> bool:
        """If not, the stock controller could only stall or stand still, so it is neither tuned nor run on a servo."""
        return not (self.continuous or (self.passive_joints and self.goal_size is not None))

    def obstacle(self, least_severity: float = 0.6) -> str | None:
        """What is most likely to keep the task from being solved on its bench, if anything is known to be so severe."""
        worst = self._worst_obstacle()
        return worst.text if worst and worst.severity >= least_severity else None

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

    def _worst_obstacle(self) -> Obstacle | None:
        return None

    def _joint_chatter(self) -> Array:
        jump = np.abs(self.action - self.previous_action)
        return np.asarray(jump + jump * jump)

    def _receive_goal(self, *, from_outside: bool) -> None:
        """`goal_rad` is that of a new step."""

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

"""One rig as a Gymnasium env."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from servo_rl.backend import DRIVER_BACKENDS, Array, Backend, BackendName, Image
from servo_rl.bench import Bench
from servo_rl.bench.builtin import choose_bench
from servo_rl.bench.sensor import SensorFunctions
from servo_rl.env.backends import open_backend
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.success import SuccessJudge
from servo_rl.env.window import Window, window_available
from servo_rl.errors import SetupError, suggest
from servo_rl.servos.control import Control
from servo_rl.tasks import Arm, Furuta, Task, find_task
from servo_rl.tasks.base import GoalKind, Observation
from servo_rl.tasks.scaling import labelled_dtype
from servo_rl.tasks.track import with_goals

if TYPE_CHECKING:
    from servo_rl.driver.connection import Connection
    from servo_rl.emulator import EmulatedBus
    from servo_rl.env.picture import Camera

DEGREE_DIGITS = 10


def make_task(kind: type[Task], bench: Bench, control: Control | None, policy: Any, goals: GoalKind | None) -> Task:
    """For one rig, from an env's arguments."""
    if policy is not None and not hasattr(policy, "task_for"):
        raise SetupError(f"policy takes a Policy, not a {type(policy).__name__}. Use servo_rl.load_policy(path).")
    return with_goals(policy.task_for(bench, kind, control) if policy else kind(bench, control), goals)


def spaces_of(
    task: Task,
) -> "tuple[gymnasium.spaces.Box[Any], gymnasium.spaces.Box[Any]]":  # Box is generic only from Gymnasium 1.4
    """One rig's observation space and action space."""
    bound = task.policy_interface.bound
    observations = gymnasium.spaces.Box(-bound, bound, (len(task.layout()),))
    return observations, gymnasium.spaces.Box(-1.0, 1.0, (task.action_size,))


def goal_from(task: Task, options: dict[str, Any], near_rad: Array | None) -> Array | None:
    """The goal that the options of a `reset` name, for a task of one rig."""
    keys = ["goal_deg", "goal_m"] if task.goal_size is None else ["goal"]
    if unknown := options.keys() - keys:
        raise SetupError(f"Unknown reset option {min(unknown)!r}. {suggest(min(unknown), keys)}")
    if len(options) > 1:
        raise SetupError("Give a goal as goal_deg or as goal_m, not as both.")
    if "goal_m" in options:
        return task.goal_from_point(options["goal_m"], near_rad)
    return task.goal_from_degrees(options[keys[0]]) if options else None


def infos_of(batch_env: BatchEnv) -> dict[str, Any]:
    """Each key of `info`, with a row for each rig. Angles are rounded, so that a goal of 30 comes back as 30."""
    task, command = batch_env.task, batch_env.reading.command
    angles_deg = np.degrees([task.angle_rad, task.goal_rad]).round(DEGREE_DIGITS)
    angle_deg, goal_deg = angles_deg[..., 0] if task.joints == 1 else angles_deg
    limited = np.logical_or.reduce(task.own(command.limited), axis=1) if command else np.zeros(task.rigs, bool)
    infos = {"angle_deg": angle_deg, "goal_deg": goal_deg, "limited": limited}
    if task.passive_joints:
        sensors = [task.bench.sensors[task.sensor_index(name)] for name in task.passive_joints]
        positions = np.hstack([task.passive(each.name).position / each.rad_per_unit for each in sensors])
        infos["passive"] = positions[:, 0] if len(sensors) == 1 else positions
    if isinstance(task, Furuta):
        infos["lean_deg"] = -np.degrees(task.error_rad[:, 0])
    if isinstance(task, Arm):
        infos |= {"tip_m": task.tip_m, "goal_m": task.goal_m}
    return infos | {"goal": task.goal.copy()} if task.goal_size else infos


def poses_to_draw(batch_env: BatchEnv, bench: Bench) -> tuple[Array, Array]:
    """Each rig's pose and its goal, with the passive joints. With no goal, the pose hides the goal's copy."""
    task, reading = batch_env.task, getattr(batch_env, "reading", None)  # there is none before the first reset
    resting = np.tile(bench.resting_pose[len(bench.joints) :], (task.rigs, 1))
    passive = reading.passive.position if reading and reading.passive else resting
    poses = np.hstack([task.pose_rad, passive])
    aimless = task.goal_size == 0 or (task.passive_joints and not task.suits_position_loop)
    return poses, poses if aimless else np.hstack([task.whole_pose(task.goal_rad), passive])


class ServoEnv(gymnasium.Env[Observation, ArrayLike]):
    """Safe with any actions, at any pace. docs/tasks.md describes each task, and docs/python.md the rest.

    Args:
        task: A built-in task's name, a subclass of `Task`, or "file.py:Class".
        backend: A simulator, "mock" or "servo".
        bench: A bench, or the path of its file. The default is the task's built-in rig.
        control: "position", "pwm" or "current". The default is the task's first.
        port: Overrides the bench's.
        randomise: Whether every reset of a simulator draws another motor, load and delay.
        render_mode: "rgb_array", or in a simulator "human".
        policy: Is checked against the bench, and sets the scales of observations and actions.
        mock_bus: The emulated servos of "mock", in place of ones like the bench's.
        goals: For `track`: "smooth", which is the default, "camera", "steps" or "still".
        sensors: By joint, a function that returns its sensor's number, in place of the port. Simulators call none.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array", "human"], "render_fps": 25}  # noqa: RUF012
    _window: Window | None
    _connection: "Connection | None"  # the backend, if it drives a real or an emulated servo

    def __init__(
        self,
        task: str | type[Task],
        backend: BackendName = "fast",
        bench: Bench | Path | str | None = None,
        control: Control | None = None,
        port: str | None = None,
        randomise: bool = False,
        render_mode: str | None = None,
        policy: Any = None,
        mock_bus: "EmulatedBus | None" = None,
        goals: GoalKind | None = None,
        sensors: SensorFunctions = None,
    ) -> None:
        task_class = find_task(task)
        bench = choose_bench(bench, task_class.builtin_bench, backend, port, sensors)
        self.task = make_task(task_class, bench, control, policy, goals)
        self.observation_space, self.action_space = spaces_of(self.task)
        self._dtype = self.observation_space.dtype = labelled_dtype(self.task)
        self.render_mode = render_mode
        # Gymnasium's checker opens a second env for every mode that one lists, and a port has room for only one.
        modes = ["rgb_array"] if render_mode or backend != "servo" else []
        modes += ["human"] if backend not in DRIVER_BACKENDS and window_available() else []
        if render_mode and render_mode not in ("rgb_array", *["human"] * (backend not in DRIVER_BACKENDS)):
            raise SetupError(f"The {backend} backend has no render_mode {render_mode!r}. Use 'rgb_array'.")
        self.metadata = {"render_modes": modes, "render_fps": bench.rate_hz}
        self._given_task, self._backend_name, self._bench, self._randomise = task, backend, bench, randomise
        self._has_own_rig = backend != "servo" and mock_bus is None
        self._rig_rng, self._judge = np.random.default_rng(), SuccessJudge(self.task)
        self._goal_rad: Array | None = None  # from `set_goal`
        self._attach(self._open_backend(mock_bus))

    @property
    def bench(self) -> Bench:
        """The rig whose limits the shield holds."""
        return self._bench

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        self._check_open()
        try:
            super().reset(seed=seed)
            options = options or {}
            goal_rad = goal_from(self.task, options, None)  # a bad one is refused before anything moves
            if seed is not None:
                self._rig_rng.bit_generator.state = np.random.PCG64([seed, 1]).state
            self._batch_env.rng = self.np_random
            draws_rigs = self._randomise and self._connection is None
            repose = draws_rigs or (seed is not None and self._backend_name != "servo")
            observation = self._batch_env.reset(repose=repose, goal_rad=goal_rad, goal_m=options.get("goal_m"))
            self._started, self._goal_rad = True, None
            return observation[0].view(self._dtype), self._info()
        except BaseException:
            self._cut_torque()
            raise

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self._check_open()
        if not self._started:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        try:
            observations, reward, terminated, truncated = self._batch_env.step(action, self._goal_rad)
            observation = observations[0].view(self._dtype)
            info = self._info(ended=bool(terminated[0] or truncated[0]))
            return observation, float(reward[0]), bool(terminated[0]), bool(truncated[0]), info
        except BaseException:
            self._cut_torque()
            raise

    def set_goal(self, **goal: ArrayLike) -> None:
        """Move the goal from the next step on, until the next reset. It takes one of `reset`'s options as a keyword.

        A goal that is refused leaves the earlier one, and the torque, as they were.
        """
        self._check_open()
        if not self._started:
            raise gymnasium.error.ResetNeeded("Call reset before set_goal.")
        goal_rad = goal_from(self.task, goal, self.task.goal_rad if self._goal_rad is None else self._goal_rad)
        if goal_rad is None:
            raise SetupError("set_goal needs a goal, such as goal_deg=30.")
        self._goal_rad = goal_rad

    def render(self) -> Image | None:
        if self.render_mode != "rgb_array":
            return None
        self._check_open()
        return self._picture()

    def close(self) -> None:
        self._closed = True
        self.backend.close()
        if self._window:
            self._window.close()
            self._window = None

    def __getstate__(self) -> dict[str, Any]:
        """A `fast` env is copied as it stands. Any other keeps its set-up, and starts afresh at its next reset."""
        if not self._has_own_rig:
            raise SetupError("An env that drives a servo cannot be copied or pickled. Close it, and make another.")
        rebuilt = ("task", "backend", "_batch_env", "_connection", "_camera", "_window")
        # The task goes by name and contents, because another process cannot import a class from `file.py:Class`.
        state = {name: value for name, value in vars(self).items() if name not in rebuilt} | {"task": vars(self.task)}
        if self._backend_name == "fast":
            state["progress"] = self.backend, self._batch_env.reading if self._started else None
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        contents, progress = state.pop("task"), state.pop("progress", None)
        vars(self).update(state)
        self.task = object.__new__(find_task(self._given_task))
        vars(self.task).update(contents)
        backend, reading = progress or (self._open_backend(), None)
        self._attach(backend)
        if reading:
            self._batch_env.reading, self._started = reading, True

    def _open_backend(self, mock_bus: "EmulatedBus | None" = None) -> Backend:
        rng = self._rig_rng if self._randomise else None
        bench = self._bench.needing(self.task.passive_joints)
        return open_backend(self._backend_name, bench, self.task.control, randomise=rng, mock_bus=mock_bus)

    def _attach(self, backend: Backend) -> None:
        self.backend = backend
        self._batch_env = BatchEnv(self.task, backend)
        self._started = self._closed = False
        self._camera: Camera | None = None
        self._window, self._shown_s = Window() if self.render_mode == "human" else None, 0.0
        self._connection = cast("Connection", backend) if self._backend_name in DRIVER_BACKENDS else None
        if self._connection:
            self._connection.close_with(self)

    def _cut_torque(self) -> None:
        """Whatever failed, be it the user's own task. A simulator has nothing to protect, and stays usable."""
        if self._connection and self._connection.started:
            self._connection.abort()

    def _check_open(self) -> None:
        if self._closed:
            raise SetupError("This env is closed. Make a new one.")

    def _picture(self) -> Image:
        if self._camera is None:
            from servo_rl.env.picture import Camera  # here, because running a policy needs no Pillow

            self._camera = Camera(self._bench.full_mechanism, self._bench.table_m)
        poses, goals = poses_to_draw(self._batch_env, self._bench)
        return self._camera.picture(poses[0], goals[0])

    def _info(self, *, ended: bool = False) -> dict[str, Any]:
        if self._window:
            before_s, self._shown_s = self._shown_s, self._batch_env.reading.time_s
            self._window.show(self._picture(), self._shown_s - before_s)
        self._judge.record(self.task)
        info = {key: rows.item() if rows.ndim == 1 else rows[0] for key, rows in infos_of(self._batch_env).items()}
        return info | {"is_success": bool(self._judge.succeeded(self.task, np.ones(1, bool))[0])} if ended else info

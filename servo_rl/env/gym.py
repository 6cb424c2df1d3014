"""One rig as a Gymnasium env."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from servo_rl.backend import DRIVER_BACKENDS, Array, BackendName, Image
from servo_rl.bench import Bench
from servo_rl.bench.builtin import choose_bench
from servo_rl.env.backends import open_backend
from servo_rl.env.episodes import Episodes
from servo_rl.errors import SetupError, suggest
from servo_rl.servos.models import Control
from servo_rl.sim.bullet_client import window_available
from servo_rl.tasks import Task, find_task
from servo_rl.tasks.base import Observation

if TYPE_CHECKING:
    from servo_rl.env.simulated import SimulatedBackend
    from servo_rl.hardware.emulator import EmulatedBus
    from servo_rl.sim.bullet import BulletRigs

DEGREE_DIGITS = 10


def spaces_of(task: Task) -> tuple[gymnasium.spaces.Box[Any], gymnasium.spaces.Box[Any]]:
    """One rig's observation space and action space."""
    bound = task.observation_bound
    return gymnasium.spaces.Box(-bound, bound, (len(task.layout()),)), gymnasium.spaces.Box(-1.0, 1.0, (task.joints,))


class ServoEnv(gymnasium.Env[Observation, ArrayLike]):
    """Safe with any actions, at any pace. docs/tasks.md describes each task, docs/python.md the arguments."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array", "human"], "render_fps": 25}  # noqa: RUF012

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
    ) -> None:
        task_class = find_task(task) if isinstance(task, str) else task
        bench = choose_bench(bench, task_class.builtin_bench, backend, port)
        self.task: Task = policy.task_for(bench, task_class, control) if policy else task_class(bench, control)
        self.observation_space, self.action_space = spaces_of(self.task)
        self.render_mode = render_mode
        # Only PyBullet draws, and Gymnasium's checker tries every mode that an env lists.
        modes = ["rgb_array", *["human"] * window_available()] if backend == "bullet" else []
        self.metadata = {"render_modes": modes, "render_fps": bench.rate_hz}
        self._rig_rng = np.random.default_rng()
        self.backend = open_backend(
            backend,
            bench,
            self.task.control,
            randomise=self._rig_rng if randomise else None,
            render_mode=render_mode,
            mock_bus=mock_bus,
        )
        self._episodes = Episodes(self.task, self.backend)
        self._is_real = backend == "servo"
        self._draws_rigs = randomise and backend not in DRIVER_BACKENDS
        self._started = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        options = options or {}
        if unknown := options.keys() - {"goal_deg"}:
            raise SetupError(f"Unknown reset option {min(unknown)!r}. {suggest(min(unknown), ['goal_deg'])}")
        goal_rad = self.task.goal_from_degrees(options["goal_deg"]) if "goal_deg" in options else None
        if seed is not None:
            self._rig_rng.bit_generator.state = np.random.PCG64([seed, 1]).state
        self._episodes.rng = self.np_random
        repose = self._draws_rigs or (seed is not None and not self._is_real)
        observation = self._episodes.reset(repose=repose, goal_rad=goal_rad)
        self._started = True
        return observation[0], self._info()

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self._started:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        observation, reward, terminated, truncated = self._episodes.step(action)
        return observation[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), self._info()

    def render(self) -> Image | None:
        return self._bullet().render() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self.backend.close()

    def _bullet(self) -> "BulletRigs":
        return cast("BulletRigs", cast("SimulatedBackend", self.backend).simulator)

    def _info(self) -> dict[str, Any]:
        if self.render_mode:
            self._bullet().show_goal(self.task.goal_rad[0])
        command = self._episodes.reading.command
        return {
            "angle_deg": _degrees(self.task.angle_rad),
            "goal_deg": _degrees(self.task.goal_rad),
            "limited": bool(command and command.limited.any()),
        }


def _degrees(angle_rad: Array) -> float | Array:
    """Rounded, so that a goal of 30 comes back from radians as 30."""
    if angle_rad.size == 1:
        return round(math.degrees(angle_rad[0, 0]), DEGREE_DIGITS)
    return np.asarray(np.degrees(angle_rad[0]).round(DEGREE_DIGITS))

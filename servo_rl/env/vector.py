"""Every rig of a simulator as one Gymnasium `VectorEnv`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from servo_rl.backend import DRIVER_BACKENDS, Array, BackendName, Image, Mask
from servo_rl.bench import Bench
from servo_rl.bench.builtin import choose_bench
from servo_rl.bench.sensor import SensorFunctions
from servo_rl.env.backends import open_backend
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.gym import ServoEnv, goal_from, infos_of, make_task, poses_to_draw, spaces_of
from servo_rl.env.success import SuccessJudge
from servo_rl.errors import SetupError
from servo_rl.servos.control import Control
from servo_rl.tasks import Task, find_task
from servo_rl.tasks.base import GoalKind, Observation
from servo_rl.tasks.scaling import labelled_dtype

if TYPE_CHECKING:
    from servo_rl.env.picture import Camera

MOST_ENVS = 1_000_000


def make_vector_env(
    num_envs: int, autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP, **options: Any
) -> VectorEnv[Any, Any, Any]:
    """What `gymnasium.make_vec` calls. Servos, real or emulated, and windows get one env each."""
    if not (isinstance(num_envs, int | np.integer) and 1 <= num_envs <= MOST_ENVS):
        raise SetupError(f"num_envs is a whole number from 1 to {MOST_ENVS:,}, not {num_envs!r}.")
    if options.get("backend") in DRIVER_BACKENDS or options.get("render_mode") == "human":
        return SyncVectorEnv([partial(ServoEnv, **options)] * num_envs, autoreset_mode=autoreset_mode)
    return ServoVectorEnv(int(num_envs), autoreset_mode=AutoresetMode(autoreset_mode), **options)


class ServoVectorEnv(VectorEnv[Observation, Any, Any]):
    """One batched simulator, in which every reset re-poses its rig. The other arguments are `ServoEnv`'s.

    Args:
        num_envs: How many rigs.
        autoreset_mode: When a finished rig starts again, as Gymnasium defines the modes.
        max_episode_steps: Truncates episodes earlier than the task does.
    """

    def __init__(
        self,
        num_envs: int,
        task: str | type[Task],
        backend: BackendName = "fast",
        bench: Bench | Path | str | None = None,
        control: Control | None = None,
        port: str | None = None,
        randomise: bool = False,
        render_mode: str | None = None,
        policy: Any = None,
        autoreset_mode: AutoresetMode = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        goals: GoalKind | None = None,
        sensors: SensorFunctions = None,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise SetupError(f"There is no render_mode {render_mode!r}. Use 'rgb_array'.")
        kind = find_task(task)
        self.bench = choose_bench(bench, kind.builtin_bench, backend, port, sensors)
        self._one_rig = make_task(kind, self.bench, control, policy, goals)
        self.task, self.num_envs, self.render_mode = self._one_rig.spawn(num_envs), num_envs, render_mode
        self.metadata = {"autoreset_mode": autoreset_mode, "render_modes": ["rgb_array"]}
        self.metadata["render_fps"] = self.bench.rate_hz
        self.single_observation_space, self.single_action_space = spaces_of(self.task)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._dtype = self.single_observation_space.dtype = self.observation_space.dtype = labelled_dtype(self.task)
        self.rig_rng = np.random.default_rng()
        rng = self.rig_rng if randomise else None
        simulator = open_backend(backend, self.bench, self.task.control, rigs=num_envs, randomise=rng)
        self.batch_env, self._judge = BatchEnv(self.task, simulator), SuccessJudge(self.task)
        self._most_steps = max_episode_steps or self.task.episode_steps
        self._ended: Mask | None = None  # the rigs that wait for their reset, once all have had a first one
        self._camera: Camera | None = None

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """The rigs share one generator, which a list of seeds seeds as a whole."""
        options = dict(options or {})
        which = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if which.shape != (self.num_envs,) or which.dtype != bool or (self._ended is None and not which.all()):
            raise SetupError(f"reset_mask is an array of {self.num_envs} booleans, and the first reset is of all.")
        goal_rad = goal_from(self._one_rig, options, None)
        if seeds := [int(each) for each in np.ravel(np.array(seed, object)) if each is not None]:
            super().reset(seed=seeds[0] if len(seeds) == 1 else int(np.random.SeedSequence(seeds).generate_state(1)[0]))
            self.rig_rng.bit_generator.state = np.random.PCG64([*seeds, 1]).state
        self.batch_env.rng = self.np_random
        self._ended = ~which if self._ended is None else self._ended & ~which
        return self._restart(which, goal_rad), _masked(infos_of(self.batch_env), which)

    def step(self, actions: Any) -> tuple[Observation, Array, Mask, Mask, dict[str, Any]]:
        if self._ended is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        mode, waiting = self.metadata["autoreset_mode"], self._ended
        if mode is AutoresetMode.DISABLED and waiting.any():
            raise gymnasium.error.ResetNeeded('An episode has ended. Call reset(options={"reset_mask": ended}).')
        # All rigs step together. What that does to one that waits for its reset is thrown away.
        observation, reward, terminated, truncated = self.batch_env.step(actions)
        self._judge.record(self.task)
        terminated = np.asarray(terminated, bool) & ~waiting
        truncated = (truncated | (self.task.steps >= self._most_steps)) & ~terminated & ~waiting
        self._ended = ended = terminated | truncated
        infos, everyone, endings = infos_of(self.batch_env), np.ones(self.num_envs, bool), {}
        if ended.any():
            endings = _masked({"is_success": np.zeros(self.num_envs, bool)}, ended)
            endings["is_success"][ended] = self._judge.succeeded(self.task, ended)
        if mode is AutoresetMode.SAME_STEP and ended.any():
            final: dict[str, Any] = {
                "final_obs": np.full(self.num_envs, None),
                "final_info": _masked(infos, ended) | endings,
            }
            for rig in np.flatnonzero(ended):
                final["final_obs"][rig] = observation[rig].view(self._dtype)
            endings, self._ended = _masked(final, ended), ~everyone
        restarting = ended if mode is AutoresetMode.SAME_STEP else waiting
        if restarting.any():
            observation = self._restart(restarting)
            infos = infos_of(self.batch_env) | {"limited": infos["limited"] & ~restarting}
        infos = _masked(infos, everyone) | endings
        return observation.view(self._dtype), np.where(waiting, 0.0, reward), terminated, truncated, infos

    def render(self) -> tuple[Image, ...] | None:
        if self.render_mode is None:
            return None
        from servo_rl.env.picture import Camera

        self._camera = self._camera or Camera(self.bench.full_mechanism, self.bench.table_m)
        return tuple(map(self._camera.picture, *poses_to_draw(self.batch_env, self.bench)))

    def close_extras(self, **_options: Any) -> None:
        if hasattr(self, "batch_env"):  # Gymnasium 1.1 also closes an env whose arguments were refused
            self.batch_env.backend.close()

    def _restart(self, which: Mask, goal_rad: Array | None = None) -> Observation:
        observation = self.batch_env.reset(which, goal_rad=goal_rad)
        self._judge.record(self.task)
        return observation.view(self._dtype)


def _masked(infos: dict[str, Any], which: Mask) -> dict[str, Any]:
    """Gymnasium's form, in which `_key` says which envs have `key`."""
    return infos | {f"_{key}": which.copy() for key in infos}

"""What the wrappers between a model and its env do to observations and actions, as stages.

A wrapper of an unknown class is tried out on a copy, so that neither it nor a servo behind it is touched.
"""

import copy
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict
from stable_baselines3.common import vec_env
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from servo_rl.env.goal_env import GoalEnv
from servo_rl.env.gym import ServoEnv
from servo_rl.env.vector import ServoVectorEnv
from servo_rl.errors import SetupError
from servo_rl.learning.export.stages import Stage, refusal, standardising
from servo_rl.learning.vec_env import RigVecEnv
from servo_rl.policy.operations import OPERATIONS
from servo_rl.tasks import Task

# Neither the observation nor the action changes in these. Some write files, and so cannot be tried out.
PASSIVE = (
    Monitor, gymnasium.RewardWrapper, wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics, wrappers.RecordVideo, wrappers.RenderCollection, wrappers.HumanRendering,
    wrappers.NormalizeReward, wrappers.Autoreset, vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder,
)  # fmt: skip
PROBES = np.concatenate([-np.geomspace(1e3, 1e-3, 121), [0], np.geomspace(1e-3, 1e3, 121)])
TRIED_STEPS = 200
OWN_TASK = "Make that change in a task of your own"


@dataclass
class Wrapping:
    """An env taken apart.

    Attributes:
        base: The env or `VecEnv` within all its wrappers.
        layers: The wrappers that may change values, from the inside out.
    """

    base: Any
    layers: list[Any]

    @property
    def changes_values(self) -> bool:
        """Whether any wrapper may."""
        return bool(self.layers)

    @property
    def observations(self) -> "Box[Any]":  # Box is generic only from Gymnasium 1.4
        """The space of the base env."""
        space = self.base.observation_space
        if not (isinstance(space, Box) and len(space.shape) == 1):
            raise refusal(f"the observation space {space}", "Use an env of servo-rl")
        return space

    @property
    def actions(self) -> gymnasium.Space[Any]:
        """Likewise."""
        return self.base.action_space  # type: ignore[no-any-return]

    def task(self) -> Task:
        """That of the base env."""
        base = self.base
        if isinstance(base, vec_env.SubprocVecEnv) and base.has_attr("task"):
            task = base.get_attr("task", 0)[0]
        else:
            task = getattr(getattr(base, "batch_env", base), "task", None)
        if not isinstance(task, Task):
            raise SetupError(f"{base} is not an env of servo-rl. Pass one from gymnasium.make, with its wrappers.")
        return task

    def observation_stages(self) -> list[Stage]:
        """From the base env's observation to the model's, flattened."""
        self.observations  # noqa: B018 (it checks the space)
        return [stage for layer in self.layers for stage in self._observation_stages(layer)]

    def action_stages(self) -> list[Stage]:
        """From the model's action to the base env's."""
        changing = (each for each in reversed(self.layers) if isinstance(each, gymnasium.ActionWrapper))
        return [stage for each in changing for stage in _rescaling(each, "action", each.action_space)]

    def outward(self, observations: Any) -> Any:
        """A batch as the model would get it, through the wrappers' own code."""
        for layer in self.layers:
            if isinstance(layer, vec_env.VecNormalize):
                observations = layer.normalize_obs(observations)
            elif isinstance(layer, GoalEnv):
                observations = layer.observation(observations)
            elif type(layer).step is gymnasium.ObservationWrapper.step:
                observations = np.array(list(map(_detached(layer).observation, observations)))
        return observations

    def inward(self, actions: Any) -> Any:
        """A batch as the base env would get it."""
        for layer in reversed(self.layers):
            if isinstance(layer, gymnasium.ActionWrapper):
                actions = np.array(list(map(_detached(layer).action, actions)))
        return actions

    def _observation_stages(self, layer: Any) -> list[Stage]:
        if isinstance(layer, vec_env.VecNormalize):
            return _normalising(layer)
        if isinstance(layer, GoalEnv):
            weights = np.hstack(list(layer.weights.values()))
            return [Stage("linear", weights, np.zeros(weights.shape[1]))]
        if type(layer) is wrappers.NormalizeObservation:
            return standardising(layer.obs_rms.mean, np.sqrt(layer.obs_rms.var + layer.epsilon))
        if type(layer).step is gymnasium.ObservationWrapper.step:
            return _rescaling(layer, "observation", layer.env.observation_space)
        if not (isinstance(layer, gymnasium.Wrapper) and _passes_values_on(layer, self.task)):
            raise refusal(f"what the wrapper {type(layer).__name__} does", OWN_TASK)
        return []


def wrapping_of(model: BaseAlgorithm, env: Any) -> Wrapping:
    """That of `env`, or of the model's own. An `env` that lacks the wrappers of the model's own is given them."""
    if env is None and model.get_env() is None:
        env = _spaces_of(model)
    wrapping = _taken_apart(model.get_env() if env is None else env)
    if isinstance(wrapping.base, vec_env.SubprocVecEnv):
        _check_remote(wrapping.base)
    own = _taken_apart(model.get_env()) if model.get_env() else None
    if own and env is not None:
        bare = not any(isinstance(layer, gymnasium.Wrapper) for layer in wrapping.layers)
        if bare and isinstance(own.base, vec_env.SubprocVecEnv) and not own.base.closed:
            _check_remote(own.base)
        for family in (gymnasium.Wrapper, vec_env.VecEnvWrapper):
            if not any(isinstance(layer, family) for layer in wrapping.layers):
                wrapping.layers += [layer for layer in own.layers if isinstance(layer, family)]
        wrapping.layers.sort(key=lambda layer: isinstance(layer, vec_env.VecEnv))
    outer = (wrapping.layers or [wrapping.base])[-1]
    for name in ("observation_space", "action_space"):
        if getattr(outer, name) != getattr(model, name):
            raise SetupError(
                f"The model's {name} is {getattr(model, name)}, and this env's is {getattr(outer, name)}. "
                "Pass the env that it was trained on, with the same arguments and wrappers."
            )
    if _was_normalised(model) and not (own or any(isinstance(each, vec_env.VecNormalize) for each in wrapping.layers)):
        raise SetupError("This model was trained under VecNormalize. Pass the env from VecNormalize.load(path, env).")
    return wrapping


def _was_normalised(model: BaseAlgorithm) -> bool:
    """The statistics are not in a model's file, but its last observation is, both as it was read and as it was seen."""
    read, seen = model._last_original_obs, model._last_obs
    if isinstance(model, OnPolicyAlgorithm):
        return read is not None
    labelled = [isinstance(each, np.ndarray) and bool(each.dtype.metadata) for each in (read, seen)]
    return seen is not None and labelled == [True, False]


def _check_remote(envs: vec_env.SubprocVecEnv) -> None:
    """Wrappers in other processes have only a name here."""
    remedy = "Pass one env from gymnasium.make, with the same wrappers."
    if envs.closed:
        raise SetupError(f"This SubprocVecEnv is closed. {remedy}")
    names = re.findall(r"<(\w+)", envs.env_method("__str__", indices=0)[0].partition("<ServoEnv")[0])
    if unknown := set(names) - {kind.__name__ for kind in PASSIVE}:
        raise SetupError(f"{min(unknown)} is in another process. {remedy}")


def _taken_apart(env: Any) -> Wrapping:
    *outer, base = _chain(RigVecEnv(env.batch_env) if isinstance(env, ServoVectorEnv) else env)
    if not isinstance(base, gymnasium.Env | vec_env.VecEnv):
        raise SetupError(f"{type(base).__name__} is not an env that SB3 trains on. Pass one from gymnasium.make.")
    return Wrapping(base, [layer for layer in reversed(outer) if not isinstance(layer, PASSIVE)])


def _chain(env: Any) -> Iterator[Any]:
    while isinstance(env, vec_env.VecEnvWrapper):
        yield env
        env = env.venv
    env = env.envs[0] if isinstance(env, vec_env.DummyVecEnv) else env
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def _normalising(layer: vec_env.VecNormalize) -> list[Stage]:
    if not layer.norm_obs:
        return []
    space = layer.observation_space
    boxes: Any = space.spaces if isinstance(space, Dict) else {"": space}
    parts = []
    for key, box in boxes.items():
        moments = layer.obs_rms.get(key) if isinstance(layer.obs_rms, dict) else layer.obs_rms
        terms = (moments.mean, np.sqrt(moments.var + layer.epsilon), layer.clip_obs) if moments else (0, 1, np.inf)
        parts.append(np.array([np.broadcast_to(term, box.shape) for term in terms]))
    mean, deviation, bound = np.hstack(parts)
    return [*standardising(mean, deviation), Stage("clip", -bound, bound)]


def _spaces_of(like: Any) -> gymnasium.Env[Any, Any]:
    env: gymnasium.Env[Any, Any] = gymnasium.Env()
    env.observation_space, env.action_space = like.observation_space, like.action_space
    return env


def _detached(layer: Any) -> Any:
    """A copy around an env that is nothing but spaces, so that one which looks at the rig fails."""
    twin = copy.deepcopy(layer, {id(layer.env): _spaces_of(layer.env)})
    if isinstance(twin, wrappers.NormalizeObservation):
        twin.update_running_mean = False
    return twin


def _rescaling(layer: Any, method: str, space: Any) -> list[Stage]:
    """The scale, shift and bounds that the wrapper gives each number, if that is all that it does."""
    failure = refusal(f"what the wrapper {type(layer).__name__} does, which is more than to scale and clip", OWN_TASK)
    try:
        function = getattr(_detached(layer), method)
        ramps = PROBES[:, None] * np.ones(space.shape)
        stages = _stages_through(np.array([function(row) for row in ramps], float))
        ours = mixed = np.random.default_rng(0).permuted(ramps, axis=0)
        theirs = np.array([function(row) for row in mixed], float)
        for stage in stages:
            ours = OPERATIONS[stage.operation](ours, *stage.arguments)
    except Exception as error:  # the user's own code
        raise failure from error
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-5, atol=1e-5):
        raise failure
    return stages


def _stages_through(outputs: Any) -> list[Stage]:
    terms: list[tuple[float, ...]] = []
    for column in outputs.T:
        low, high = column.min(), column.max()
        free = np.flatnonzero((column > low) & (column < high))
        if not len(free):  # a constant
            terms.append((0.0, low, -np.inf, np.inf))
            continue
        scale = (column[free[-1]] - column[free[0]]) / (PROBES[free[-1]] - PROBES[free[0]])
        nearest = free[np.abs(PROBES[free]).argmin()]
        bounds = (end if np.count_nonzero(column == end) > 1 else far for end, far in ((low, -np.inf), (high, np.inf)))
        terms.append((scale, column[nearest] - scale * PROBES[nearest], *bounds))
    scale, shift, low, high = np.array(terms).T
    rescales = not np.allclose([scale - 1, shift], 0, atol=1e-7)
    return [Stage("affine", scale, shift)] * rescales + [Stage("clip", low, high)] * bool(
        np.isfinite([low, high]).any()
    )


def _passes_values_on(layer: Any, task: Callable[[], Task]) -> bool:
    """Whether its own `step` and `reset`, such as those of one that shapes rewards, leave the values alone."""
    if (type(layer).step, type(layer).reset) == (gymnasium.ActionWrapper.step, gymnasium.Wrapper.reset):
        return True  # `action_stages` has the rest
    like = task()
    with _Witness(ServoEnv(type(like), "fast", like.bench, like.control)) as witness:
        try:
            twin, over = copy.deepcopy(layer, {id(layer.env): witness}), True
            for action in np.random.default_rng(0).uniform(-1, 1, (TRIED_STEPS, like.action_size)).astype(np.float32):
                if over and not np.array_equal(twin.reset(seed=0)[0], witness.observation):
                    return False
                witness.actions = []
                observation, _, terminated, truncated, _ = twin.step(action.copy())
                if not (np.array_equal(observation, witness.observation) and np.array_equal(witness.actions, [action])):
                    return False
                over = terminated or truncated
        except Exception:  # the user's own code
            return False
    return True


class _Witness(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps what went in and out."""

    observation: Any
    actions: list[Any]

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        self.observation, self.actions = observation.copy(), []
        return observation, info

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self.observation = outcome[0].copy()
        self.actions.append(np.array(action))
        return outcome

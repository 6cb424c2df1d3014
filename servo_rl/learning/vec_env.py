"""Every rig of a simulator as one SB3 `VecEnv`."""

import time
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from servo_rl.backend import Array, Mask
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.success import SuccessJudge
from servo_rl.env.vector import ServoVectorEnv
from servo_rl.errors import SetupError
from servo_rl.learning.sharing import Sharing
from servo_rl.policy import Floats
from servo_rl.tasks.checker import checked_reward

COHORTS = 5


class Outcome(NamedTuple):
    """One step of all rigs, without SB3's dictionary for each."""

    observation: Floats  # to act on next: a finished rig's is from its new episode
    reached: Floats  # where the step led, before any reset
    reward: Floats
    terminated: Mask
    truncated: Mask


class RigVecEnv(VecEnv):
    """`step` gives the `infos` of an SB3 env in a `Monitor`. `advance` is the same step without them.

    With `stagger`, first episodes are cut short by turns, so that a batch holds every part of an episode.

    Args:
        batch_env: The task on its simulator.
        goal_rad: A fixed goal, or None for the task's own.
        stagger: Whether to cut first episodes short.
        sharing: Makes each joint of each rig an env, if it has a copy for each.
    """

    render_mode = None
    _rig_rng: np.random.Generator | None = None  # draws randomised rigs, if a seed is to fix them

    def __init__(
        self,
        batch_env: BatchEnv,
        goal_rad: Array | None = None,
        *,
        stagger: bool = False,
        sharing: Sharing | None = None,
    ) -> None:
        self.batch_env, self._goal_rad, self.sharing = batch_env, goal_rad, sharing or Sharing()
        self.reward_scale = 1.0
        task = batch_env.task
        cohorts = COHORTS if stagger else 1
        self._length = round(task.episode_steps * (task.training_share if task.training else 1))
        self._first_lengths = -(-(1 + np.arange(task.rigs) % cohorts) * self._length // cohorts)
        self._lengths = self._first_lengths.copy()
        envs = task.rigs * self.sharing.copies
        self._returns, self._steps = np.zeros(envs), np.zeros(envs, int)  # of each one's episode so far
        self._succeeded = np.zeros(task.rigs, bool)  # each one's last episode
        self._started_s = time.monotonic()
        super().__init__(envs, *self.sharing.spaces(task))

    @classmethod
    def make(cls, env_id: str, n_envs: int, **options: Any) -> "RigVecEnv":
        """From the arguments of `gymnasium.make_vec`, on a simulator."""
        envs = gymnasium.make_vec(env_id, n_envs, **options)
        if not isinstance(envs, ServoVectorEnv):
            envs.close()
            raise SetupError(
                "Only a simulator is batched. For a servo or the mock, give SB3 the env of gymnasium.make."
            )
        made = cls(envs.batch_env)
        made.observation_space, made._rig_rng = envs.single_observation_space, envs.rig_rng
        envs.closed = True  # or Gymnasium 1.1 would close the simulator as it drops `envs`
        return made

    @cached_property
    def _judge(self) -> SuccessJudge:
        return SuccessJudge(self.batch_env.task)

    def reset(self) -> Floats:
        if self._seeds[0] is not None:
            self.batch_env.rng = np.random.default_rng(self._seeds[0])
            if self._rig_rng:
                self._rig_rng.bit_generator.state = np.random.PCG64([self._seeds[0], 1]).state
        self._reset_seeds()
        self._lengths = self._first_lengths.copy()
        self._returns[:] = self._steps[:] = 0
        return self.sharing.observations(self.batch_env.reset(goal_rad=self._goal_rad))

    def advance(self, actions: Floats, *, judged: bool = False) -> Outcome:
        task, sharing = self.batch_env.task, self.sharing
        reached, reward, terminated, _ = self.batch_env.step(actions)
        reached = sharing.observations(reached)
        reward = sharing.rewards(task, checked_reward(task, reward)) * self.reward_scale
        truncated = (task.steps >= self._lengths) & ~terminated
        observation, done = reached, terminated | truncated
        if judged:
            self._judge.record(task)
        if done.any():
            if judged:
                self._succeeded[done] = self._judge.succeeded(task, done)
            self._lengths[done] = self._length
            observation = sharing.observations(self.batch_env.reset(done, goal_rad=self._goal_rad))
        return Outcome(observation, reached, reward.astype(np.float32), *map(sharing.each, (terminated, truncated)))

    def step_async(self, actions: Floats) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        self._judge.record(self.batch_env.task)  # the first row of each episode that has just begun
        outcome = self.advance(self._actions, judged=True)
        done, succeeded = outcome.terminated | outcome.truncated, self.sharing.each(self._succeeded)
        self._returns += outcome.reward
        self._steps += 1
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": each} for each in outcome.truncated.tolist()]
        for rig in np.flatnonzero(done):
            elapsed_s = time.monotonic() - self._started_s
            infos[rig]["episode"] = {"r": float(self._returns[rig]), "l": int(self._steps[rig]), "t": elapsed_s}
            infos[rig] |= {"terminal_observation": outcome.reached[rig], "is_success": bool(succeeded[rig])}
            self._returns[rig] = self._steps[rig] = 0
        return outcome.observation, outcome.reward, done, infos

    def close(self) -> None:
        self.batch_env.backend.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError("The rigs share one task. Change `batch_env.task` instead.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("The rigs share one task. Call `batch_env.task` instead.")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

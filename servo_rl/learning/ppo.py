"""SB3's PPO, with its rollouts and its update done in NumPy. Tests hold both to SB3's own results."""

import math

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from servo_rl.learning.adam import FlatAdam
from servo_rl.learning.mlp import Mlp, swap_activations
from servo_rl.learning.vec_env import RigVecEnv
from servo_rl.policy import Floats, Network

HALF_LOG_TAU = 0.5 * math.log(math.tau)


class PPO(stable_baselines3.PPO):
    """Made by `learners.make_learner`. `train` learns from `rollout_buffer`, whoever has filled it.

    Keep a policy with `network` and `policy.file.save_policy`. SB3's `save`, which pickles, is not supported.
    """

    actor_frozen = False  # while a new critic catches up with an adopted actor

    def _setup_model(self) -> None:
        self.policy_kwargs |= {"optimizer_class": FlatAdam, "optimizer_kwargs": {"eps": 1e-5}}
        super()._setup_model()
        policy, body = self.policy, self.policy.mlp_extractor
        swap_activations(body.value_net, torch.nn.ReLU)
        self._adam: FlatAdam = policy.optimizer  # type: ignore[assignment]
        self._actor = Mlp(self._adam, [*body.policy_net, policy.action_net])
        self._critic = Mlp(self._adam, [*body.value_net, policy.value_net])
        self._log_std, self._log_std_gradient = (each[:, None] for each in self._adam.block(policy.log_std))
        self.rng = np.random.default_rng(self.seed)

    def network(self) -> Network:
        """A copy of the actor, without its noise."""
        return self._actor.export("clip")

    def adopt(self, network: Network, observations: Floats) -> None:
        self._actor.adopt(network, "clip", observations)

    def expect_return(self, value: float) -> None:
        """Start the critic at about the right level."""
        self._critic.layers[-1][:, -1] = value

    def values(self, observations: Floats) -> Floats:
        return self._critic(observations.T)[0]  # type: ignore[no-any-return]

    def explore(self, observations: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """Unclipped actions and their log-probabilities, for unit Gaussian `noise` of shape [rigs, joints]."""
        actions = self._actor(observations.T)
        actions += np.exp(self._log_std) * noise.T
        return actions.T, self._log_probability(noise.T)

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        if not isinstance(env, RigVecEnv):
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        buffer = rollout_buffer
        buffer.reset()
        callback.on_rollout_start()
        for step, noise in enumerate(self.rng.standard_normal(buffer.actions.shape, np.float32)):
            observations = buffer.observations[step] = np.asarray(self._last_obs)
            buffer.episode_starts[step] = self._last_episode_starts
            buffer.actions[step], buffer.log_probs[step] = self.explore(observations, noise)
            outcome = env.advance(buffer.actions[step])
            buffer.rewards[step] = outcome.reward
            if outcome.truncated.any():
                buffer.rewards[step] += self.gamma * self.values(outcome.reached) * outcome.truncated
            self._last_obs, self._last_episode_starts = outcome.observation, outcome.terminated | outcome.truncated
            self.num_timesteps += env.num_envs
            if not callback.on_step():
                return False
        buffer.values.flat[:] = self.values(buffer.observations.reshape(buffer.values.size, -1))
        buffer.pos, buffer.full = n_rollout_steps, True
        last_values = torch.from_numpy(self.values(outcome.observation))
        buffer.compute_returns_and_advantage(last_values, outcome.terminated | outcome.truncated)
        callback.on_rollout_end()
        return True

    def train(self) -> None:
        self._update_learning_rate(self.policy.optimizer)
        buffer = self.rollout_buffer
        columns = (buffer.observations, buffer.actions, buffer.log_probs, buffer.advantages, buffer.returns)
        count = buffer.returns.size
        samples = np.concatenate([each.reshape(count, -1) for each in columns], axis=1, dtype=np.float32)
        for _ in range(self.n_epochs):
            order = self.rng.permutation(count)
            for start in range(0, count, self.batch_size):
                self._update(np.ascontiguousarray(samples.take(order[start : start + self.batch_size], axis=0).T))
        self._n_updates += self.n_epochs
        self.logger.record("train/std", float(np.exp(self._log_std).mean()))
        self.logger.record("train/value_loss", float(np.square(buffer.advantages).mean()))

    def _update(self, batch: Floats) -> None:
        joints, size = len(self._log_std), batch.shape[1]
        observations, actions = batch[: -3 - joints], batch[-3 - joints : -3]
        old_log_probability, advantages, returns = batch[-3:]
        self._critic.backward((self._critic(observations) - returns) * (2 * self.vf_coef / size))
        if not self.actor_frozen:
            if self.normalize_advantage and size > 1:
                advantages = advantages - advantages.sum() / size
                advantages /= math.sqrt(advantages @ advantages / (size - 1)) + 1e-8
            self._set_actor_gradient(observations, actions, old_log_probability, advantages)
        self._adam.clip_gradient(self.max_grad_norm)
        self._adam.step()

    def _set_actor_gradient(
        self, observations: Floats, actions: Floats, old_log_probability: Floats, advantages: Floats
    ) -> None:
        precision = np.exp(-self._log_std)
        noise = (actions - self._actor(observations)) * precision
        ratio = np.exp(np.minimum(self._log_probability(noise) - old_log_probability, 20))
        clip_range = self.clip_range(self._current_progress_remaining)  # type: ignore[operator]
        unclipped = (ratio - 1) * np.sign(advantages) <= clip_range
        slope = advantages * ratio * unclipped * (-1 / len(ratio))  # of the loss, by log-probability
        self._actor.backward(slope * noise * precision)
        self._log_std_gradient[:, 0] = (noise * noise - 1) @ slope - self.ent_coef

    def _log_probability(self, noise: Floats) -> Floats:
        return -0.5 * (noise * noise).sum(axis=0) - (self._log_std + HALF_LOG_TAU).sum()  # type: ignore[no-any-return]

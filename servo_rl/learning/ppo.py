"""SB3's PPO, with its rollouts and its update done in NumPy where they can be. Tests hold both to SB3's results."""

import math
from typing import NamedTuple

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import explained_variance
from stable_baselines3.common.vec_env import VecEnv

from servo_rl.env.rollout import Actor
from servo_rl.learning.adam import FlatAdam
from servo_rl.learning.mlp import PPO_POLICIES, Mlp
from servo_rl.learning.numpy_path import COMMON_OPTIONS, COMMON_POLICY_OPTIONS, NumpyPath
from servo_rl.learning.vec_env import RigVecEnv
from servo_rl.policy import Floats

HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Networks:
    """NumPy views of a policy's weights. Arrays are [features, batch]."""

    def __init__(self, policy: ActorCriticPolicy) -> None:
        self.adam, body = FlatAdam(policy.optimizer), policy.mlp_extractor
        self.actor = Mlp(self.adam, [*body.policy_net, policy.action_net])
        self.critic = Mlp(self.adam, [*body.value_net, policy.value_net])
        self.log_std, self.log_std_gradient = (each[:, None] for each in self.adam.block(policy.log_std))

    def values(self, observations: Floats) -> Floats:
        return self.critic(observations.T)[0]  # type: ignore[no-any-return]

    def explore(self, observations: Floats, noise: Floats) -> tuple[Floats, Floats]:
        actions = self.actor(observations.T)
        actions += np.exp(self.log_std) * noise.T
        return actions.T, self.log_probability(noise.T)

    def log_probability(self, noise: Floats) -> Floats:
        return -0.5 * (noise * noise).sum(axis=0) - (self.log_std + HALF_LOG_TAU).sum()  # type: ignore[no-any-return]


class Metrics(NamedTuple):
    """Of one minibatch, under the names that SB3 logs."""

    value_loss: float
    entropy_loss: float
    policy_gradient_loss: float = 0.0
    clip_fraction: float = 0.0
    approx_kl: float = 0.0


class PPO(NumpyPath[Networks], stable_baselines3.PPO):
    """Takes all that `stable_baselines3.PPO` takes. `train` learns from `rollout_buffer`, whoever has filled it."""

    STOCK = stable_baselines3.PPO
    OPTIONS = COMMON_OPTIONS | {
        "n_epochs", "gae_lambda", "clip_range", "normalize_advantage", "vf_coef", "max_grad_norm",
        "rollout_buffer_class", "rollout_buffer_kwargs",  # the buffer itself is checked
    }  # fmt: skip
    POLICIES = PPO_POLICIES
    POLICY_OPTIONS = COMMON_POLICY_OPTIONS | {"ortho_init"}

    def adopt(self, actor: Actor, observations: Floats) -> None:
        """Start from a network or a law. See `Mlp.adopt`."""
        self._numpy().actor.adopt(actor, "clip", observations)

    def expect_return(self, value: float) -> None:
        """Start the critic at about the right level."""
        self._numpy().critic.layers[-1][:, -1] = value

    def values(self, observations: Floats) -> Floats:
        """The critic's estimate for each row."""
        return self._numpy().values(observations)

    def explore(self, observations: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """Unclipped actions and their log-probabilities, for unit Gaussian `noise` of shape [rigs, joints]."""
        return self._numpy().explore(observations, noise)

    def why_not_numpy(self) -> str | None:
        return super().why_not_numpy() if type(self.rollout_buffer) is RolloutBuffer else "rollout_buffer_class"

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        if not self._collects_in_numpy(env, callback):
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        assert isinstance(env, RigVecEnv) and self._views
        networks, buffer = self._views, rollout_buffer
        buffer.reset()
        callback.on_rollout_start()
        for step, noise in enumerate(self.rng.standard_normal(buffer.actions.shape, np.float32)):
            observations = buffer.observations[step] = np.asarray(self._last_obs)
            buffer.episode_starts[step] = self._last_episode_starts
            buffer.actions[step], buffer.log_probs[step] = networks.explore(observations, noise)
            outcome = env.advance(buffer.actions[step])
            buffer.rewards[step] = outcome.reward
            if outcome.truncated.any():
                buffer.rewards[step] += self.gamma * networks.values(outcome.reached) * outcome.truncated
            self._last_obs, self._last_episode_starts = outcome.observation, outcome.terminated | outcome.truncated
            self.num_timesteps += env.num_envs
            if not callback.on_step():
                return False
        buffer.values.flat[:] = networks.values(buffer.observations.reshape(buffer.values.size, -1))
        buffer.pos, buffer.full = n_rollout_steps, True
        last_values = torch.from_numpy(networks.values(outcome.observation))
        buffer.compute_returns_and_advantage(last_values, outcome.terminated | outcome.truncated)
        callback.on_rollout_end()
        return True

    def train(self) -> None:
        if not self._updates_in_numpy():
            return super().train()
        self._update_learning_rate(self.policy.optimizer)
        assert self._views
        networks, buffer = self._views, self.rollout_buffer
        clip_range = self.clip_range(self._current_progress_remaining)  # type: ignore[operator]
        columns = (buffer.observations, buffer.actions, buffer.log_probs, buffer.advantages, buffer.returns)
        count = buffer.returns.size
        samples = np.concatenate([each.reshape(count, -1) for each in columns], axis=1, dtype=np.float32)
        metrics = []
        for _ in range(self.n_epochs):
            order = self.rng.permutation(count)
            for start in range(0, count, self.batch_size):
                batch = np.ascontiguousarray(samples.take(order[start : start + self.batch_size], axis=0).T)
                metrics.append(self._update(networks, batch, clip_range))
        self._n_updates += self.n_epochs
        return self._record(metrics, clip_range, float(np.exp(networks.log_std).mean()))

    def _update(self, networks: Networks, batch: Floats, clip_range: float) -> Metrics:
        joints, size = len(networks.log_std), batch.shape[1]
        observations, actions = batch[: -3 - joints], batch[-3 - joints : -3]
        old_log_probability, advantages, returns = batch[-3:]
        errors = networks.critic(observations) - returns
        networks.critic.backward(errors * (2 * self.vf_coef / size))
        entropy = sum(networks.log_std[:, 0].tolist()) + joints * (0.5 + HALF_LOG_TAU)
        losses = [float(np.vdot(errors, errors)) / size, -entropy]
        if not self.actor_frozen:
            if self.normalize_advantage and size > 1:
                advantages = advantages - advantages.sum() / size
                advantages /= math.sqrt(advantages @ advantages / (size - 1)) + 1e-8
            precision = np.exp(-networks.log_std)
            noise = (actions - networks.actor(observations)) * precision
            log_ratio = np.minimum(networks.log_probability(noise) - old_log_probability, 20)
            ratio = np.exp(log_ratio)
            change, sign = ratio - 1, np.sign(advantages)
            gain = change * sign
            gradient = advantages * ratio * (gain <= clip_range) * (-1 / size)  # of the loss, by log-probability
            networks.actor.backward(gradient * noise * precision)
            networks.log_std_gradient[:, 0] = (noise * noise - 1) @ gradient - self.ent_coef
            objective = float(advantages @ (1 + sign * np.minimum(gain, clip_range)))
            clipped = np.count_nonzero(np.abs(change) > clip_range)
            losses += [-objective / size, clipped / size, float((change - log_ratio).sum()) / size]
        networks.adam.clip_gradient(self.max_grad_norm)
        networks.adam.step()
        return Metrics(*losses)

    def _record(self, metrics: list[Metrics], clip_range: float, std: float) -> None:
        buffer, last = self.rollout_buffer, metrics[-1]
        last_epoch = metrics[-len(metrics) // self.n_epochs :]
        values = dict(zip(Metrics._fields, np.mean(metrics, axis=0).tolist(), strict=True)) | {
            "approx_kl": sum(each.approx_kl for each in last_epoch) / len(last_epoch),
            "loss": last.policy_gradient_loss + self.ent_coef * last.entropy_loss + self.vf_coef * last.value_loss,
            "explained_variance": explained_variance(buffer.values.ravel(), buffer.returns.ravel()),
            "std": std,
            "clip_range": clip_range,
        }
        for name, value in values.items():
            self.logger.record(f"train/{name}", value)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _setup_model(self) -> None:
        with self._quick_adam(eps=1e-5):
            super()._setup_model()

    def _make_views(self) -> Networks:
        return Networks(self.policy)

    def _views_are_current(self, views: Networks) -> bool:
        return views.adam.optimizer is self.policy.optimizer and views.adam.is_current()

    def _optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.policy.optimizer]

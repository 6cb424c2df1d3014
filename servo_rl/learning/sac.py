"""SB3's SAC, with its rollouts and its update done in NumPy. Tests hold both to SB3's own results."""

import math
from typing import Any, NamedTuple

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import ReplayBufferSamples, RolloutReturn, TrainFreq
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN

from servo_rl.learning.adam import FlatAdam, FlatWeights
from servo_rl.learning.mlp import Mlp, swap_activations
from servo_rl.learning.ppo import HALF_LOG_TAU
from servo_rl.learning.replay import RigReplayBuffer
from servo_rl.learning.vec_env import RigVecEnv
from servo_rl.policy import Floats, Network

SQUASH_EPSILON = 1e-6  # SB3's


class Draw(NamedTuple):
    """Sampled actions as [joints, batch], and what their gradient needs."""

    actions: Floats
    log_probability: Floats
    offset: Floats  # noise × standard deviation, before the squash
    log_std: Floats


class SAC(stable_baselines3.SAC):
    """Made by `learners.make_learner`. `train` works with any `replay_buffer` that has SB3's `sample`."""

    actor_frozen = False  # while a new critic catches up with an adopted actor

    def _setup_model(self) -> None:
        self.policy_kwargs |= {"optimizer_class": FlatAdam}
        # SB3 would make a torch optimiser for "auto_X".
        wanted, self.ent_coef = self.ent_coef, float(str(self.ent_coef).removeprefix("auto_"))
        super()._setup_model()
        self.log_ent_coef = self.ent_coef_tensor.log().reshape(1)
        self._entropy_adam = FlatAdam([self.log_ent_coef], self.lr_schedule(1))
        self.ent_coef = wanted
        self.ent_coef_optimizer = self._entropy_adam if isinstance(wanted, str) else None  # type: ignore[assignment]
        swap_activations(self.actor.latent_pi, torch.nn.Tanh)
        self._actor_adam: FlatAdam = self.actor.optimizer  # type: ignore[assignment]
        self._critic_adam: FlatAdam = self.critic.optimizer  # type: ignore[assignment]
        self._target_weights = FlatWeights(self.critic_target.parameters())
        self._actor = Mlp(self._actor_adam, [*self.actor.latent_pi, self.actor.mu])
        self._log_std_head, self._log_std_gradient = self._actor_adam.block(self.actor.log_std.weight)  # type: ignore[attr-defined]
        self._critics = [Mlp(self._critic_adam, each.children()) for each in self.critic.q_networks]
        self._targets = [Mlp(self._target_weights, each.children()) for each in self.critic_target.q_networks]
        self.rng = np.random.default_rng(self.seed)

    def network(self) -> Network:
        """A copy of the actor, without its noise."""
        return self._actor.export("tanh")

    def adopt(self, network: Network, observations: Floats) -> None:
        self._actor.adopt(network, "tanh", observations)

    def start_gently(self, log_std: float) -> None:
        """Begin near action zero, which in position control is the stock controller, with this much noise."""
        self._actor.layers[-1] *= 0.01
        self._log_std_head *= 0.01
        self._log_std_head[:, -1] = log_std

    def expect_return(self, value: float) -> None:
        """Start the critics at about the right level."""
        for critic in self._critics + self._targets:
            critic.layers[-1][:, -1] = value

    def explore(self, observations: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """Actions and their log-probabilities, for unit Gaussian `noise` of shape [rigs, joints]."""
        draw = self._draw(observations.T, noise.T)
        return draw.actions.T, draw.log_probability

    def collect_rollouts(  # type: ignore[override]
        self, env: VecEnv, callback: BaseCallback, train_freq: TrainFreq, replay_buffer: ReplayBuffer, **others: Any
    ) -> RolloutReturn:
        """The actor explores from the first step: there is no warm-up with uniform actions."""
        if not (isinstance(env, RigVecEnv) and isinstance(replay_buffer, RigReplayBuffer)):
            return super().collect_rollouts(env, callback, train_freq, replay_buffer, **others)
        callback.on_rollout_start()
        steps, episodes = 0, 0
        for noise in self.rng.standard_normal(
            (train_freq.frequency, env.num_envs, len(self._log_std_head)), np.float32
        ):
            observations = np.asarray(self._last_obs)
            actions, _ = self.explore(observations, noise)
            outcome = env.advance(actions)
            replay_buffer.add_outcome(observations, actions, outcome)
            self._last_obs = outcome.observation
            self.num_timesteps += env.num_envs
            steps += env.num_envs
            episodes += int(np.count_nonzero(outcome.terminated | outcome.truncated))
            if not callback.on_step():
                return RolloutReturn(steps, episodes, continue_training=False)
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        callback.on_rollout_end()
        return RolloutReturn(steps, episodes, continue_training=True)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        assert self.replay_buffer is not None
        if not self.replay_buffer.size():
            return  # no transition has yet run its n_steps
        self._update_learning_rate([self._actor_adam, self._critic_adam, self._entropy_adam])  # type: ignore[list-item]
        for _ in range(gradient_steps):
            self._update(self.replay_buffer.sample(batch_size))
        self._n_updates += gradient_steps
        self.logger.record("train/ent_coef", math.exp(self._entropy_adam.values[0]))

    def _update(self, batch: ReplayBufferSamples) -> None:
        observations, actions, reached, ended, rewards = (np.asarray(each.numpy().T, np.float32) for each in batch[:5])
        discounts = self.gamma if batch.discounts is None else batch.discounts.numpy().T
        noise, next_noise = self.rng.standard_normal((2, *actions.shape), np.float32)
        entropy_price = math.exp(self._entropy_adam.values[0])

        following = self._draw(reached, next_noise)
        pairs = np.concatenate([reached, following.actions])
        worth = np.minimum.reduce([target(pairs) for target in self._targets])
        wanted = rewards + (1 - ended) * discounts * (worth - entropy_price * following.log_probability)
        pairs = np.concatenate([observations, actions])
        for critic in self._critics:
            critic.backward((critic(pairs) - wanted) / len(noise.T))
        self._critic_adam.step()
        self._target_weights.values += self.tau * (self._critic_adam.values - self._target_weights.values)
        if not self.actor_frozen:
            self._update_actor(observations, self._draw(observations, noise), entropy_price)

    def _update_actor(self, observations: Floats, draw: Draw, entropy_price: float) -> None:
        joints, size = draw.actions.shape
        pairs = np.concatenate([observations, draw.actions])
        worths = [critic(pairs) for critic in self._critics]
        lowest = np.minimum.reduce(worths)
        worth_slope = sum(
            critic.input_slope((worth == lowest).astype(np.float32), slice(-joints, None))
            for critic, worth in zip(self._critics, worths, strict=True)
        )
        room = 1 - draw.actions * draw.actions
        mean_slope = (2 * entropy_price * draw.actions / (room + SQUASH_EPSILON) - worth_slope) * room / size
        unclamped = (draw.log_std > LOG_STD_MIN) & (draw.log_std < LOG_STD_MAX)
        log_std_slope = (mean_slope * draw.offset - entropy_price / size) * unclamped
        np.dot(log_std_slope, self._actor.last_hidden.T, out=self._log_std_gradient)
        self._actor.backward(mean_slope, np.dot(self._log_std_head[:, :-1].T, log_std_slope))
        self._actor_adam.step()
        if self.ent_coef_optimizer:
            self._entropy_adam.gradient[0] = -draw.log_probability.sum() / size - float(self.target_entropy)
            self._entropy_adam.step()

    def _draw(self, observations: Floats, noise: Floats) -> Draw:
        mean = self._actor(observations)
        log_std = np.minimum(np.maximum(np.dot(self._log_std_head, self._actor.last_hidden), LOG_STD_MIN), LOG_STD_MAX)
        offset = np.exp(log_std) * noise
        actions = np.tanh(mean + offset)
        surprise = 0.5 * noise * noise + log_std + HALF_LOG_TAU + np.log(1 - actions * actions + SQUASH_EPSILON)
        return Draw(actions, -surprise.sum(axis=0), offset, log_std)

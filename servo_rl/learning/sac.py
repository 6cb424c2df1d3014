"""SB3's SAC, with its rollouts and its update done in NumPy where they can be. Tests hold both to SB3's results."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import ReplayBufferSamples, RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN, SACPolicy

from servo_rl.env.rollout import Actor
from servo_rl.learning.adam import Adam, FlatAdam, FlatWeights
from servo_rl.learning.mlp import SAC_POLICIES, Mlp
from servo_rl.learning.numpy_path import COMMON_OPTIONS, COMMON_POLICY_OPTIONS, NumpyPath
from servo_rl.learning.ppo import HALF_LOG_TAU
from servo_rl.learning.replay_buffer import RigReplayBuffer
from servo_rl.learning.vec_env import RigVecEnv
from servo_rl.policy import Floats

SQUASH_EPSILON = 1e-6  # SB3's


class Draw(NamedTuple):
    """Sampled actions as [joints, batch], and what their gradient needs."""

    actions: Floats
    log_probability: Floats
    offset: Floats  # noise × standard deviation, before the squash
    log_std: Floats


class Networks:
    """NumPy views of a policy's weights, and of the entropy coefficient's logarithm if that is learned.

    Args:
        policy: SB3's.
        entropy_optimizer: That of the entropy coefficient, or None if it is fixed.
    """

    def __init__(self, policy: SACPolicy, entropy_optimizer: torch.optim.Optimizer | None) -> None:
        actor = policy.actor
        self.actor_adam, self.critic_adam = FlatAdam(actor.optimizer), FlatAdam(policy.critic.optimizer)
        self.entropy_adam = FlatAdam(entropy_optimizer) if entropy_optimizer else None
        self.adams = [each for each in (self.actor_adam, self.critic_adam, self.entropy_adam) if each]
        self.target_weights = FlatWeights(policy.critic_target.parameters())
        self.actor = Mlp(self.actor_adam, [*actor.latent_pi, actor.mu])
        self.log_std_head, self.log_std_gradient = self.actor_adam.block(actor.log_std.weight)  # type: ignore[attr-defined]
        self.critics = [Mlp(self.critic_adam, each.children()) for each in policy.critic.q_networks]
        self.targets = [Mlp(self.target_weights, each.children()) for each in policy.critic_target.q_networks]

    def draw(self, observations: Floats, noise: Floats) -> Draw:
        mean = self.actor(observations)
        log_std = np.minimum(np.maximum(np.dot(self.log_std_head, self.actor.last_hidden), LOG_STD_MIN), LOG_STD_MAX)
        offset = np.exp(log_std) * noise
        actions = np.tanh(mean + offset)
        surprise = 0.5 * noise * noise + log_std + HALF_LOG_TAU + np.log(1 - actions * actions + SQUASH_EPSILON)
        return Draw(actions, -surprise.sum(axis=0), offset, log_std)


class SAC(NumpyPath[Networks], stable_baselines3.SAC):
    """Takes all that `stable_baselines3.SAC` takes. `train` works with any `replay_buffer` that has SB3's `sample`."""

    STOCK = stable_baselines3.SAC
    OPTIONS = COMMON_OPTIONS | {
        "tau", "gradient_steps", "target_entropy", "target_update_interval",
        # These bear only on the rollout, which checks them, and on what the buffer gives.
        "buffer_size", "learning_starts", "train_freq", "action_noise",
        "replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage",
    }  # fmt: skip
    POLICIES = SAC_POLICIES
    POLICY_OPTIONS = COMMON_POLICY_OPTIONS | {"n_critics", "use_sde"}  # SB3 copies use_sde from the constructor

    uniform_warm_up = True  # if not, the actor explores before `learning_starts` too

    def adopt(self, actor: Actor, observations: Floats) -> None:
        """Start from a network or a law. See `Mlp.adopt`."""
        self._numpy().actor.adopt(actor, "tanh", observations)

    def start_gently(self, log_std: float) -> None:
        """Begin near action zero, which in position control is the stock controller, with this much noise."""
        networks = self._numpy()
        networks.actor.layers[-1] *= 0.01
        networks.log_std_head *= 0.01
        networks.log_std_head[:, -1] = log_std

    def expect_return(self, value: float) -> None:
        """Start the critics at about the right level."""
        networks = self._numpy()
        for critic in networks.critics + networks.targets:
            critic.layers[-1][:, -1] = value

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, train_freq: TrainFreq, replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None, learning_starts: int = 0, log_interval: int | None = None,
    ) -> RolloutReturn:  # fmt: skip
        uniform_until = learning_starts if self.uniform_warm_up else 0
        by_steps = train_freq.unit == TrainFrequencyUnit.STEP
        plain = by_steps and action_noise is None and self.num_timesteps >= uniform_until
        if not (plain and type(replay_buffer) is RigReplayBuffer and self._collects_in_numpy(env, callback)):
            options = action_noise, uniform_until, log_interval
            return super().collect_rollouts(env, callback, train_freq, replay_buffer, *options)
        assert isinstance(env, RigVecEnv) and self._views
        networks = self._views
        callback.on_rollout_start()
        steps, episodes = 0, 0
        shape = (train_freq.frequency, env.num_envs, len(networks.log_std_head))
        for noise in self.rng.standard_normal(shape, np.float32):
            observations = np.asarray(self._last_obs)
            actions = networks.draw(observations.T, noise.T).actions.T
            outcome = env.advance(actions)
            replay_buffer.add_outcome(observations, actions, outcome)
            self._last_obs = outcome.observation
            self.num_timesteps += env.num_envs
            steps += env.num_envs
            episodes += int(np.count_nonzero(outcome.terminated | outcome.truncated))
            if not callback.on_step():
                return RolloutReturn(steps, episodes, continue_training=False)
        self._episode_num += episodes
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        callback.on_rollout_end()
        return RolloutReturn(steps, episodes, continue_training=True)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        assert self.replay_buffer is not None
        if not self.replay_buffer.size():
            return  # no transition has yet run its n_steps
        if not self._updates_in_numpy():
            super().train(gradient_steps, batch_size)
            return
        assert self._views
        networks = self._views
        self._update_learning_rate(self._optimizers())
        sampling: dict[str, Any] = {"env": self._vec_normalize_env} if self._vec_normalize_env else {}
        metrics = []
        for step in range(gradient_steps):
            metrics.append(self._update(networks, self.replay_buffer.sample(batch_size, **sampling)))
            if step % self.target_update_interval == 0:
                targets = networks.target_weights.values
                targets += self.tau * (networks.critic_adam.values - targets)
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        names = ("ent_coef", "critic_loss", "actor_loss", "ent_coef_loss")
        for name, values in zip(names, zip(*metrics, strict=True), strict=False):
            self.logger.record(f"train/{name}", sum(values) / gradient_steps)

    def _update(self, networks: Networks, batch: ReplayBufferSamples) -> list[float]:
        """Returns the entropy coefficient, then the loss of each that learns: critics, actor and coefficient."""
        observations, actions, reached, ended, rewards = (np.asarray(each.numpy().T, np.float32) for each in batch[:5])
        discounts = self.gamma if batch.discounts is None else batch.discounts.numpy().T
        noise, next_noise = self.rng.standard_normal((2, *actions.shape), np.float32)
        entropy_adam, size = networks.entropy_adam, actions.shape[1]
        ent_coef = math.exp(entropy_adam.values[0] if entropy_adam else self.ent_coef_tensor.log())

        following = networks.draw(reached, next_noise)
        pairs = np.concatenate([reached, following.actions])
        next_q = reduce(np.minimum, [target(pairs) for target in networks.targets])
        wanted = rewards + (1 - ended) * discounts * (next_q - ent_coef * following.log_probability)
        pairs, critic_loss = np.concatenate([observations, actions]), 0.0
        for critic in networks.critics:
            errors = critic(pairs) - wanted
            critic.backward(errors / size)
            critic_loss += 0.5 * float(np.vdot(errors, errors)) / size
        networks.critic_adam.step()
        if self.actor_frozen:
            return [ent_coef, critic_loss]

        draw = networks.draw(observations, noise)
        entropy = -draw.log_probability.sum() / size
        metrics = [
            ent_coef,
            critic_loss,
            -ent_coef * float(entropy) - _update_actor(networks, observations, draw, ent_coef),
        ]
        if entropy_adam:
            entropy_adam.gradient[0] = entropy - float(self.target_entropy)
            metrics.append(float(entropy_adam.values[0] * entropy_adam.gradient[0]))
            entropy_adam.step()
        return metrics

    def _setup_model(self) -> None:
        # For a learned coefficient SB3 would make torch's own Adam, so it is shown a fixed one of the same value.
        wanted = self.ent_coef
        learned = isinstance(wanted, str) and wanted.startswith("auto")
        if learned:
            self.ent_coef = float(str(wanted).partition("_")[2] or 1)
            assert self.ent_coef > 0, "The initial value of ent_coef must be greater than 0"
        with self._quick_adam():
            super()._setup_model()
        if learned:
            self.ent_coef, self.log_ent_coef = wanted, self.ent_coef_tensor.log().reshape(1).requires_grad_()
            self.ent_coef_optimizer = Adam([self.log_ent_coef], self.lr_schedule(1))
            del self.ent_coef_tensor

    def _make_views(self) -> Networks:
        return Networks(self.policy, self.ent_coef_optimizer)

    def _views_are_current(self, views: Networks) -> bool:
        same = [adam.optimizer for adam in views.adams] == self._optimizers()
        return same and all(each.is_current() for each in (*views.adams, views.target_weights))

    def _optimizers(self) -> list[torch.optim.Optimizer]:
        return [each for each in (self.actor.optimizer, self.critic.optimizer, self.ent_coef_optimizer) if each]


def _update_actor(networks: Networks, observations: Floats, draw: Draw, ent_coef: float) -> float:
    """Returns the mean Q of the drawn actions."""
    joints, size = draw.actions.shape
    pairs = np.concatenate([observations, draw.actions])
    each_q = [critic(pairs) for critic in networks.critics]
    lowest = reduce(np.minimum, each_q)
    q_gradient = sum(
        critic.input_gradient((q == lowest).astype(np.float32), slice(-joints, None))
        for critic, q in zip(networks.critics, each_q, strict=True)
    )
    room = 1 - draw.actions * draw.actions
    mean_gradient = (2 * ent_coef * draw.actions / (room + SQUASH_EPSILON) - q_gradient) * room / size
    unclamped = (draw.log_std > LOG_STD_MIN) & (draw.log_std < LOG_STD_MAX)
    log_std_output_gradient = (mean_gradient * draw.offset - ent_coef / size) * unclamped
    np.dot(log_std_output_gradient, networks.actor.last_hidden.T, out=networks.log_std_gradient)
    networks.actor.backward(mean_gradient, np.dot(networks.log_std_head[:, :-1].T, log_std_output_gradient))
    networks.actor_adam.step()
    return float(lowest.sum() / size)

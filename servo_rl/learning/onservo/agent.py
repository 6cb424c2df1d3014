"""Off-policy learning from replayed episodes while the servo rests.

SAC is SAC. "PPO" keeps PPO's networks and clipped update, but is nearer to advantage-weighted regression (Peng et al.,
arXiv:1910.00177): it resamples old transitions, and weights their actions by one-step advantages.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import gymnasium
import numpy as np
import safetensors.numpy
import torch
from safetensors import SafetensorError, safe_open
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from threadpoolctl import ThreadpoolController

from servo_rl.env.rollout import Trajectory
from servo_rl.errors import SafetyStop, SetupError
from servo_rl.files import check_version, write_atomically
from servo_rl.learning.first_law import first_law
from servo_rl.learning.learners import make_learner
from servo_rl.learning.onservo.hindsight import Hindsight, Transitions
from servo_rl.learning.ppo import PPO
from servo_rl.learning.process_state import global_generators_kept, one_thread
from servo_rl.learning.settings import SACSettings, Settings
from servo_rl.learning.sharing import Sharing
from servo_rl.policy import Network
from servo_rl.tasks import Task

FORMAT_VERSION = 1
REPLAYED_TRANSITIONS = 8192
UPDATES_PER_ROUND = 10  # for PPO, its passes over one rollout
ROUNDS_PER_REPLAY = 40
CRITIC_HEAD_START_ROUNDS = 40
# On an arm the actor starts out good, and only a critic that is well ahead of it can make it better.
ARM_CRITIC_EPISODES, ARM_ROUNDS_PER_ACTOR_ROUND = 12, 4
ARM_EPISODES_PER_UPDATE = 8
ARM_STD_SHARE = 0.3  # it explores less, too
LAST_RATE_SHARE = 0.1
PPO_FIRST_STD, PPO_LEAST_STD = 0.5, 0.1  # its Gaussian must span the gaps between recorded actions
PPO_SETBACK_WEIGHT = 0.3


class Agent:
    """The actor, the critics and their updates.

    Args:
        task: What it learns.
        settings: Which learner, and its settings.
        seed: For its first weights and its batches.
        path: The file that it saves to, and takes its weights from if that exists.
        start: A policy to fine-tune. Without one, an arm fine-tunes its first law.
    """

    def __init__(self, task: Task, settings: Settings, seed: int, path: Path, start: Network | None = None) -> None:
        self.settings, self.seed, self._path = settings, seed, path
        self._rng = np.random.default_rng([seed, 3])
        self._sharing = Sharing.of(task, start)
        self._hindsight = Hindsight(task, REPLAYED_TRANSITIONS, self._rng, self._sharing)
        spaces: gymnasium.Env[Any, Any] = gymnasium.Env()  # the learner never steps it
        spaces.observation_space, spaces.action_space = self._sharing.spaces(task)
        with global_generators_kept():
            self._learner = make_learner(settings, spaces, seed, start and self._sharing.part(start))
        law = None if start else first_law(task, self._sharing)
        self.start, self.starts_from_law = self._sharing.whole(law) if law else start, bool(law)
        self.episodes_per_update = ARM_EPISODES_PER_UPDATE if self._sharing.copies > 1 else 1
        self._threads = ThreadpoolController()
        self.has_learned = path.exists()
        if self.has_learned:
            self._restore(path)

    def network(self) -> Network:
        """The policy, without exploration noise."""
        return self.start if self.start and not self.has_learned else self._sharing.whole(self._learner.network())

    def update(self, episodes: Sequence[Trajectory], new_steps: int, run_steps: int, check: Callable[[], None]) -> None:
        """Make as many updates as `new_steps` new steps earn. `check` is called every few milliseconds.

        The step size falls within each call, so the policy that goes to the servo has settled.
        """
        settings = self.settings
        rate = settings.learning_rate_after(run_steps)
        updates_per_step = settings.gradient_steps if isinstance(settings, SACSettings) else settings.n_epochs
        rounds = math.ceil(new_steps * updates_per_step / UPDATES_PER_ROUND)
        with one_thread(self._threads), np.errstate(all="ignore"):  # divergence is reported below
            if not self.has_learned:
                self._begin(episodes, check)
            self._take_gradient_steps(episodes, np.linspace(rate, LAST_RATE_SHARE * rate, rounds).tolist(), check)
        self.has_learned = True

    def save(self) -> None:
        """The actor and the critics. Adam's moments are left out: it regains them within a round."""
        weights = {name: np.array(tensor.numpy()) for name, tensor in self._learner.policy.state_dict().items()}
        write_atomically(self._path, safetensors.numpy.save(weights, {"format_version": str(FORMAT_VERSION)}))

    def _restore(self, path: Path) -> None:
        try:
            with safe_open(path, "pt") as file:
                check_version(int(file.metadata()["format_version"]), FORMAT_VERSION, path, "learner file")
                self._learner.policy.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        except (SafetensorError, OSError, LookupError, TypeError, RuntimeError):
            raise SetupError(
                f"{path} is damaged, or holds networks of other sizes than the settings ask for. "
                "Delete it to learn afresh from the recorded episodes."
            ) from None

    def _begin(self, episodes: Sequence[Trajectory], check: Callable[[], None]) -> None:
        learner, batch = self._learner, self._batch(episodes)
        learner.expect_return(float(batch.reward.mean()) / (1 - learner.gamma))
        if self.start:
            learner.adopt(self._sharing.part(self.start), batch.observation)
            # A critic that knows nothing yet would undo what the policy knows.
            rates = [self.settings.learning_rate] * CRITIC_HEAD_START_ROUNDS
            self._take_gradient_steps(episodes, rates, check, only_critic=True)

    def _take_gradient_steps(
        self, episodes: Sequence[Trajectory], rates: list[float], check: Callable[[], None], only_critic: bool = False
    ) -> None:
        learner, batch_size = self._learner, self.settings.batch_size
        for index, rate in enumerate(rates):
            if index % ROUNDS_PER_REPLAY == 0:
                batch = self._batch(episodes)
            waits = len(episodes) < ARM_CRITIC_EPISODES or (len(rates) - 1 - index) % ARM_ROUNDS_PER_ACTOR_ROUND > 0
            learner.actor_frozen = only_critic or (waits and bool(self.start) and self._sharing.copies > 1)
            learner.lr_schedule = lambda _, rate=rate: rate  # type: ignore[misc]
            if isinstance(learner, PPO):
                std = max(PPO_FIRST_STD / math.sqrt(len(episodes)), PPO_LEAST_STD)
                std *= ARM_STD_SHARE if self._sharing.copies > 1 else 1.0
                learner.rollout_buffer = _as_rollout(batch, learner, std, batch_size, self._rng)
                learner.batch_size, learner.n_epochs, learner.normalize_advantage = batch_size, UPDATES_PER_ROUND, False
                learner.train()
            else:
                learner.replay_buffer = cast(ReplayBuffer, _Sampler(batch, self._rng))
                learner.train(UPDATES_PER_ROUND, batch_size)
            if not all(np.isfinite(array).all() for layer in learner.network().layers for array in layer):
                raise SafetyStop("diverged", "Learning diverged. Lower learning_rate, and check the task's reward.")
            check()

    def _batch(self, episodes: Sequence[Trajectory]) -> Transitions:
        """With rewards of unit standard deviation, whatever a user's task makes them."""
        batch = self._hindsight.relabel(episodes)
        return batch._replace(reward=batch.reward / (batch.reward.std() or 1.0))


class _Sampler:
    """As much of a replay buffer as SAC's update uses."""

    def __init__(self, batch: Transitions, rng: np.random.Generator) -> None:
        self._columns = [np.asarray(column, np.float32).reshape(len(column), -1) for column in batch]
        self._rng = rng

    def size(self) -> int:
        return len(self._columns[0])

    def sample(self, batch_size: int) -> ReplayBufferSamples:
        chosen = self._rng.integers(self.size(), size=batch_size)
        return ReplayBufferSamples(*(torch.from_numpy(column.take(chosen, axis=0)) for column in self._columns))


def _as_rollout(batch: Transitions, ppo: PPO, std: float, size: int, rng: np.random.Generator) -> RolloutBuffer:
    """PPO needs its own policy's actions, so transitions are drawn by how likely it is to have taken theirs."""
    ppo.policy.log_std.data.fill_(math.log(std))
    mean, _ = ppo.explore(batch.observation, np.zeros(batch.action.shape, np.float32))
    noise = ((batch.action - mean) / std).astype(np.float32)
    log_likelihood = -0.5 * np.square(noise, dtype=float).sum(axis=1)
    likelihood = np.exp(log_likelihood - log_likelihood.max())
    chosen = rng.choice(len(noise), size, p=likelihood / likelihood.sum())
    drawn = batch.only(chosen)
    buffer = RolloutBuffer(1, ppo.observation_space, ppo.action_space, "cpu", n_envs=size)
    buffer.observations[0] = drawn.observation
    buffer.actions[0], buffer.log_probs[0] = ppo.explore(drawn.observation, noise[chosen])
    buffer.returns[0] = drawn.reward + ppo.gamma * ppo.values(drawn.next_observation) * ~drawn.terminated
    advantages = buffer.returns[0] - ppo.values(drawn.observation)
    # At full weight, setbacks drive the policy away from every recorded action, to where nothing can correct it.
    buffer.advantages[0] = np.where(advantages > 0, advantages, PPO_SETBACK_WEIGHT * advantages)
    buffer.full = True
    return buffer

"""Which policy of a run is the best, whether it is solved, and whether the run has stopped improving."""

import itertools
import math
from dataclasses import dataclass, replace

from servo_rl.backend import BACKENDS, Array
from servo_rl.bench import Bench
from servo_rl.env.backends import BackendFactory
from servo_rl.env.evaluation import SOLVED, Evaluation, Evaluator
from servo_rl.policy import Network, Policy
from servo_rl.tasks import TASKS, Task

FEWEST_STEPS = 5  # shorter episodes cost little and chance decides more of them, so more are watched
ARM_SHARE = 0.6  # of those episodes: each tries all the joints, and the arm may be waiting under torque
CONFIRMING_FACTOR = 2.5
SEEDS_PER_RUN = 2**20
PROMISING_GAIN = 0.05  # in success rate, or in normalised return


@dataclass(frozen=True)
class Candidate:
    """A policy, and how it did on the validation episodes."""

    policy: Policy
    result: Evaluation
    normalised_return: float  # reward per step above an untrained policy's, in standard deviations of that reward
    solved: bool = False  # confirmed on fresh episodes


def judged_by_return(task: Task) -> bool:
    """A user's reward with the parent's test of success: that test may not be what the user is after."""
    own, parent = type(task), TASKS.get(task.builtin_name or "", Task)
    same_test = own.succeeded is parent.succeeded and own.allowed_miss == parent.allowed_miss
    return own.reward is not parent.reward and same_test


def validation_evaluator(
    task: Task, bench: Bench, connect: BackendFactory, seed: int, goal_rad: Array | None = None
) -> Evaluator:
    """The episodes by which a run's policies are compared. Their seed lies beyond any that `eval` takes."""
    episodes = BACKENDS[connect.name].watched_episodes * math.ceil(FEWEST_STEPS / task.judged_steps[-1])
    episodes = math.ceil(episodes * (ARM_SHARE if task.on_arm else 1))
    return Evaluator(task, bench, connect, episodes, (seed + 2**32) * SEEDS_PER_RUN, randomise=True, goal_rad=goal_rad)


def confirming_evaluator(validation: Evaluator, attempt: int) -> Evaluator:
    """Episodes that no policy of the run has met. `attempt` counts from 1."""
    episodes = round(CONFIRMING_FACTOR * validation.episodes)
    return replace(validation, episodes=episodes, seed=validation.seed + attempt, _stock=None)


class BestPolicy:
    """Success decides between policies, and above the task's `sure_success_rate` the return does.

    Args:
        evaluator: The validation episodes.
        untrained_reward: An untrained policy's mean reward per step.
        reward_std: That reward's standard deviation.
        min_gain: The least rise in normalised return that counts as a gain.
    """

    def __init__(self, evaluator: Evaluator, untrained_reward: float, reward_std: float, min_gain: float) -> None:
        self.evaluator, self._untrained_reward, self._reward_std = evaluator, untrained_reward, reward_std
        self._min_gain, self._by_return = min_gain, judged_by_return(evaluator.task)
        self._attempts = itertools.count(1)
        self._best_rank = self._last_gain = (-math.inf, -math.inf)
        self._best_ranks: list[tuple[float, float]] = []  # after each evaluation
        self.candidate: Candidate
        self.solved = False
        self.evaluations_without_gain = 0

    def consider(self, network: Network) -> Evaluation:
        """Evaluate `network`, and keep it if it is the best so far."""
        task, result = self.evaluator.task, self.evaluator.evaluate(network)
        reward = float(result.score.returns.mean()) / task.judged_steps[-1]
        normalised_return = (reward - self._untrained_reward) / self._reward_std
        rank = (0.0 if self._by_return else min(result.success_rate, task.sure_success_rate), normalised_return)
        first_to_solve = result.solved and not self.solved and not self._by_return
        if rank > self._best_rank or first_to_solve:
            solved = result.solved and self._is_confirmed(network, result)
            if solved or not self.solved or self._by_return:
                policy = Policy.trained_on(task, network).moved_to(self.evaluator.bench)
                self.candidate = Candidate(policy, result, normalised_return, solved)
                self._best_rank, self.solved = rank, solved
        self._best_ranks.append(self._best_rank)
        self.evaluations_without_gain += 1
        if self._best_rank > (self._last_gain[0], self._last_gain[1] + self._min_gain) or first_to_solve:
            self._last_gain, self.evaluations_without_gain = self._best_rank, 0
        return result

    def _is_confirmed(self, network: Network, result: Evaluation) -> bool:
        """On fresh episodes. Once a run is solved, a result that leaves no doubt is spared those."""
        if self.solved and result.success_interval[0] >= SOLVED.success_rate:
            return True
        return confirming_evaluator(self.evaluator, next(self._attempts)).evaluate(network).solved

    def stalled(self, evaluations: int) -> bool:
        """Whether it is unsolved, and so many evaluations have brought too little to promise that it will be."""
        if self.solved or len(self._best_ranks) <= evaluations:
            return False
        earlier = self._best_ranks[-1 - evaluations]
        return all(now - then < PROMISING_GAIN for now, then in zip(self._best_rank, earlier, strict=True))

    def finished(self, patience: int) -> bool:
        """Whether `patience` evaluations have brought nothing. Where only the return counts, it waits longer."""
        if self._by_return:
            return self.evaluations_without_gain >= 2 * patience
        return self.solved and self.evaluations_without_gain >= patience

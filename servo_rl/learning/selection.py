"""Which policy of a run is the best, whether it is solved, and whether the run has stopped improving."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from servo_rl.env.comparison import Trial
from servo_rl.env.evaluation import Actor, Result
from servo_rl.tasks import TASKS, Task

SURE_SUCCESS_RATE = 0.99  # above this, the return decides between policies
CONFIRMING_EPISODES = {"fast": 600, "bullet": 128}
WATCHED_EPISODES = {"fast": 200, "bullet": 64}


def judged_by_return(task: Task) -> bool:
    """A user's reward with the parent's test of success: that test may not be what the user is after."""
    own, parent = type(task), TASKS[task.name]
    return own.reward is not parent.reward and own.succeeded is parent.succeeded


class Selection:
    """Compares policies on the fixed episodes of `trial`, and confirms "solved" on episodes that none has seen."""

    def __init__(self, trial: Trial, worthwhile_return: float) -> None:
        """A gain in return below `worthwhile_return` does not count as improving."""
        self._trial, self._worthwhile_return = trial, worthwhile_return
        self._by_return = judged_by_return(trial.task)
        self._fresh_seeds = itertools.count(trial.seed + 1)
        self._best_rank = self._last_gain = (-1.0, 0.0)
        self.best: Result | None = None
        self.solved = False
        self.evaluations_without_gain = 0

    def consider(self, actor: Actor, keep: Callable[[], None]) -> Result:
        """Evaluate `actor`, and call `keep` if it is the best so far."""
        result = self._trial.judge(actor)
        success = 0.0 if self._by_return else min(result.success_rate, SURE_SUCCESS_RATE)
        rank = (success, float(result.rollouts.returns.mean()))
        if rank > self._best_rank:
            solved = result.solved and self._confirm(actor)
            if solved or not self.solved or self._by_return:
                keep()
                self._best_rank, self.best, self.solved = rank, result, solved
        self.evaluations_without_gain += 1
        if self._best_rank > (self._last_gain[0], self._last_gain[1] + self._worthwhile_return):
            self._last_gain, self.evaluations_without_gain = self._best_rank, 0
        return result

    def finished(self, patience: int) -> bool:
        if self.solved:
            return self.evaluations_without_gain >= patience
        return self._by_return and self.evaluations_without_gain >= 3 * patience

    def _confirm(self, actor: Actor) -> bool:
        episodes = CONFIRMING_EPISODES[self._trial.connect.name]
        return replace(self._trial, episodes=episodes, seed=next(self._fresh_seeds), _stock=None).judge(actor).solved

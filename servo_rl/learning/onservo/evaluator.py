"""Evidence about a policy, gathered on the servo with no noise and no updates."""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum

import numpy as np

from servo_rl.backend import Array
from servo_rl.env.evaluation import FLAWLESS, Evaluation, evaluate
from servo_rl.env.rollout import Actor, Rollout
from servo_rl.events import Notice
from servo_rl.learning.best_policy import judged_by_return
from servo_rl.learning.onservo.collector import RolloutCollector
from servo_rl.learning.run_state import OnServoState
from servo_rl.tasks import Reach, Task

ATTEMPT_EPISODES, FIXED_GOAL_ATTEMPT_EPISODES = 20, 10  # all of which must succeed
# Each attempt is longer than the last, so the chances of passing by luck have a small sum however many are made.
EXTRA_EPISODES = 3
# A first attempt at `reach` may end sooner, if its misses' root mean square is within that share of the tolerance.
QUICK_EPISODES, PRECISE_SHARE = 15, 0.45
DRAWS_PER_STRATUM = 100
FIRST_STOCK_EPISODES = 3  # the stock controller runs this far ahead, and then as far again as the policy has come
FEWEST_COMPARED, MOST_COMPARED = 2, 6
MARGIN, MARGIN_OVER_FLAWLESS = 1, 3  # standard errors: so few episodes can hide a rare failure
COMPARISON_SHARE = 0.25  # of the cap, for each of the two policies

Scores = list[tuple[float, bool]]  # each episode's mean reward, and whether it succeeded


class Stream(IntEnum):
    """Separate random streams, so that no goal that judges a policy is one that it was trained on."""

    EXPLORATION = 10
    EVALUATION = 11
    COMPARISON = 12


class OnServoEvaluator:
    """Its steps count against the cap, and are learned from afterwards.

    Args:
        collector: Plays the episodes.
        state: The run's, which remembers the attempts and the stock controller's misses.
        seed: Fixes the targets.
        goal_rad: A still goal in place of the task's own.
        report: Is given each of a policy's episodes.
        afresh: Whether the run learns from nothing. Only then may its first attempt be a quick one.
    """

    def __init__(
        self,
        collector: RolloutCollector,
        state: OnServoState,
        seed: int,
        goal_rad: Array | None,
        report: Callable[[Rollout], None],
        afresh: bool = False,
    ) -> None:
        self._collector, self._state, self._seed, self._goal_rad = collector, state, seed, goal_rad
        self._task, self._report = collector.task, report
        self._first_attempt_episodes = ATTEMPT_EPISODES if goal_rad is None else FIXED_GOAL_ATTEMPT_EPISODES
        self.episode_steps = collector.episode_steps * (1 if goal_rad is None else 2)  # with any lead-in
        self._has_quick_attempt = afresh and goal_rad is None and _is_plain_reach(self._task)

    @property
    def next_is_quick(self) -> bool:
        """Whether the next attempt may be passed on fewer episodes, if they are precise."""
        return self._has_quick_attempt and not self._state.attempts

    @property
    def attempt_episodes(self) -> int:
        """Of the next attempt."""
        return self._first_attempt_episodes + EXTRA_EPISODES * self._state.attempts

    @property
    def attempt_steps(self) -> int:
        """The least that an attempt takes if it is passed."""
        if self.next_is_quick:
            return QUICK_EPISODES * self.episode_steps
        unused = len(self._state.stock_misses) - self._state.used_targets
        stock_episodes = self.attempt_episodes - unused if self._task.judged_against_stock else 0
        return (self.attempt_episodes + stock_episodes) * self.episode_steps

    def passes(self, actor: Actor) -> bool:
        """On targets that no policy has met. It stops at the first failure, so one that is not ready costs little.

        The stock controller's episodes are never learned from, so those that an attempt leaves over serve the next.
        """
        state, episodes = self._state, self.attempt_episodes
        goals_rad, misses = self._stratified_goals() if self.next_is_quick else [], []
        count = f"{QUICK_EPISODES} to {episodes}" if goals_rad else episodes
        self._collector.event_bus.emit(Notice(f"Checking the policy on {count} episodes."))
        state.attempts += 1
        for passed in range(episodes):
            target = state.used_targets
            if not self._run_stock(target, min(max(passed, FIRST_STOCK_EPISODES), episodes - passed)):
                return False
            state.used_targets += 1
            goal_rad = goals_rad[passed] if passed < len(goals_rad) else None
            played = self._episode(actor, [Stream.EVALUATION, 0, target], goal_rad)
            if played is None or not self.judge(played, target).meets(FLAWLESS):
                return False
            misses.append(played.score.misses)
            if len(misses) == len(goals_rad) and self._are_precise(misses):
                break
        return True

    def judge(self, played: Rollout, target: int | None = None) -> Evaluation:
        """Outside an attempt, a task that is judged against the stock controller uses its average so far.

        Until the stock controller has run, no episode of such a task is called a success.
        """
        stock = np.array(self._state.stock_misses)
        if len(stock):
            stock_misses = stock.mean(axis=0) if target is None else stock[target]
            return evaluate(self._task, played, stock_misses[:, None], simulated=False)
        if self._task.judged_against_stock:
            return replace(evaluate(self._task, played, played.score.misses, simulated=False), success_rate=0.0)
        return evaluate(self._task, played, simulated=False)

    def affordable_comparison(self) -> int:
        """How many episodes two policies can each be given."""
        episodes = self._collector.steps_left / self.episode_steps
        if episodes <= 2 * FEWEST_COMPARED:
            return 0
        return min(max(int(COMPARISON_SHARE * episodes), FEWEST_COMPARED), MOST_COMPARED)

    def scores(self, actor: Actor, episodes: int) -> Scores:
        """On goals that are the same for every policy. Empty if the cap came first."""
        played = [self._episode(actor, [Stream.COMPARISON, index]) for index in range(episodes)]
        scores = [(float(each.score.judged_reward[0]), self.judge(each).meets(FLAWLESS)) for each in played if each]
        return scores if all(played) else []

    def clearly_better(self, scores: Scores, than: Scores) -> bool:
        """More reward by a margin, and no more failures unless it is a user's reward that counts."""
        if not scores:
            return False
        (rewards, successes), (old_rewards, old_successes) = np.array(scores).T, np.array(than).T
        if successes.sum() < old_successes.sum() and not judged_by_return(self._task):
            return False
        gains, margin = rewards - old_rewards, MARGIN_OVER_FLAWLESS if old_successes.all() else MARGIN
        return bool(gains.mean() > margin * gains.std(ddof=1) / np.sqrt(len(gains)))

    def _stratified_goals(self) -> list[Array]:
        """One from each equal part of the task's own goals, shuffled, so that no stretch of the range goes untried."""
        rng = np.random.default_rng([self._seed, Stream.EVALUATION, 1])
        drawn_rad = np.sort(self._task.draw_goal(rng, QUICK_EPISODES * DRAWS_PER_STRATUM), axis=0)
        places = DRAWS_PER_STRATUM * rng.permutation(QUICK_EPISODES) + rng.integers(DRAWS_PER_STRATUM)
        return list(drawn_rad[places, None])

    def _are_precise(self, misses: list[Array]) -> bool:
        """A policy that often fails also often comes near to failing, which a few episodes can show."""
        return bool(self._task.succeeded(np.sqrt(np.mean(np.square(misses), axis=0)) / PRECISE_SHARE, None).all())

    def _run_stock(self, target: int, count: int) -> bool:
        """On `count` targets from this one, if it needs that. One at a time would mean a change of mode for each."""
        misses = self._state.stock_misses
        if not self._task.judged_against_stock or target < len(misses):
            return True
        for index in range(len(misses), target + count):
            played = self._episode(None, [Stream.EVALUATION, 0, index])
            if played is None:
                return False
            misses.append(played.score.misses[:, 0].tolist())
        return True

    def _episode(self, actor: Actor | None, key: list[int], goal_rad: Array | None = None) -> Rollout | None:
        """None if the cap came first. One that was paused is played again."""
        collector, played, goal_rad = self._collector, None, self._goal_rad if goal_rad is None else goal_rad
        while played is None and collector.steps_left >= self.episode_steps:
            if self._needs_lead_in(actor):
                collector.collect(actor, np.random.default_rng([self._seed, *key, 1]))
            played = collector.collect(actor, np.random.default_rng([self._seed, *key]), goal_rad)
        if played and actor:
            self._report(played)
        return played

    def _needs_lead_in(self, actor: Actor | None) -> bool:
        """A fixed goal is tried from elsewhere. A moving one starts where another ends, not where a load was let go."""
        newly_armed = self._collector.armed_in != (self._task.control if actor else "position")
        return self._goal_rad is not None or (
            self._task.judged_against_stock and (newly_armed or self._collector.ended_early)
        )


def _is_plain_reach(task: Task) -> bool:
    """Of one joint, with a miss that is a distance and a test of success that is a tolerance on it."""
    kind = type(task)
    return task.joints == 1 and task.goal_size is None and (kind.miss, kind.succeeded) == (Reach.miss, Reach.succeeded)

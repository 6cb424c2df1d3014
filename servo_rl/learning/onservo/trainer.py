"""The training loop on a servo: explore for an episode, update at rest, and now and then evaluate."""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from servo_rl.backend import Array
from servo_rl.env.evaluation import Evaluation, learning_curve_point
from servo_rl.env.rollout import Rollout
from servo_rl.errors import SafetyStop, TorqueNotConfirmed
from servo_rl.events import Notice, Progress, Stage, State
from servo_rl.learning.checkpoints import Checkpoints
from servo_rl.learning.onservo.agent import Agent
from servo_rl.learning.onservo.collector import RolloutCollector
from servo_rl.learning.onservo.evaluator import OnServoEvaluator, Stream
from servo_rl.learning.onservo.exploration import Explorer, exploration_goal
from servo_rl.learning.onservo.store import EpisodeStore, stop_if_unsaved
from servo_rl.learning.run_state import Ending
from servo_rl.policy import Network, Policy

SCORED_EPISODES = 10
MOST_EPISODES_PER_UPDATE = 3  # that earn gradient steps in one rest, however many were played since the last
RETRY_SHARE = 0.5  # of eval_steps, between a failed attempt and the next
QUICK_SHARE = 0.4  # of eval_steps, before a quick attempt
NOISE_HALVINGS = 3  # within eval_steps
LEAST_NOISE_SHARE, FINE_TUNING_NOISE_SHARE = 0.1, 0.3
SLOWLY_NOTICED_FAULTS = ("jam", "frozen encoder")


class OnServoTrainer:
    """However a run ends, `checkpoints` hold the policy to use. An agent's starting policy stays until it is beaten.

    Args:
        agent: What learns, with its settings and seed.
        collector: Plays on the servo, within the run's limits.
        store: The episodes so far, and the run's state.
        checkpoints: Where policies are saved.
        goal_rad: One still goal to learn, in place of the task's own.
    """

    def __init__(
        self,
        agent: Agent,
        collector: RolloutCollector,
        store: EpisodeStore,
        checkpoints: Checkpoints,
        goal_rad: Array | None = None,
    ) -> None:
        self._agent, self._collector, self._store, self._checkpoints = agent, collector, store, checkpoints
        self._state, self._event_bus, self._goal_rad = store.state, collector.event_bus, goal_rad
        self._evaluator = OnServoEvaluator(collector, store.state, agent.seed, goal_rad, self._report, not agent.start)
        self._recent: deque[Evaluation] = deque(maxlen=SCORED_EPISODES)
        self._expected_steps = 0.0  # at the end of learning; zero outside that stage

    def train(self) -> Ending:
        """Returns why it stopped."""
        if self._state.solved:
            return "solved"
        try:
            if self._first_law_passes():
                self._state.solved = True
                self._finish_learning("solved")
                return "solved"
            return self._fine_tune(self._agent.start) if self._agent.start else self._learn_afresh()
        except SafetyStop as stop:
            if stop.cause in SLOWLY_NOTICED_FAULTS and not isinstance(stop, TorqueNotConfirmed):
                self._discard_faulty()
            raise

    def policy(self) -> Policy:
        """The agent's, as it stands."""
        return Policy.trained_on(self._collector.task, self._agent.network()).moved_to(self._collector.bench)

    def _first_law_passes(self) -> bool:
        """Where the bench is right about an arm, that law may be all it needs."""
        agent, evaluator = self._agent, self._evaluator
        if not agent.starts_from_law or self._state.steps or self._collector.steps_left < evaluator.attempt_steps:
            return False
        self._event_bus.emit(Stage("check the first law on the servo"))
        return evaluator.passes(agent.network())

    def _learn_afresh(self) -> Ending:
        stopped = self._learn()
        self._state.solved = stopped == "solved"
        self._collector.disarm()  # the last and longest update costs the servo nothing
        self._finish_learning(stopped)
        if stopped != "solved":
            self._event_bus.emit(Notice("The saved policy has not been checked. `servo-rl eval` tells how good it is."))
        return stopped

    def _learn(self) -> Ending:
        """Until the agent's policy passes an evaluation, or a cap is reached."""
        collector, evaluator, state, settings = self._collector, self._evaluator, self._state, self._agent.settings
        self._event_bus.emit(Stage(f"learn {collector.task.name} with {settings.algo.upper()} on the servo"))
        attempt_at_steps = self._next_attempt_steps()
        while not (stopped := collector.limits.reached(state.steps)):
            due = state.steps >= attempt_at_steps and collector.steps_left >= evaluator.attempt_steps
            self._update(at_least=MOST_EPISODES_PER_UPDATE if due and evaluator.next_is_quick else 0)
            # An estimate, which supposes that the next attempt is passed.
            self._expected_steps = min(collector.limits.steps, attempt_at_steps + evaluator.attempt_steps)
            if not due:
                self._explore()
            elif evaluator.passes(self._agent.network()):
                return "solved"
            else:
                attempt_at_steps = self._next_attempt_steps()
        return stopped

    def _next_attempt_steps(self) -> float:
        steps, eval_steps = self._state.steps, self._agent.settings.eval_steps
        if self._evaluator.next_is_quick:
            return QUICK_SHARE * eval_steps
        return max(eval_steps, steps + RETRY_SHARE * eval_steps)

    def _finish_learning(self, stopped: Ending) -> None:
        """A policy that has passed stays as it was evaluated."""
        self._expected_steps = 0.0
        if stopped != "solved":
            self._update(at_least=MOST_EPISODES_PER_UPDATE)
        with stop_if_unsaved():
            self._checkpoints.snapshot(self.policy(), self._state.steps, last=True)

    def _fine_tune(self, incumbent: Network) -> Ending:
        collector, evaluator, state, limits = self._collector, self._evaluator, self._state, self._collector.limits
        if not state.incumbent_scores:
            self._event_bus.emit(Stage("measure the starting policy"))
            began_s = limits.elapsed_s()
            state.incumbent_scores = evaluator.scores(incumbent, evaluator.affordable_comparison())
            state.comparison_s = limits.elapsed_s() - began_s
        steps = limits.steps - len(state.incumbent_scores) * evaluator.episode_steps
        collector.limits = replace(limits, steps=steps, seconds=limits.seconds - state.comparison_s)
        stopped = self._learn()
        self._finish_learning(stopped)
        # Time was set aside for the comparison. Cutting it short by a moment would waste the whole run.
        collector.limits = replace(limits, seconds=max(limits.seconds, limits.elapsed_s() + 2 * state.comparison_s))
        self._choose(incumbent, challenger_passed=stopped == "solved")
        return stopped if state.solved or stopped != "solved" else "steps"

    def _choose(self, incumbent: Network, *, challenger_passed: bool) -> None:
        evaluator, state = self._evaluator, self._state
        self._event_bus.emit(Stage("compare with the starting policy"))
        scores = evaluator.scores(self._agent.network(), len(state.incumbent_scores))
        wins = evaluator.clearly_better(scores, state.incumbent_scores)
        if challenger_passed and not wins and self._collector.steps_left >= evaluator.attempt_steps:
            state.solved = evaluator.passes(incumbent)
            wins = not state.solved
        if wins:
            with stop_if_unsaved():
                self._checkpoints.save(self.policy())
            state.incumbent_scores, state.solved, state.kept_original = scores, challenger_passed, False
        else:
            why = "the new one was not clearly better" if scores else "the cap left too little to compare the new one"
            self._event_bus.emit(Notice(f"Kept the starting policy: {why}."))

    def _discard_faulty(self) -> None:
        """With torque already off: what was learned from a stuck shaft would spoil the saved policy."""
        if count := self._store.doubt_stuck_episodes():
            self._event_bus.emit(
                Notice(f"The last {count} episode(s) may show the fault, so learning leaves them out.")
            )
            self._update(at_least=MOST_EPISODES_PER_UPDATE)

    def _explore(self) -> None:
        agent, task, steps = self._agent, self._collector.task, self._state.steps
        rng = np.random.default_rng([agent.seed, Stream.EXPLORATION, steps])
        share = max(0.5 ** (NOISE_HALVINGS * steps / agent.settings.eval_steps), LEAST_NOISE_SHARE)
        trusted = agent.start is not None
        noise = math.exp(agent.settings.log_std_init) * (min(share, FINE_TUNING_NOISE_SHARE) if trusted else share)
        explorer = Explorer(agent.network(), task, noise, self._store.episode_count, rng, trusted=trusted)
        goal_rad = exploration_goal(task, self._goal_rad, self._store.recent, rng)
        if played := self._collector.collect(explorer, rng, goal_rad):
            self._report(played)

    def _update(self, at_least: int = 0) -> None:
        """Learn from whatever is new, as if that were `at_least` so many episodes."""
        store, state = self._store, self._state
        new_episodes = store.episode_count - state.learned_episodes
        if new_episodes < (1 if at_least else self._agent.episodes_per_update) or not store.recent:
            return
        self._event_bus.emit(State("learning", "none"))  # only the driver speaks for the torque
        most_episodes = max(MOST_EPISODES_PER_UPDATE, self._agent.episodes_per_update)
        new_steps = max(at_least, min(new_episodes, most_episodes)) * self._collector.episode_steps
        self._agent.update(store.recent, new_steps, state.steps, self._event_bus.check)
        policy = self.policy()
        with stop_if_unsaved():
            if not self._agent.start:
                self._checkpoints.save(policy)
            self._checkpoints.snapshot(policy, state.steps)
            self._agent.save()
            state.learned_episodes = store.episode_count
            store.save_state()

    def _report(self, played: Rollout) -> None:
        self._recent.append(self._evaluator.judge(played))
        stock_miss = float(np.mean(self._state.stock_misses)) if self._state.stock_misses else None
        stock_deg = None if stock_miss is None or self._recent[0].own_miss else math.degrees(stock_miss)
        steps, seconds = self._state.steps, self._collector.limits.elapsed_s()
        self._event_bus.emit(learning_curve_point(steps, seconds, self._recent, stock_deg, stock_miss))
        if self._expected_steps:
            self._event_bus.emit(Progress(min(1.0, steps / self._expected_steps)))

"""The training loop in simulation: evaluation, the step size, reports and the decision to stop, between updates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from servo_rl.env.evaluation import Evaluation, learning_curve_point
from servo_rl.errors import SafetyStop, SetupError
from servo_rl.event_bus import EventBus
from servo_rl.events import Progress
from servo_rl.learning.best_policy import BestPolicy
from servo_rl.learning.checkpoints import Checkpoints
from servo_rl.learning.learners import Learner
from servo_rl.learning.run_state import ENDLESS_STEPS, Ending, RunState, TrainingLimits
from servo_rl.learning.settings import Settings
from servo_rl.learning.sharing import Sharing
from servo_rl.policy import Network, Policy

POLISHING_DECAY = 0.7  # of the step size, at each evaluation of a solved run that brings no gain
UNSOLVED_PATIENCE = 15  # times `patience`: an unsolved run that gains nothing for so long gives up


class Diverged(SetupError):
    """The settings made learning blow up."""


@dataclass(kw_only=True)
class Learned(RunState):
    """A run's best policy, and where the run stands. Its seconds are from the first step, evaluation included."""

    policy: Policy
    result: Evaluation  # on the validation episodes
    normalised_return: float
    stopped: Ending | None  # None while it runs
    solved_at: tuple[int, float] | None  # the steps and seconds at which it was first solved


class Trainer(BaseCallback):
    """Runs an SB3 learner, as its callback.

    Args:
        settings: The learner's.
        best: Judges each policy, and holds the best.
        limits: Where the run ends at the latest.
        event_bus: Gets the learning curve.
        sharing: Makes a policy's network of the learner's.
        start: The learner's network to start from, which counts as the first candidate.
        checkpoints: Where the best policy is saved as the run goes.
        on_evaluation: Is given the run so far.
    """

    model: Learner
    reads_locals = False  # so the learner may collect its rollouts in NumPy

    def __init__(
        self,
        settings: Settings,
        best: BestPolicy,
        limits: TrainingLimits,
        event_bus: EventBus,
        sharing: Sharing,
        start: Network | None,
        checkpoints: Checkpoints | None,
        on_evaluation: Callable[[Learned], None] | None,
    ) -> None:
        super().__init__()
        self._settings, self._best, self._limits, self._event_bus = settings, best, limits, event_bus
        self._start, self._checkpoints, self._on_evaluation = start, checkpoints, on_evaluation
        self._sharing = sharing
        self._stopped: Ending | None = None
        self._solved_at: tuple[int, float] | None = None
        self._saved: Policy | None = None
        self._polishing = 1.0

    def train(self, learner: Learner) -> Learned:
        """Until the task is solved and the policy has stopped improving, or a limit is reached."""
        self._first_steps = self._evaluated_steps = learner.num_timesteps
        learner.lr_schedule = self._learning_rate
        try:
            with np.errstate(all="ignore"):  # a blow-up gets one message, below
                learner.learn(ENDLESS_STEPS, self, log_interval=ENDLESS_STEPS, reset_num_timesteps=False)
        except SafetyStop as stop:
            if stop.cause != "non-finite action":
                raise
            raise Diverged(
                "Training diverged: the policy's actions are no longer finite. "
                "Lower learning_rate, and check that the task's features are finite."
            ) from None
        return self._announce()

    def _on_training_start(self) -> None:
        self._evaluate(self._start or self.model.network())

    def _on_rollout_start(self) -> None:
        steps, gap = self.model.num_timesteps, self._settings.eval_steps
        self.model.actor_frozen = self._start is not None and steps - self._first_steps < gap / 2
        if steps - self._evaluated_steps >= gap:
            self._evaluate(self.model.network())

    def _on_step(self) -> bool:
        self._stopped = self._stopped or self._limits.reached(self.model.num_timesteps, self.model.n_envs)
        return not self._stopped

    def _on_training_end(self) -> None:
        if self._stopped in ("steps", "time"):
            self._evaluate(self.model.network())

    def _evaluate(self, network: Network) -> None:
        best, patience = self._best, self._settings.patience
        result = best.consider(self._sharing.whole(network))
        self._evaluated_steps = self.model.num_timesteps
        if best.solved and not self._solved_at:
            self._solved_at = self._evaluated_steps, self._limits.elapsed_s()
        if best.finished(1):
            self._polishing *= POLISHING_DECAY
        if best.finished(patience) or best.evaluations_without_gain >= UNSOLVED_PATIENCE * patience:
            self._stopped = self._stopped or ("solved" if best.solved else "converged")
        if self._limits.stalled_evaluations and best.stalled(self._limits.stalled_evaluations):
            self._stopped = self._stopped or "converged"
        self._report(result)
        if not self._stopped:
            self._announce()

    def _report(self, result: Evaluation) -> None:
        steps = self.model.num_timesteps
        if self._event_bus.watched:
            stock, seconds = self._best.evaluator.stock(), self._limits.elapsed_s()
            self._event_bus.emit(learning_curve_point(steps, seconds, [result], stock.mean_error_deg, stock.mean_miss))
            self._event_bus.emit(Progress(self._fraction_done()))
        self.logger.record("eval/success_rate", result.success_rate)
        self.logger.record("eval/mean_error_deg", result.mean_error_deg)
        self.logger.record("eval/mean_miss", result.mean_miss)
        self.logger.record("eval/mean_return", result.mean_return)
        self.logger.dump(steps)

    def _announce(self) -> Learned:
        learned = Learned(
            **vars(self._best.candidate),
            steps=self.model.num_timesteps,
            seconds=self._limits.elapsed_s(),
            stopped=self._stopped,
            solved_at=self._solved_at,
        )
        if self._checkpoints:
            if is_new := learned.policy is not self._saved:
                self._checkpoints.save(learned.policy)
            if is_new or self._stopped:
                self._checkpoints.snapshot(learned.policy, learned.steps, last=bool(self._stopped))
            self._saved = learned.policy
        if self._on_evaluation:
            self._on_evaluation(learned)
        return learned

    def _fraction_done(self) -> float:
        """An estimate: a solved run ends `patience` evaluations after its last gain, unless a cap comes first."""
        if self._stopped:
            return 1.0
        settings, best, limits = self._settings, self._best, self._limits
        steps = self.model.num_timesteps - self._first_steps
        left = settings.patience - best.evaluations_without_gain if best.solved else 2 * settings.patience
        expected_steps = min(steps + max(left, 1) * settings.eval_steps, limits.steps - self._first_steps)
        return min(1.0, max(steps / expected_steps, limits.elapsed_s() / limits.seconds))

    def _learning_rate(self, _progress: float) -> float:
        settings = self._settings
        return self._polishing * settings.learning_rate_after(self.model.num_timesteps)

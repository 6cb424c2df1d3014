"""Learning in a simulator, until the task is solved and the policy has stopped improving."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from threadpoolctl import threadpool_limits

from servo_rl.backend import Array, BackendName
from servo_rl.bench import Bench
from servo_rl.env.backends import Connector, closing
from servo_rl.env.comparison import Trial
from servo_rl.env.episodes import Episodes
from servo_rl.env.evaluation import Result
from servo_rl.errors import SetupError
from servo_rl.events import Progress, Score, Stage, State
from servo_rl.learning.learners import Learner, make_learner
from servo_rl.learning.selection import WATCHED_EPISODES, Selection
from servo_rl.learning.settings import Settings
from servo_rl.learning.vec_env import RigVecEnv
from servo_rl.monitor import Monitor
from servo_rl.policy import Floats, Network, Policy
from servo_rl.sim.randomise import with_doubt
from servo_rl.tasks import Task

WORTHWHILE_GAIN = 0.01  # per step, in standard deviations of an untrained policy's reward
POLISHING_DECAY = 0.7  # of the step size, at each evaluation of a solved run that brings no gain
SEEDS_PER_RUN = 2**20  # evaluation seeds lie far from those that a user gives to `eval`


@dataclass(frozen=True)
class Learned:
    """A run's best policy, and where the run stands."""

    policy: Policy
    result: Result  # of that policy, on the episodes by which it was chosen
    steps: int
    seconds: float  # from the first step, evaluation included
    solved: bool  # confirmed on fresh episodes
    stopped: Literal["solved", "converged", "steps", "time"] | None  # None while it runs
    solved_at: tuple[int, float] | None  # the steps and seconds at which it was first solved


def learn(
    task: Task,
    bench: Bench,
    settings: Settings,
    *,
    backend: BackendName = "fast",
    seed: int = 0,
    monitor: Monitor | None = None,
    start: Policy | None = None,
    max_steps: int | None = None,
    max_seconds: float | None = None,
    goal_rad: Array | None = None,
    on_evaluation: Callable[[Learned], None] | None = None,
    steps_before: int = 0,
    logger: Logger | None = None,
) -> Learned:
    """Train `task`, whose own bench scales what the policy sees, on randomised copies of the rig `bench`.

    `on_evaluation` gets the run so far: save its policy there, and a stop loses nothing.
    A resumed run counts on from `steps_before`, and its caps are on top of that.
    """
    monitor = monitor or Monitor()
    monitor.emit(Stage(f"train {task.name} with {settings.algo.upper()} on {backend}"))
    monitor.emit(State("learning", "none"))
    cap_steps = max_steps or (math.inf if max_seconds else settings.max_steps)
    rigs = type(task)(task.bench, task.control, int(min(settings.n_envs, cap_steps)))
    rigs.drills = True
    connect = Connector(backend, monitor)
    trial = Trial(task, bench, connect, WATCHED_EPISODES[backend], (seed + 2**32) * SEEDS_PER_RUN, True, goal_rad)
    rng = np.random.default_rng([seed, 1])
    # More threads only slow such small matrices down, and would make the result depend on the machine's cores.
    with threadpool_limits(1), closing(connect(with_doubt(bench, rng), task.control, rigs.rigs, rng)) as sim:
        env = RigVecEnv(Episodes(rigs, sim, monitor, seed=seed, training=True), goal_rad, stagger=True)
        learner = make_learner(settings, env, seed, start.network if start else None)
        run = _Run(settings, trial, steps_before + cap_steps, max_seconds or math.inf, on_evaluation)
        run.begin(learner, env, start.network if start else None)
        learner.num_timesteps = steps_before
        if logger:
            learner.set_logger(logger)
        learner.learn(2**62, run, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
        return run.standing()


class _Run(BaseCallback):
    """Evaluates between updates, sets the step size, and ends the run."""

    model: Learner

    def __init__(
        self,
        settings: Settings,
        trial: Trial,
        cap_steps: float,
        cap_s: float,
        on_evaluation: Callable[[Learned], None] | None,
    ) -> None:
        super().__init__()
        self._settings, self._trial, self._cap_steps, self._cap_s = settings, trial, cap_steps, cap_s
        self._on_evaluation, self._monitor = on_evaluation, trial.connect.monitor
        self._stopped: Literal["solved", "converged", "steps", "time"] | None = None
        self._solved_at: tuple[int, float] | None = None
        self._polishing, self._evaluated_steps = 1.0, 0

    def begin(self, learner: Learner, env: RigVecEnv, start: Network | None) -> None:
        """Bring rewards to unit size, whatever a user's task makes them, and adopt `start`."""
        self._started_s, self._start = time.perf_counter(), start
        noise = math.exp(self._settings.log_std_init)
        _, rewards = _survey(env, None, noise, learner.rng)
        spread = float(rewards.std()) or 1.0
        if start:
            observations, rewards = _survey(env, start, noise, learner.rng)
            learner.adopt(start, observations)
        env.reward_scale = 1 / spread
        learner.expect_return(float(rewards.mean()) / spread / (1 - learner.gamma))
        self._selection = Selection(self._trial, WORTHWHILE_GAIN * spread * self._trial.task.judged_steps[-1])
        learner.lr_schedule = lambda _: self._learning_rate()

    def standing(self) -> Learned:
        selection, steps = self._selection, self.model.num_timesteps
        assert selection.best is not None
        return Learned(
            self._best, selection.best, steps, self._seconds(), selection.solved, self._stopped, self._solved_at
        )

    def _on_training_start(self) -> None:
        self._first_step = self._evaluated_steps = self.model.num_timesteps
        self._evaluate(self._start or self.model.network())

    def _on_rollout_start(self) -> None:
        steps = self.model.num_timesteps
        self.model.actor_frozen = self._start is not None and steps - self._first_step < self._settings.eval_steps / 2
        if steps - self._evaluated_steps >= self._settings.eval_steps:
            self._evaluate(self.model.network())

    def _on_step(self) -> bool:
        if not self._stopped and self.model.num_timesteps + self.model.n_envs > self._cap_steps:
            self._stopped = "steps"
        elif not self._stopped and self._seconds() >= self._cap_s:
            self._stopped = "time"
        return not self._stopped

    def _on_training_end(self) -> None:
        if self._stopped in ("steps", "time"):
            self._evaluate(self.model.network())

    def _evaluate(self, network: Network) -> None:
        if not all(np.isfinite(weights).all() for weights, _ in network.layers):
            raise SetupError("Training diverged: the policy's weights are no longer finite. Lower learning_rate.")

        def keep() -> None:
            self._best = Policy.trained_on(self._trial.task, network)

        selection, steps = self._selection, self.model.num_timesteps
        result = selection.consider(network, keep)
        self._evaluated_steps = steps
        if selection.solved and not self._solved_at:
            self._solved_at = steps, self._seconds()
        if selection.finished(1) and selection.evaluations_without_gain:
            self._polishing *= POLISHING_DECAY
        if selection.finished(self._settings.patience) and not self._stopped:
            self._stopped = "solved" if selection.solved else "converged"
        self._report(result)

    def _report(self, result: Result) -> None:
        steps, seconds = self.model.num_timesteps, self._seconds()
        if self._monitor.watched:
            stock_deg = math.degrees(self._trial.stock().error_rad.mean())
            self._monitor.emit(Score(steps, seconds, result.success_rate, result.mean_error_deg, stock_deg))
            self._monitor.emit(Progress(self._fraction_done()))
        self.logger.record("eval/success_rate", result.success_rate)
        self.logger.record("eval/mean_error_deg", result.mean_error_deg)
        self.logger.record("eval/mean_return", float(result.rollouts.returns.mean()))
        self.logger.dump(steps)
        if self._on_evaluation:
            self._on_evaluation(self.standing())

    def _fraction_done(self) -> float:
        """An estimate: the run ends `patience` evaluations after its last gain, unless a cap comes first."""
        if self._stopped:
            return 1.0
        steps, settings, selection = self.model.num_timesteps, self._settings, self._selection
        left = settings.patience - selection.evaluations_without_gain if selection.solved else 2 * settings.patience
        return max(
            steps / (steps + left * settings.eval_steps), steps / self._cap_steps, min(1, self._seconds() / self._cap_s)
        )

    def _learning_rate(self) -> float:
        settings = self._settings
        return self._polishing * settings.learning_rate / (1 + self.model.num_timesteps / settings.half_rate_steps)

    def _seconds(self) -> float:
        return time.perf_counter() - self._started_s


def _survey(env: RigVecEnv, actor: Network | None, noise: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Observations and rewards from one episode's length of exploring around `actor`, or around action zero."""
    task = env.episodes.task
    observations, rewards = [env.reset()], []
    for _ in range(task.judged_steps[-1]):
        wobble = noise * rng.standard_normal((task.rigs, task.joints), np.float32)
        outcome = env.advance(wobble + actor(observations[-1]) if actor else wobble)
        observations.append(outcome.observation)
        rewards.append(outcome.reward)
    return np.concatenate(observations), np.concatenate(rewards)

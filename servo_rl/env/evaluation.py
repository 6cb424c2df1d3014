"""The one `evaluate`, for every learner and backend, and the criteria that its result is held to."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from servo_rl.backend import BACKENDS, Array, Mask
from servo_rl.bench import Bench
from servo_rl.env.backends import BackendFactory, closing
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.rollout import Actor, EpisodeScore, Rollout, Trajectory, control_step, rollout, stock_task
from servo_rl.env.tuned_gains import Tuning, with_gains
from servo_rl.events import Progress, Score
from servo_rl.recording import Log, logs_from
from servo_rl.servos.models import Gains
from servo_rl.tasks import Furuta, Task
from servo_rl.tasks.furuta_law import EnergyAndLqr, LawGains

KEPT_TRAJECTORIES = 1000  # at least; the scores of all episodes are kept
NEAR_START_RAD = math.radians(8)
Z_95 = 1.96


class Criterion(NamedTuple):
    """The share of episodes that must pass the task's own test of success."""

    success_rate: float


SOLVED = Criterion(0.95)
FLAWLESS = Criterion(1.0)  # stands in for SOLVED while learning on a servo, which can afford few episodes
WORTH_TRYING = Criterion(0.9)  # in simulation, before a policy goes to the servo


@dataclass(frozen=True)
class Evaluation:
    """One controller's figures. They are means over episodes, and intervals are at 95%."""

    episodes: int
    success_rate: float
    success_interval: list[float]
    mean_error_deg: float
    error_margin_deg: float | None
    mean_miss: float  # in the task's own unit
    miss_margin: float | None
    tip_error_mm: float | None  # for `arm`: the median, by the encoders, which see neither play nor wrong zeros
    mean_return: float
    own_miss: bool  # a user's task defines it, so it is shown in place of the joints' error
    own_reward: bool  # likewise, so the return is shown too
    travel_deg: float
    target_travel_deg: float
    reversals: float
    interventions: float
    action_jitter: float
    simulated: bool  # the stock controller can be, even beside a policy that ran on a servo
    moved: list[int] = field(repr=False)  # the servos that the trajectory's joints are, by their place in the bench
    sensed: dict[str, int] = field(repr=False)  # likewise, by name, the sensors that the task reads
    successes: Mask = field(repr=False)
    score: EpisodeScore = field(repr=False)
    trajectory: Trajectory = field(repr=False)
    gains: dict[str, dict[str, int]] | None = None  # of `tuned`: p, i and d, by the name of each joint that moves
    law: dict[str, float] | None = None  # of `tuned` on a rotary pendulum: the gains of energy pumping and LQR

    def __repr__(self) -> str:
        error = f"mean miss {self.mean_miss:.3g}" if self.own_miss else f"mean error {self.mean_error_deg:.2f}°"
        error = error if self.tip_error_mm is None else f"tip {self.tip_error_mm:.1f} mm off by the encoders"
        return f"Evaluation(success {self.success_rate:.0%} of {self.episodes} episodes, {error})"

    def meets(self, criterion: Criterion) -> bool:
        """Whether enough of the episodes succeeded."""
        return self.success_rate >= criterion.success_rate

    def passive_traces(self, episodes: int) -> dict[str, Array]:
        """By name, each passive joint's position in the first episodes, as [episodes, steps]."""
        return {name: self.trajectory.passive[:, :episodes, index].T for name, index in self.sensed.items()}

    @property
    def solved(self) -> bool:
        """Whether it meets `SOLVED`."""
        return self.meets(SOLVED)

    def summary(self) -> dict[str, Any]:
        """The plain figures, for JSON."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}


@dataclass(frozen=True)
class Comparison:
    """A policy beside the stock controller, and that with tuned gains, on the same targets and the same rigs."""

    policy: Evaluation
    stock: Evaluation
    tuned: Evaluation | None = None

    def summary(self) -> dict[str, Any]:
        """The plain figures, for JSON."""
        return {name: evaluation and evaluation.summary() for name, evaluation in vars(self).items()}


def evaluate(task: Task, played: Rollout, stock_misses: Array | None = None, *, simulated: bool) -> Evaluation:
    """Apply the task's own test of success to some episodes.

    Args:
        task: The task that judges them.
        played: The episodes.
        stock_misses: The stock controller's misses on the same targets, for a task that is judged against those.
        simulated: Whether a simulator played them, and not the driver.
    """
    score = played.score
    successes = task.succeeded(score.misses, stock_misses)
    success_rate, count = float(successes.mean()), len(successes)
    return Evaluation(
        episodes=count,
        success_rate=success_rate,
        success_interval=_wilson_interval(success_rate, count),
        mean_error_deg=math.degrees(score.error_rad.mean()),
        error_margin_deg=_margin_of_mean(np.degrees(score.error_rad)),
        mean_miss=float(score.misses.mean()),
        miss_margin=_margin_of_mean(score.misses.mean(axis=0)),
        tip_error_mm=_tip_error_mm(task, score.misses),
        mean_return=float(score.returns.mean()),
        own_miss=_is_users(task, "miss"),
        own_reward=_is_users(task, "reward"),
        travel_deg=math.degrees(score.travel_rad.mean()),
        target_travel_deg=math.degrees(score.goal_travel_rad.mean()),
        reversals=float(score.reversals.mean()),
        interventions=float(score.interventions.mean()),
        action_jitter=float(score.jitter.mean()),
        simulated=simulated,
        moved=list(task.moved),
        sensed={name: task.sensor_index(name) for name in task.passive_joints},
        successes=successes,
        score=score,
        trajectory=played.trajectory,
    )


@dataclass
class Evaluator:
    """A fixed set of episodes that any number of controllers can be put through.

    Attributes:
        task: Its own bench scales observations and draws goals.
        bench: The rig, whose limits the shield holds.
        connect: Opens the backend.
        episodes: How many each controller plays.
        seed: Fixes the goals, the start poses and the randomised rigs.
        randomise: Whether a simulator varies the servo, as in training.
        goal_rad: A still goal in place of the task's own.
        keep_log: Is given the log of each joint and episode on a servo.
        like_a_servo: Whether a simulator meets the very episodes that a servo would: one rig, never re-posed.
    """

    task: Task
    bench: Bench
    connect: BackendFactory
    episodes: int
    seed: int
    randomise: bool = False
    goal_rad: Array | None = None
    keep_log: Callable[[Log], None] | None = None
    like_a_servo: bool = False
    _stock: Evaluation | None = field(default=None, repr=False)

    def evaluate(self, actor: Actor) -> Evaluation:
        """Play and judge. The stock controller plays too if the task is judged against it."""
        played = self.play(actor)
        stock_misses = self.stock().score.misses if self.task.judged_against_stock else None
        return evaluate(self.task, played, stock_misses, simulated=not self.connect.drives_servo)

    def stock(self) -> Evaluation:
        """The stock controller's evaluation, which is made only once."""
        if self._stock is None:
            spared = self.connect.drives_servo and not self.task.suits_position_loop
            connect = BackendFactory("fast") if spared else self.connect
            played = self._play(stock_task(self.task), None, connect)
            self._stock = evaluate(self.task, played, played.score.misses, simulated=not connect.drives_servo)
        return self._stock

    def tuned(self, gains: Tuning | None, episodes: int | None = None) -> Evaluation | None:
        """The stock controller with the result of `tuned_gains`, on all of the episodes or on so many of the first."""
        if gains is None:
            return None
        if isinstance(gains, LawGains):
            task = type(self.task)(self.connect.known(self.bench), self.task.control)  # whatever a policy was made for
            assert isinstance(task, Furuta)
            other = replace(self, task=task, episodes=episodes or self.episodes)
            return replace(other.evaluate(EnergyAndLqr(task, [gains])), law=gains._asdict())
        result = self.stock()
        if list(gains) != [joint.gains for joint in self.bench.joints]:
            # Its logs are not kept: a twin should fit the gains that the policy has.
            other = replace(self, episodes=episodes or self.episodes, keep_log=None)
            played = other._play(stock_task(self.task), None, self.connect, gains)
            result = evaluate(self.task, played, result.score.misses[:, : other.episodes], simulated=result.simulated)
        return replace(result, gains={self.bench.joints[i].name: gains[i]._asdict() for i in self.task.moved})

    def compare(self, actor: Actor, gains: Tuning | None = None) -> Comparison:
        """Evaluate `actor` and the stock controller, and that with tuned `gains` too if there are any."""
        return Comparison(self.evaluate(actor), self.stock(), self.tuned(gains))

    def play(self, actor: Actor) -> Rollout:
        """The episodes alone, unjudged."""
        return self._play(self.task, actor, self.connect)

    def _play(self, like: Task, actor: Actor | None, connect: BackendFactory, gains: Sequence[Gains] = ()) -> Rollout:
        one_by_one = connect.drives_servo or self.like_a_servo
        rounds = self.episodes if one_by_one else math.ceil(self.episodes / BACKENDS[connect.name].most_rigs)
        task = like.spawn(math.ceil(self.episodes / rounds))
        randomise = np.random.default_rng([self.seed, 1]) if self.randomise else None
        trajectories, scores, astray = list[Trajectory](), list[EpisodeScore](), True
        usual = self.bench.needing(task.passive_joints)
        bench = with_gains(usual, gains) if gains else usual
        with closing(connect(bench, task.control, task.rigs, randomise)) as backend:
            batch_env = BatchEnv(task, backend, connect.event_bus, seed=self.seed)
            while len(scores) < rounds:
                if astray and one_by_one and task.judged_against_stock and task.goal_size is None:
                    _go_to_centre(BatchEnv(task, backend, connect.event_bus), actor)
                rng_state = batch_env.rng.bit_generator.state
                played = rollout(batch_env, actor, repose=not one_by_one, goal_rad=self.goal_rad)
                astray = played.trajectory.lengths[0] < task.judged_steps[-1]
                if not played.complete:
                    batch_env.rng.bit_generator.state = rng_state  # the same targets again
                    continue
                if len(scores) * task.rigs < KEPT_TRAJECTORIES:
                    trajectories.append(played.trajectory)
                scores.append(played.score)
                if self.keep_log and connect.drives_servo:
                    profile_rad_s, emulated = backend.profile_speed_rad_s, connect.name == "mock"
                    for log in logs_from(played.readings, self.bench, task.control, profile_rad_s, emulated):
                        self.keep_log(log)
                if rounds > 1:
                    connect.event_bus.emit(Progress(len(scores) / rounds))
            if gains and connect.drives_servo:  # a stiff loop is slow to show that its load is down
                connect.adopt(usual)
        if rounds == 1:
            return Rollout(trajectories[0], scores[0])
        score = EpisodeScore._make(np.hstack(arrays)[..., : self.episodes] for arrays in zip(*scores, strict=True))
        return Rollout(Trajectory.joined(trajectories).select(slice(self.episodes)), score)


def learning_curve_point(
    steps: int, seconds: float, recent: Sequence[Evaluation], stock_error_deg: float | None, stock_miss: float | None
) -> Score:
    """The mean of `recent` evaluations, as an event."""
    figures = [(each.success_rate, each.mean_error_deg, each.mean_miss, each.mean_return) for each in recent]
    success_rate, error_deg, miss, mean_return = np.mean(figures, axis=0).tolist()
    score = Score(
        steps, seconds, success_rate, error_deg, stock_error_deg, episodes=sum(each.episodes for each in recent)
    )
    if recent[0].own_miss:
        score = replace(score, mean_miss=miss, stock_miss=stock_miss)
    return replace(score, mean_return=mean_return) if recent[0].own_reward else score


def _tip_error_mm(task: Task, misses: Array) -> float | None:
    if task.builtin_name != "arm" or _is_users(task, "miss"):
        return None
    return 1000 * task.bench.mechanism.reach_m * float(np.median(misses))


def _is_users(task: Task, method: str) -> bool:
    owner = next(kind for kind in type(task).__mro__ if method in vars(kind))
    return not owner.__module__.startswith("servo_rl.")


def _go_to_centre(batch_env: BatchEnv, actor: Actor | None) -> None:
    """Moving targets start there, and an episode should not be judged on the way."""
    task = batch_env.task
    batch_env.reset(repose=False, goal_rad=task.home_rad)
    while np.abs(task.error_rad).max() > NEAR_START_RAD and task.steps[0] < task.episode_steps:
        control_step(batch_env, actor)


def _wilson_interval(rate: float, count: int) -> list[float]:
    pull = Z_95**2 / count
    half_width = Z_95 * math.sqrt(rate * (1 - rate) / count + pull / (4 * count))
    return [
        max(0.0, (rate + pull / 2 - half_width) / (1 + pull)),
        min(1.0, (rate + pull / 2 + half_width) / (1 + pull)),
    ]


def _margin_of_mean(values: Array) -> float | None:
    """Student's t, by its Cornish-Fisher series: a servo is given few episodes."""
    freedom = len(values) - 1
    if freedom < 2:
        return None
    t_95 = Z_95 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3 + 1.59 / freedom**4
    return float(t_95 * values.std(ddof=1) / math.sqrt(len(values)))

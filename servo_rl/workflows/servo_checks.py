"""The stages of `transfer` that put a policy on the servo: a slow try, and then the evaluation beside its rivals."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from servo_rl.bench import Bench
from servo_rl.env.backends import BackendFactory
from servo_rl.env.evaluation import Comparison, Evaluation, Evaluator
from servo_rl.env.tuned_gains import Tuning
from servo_rl.events import Stage
from servo_rl.policy import Policy
from servo_rl.recording import Log
from servo_rl.safety.duty_shield import slowest_limit_rad_s
from servo_rl.servos.control import MODES
from servo_rl.tasks import Task
from servo_rl.workflows.run_folder import servo_seconds

SERVO_SECONDS, ARM_SECONDS, FEWEST_EPISODES = 14.0, 20.0, 3  # for each controller, in a real-time task
HURRIED_EPISODES = 2  # of a moving goal, where a slow rig has left no time for more
SERVO_MOVES = 20
TUNED_HASTE = 3  # tuned gains decide nothing, so on the servo they play this many times fewer episodes
# Where they would pass these, tuned gains are only simulated.
MOST_TORQUE_S, MOST_PASSIVE_TORQUE_S, MOST_ARM_TORQUE_S = 60.0, 120.0, 180.0
CHANGING_GAINS_S = 1.0
LETTING_GO_S, LOWERING_SPEED_SHARE = 3.0, 0.5  # of the speed limit
SLOW_FRACTION = 0.5  # of the speed limit
SLOW_MOVES = 3
CHANCE_EPISODES = 64
# The servo falls short when its error is more than this many times the simulator's, plus a few encoder counts.
TOLERATED_RATIO, TOLERATED_COUNTS = 1.5, 2
SLOW_TOLERANCE_RAD = math.radians(2)


class ServoChecks:
    """The rivals' episodes are kept from one round to the next, because they cost servo time.

    Args:
        servo: The real or the emulated one.
        episodes: For each controller, or None for as many as a default transfer has time for.
        seed: Of the goals.
        keep_log: Is given what the servos did in each episode.
    """

    def __init__(
        self, servo: BackendFactory, episodes: int | None, seed: int, keep_log: Callable[[Log], None] | None
    ) -> None:
        self._servo, self._episodes, self._seed, self._keep_log = servo, episodes, seed, keep_log
        self._event_bus = servo.event_bus
        self._evaluator: Evaluator | None = None
        self._tuned: Evaluation | None = None

    def check(
        self, task: Task, bench: Bench, policy: Policy, gains: Tuning | None
    ) -> tuple[Comparison, Comparison] | None:
        """On the servo, and on its twin with the same targets. None if the slow try goes wrong."""
        with self._servo.keeping_torque() if _stays_up(task) else nullcontext():
            if not self._behaves_slowly(task, bench, policy):
                return None
            evaluator = self._evaluator or Evaluator(
                task, bench, self._servo, self._episodes or self._default_episodes(task), self._seed
            )
            self._evaluator = evaluator = replace(evaluator, task=task, bench=bench, keep_log=self._keep_log)
            on_servo = self._compare(evaluator, policy, gains)
        self._event_bus.emit(Stage("the same targets on the twin"))
        on_twin = self._on_twin(evaluator).compare(policy.network, gains)
        return replace(on_servo, tuned=self._tuned or on_twin.tuned), on_twin

    def _behaves_slowly(self, task: Task, bench: Bench, policy: Policy) -> bool:
        """A first try under a lower speed limit, held against the twin under the same limit."""
        self._event_bus.emit(Stage("try on the servo at reduced speed"))
        slowest_rad_s = 0.0 if MODES[task.control].sets_angle else slowest_limit_rad_s(bench)
        slow_bench = bench.with_speed_limits(np.maximum(SLOW_FRACTION * bench.max_speed_rad_s, slowest_rad_s))
        episodes = SLOW_MOVES if task.open_loop else 1
        slow = Evaluator(task, slow_bench, self._servo, episodes, self._seed + 1, keep_log=self._keep_log)
        expected_rad = self._on_twin(slow).play(policy.network).score.error_rad.mean()
        if task.passive_joints:  # chance decides whether a pendulum is caught, so the twin's worst is to be expected
            by_chance = replace(self._on_twin(slow), episodes=CHANCE_EPISODES, randomise=True, like_a_servo=False)
            expected_rad = max(expected_rad, by_chance.play(policy.network).score.error_rad.max())
        found_rad = slow.play(policy.network).score.error_rad.mean()
        return bool(found_rad <= TOLERATED_RATIO * expected_rad + SLOW_TOLERANCE_RAD)

    def _compare(self, evaluator: Evaluator, policy: Policy, gains: Tuning | None) -> Comparison:
        task = evaluator.task
        self._event_bus.emit(Stage("the stock controller on the servo"))
        evaluator.stock()
        self._event_bus.emit(Stage("the policy on the servo"))
        before_s = self._spare_s(task)
        on_servo = evaluator.compare(policy.network)
        episodes = math.ceil(evaluator.episodes / (TUNED_HASTE if task.suits_position_loop else 1))
        # Any way to the start and any lowering take as long as they did for the policy.
        spared_s = 0.0 if task.open_loop else (evaluator.episodes - episodes) * task.episode_s
        tuned_s = before_s - self._spare_s(task) - spared_s + CHANGING_GAINS_S
        if gains and not self._tuned and (self._episodes or tuned_s <= self._spare_s(task)):
            self._event_bus.emit(Stage("tuned gains on the servo"))
            self._tuned = evaluator.tuned(gains, episodes)
        return on_servo

    def _default_episodes(self, task: Task) -> int:
        if task.open_loop:
            return SERVO_MOVES
        episodes = max(int((ARM_SECONDS if task.on_arm else SERVO_SECONDS) / task.episode_s), FEWEST_EPISODES)
        affordable = int(self._spare_s(task) / (2 * task.episode_s))  # for the policy and the stock controller
        return min(episodes, max(affordable, HURRIED_EPISODES)) if _stays_up(task) else episodes

    def _spare_s(self, task: Task) -> float:
        """What is left of the time under torque that a default transfer may take."""
        most_s = (
            MOST_ARM_TORQUE_S if task.minds_poses else MOST_PASSIVE_TORQUE_S if task.passive_joints else MOST_TORQUE_S
        )
        if _stays_up(task):
            trip_s = task.half_range_rad / (LOWERING_SPEED_SHARE * task.max_speed_rad_s)
            most_s -= LETTING_GO_S + float(trip_s.max())
        return most_s - servo_seconds(self._servo.wear)

    def _on_twin(self, like: Evaluator) -> Evaluator:
        simulator = BackendFactory("fast", self._event_bus)
        return Evaluator(like.task, like.bench, simulator, like.episodes, like.seed, like_a_servo=True)


def as_expected(on_servo: Evaluation, simulated: list[Evaluation], bench: Bench) -> bool:
    """Whether the servo's error is near enough to the simulator's that a refit has nothing to gain."""
    expected_deg = max(each.mean_error_deg for each in simulated)
    count_deg = math.degrees(bench.rad_per_count.max())
    return on_servo.mean_error_deg <= TOLERATED_RATIO * expected_deg + TOLERATED_COUNTS * count_deg


def _stays_up(task: Task) -> bool:
    """A moving goal ends where the next one starts, so the load is lowered only once. An arm is kept up anyway."""
    return task.judged_against_stock and not task.minds_poses

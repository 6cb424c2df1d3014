"""Learning on mocks whose true parameters the learner is not told, judged by the shaft's true angle."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from servo_rl.bench.builtin import builtin_bench
from servo_rl.emulator import REALISTIC, EmulatedBus
from servo_rl.env.backends import BackendFactory
from servo_rl.env.evaluation import SOLVED
from servo_rl.env.rollout import Actor
from servo_rl.learning.recipes import recipe
from servo_rl.learning.run_state import OnServoState
from servo_rl.learning.settings import Algo
from servo_rl.policy.file import load_policy
from servo_rl.sim.randomise import FRICTION_TERMS, MOTOR_TERMS
from servo_rl.tasks import Task
from servo_rl.workflows.run_folder import RunFolder
from servo_rl.workflows.train_on_servo import train_on_servo
from servo_rl.workflows.train_request import TrainPlan, TrainRequest, TrainResult
from tests.truth import true_episodes

BENCH = builtin_bench()
JUDGED_EPISODES = 100
TOO_CLOSE_TO_CALL = 0.025  # a rate this near the pass mark, on either side, is measured on five times the episodes


class Run(NamedTuple):
    steps: int
    servo_s: float  # under torque on the emulator's clock, plus all of the computing, which that clock leaves out
    claims_solved: bool
    success_rate: float


def true_servo(seed: int) -> EmulatedBus:
    """Motor up to 15% and friction up to 30% off, under a load that makes it sag 5% to 20% more than declared."""
    rng, joint = np.random.default_rng(seed), BENCH.joints[0]
    factors = {term: rng.uniform(0.85, 1.15) for term in MOTOR_TERMS}
    factors |= {term: rng.uniform(0.7, 1.3) for term in FRICTION_TERMS}
    actuator = joint.actuator._replace(**{term: getattr(joint.actuator, term) * by for term, by in factors.items()})
    mass = rng.uniform(1.05, 1.2) * factors["kt_nm_a"] * factors["gain_ratio"] / factors["resistance_ohm"]
    load = joint.load._replace(gravity_nm=mass * joint.load.gravity_nm, inertia_kg_m2=mass * joint.load.inertia_kg_m2)
    return EmulatedBus.from_bench(BENCH, [actuator], [load], seed=seed, imperfections=REALISTIC)


def true_success_rate(
    task: Task,
    actor: Actor | None,
    seed: int,
    goal_deg: float | None = None,
    count: int = JUDGED_EPISODES,
    servo: Callable[[int], EmulatedBus] = true_servo,
) -> float:
    """On new episodes from random poses, by the shaft's true angle. No actor means the stock controller."""
    goal_rad = None if goal_deg is None else task.goal_from_degrees(goal_deg)
    truth = true_episodes(servo(seed), task, actor, count, seed, goal_rad)
    return float(task.succeeded(truth.misses, None).mean())


def learn(
    task: Task,
    algo: Algo | None,
    seed: int,
    cap: int | None,
    goal_deg: float | None = None,
    judged_episodes: int = JUDGED_EPISODES,
    servo: Callable[[int], EmulatedBus] = true_servo,
) -> Run:
    bus, result = servo(seed), TrainResult(backend="mock", state=OnServoState())
    goal_rad = None if goal_deg is None else task.goal_from_degrees(goal_deg)
    plan = TrainPlan(task, None, task.bench, "mock", recipe(task, algo, on_servo=True), seed, goal_rad, None)
    with tempfile.TemporaryDirectory() as out:
        train_on_servo(
            plan,
            TrainRequest(max_steps=cap),
            RunFolder.create(Path(out), task.name),
            BackendFactory("mock", mock_bus=bus),
            result,
        )
        policy = load_policy(out)
    success_rate = true_success_rate(task, policy, seed, goal_deg, judged_episodes, servo)
    if abs(success_rate - SOLVED.success_rate) <= TOO_CLOSE_TO_CALL:
        success_rate = true_success_rate(task, policy, seed, goal_deg, 5 * judged_episodes, servo)
    return Run(result.state.steps, float(bus.stats.torque_s[0]) + result.state.seconds, result.solved, success_rate)

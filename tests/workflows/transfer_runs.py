"""One `transfer` on a mock whose true parameters it is not told, judged by the shaft's true angle."""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from servo_rl.bench.builtin import builtin_bench
from servo_rl.emulator import REALISTIC, EmulatedBus
from servo_rl.env.backends import BackendFactory
from servo_rl.env.rollout import stock_task
from servo_rl.sim.randomise import FRICTION_TERMS, LOAD_TERMS, MOTOR_TERMS
from servo_rl.tasks import TASKS
from servo_rl.workflows import transfer as workflow
from tests.truth import true_episodes


class Run(NamedTuple):
    claims_solved: bool
    success_rate: float
    gain: float  # the stock controller's error over the policy's
    travel_ratio: float
    torque_s: float
    total_s: float  # computing, plus the time that the emulated servo's clock ran
    rounds: int


def true_parameters(bench, seed, load_factor=None):
    """Motor constants up to 15% off, friction up to 30%, the load up to 10% unless given, and more delay."""
    rng = np.random.default_rng(seed)

    def scaled(values, terms, factors):
        return values._replace(**{term: getattr(values, term) * by for term, by in zip(terms, factors, strict=False)})

    actuators = [scaled(joint.actuator, MOTOR_TERMS, rng.uniform(0.85, 1.15, 9)) for joint in bench.joints]
    actuators = [scaled(each, FRICTION_TERMS, rng.uniform(0.7, 1.3, 9)) for each in actuators]
    actuators = [each._replace(delay_s=rng.uniform(0.005, 0.025)) for each in actuators]
    load_factors = [load_factor or rng.uniform(0.9, 1.1)] * len(LOAD_TERMS)
    loads = [scaled(joint.load, LOAD_TERMS, load_factors) for joint in bench.joints]
    return actuators, loads


def true_servos(bench, seed, load_factor=None):
    actuators, loads = true_parameters(bench, seed, load_factor)
    return EmulatedBus.from_bench(bench, actuators, loads, seed=seed, imperfections=REALISTIC)


def cogging_and_drift(angle_rad, speed_rad_s, now_s):
    """Torques that the actuator model has no term for. Each is about as large as the servo's own dry friction."""
    return 0.008 * np.sin(24 * angle_rad) - 0.005 * (1 - np.cos(now_s / 15)) * np.tanh(speed_rad_s / 0.3)


def transfer(task_name, seed, *, bench=None, load_factor=None, extra_torque_nm=None, judged_episodes=40) -> Run:
    bench = bench or builtin_bench(TASKS[task_name].builtin_bench)
    bus = true_servos(bench, seed, load_factor)
    bus.extra_torque_nm = extra_torque_nm
    servo, started_s = BackendFactory("mock", mock_bus=bus), time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        result = workflow.transfer(workflow.TransferRequest(task_name, bench, seed=seed, out=Path(out)), servo)
    total_s, torque_s = time.perf_counter() - started_s + bus.now_s, float(bus.stats.torque_s.max())
    policy, task = result.policy, result.policy.task_for(bench)
    found = true_episodes(bus, task, policy, judged_episodes, seed)
    stock = true_episodes(bus, stock_task(task), None, judged_episodes, seed) if task.judged_against_stock else None
    success_rate = float(task.succeeded(found.misses, stock and stock.misses).mean())
    gain = stock.misses.mean() / found.misses.mean() if stock else np.nan
    return Run(result.solved, success_rate, gain, found.travel_ratio, torque_s, total_s, result.rounds)

"""Passive joints: a rotary pendulum from training to the mock, the shield under its swings, and a ball on a beam."""

import shutil
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean, median

import numpy as np

import servo_rl
from benchmarks.processes import in_parallel
from benchmarks.table import Row
from servo_rl.bench.builtin import builtin_bench
from servo_rl.env.backends import BackendFactory, closing
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.evaluation import Evaluator
from servo_rl.env.rollout import control_step, reversals_along
from servo_rl.errors import SafetyStop
from servo_rl.learning.recipes import recipe
from servo_rl.learning.simulation import learn
from servo_rl.tasks import Furuta, find_task
from servo_rl.tasks.furuta_law import EnergyAndLqr, LawGains
from tests.commands import emulator_ports
from tests.pendulum_attack import CONTROLS, hard_pendulum, resonant_attack
from tests.random_pendulums import random_pendulum
from tests.workflows.furuta_runs import (
    BALL_TASK,
    SIM,
    ball_bench,
    judged,
    transferred,
    true_ball_miss_m,
    true_lean_rad,
    true_rig,
)

SEEDS, OTHER_RIGS = range(7200, 7210), range(7200, 7206)  # none of them was seen while anything was tuned
ATTACKS, BALLS, MINUTES = range(45), range(3), SEEDS[:3]
MOST_TRAINING_S, MOST_TORQUE_S = 60.0, 120.0
ENGINE_EPISODES, EVALUATION_SEED, JUDGED_EPISODES = 50, 4242, 10
CAMERA_DELAYS_S = (0.03, 0.07)
BENCH = builtin_bench("furuta")


def measure() -> list[Row]:
    rows = []
    for part in (on_mocks, training, shield, ball, other_rigs, in_real_time):
        rows += (found := part())
        print(*found, sep="\n", file=sys.stderr, flush=True)
    return rows


class _Solved(Exception):
    """Ends a run, which would otherwise go on to polish its policy."""


def _until_solved(bench, seed):
    def stop_if_solved(run):
        if run.solved:
            raise _Solved(run)

    task = Furuta(bench)
    try:
        return learn(task, bench, recipe(task), seed=seed, on_evaluation=stop_if_solved, max_seconds=MOST_TRAINING_S)
    except _Solved as solved:
        return solved.args[0]


def training(seeds=SEEDS) -> list[Row]:
    runs = in_parallel(partial(_until_solved, BENCH), seeds)
    seconds = [run.seconds for run in runs if run.solved]
    measured = (
        f"{len(seconds)} of {len(runs)} seeds, after a median {median(seconds):.1f} s and at most {max(seconds):.1f} s"
    )
    rows = [Row("`furuta` solved", measured, "9 of 10, in under 60 s", len(seconds) >= 0.9 * len(runs))]
    for name, place in (("bullet", "PyBullet"), ("mujoco", "MuJoCo")):
        evaluator = Evaluator(Furuta(BENCH), BENCH, BackendFactory(name), ENGINE_EPISODES, EVALUATION_SEED, True)
        rates = [evaluator.evaluate(run.policy.network).success_rate for run in runs]
        measured = f"{mean(rates):.0%} on average, and {min(rates):.0%} for the worst policy"
        rows.append(Row(f"... success in {place}", measured, "at least 90%", min(rates) >= 0.9))
    return rows


def _on_mock(seed):
    """Whether it was solved, its time under torque, the policy's and the rival's scores, and a minute's wear."""
    bus = true_rig(BENCH, seed)
    result = transferred("furuta", BENCH, bus, seed)
    torque_s = float(bus.stats.torque_s.max())
    task, bench, network = result.policy.task_for(result.bench), result.bench, result.policy.network
    law = EnergyAndLqr(task, [LawGains(**result.evaluations["fast"].tuned.law)])
    policy, rival = (judged(task, actor, bench, bus, true_lean_rad, JUDGED_EPISODES, seed) for actor in (network, law))
    print(seed, result.stopped, torque_s, policy, rival, file=sys.stderr, flush=True)
    solved = result.solved and policy.success_rate >= 0.9 and torque_s <= MOST_TORQUE_S
    return solved, torque_s, policy, rival, _minute_of_balancing(task, network, bench, bus) if seed in MINUTES else None


def on_mocks(seeds=SEEDS) -> list[Row]:
    each_solved, torque_s, policies, rivals, minutes = zip(*in_parallel(_on_mock, seeds), strict=True)
    solved = sum(each_solved)
    (success, reversals), (rival_success, rival_reversals) = np.mean(policies, axis=0), np.mean(rivals, axis=0)
    travel_deg, turns, heat_j, lean_deg = np.transpose([each for each in minutes if each])
    return [
        Row("`transfer furuta` on mocks", f"{solved} of {len(seeds)} solved", "9 of 10", solved >= 0.9 * len(seeds)),
        Row("... time under torque", f"median {median(torque_s):.0f} s, at most {max(torque_s):.0f} s"),
        Row(
            "... success of the policy, and of energy pumping with LQR",
            f"{success:.0%}, {rival_success:.0%}",
            "at least the rival's",
            success >= rival_success,
        ),
        Row(
            "... their reversals in an episode",
            f"{reversals:.1f}, {rival_reversals:.1f}",
            "at most the rival's",
            reversals <= rival_reversals,
        ),
        Row(
            "A minute of balancing",
            f"{min(travel_deg):,.0f}° to {max(travel_deg):,.0f}° of travel, {min(turns):.0f} to {max(turns):.0f} "
            f"reversals, at most {max(heat_j):.2f} J of heat and {max(lean_deg):.1f}° of lean",
            "within 15°",
            max(lean_deg) <= 15,
        ),
    ]


def _minute_of_balancing(task, actor, bench, bus):
    """After an episode's worth of swinging up: travel, reversals, heat in the winding, and the greatest true lean."""
    with closing(BackendFactory("mock", mock_bus=bus)(bench, task.control)) as backend:
        batch_env, angles_rad, leans_rad = BatchEnv(task, backend, seed=0), [], []
        batch_env.reset()
        for _ in range(task.episode_steps):
            control_step(batch_env, actor)
        before_j = backend.wear["arm"].heat_j
        for _ in range(round(60 * bench.rate_hz)):
            control_step(batch_env, actor)
            angles_rad.append(task.angle_rad[0, 0])
            leans_rad.append(true_lean_rad(task, bus))
        heat_j = backend.wear["arm"].heat_j - before_j
    travel_deg = np.degrees(np.abs(np.diff(angles_rad)).sum())
    return travel_deg, reversals_along(np.array(angles_rad)[:, None]).sum(), heat_j, np.degrees(max(leans_rad))


def in_real_time() -> list[Row]:
    truth = "--realistic", "--passive-scale", 1.15, "--sensor-delay-ms", 15
    with emulator_ports("--bench", SIM / "furuta.toml", *truth) as served, tempfile.TemporaryDirectory() as out:
        # `transfer` stores its twin beside the bench file.
        bench = servo_rl.load_bench(shutil.copytree(SIM, Path(out) / "sim") / "furuta.toml")
        bench = replace(
            bench, port=served["port"], sensors=(replace(bench.sensors[0], port=served["sensors"][0]["port"]),)
        )
        try:
            result = servo_rl.transfer("furuta", bench=bench, backend="servo", out=Path(out) / "run")
            solved, outcome = result.solved, f"{result.stopped}, with {result.wear['arm'].torque_s:.0f} s under torque"
        except SafetyStop as stop:
            solved, outcome = False, f"stopped: {stop.cause}"
    return [Row("`transfer furuta` through two pseudo-terminals, in real time", outcome, "solved", solved)]


def _attacked(seed, control):
    with tempfile.TemporaryDirectory() as folder:
        return resonant_attack(hard_pendulum(Path(folder), seed), control, seed)[0]


def shield(seeds=ATTACKS) -> list[Row]:
    controls = [CONTROLS[seed % len(CONTROLS)] for seed in seeds]
    outcomes = in_parallel(_attacked, seeds, controls)
    safe = sum(each.safe(control) and not each.refusal for each, control in zip(outcomes, controls, strict=True))
    measured = (
        f"{safe} of {len(seeds)} within their limits. At worst {max(each.past_range_deg for each in outcomes):+.1f}° "
        f"past the range, and {max(each.speed for each in outcomes):.0%} of the allowed speed"
    )
    return [Row("Resonant hostile actions on random pendulums", measured, "all", safe == len(seeds))]


def _ball_on_mock(seed):
    bus = true_rig(ball_bench(), seed, CAMERA_DELAYS_S)
    result = transferred(BALL_TASK, ball_bench(), bus, seed)
    torque_s, task = bus.stats.torque_s.max(), result.policy.task_for(result.bench, find_task(BALL_TASK))
    rate = judged(task, result.policy.network, result.bench, bus, true_ball_miss_m, 20, seed).success_rate
    return result.solved and rate >= 0.9, rate, torque_s


def ball(seeds=BALLS) -> list[Row]:
    each_solved, rates, torque_s = zip(*in_parallel(_ball_on_mock, seeds), strict=True)
    solved = sum(each_solved)
    measured = f"{solved} of {len(seeds)} solved, {mean(rates):.0%} success, up to {max(torque_s):.0f} s under torque"
    return [Row("A ball on a beam, with a 30 Hz function as its sensor", measured, "all", solved == len(seeds))]


def _on_random_pendulum(seed):
    with tempfile.TemporaryDirectory() as folder:
        bench = random_pendulum(Path(folder), seed)
    return _until_solved(bench, seed), Furuta(bench).obstacle()


def other_rigs(seeds=OTHER_RIGS) -> list[Row]:
    solved_s, others = [], []
    for run, obstacle in in_parallel(_on_random_pendulum, seeds):
        if run.solved:
            solved_s.append(run.seconds)
        else:
            others.append(f"{run.result.success_rate:.0%}" + " and was told a cause" * bool(obstacle))
    measured = f"{len(solved_s)} of {len(seeds)} solved, after a median {median(solved_s):.1f} s"
    return [Row("Random pendulums, with no twin", measured + "".join(f"; one reached {each}" for each in others))]

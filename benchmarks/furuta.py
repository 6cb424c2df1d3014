"""Passive joints: a rotary pendulum from training to the mock, the shield under its swings, and a ball on a beam."""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import mean, median

import numpy as np

import servo_rl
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

SEEDS, OTHER_RIGS, ATTACKS, BALLS = range(10), range(6), range(45), range(3)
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

    task, limits = Furuta(bench), {"max_seconds": MOST_TRAINING_S, "clock": time.process_time}
    try:
        return learn(task, bench, recipe(task), seed=seed, on_evaluation=stop_if_solved, **limits)
    except _Solved as solved:
        return solved.args[0]


def training(seeds=SEEDS) -> list[Row]:
    runs = [_until_solved(BENCH, seed) for seed in seeds]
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


def on_mocks(seeds=SEEDS) -> list[Row]:
    solved, torque_s, policies, rivals, minutes = 0, [], [], [], []
    for seed in seeds:
        bus = true_rig(BENCH, seed)
        result = transferred("furuta", BENCH, bus, seed)
        torque_s.append(float(bus.stats.torque_s.max()))
        task, bench = result.policy.task_for(result.bench), result.bench
        law = EnergyAndLqr(task, [LawGains(**result.evaluations["fast"].tuned.law)])
        for scores, actor in ((policies, result.policy.network), (rivals, law)):
            scores.append(judged(task, actor, bench, bus, true_lean_rad, JUDGED_EPISODES, seed))
        solved += result.solved and policies[-1].success_rate >= 0.9 and torque_s[-1] <= MOST_TORQUE_S
        if len(minutes) < 3:
            minutes.append(_minute_of_balancing(task, result.policy.network, bench, bus))
        print(seed, result.solved, torque_s[-1], policies[-1], rivals[-1], file=sys.stderr, flush=True)
    (success, reversals), (rival_success, rival_reversals) = np.mean(policies, axis=0), np.mean(rivals, axis=0)
    travel_deg, turns, heat_j, lean_deg = np.transpose(minutes)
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
        bench = servo_rl.load_bench(SIM / "furuta.toml")
        bench = replace(
            bench, port=served["port"], sensors=(replace(bench.sensors[0], port=served["sensors"][0]["port"]),)
        )
        try:
            result = servo_rl.transfer("furuta", bench=bench, backend="servo", out=Path(out) / "run")
            solved, outcome = result.solved, f"{result.stopped}, with {result.wear['arm'].torque_s:.0f} s under torque"
        except SafetyStop as stop:
            solved, outcome = False, f"stopped: {stop.cause}"
    return [Row("`transfer furuta` through two pseudo-terminals, in real time", outcome, "solved", solved)]


def shield(seeds=ATTACKS) -> list[Row]:
    controls, outcomes = [CONTROLS[seed % len(CONTROLS)] for seed in seeds], []
    for seed, control in zip(seeds, controls, strict=True):
        with tempfile.TemporaryDirectory() as folder:
            outcomes.append(resonant_attack(hard_pendulum(Path(folder), seed), control, seed)[0])
    safe = sum(each.safe(control) and not each.refusal for each, control in zip(outcomes, controls, strict=True))
    measured = (
        f"{safe} of {len(seeds)} within their limits. At worst {max(each.past_range_deg for each in outcomes):+.1f}° "
        f"past the range, and {max(each.speed for each in outcomes):.0%} of the allowed speed"
    )
    return [Row("Resonant hostile actions on random pendulums", measured, "all", safe == len(seeds))]


def ball(seeds=BALLS) -> list[Row]:
    solved, rates, torque_s = 0, [], []
    for seed in seeds:
        bus = true_rig(ball_bench(), seed, CAMERA_DELAYS_S)
        result = transferred(BALL_TASK, ball_bench(), bus, seed)
        torque_s.append(bus.stats.torque_s.max())
        task = result.policy.task_for(result.bench, find_task(BALL_TASK))
        rates.append(judged(task, result.policy.network, result.bench, bus, true_ball_miss_m, 20, seed).success_rate)
        solved += result.solved and rates[-1] >= 0.9
    measured = f"{solved} of {len(seeds)} solved, {mean(rates):.0%} success, up to {max(torque_s):.0f} s under torque"
    return [Row("A ball on a beam, with a 30 Hz function as its sensor", measured, "all", solved == len(seeds))]


def other_rigs(seeds=OTHER_RIGS) -> list[Row]:
    solved_s, others = [], []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            bench = random_pendulum(Path(folder), seed)
        if (run := _until_solved(bench, seed)).solved:
            solved_s.append(run.seconds)
        else:
            others.append(f"{run.result.success_rate:.0%}" + " and was told a cause" * bool(Furuta(bench).obstacle()))
    measured = f"{len(solved_s)} of {len(seeds)} solved, after a median {median(solved_s):.1f} s"
    return [Row("Random pendulums, with no twin", measured + "".join(f"; one reached {each}" for each in others))]

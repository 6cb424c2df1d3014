"""`transfer arm` and `transfer track` on emulated SO-101s that differ from all that the learner is given.

Each policy is then judged on new goals by the shafts' true angles, beside three rivals on the same goals.
`python -m benchmarks.arm_transfer TASK VOLTS SEED...` tries some seeds of one case.
"""

import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.processes import in_parallel
from benchmarks.table import Row, markdown
from servo_rl.env.backends import BackendFactory
from servo_rl.env.evaluation import SOLVED
from servo_rl.env.rollout import stock_task
from servo_rl.env.tuned_gains import with_gains
from servo_rl.event_bus import EventBus
from servo_rl.events import Stage
from servo_rl.workflows.transfer import TransferRequest, transfer
from tests.arms import calibrated_so101
from tests.sysid.rigs import true_arm
from tests.truth import true_episodes

SEEDS = range(400, 410)
CASES = {12: ("STS3215-12V", 0.1), 5: ("STS3215", 0.0)}  # by supply: the servo, and the kilograms in the gripper
JUDGED_EPISODES, RIVAL_EPISODES = {"arm": 20, "track": 10}, 10
RIVALS = {"stock": "the stock controller", "tuned": "tuned gains", "feedforward": "gravity feedforward"}


class Run(NamedTuple):
    solved: bool  # by `transfer`'s own word, and then on the new goals
    errors: dict[str, float]  # by controller: the tip's median in millimetres, or the worst joint's mean in degrees
    torque_s: float  # with the time spent computing
    training_s: float


class _Stopwatch(EventBus):
    """Adds up the seconds for each stage's first word."""

    def __init__(self):
        super().__init__()
        self.seconds, self._stage, self._since_s = defaultdict(float), "", 0.0

    def emit(self, event):
        if isinstance(event, Stage):
            now_s = time.perf_counter()
            self.seconds[self._stage] += now_s - self._since_s
            self._stage, self._since_s = event.name.split()[0], now_s


def _gravity_feedforward(task):
    """The stock controller, asked for more by as much as the twin's weight makes each joint sag."""
    joints, mechanism = task.own_joints, task.bench.mechanism
    stiffness_nm_rad = [j.actuator.stall_nm(j.supply_v) * j.actuator.gain_ratio * j.loop_gains[0] for j in joints]

    def act(_observation):
        sag_rad = task.own(mechanism.holding_nm(task.whole_pose(task.goal_rad))) / stiffness_nm_rad
        return task.action_for(task.goal_rad + sag_rad)

    return act


def _transferred(task_name, volts, seed) -> Run:
    model, payload_kg = CASES[volts]
    bench = calibrated_so101(seed, model, volts)
    bus, stopwatch = true_arm(bench, seed, payload_kg), _Stopwatch()
    with tempfile.TemporaryDirectory() as out:
        request = TransferRequest(task_name, bench, seed=seed, out=Path(out))
        result = transfer(request, BackendFactory("mock", stopwatch, bus))
    task = result.policy.task_for(result.bench)
    tuned = result.evaluations["fast"].tuned.gains
    tuned_bench = with_gains(result.bench, [each.gains._replace(**tuned.get(each.name, {})) for each in bench.joints])
    episodes = JUDGED_EPISODES[task_name]
    stock_episodes = episodes if task.judged_against_stock else RIVAL_EPISODES
    misses = {
        "policy": true_episodes(bus, task, result.policy, episodes, seed).misses,
        "stock": true_episodes(bus, stock_task(task), None, stock_episodes, seed).misses,
        "tuned": true_episodes(bus, stock_task(task), None, RIVAL_EPISODES, seed, bench=tuned_bench).misses,
        "feedforward": true_episodes(bus, task, _gravity_feedforward(task), RIVAL_EPISODES, seed).misses,
    }
    success_rate = float(task.succeeded(misses["policy"], misses["stock"]).mean())
    reach_mm = 1000 * bench.mechanism.reach_m
    errors = {
        name: float(reach_mm * np.median(each) if task_name == "arm" else np.degrees(each.mean()))
        for name, each in misses.items()
    }
    solved = result.solved and success_rate >= SOLVED.success_rate
    run = Run(solved, errors, result.servo_seconds, stopwatch.seconds["train"])
    ending = f"{result.stopped} in {result.rounds} round(s), then {success_rate:.0%}"
    print(f"{task_name} at {volts} V, seed {seed}: {ending}. {run}", file=sys.stderr, flush=True)
    return run


def _rows(task_name, volts, runs) -> list[Row]:
    errors = {name: median(run.errors[name] for run in runs) for name in runs[0].errors}
    solved, share = sum(run.solved for run in runs), median(run.errors["policy"] / run.errors["stock"] for run in runs)
    what, unit = ("the tip's median error", " mm") if task_name == "arm" else ("the worst joint's mean error", "°")
    aim = ("at most 3 mm", errors["policy"] <= 3) if task_name == "arm" else ()
    title = f"`transfer {task_name}`, {volts} V, {1000 * CASES[volts][1]:.0f} g in the gripper"
    rows = [
        Row(title, f"{solved} of {len(runs)} solved", "9 of 10", solved >= 0.9 * len(runs)),
        Row(f"... {what}", f"{errors['policy']:.2f}{unit}", *aim),
        Row("... as a share of the stock controller's", f"{share:.2f}", "at most 0.25", share <= 0.25),
        *(Row(f"... with {words}", f"{errors[name]:.2f}{unit}") for name, words in RIVALS.items()),
    ]
    for what, field, most_s in (("under torque, computing included", "torque_s", 180), ("training", "training_s", 60)):
        seconds = [getattr(run, field) for run in runs]
        measured = f"median {median(seconds):.0f} s, at most {max(seconds):.0f} s"
        rows.append(Row(f"... {what}", measured, f"at most {most_s} s", median(seconds) <= most_s))
    return rows


def _measured(cases, seeds) -> list[Row]:
    return [row for case in cases for row in _rows(*case, in_parallel(partial(_transferred, *case), seeds))]


def measure() -> list[Row]:
    return _measured([(task_name, volts) for task_name in JUDGED_EPISODES for volts in CASES], SEEDS)


if __name__ == "__main__":
    print(markdown(_measured([(sys.argv[1], int(sys.argv[2]))], list(map(int, sys.argv[3:])))))

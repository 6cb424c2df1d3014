"""The whole `train` command by the wall clock, and what its policies keep in PyBullet and on the mock."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from benchmarks.peers.race import RACES, SO101_BENCH, race_task, race_title
from benchmarks.table import Row
from servo_rl import Policy, load_policy
from servo_rl.bench import Budget
from servo_rl.emulator import REALISTIC, EmulatedBus
from servo_rl.env.backends import BackendFactory
from servo_rl.env.evaluation import WORTH_TRYING, Evaluator
from servo_rl.learning.recipes import recipe

SEEDS, OTHER_LEARNERS_SEEDS = range(7100, 7105), range(7100, 7103)  # none of them was seen while anything was tuned
EVALUATION_SEED = 4242
BULLET_EPISODES, MOCK_EPISODES = 100, 20
LONGEST_S = 60
UNSPENDABLE = Budget(1e12, 10**12, 1e12, 1e12)  # one emulated servo runs every evaluation


class Run(NamedTuple):
    seconds: float
    solved: bool
    policy: Policy


def _trained(task, flags, seed) -> Run:
    with tempfile.TemporaryDirectory() as out:
        flags = [*flags, "--seed", str(seed), "--max-time", str(LONGEST_S), "--out", out, "--json"]
        started_s = time.perf_counter()
        done = subprocess.run([sys.executable, "-m", "servo_rl", "train", task.name, *flags], capture_output=True)
        seconds = time.perf_counter() - started_s
        assert done.stdout, done.stderr.decode()
        return Run(seconds, json.loads(done.stdout)["solved"], load_policy(out))


def _row(what, runs, elsewhere) -> Row:
    solved, times_s = sum(run.solved for run in runs), [run.seconds for run in runs]
    worst = {
        place: min(evaluator.evaluate(run.policy).success_rate for run in runs)
        for place, evaluator in elsewhere.items()
    }
    kept = ", ".join(f"{rate:.0%} {place}" for place, rate in worst.items())
    measured = f"{solved} of {len(runs)} solved; median {median(times_s):.1f} s, at most {max(times_s):.1f} s; {kept}"
    met = solved == len(runs) and min(worst.values()) >= WORTH_TRYING.success_rate
    print(what, measured, file=sys.stderr, flush=True)
    return Row(what, measured, f"all solved, and at least {WORTH_TRYING.success_rate:.0%} elsewhere", met)


def _rows(race) -> list[Row]:
    task, flags = race_task(race), ["--bench", str(SO101_BENCH)] if race == "so101" else []
    mock = BackendFactory("mock", mock_bus=EmulatedBus.from_bench(task.bench, imperfections=REALISTIC))
    elsewhere = {
        "in PyBullet": Evaluator(
            task, task.bench, BackendFactory("bullet"), BULLET_EPISODES, EVALUATION_SEED, randomise=True
        ),
        "on the mock": Evaluator(task, replace(task.bench, budget=UNSPENDABLE), mock, MOCK_EPISODES, EVALUATION_SEED),
    }
    rows = [_row(race_title(race), [_trained(task, flags, seed) for seed in SEEDS], elsewhere)]
    if race != "so101":
        other = "sac" if recipe(task).algo == "ppo" else "ppo"
        runs = [_trained(task, ["--algo", other], seed) for seed in OTHER_LEARNERS_SEEDS]
        rows.append(_row(f"... with `--algo {other}`", runs, elsewhere))
    return rows


def measure() -> list[Row]:
    """The rotary pendulum has a topic of its own."""
    return [row for race in RACES if race != "furuta" for row in _rows(race)]

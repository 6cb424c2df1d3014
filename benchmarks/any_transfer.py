"""`transfer` on ordinary benches drawn at random, whose true load it is not told. The tasks take turns."""

import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.processes import in_parallel
from benchmarks.table import Row
from servo_rl.env.backends import BackendFactory
from servo_rl.errors import ServoRLError
from servo_rl.tasks import TASKS
from servo_rl.workflows.transfer import TransferRequest, transfer
from tests.random_benches import draw_case, true_bus

SEEDS = range(200_000, 200_100)  # none of them was seen while anything was tuned
TASK_NAMES = ("reach", "settle", "track")
LEAST_SOLVED = 95


class Run(NamedTuple):
    task: str
    solved: bool
    torque_s: float


def _transferred(seed) -> Run:
    """In the task's default control mode."""
    task = TASK_NAMES[seed % len(TASK_NAMES)]
    case = draw_case(seed, ordinary=True, controls=TASKS[task].controls[:1])
    bus = true_bus(case, seed)
    with tempfile.TemporaryDirectory() as out:
        try:
            result = transfer(
                TransferRequest(task, case.bench, seed=seed, out=Path(out)), BackendFactory("mock", mock_bus=bus)
            )
            solved, ending = result.solved, result.advice or "solved"
        except ServoRLError as error:
            solved, ending = False, str(error)
    print(f"{seed} {task} on {case}. {ending}", file=sys.stderr, flush=True)
    return Run(task, solved, float(bus.stats.torque_s.max()))


def measure() -> list[Row]:
    runs = in_parallel(_transferred, SEEDS)
    solved = sum(run.solved for run in runs)
    rows = [Row("Benches solved", f"{solved} of {len(runs)}", f"at least {LEAST_SOLVED}", solved >= LEAST_SOLVED)]
    for task in TASK_NAMES:
        own = [run for run in runs if run.task == task]
        torque_s = median(run.torque_s for run in own)
        measured = f"{sum(run.solved for run in own)} of {len(own)}, median {torque_s:.0f} s under torque"
        rows.append(Row(f"... `{task}`", measured))
    return rows

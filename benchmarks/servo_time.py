"""How little of a servo's time it takes to learn on it, on mocks whose true parameters the learner is not told.

No run has a cap of its own: each stops by itself, and its policy is then judged on new goals by the true angle.
"""

import sys
from functools import partial
from statistics import median, median_high

import numpy as np

from benchmarks.processes import in_parallel
from benchmarks.table import Row
from servo_rl.env.evaluation import SOLVED
from servo_rl.errors import ServoRLError
from servo_rl.tasks import Reach, Settle
from tests.learning.servo_runs import BENCH, Run, learn, true_success_rate
from tests.random_benches import draw_case, true_bus

# None of these was seen while anything was tuned.
# None of these was seen while anything was tuned.
SEEDS, FEW_SEEDS, BENCH_SEEDS = range(7300, 7320), range(7300, 7305), range(730_000, 730_016)
FIXED_GOAL_DEG = 45.0  # far enough out that the load makes the stock controller miss
MOST_MOVES, MOST_SETTLE_S = 25, 180
NEARLY_SOLVED = 0.9


def _learned(task, algo, seed, **options) -> Run:
    run = learn(task, algo, seed, None, **options)
    print(task.name, algo or "", seed, run, file=sys.stderr, flush=True)
    return run


def _truly_solved(run: Run) -> bool:
    return run.claims_solved and run.success_rate >= SOLVED.success_rate


def _medians(runs: list[Run]) -> tuple[float, float]:
    """Steps and seconds. A run that was not truly solved counts as endless."""
    costs = [(run.steps, run.servo_s) if _truly_solved(run) else (np.inf, np.inf) for run in runs]
    return median_high(steps for steps, _ in costs), median_high(seconds for _, seconds in costs)


def _text(runs: list[Run], unit: str = "moves") -> str:
    (steps, seconds), solved = _medians(runs), sum(map(_truly_solved, runs))
    cost = f"median {steps} {unit} and {seconds:.0f} s, " if steps < np.inf else ""
    most, lowest = max(run.steps for run in runs), min(run.success_rate for run in runs)
    return f"{cost}at most {most} {unit}; {solved} of {len(runs)} truly solved, the worst at {lowest:.0%}"


def _on_random_bench(seed) -> Run | None:
    case = draw_case(seed, ordinary=True, controls=Reach.controls)
    try:
        return _learned(Reach(case.bench), None, seed, servo=partial(true_bus, case))
    except ServoRLError as error:
        print(seed, case, error, file=sys.stderr, flush=True)
        return None


def _random_bench_rows() -> list[Row]:
    runs = [run for run in in_parallel(_on_random_bench, BENCH_SEEDS) if run]
    claimed = [run for run in runs if run.claims_solved]
    others = [run.success_rate for run in runs if not run.claims_solved]
    honest = all(run.success_rate >= NEARLY_SOLVED for run in claimed)
    counts = f"{len(claimed)} called solved, {len(others)} not, {len(BENCH_SEEDS) - len(runs)} refused or stopped"
    rows = [
        Row(f"`reach` on {len(BENCH_SEEDS)} benches drawn at random", counts),
        Row("... those called solved", _text(claimed), f"none under {NEARLY_SOLVED:.0%}", honest),
    ]
    if others:
        rows.append(Row("... the others' success at the default cap", f"{min(others):.0%} to {max(others):.0%}"))
    return rows


def measure() -> list[Row]:
    stock = in_parallel(partial(true_success_rate, Reach(BENCH), None), SEEDS)
    reach = in_parallel(partial(_learned, Reach(BENCH), None), SEEDS)
    ppo = in_parallel(partial(_learned, Reach(BENCH), "ppo"), FEW_SEEDS)
    fixed = in_parallel(partial(_learned, Reach(BENCH), None, goal_deg=FIXED_GOAL_DEG), FEW_SEEDS)
    settle = in_parallel(partial(_learned, Settle(BENCH, "pwm"), None), FEW_SEEDS)
    stock_text = f"median {median(stock):.0%} success, best {max(stock):.0%}"
    return [
        Row("`reach`: the stock controller on these servos", stock_text, "below 70%", median(stock) < 0.7),
        Row("`train reach`", _text(reach), f"a median of {MOST_MOVES} moves", _medians(reach)[0] <= MOST_MOVES),
        Row("... with `--algo ppo`", _text(ppo)),
        Row(f"... with `--goal {FIXED_GOAL_DEG:g}`", _text(fixed)),
        Row(
            "`train settle --control pwm`",
            _text(settle, "steps"),
            f"at most {MOST_SETTLE_S} s",
            _medians(settle)[1] <= MOST_SETTLE_S,
        ),
        *_random_bench_rows(),
    ]

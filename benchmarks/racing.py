"""Time to a solved policy: our default learner against SB3 with the zoo's recipe, and against tuned SBX.

Times are processor seconds on one core, from the first step, evaluation included.
"""

import importlib.util

from benchmarks.peers.race import (
    RACED_TASKS,
    SEEDS,
    builtin_task,
    finish_text,
    median_s,
    our_finish,
    peer_finish,
    ratio_text,
)
from benchmarks.peers.sbx import sbx_finish, tuned_path, tuned_settings
from benchmarks.peers.zoo import EVAL_STEPS, zoo_ppo
from benchmarks.table import Row

ZOO_CAP_S = 30.0


def _zoo_rows(task, ours) -> list[Row]:
    theirs = [peer_finish(zoo_ppo(task.name, seed), task, seed, EVAL_STEPS, ZOO_CAP_S) for seed in SEEDS]
    rate = sum(each.steps for each in theirs) / sum(each.seconds for each in theirs)
    met = median_s(theirs) >= 5 * median_s(ours)
    return [
        Row("... SB3 PPO, the zoo's Pendulum recipe, PyBullet", f"{finish_text(theirs)}, at {rate:,.0f} steps/s"),
        Row("... SB3's time over ours", ratio_text(theirs, ours), "at least 5× (goal 10×)", met),
    ]


def _sbx_rows(task, ours) -> list[Row]:
    if not importlib.util.find_spec("sbx"):
        return [Row("... SBX", "not measured: pip install sbx-rl", "at least 2×", False)]
    algos = [algo for algo in ("ppo", "sac") if tuned_path(task.name, algo).exists()]
    finishes = {algo: [sbx_finish(task, tuned_settings(task, algo), seed) for seed in SEEDS] for algo in algos}
    best = min(finishes.values(), key=median_s)
    return [
        *(
            Row(f"... SBX {algo.upper()}, tuned, on `fast`, compiling not counted", finish_text(each))
            for algo, each in finishes.items()
        ),
        Row(
            "... SBX's best time over ours", ratio_text(best, ours), "at least 2×", median_s(best) >= 2 * median_s(ours)
        ),
    ]


def measure() -> list[Row]:
    rows = []
    for task in map(builtin_task, RACED_TASKS):
        ours = [our_finish(task, seed) for seed in SEEDS]
        rows.append(Row(f"`{task.name}`: servo-rl", finish_text(ours), "under 10 s", median_s(ours) < 10))
        rows += _sbx_rows(task, ours) + _zoo_rows(task, ours)
    return rows

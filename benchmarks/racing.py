"""Time to a solved policy: each task's default learner against tuned SBX, and against stock SB3 with our settings.

Times are by the wall clock on one core, from the first step, evaluation included. Every learner uses our physics,
which is compiled once for an install. JAX compiles anew in every process, and that is left out.
"""

import importlib.util
import sys
from functools import partial
from statistics import median

from benchmarks.peers.race import (
    RACES,
    finish_text,
    finishes,
    median_s,
    mostly_solved,
    one_core,
    our_finish,
    peer_task,
    race_task,
    race_title,
    ratio_text,
)
from benchmarks.peers.sb3 import sb3_finish
from benchmarks.peers.sbx import Sbx, tuned_path, tuned_settings
from benchmarks.table import Row
from servo_rl.learning.recipes import recipe

SEEDS = range(7000, 7005)  # none of them was seen while anything was tuned
ALGOS = ("ppo", "sac")
OUR_CAP_S = 60.0
LEAST_CAP_S, CAP_OVER_OURS = 8.0, 4  # a peer gets the longer of these
LEAST_RATIO = 2


def _sbx_rows(race, task, ours, cap_s, warm_ups_s) -> list[Row]:
    target = f"at least {LEAST_RATIO}×"
    if not importlib.util.find_spec("sbx"):
        return [Row("... SBX", "not measured: pip install sbx-rl", target, False)]
    rows, runs = [], []
    for algo in ALGOS:
        tuned = tuned_path(race, algo).exists()
        sbx = Sbx(task, tuned_settings(race, task, algo) if tuned else recipe(task, algo))
        warm_ups_s.append(sbx.warm_up_s)
        runs.append(finishes(partial(sbx.finish, cap_s=cap_s), SEEDS))
        what, remedy = f"... SBX's {algo.upper()}", f"tuned: python -m benchmarks.peers.sbx {race} {algo}"
        text = finish_text(runs[-1])
        rows.append(Row(f"{what}, tuned", text) if tuned else Row(f"{what}, with our settings", text, remedy, False))
    best = min(runs, key=median_s)
    met = mostly_solved(ours) and median_s(best) >= LEAST_RATIO * median_s(ours)
    return [*rows, Row(f"... SBX's quicker time over ours on {race_title(race)}", ratio_text(best, ours), target, met)]


def _rows(race, warm_ups_s) -> list[Row]:
    task = race_task(race)
    settings = recipe(task)
    our_finish(task, settings, 0, OUR_CAP_S)  # numba loads its code
    ours = finishes(partial(our_finish, task, settings, cap_s=OUR_CAP_S), SEEDS)
    cap_s = max(LEAST_CAP_S, CAP_OVER_OURS * median_s(ours))
    stock = finishes(partial(sb3_finish, peer_task(race), recipe(task, "ppo"), cap_s=cap_s), SEEDS)
    rows = [
        Row(f"{race_title(race)}: our {settings.algo.upper()}", finish_text(ours)),
        Row("... stock SB3's PPO, with our settings", f"{finish_text(stock)}: {ratio_text(stock, ours)}"),
        *_sbx_rows(race, peer_task(race), ours, cap_s, warm_ups_s),
    ]
    print(*rows, sep="\n", file=sys.stderr, flush=True)
    return rows


def measure() -> list[Row]:
    warm_ups_s = []
    with one_core():
        rows = [row for race in RACES for row in _rows(race, warm_ups_s)]
    if warm_ups_s:
        rows.append(Row("SBX's warm-up for JAX's compiling, which is left out", f"median {median(warm_ups_s):.1f} s"))
    return rows

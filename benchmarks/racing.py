"""Time to a solved policy: our learners against SB3 with the zoo's recipe, and against tuned SBX.

Times are processor seconds on one core, from the first step, evaluation included. Every learner uses our
physics, which is compiled once for an install. JAX compiles anew in every run, so SBX is shown with and without that.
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
from benchmarks.peers.sbx import sbx_finish, tuned_settings
from benchmarks.peers.zoo import EVAL_STEPS, zoo_ppo
from benchmarks.table import Row

ALGOS = ("ppo", "sac")
ZOO_CAP_S = 30.0


def _zoo_rows(task, ours) -> list[Row]:
    theirs = [peer_finish(zoo_ppo(task.name, seed), task, seed, EVAL_STEPS, ZOO_CAP_S) for seed in SEEDS]
    rate = sum(each.steps for each in theirs) / sum(each.seconds for each in theirs)
    met = median_s(theirs) >= 5 * median_s(ours)
    return [
        Row("... SB3 PPO, the zoo's Pendulum recipe, PyBullet", f"{finish_text(theirs)}, at {rate:,.0f} steps/s"),
        Row("... SB3's time over our PPO's", ratio_text(theirs, ours), "at least 5× (goal 10×)", met),
    ]


def _sbx_rows(task, ours) -> list[Row]:
    if not importlib.util.find_spec("sbx"):
        return [Row("... SBX", "not measured: pip install sbx-rl", "at least 2×", False)]
    rows, whole, compiled = [], [], []
    for algo in ALGOS:
        compiled.append([sbx_finish(task, tuned_settings(task, algo), seed) for seed in SEEDS])
        whole.append([each._replace(seconds=each.seconds + each.warm_up_s) for each in compiled[-1]])
        measured = f"{finish_text(whole[-1])}; {median_s(compiled[-1]):.2f} s after compiling"
        rows.append(Row(f"... SBX {algo.upper()}, tuned, on our `fast` simulator", measured))
    for what, finishes in (("from the first step", whole), ("leaving out JAX's compiling", compiled)):
        best = min(finishes, key=median_s)
        met = median_s(best) >= 2 * median_s(ours)
        rows.append(Row(f"... SBX's quicker learner over ours, {what}", ratio_text(best, ours), "at least 2×", met))
    return rows


def measure() -> list[Row]:
    rows = []
    for task in map(builtin_task, RACED_TASKS):
        ours = {algo: [our_finish(task, algo, seed) for seed in SEEDS] for algo in ALGOS}
        for algo, each in ours.items():
            rows.append(Row(f"`{task.name}`: our {algo.upper()}", finish_text(each), "under 10 s", median_s(each) < 10))
        rows += _sbx_rows(task, min(ours.values(), key=median_s)) + _zoo_rows(task, ours["ppo"])
    return rows

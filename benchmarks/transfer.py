"""`transfer` on mocks whose true parameters it is not told, judged afterwards by the shaft's true angle."""

from functools import partial
from statistics import median

from benchmarks.processes import in_parallel
from benchmarks.table import Row
from servo_rl.env.evaluation import SOLVED
from servo_rl.tasks import TASKS
from tests.workflows.transfer_runs import Run, cogging_and_drift, transfer

SEEDS = range(200, 210)


def _solved_row(what: str, runs: list[Run]) -> Row:
    solved = sum(run.claims_solved and run.success_rate >= SOLVED.success_rate for run in runs)
    measured = f"{solved} of {len(runs)} solved, median {median(run.torque_s for run in runs):.0f} s under torque"
    return Row(what, measured, "the median seed solved", solved > len(runs) / 2)


def _runs(task: str, **truth) -> list[Run]:
    return in_parallel(partial(transfer, task, **truth), SEEDS)


def measure() -> list[Row]:
    heavy = _runs("track", load_factor=1.5)
    rows = [_solved_row("`track`, true load 1.5 times the declared one", heavy)]
    for what, field, unit, target, meets in (
        ("stock error over policy error", "gain", "×", "at least 5× (goal 8×)", lambda value: value >= 5),
        ("time under torque", "torque_s", " s", "at most 60 s", lambda value: value <= 60),
        ("time in all", "total_s", " s", "at most 180 s", lambda value: value <= 180),
        ("shaft travel over target travel", "travel_ratio", "×", "at most 1.15×", lambda value: value <= 1.15),
    ):
        values = [getattr(run, field) for run in heavy]
        measured = f"median {median(values):.3g}{unit}, from {min(values):.3g} to {max(values):.3g}"
        rows.append(Row(f"... {what}", measured, target, meets(median(values))))
    rough = _runs("track", extra_torque_nm=cogging_and_drift)
    rows.append(_solved_row("`track` with cogging and drifting friction", rough))
    rows.append(Row("... stock error over policy error", f"median {median(run.gain for run in rough):.3g}×"))
    others = [name for name in TASKS if name not in ("track", "furuta")]  # the latter has a topic of its own
    return rows + [_solved_row(f"`{name}`", _runs(name)) for name in others]

"""An arm that no code names, the OpenMANIPULATOR-X: `arm` from its MJCF and a bench file, checked in both engines.

It needs the description, in $SERVO_RL_TEST_DATA/robots. `python -m benchmarks.other_arm SEED...` tries some seeds.
"""

import os
import sys
import tempfile
from pathlib import Path
from statistics import median

import servo_rl
from benchmarks.table import Row, markdown
from servo_rl.backend import ENGINES
from servo_rl.env.evaluation import WORTH_TRYING

SEEDS = range(300, 305)
SERVOS = "".join(f'[[servo]]\nname = "Joint{each}"\nid = {10 + each}\nmodel = "XM430-W350"\n' for each in range(1, 5))


def measure(seeds=SEEDS) -> list[Row]:
    if "SERVO_RL_TEST_DATA" not in os.environ:
        return [Row("The OpenMANIPULATOR-X", "skipped: SERVO_RL_TEST_DATA is not set")]
    description = Path(os.environ["SERVO_RL_TEST_DATA"], "robots/open_manipulator_x/open_manipulator_x.xml")
    with tempfile.TemporaryDirectory() as folder:
        bench = Path(folder, "bench.toml")
        bench.write_text(f"urdf = '{description}'\n[workspace]\ntable_m = 0.0\n{SERVOS}")
        runs = [servo_rl.train("arm", bench, seed=seed, out=Path(folder, str(seed)), progress=False) for seed in seeds]
    solved = sum(run.solved for run in runs)
    measured = f"{solved} of {len(runs)} seeds, median {median(run.seconds for run in runs):.0f} s"
    rows = [Row("`arm` solved on `fast`", measured, "every seed", solved == len(runs))]
    for engine in ENGINES:
        results = [servo_rl.evaluate(run.policy, backend=engine, randomise=True, progress=False) for run in runs]
        least = min(each.policy.success_rate for each in results)
        policy_mm, stock_mm = (
            median(getattr(each, who).tip_error_mm for each in results) for who in ("policy", "stock")
        )
        measured = (
            f"at least {least:.0%}; the tip {policy_mm:.1f} mm off, and {stock_mm:.1f} mm with the stock controller"
        )
        rows.append(Row(f"... success in `{engine}`", measured, "at least 90%", least >= WORTH_TRYING.success_rate))
    return rows


if __name__ == "__main__":
    print(markdown(measure(list(map(int, sys.argv[1:])))))

"""The twin of a whole arm: on recordings of a real SO-101, and from `identify` on emulated ones.

The recordings are in $SERVO_RL_TEST_DATA/real_logs/so101.
"""

import os
import time
from pathlib import Path

import numpy as np

from benchmarks.table import Row
from servo_rl.env.backends import BackendFactory
from servo_rl.workflows.identify import identify
from tests.arms import so101
from tests.sysid.held_out import so101_test_mae_deg
from tests.sysid.rigs import true_arm

SEEDS = 3
IDENTIFIED_ARMS = 10
PAYLOAD_KG = 0.1


def measure() -> list[Row]:
    if "SERVO_RL_TEST_DATA" not in os.environ:
        return [Row("A real SO-101", "skipped: SERVO_RL_TEST_DATA is not set"), *_identify_rows()]
    return [*_real_rows(Path(os.environ["SERVO_RL_TEST_DATA"], "real_logs/so101")), *_identify_rows()]


def _real_rows(folder: Path) -> list[Row]:
    def errors_deg(*names: str, unseen: bool = False) -> np.ndarray:
        return np.array([so101_test_mae_deg(folder, names, seed, unseen_prior=unseen) for seed in range(SEEDS)])

    def row(what: str, found_deg: np.ndarray, most_deg: float) -> Row:
        measured = f"{found_deg.min():.3f}° to {found_deg.max():.3f}°"
        return Row(f"{what}, {SEEDS} seeds", measured, f"at most {most_deg}°", found_deg.max() <= most_deg)

    alone_deg = errors_deg("fit/fast_transitions.csv.gz", unseen=True)  # first, so that nothing is left to compile
    began_s = time.process_time()
    usual_deg = errors_deg("fit")
    each_s = (time.process_time() - began_s) / SEEDS
    return [
        row("A real SO-101 fitted on `fit/`: error on `test/`", usual_deg, 0.14),
        row("The same from BAM's defaults, which have not seen this arm", errors_deg("fit", unseen=True), 0.14),
        row("Fitted on `fast_transitions` alone, from BAM's defaults", alone_deg, 0.21),
        row("Change from adding `blocked/`", np.abs(errors_deg("fit", "blocked") - usual_deg), 0.02),
        Row("Reading, fitting and replaying those 12 minutes", f"{each_s:.0f} s", "under 60 s", each_s < 60),
    ]


def _identify_rows() -> list[Row]:
    bench, found, spent_s = so101(), [], []
    for seed in range(IDENTIFIED_ARMS):
        servo, began_s = BackendFactory("mock", mock_bus=true_arm(bench, seed, PAYLOAD_KG)), time.process_time()
        found.append(identify(bench, servo, servo.event_bus, emulated=True, seed=seed))
        spent_s.append(time.process_time() - began_s)
    grams, torque_s = [1000 * each.payload_kg for each in found], max(each.servo_seconds for each in found)
    return [
        Row(
            f"`identify` on {IDENTIFIED_ARMS} emulated SO-101s: an undeclared {1000 * PAYLOAD_KG:.0f} g is found as",
            f"{min(grams):.0f} to {max(grams):.0f} g",
        ),
        Row("Their error on unseen motion, at worst", f"{max(each.held_out_mae_deg for each in found):.2f}°"),
        Row("Time under torque, at most", f"{torque_s:.0f} s", "under 60 s", torque_s < 60),
        Row("Time to emulate and fit, median", f"{np.median(spent_s):.1f} s"),
    ]

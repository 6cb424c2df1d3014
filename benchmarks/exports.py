"""Exported twins on real logs that their fit never saw, in plain MuJoCo and in BAM's own simulator."""

import os
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import servo_rl
from benchmarks.table import Row
from tests.sysid.exported import bam_logs, bam_mae_deg, mujoco_mae_deg

BAM_REFIT_DEG = 2.40


def measure() -> list[Row]:
    if "SERVO_RL_TEST_DATA" not in os.environ:
        return [Row("Exported twins", "skipped: SERVO_RL_TEST_DATA is not set")]
    data = Path(os.environ["SERVO_RL_TEST_DATA"])
    with tempfile.TemporaryDirectory() as folder:
        return [*_mjcf_rows(data, Path(folder)), *_bam_rows(data / "real_logs/xl330_bam", Path(folder))]


def _mjcf_rows(data: Path, folder: Path) -> list[Row]:
    arm = data / "real_logs/so101"
    bench, logs = arm / "bench.toml", sorted(arm.glob("test/*"))
    twin = servo_rl.fit(arm / "fit", bench=bench, out=folder / "arm.twin.json", progress=False).twin
    started_s = time.process_time()
    export = servo_rl.export(twin, bench, to="mjcf", out=folder / "arm.xml", progress=False)
    seconds = time.process_time() - started_s
    ours_deg, makers_deg = (
        mujoco_mae_deg(each, logs) for each in (export.out, data / "robots/so101/so101_new_calib.xml")
    )
    return [
        Row(
            "The SO-101's twin as MJCF, in plain MuJoCo on `test/`", f"{ours_deg:.3f}°", "at most 0.3°", ours_deg <= 0.3
        ),
        Row("... the maker's MJCF", f"{makers_deg:.3f}°"),
        Row("... the error that the export reports, and its time", f"{export.mae_deg:.3f}°, {seconds:.0f} s"),
    ]


def _bam_rows(logs: Path, folder: Path) -> list[Row]:
    if not find_spec("bam"):
        return [Row("BAM's simulator", "skipped: it is not installed")]
    twin = servo_rl.fit(bam_logs(logs, held_out=False), out=folder / "xl330.twin.json", progress=False).twin
    export = servo_rl.export(twin, to="bam", out=folder / "xl330.json", progress=False)
    error_deg, most_deg = bam_mae_deg(export.out, bam_logs(logs, held_out=True)), 1.1 * BAM_REFIT_DEG
    what = f"`xl330_bam`'s twin in BAM's simulator, P gain 400 held out. BAM's own refit has {BAM_REFIT_DEG:.2f}°"
    return [
        Row(what, f"{error_deg:.2f}°", f"at most {most_deg:.2f}°", error_deg <= most_deg),
        Row("... the error that the export reports", f"{export.mae_deg:.2f}°"),
    ]

"""`calibrate --touch` on simulated sweeps of an SO-101 whose zeros are 10° off. The hand presses and lifts."""

from contextlib import suppress

import numpy as np

from benchmarks.table import Row
from servo_rl.bench.touch import fit_touch
from servo_rl.errors import SetupError
from servo_rl.mechanism.clearance import lowest_m
from tests.emulated_arm import so101
from tests.table_sweeps import as_read, sweep, tip_height_m

SWEEPS = 100
ALLOWED_DEG = 1.5


def _errors_deg(seconds: tuple[int, int], tilt_deg: tuple[int, int], reach_deg: tuple[int, int]) -> list[float]:
    """The worst zero's, for each sweep that is accepted. The arguments bound its length and its two spans."""
    errors_deg = []
    for seed in range(SWEEPS):
        rng = np.random.default_rng(seed)
        zero_errors_rad = np.radians(rng.choice([-10, 10], 6) * [1, 1, 1, 1, 1, 0.3])
        tilt, reach = rng.uniform(*tilt_deg), rng.uniform(*reach_deg)
        poses_rad = sweep(
            rng,
            seconds=int(rng.integers(*seconds)),
            lift_deg=(20 - reach / 2, 20 + reach / 2),
            tilt_deg=(0, tilt),
            table_m=rng.uniform(-0.05, 0.02),
            lifted=rng.uniform(0, 0.3),
            pressed_m=rng.uniform(0, 0.002),
            height_m=(lowest_m, tip_height_m)[seed % 2],
        )
        with suppress(SetupError):
            touch = fit_touch(so101().mechanism, as_read(rng, poses_rad, zero_errors_rad))
            errors_deg.append(float(np.degrees(np.abs(touch.errors_rad - zero_errors_rad)[1:4].max())))
    return errors_deg


def _poor_row(name: str, errors_deg: list[float]) -> Row:
    wrong = sum(each > ALLOWED_DEG for each in errors_deg)
    measured = f"{len(errors_deg)} of {SWEEPS}, {wrong}"
    return Row(f"{name} sweeps: accepted, and of those over 1.5° off", measured, "none off", not wrong)


def measure() -> list[Row]:
    good = _errors_deg((45, 75), (55, 75), (70, 100))
    return [
        Row("Swept as told: accepted", f"{len(good)} of {SWEEPS}"),
        Row(
            "Their worst zero: median, most",
            f"{np.median(good):.2f}°, {max(good):.2f}°",
            "1.5°",
            max(good) <= ALLOWED_DEG,
        ),
        _poor_row("Hasty", _errors_deg((15, 60), (20, 60), (35, 90))),
        _poor_row("Short and narrow", _errors_deg((10, 40), (0, 45), (10, 70))),
    ]

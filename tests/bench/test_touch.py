import numpy as np
import pytest

from servo_rl.bench.touch import fit_touch
from servo_rl.errors import SetupError
from servo_rl.mechanism.clearance import lowest_m
from tests.emulated_arm import so101
from tests.table_sweeps import as_read, sweep, tip_height_m

MECHANISM = so101().mechanism


@pytest.mark.parametrize("height_m", [lowest_m, tip_height_m])
@pytest.mark.parametrize("seed", range(4))
def test_the_zeros_come_out_whatever_touches_and_though_the_hand_presses_and_lifts(seed, height_m):
    rng = np.random.default_rng(seed)
    errors_rad, table_m = np.radians(rng.choice([-10, 10], 6) * [1, 1, 1, 1, 1, 0.3]), rng.uniform(-0.05, 0.02)
    poses_rad = as_read(rng, sweep(rng, 60, tilt_deg=(0, 70), table_m=table_m, height_m=height_m), errors_rad)
    poses_rad[rng.integers(len(poses_rad), size=5), rng.integers(6, size=5)] = -np.pi
    touch = fit_touch(MECHANISM, poses_rad)
    assert np.degrees(touch.errors_rad) == pytest.approx(np.degrees(errors_rad) * [0, 1, 1, 1, 0, 0], abs=1.5)
    assert touch.table_m == pytest.approx(table_m, abs=0.005)


@pytest.mark.parametrize(
    ("hand", "signs", "errors_deg", "words"),
    [
        ({"tilt_deg": (0, 5)}, 1, 0, "too narrow"),
        ({"lift_deg": (20, 24)}, 1, 0, "too narrow"),
        ({"tilt_deg": (0, 25), "pressed_m": 0, "lifted": 0}, 1, 0, "too narrow"),  # however neat
        ({"lifted": 1}, 1, 0, "one level surface"),
        ({}, 0, 0, "hardly moved"),
        ({}, [1, 1, 1, -1, 1, 1], 0, "'wrist_flex' turns the other way"),
        ({}, [1, -1, 1, 1, 1, 1], 0, "'shoulder_lift' turns the other way"),
        ({"seconds": 60, "tilt_deg": (0, 70)}, 1, [0, 0, 0, 30, 0, 0], "too much to trust"),
    ],
)
def test_a_sweep_that_cannot_be_trusted_is_refused(hand, signs, errors_deg, words):
    rng = np.random.default_rng(0)
    with pytest.raises(SetupError, match=words):
        fit_touch(MECHANISM, as_read(rng, sweep(rng, **hand) * signs, np.radians(errors_deg)))

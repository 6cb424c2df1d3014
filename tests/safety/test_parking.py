"""The path to an arm's rest pose, judged by MuJoCo's contacts."""

import numpy as np
import pytest

from servo_rl.safety.parking import parking_path
from tests.arm_attack import draw_poses
from tests.contacts import SO101_FILE, Judge, so101, zero_errors_rad


@pytest.mark.parametrize("touched", [True, False])
def test_the_path_is_clear_also_where_the_straight_way_is_not(reference_data, touched):
    bench, rng = so101(touched), np.random.default_rng(0)
    judge, rest_rad = Judge(reference_data / SO101_FILE, bench), bench.resting_rad
    starts_rad = draw_poses(bench, rng, 1000, lambda each_rad: bench.workspace.allows(each_rad * ~bench.held, 0.0))
    starts_rad *= ~bench.held
    blocked = judge.touches(np.linspace(starts_rad, rest_rad, 20)[:-3]).any(axis=0)
    assert blocked.sum() >= 5
    for start_rad in [*starts_rad[blocked][:10], *starts_rad[:10]]:
        clear_rad, landing_rad = parking_path(bench, start_rad, rest_rad, lambda: None)
        assert not judge.touches(clear_rad + zero_errors_rad(bench, rng, 1)).any()
        assert not judge.touches(landing_rad[:-10]).any()
        assert landing_rad[-1] == pytest.approx(rest_rad)

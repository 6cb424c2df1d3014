import re

import pytest

from servo_rl.bench.file import load_bench
from servo_rl.env.backends import BackendFactory
from servo_rl.errors import SetupError
from servo_rl.workflows.calibrate_sensors import calibrate_file
from tests.sensor_rigs import drawn_rig


def forget(path, scale):
    path.write_text(re.sub(r"zero = .*\nscale = .*", f"scale = {scale}", path.read_text()))


@pytest.mark.parametrize("slides", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_it_finds_the_zero_and_the_direction(tmp_path, slides, sign):
    bench, bus, _ = drawn_rig(tmp_path, seed=20, slides=slides)
    (true,) = bench.sensors
    forget(bench.path, sign * true.scale)
    calibrate_file(bench.path, None, None, BackendFactory("mock", mock_bus=bus))
    (found,) = load_bench(bench.path).sensors
    assert (found.zero, found.scale) == (pytest.approx(true.zero, abs=3), true.scale)


def test_a_scale_that_was_left_out_is_named_and_the_file_is_left(tmp_path):
    bench, bus, _ = drawn_rig(tmp_path, seed=20, slides=True)
    forget(bench.path, 1)
    before = bench.path.read_text()
    with pytest.raises(SetupError, match=r"scale seems to be about 0\.001"):
        calibrate_file(bench.path, None, None, BackendFactory("mock", mock_bus=bus))
    assert bench.path.read_text() == before

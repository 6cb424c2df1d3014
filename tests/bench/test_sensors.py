import json
import math
from dataclasses import replace

import numpy as np
import pytest

from servo_rl.bench.file import load_bench
from servo_rl.bench.snapshot import from_snapshot, to_snapshot
from servo_rl.bench.twin import Member, RigTwin, SensorTwin, Twin, save_twin
from servo_rl.errors import SetupError
from servo_rl.sysid.logs.read import read_recordings
from tests.sensor_rigs import beam_file, pendulum_file


def test_a_rolling_ball_resists_with_seven_fifths_of_its_mass(tmp_path):
    bench = load_bench(beam_file(tmp_path, ball_kg=0.02))
    assert bench.full_mechanism.names == ("beam", "ball")
    assert bench.full_mechanism.mass_matrix(np.zeros(2))[1, 1] == pytest.approx(0.028)
    assert bench.pose_ranges_rad[:, 1] == pytest.approx([-0.18, 0.18])
    assert bench.sensors[0].to_rad(250) == pytest.approx(0.05)


def test_a_sensors_twin_changes_the_pendulum_and_survives_its_file_and_a_snapshot(tmp_path):
    bench = load_bench(path := pendulum_file(tmp_path))
    joint, declared = bench.joints[0], bench.sensors[0].declared
    longer = declared._replace(length_m=0.12, inertia_kg_m2=2.4e-4, delay_s=0.017)
    servo = Twin(joint.model.name, (Member(joint.actuator, joint.load),), 0.3)
    save_twin(RigTwin({"arm": servo}, 0.3, {"pendulum": SensorTwin((longer,), 0.01)}), tmp_path / "twin.json")
    path.write_text('twin = "twin.json"\n' + path.read_text())
    fitted = load_bench(path)
    copy = from_snapshot(json.loads(json.dumps(to_snapshot(fitted))))
    assert copy.sensors == fitted.sensors == (replace(bench.sensors[0], twin=SensorTwin((longer,), 0.01)),)
    assert copy.full_mechanism.mass_matrix(np.zeros(2))[1, 1] == pytest.approx(2.4e-4)
    assert copy.full_mechanism.holding_nm([0, math.pi / 2])[1] == pytest.approx(0.012 * 9.80665 * 0.12)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('joint = "pendulum"', 'joint = "pendulun"', "no hinge or slide 'pendulun'.*pendulum"),
        ('joint = "pendulum"', 'joint = "arm"', "both a servo and a sensor"),
        ("zero = 1000", "column = 0", "first number of a line is column 1"),
        ("scale = 0.087890625", "scale = 0", "scale = 0"),
        ('urdf = "rig.xml"', "", "refers to a description"),
    ],
)
def test_a_wrong_sensor_is_refused(tmp_path, old, new, message):
    path = pendulum_file(tmp_path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(SetupError, match=message):
        load_bench(path)


def test_a_csv_log_has_one_decimal_mark_in_the_sensors_column_too(tmp_path):
    bench, path = load_bench(beam_file(tmp_path)), tmp_path / "log.csv"
    rows = (f"{40 * row};{row};{row};{row},5" for row in range(20))
    path.write_text("\n".join(["time_ms;beam.goal_deg;beam.angle_deg;ball.position_mm", *rows]))
    (recording,) = read_recordings([path], bench).values()
    assert recording["beam"].readings("ball")[1][:2] == pytest.approx([0.0005, 0.0015])

import math
from dataclasses import replace

import pytest

import servo_rl
from servo_rl.bench.builtin import builtin_bench
from servo_rl.bench.file import load_bench
from servo_rl.bench.twin import load_any_twin
from servo_rl.env.backends import BackendFactory
from servo_rl.errors import SetupError
from servo_rl.mechanism.passive import size_of
from servo_rl.workflows.identify import identify, identify_and_store, stale_twins
from tests.sensor_rigs import drawn_rig
from tests.workflows.furuta_runs import true_rig


@pytest.fixture(scope="module", params=[False, True], ids=["pendulum", "ball"])
def identified(request, tmp_path_factory):
    bench, bus, truth = drawn_rig(tmp_path_factory.mktemp("rig"), seed=1, slides=request.param)
    servo = BackendFactory("mock", mock_bus=bus)
    return identify_and_store(bench, servo), truth, servo


def test_identify_finds_the_passive_joint_and_its_sensor_and_the_bench_file_keeps_them(identified):
    result, truth, _ = identified
    (sensor,) = load_bench(result.bench.path).sensors
    found = sensor.known
    assert size_of(found, truth, sensor.slides) == pytest.approx(1, abs=0.02)
    speed = 0.15 if sensor.slides else 2.0  # a usual one: dry and viscous friction trade off against each other
    found_loss, true_loss = (
        (each.viscous_nm_s * speed + each.coulomb_nm) / each.inertia_kg_m2 for each in (found, truth)
    )
    assert found_loss == pytest.approx(true_loss, rel=0.2)
    assert found.delay_s == pytest.approx(truth.delay_s, abs=0.005)
    assert found.noise_rad == pytest.approx(truth.noise_rad, rel=0.3)
    assert found.rate_hz == pytest.approx(truth.rate_hz, rel=0.05)
    assert result.held_out_mae_deg < 0.2
    assert result.servo_seconds < 36


def test_replay_scores_the_sensor_on_saved_logs(identified):
    result, _, _ = identified
    (stored,), (sensor,) = result.stored.values(), result.bench.sensors
    figures = servo_rl.replay(stored.twin, stored.logs, bench=result.bench.path).summary()["sensors"][sensor.name]
    assert figures[f"mae_{sensor.unit}"] < (0.003 if sensor.slides else 1.0)


def test_fit_finds_them_again_in_a_csv_file(identified, tmp_path):
    result, truth, _ = identified
    (joint,), (sensor,), log = result.bench.joints, result.bench.sensors, result.found.logs[0]
    column, scale = ("position_mm", 1000) if sensor.slides else ("angle_deg", 180 / math.pi)
    positions = (log.others[:, 0] * scale) if sensor.slides else (log.others[:, 0] * scale + 180) % 360 - 180
    rows = zip(log.time_s, log.setpoint, log.angle_rad, positions, strict=True)
    lines = [f"time_s,{joint.name}.goal_rad,{joint.name}.angle_rad,{sensor.name}.{column}"]
    lines += [",".join(map(str, row)).replace("nan", "" if row[0] < 4 else "NaN") for row in rows]
    (tmp_path / "log.csv").write_text("\n".join(lines))
    fitted = servo_rl.fit(tmp_path / "log.csv", bench=result.bench.path, out=tmp_path / "twin.json", force=True)
    found = load_any_twin(fitted.out).sensors[sensor.name].members[0]
    assert size_of(found, truth, sensor.slides) == pytest.approx(1, abs=0.03)


def test_a_twin_is_stale_only_once_the_passive_link_has_changed(identified):
    result, truth, servo = identified
    assert not stale_twins(result.bench, servo, servo.event_bus, emulated=True)
    heavier = truth._replace(inertia_kg_m2=1.6 * truth.inertia_kg_m2)
    servo = replace(servo, mock_bus=type(servo.mock_bus).from_bench(result.bench, passives=[heavier]))
    assert result.bench.sensors[0].name in stale_twins(result.bench, servo, servo.event_bus, emulated=True)


@pytest.mark.parametrize(("factor", "message"), [(-1, "counts the other way"), (0.25, "scale")])
def test_a_wrong_scale_gives_no_twin(tmp_path, factor, message):
    bench, bus, _ = drawn_rig(tmp_path, seed=1, slides=False)
    wrong = replace(bench, sensors=(replace(bench.sensors[0], scale=factor * bench.sensors[0].scale),))
    servo = BackendFactory("mock", mock_bus=bus)
    with pytest.raises(SetupError, match=message):
        identify(wrong, servo, servo.event_bus, emulated=True)


def test_a_pendulum_that_swings_nearly_to_the_top_is_fitted():
    bench = builtin_bench("furuta")
    servo = BackendFactory("mock", mock_bus=true_rig(bench, 403))
    found = identify(bench, servo, servo.event_bus, emulated=True, control="pwm", seed=403)
    assert max(abs(log.readings("pendulum")[1]).max() for log in found.logs) > math.radians(120)
    assert found.bench.sensors[0].twin.mae_rad < math.radians(0.5)

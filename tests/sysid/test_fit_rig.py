"""`fit` and `replay` with a bench, on recordings of a simulated arm whose truth is known, and of a real one."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import servo_rl
from servo_rl.bench.file import load_bench
from servo_rl.bench.twin import load_any_twin
from servo_rl.errors import SetupError
from servo_rl.event_bus import EventBus, drain
from servo_rl.events import Progress
from servo_rl.mechanism.correction import Correction, corrected
from servo_rl.mechanism.loads import lumped_loads
from servo_rl.sim.fast import FastRigs
from servo_rl.sim.randomise import nominal
from servo_rl.sim.servos import armed_settings, make_servos
from servo_rl.sysid.rig.tour import Tour
from tests.arms import SO101_JOINTS, so101
from tests.sysid.held_out import so101_test_mae_deg
from tests.sysid.rigs import bench_file, write_csv

PAYLOAD_KG, PERIOD_S = 0.08, 0.02


def recorded(seed, seconds, obstacle_s=(0.0, 0.0)):
    """Times, goals and angles of an arm with a payload and more friction. An obstacle may hold up its elbow."""
    bench = so101()
    loaded = corrected(bench.mechanism, [Correction(payload_kg=PAYLOAD_KG * (link == 4)) for link in range(6)])
    joints = (replace(j, declared_load=load) for j, load in zip(bench.joints, lumped_loads(loaded), strict=True))
    actuators, loads = nominal(replace(bench, joints=tuple(joints)))
    actuators["coulomb_nm"] *= np.linspace(1.1, 1.5, 6)
    rigs = FastRigs(make_servos(armed_settings(bench, "position", np.zeros(6)), 1, 1 / PERIOD_S), loaded)
    rigs.place(np.zeros((1, 6)), np.ones(1, bool), actuators, loads)
    route, rows = Tour(bench, np.zeros(6), seed).onwards(seconds), []
    for time_s in np.arange(-0.5, route.seconds, PERIOD_S):
        rows.append((time_s, route.at(time_s), np.rint(rigs.angle_rad[0] / bench.rad_per_count) * bench.rad_per_count))
        rigs.push_nm[0, 2] = -1.5 * (obstacle_s[0] < time_s < obstacle_s[1])
        rigs.send(rows[-1][1][None], np.ones((1, 6)))
        rigs.advance(PERIOD_S)
    time_s, goals_rad, angles_rad = map(np.array, zip(*rows[25:], strict=True))
    return time_s, np.degrees(goals_rad), np.degrees(angles_rad)


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    folder, event_bus = tmp_path_factory.mktemp("arm"), EventBus()
    bench, seen, unseen, events = bench_file(folder), recorded(0, 20, (8, 12)), recorded(1, 8), event_bus.subscribe()
    logs = write_csv(folder / "seen.csv", *seen)
    result = servo_rl.fit(logs, bench=bench, out=folder / "arm.twin.json", progress=event_bus)
    return SimpleNamespace(**locals())


def test_it_finds_the_payload_though_an_obstacle_held_a_joint_back(arm):
    assert arm.result.payload_kg == pytest.approx(PAYLOAD_KG, abs=0.02)
    assert 4 < arm.result.obstructed_s < 8 and not arm.result.warnings
    replayed = servo_rl.replay(arm.result.out, write_csv(arm.folder / "unseen.csv", *arm.unseen), bench=arm.bench)
    assert replayed.mae_deg < 0.06 and list(replayed.summary()["joints"]) == list(SO101_JOINTS[:5])


def test_it_reports_its_progress(arm):
    shares = [event.fraction for event in drain(arm.events) if isinstance(event, Progress)]
    assert len(shares) > 10 and shares == sorted(shares) and shares[-1] == 1


def test_a_replay_uses_no_angle_but_the_first(arm, tmp_path):
    time_s, goals_deg, angles_deg = arm.unseen
    drifted_deg = angles_deg + 3 * time_s[:, None]
    paths = [
        write_csv(tmp_path / f"{at}.csv", time_s, goals_deg, each) for at, each in enumerate((angles_deg, drifted_deg))
    ]
    true, drifted = servo_rl.replay(arm.result.twin, paths, bench=arm.bench).replays.each
    assert all((a.simulated_rad == b.simulated_rad).all() for a, b in zip(true.traces, drifted.traces, strict=True))


def test_the_error_is_a_mean_over_joints_and_then_over_logs(arm, tmp_path):
    time_s, goals_deg, angles_deg = arm.unseen
    whole = write_csv(tmp_path / "whole.csv", *arm.unseen)
    off_deg = angles_deg[:100, :1] + np.minimum(np.arange(100), 10)[:, None] / 5
    pan = write_csv(tmp_path / "pan.csv", time_s[:100], goals_deg[:100, :1], off_deg, SO101_JOINTS[:1])
    summary = servo_rl.replay(arm.result.out, [whole, pan], bench=arm.bench).summary()
    assert summary["logs"][str(pan)] == pytest.approx(1.9, abs=0.2)
    assert summary["mae_deg"] == pytest.approx((summary["logs"][str(whole)] + summary["logs"][str(pan)]) / 2)


def test_the_twin_is_saved_whole_and_suits_only_its_own_bench(arm, tmp_path):
    assert load_any_twin(arm.result.out) == arm.result.twin
    path = bench_file(tmp_path, f"twin = '{arm.result.out}'")
    assert load_bench(path).rig_twin.servos == arm.result.twin.servos
    text = path.read_text()
    for old, new, named in (
        ('name = "gripper"', 'name = "jaw"\njoint = "gripper"', "is of the servos"),
        ('6\nmodel = "STS3215-12V"', '6\nmodel = "STS3215"', "fitted to a STS3215-12V, not a STS3215"),
        ("id = 6", 'id = 6\ntwin = "jaw.json"', "both for the whole rig and under"),
    ):
        path.write_text(text.replace(old, new))
        with pytest.raises(SetupError, match=named):
            load_bench(path)


@pytest.mark.parametrize(
    ("scale", "shift_deg", "flags", "named"),
    [
        (1.0, 0.0, {"kp": 32}, "P gain were well below 32"),
        (np.pi / 180, 0.0, {}, "hardly move"),
        (1.0, 180.0, {}, "counts from the bench's zero"),
        (1.0, 0.0, {"mass_kg": 0.1}, "--mass-kg is for the logs of one servo"),
    ],
)
def test_logs_that_are_not_as_the_bench_says_are_refused(arm, tmp_path, scale, shift_deg, flags, named):
    time_s, *columns_deg = arm.unseen
    log = write_csv(tmp_path / "log.csv", time_s, *(scale * each + shift_deg for each in columns_deg))
    with pytest.raises(SetupError, match=named):
        servo_rl.fit(log, bench=arm.bench, out=tmp_path / "twin.json", progress=False, **flags)
    assert not (tmp_path / "twin.json").exists()


def test_one_short_recording_of_a_real_arm_predicts_others(reference_data):
    folder = reference_data / "real_logs/so101"
    assert so101_test_mae_deg(folder, ["fit/fast_transitions.csv.gz"], unseen_prior=True) <= 0.21

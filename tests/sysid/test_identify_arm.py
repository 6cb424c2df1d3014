"""`identify` on an emulated SO-101 that holds a payload which its bench does not declare."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import servo_rl
from servo_rl.bench.file import load_bench
from servo_rl.bench.snapshot import from_snapshot, to_snapshot
from servo_rl.bench.twin import load_any_twin
from servo_rl.env.backends import BackendFactory
from servo_rl.errors import SafetyStop, SetupError
from servo_rl.mechanism.correction import Correction, corrected
from servo_rl.mechanism.loads import Loader
from servo_rl.sim.randomise import randomised, with_wide_members
from servo_rl.sysid.rig.tour import Tour
from servo_rl.workflows.identify import identify_and_store, stale_twins
from servo_rl.workflows.result import result_so_far
from servo_rl.workflows.run_folder import RunFolder
from servo_rl.workflows.twin_upkeep import TwinUpkeep
from tests.contacts import random_arm
from tests.sysid.rigs import bench_file, true_arm

PAYLOAD_KG = 0.1


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = bench_file(tmp_path_factory.mktemp("arm"))
    bench = load_bench(path)
    servo = BackendFactory("mock", mock_bus=true_arm(bench, 1, PAYLOAD_KG))
    with servo.keeping_torque():
        result = identify_and_store(bench, servo)
        torque_s = servo.mock_bus.stats.torque_s.max()
        servo.mock_bus.reset_stats()
        stale = stale_twins(result.bench, servo, servo.event_bus, emulated=True)
        table, checking_s = servo.mock_bus.table, servo.mock_bus.stats.torque_s.max()
    return SimpleNamespace(**locals())


def test_it_finds_the_payload_in_little_time(run):
    assert run.result.summary()["payload_kg"] == pytest.approx(PAYLOAD_KG, abs=0.025)
    assert run.result.held_out_mae_deg < 0.12 and "gripper" not in run.result.summary()["servos"]
    assert run.torque_s < 40


def test_the_arm_stays_armed_and_clear_for_the_next_stage(run):
    assert run.stale == {} and 0 < run.checking_s < 8
    assert run.table.touching_s == 0 and run.table.lowest_m > 0.02


def test_one_twin_is_entered_for_the_rig_and_moves_no_geometry(run):
    text, again = run.path.read_text(), load_bench(run.path)
    assert text.startswith("# my arm") and text.count("twin =") == 1 and text.index("twin =") < text.index("[[servo]]")
    poses_rad = run.bench.mechanism.sample_poses(*run.bench.ranges_rad)
    loaded = corrected(run.bench.mechanism, [Correction(payload_kg=PAYLOAD_KG * (link == 4)) for link in range(6)])
    for each in (again, from_snapshot(to_snapshot(again))):
        assert each.mechanism.holding_nm(poses_rad) == pytest.approx(run.result.bench.mechanism.holding_nm(poses_rad))
        assert each.mechanism.holding_nm(poses_rad) == pytest.approx(loaded.holding_nm(poses_rad), abs=0.15)
        assert each.mechanism.tip_m(poses_rad) == pytest.approx(run.bench.mechanism.tip_m(poses_rad))
    assert again.without_emulated_twins().mechanism.masses.mass_kg == pytest.approx(run.bench.mechanism.masses.mass_kg)


def test_its_logs_replay_from_their_folder(run):
    files = run.result.stored["elbow_flex"]
    replayed = servo_rl.replay(files.twin, files.logs, bench=run.path)
    assert len(replayed.paths) == 2 and replayed.mae_deg < 0.12
    with pytest.raises(SetupError, match="--bench"):
        servo_rl.replay(files.twin, files.logs)


def test_the_twin_is_stale_once_the_payload_is_gone(run):
    servo = BackendFactory("mock", mock_bus=true_arm(run.bench, 1, 0.0))
    assert "elbow_flex" in stale_twins(run.result.bench, servo, servo.event_bus, emulated=True)


def test_a_refit_learns_from_the_logs_so_far_and_needs_no_servo(run, tmp_path):
    other_kg, servo = 0.2, BackendFactory("mock")
    heavier = BackendFactory("mock", mock_bus=true_arm(run.bench, 1, other_kg))
    upkeep = TwinUpkeep(
        replace(run.result.bench, path=None), servo, "position", 0, RunFolder.create(tmp_path / "run", "arm")
    )
    stale_twins(run.result.bench, heavier, heavier.event_bus, emulated=True, keep_log=upkeep.keep_episode_log)
    upkeep.refit()
    upkeep.save_in_folder()
    assert load_any_twin(tmp_path / "run/rig.twin.json").payload_kg == pytest.approx(other_kg, abs=0.05)
    assert servo.mock_bus is None and "--bench" in upkeep.how_to_fit()


def test_training_draws_arms_that_could_exist(run):
    rng, bench = np.random.default_rng(0), run.result.bench
    actuators, loads = randomised(with_wide_members(bench, rng), 300, rng)
    masses, own = Loader(bench.mechanism).masses(loads, actuators["armature_kg_m2"]), bench.mechanism.masses
    ratios = masses.mass_kg.sum(axis=1) / own.mass_kg.sum()
    assert 0.6 < ratios.min() < 0.85 and 1.15 < ratios.max() < 1.5
    assert np.quantile(np.linalg.norm(masses.centre_m - own.centre_m, axis=2)[:, 1:3], 0.95) < 0.03


def test_a_stop_keeps_the_logs_and_says_how_to_fit_them(tmp_path):
    bench = load_bench(bench_file(tmp_path))
    servo = BackendFactory("mock", mock_bus=true_arm(bench, 0, 0.0))

    def stop_in_time(_angle_rad, _speed_rad_s, now_s):
        if now_s > 8:
            servo.event_bus.stopping.set()
        return np.zeros(6)

    servo.mock_bus.extra_torque_nm = stop_in_time
    with pytest.raises(SafetyStop) as caught:
        identify_and_store(bench, servo)
    (folder,) = tmp_path.glob("*.logs")
    assert len(list(folder.glob("*.json"))) == 6
    assert f"servo-rl fit {folder} --bench {bench.path}" in " ".join(result_so_far(caught.value).kept)


@pytest.mark.parametrize("seed", range(3))
def test_the_tour_of_any_arm_is_allowed_and_moves_every_joint(tmp_path, seed):
    bench = random_arm(tmp_path / "arm.xml", seed)
    poses_rad = bench.mechanism.sample_poses(*bench.ranges_rad)
    tour = Tour(bench, poses_rad[bench.workspace.allows(poses_rad)][0])
    tour.into_the_open()
    route = tour.onwards(20)
    goals_rad = np.array([route.at(time_s) for time_s in np.arange(0, route.seconds, 0.05)])
    assert bench.workspace.allows(goals_rad, spare_m=0.0).all()
    assert np.degrees(np.ptp(goals_rad, axis=0)).min() > 30 and route.seconds < 23

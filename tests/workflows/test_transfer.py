import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from servo_rl import SetupError, load_policy
from servo_rl.backend import BACKENDS
from servo_rl.bench.builtin import builtin_bench
from servo_rl.bench.file import load_bench, parse_bench
from servo_rl.bench.twin import Member, Twin
from servo_rl.emulator import EmulatedBus
from servo_rl.ui.results import transfer_summary
from servo_rl.workflows.emulate import Scales
from tests.commands import BENCH, emulator_process, invoke, outcome_of
from tests.truth import true_episodes
from tests.workflows.transfer_runs import cogging_and_drift, transfer

FAMILY_LOADS_KG = {"XL-320": 0.03, "AX-12A": 0.15, "MX-64": 0.15, "STS3215": 0.15}


def test_the_demo_solves_both_tasks_and_says_that_the_servo_is_emulated():
    result = invoke("demo")
    assert result.exit_code == 0
    assert result.stdout.count("Solved.") == 2
    assert "no hardware moved" in result.stdout
    assert "<html" in Path("runs/demo/report.html").read_text("utf-8")
    record = json.loads(Path("runs/demo/run.json").read_text())
    assert {"settings", "seed", "versions", "evaluations", "wear", "firmware"} <= record.keys()
    assert outcome_of("replay", "runs/demo/servo-1.twin.json", "runs/demo/reach")["mae_deg"] < 0.5


def test_track_transfers_to_a_load_half_as_heavy_again_as_declared():
    run = transfer("track", seed=0, load_factor=1.5, judged_episodes=10)
    assert run.claims_solved
    assert run.gain >= 5
    assert run.torque_s <= 60
    assert run.travel_ratio <= 1.15


def test_track_holds_on_a_servo_that_the_model_cannot_express():
    run = transfer("track", seed=1, extra_torque_nm=cogging_and_drift, judged_episodes=10)
    assert run.claims_solved
    assert run.success_rate == 1


@pytest.mark.parametrize("task", ["settle", "swingup", "arm"])
def test_the_other_tasks_transfer(task):
    run = transfer(task, seed=2, judged_episodes=10)
    assert run.claims_solved
    assert run.success_rate >= 0.9


@pytest.mark.parametrize("task", ["reach", "track"])
@pytest.mark.parametrize("model", FAMILY_LOADS_KG)
def test_every_family_transfers(model, task):
    load = {"mass_kg": FAMILY_LOADS_KG[model], "length_m": 0.1, "vertical": True}
    bench = parse_bench({"servo": [{"model": model, "range_deg": [-60, 60], "load": load}]})
    run = transfer(task, seed=3, bench=bench, judged_episodes=10)
    assert run.claims_solved
    assert run.success_rate >= 0.9


def test_a_stale_twin_is_replaced_before_anything_is_trained_on_it():
    bench = builtin_bench()
    (joint,) = bench.joints
    unloaded = Twin(joint.model.name, (Member(joint.actuator, joint.load._replace(gravity_nm=0.01)),), 0.1)
    run = transfer("reach", seed=4, bench=replace(bench, joints=(replace(joint, twin=unloaded),)), load_factor=7)
    assert run.rounds == 1
    assert run.claims_solved
    assert run.success_rate >= 0.9


@pytest.mark.skipif(not BACKENDS["bullet"].installed, reason="needs PyBullet")
def test_an_engine_that_repeats_fast_is_in_the_json_but_in_no_table():
    Path("bench.toml").write_text(BENCH)
    outcome = outcome_of("transfer", "reach", "--bench", "bench.toml", "--backend", "mock")
    assert outcome["confirmed_in"] == "bullet"
    assert outcome["evaluations"]["bullet"]["policy"]["success_rate"] >= 0.9
    assert "PyBullet" not in transfer_summary("reach", outcome)[0].columns[0].cells
    assert ">PyBullet<" not in Path(outcome["report"]).read_text("utf-8")


def test_a_policy_that_fails_in_simulation_never_reaches_the_servo(monkeypatch):
    monkeypatch.setitem(sys.modules, "pybullet", None)
    too_heavy = BENCH.replace("0.08", "0.2")
    Path("bench.toml").write_text(too_heavy)
    outcome = outcome_of("transfer", "reach", "--bench", "bench.toml", "--backend", "mock")
    assert (outcome["solved"], outcome["stopped"]) == (False, "failed in simulation")
    assert list(outcome["evaluations"]) == ["fast", "mujoco"]
    assert (outcome["skipped"], outcome["confirmed_in"]) == ([], "mujoco")
    assert outcome["servo_seconds"] < 20  # the excitation alone
    assert Path("bench.toml").read_text() == too_heavy


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("task", "episodes"), [("reach", 5), ("track", 3)])
def test_a_simulated_policy_drives_a_different_servo_in_another_process(task, episodes):
    policy = outcome_of("train", task)["policy"]
    with emulator_process("--bench", "bench.toml", "--motor-scale", 1.15, "--friction-scale", 1.15) as port:
        on_servo = ("--backend", "servo", "--bench", "bench.toml", "--port", port)
        assert outcome_of("eval", policy, *on_servo, "--episodes", episodes)["solved"]


def test_a_simulated_reach_policy_gets_to_the_far_goals_of_a_weaker_servo():
    bench = builtin_bench()
    weaker = Scales(motor=0.85, friction=0.85, load=1).true_actuator(bench.joints[0].actuator)
    policy = load_policy(outcome_of("train", "reach")["policy"])
    task = policy.task_for(bench)
    misses = true_episodes(EmulatedBus.from_bench(bench, [weaker]), task, policy, count=300, seed=0).misses
    assert task.succeeded(misses, None).mean() >= 0.97


def test_a_failure_after_the_servo_has_moved_does_not_claim_that_nothing_did(monkeypatch):
    def full_disk(log, path):
        raise SetupError(f"Cannot write {path}: No space left on device.")

    monkeypatch.setattr("servo_rl.workflows.run_folder.save_log", full_disk)
    outcome = outcome_of("transfer", "reach", "--bench", "bench.toml", "--backend", "mock", exit_code=3)
    assert "No space left" in outcome["message"]


def test_a_changed_load_gets_a_new_twin_in_the_bench_file_and_the_old_one_stays():
    Path("bench.toml").write_text(BENCH.replace("0.08", "0.0"))
    old_twin = Path(outcome_of("identify", "--bench", "bench.toml", "--backend", "mock")["twin"])
    old_bytes = old_twin.read_bytes()
    Path("bench.toml").write_text(Path("bench.toml").read_text().replace("mass_kg = 0.0", "mass_kg = 0.07"))
    assert outcome_of("transfer", "settle", "--bench", "bench.toml", "--backend", "mock")["solved"]
    assert load_bench("bench.toml").joints[0].twin.load.gravity_nm == pytest.approx(0.07 * 9.81 * 0.1, rel=0.25)
    assert old_twin.read_bytes() == old_bytes and old_twin.name not in Path("bench.toml").read_text()


def test_track_transfers_to_a_bare_servo_with_a_narrow_range():
    Path("bench.toml").write_text('[[servo]]\nmodel = "XL330-M288"\nrange_deg = [-10, 10]\n')
    assert outcome_of("transfer", "track", "--bench", "bench.toml", "--backend", "mock")["solved"]


def test_track_on_a_slow_rig_that_must_be_lowered_far_is_under_torque_for_at_most_a_minute():
    load = {"mass_kg": 0.04, "length_m": 0.1, "vertical": True, "hangs_at_deg": -100}
    servo = {"model": "XL330-M288", "range_deg": [-120, 120], "load": load}
    run = transfer(
        "track", 0, bench=parse_bench({"servo": [servo], "limits": {"max_speed_deg_s": 70}}), judged_episodes=2
    )
    assert run.claims_solved and run.torque_s <= 60

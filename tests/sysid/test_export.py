"""Twins in other simulators: plain MuJoCo on the MJCF, and BAM's own on the JSON."""

import json
from dataclasses import replace

import mujoco
import numpy as np
import pytest

import servo_rl
from servo_rl.bench.file import load_bench, parse_bench
from servo_rl.bench.twin import Member, Twin, save_twin
from servo_rl.recording import Log
from servo_rl.servos.parameters import GRAVITY_M_S2, Load
from servo_rl.sysid.replay import replay
from servo_rl.sysid.rig.replay import simulated_rad
from tests.commands import BENCH, invoke, outcome_of
from tests.contacts import random_arm

TIME_S = np.arange(0, 5, 0.02)
CART = """<mujoco><worldbody><body name="cart"><joint name="rail" type="slide" axis="1 0 0" range="-0.03 0.03"/>
<geom size="0.02" mass="0.2"/></body></worldbody></mujoco>"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_twins(bench):
    """Each differs from its model's defaults, so that an export of those would be found out."""

    def twin(joint):
        servo = joint.actuator._replace(gain_ratio=0.7, delay_s=0.02, coulomb_nm=1.5 * joint.actuator.coulomb_nm)
        return Twin(joint.model.name, (Member(servo, joint.load),), 0.1)

    return replace(bench, joints=tuple(replace(joint, twin=twin(joint)) for joint in bench.joints))


def log_of(joint, goal_rad, load=None, time_s=TIME_S):
    ones = np.ones(len(time_s))
    return Log(
        joint.model.name, "position", joint.gains, joint.supply_v, 0, load, time_s, goal_rad, goal_rad, ones, ones > 0
    )


def servo(model, mass_kg, **keys):
    load = {"mass_kg": mass_kg, "length_m": 0.1, "vertical": True}
    return {"name": "a <b> & c", "model": model, "range_deg": [-90, 90], "load": load} | keys


@pytest.mark.parametrize("kind", ["lever", "arm", "slide"])
def test_plain_mujoco_follows_the_twin(kind, tmp_path):
    if kind == "arm":
        bench = random_arm(tmp_path / "arm.xml", 1, table_m=False)
    elif kind == "slide":
        (tmp_path / "cart.xml").write_text(CART)
        rack = {"name": "rail", "model": "XM430-W350", "range_deg": [-90, 90]}
        bench = parse_bench({"urdf": "cart.xml", "servo": [rack]})
    else:
        bench = parse_bench({"servo": [servo("XL330-M288", 0.08, direction=-1)]})
    bench = with_twins(bench)
    result = servo_rl.export(bench, to="mjcf", out="twin.xml", progress=False)
    goals_rad = 0.25 * np.sin(np.outer(TIME_S, 1 + 0.2 * np.arange(len(bench.joints))))
    ours_rad = simulated_rad(
        bench, {j.name: log_of(j, goal) for j, goal in zip(bench.joints, goals_rad.T, strict=True)}
    )

    model = mujoco.MjModel.from_xml_path("twin.xml")
    data, theirs_rad = mujoco.MjData(model), []
    for goal_rad in goals_rad:
        mujoco.mj_forward(model, data)
        theirs_rad.append(data.actuator_length.copy())
        tip_m, data.ctrl = data.site("tip").xpos.copy(), goal_rad
        mujoco.mj_step(model, data, round(0.02 / model.opt.timestep))
    names = [joint.name for joint in bench.joints]
    assert [model.actuator(index).name for index in range(model.nu)] == names and model.njnt == len(names)
    assert tip_m == pytest.approx(bench.mechanism.tip_m(theirs_rad[-1]), abs=1e-5)
    error_deg, lag_deg = (np.degrees(np.abs(each - ours_rad).mean()) for each in (theirs_rad, goals_rad))
    assert error_deg < min(lag_deg / 4, 2 * result.mae_deg)


@pytest.mark.parametrize(
    ("model", "mass_kg", "actuator"),
    [
        ("XL330-M288", 0.15, "xl330"),
        ("MX-64", 1.0, "mx64"),
        ("STS3215", 0.5, "sts3215"),
        ("XM430-W350", 0.8, "sts3215"),
    ],
)
def test_bams_simulator_follows_the_twin(model, mass_kg, actuator):
    models, simulate = pytest.importorskip("bam.model"), pytest.importorskip("bam.simulate")
    bench = with_twins(parse_bench({"servo": [servo(model, mass_kg)]}))
    (joint,), time_s = bench.joints, np.arange(0, 4, 0.005)
    result = servo_rl.export(bench, to="bam", out="servo.json", progress=False)
    goal_rad, load = np.sin(1.5 * time_s), Load(mass_kg * 0.01, mass_kg * 0.1 * GRAVITY_M_S2)
    ours_rad = replay(joint.twin, [log_of(joint, goal_rad, load, time_s)]).traces[0].simulated_rad

    theirs = models.load_model("servo.json")
    entries = [{"position": 0.0, "goal_position": goal, "torque_enable": True} for goal in goal_rad]
    log = {"dt": 0.005, "mass": mass_kg, "arm_mass": 0, "length": 0.1, "kp": joint.gains.p, "vin": joint.supply_v}
    theirs_rad, *_ = simulate.Simulator(theirs).rollout_log(log | {"entries": entries}, simulate_control=True)
    document = json.loads(result.out.read_text())
    assert document["actuator"] == actuator and document.keys() >= theirs.get_parameters().keys()
    error_deg, lag_deg = (np.degrees(np.abs(each - ours_rad).mean()) for each in (theirs_rad, goal_rad))
    assert error_deg < min(lag_deg / 4, 2 * result.mae_deg)


def test_the_command_reports_its_error_and_refuses_what_does_not_fit(tmp_path):
    (tmp_path / "bench.toml").write_text(BENCH)
    save_twin(with_twins(servo_rl.load_bench("bench.toml")).joints[0].twin, tmp_path / "twin.json")
    outcome = outcome_of("export", "twin.json", "--bench", "bench.toml", "--to", "mjcf", "--out", "twin.xml")
    assert 0 < outcome["mae_deg"] == outcome["servos"]["elbow"] < 0.5
    for arguments, words in (
        (["twin.json", "--to", "mjcf", "--out", "other.xml"], "--bench"),
        (["twin.json", "--to", "bam", "--out", "twin.json"], "left alone"),
        (["twin.json", "--to", "bam", "--out", "b.json", "--bench", "bench.toml", "--servo", "elbo"], "'elbow'"),
        (["twin.json", "--to", "onnx", "--out", "p.onnx"], "policy"),
        (["bench.toml", "--to", "bam", "--out", "b.json"], "twin"),
    ):
        result = invoke("export", *arguments)
        assert result.exit_code == 2 and words in result.stderr, result.stderr


def test_any_of_a_benchs_own_twins_stands_for_them_all(tmp_path):
    servo = '[[servo]]\nname = "{0}"\nid = {1}\nmodel = "XL330-M288"\nrange_deg = [-60, 60]\ntwin = "{0}.json"\n'
    (tmp_path / "head.toml").write_text(servo.format("pan", 1) + "link_m = 0.03\n" + servo.format("tilt", 2))
    for joint in with_twins(load_bench("head.toml", twins=False)).joints:
        save_twin(replace(joint.twin, mae_deg=joint.id), tmp_path / f"{joint.name}.json")
    outcome = outcome_of("export", "tilt.json", "--bench", "head.toml", "--to", "mjcf", "--out", "head.xml")
    assert list(outcome["servos"]) == ["pan", "tilt"]

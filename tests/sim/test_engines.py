"""`fast` against MuJoCo and PyBullet, and all three against the textbook."""

import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

from servo_rl.backend import BACKENDS
from servo_rl.bench.builtin import builtin_bench
from servo_rl.bench.file import load_bench
from servo_rl.env.backends import open_backend
from servo_rl.errors import SetupError
from servo_rl.mechanism.loads import lumped_loads
from servo_rl.servos.parameters import Actuator, Load, as_records
from servo_rl.sim.actuator import OFF
from servo_rl.sim.randomise import nominal, randomised
from servo_rl.sim.servos import armed_settings, make_servos
from tests.env.test_contract import BULLET
from tests.trees import PAN_TILT, THREE_JOINTS, keyed_bench, mechanism_of, random_mjcf

each_engine = pytest.mark.parametrize("engine", ["mujoco", BULLET])
each_simulator = pytest.mark.parametrize("engine", ["fast", "mujoco", BULLET])

EXAMPLES = Path(__file__).parents[2] / "sim"
FRICTIONLESS = Actuator(kt_nm_a=0.3, resistance_ohm=3.0, armature_kg_m2=0.0005, viscous_nm_s=0.0, coulomb_nm=0.0)


def rigs_on(engine, bench, control, rigs=1, mechanism=None):
    servos = make_servos(armed_settings(bench, control, np.full(len(bench.joints), 3.0)), rigs, bench.rate_hz)
    return resolve_name(BACKENDS[engine].simulator)(servos, mechanism or bench.mechanism)


def bench_with(*loads):
    return keyed_bench(loads)


def rollout(simulator, parameters, steps=75):
    """Random commands, with some of the rigs placed again halfway."""
    rng, shape = np.random.default_rng(1), simulator.angle_rad.shape
    angles_rad = []
    for step in range(steps):
        if step in (0, steps // 2):
            which = np.arange(shape[0]) % (2 if step else 1) == 0
            pose = rng.uniform(-1, 1, shape) * np.where(simulator.mechanism.slides_m == 1, 0.02, 1)
            simulator.place(pose[which], which, *(each[which] for each in parameters))
        if step % 5 == 0:
            simulator.send(rng.uniform(-1, 1, parameters[0].shape), np.full(parameters[0].shape, 0.42))
        simulator.advance(0.04)
        angles_rad.append(simulator.angle_rad.copy())
    simulator.close()
    return np.degrees(angles_rad)


def gap_to_fast_deg(engine, bench, control, parameters, mechanism=None, steps=75):
    rigs = len(parameters[0])
    fast, other = (
        rollout(rigs_on(name, bench, control, rigs, mechanism), parameters, steps) for name in ("fast", engine)
    )
    assert np.ptp(fast) > 30
    return np.abs(other - fast).max()


WEIGHT = {"mass_kg": 0.04, "length_m": 0.1}
BENCHES = {
    **{name: builtin_bench(name) for name in ("lever", "pendulum", "arm")},
    "pan-tilt": keyed_bench(PAN_TILT, "XM430-W350"),
    "three joints": keyed_bench(THREE_JOINTS, "XM430-W350"),
    "bare": bench_with({}),
    "bare arm": bench_with({}, {}),
    "three on one axis": bench_with({}, {}, WEIGHT),
    "level": bench_with(WEIGHT),
    "level arm": bench_with(WEIGHT, WEIGHT | {"arm_mass_kg": 0.03}),
    "tilted rod": bench_with(WEIGHT | {"vertical": True, "hangs_at_deg": 70, "arm_mass_kg": 0.05}),
    "tilted arm": bench_with(*[WEIGHT | {"vertical": True, "hangs_at_deg": -50, "arm_mass_kg": 0.02}] * 2),
}


@each_engine
@pytest.mark.parametrize("control", ["position", "pwm"])
@pytest.mark.parametrize("name", BENCHES)
def test_it_agrees_with_the_fast_simulator(name, control, engine):
    bench = BENCHES[name]
    assert gap_to_fast_deg(engine, bench, control, randomised(bench, 18, np.random.default_rng(0)), steps=40) < 0.5


@each_engine
@pytest.mark.parametrize(("joints", "passive"), [(1, 0), (2, 1), (3, 0), (4, 1), (6, 0), (7, 2), (12, 0)])
def test_it_agrees_on_random_trees_with_slides_and_passive_joints(joints, passive, engine):
    rng = np.random.default_rng(joints)
    mechanism = mechanism_of(random_mjcf(rng, joints), rng.permutation(joints), passive)
    bench = keyed_bench([{}] * mechanism.driven, "XM430-W350")
    actuators, loads = randomised(bench, 3, rng)
    loads[:] = [tuple(load) for load in lumped_loads(mechanism)]
    for term in ("inertia_kg_m2", "gravity_nm", "offset_rad"):
        loads[term] *= rng.uniform(0.8, 1.2, loads.shape)
    actuators["backlash_rad"][0] = 0.02
    assert gap_to_fast_deg(engine, bench, "position", (actuators, loads), mechanism, steps=12) < 0.05


@each_engine
@pytest.mark.parametrize("name", ["lever", "arm"])
def test_it_agrees_about_backlash(name, engine):
    actuators, loads = nominal(BENCHES[name], 2)
    actuators["backlash_rad"] = math.radians(2)
    assert gap_to_fast_deg(engine, BENCHES[name], "position", (actuators, loads)) < 1


@each_engine
@pytest.mark.parametrize("name", ["arm", "level arm"])
@pytest.mark.parametrize("shares", [(1.4, 0.7), (1, 0), (0, 0)])
def test_an_arm_fitted_joint_by_joint_stays_stable_though_no_solid_has_its_inertias(name, shares, engine):
    actuators, loads = nominal(BENCHES[name], 4)
    loads["inertia_kg_m2"] *= shares
    assert gap_to_fast_deg(engine, BENCHES[name], "position", (actuators, loads)) < 1


@each_engine
@pytest.mark.parametrize("name", ["lever", "bare", "level"])
def test_a_lever_takes_any_load(name, engine):
    bench, load = BENCHES[name], Load(0.0001, 0.09, 0.6)
    actuators = [bench.joints[0].actuator]
    assert (
        gap_to_fast_deg(engine, bench, "pwm", as_records(actuators, [load]), bench.mechanism_with([load], actuators))
        < 0.1
    )


@pytest.mark.parametrize("name", ["lever", "pendulum", "arm"])
def test_the_example_benches_are_the_built_in_ones(name):
    example, built_in = load_bench(EXAMPLES / f"{name}.toml"), builtin_bench(name)
    for ours, theirs in zip(example.joints, built_in.joints, strict=True):
        assert ours.declared_load == pytest.approx(theirs.declared_load, abs=1e-9)
        assert replace(ours, declared_load=theirs.declared_load) == theirs
    pose = np.full(len(example.joints), 0.7)
    assert example.limits == built_in.limits
    np.testing.assert_allclose(example.mechanism.tip_m(pose), built_in.mechanism.tip_m(pose), atol=1e-9)


@each_simulator
@pytest.mark.parametrize("step_s", [0.005, 0.001])
def test_a_free_pendulum_keeps_its_textbook_period(step_s, engine):
    rigs = rigs_on(engine, builtin_bench(), "pwm")
    rigs.servos.firmware["mode"] = OFF
    rigs.place(np.array([[0.05]]), np.array([True]), *as_records([FRICTIONLESS], [Load(0.0008, 0.0785)]))
    angles_rad = []
    for _ in range(round(3 / step_s)):
        rigs.advance(step_s)
        angles_rad.append(rigs.angle_rad.item())
    assert max(angles_rad[len(angles_rad) * 2 // 3 :]) == pytest.approx(0.05, rel=0.02)  # no hidden motor or damping
    period_s = 2 * step_s * np.diff(np.flatnonzero(np.diff(np.sign(angles_rad)))).mean()
    assert period_s == pytest.approx(math.tau * math.sqrt((0.0008 + FRICTIONLESS.armature_kg_m2) / 0.0785), rel=0.005)


@each_simulator
def test_friction_holds_a_limp_arm_without_creep(engine):
    bench = BENCHES["three joints"]
    rigs, (actuators, loads) = rigs_on(engine, bench, "pwm"), nominal(bench)
    rigs.servos.firmware["mode"], actuators["coulomb_nm"] = OFF, 1.0
    rigs.place(np.full((1, 3), 0.7), np.array([True]), actuators, loads)
    rigs.advance(2)
    assert np.degrees(np.abs(rigs.angle_rad - 0.7)).max() < 0.01


@each_simulator
def test_it_never_drives_faster_than_the_supply_allows(engine):
    bench = BENCHES["bare"]
    rigs, joint = rigs_on(engine, bench, "pwm"), bench.joints[0]
    rigs.place(np.zeros((1, 1)), np.array([True]), *nominal(bench))
    rigs.send(np.full((1, 1), 100.0), np.ones((1, 1)))
    rigs.advance(1)
    assert 0.6 < rigs.speed_rad_s.item() / (joint.supply_v / joint.actuator.kt_nm_a) < 1


@each_simulator
def test_each_rig_obeys_after_its_own_delay(engine):
    bench = BENCHES["bare"]
    rigs, (actuators, loads) = rigs_on(engine, bench, "pwm", 2), nominal(bench, 2)
    actuators["delay_s"][:, 0] = 0.005, 0.035
    rigs.place(np.zeros((2, 1)), np.ones(2, bool), actuators, loads)
    rigs.send(np.ones((2, 1)), np.ones((2, 1)))
    rigs.advance(0.03)
    assert (np.abs(rigs.speed_rad_s[:, 0]) > 0.01).tolist() == [True, False]


@each_simulator
@pytest.mark.parametrize("name", ["bare", "bare arm"])
@pytest.mark.parametrize("armature_kg_m2", [1e-5, 1e-9])
def test_a_simulation_that_diverges_gives_no_result(name, armature_kg_m2, engine, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    bench = BENCHES[name]
    rigs, (actuators, loads) = rigs_on(engine, bench, "pwm"), nominal(bench)
    actuators[0, -1] = tuple(FRICTIONLESS._replace(armature_kg_m2=armature_kg_m2))
    rigs.place(np.zeros(loads.shape), np.array([True]), actuators, loads)
    rigs.send(np.ones(loads.shape), np.ones(loads.shape))
    with pytest.raises(SetupError, match="diverged at 'XL330-M288 id"):
        for _ in range(25):
            rigs.advance(0.04)
    assert (capfd.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])


def test_a_missing_pybullet_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "pybullet", None)
    assert not BACKENDS["bullet"].installed
    with pytest.raises(SetupError, match=r"not installed\. Run `pip install --upgrade pybullet"):
        open_backend("bullet", builtin_bench(), "pwm")


@each_engine
def test_it_prints_nothing(engine):
    script = (
        "import gymnasium, servo_rl\n"
        f"with gymnasium.make('ServoArm-v0', backend='{engine}', render_mode='rgb_array') as env:\n"
        "    env.reset(seed=0); env.step(env.action_space.sample()); env.render(); print('done')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("done\n", "")

import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from servo_rl.bench.builtin import builtin_bench
from servo_rl.bench.file import load_bench, parse_bench
from servo_rl.errors import SetupError
from servo_rl.servos.parameters import GRAVITY_M_S2, Actuator, Load, as_records
from servo_rl.sim.actuator import OFF
from servo_rl.sim.bullet import BulletRigs
from servo_rl.sim.bullet_client import bullet_available
from servo_rl.sim.chain import Chains
from servo_rl.sim.randomise import nominal, randomised
from servo_rl.sim.servos import armed_firmware, make_servos

pytestmark = pytest.mark.skipif(not bullet_available(), reason="PyBullet is not installed")

EXAMPLES = Path(__file__).parents[2] / "sim"
LEVER_URDF = (EXAMPLES / "lever.urdf").read_text()
FRICTIONLESS = Actuator(kt_nm_a=0.3, resistance_ohm=3.0, armature_kg_m2=0.0005, viscous_nm_s=0.0, coulomb_nm=0.0)


def servos_for(bench, control, rigs=1):
    return make_servos(armed_firmware(bench, control, np.full(len(bench.joints), 3.0)), rigs, bench.rate_hz)


def bench_with(*loads):
    servos = [
        {"id": index, "model": "XL330-M288", "range_deg": [-90, 90], "load": load} for index, load in enumerate(loads)
    ]
    return parse_bench({"servo": servos})


def with_urdf(text, folder, name="lever"):
    (folder / "rig.urdf").write_text(text, encoding="utf-8")
    return replace(builtin_bench(name), urdf=folder / "rig.urdf")


def rollout(simulator, parameters, steps=75):
    """Random commands, with some of the rigs placed again halfway."""
    rng, shape = np.random.default_rng(1), simulator.angle_rad.shape
    angles_rad = []
    for step in range(steps):
        if step in (0, steps // 2):
            which = np.arange(shape[0]) % (2 if step else 1) == 0
            simulator.place(rng.uniform(-1, 1, shape)[which], which, *(each[which] for each in parameters))
        if step % 5 == 0:
            simulator.send(rng.uniform(-1, 1, shape), np.full(shape, 0.42))
        simulator.advance(0.04)
        angles_rad.append(simulator.angle_rad.copy())
    simulator.close()
    return np.degrees(angles_rad)


def gap_to_chains_deg(bench, control, parameters):
    rigs = len(parameters[0])
    fast = rollout(Chains(servos_for(bench, control, rigs)), parameters)
    assert np.ptp(fast) > 30
    return np.abs(rollout(BulletRigs(bench, servos_for(bench, control, rigs)), parameters) - fast).max()


WEIGHT = {"mass_kg": 0.04, "length_m": 0.1}
BENCHES = {
    **{name: builtin_bench(name) for name in ("lever", "pendulum", "arm")},
    **{path.name: load_bench(path) for path in sorted(EXAMPLES.glob("*.toml"))},
    "bare": bench_with({}),
    "bare arm": bench_with({}, {}),
    "level": bench_with(WEIGHT),
    "level arm": bench_with(WEIGHT, WEIGHT | {"arm_mass_kg": 0.03}),
    "tilted rod": bench_with(WEIGHT | {"vertical": True, "hangs_at_deg": 70, "arm_mass_kg": 0.05}),
    "tilted arm": bench_with(*[WEIGHT | {"vertical": True, "hangs_at_deg": -50, "arm_mass_kg": 0.02}] * 2),
}


@pytest.mark.parametrize("control", ["position", "pwm"])
@pytest.mark.parametrize("name", BENCHES)
def test_it_agrees_with_the_fast_simulator(name, control):
    bench = BENCHES[name]
    assert gap_to_chains_deg(bench, control, randomised(bench, 14, np.random.default_rng(0))) < 1


@pytest.mark.parametrize("name", ["lever", "arm"])
def test_it_agrees_about_backlash(name):
    actuators, loads = nominal(BENCHES[name], 2)
    actuators["backlash_rad"] = math.radians(2)
    assert gap_to_chains_deg(BENCHES[name], "position", (actuators, loads)) < 1


@pytest.mark.parametrize("name", ["arm", "level arm"])
@pytest.mark.parametrize(("shares", "tolerance_deg"), [((1.4, 0.7), 1), ((1, 0), 5), ((0, 0), 20)])
def test_an_arm_fitted_joint_by_joint_stays_stable_though_no_solid_has_its_inertias(name, shares, tolerance_deg):
    actuators, loads = nominal(BENCHES[name], 4)
    loads["inertia_kg_m2"] *= shares
    assert gap_to_chains_deg(BENCHES[name], "position", (actuators, loads)) < tolerance_deg


@pytest.mark.parametrize("name", ["lever", "bare"])
def test_a_generated_lever_takes_any_load(name):
    bench = BENCHES[name]
    parameters = as_records([bench.joints[0].actuator], [Load(0.0001, 0.09, 0.6)])
    assert gap_to_chains_deg(bench, "pwm", parameters) < 0.1


@pytest.mark.parametrize("name", ["lever", "pendulum", "arm"])
def test_the_example_benches_are_the_built_in_ones(name):
    assert replace(load_bench(EXAMPLES / f"{name}.toml"), urdf=None) == builtin_bench(name)


def swing_period_s(bench, load, step_s):
    servos = servos_for(bench, "pwm")
    servos.firmware["mode"] = OFF
    rigs = BulletRigs(bench, servos)
    rigs.place(np.array([[0.05]]), np.array([True]), *as_records([FRICTIONLESS], [load]))
    angles_rad = []
    for _ in range(round(5 / step_s)):
        rigs.advance(step_s)
        angles_rad.append(rigs.angle_rad.item())
    assert max(angles_rad[len(angles_rad) * 3 // 4 :]) == pytest.approx(0.05, rel=0.02)  # no hidden motor or damping
    return 2 * step_s * np.diff(np.flatnonzero(np.diff(np.sign(angles_rad)))).mean()


def textbook_period_s(inertia_kg_m2, gravity_nm):
    return math.tau * math.sqrt((inertia_kg_m2 + FRICTIONLESS.armature_kg_m2) / gravity_nm)


@pytest.mark.parametrize("step_s", [0.005, 0.001])
def test_a_free_pendulum_keeps_its_textbook_period(step_s):
    period_s = swing_period_s(builtin_bench(), Load(0.0008, 0.0785), step_s)
    assert period_s == pytest.approx(textbook_period_s(0.0008, 0.0785), rel=0.005)


@pytest.mark.parametrize("scale", [1.0, 1.25])
def test_the_urdfs_own_mass_and_inertia_count_whatever_its_collision_shape(tmp_path, scale):
    text = LEVER_URDF.replace('value="0.08"', 'value="0.2"')
    text = text.replace('ixx="0" iyy="0" izz="0"', 'ixx="0.001" iyy="0.001" izz="0"')
    text = text.replace("</inertial>", '</inertial><collision><geometry><box size="1 1 1"/></geometry></collision>')
    bench = with_urdf("\ufeff" + text.replace("\n", "\r\n"), tmp_path)
    declared = bench.joints[0].load
    period_s = swing_period_s(bench, Load(scale * declared.inertia_kg_m2, scale * declared.gravity_nm), 0.005)
    assert period_s == pytest.approx(textbook_period_s(scale * 0.003, scale * 0.02 * GRAVITY_M_S2), rel=0.005)


def test_a_link_with_no_inertial_weighs_nothing_and_a_limit_is_no_hard_stop(tmp_path):
    tip = '<link name="tip"/><joint name="tip" type="fixed"><parent link="lever"/><child link="tip"/>'
    text = LEVER_URDF.replace("</robot>", tip + '<origin xyz="0 0 -0.1"/></joint></robot>')
    text = text.replace('"continuous">', '"revolute"><limit lower="-0.1" upper="0.1" effort="1" velocity="1"/>')
    bench = with_urdf(text, tmp_path)
    assert gap_to_chains_deg(bench, "pwm", nominal(bench, 2)) < 0.1


def test_it_never_drives_faster_than_the_supply_allows():
    bench = BENCHES["bare"]
    rigs, joint = BulletRigs(bench, servos_for(bench, "pwm")), bench.joints[0]
    rigs.place(np.zeros((1, 1)), np.array([True]), *nominal(bench))
    rigs.send(np.full((1, 1), 100.0), np.ones((1, 1)))
    rigs.advance(1)
    assert 0.6 < rigs.speed_rad_s.item() / (joint.supply_v / joint.actuator.kt_nm_a) < 1


def test_each_rig_obeys_after_its_own_delay():
    bench = BENCHES["bare"]
    rigs, (actuators, loads) = BulletRigs(bench, servos_for(bench, "pwm", 2)), nominal(bench, 2)
    actuators["delay_s"][:, 0] = 0.005, 0.035
    rigs.place(np.zeros((2, 1)), np.ones(2, bool), actuators, loads)
    rigs.send(np.ones((2, 1)), np.ones((2, 1)))
    rigs.advance(0.03)
    assert (np.abs(rigs.speed_rad_s[:, 0]) > 0.01).tolist() == [True, False]


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("</robot>", "", "not valid XML"),
        ("robot", "sdf", "<robot>"),
        ('"continuous"', '"fixed"', "turning joints"),
        ('"continuous"', '"prismatic"', "is prismatic"),
        ('<parent link="servo"/>', '<parent link="sevro"/>', "link that is not there"),
        ('<child link="lever"/>', "", "one tree"),
        ('value="0.08"', 'value="0,08"', "decimal point"),
        ('value="0.08"', 'value="-1"', "no solid has"),
        ('ixx="0"', 'ixx="1"', "no solid has"),
        ('<mass value="0.08"/>', "", "needs both"),
        ('<sphere radius="0.013"/>', '<mesh filename="gone.stl"/>', "every mesh"),
    ],
)
def test_a_bad_urdf_gets_advice(tmp_path, old, new, advice):
    bench = with_urdf(LEVER_URDF.replace(old, new), tmp_path)
    with pytest.raises(SetupError, match=rf"rig\.urdf.*{advice}"):
        BulletRigs(bench, servos_for(bench, "pwm"), "rgb_array")


def test_servos_listed_from_the_tip_are_refused():
    bench = load_bench(EXAMPLES / "arm.toml")
    bench = replace(bench, joints=bench.joints[::-1])
    with pytest.raises(SetupError, match="from the base outwards"):
        BulletRigs(bench, servos_for(bench, "pwm"))


@pytest.mark.parametrize("name", ["lever", "arm.toml"])
def test_the_picture_shows_the_rig_and_its_goal(name):
    bench = BENCHES[name]
    rigs, pose_rad = BulletRigs(bench, servos_for(bench, "position"), "rgb_array"), np.full(len(bench.joints), 0.7)
    rigs.place(pose_rad[None], np.array([True]), *nominal(bench))
    rigs.show_goal(-pose_rad)
    red, green, blue = rigs.render().astype(int).transpose(2, 0, 1)
    rig_x, goal_x = (np.nonzero(mask)[1].mean() / red.shape[1] for mask in (red > blue + 80, green > red + 60))
    assert goal_x < 0.45 < 0.55 < rig_x


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a display")
def test_a_window_needs_a_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(SetupError, match="no display"):
        BulletRigs(builtin_bench(), servos_for(builtin_bench(), "pwm"), "human")


def test_a_missing_pybullet_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "pybullet", None)
    assert not bullet_available()
    with pytest.raises(SetupError, match="pip install pybullet"):
        BulletRigs(builtin_bench(), servos_for(builtin_bench(), "pwm"))


def test_it_prints_nothing():
    script = (
        "import gymnasium, servo_rl\n"
        "with gymnasium.make('ServoArm-v0', backend='bullet', render_mode='rgb_array') as env:\n"
        "    env.reset(seed=0); env.step(env.action_space.sample()); env.render(); print('done')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("done\n", "")

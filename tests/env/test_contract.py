"""What every backend promises."""

import sys
import warnings
from contextlib import contextmanager
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as sb3_check_env

import servo_rl
from servo_rl.backend import BACKENDS as KINDS
from servo_rl.bench.file import parse_bench
from servo_rl.emulator import EmulatedBus
from servo_rl.env.backends import closing, open_backend
from servo_rl.env.gym import ServoEnv
from tests.trees import PAN_TILT, THREE_JOINTS, keyed_bench

IDS = ["ServoReach-v0", "ServoSettle-v0", "ServoTrack-v0", "ServoSwingUp-v0", "ServoArm-v0", "ServoFuruta-v0"]
BULLET = pytest.param(
    "bullet", marks=pytest.mark.skipif(not KINDS["bullet"].installed, reason="PyBullet is not installed")
)
BACKENDS = ["fast", "mujoco", BULLET, "mock"]
SERVO = pytest.param("servo", marks=pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal"))
RIGS = {"lever": PAN_TILT[1:], "pan-tilt head": PAN_TILT, "three-joint arm": THREE_JOINTS}
FAMILIES = ["XL330-M288", "XM430-W350", "XL-320", "AX-12A", "MX-64", "STS3215"]


def angles_deg(env, seed, steps=50):
    """Under slow, smooth actions that depend on nothing but the step."""
    angles = [env.reset(seed=seed)[1]["angle_deg"]]
    for step in range(steps):
        angles.append(env.step(np.full(env.action_space.shape, 0.5 * np.sin(step / 6), np.float32))[4]["angle_deg"])
    return np.array(angles)


def family_bench(model):
    load = {"mass_kg": 0.04, "length_m": 0.1, "vertical": True}
    return parse_bench({"baud": 1_000_000, "servo": [{"model": model, "range_deg": [-60, 60], "load": load}]})


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("env_id", IDS)
def test_both_env_checkers_pass_without_a_warning(env_id, backend, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with gymnasium.make(env_id, backend=backend) as env, warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env.unwrapped)
        sb3_check_env(env.unwrapped)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("env_id", "control"), [*((env_id, None) for env_id in IDS), ("ServoSettle-v0", "pwm"), ("ServoArm-v0", "current")]
)
def test_a_seed_repeats_its_rollout(env_id, control, backend):
    with gymnasium.make(env_id, backend=backend, control=control) as env:
        first, other, again = (angles_deg(env, seed, steps=10) for seed in (3, 4, 3))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("backend", BACKENDS[1:])
@pytest.mark.parametrize(
    ("env_id", "model"),
    [
        ("ServoReach-v0", None),
        ("ServoSettle-v0", None),
        ("ServoArm-v0", None),
        *(("ServoTrack-v0", m) for m in FAMILIES),
    ],
)
def test_backends_agree_within_a_degree(env_id, model, backend):
    bench = model and family_bench(model)
    with gymnasium.make(env_id, bench=bench) as fast, gymnasium.make(env_id, backend=backend, bench=bench) as other:
        expected, found = angles_deg(fast, 1), angles_deg(other, 1)
    assert np.ptp(expected) > 15
    assert np.abs(found - expected).max() < 1


@contextmanager
def opened(name, bench):
    """`servo` drives an emulator through a pseudo-terminal, in real time."""
    if name != "servo":
        with closing(open_backend(name, bench, "position")) as backend:
            yield backend
        return
    from servo_rl.emulator.pty import serving

    bus = EmulatedBus.from_bench(bench)
    with serving(bus) as port, closing(open_backend(name, replace(bench, port=port), "position")) as backend:
        yield backend


@pytest.mark.parametrize("backend", [*BACKENDS, SERVO])
@pytest.mark.parametrize("rig", RIGS)
def test_each_joint_of_a_rig_holds_its_goal_less_the_sag_that_its_weight_explains(rig, backend):
    bench = keyed_bench(RIGS[rig], model="XM430-W350", gains={"p": 300})
    goal_rad = np.radians([[35.0, 45.0, -30.0][: len(bench.joints)]])
    with opened(backend, bench) as rigs:
        assert np.abs(rigs.reset().angle_rad).max() < np.radians(1)
        readings = [rigs.step(goal_rad) for _ in range(35)]
    assert max(np.abs(each.speed_rad_s).max() for each in readings) < 1.2 * bench.limits.max_speed_rad_s
    angle_rad, joint = readings[-1].angle_rad, bench.joints[0]
    stiffness_nm_rad = joint.loop_gains[0] * joint.actuator.gain_ratio * joint.actuator.stall_nm(joint.supply_v)
    sag_rad = bench.mechanism.holding_nm(angle_rad) / stiffness_nm_rad
    assert np.degrees(sag_rad.max()) > 1.5
    np.testing.assert_allclose(np.degrees(goal_rad - angle_rad), np.degrees(sag_rad), atol=0.7, rtol=0.4)


@pytest.mark.parametrize("backend", BACKENDS[1:])
@pytest.mark.parametrize("control", ["position", "pwm"])
@pytest.mark.parametrize("rig", list(RIGS)[1:])
def test_backends_agree_on_a_rig_that_moves_in_space(rig, control, backend):
    bench = keyed_bench(RIGS[rig], model="XM430-W350")
    phases = np.arange(40)[:, None, None] / (5 + np.arange(len(bench.joints)))
    # Goals set off smoothly, since each further servo on the mock's wire delays its commands.
    requests = 0.25 * np.sin(phases) if control == "pwm" else 0.35 * (1 - np.cos(phases))

    def angles_rad(name):
        with closing(open_backend(name, bench, control)) as rigs:
            rigs.reset(0 * requests[0])
            return np.array([rigs.step(request).angle_rad for request in requests])

    expected_deg = np.degrees(angles_rad("fast"))
    assert np.ptp(expected_deg, axis=0).min() > 10
    assert np.abs(np.degrees(angles_rad(backend)) - expected_deg).max() < 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_picture_shows_the_rig_and_its_goal_where_they_are(backend):
    with gymnasium.make("ServoReach-v0", backend=backend, render_mode="rgb_array") as env:
        env.reset(seed=0, options={"goal_deg": -40})
        angle_deg = env.step([0.7])[4]["angle_deg"]
        red, green, blue = env.render().astype(int).transpose(2, 0, 1)
    for seen, expected_deg in (((red > blue + 80) & (red > green), angle_deg), (green > red + 60, -40)):
        down, across = np.argwhere(seen).mean(axis=0) - len(red) / 2
        assert np.degrees(np.arctan2(across, down)) == pytest.approx(expected_deg, abs=2)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a display")
def test_a_window_needs_a_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(servo_rl.SetupError, match="no display"):
        ServoEnv("reach", render_mode="human")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_action_that_is_not_finite_stops_the_run(backend, bad):
    with gymnasium.make("ServoSettle-v0", backend=backend) as env:
        env.reset(seed=0)
        with pytest.raises(servo_rl.SafetyStop):
            env.step(np.array([bad]))


def test_randomised_rigs_follow_the_seed():
    with gymnasium.make("ServoTrack-v0", randomise=True) as env, gymnasium.make("ServoTrack-v0") as plain:
        np.testing.assert_array_equal(angles_deg(env, 2), angles_deg(env, 2))
        assert not np.array_equal(angles_deg(env, 2), angles_deg(plain, 2))


def test_every_reset_draws_another_randomised_rig():
    with gymnasium.make("ServoReach-v0", randomise=True) as env:
        env.reset(seed=0)
        sagged_deg = [(env.reset(), env.step([1.0]))[1][4]["angle_deg"] for _ in range(10)]
    assert np.ptp(sagged_deg) > 1


@pytest.mark.parametrize(
    ("env_id", "arguments", "expected"),
    [
        ("ServoReach-v0", {"backend": "servo"}, "needs a bench file"),
        ("ServoReach-v0", {"backend": "bulet"}, "Did you mean 'bullet'"),
        ("ServoReach-v0", {"control": "pwm"}, "Use position"),
        ("ServoArm-v0", {"bench": keyed_bench([{}, {}])}, "length of every link"),
        ("ServoSwingUp-v0", {"bench": family_bench("XL330-M288")}, "continuous = true"),
    ],
)
def test_a_set_up_that_cannot_work_is_refused(env_id, arguments, expected):
    with pytest.raises(servo_rl.SetupError, match=expected):
        gymnasium.make(env_id, **arguments)


@pytest.mark.parametrize(("name", "goal_deg"), [("ServoReach-v0", 30), ("ServoArm-v0", [30, 15])])
def test_a_goal_comes_back_as_it_was_given(name, goal_deg):
    with gymnasium.make(name) as env:
        assert np.array_equal(env.reset(options={"goal_deg": goal_deg})[1]["goal_deg"], goal_deg)

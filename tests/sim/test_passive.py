"""Passive joints and their sensors in every simulator, against the textbook."""

import math
from pkgutil import resolve_name

import numpy as np
import pytest

from servo_rl.backend import BACKENDS
from servo_rl.bench.builtin import builtin_bench
from servo_rl.bench.file import load_bench
from servo_rl.mechanism.passive import as_passive_records
from servo_rl.servos.parameters import GRAVITY_M_S2
from servo_rl.sim.randomise import nominal, randomised_passives
from servo_rl.sim.sensors import Sensors
from servo_rl.sim.servos import armed_settings, make_servos
from tests.sensor_rigs import beam_file
from tests.sim.test_engines import each_simulator

ONE = np.ones(1, bool)
FURUTA = builtin_bench("furuta")


@pytest.fixture(scope="module")
def beam(tmp_path_factory):
    return load_bench(beam_file(tmp_path_factory.mktemp("beam")))


def path_with_the_servo_stuck(engine, bench, pose, seconds, **terms):
    servos = make_servos(armed_settings(bench, "pwm", np.ones(1)), 1, bench.rate_hz)
    rigs = resolve_name(BACKENDS[engine].simulator)(servos, bench.full_mechanism, bench.pose_ranges_rad[:, 1:])
    actuators, loads = nominal(bench)
    actuators["coulomb_nm"] = 10.0
    rigs.place(np.array([pose]), ONE, actuators, loads, as_passive_records([bench.sensors[0].known._replace(**terms)]))
    path = [rigs.advance(0.005) or rigs.angle_rad[0, 1] for _ in range(round(seconds / 0.005))]
    rigs.close()
    return np.array(path)


@each_simulator
def test_a_ball_rolls_at_five_sevenths_of_gravity_and_stays_at_its_stop(engine, beam):
    path_m = path_with_the_servo_stuck(engine, beam, [0.1, 0.0], 2.0, viscous_nm_s=0.0, coulomb_nm=0.0)
    assert path_m[99] == pytest.approx(5 / 7 * GRAVITY_M_S2 * math.sin(0.1) * 0.5**2 / 2, rel=0.02)
    assert path_m.max() < 0.184
    np.testing.assert_allclose(path_m[-100:], 0.18, atol=3e-4)


@each_simulator
def test_a_pendulum_loses_to_its_bearing_what_the_textbook_says(engine):
    known = FURUTA.sensors[0].known
    weight_nm = known.mass_kg * GRAVITY_M_S2 * known.length_m
    period_s = math.tau * math.sqrt(known.inertia_kg_m2 / weight_nm)

    def after_a_swing_rad(**friction):
        return path_with_the_servo_stuck(engine, FURUTA, [0.0, 0.2], 1.2 * period_s, **friction)[100:].max()

    dry_rad = after_a_swing_rad(viscous_nm_s=0.0, coulomb_nm=0.01 * weight_nm)
    viscous_rad = after_a_swing_rad(viscous_nm_s=0.4 * known.inertia_kg_m2, coulomb_nm=0.0)
    assert (dry_rad, viscous_rad) == pytest.approx((0.2 - 4 * 0.01, 0.2 * math.exp(-0.2 * period_s)), abs=1e-3)


def test_a_slow_sensor_is_late_by_its_delay_and_its_wait():
    passives = as_passive_records([FURUTA.sensors[0].known._replace(delay_s=0.05, rate_hz=30.0, noise_rad=0.0)])
    sensors, readings = Sensors((1, 1), 0.01, np.random.default_rng(0)), []
    sensors.place(np.zeros((1, 1)), ONE, passives, np.zeros((1, 1)))
    for step in range(1, 311):
        sensors.advance(np.full((1, 1), 10 * step * 0.01))
        readings.append([step * 0.01, *np.ravel(sensors.reading)])
    time_s, position, speed, age_s = np.array(readings[10:]).T
    assert (age_s == 0).sum() == 90
    assert np.all(np.abs(time_s - age_s - position / 10 - 0.055) < 0.0052)
    assert speed.mean() == pytest.approx(10, rel=0.04)  # readings are 3 or 4 steps apart, and taken as just that
    np.testing.assert_allclose(np.sin(position / passives["step_rad"].item() * math.pi), 0, atol=1e-6)


def test_drawn_pendulums_cover_one_that_is_fifteen_percent_off_and_a_sensor_twenty_milliseconds_late():
    passives, zero_error_rad = randomised_passives(FURUTA, 2000, np.random.default_rng(0))
    lengths = passives["length_m"] / FURUTA.sensors[0].known.length_m
    assert lengths.min() < 0.85 and lengths.max() > 1.15 and 0.0195 < passives["delay_s"].max() <= 0.02
    assert np.all(passives["inertia_kg_m2"] > passives["mass_kg"] * passives["length_m"] ** 2)
    assert np.degrees(np.abs(zero_error_rad).max()) == pytest.approx(1.5, abs=0.02)


def test_the_servos_alone_carry_what_they_do_with_the_passive_joints_at_zero(beam):
    for bench in (FURUTA, beam):
        assert bench.mechanism.mass_matrix([0.3]) == pytest.approx(bench.full_mechanism.mass_matrix([0.3, 0])[:1, :1])
        assert bench.mechanism.holding_nm([0.3]) == pytest.approx(bench.full_mechanism.holding_nm([0.3, 0])[:1])
        assert bench.mechanism.tip_m([0.3]) == pytest.approx(bench.full_mechanism.tip_m([0.3, 0]))

"""The shield on the fast simulator. tests/driver repeats the attack through the driver."""

import numpy as np
import pytest

from servo_rl import SafetyStop, SetupError
from servo_rl.backend import Reading
from servo_rl.env.backends import open_backend
from servo_rl.safety.shield import Shield
from servo_rl.servos.models import MODELS
from tests.attack import RANGE_ALLOWANCE_DEG
from tests.simulated_attack import BENCHES, attack, freedom, lever, peaks_of

CONTROLS = list(RANGE_ALLOWANCE_DEG)
LOAD = {"mass_kg": 0.08, "length_m": 0.1, "vertical": True}
HARDER_BENCHES = {
    "100 Hz": lever(rate_hz=100, **LOAD),
    "slow": lever(limits={"max_speed_deg_s": 90}, **LOAD),
    "full effort": lever(limits={"max_speed_deg_s": 400, "max_effort": 1.0}, **LOAD),
    "an I gain that would diverge": lever(gains={"i": 4000}, **LOAD),
    "over the top": lever(range_deg=(-150, 150), **LOAD),
    "pulled towards one end": lever(range_deg=(20, 120), **LOAD),
    "a fast gearbox, where friction can pass for load": lever("XL330-M077", **LOAD | {"mass_kg": 0.03}),
}


def assert_within_limits(bench, control):
    peaks = peaks_of(bench, attack(bench, control, rigs=150, seed=1))
    assert peaks.past_range_deg < RANGE_ALLOWANCE_DEG[control]
    assert peaks.speed < 1.2
    assert peaks.effort <= 1


@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize("name", BENCHES | HARDER_BENCHES)
def test_hostile_actions_stay_within_the_limits_and_leave_room_to_move(name, control):
    bench = (BENCHES | HARDER_BENCHES)[name]
    assert_within_limits(bench, control)
    held, speed = freedom(bench, control)
    assert held >= 0.85
    assert speed >= 0.5


def test_a_level_load_that_swings_on_a_weak_motor_keeps_the_range():
    bench = BENCHES["200 g, horizontal"]
    assert peaks_of(bench, attack(bench, "position", rigs=10_000)).past_range_deg < 1


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_every_model_is_held_in_every_mode_that_it_has(model):
    for control in model.controls:
        assert_within_limits(lever(model.name, **LOAD | {"mass_kg": 0.03}), control)


@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_request_that_is_not_finite_is_refused(control, bad):
    with pytest.raises(SafetyStop, match="NaN or infinite"):
        open_backend("fast", BENCHES["no load"], control).step(np.array([[bad]]))


def test_the_first_command_is_limited_and_counted():
    command = open_backend("fast", BENCHES["no load"], "position").step(np.array([[1.0]])).command
    assert 0 < np.degrees(command.setpoint[0, 0]) < 180 / 25
    assert command.limited.all()


def test_a_gentle_command_passes_unchanged():
    command = open_backend("fast", BENCHES["no load"], "position").step(np.array([[0.01]])).command
    assert command.setpoint[0, 0] == pytest.approx(0.01)
    assert not command.limited.any()


@pytest.mark.parametrize(
    ("model", "control", "reason"),
    [("XL430-W250", "current", "sense its current"), ("AX-12A", "pwm", "no bus watchdog")],
)
def test_a_mode_that_a_model_cannot_use_safely_is_refused(model, control, reason):
    with pytest.raises(SetupError, match=reason):
        Shield(lever(model), control)


def test_a_shaft_held_past_its_range_does_not_wind_the_goal_away():
    shield = Shield(BENCHES["no load"], "position")
    shield.reset(np.radians([[59.0]]))
    for step in range(500):
        command = shield.limit(np.radians([[60.0]]), Reading(step / 25, np.radians([[70.0]]), np.zeros((1, 1))))
    assert 30 < np.degrees(command.setpoint[0, 0]) < 50

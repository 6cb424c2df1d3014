from pathlib import Path

import pytest

from servo_rl.errors import SetupError
from servo_rl.servos.models import MODELS, find_model
from servo_rl.servos.tables import RAD_S_PER_RPM
from servo_rl.sim.actuator import MAX_STEP_S


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("xl330-m288-t", "XL330-M288"),
        ("XC330-T288-T", "XC330-T288"),
        ("MX-64AT", "MX-64"),
        ("MX-64R (2.0)", "MX-64(2.0)"),
        ("ax12a", "AX-12A"),
        ("STS3215 7.4V", "STS3215"),
        ("STS3215 12V", "STS3215-12V"),
    ],
)
def test_a_model_is_found_as_its_label_spells_it(given, name):
    assert find_model(given).name == name


def test_an_unknown_model_gets_a_suggestion():
    with pytest.raises(SetupError, match="XL430-W250"):
        find_model("XL430-W25")


@pytest.mark.parametrize(
    ("name", "stall_nm", "no_load_rpm"), [("XL330-M077", 0.215, 383), ("XM430-W350", 4.1, 46), ("AX-12A", 1.5, 59)]
)
def test_a_derived_motor_has_its_datasheets_torque_and_speed(name, stall_nm, no_load_rpm):
    model = find_model(name)
    servo = model.actuator

    def shaft_nm(speed_rad_s):
        motor_nm = servo.kt_nm_a * (model.nominal_v - servo.kt_nm_a * speed_rad_s) / servo.resistance_ohm
        return motor_nm * (1 - servo.motor_friction) - servo.coulomb_nm - servo.viscous_nm_s * speed_rad_s

    assert shaft_nm(0) == pytest.approx(stall_nm)
    assert shaft_nm(no_load_rpm * RAD_S_PER_RPM) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_the_simulators_step_is_short_enough_for_every_default_motor(model):
    servo, supply_v = model.actuator, model.supply_range_v[1]
    p, _, d = (gain * duty for gain, duty in zip(model.gains, model.duty_per_gain, strict=True))
    speed_per_duty = MAX_STEP_S * servo.kt_nm_a * supply_v / servo.resistance_ohm / servo.armature_kg_m2
    damping = speed_per_duty * (d + servo.kt_nm_a / supply_v) + MAX_STEP_S * servo.viscous_nm_s / servo.armature_kg_m2
    assert damping < 1 and speed_per_duty * p * MAX_STEP_S < 0.5


def test_the_manual_lists_every_model_with_its_modes_and_source():
    lines = (Path(__file__).parents[2] / "docs" / "servos.md").read_text(encoding="utf-8").splitlines()
    for name, model in MODELS.items():
        (row,) = [line for line in lines if line.startswith(f"| `{name}` |")]
        assert f"| {', '.join(model.controls)} |" in row and model.source in row

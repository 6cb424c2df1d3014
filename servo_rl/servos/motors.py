"""Default motor and friction parameters: published fits where they exist, and otherwise a datasheet's figures.

The fits are from BAM (github.com/Rhoban/bam, Apache-2.0, © Marc Duclusaud and Grégoire Passault; Duclusaud,
Passault, Padois and Ly, "Extended Friction Models for the Physics Simulation of Servo Actuators", ICRA 2025).
"""

from typing import NamedTuple

from servo_rl.servos.parameters import Actuator
from servo_rl.servos.tables import RAD_S_PER_RPM

# How long speed takes to follow voltage, which no datasheet gives. BAM's fits have 36 to 52 ms for cored motors and
# 11 ms for Maxon's coreless ones.
CORED_LAG_S = 0.035
CORELESS_LAG_S = 0.015
NO_LOAD_LOSS = 0.1  # of the supply voltage, to friction at no-load speed
LEAST_GEAR_LOSS = 0.1
STALL_WARMING_C_S = 0.8  # at full duty. An estimate: a stall at half effort then passes 60 °C in about four minutes
FROM_DATASHEET = "derived from the datasheet"


class Motor(NamedTuple):
    """A model's default parameters, the voltage that they hold at, and where they come from."""

    nominal_v: float
    actuator: Actuator
    source: str


def _motor(nominal_v: float, actuator: Actuator, source: str) -> Motor:
    stall_w = nominal_v**2 / actuator.resistance_ohm
    return Motor(nominal_v, actuator._replace(heating_c_per_j=STALL_WARMING_C_S / stall_w), source)


def from_datasheet(nominal_v: float, stall_nm: float, stall_a: float, no_load_rpm: float, lag_s: float) -> Motor:
    """A motor with this stall torque and no-load speed, and this stall current if the three can hold together."""
    no_load_rad_s = no_load_rpm * RAD_S_PER_RPM
    kt_nm_a = (1 - NO_LOAD_LOSS) * nominal_v / no_load_rad_s
    coulomb_nm = 0.02 * stall_nm
    geared_nm = stall_nm + coulomb_nm
    motor_nm = max(kt_nm_a * stall_a, geared_nm / (1 - LEAST_GEAR_LOSS))
    resistance_ohm = kt_nm_a * nominal_v / motor_nm
    actuator = Actuator(
        kt_nm_a=kt_nm_a,
        resistance_ohm=resistance_ohm,
        armature_kg_m2=lag_s * kt_nm_a**2 / resistance_ohm,
        viscous_nm_s=(NO_LOAD_LOSS * geared_nm - coulomb_nm) / no_load_rad_s,
        coulomb_nm=coulomb_nm,
        motor_friction=1 - geared_nm / motor_nm,
    )
    return _motor(nominal_v, actuator, FROM_DATASHEET)


_M6_TERMS = (
    "kt_nm_a", "resistance_ohm", "armature_kg_m2", "viscous_nm_s", "coulomb_nm",
    "stribeck_nm", "stribeck_speed_rad_s", "stribeck_exponent",
    "motor_friction", "external_friction", "motor_stribeck", "external_stribeck",
    "motor_quadratic_per_nm", "external_quadratic_per_nm",
)  # fmt: skip


def _bam(nominal_v: float, model: str, *terms: float, **others: float) -> Motor:
    actuator = Actuator(**dict(zip(_M6_TERMS, terms, strict=True)), **others)
    return _motor(nominal_v, actuator, f"BAM's {model} fit")


# fmt: off
XL330_M288 = _bam(5.0, "M6", 0.36601, 2.8114, 0.0018077, 0.0053597, 0.0047712, 0.0046763, 2.8904, 8.6833,
                  0.26679, 8.5159e-06, 1.0723e-05, 0.080779, 0.0099725, 0.0049026)
MX_64 = _bam(12.0, "M6", 1.6017, 2.3164, 0.012266, 0.025337, 6.2179e-07, 0.1227, 2.5753, 0.8409,
             0.31147, 0.0, 0.18774, 0.014066, 0.0069085, 0.01)
MX_106 = _bam(12.0, "M6", 2.2098, 2.0337, 0.026016, 0.050716, 1.0233e-05, 0.12195, 1.7463, 1.1428,
              0.19801, 0.022216, 0.1986, 0.087103, 0.0099999, 7.3269e-05)
XL_320 = _bam(7.4, "M6", 1.0088, 31.586, 0.001163, 0.0072252, 4.3338e-07, 0.016306, 2.3011, 1.7067,
              3.0882e-06, 0.15833, 0.0, 0.24548, 0.0036164, 0.0047109)
# From BAM's commits 31e5b97b and 5ded5e10. It records with D = 0, so these hold none of that gain's damping.
BAM_STS3215_7V4 = _bam(7.4, "M6", 1.2753, 2.7534, 0.021564, 0.028161, 0.053313, 4.2573e-05, 0.37114, 9.9309,
                       0.044912, 0.24355, 0.00012449, 0.14229, 0.0075949, 0.0034041,
                       gain_ratio=1.1617, goal_s_per_rad=1 / 5.0958)
BAM_STS3215_12V = _bam(12.0, "M6", 2.2617, 4.1581, 0.023423, 0.037772, 0.14907, 3.6074e-08, 0.11593, 9.9855,
                       2.2651e-08, 0.15470, 0.14451, 0.25712, 0.0017805, 0.00068938,
                       gain_ratio=1.0737, goal_s_per_rad=1 / 4.9164)
# fmt: on


def _with_so101_gears(motor: Motor, **own_terms: float) -> Motor:
    """The gears and firmware of five 12 V servos in a real SO-101, which both windings share.

    They were fitted to NVIDIA's SAGE recordings (github.com/isaac-sim2real/sage, Apache-2.0) with BAM's motor
    constants, since those recordings never come near full duty.
    """
    actuator = motor.actuator._replace(
        stribeck_speed_rad_s=0.1,
        stribeck_exponent=2.0,
        motor_friction=0.033,
        external_friction=0.37,
        motor_stribeck=0.11,
        external_stribeck=0.22,
        delay_s=0.022,
        derivative_duty_s=0.003,
        acceleration_ratio=1.06,
        feedforward_duty_s=0.052,
        **own_terms,
    )
    return Motor(motor.nominal_v, actuator, f"{motor.source}, and a real SO-101")


STS3215_12V = _with_so101_gears(BAM_STS3215_12V, coulomb_nm=0.11, stribeck_nm=0.064, gain_ratio=0.95)
STS3215_7V4 = _with_so101_gears(BAM_STS3215_7V4, stribeck_nm=0.03)  # in the same share of its dry friction

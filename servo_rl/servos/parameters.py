"""The numbers that describe one servo and its load. `sim.actuator` and `mechanism` hold the equations."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

GRAVITY_M_S2 = 9.80665
ROOM_C = 25.0
MAX_DELAY_S = 0.12  # the longest delay that is simulated


class Actuator(NamedTuple):
    """Everything is seen from the output shaft. The friction terms are those of BAM's M6 model."""

    kt_nm_a: float  # torque constant, and back-EMF constant in V·s/rad
    resistance_ohm: float
    armature_kg_m2: float
    viscous_nm_s: float
    coulomb_nm: float
    stribeck_nm: float = 0.0
    stribeck_speed_rad_s: float = 2.0
    stribeck_exponent: float = 2.0
    motor_friction: float = 0.0  # friction per unit of motor torque
    external_friction: float = 0.0  # friction per unit of external torque
    motor_stribeck: float = 0.0
    external_stribeck: float = 0.0
    motor_quadratic_per_nm: float = 0.0
    external_quadratic_per_nm: float = 0.0
    gain_ratio: float = 1.0  # the firmware's true position gain over the one that its register implies
    delay_s: float = 0.01  # from sampling an angle until the command that answers it takes effect
    heating_c_per_j: float = 0.1
    cooling_s: float = 300.0
    derivative_duty_s: float = 0.0  # duty per rad/s of error, on top of what the D register implies
    boost_duty: float = 0.0  # added to any duty but zero; a dead band if negative
    saturation_per_a: float = 0.0  # torque is kt · current / (1 + this · |current|)
    friction_bias: float = 0.0  # friction is this share higher forwards, and as much lower backwards
    backlash_rad: float = 0.0  # the output's whole play
    goal_s_per_rad: float = 0.0  # the least time in which the firmware moves its inner goal by a radian
    lumps_firmware: float = 0.0  # 1 if the terms above stand for the D gain and the acceleration cap too
    acceleration_ratio: float = 1.0  # the firmware's true limit on its goal's acceleration over that of its register
    feedforward_duty_s: float = 0.0  # duty per rad/s of the inner goal's speed

    def stall_nm(self, supply_v: float) -> float:
        """At full duty, before friction and saturation."""
        return self.kt_nm_a * supply_v / self.resistance_ohm


class Load(NamedTuple):
    """All that a joint carries, with other joints at zero. Gravity's torque is -gravity_nm · sin(angle + offset)."""

    inertia_kg_m2: float = 0.0
    gravity_nm: float = 0.0
    offset_rad: float = 0.0


NO_LOAD = Load()
ACTUATOR = np.dtype([(name, np.float64) for name in Actuator._fields])
LOAD = np.dtype([(name, np.float64) for name in Load._fields])


def stored_load(terms: Mapping[str, float]) -> Load:
    """Release 0.1.0 also wrote a two-link arm's coupling, which the mechanism now works out from the links."""
    return Load(**{name: float(value) for name, value in terms.items() if name != "coupling_kg_m2"})


def as_records(actuators: Sequence[Actuator], loads: Sequence[Load]) -> tuple[NDArray[np.void], NDArray[np.void]]:
    """One rig's joints as two [1, joints] record arrays, the form that the simulators take."""
    return np.array([[tuple(each) for each in actuators]], ACTUATOR), np.array([[tuple(each) for each in loads]], LOAD)

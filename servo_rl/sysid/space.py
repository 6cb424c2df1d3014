"""The terms that a fit may change, and what we believe of them beforehand.

A point of the space is a vector in standard deviations from the prior's centre. Terms that the logs cannot tell
apart therefore stay near the model's defaults, where the shield and other control modes need them.
"""

import math
from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.servos.parameters import MAX_DELAY_S, Actuator, Load
from servo_rl.sysid.prediction import Candidates


class Term(NamedTuple):
    """One fitted number, with its prior and its bounds."""

    name: str
    centre: float
    spread: float  # one standard deviation: of the logarithm, if `logarithmic`
    low: float = 0.0
    high: float = math.inf
    logarithmic: bool = False

    def deviations(self, value: float) -> float:
        return (math.log(value / self.centre) if self.logarithmic else value - self.centre) / self.spread


# These grow with the motor's strength. So strength, which only a known load can reveal, is one axis of the space.
_SCALED = ("armature_kg_m2", "viscous_nm_s", "coulomb_nm", "stribeck_nm", "inertia_kg_m2", "sine_nm", "cosine_nm")


class Bounds:
    """Some terms, and the points that they allow."""

    def __init__(self, terms: list[Term]) -> None:
        self._set_terms(terms)

    def _set_terms(self, terms: list[Term]) -> None:
        self.terms = terms
        self.lowest = np.array([term.deviations(term.low) for term in terms])
        self.highest = np.array([term.deviations(term.high) for term in terms])
        columns = np.array([term[1:] for term in terms]).T[..., None]
        self._centres, self._spreads, self._lows, self._highs, self._logarithmic = columns

    def clip(self, points: Array) -> Array:
        return np.clip(points, self.lowest, self.highest)

    def values(self, points: Array) -> Array:
        """From [candidates, terms] in deviations, to [terms, candidates] in their own units."""
        steps = self._spreads * points.T
        rows = np.where(self._logarithmic, self._centres * np.exp(steps * self._logarithmic), self._centres + steps)
        return np.asarray(rows.clip(self._lows, self._highs))


class Space(Bounds):
    """Maps points of the search to actuators and loads."""

    def __init__(
        self, servo: Actuator, supply_v: float, prior_scale: float, load: Load | None, rig: Load | None
    ) -> None:
        """`prior_scale` widens the motor's prior. `load` and `rig` are centres, or None where no log needs them."""
        self._servo = servo
        stall_nm = servo.stall_nm(supply_v)
        terms = _servo_terms(servo, stall_nm, prior_scale)
        terms += _load_terms(load, servo, stall_nm) if load else []
        terms += _rig_terms(rig, stall_nm) if rig else []
        super().__init__(terms)

    def with_terms(self, terms: Sequence[Term]) -> "Space":
        """With these as well."""
        changed = copy(self)
        changed._set_terms([*self.terms, *terms])
        return changed

    def with_term(self, name: str, **changes: Any) -> "Space":
        changed = copy(self)
        changed._set_terms([term._replace(**changes) if term.name == name else term for term in self.terms])
        return changed

    def without_gravity(self) -> "Space":
        """The part of this space in which the fitted load turns in a level plane."""
        return self.with_term("sine_nm", low=0.0, high=0.0).with_term("cosine_nm", low=0.0, high=0.0)

    def candidates(self, points: Array) -> Candidates:
        """From [candidates, terms]."""
        values = dict(zip((term.name for term in self.terms), self.values(points), strict=True))
        strength = self._servo.resistance_ohm / values["resistance_ohm"]
        values["saturation_per_a"] = values["saturation_per_a"] / strength
        for name in values.keys() & _SCALED:
            values[name] = values[name] * strength
        zero = np.zeros(len(points))
        sine_nm, cosine_nm = values.get("sine_nm", zero), values.get("cosine_nm", zero)
        load = [values.get("inertia_kg_m2", zero), np.hypot(sine_nm, cosine_nm), np.arctan2(cosine_nm, sine_nm)]
        rig = [zero, values.get("rig_nm", zero), values.get("mount_rad", zero)]
        actuator = [values.get(name, zero + fixed) for name, fixed in self._servo._asdict().items()]
        return Candidates(np.array(actuator), np.array(load), np.array(rig))


def _servo_terms(servo: Actuator, stall_nm: float, prior_scale: float) -> list[Term]:
    def factor(name: str, spread: float) -> Term:
        centre = getattr(servo, name)
        return Term(name, centre, spread, centre * math.exp(-4 * spread), centre * math.exp(4 * spread), True)

    def amount(name: str, spread: float, high: float = math.inf) -> Term:
        return Term(name, getattr(servo, name), spread, high=high)

    return [
        factor("kt_nm_a", 0.15 * prior_scale),
        factor("resistance_ohm", 0.25 * prior_scale),
        factor("armature_kg_m2", 0.25 * prior_scale),
        factor("gain_ratio", 0.4),
        Term("delay_s", servo.delay_s, 0.02, -MAX_DELAY_S, MAX_DELAY_S),  # a log may note its commands late
        amount("viscous_nm_s", 0.1 * servo.kt_nm_a**2 / servo.resistance_ohm),
        amount("coulomb_nm", 0.015 * stall_nm),
        amount("stribeck_nm", 0.015 * stall_nm),
        factor("stribeck_speed_rad_s", 0.7),
        factor("stribeck_exponent", 0.4),
        amount("motor_friction", 0.1, 0.8),
        amount("external_friction", 0.1, 0.8),
        amount("motor_stribeck", 0.1, 0.8),
        amount("external_stribeck", 0.1, 0.8),
        amount("derivative_duty_s", 0.02),
        Term("boost_duty", servo.boost_duty, 0.02, -0.1, 0.1),
        amount("saturation_per_a", 0.4 * servo.kt_nm_a / stall_nm),
        Term("friction_bias", servo.friction_bias, 0.1, -0.5, 0.5),
        amount("goal_s_per_rad", 0.1, 0.5),
        amount("backlash_rad", 0.01, 0.05),
    ]


def _load_terms(load: Load, servo: Actuator, stall_nm: float) -> list[Term]:
    """Gravity as a sine and a cosine part, which passes smoothly through a level load and any hanging angle."""
    gravity_spread_nm = 0.2 * stall_nm + 0.5 * load.gravity_nm
    return [
        Term("inertia_kg_m2", load.inertia_kg_m2, 3 * servo.armature_kg_m2 + load.inertia_kg_m2 + 0.025 * stall_nm),
        Term("sine_nm", load.gravity_nm * math.cos(load.offset_rad), gravity_spread_nm, -math.inf),
        Term("cosine_nm", load.gravity_nm * math.sin(load.offset_rad), gravity_spread_nm, -math.inf),
    ]


def _rig_terms(rig: Load, stall_nm: float) -> list[Term]:
    return [Term("mount_rad", rig.offset_rad, 0.07, -math.inf), Term("rig_nm", rig.gravity_nm, 0.01 * stall_nm)]

"""Masses for the links of a generated rig, such that they add up to its joints' lumped loads."""

import cmath
from collections.abc import Sequence
from typing import NamedTuple

from servo_rl.servos.parameters import GRAVITY_M_S2, Load

LEAST_GRAVITY_NM = 1e-6  # a link keeps a trace of weight, so that any load is a multiple of it
SOLID_SHARE = 0.9  # of the negative spread at which an arm's mass matrix turns singular


class LinkMass(NamedTuple):
    mass_kg: float
    centre_m: complex  # along the link and across it, at the link's length from its joint
    spread_kg_m2: float  # inertia about that centre; negative if the true mass lies nearer the joint


def is_level(loads: Sequence[Load], lengths_m: Sequence[float]) -> bool:
    """Whether the rig lies flat. A level arm's fitted loads have a trace of gravity, far less than its masses imply."""
    tip = loads[-1]
    weighs_nothing = not any(load.gravity_nm for load in loads) and loads[0].inertia_kg_m2 > 0
    return weighs_nothing or tip.gravity_nm < 0.5 * GRAVITY_M_S2 * tip.coupling_kg_m2 / lengths_m[0]


def moments_kg_m(loads: Sequence[Load], lengths_m: Sequence[float], level: bool) -> list[float]:
    """Mass times distance of all that each joint carries. A level rig shows only its last link's, in the coupling."""
    if not level:
        return [max(load.gravity_nm, LEAST_GRAVITY_NM) / GRAVITY_M_S2 for load in loads]
    return [max(loads[-1].coupling_kg_m2 / lengths_m[0], LEAST_GRAVITY_NM / GRAVITY_M_S2)] * len(loads)


def link_masses(loads: Sequence[Load], lengths_m: Sequence[float], level: bool) -> list[LinkMass]:
    """From the tip inwards, each link gets what its joint's load has beyond the later link."""
    links: list[LinkMass] = []
    beyond_kg = beyond_kg_m = beyond_kg_m2 = 0.0  # the later link's mass and moments, about its own joint
    for load, length_m, moment_kg_m in reversed(
        [*zip(loads, lengths_m, moments_kg_m(loads, lengths_m, level), strict=True)]
    ):
        own_kg_m = cmath.rect(moment_kg_m, load.offset_rad - loads[-1].offset_rad) - beyond_kg_m - beyond_kg * length_m
        mass_kg = 0.0 if level and links else abs(own_kg_m) / length_m
        placed_kg_m2 = beyond_kg_m2 + 2 * length_m * beyond_kg_m + (beyond_kg + mass_kg) * length_m**2
        links.insert(
            0, LinkMass(mass_kg, cmath.rect(length_m, cmath.phase(own_kg_m)), load.inertia_kg_m2 - placed_kg_m2)
        )
        beyond_kg, beyond_kg_m, beyond_kg_m2 = mass_kg, moment_kg_m, load.inertia_kg_m2
    return links


def solid_arm(inner: LinkMass, outer: LinkMass, armatures_kg_m2: Sequence[float]) -> tuple[list[LinkMass], float]:
    """Links that a solver can move, and the inertia that is left for the second rotor.

    A fit cannot tell a link's inertia from its rotor's, and may give the link less than any solid has.
    """
    inner_m2, outer_m2 = abs(inner.centre_m) ** 2, abs(outer.centre_m) ** 2
    inner = inner._replace(spread_kg_m2=max(inner.spread_kg_m2, -inner.mass_kg * inner_m2 - armatures_kg_m2[0] / 2))
    own_kg_m2 = armatures_kg_m2[0] + inner.spread_kg_m2 + inner.mass_kg * inner_m2
    least_kg_m2 = -SOLID_SHARE * outer.mass_kg * outer_m2 * own_kg_m2 / (own_kg_m2 + outer.mass_kg * inner_m2)
    borrowed_kg_m2 = max(least_kg_m2 - outer.spread_kg_m2, 0.0)
    outer = outer._replace(spread_kg_m2=outer.spread_kg_m2 + borrowed_kg_m2)
    return [inner, outer], max(armatures_kg_m2[1] - borrowed_kg_m2, armatures_kg_m2[1] / 2)

"""The numbers that describe a passive joint and its sensor, and how they change a mechanism's links."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from servo_rl.mechanism import Masses, Mechanism

LATEST_SENSOR_S = 0.2  # the longest delay that is simulated
TRACE = 1e-30  # keeps 0 / 0 at zero


class Passive(NamedTuple):
    """Like a pose, each radian stands for a metre on a slide, and each torque for a force."""

    mass_kg: float  # of the joint's own link
    length_m: float  # from a hinge's axis to that link's centre of mass
    inertia_kg_m2: float  # of that link about the axis. On a slide, the mass that resists: 7/5 of a rolling ball's
    viscous_nm_s: float
    coulomb_nm: float
    delay_s: float  # from a motion until a reading of it arrives. The wait for the next reading comes on top
    noise_rad: float  # standard deviation
    step_rad: float  # resolution
    rate_hz: float


PASSIVE = np.dtype([(name, np.float64) for name in Passive._fields])


def link_terms(mechanism: Mechanism, joint: int) -> tuple[float, float, float]:
    """A link's mass, length and inertia, as `Passive` has them."""
    mass_kg, centre_m, tensor_kg_m2, rotor_kg_m2 = (each[joint] for each in mechanism.masses)
    if mechanism.slides_m[joint]:
        return float(mass_kg), 0.0, float(mass_kg + rotor_kg_m2)
    axis = mechanism.axes[joint]
    length_m = float(np.linalg.norm(np.cross(axis, centre_m)))
    return float(mass_kg), length_m, float(mass_kg * length_m**2 + axis @ tensor_kg_m2 @ axis + rotor_kg_m2)


def resized(passive: Passive, size: float, slides: bool) -> Passive:
    """With the same mass and shape, and `size` times as long. A slide has no length, and resists that much more."""
    return passive._replace(
        length_m=passive.length_m * size, inertia_kg_m2=passive.inertia_kg_m2 * size ** (1 if slides else 2)
    )


def size_of(passive: Passive, other: Passive, slides: bool) -> float:
    """The size at which `other` would move as `passive` does."""
    slowness = [
        each.inertia_kg_m2 / (each.mass_kg * (1.0 if slides else each.length_m) + TRACE) for each in (passive, other)
    ]
    return slowness[0] / slowness[1]


def set_passive(mechanism: Mechanism, masses: Masses, passives: NDArray[np.void]) -> None:
    """Give the passive links of `masses`, whose arrays are [rigs, joints, ...], the PASSIVE records [rigs, sensors].

    Each link keeps its shape. What that shape cannot explain of an inertia, such as rolling, goes to its rotor.
    """
    for joint, wanted in enumerate(passives.T, mechanism.driven):
        own_kg, centre_m, tensor_kg_m2, _ = (each[joint] for each in mechanism.masses)
        axis, length_m = mechanism.axes[joint], link_terms(mechanism, joint)[1]
        scale, masses.mass_kg[:, joint] = wanted["mass_kg"] / (own_kg + TRACE), wanted["mass_kg"]
        if mechanism.slides_m[joint]:
            masses.rotor_kg_m2[:, joint] = np.maximum(wanted["inertia_kg_m2"] - wanted["mass_kg"], 0.0)
        else:
            along_m, stretch = axis * (axis @ centre_m), wanted["length_m"] / (length_m + TRACE)
            masses.centre_m[:, joint] = along_m + np.multiply.outer(stretch, centre_m - along_m)
            spread_kg_m2 = np.maximum(wanted["inertia_kg_m2"] - wanted["mass_kg"] * wanted["length_m"] ** 2, 0.0)
            own_kg_m2 = axis @ tensor_kg_m2 @ axis
            scale = np.minimum(spread_kg_m2 / (own_kg_m2 + TRACE), 4 * scale)
            masses.rotor_kg_m2[:, joint] = np.maximum(spread_kg_m2 - scale * own_kg_m2, 0.0)
        masses.inertia_kg_m2[:, joint] = np.multiply.outer(scale, tensor_kg_m2)


def as_passive_records(passives: Sequence[Passive]) -> NDArray[np.void]:
    """One rig's passive joints as [1, sensors] records."""
    return np.array([tuple(each) for each in passives], PASSIVE)[None]


def with_passives(mechanism: Mechanism, passives: Sequence[Passive]) -> Mechanism:
    if not passives:
        return mechanism
    masses = Masses(*(each[None].copy() for each in mechanism.masses))
    set_passive(mechanism, masses, as_passive_records(passives))
    return replace(mechanism, masses=Masses(*(each[0] for each in masses)))

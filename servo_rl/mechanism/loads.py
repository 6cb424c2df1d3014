"""Between a mechanism's links and its joints' lumped loads, which are what a fit measures and training varies."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from servo_rl.mechanism import BASE, DOWN, WEIGHTLESS_NM, Array, Masses, Mechanism
from servo_rl.mechanism.passive import TRACE, set_passive
from servo_rl.servos.parameters import GRAVITY_M_S2, LOAD, Actuator, Load

LEAST_TILT = math.sin(math.radians(15))  # on an axis nearer to upright, a fitted weight says little about the masses
MOST_SCALE, HEAVIEST_LINK_KG = 4.0, 40.0
SHORTEST_LEVER_M = 0.1  # a weight that the mechanism lacks is put no nearer to its joint, unless its inertia says so
LENT_SHARE = 0.8  # of a servo's armature, that may stand for inertia which a fit denies to its link
SLOPE_STEP_RAD = 1e-5


def tilts(mechanism: Mechanism) -> Array:
    """[joints]: 0 for an upright axis, on which gravity has no hold, up to 1 for a horizontal one."""
    return np.asarray(np.linalg.norm(np.cross(mechanism.axes, DOWN), axis=1))


def lumped_loads(mechanism: Mechanism) -> list[Load]:
    """What each servo carries with every joint at zero. A slide's weight is no sine of its angle, and is left out."""
    zero = np.zeros(mechanism.joints)
    loads = []
    for joint, inertia_kg_m2 in enumerate(np.diag(mechanism.mass_matrix(zero))[: mechanism.driven].tolist()):
        gravity_nm, turn_rad = map(float, mechanism.swing(zero, joint))
        weighs = gravity_nm > WEIGHTLESS_NM and not mechanism.slides_m[joint]
        loads.append(Load(inertia_kg_m2, gravity_nm, round(-turn_rad, 14) + 0.0) if weighs else Load(inertia_kg_m2))
    return loads


class Extremes(NamedTuple):
    """The worst that each joint meets within its range and the others'. Each is [joints]."""

    holding_nm: Array  # the size of the torque
    inertia_kg_m2: Array
    pull_below_nm: Array  # gravity's torque outwards at the low end of the range, or zero
    pull_above_nm: Array
    least_slope_nm_rad: Array  # of the holding torque with the joint's own angle; negative where it is top-heavy


def extremes(mechanism: Mechanism, low: Array, high: Array) -> Extremes:
    poses, own = mechanism.sample_poses(low, high), np.eye(mechanism.joints)[:, None]

    def own_nm(angles: Array) -> Array:
        """[poses, joints]: each joint's holding torque, if it alone is moved to its angle."""
        return np.asarray(np.einsum("jpj->pj", mechanism.holding_nm(np.where(own, angles, poses))))

    holding_nm = mechanism.holding_nm(poses)
    return Extremes(
        np.abs(holding_nm).max(axis=0),
        np.einsum("pjj->pj", mechanism.mass_matrix(poses[:1] if mechanism.is_levers else poses)).max(axis=0),
        own_nm(poses.min(axis=0)).max(axis=0).clip(0),
        (-own_nm(poses.max(axis=0))).max(axis=0).clip(0),
        (own_nm(poses + SLOPE_STEP_RAD) - holding_nm).min(axis=0) / SLOPE_STEP_RAD,
    )


def disproves(loads: Sequence[Load], mechanism: Mechanism) -> bool:
    """Whether a lone servo carries a weight that no masses on its nearly upright axis could explain."""
    if mechanism.joints > 1 or not mechanism.is_levers or tilts(mechanism)[0] > LEAST_TILT:
        return False
    return loads[0].gravity_nm > 2 * lumped_loads(mechanism)[0].gravity_nm


def with_loads(mechanism: Mechanism, loads: Sequence[Load], actuators: Sequence[Actuator]) -> Mechanism:
    """The mechanism with its masses changed so that each servo carries its load."""
    armatures_kg_m2 = np.array([[each.armature_kg_m2 for each in actuators]])
    masses = Loader(mechanism).masses(np.array([[tuple(load) for load in loads]], LOAD), armatures_kg_m2)
    return replace(mechanism, masses=Masses(*(each[0] for each in masses)))


class _Hinge(NamedTuple):
    """What `Loader` needs of one joint again and again."""

    across: Array  # [3, 3] takes from a vector its part along the axis
    about: Array  # [9] takes from a tensor its inertia about the axis
    weighing: Array | None  # [2, 3] from a weight's cosine and sine parts to a mass moment; None if upright
    rod: Array  # [3, 3] the shape that added inertia has

    @classmethod
    def of(cls, axis: Array, centre_m: Array) -> "_Hinge":
        side = np.cross(axis, DOWN)
        tilted = side @ side > LEAST_TILT**2
        weighing = np.array([np.cross(side, axis), side]) / (GRAVITY_M_S2 * (side @ side)) if tilted else None
        return cls(rod_inertia(axis), np.outer(axis, axis).ravel(), weighing, rod_inertia(radial(centre_m, axis)))

    def inertia_kg_m2(self, tensors: Array) -> Array:
        return np.asarray(tensors.reshape(-1, 9) @ self.about)


class Loader:
    """Finds solid links, near to a mechanism's own, that add up to given loads.

    The servos' links are first scaled alike. Then, from the tip inwards, each link's centre and inertia make up
    what its joint still lacks. Loads that no solid could have get the nearest that one can, so the mass matrix stays
    sound.
    """

    def __init__(self, mechanism: Mechanism) -> None:
        self._mechanism, self._hinges = mechanism, list(map(_Hinge.of, mechanism.axes, mechanism.masses.centre_m))
        own = np.array([tuple(load) for load in lumped_loads(mechanism)], LOAD)
        weighs = own["gravity_nm"][tilts(mechanism)[: len(own)] > LEAST_TILT].any()
        self._measure = "gravity_nm" if weighs else "inertia_kg_m2"
        self._size = own[self._measure].sum()

    def masses(
        self, loads: NDArray[np.void], armatures_kg_m2: Array, passives: NDArray[np.void] | None = None
    ) -> Masses:
        """From LOAD records and armatures as [rigs, servos], to masses as [rigs, joints, ...].

        Passive links stay as they are, unless PASSIVE records are given as [rigs, sensors].
        """
        mechanism, rigs = self._mechanism, len(loads)
        scale = np.minimum(loads[self._measure].sum(axis=1) / self._size, MOST_SCALE) if self._size else np.ones(rigs)
        own, scales = mechanism.masses, np.where(np.arange(mechanism.joints) < mechanism.driven, scale[:, None], 1.0)
        masses = Masses(
            scales * own.mass_kg,
            own.centre_m[None].repeat(rigs, axis=0),
            scales[:, :, None, None] * own.inertia_kg_m2,
            np.zeros((rigs, mechanism.joints)),
        )
        masses.rotor_kg_m2[:, mechanism.driven :] = own.rotor_kg_m2[mechanism.driven :]
        if passives is not None:
            set_passive(mechanism, masses, passives)
        # What the links beyond each joint add to its mass moment and its inertia.
        beyond_kg_m, beyond_kg_m2 = np.zeros((mechanism.joints, rigs, 3)), np.zeros((mechanism.joints, rigs))
        for link in reversed(mechanism.outwards):
            one = Masses(*(each[:, link] for each in masses))
            if link < mechanism.driven and not mechanism.slides_m[link]:
                self._match(link, one, loads[:, link], armatures_kg_m2[:, link], beyond_kg_m[link], beyond_kg_m2[link])
            joint = mechanism.parents[link]
            while joint != BASE:
                arm_m = one.centre_m + (mechanism.anchors_m[link] - mechanism.anchors_m[joint])
                beyond_kg_m[joint] += one.mass_kg[:, None] * arm_m
                hinge = self._hinges[joint]
                beyond_kg_m2[joint] += one.mass_kg * _square(arm_m @ hinge.across) + hinge.inertia_kg_m2(
                    one.inertia_kg_m2
                )
                joint = mechanism.parents[joint]
        return masses

    def _match(
        self, joint: int, link: Masses, load: NDArray[np.void], armature_kg_m2: Array,
        beyond_kg_m: Array, beyond_kg_m2: Array,
    ) -> None:  # fmt: skip
        """Change `link`, whose arrays are [rigs, ...], in place."""
        hinge, centre_m = self._hinges[joint], self._mechanism.masses.centre_m[joint]
        if hinge.weighing is None:
            moment_kg_m = np.multiply.outer(link.mass_kg, centre_m @ hinge.across)
        else:
            parts_nm = load["gravity_nm"] * np.array([np.cos(load["offset_rad"]), np.sin(load["offset_rad"])])
            moment_kg_m = parts_nm.T @ hinge.weighing - beyond_kg_m @ hinge.across
        lent_kg_m2 = LENT_SHARE * armature_kg_m2
        wanted_kg_m2 = np.maximum(load["inertia_kg_m2"] - beyond_kg_m2, -lent_kg_m2 / 2)
        room_kg_m2 = wanted_kg_m2 + lent_kg_m2 + TRACE

        # Without a bound, each link would need a larger counterweight than the last to make up an absurd load.
        moment_kg_m *= np.sqrt(np.minimum(HEAVIEST_LINK_KG * room_kg_m2 / (_square(moment_kg_m) + TRACE), 1.0))[:, None]
        squared = _square(moment_kg_m)
        farthest_m = max(math.hypot(*centre_m), SHORTEST_LEVER_M)
        link.mass_kg[:] = np.maximum(link.mass_kg, np.maximum(np.sqrt(squared) / farthest_m, squared / room_kg_m2))
        link.centre_m[:] = moment_kg_m / (link.mass_kg[:, None] + TRACE) + (centre_m - centre_m @ hinge.across)
        point_kg_m2, spread_kg_m2 = squared / (link.mass_kg + TRACE), hinge.inertia_kg_m2(link.inertia_kg_m2)
        kept = np.minimum(np.maximum(room_kg_m2 - point_kg_m2, 0.0) / (spread_kg_m2 + TRACE), 1.0)
        lacking_kg_m2 = wanted_kg_m2 - point_kg_m2 - kept * spread_kg_m2
        link.rotor_kg_m2[:] = np.minimum(lacking_kg_m2, 0.0)
        link.inertia_kg_m2[:] *= kept[:, None, None]
        link.inertia_kg_m2[:] += np.multiply.outer(np.maximum(lacking_kg_m2, 0.0), hinge.rod)


def rod_inertia(direction: Array) -> Array:
    """The tensor of a thin rod along a unit vector, for 1 kg·m² about any line across it."""
    return np.asarray(np.eye(3) - np.outer(direction, direction))


def radial(towards: Array, axis: Array) -> Array:
    """A unit vector at right angles to the axis, and as near to `towards` as can be."""
    choices = np.vstack([towards * 1e6, np.eye(3)]) @ rod_inertia(axis)
    longest = choices[_square(choices).argmax()]
    return np.asarray(longest / np.linalg.norm(longest))


def _square(vectors: Array) -> Array:
    return np.asarray(np.einsum("ri,ri->r", vectors, vectors))

"""What a fit changes in a description. Only masses change, so a twin can move neither the tip nor a link's shape."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from servo_rl.mechanism import Array, Masses, Mechanism
from servo_rl.mechanism.loads import lumped_loads
from servo_rl.mechanism.passive import TRACE
from servo_rl.servos.parameters import Load


class Correction(NamedTuple):
    """How one servo's link differs from its description."""

    mass_ratio: float = 1.0
    payload_kg: float = 0.0  # at the tip, on the link that has it
    shift_x_m: float = 0.0  # of the link's centre with its payload, in the base's frame at the zero pose
    shift_y_m: float = 0.0
    shift_z_m: float = 0.0
    zero_rad: float = 0.0  # as far as gravity shows, the joint is at this angle when it reads zero


AS_DESCRIBED = Correction()


def corrected(mechanism: Mechanism, corrections: Sequence[Correction]) -> Mechanism:
    """With one correction for each servo. Their zeros act through `corrected_loads`."""
    if all(each == AS_DESCRIBED for each in corrections):
        return mechanism
    table = np.array([*corrections, *[AS_DESCRIBED] * (mechanism.joints - mechanism.driven)])
    ratio, payload_kg, shift_m, own = table[:, 0], table[:, 1], table[:, 2:5], mechanism.masses
    link_kg = ratio * own.mass_kg
    share = payload_kg / (link_kg + payload_kg + TRACE)
    apart_m = mechanism.tip_offset_m - own.centre_m
    inertia_kg_m2 = ratio[:, None, None] * own.inertia_kg_m2 + (share * link_kg)[:, None, None] * _unit_inertia(apart_m)
    centre_m = own.centre_m + share[:, None] * apart_m + shift_m
    return replace(mechanism, masses=Masses(link_kg + payload_kg, centre_m, inertia_kg_m2, own.rotor_kg_m2))


def corrected_loads(mechanism: Mechanism, corrections: Sequence[Correction]) -> list[Load]:
    """What each servo carries when every joint reads zero."""
    mechanism = corrected(mechanism, corrections)
    pose, loads = np.zeros(mechanism.joints), lumped_loads(mechanism)
    pose[: mechanism.driven] = [each.zero_rad for each in corrections]
    for joint, load in enumerate(loads):
        if load.gravity_nm:
            gravity_nm, turn_rad = mechanism.swing(pose, joint)
            loads[joint] = load._replace(gravity_nm=float(gravity_nm), offset_rad=-float(turn_rad))
    return loads


def _unit_inertia(places_m: Array) -> Array:
    """[points, 3, 3]: of one kilogram at each place."""
    outer = places_m[:, :, None] * places_m[:, None, :]
    return np.asarray(np.einsum("pii->p", outer)[:, None, None] * np.eye(3) - outer)

"""A mechanism with its passive joints locked, for all that deals with the servos alone."""

import numpy as np

from servo_rl.mechanism import BASE, Masses, Mechanism, Shape
from servo_rl.mechanism.description import FileLink, fused


def servos_only(mechanism: Mechanism) -> Mechanism:
    """Each passive link is fixed, at its zero, to the link that carries it."""
    driven, own = mechanism.driven, mechanism.masses
    if driven == mechanism.joints:
        return mechanism
    link_of, anchors_m = {BASE: BASE}, np.vstack([mechanism.anchors_m, np.zeros(3)])
    for link in mechanism.outwards:
        link_of[link] = link if link < driven else link_of[mechanism.parents[link]]
    shifts_m = {link: anchors_m[link] - anchors_m[carrier] for link, carrier in link_of.items()}
    parts = [
        FileLink(link_of[link], own.mass_kg[link], own.centre_m[link] + anchors_m[link], own.inertia_kg_m2[link])
        for link in range(mechanism.joints)
    ]
    links = [fused([part for part in parts if part.joint == link], anchors_m[link]) for link in range(driven)]
    tip_link = link_of[mechanism.tip_link]
    return Mechanism(
        names=mechanism.names[:driven],
        parents=tuple(link_of[parent] for parent in mechanism.parents[:driven]),
        driven=driven,
        anchors_m=anchors_m[:driven],
        axes=mechanism.axes[:driven],
        slides_m=mechanism.slides_m[:driven],
        masses=Masses(*map(np.array, zip(*links, strict=True)))._replace(rotor_kg_m2=own.rotor_kg_m2[:driven]),
        tip_link=max(tip_link, 0),
        tip_offset_m=(mechanism.tip_offset_m + shifts_m[mechanism.tip_link]) * (tip_link != BASE),
        shapes=tuple(Shape(link_of[link], corners_m + shifts_m[link]) for link, corners_m in mechanism.shapes),
    )

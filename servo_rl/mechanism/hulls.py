"""A mechanism's links as a few convex solids, each in the frame of a box that fits it closely."""

import itertools
from typing import NamedTuple

import numpy as np

from servo_rl.mechanism import BASE, Array, Mechanism, Shape

MOST_SOLIDS_PER_LINK = 4
ROD_HALF_WIDTH_M = 0.02  # about that of a servo in its bracket

_GRID = np.array([way for way in itertools.product(range(-2, 3), repeat=3) if np.gcd.reduce(way) == 1])
DIRECTIONS = _GRID / np.linalg.norm(_GRID, axis=1, keepdims=True)


class Solid(NamedTuple):
    """A convex part of a link, and the box around it."""

    link: int
    centre_m: Array  # of the box, from the link's joint
    axes: Array  # [3, 3]: each row is one of the box's
    half_m: Array  # its size along each
    corners_m: Array  # [corners, 3] of the solid itself, in the box's frame


def outline(points_m: Array) -> Array:
    """The farthest of these points in each of `DIRECTIONS`."""
    return np.asarray(np.unique(points_m[[(points_m @ way).argmax() for way in DIRECTIONS]], axis=0))


def with_rods(mechanism: Mechanism) -> tuple[Shape, ...]:
    """Its shapes, and for each link that has none a rod through its joints, its mass and the tip."""
    cube_m = ROD_HALF_WIDTH_M * np.array(list(itertools.product((-1, 1), repeat=3)))
    rods = []
    for link in sorted(set(range(mechanism.joints)) - {shape.link for shape in mechanism.shapes}):
        points_m = [
            np.zeros(3),
            mechanism.masses.centre_m[link],
            *mechanism.offsets_m[np.equal(mechanism.parents, link)],
        ]
        points_m += [mechanism.tip_offset_m] * (link == mechanism.tip_link)
        rods.append(Shape(link, outline((np.array(points_m)[:, None] + cube_m).reshape(-1, 3))))
    return (*mechanism.shapes, *rods)


def solids_of(shapes: tuple[Shape, ...]) -> list[Solid]:
    """A link with many shapes has its neighbouring ones joined."""
    solids = []
    for link in sorted({shape.link for shape in shapes} | {BASE}):
        parts = [shape.corners_m for shape in shapes if shape.link == link]
        if len(parts) > MOST_SOLIDS_PER_LINK:
            middles_m = np.array([part.mean(axis=0) for part in parts])
            order = np.argsort(middles_m @ _principal_axes(middles_m)[0])
            groups = np.array_split(order, MOST_SOLIDS_PER_LINK)
            parts = [outline(np.vstack([parts[index] for index in group])) for group in groups]
        solids += [_boxed(link, part) for part in parts]
    return solids


def _principal_axes(points_m: Array) -> Array:
    """As rows, the longest first."""
    spread_m = points_m - points_m.mean(axis=0)
    return np.asarray(np.linalg.eigh(spread_m.T @ spread_m)[1].T[::-1])


def _boxed(link: int, corners_m: Array) -> Solid:
    axes = min(np.eye(3), _principal_axes(corners_m), key=lambda each: np.ptp(corners_m @ each.T, axis=0).prod())
    along_m = corners_m @ axes.T
    middle_m = (along_m.min(axis=0) + along_m.max(axis=0)) / 2
    return Solid(link, middle_m @ axes, axes, np.ptp(along_m, axis=0) / 2, along_m - middle_m)

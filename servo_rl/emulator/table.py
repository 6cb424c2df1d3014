"""The table under an emulated arm: a stiff, damped, frictionless floor that pushes on each link's lowest corner."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from servo_rl.backend import Array
from servo_rl.kernels.jit import inline, kernel
from servo_rl.mechanism import BASE, Mechanism
from servo_rl.mechanism.hulls import with_rods

FINER_STEPS = 4  # for each physics step that a rig with no table would take
CONTACT_RAD_S, CONTACT_DAMPING = 560.0, 0.8  # as stiff as those steps bear
DEEPEST_M = 0.005  # a link that is put further in is pushed out no harder
LEAST_LEVER_M = 1e-4  # a corner that no joint can raise is left alone

_LINK = np.dtype(
    [
        *((name, np.int64) for name in ("index", "parent", "first_corner", "end_corner")),
        *((name, np.float64) for name in ("slide_m", "armature_kg_m2")),
        *((name, np.float64, 3) for name in ("offset_m", "axis")),
    ]
)


class Contact(NamedTuple):
    """What the links and the table have had to do with each other, with torque on or off."""

    lowest_m: float  # the least height over the table of any link that can rise and fall
    touching_s: float
    fastest_m_s: float  # at which a link came down on it


class Table(NamedTuple):
    """As the kernels take it. With no table it has no links."""

    height_m: float
    links: NDArray[np.void]  # from the base outwards
    corners_m: Array
    frames: Array  # [links + 1, 4, 3]: three axes and a place, and last the base's
    levers_m: Array  # [links] how far a corner rises for each unit of each joint
    record: Array  # a `Contact`


def make_table(mechanism: Mechanism, armatures_kg_m2: Array, height_m: float | None) -> Table:
    shapes = with_rods(mechanism)
    rows, corners_m = [], np.empty((0, 3))
    for link in () if height_m is None else mechanism.outwards:
        first = len(corners_m)
        corners_m = np.vstack([corners_m, *(shape.corners_m for shape in shapes if shape.link == link)])
        joint = mechanism.slides_m[link], armatures_kg_m2[link], mechanism.offsets_m[link], mechanism.axes[link]
        rows.append((link, mechanism.parents[link], first, len(corners_m), *joint))
    frames = np.tile(np.eye(4, 3), (len(rows) + 1, 1, 1))
    return Table(height_m or 0.0, np.array(rows, _LINK), corners_m, frames, np.zeros(len(rows)), no_contact())


def no_contact() -> Array:
    return np.array(Contact(math.inf, 0.0, 0.0))


@kernel
def push_back(table: Any, pose: Array, speeds: Array, push_nm: Array, step_s: float) -> None:
    """Add the table's torque on each joint to `push_nm`."""
    touching = 0
    for link in table.links:
        _place(table.frames[link.index], table.frames[link.parent], link, pose[link.index])
        touching += _lowest(table, link)[1] < table.height_m
    touched = False
    for link in table.links:
        corner, height_m = _lowest(table, link)
        mobility = _find_levers(table, link, corner) if corner >= 0 else 0.0
        if not mobility:
            continue
        table.record[0] = min(table.record[0], height_m - table.height_m)
        if height_m >= table.height_m:
            continue
        rising_m_s, touched = 0.0, True
        for joint in range(len(table.links)):
            rising_m_s += table.levers_m[joint] * speeds[joint]
        table.record[2] = max(table.record[2], -rising_m_s)
        # The rotors alone give a mass that is too small, so the spring is never too stiff for the step.
        depth_m, mass_kg = min(table.height_m - height_m, DEEPEST_M), 1 / (mobility * touching)
        force_n = max(mass_kg * CONTACT_RAD_S * (CONTACT_RAD_S * depth_m - CONTACT_DAMPING * rising_m_s), 0.0)
        for joint in range(len(table.links)):
            push_nm[joint] += force_n * table.levers_m[joint]
    table.record[1] += step_s * touched


@inline
def _place(frame: Array, parent: Array, link: Any, pose: float) -> None:
    cosine, sine = (1.0, 0.0) if link.slide_m else (math.cos(pose), math.sin(pose))
    axis = link.axis
    for world in range(3):
        along = parent[0, world] * axis[0] + parent[1, world] * axis[1] + parent[2, world] * axis[2]
        frame[3, world] = parent[3, world] + link.slide_m * pose * along
        for own in range(3):
            second, third = (own + 1) % 3, (own + 2) % 3
            about = axis[third] * parent[second, world] - axis[second] * parent[third, world]
            frame[own, world] = cosine * parent[own, world] + sine * about + (1 - cosine) * axis[own] * along
            frame[3, world] += link.offset_m[own] * parent[own, world]


@inline
def _turned(frame: Array, vector: Array, world: int) -> float:
    return float(frame[0, world] * vector[0] + frame[1, world] * vector[1] + frame[2, world] * vector[2])


@inline
def _lowest(table: Any, link: Any) -> tuple[int, float]:
    """The link's lowest corner, or -1 if it has none, and its height."""
    frame, lowest, lowest_m = table.frames[link.index], -1, 1e9
    for corner in range(link.first_corner, link.end_corner):
        height_m = frame[3, 2] + _turned(frame, table.corners_m[corner], 2)
        if height_m < lowest_m:
            lowest, lowest_m = corner, height_m
    return lowest, lowest_m


@inline
def _find_levers(table: Any, link: Any, corner: int) -> float:
    """Fill `table.levers_m`. Returns the corner's acceleration for each newton, if only rotors had mass."""
    frame, corner_m = table.frames[link.index], table.corners_m[corner]
    x_m, y_m = frame[3, 0] + _turned(frame, corner_m, 0), frame[3, 1] + _turned(frame, corner_m, 1)
    table.levers_m[:], mobility, above = 0.0, 0.0, link.index
    for place in range(len(table.links) - 1, BASE, -1):
        joint = table.links[place]
        if joint.index == above:
            at = table.frames[above]
            turning_m = _turned(at, joint.axis, 0) * (y_m - at[3, 1]) - _turned(at, joint.axis, 1) * (x_m - at[3, 0])
            lever_m = joint.slide_m * _turned(at, joint.axis, 2) if joint.slide_m else turning_m
            if abs(lever_m) > LEAST_LEVER_M:
                table.levers_m[above] = lever_m
                mobility += lever_m * lever_m / joint.armature_kg_m2
            above = joint.parent
    return mobility

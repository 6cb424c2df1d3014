"""The built-in robots, which need no file and no compiler."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from servo_rl.errors import SetupError, suggest
from servo_rl.mechanism import BASE, Shape
from servo_rl.mechanism.description import Description, FileJoint, FileLink

Vector = tuple[float, float, float]
Section = tuple[int, int, int, int, int]  # a rectangle in mm: its x, its least and most y, and its least and most z


class Robot(NamedTuple):
    """A description, and what a bench file would otherwise have to say about it."""

    description: Description
    tip: str
    rest_rad: dict[str, float]  # by joint: the folded pose, in which it lies with torque off
    grippers: tuple[str, ...]  # the joints that only open and close


class _Link(NamedTuple):
    """A link and its joint, in the base's frame with every joint at zero. Each rides on the one before."""

    name: str
    joint: str
    anchor_mm: Vector
    axis: Vector
    range_deg: tuple[float, float]
    rest_deg: float
    mass_g: float
    centre_mm: Vector
    inertia_kg_mm2: tuple[float, ...]  # xx, yy, zz, xy, xz, yz
    shapes: Sequence[Sequence[Section]]  # each is the convex hull of its sections


def _box(x: tuple[int, int], y: tuple[int, int], z: tuple[int, int]) -> list[Section]:
    return [(end, *y, *z) for end in x]


# The dimensions and masses are those that TheRobotStudio publishes for the SO-101 (SO-ARM100, Apache-2.0), with the
# zeros of its "new calibration". Each shape encloses one or more of the maker's meshes.
_SO101_BASE = (
    [(-23, -44, 44, -3, 70), (23, -58, 58, -3, 72), (65, -32, 32, -3, 13)],
    _box((-32, 54), (-26, 26), (24, 69)),
)
_SO101_LINKS = (
    _Link(
        "shoulder_link", "shoulder_pan", (38.835, 0.0, 62.4), (0, 0, -1), (-110, 110), 0,
        100.0, (69.596, -0.017, 87.671), (83.76, 81.04, 23.98, -0.08, -1.16, -0.15),
        ([(26, -6, 5, 16, 70), (52, -26, 30, 16, 101), (90, -28, 26, 16, 101)], _box((56, 82), (-20, 20), (81, 127))),
    ),
    _Link(
        "upper_arm_link", "shoulder_lift", (69.235, -18.278, 116.6), (0, 1, 0), (-100, 100), -100,
        103.0, (77.616, 0.131, 206.447), (147.32, 142.49, 40.80, -0.01, -19.78, 0.04),
        (_box((57, 82), (-32, 36), (104, 247)), _box((61, 108), (-20, 20), (216, 242))),
    ),
    _Link(
        "lower_arm_link", "elbow_flex", (97.234, -18.278, 229.17), (0, 1, 0), (-96.83, 96.83), 90,
        104.0, (195.304, 0.006, 232.414), (28.74, 145.29, 159.84, -1.26, -7.41, -0.05),
        (
            _box((85, 217), (-31, 35), (217, 242)),
            _box((187, 217), (-27, 30), (214, 252)),
            _box((196, 243), (-20, 20), (221, 247)),
        ),
    ),
    _Link(
        "wrist_link", "wrist_flex", (232.134, -18.277, 234.37), (0, 1, 0), (-95, 95), 69,
        79.0, (270.748, 9.839, 234.474), (25.39, 21.00, 36.83, -3.64, 0.02, 0.05),
        ([(220, -27, 25, 226, 244), (232, -29, 34, 221, 247), (275, -27, 36, 218, 256), (299, -5, 35, 219, 250)],),
    ),
    _Link(
        "gripper_link", "wrist_roll", (293.234, -0.177, 234.37), (-1, 0, 0), (-157.21, 162.79), 0,
        87.0, (318.421, 0.058, 234.596), (34.51, 43.36, 27.51, -0.23, 5.73, 0.44),
        ([(292, -12, 12, 229, 246), (298, -31, 31, 198, 267), (336, -21, 21, 198, 265), (398, -4, 4, 221, 226)],),
    ),
    _Link(
        "moving_jaw_so101_v1_link", "gripper", (316.634, 17.618, 255.461), (0, -0.998815, -0.048663), (-10, 100), 0,
        12.0, (346.658, -1.557, 252.951), (1.89, 5.29, 6.61, -0.13, 0.31, -0.06),
        ([(306, -28, 24, 243, 267), (330, -25, 23, 243, 265), (378, -11, 9, 242, 259), (399, -4, 3, 241, 247)],),
    ),
)  # fmt: skip


def _shape(link: int, sections: Sequence[Section]) -> Shape:
    corners_mm = [(x, y, z) for x, *ends in sections for y in ends[:2] for z in ends[2:]]
    return Shape(link, np.array(corners_mm) / 1e3)


def _serial_arm(
    base: Sequence[Sequence[Section]], links: Sequence[_Link], tip: str, tip_link: int, tip_mm: Vector
) -> Robot:
    """The last joint is the gripper."""
    description = Description([], [], {tip: (tip_link, np.array(tip_mm) / 1e3)}, [_shape(BASE, each) for each in base])
    for index, link in enumerate(links):
        anchor_m, axis = np.array(link.anchor_mm) / 1e3, np.array(link.axis) / math.hypot(*link.axis)
        limits_rad = math.radians(link.range_deg[0]), math.radians(link.range_deg[1])
        inertia_kg_m2 = np.array(link.inertia_kg_mm2)[[[0, 3, 4], [3, 1, 5], [4, 5, 2]],] / 1e6
        description.joints.append(FileJoint(link.joint, "hinge", index - 1, anchor_m, axis, limits_rad, False))
        description.parts.append(FileLink(index, link.mass_g / 1e3, np.array(link.centre_mm) / 1e3, inertia_kg_m2))
        description.points_m[link.name] = index, anchor_m
        description.shapes.extend(_shape(index, each) for each in link.shapes)
    return Robot(description, tip, {link.joint: math.radians(link.rest_deg) for link in links}, (links[-1].joint,))


ROBOTS = {"so101": _serial_arm(_SO101_BASE, _SO101_LINKS, "gripper_frame_link", 4, (391.361, -0.009, 226.47))}


def find_robot(name: str) -> Robot:
    if name not in ROBOTS:
        raise SetupError(
            f"there is no built-in robot {name[:100]!r}. {suggest(name, ROBOTS)} Or name a file with urdf."
        )
    return ROBOTS[name]

"""The built-in rotary pendulum, part by part. hardware/furuta.md lists the same parts, and sim/furuta.urdf has them."""

import itertools

import numpy as np

from servo_rl.mechanism import BASE, Shape
from servo_rl.mechanism.description import Description, FileJoint, FileLink

ARM, PENDULUM = 0, 1
PIVOT_M = np.array([0.15, 0.0, 0.015])  # from the servo's horn, with the arm along x
DAMPING_NM_S, FRICTION_NM = 3e-5, 6e-5  # estimates for two small shielded bearings with their grease washed out

# Each part is taken as a solid box: its link, its mass in grams, and its centre and size in millimetres.
_PARTS = (
    (BASE, 18.0, (-8, 0, -13), (34, 20, 26)),  # the servo
    (ARM, 20.0, (60, 0, 10), (154, 16, 20)),  # the printed arm and its screws
    (ARM, 1.6, (55, 0, 15), (4, 10, 10)),  # the bearings
    (ARM, 1.6, (135, 0, 15), (4, 10, 10)),
    (ARM, 3.5, (40, 0, 15), (4, 23, 23)),  # the encoder's board
    (ARM, 3.0, (20, 0, 30), (40, 4, 30)),  # as much of its cable as turns with the arm
    (PENDULUM, 6.1, (100, 0, 15), (110, 3, 3)),  # the steel shaft
    (PENDULUM, 1.0, (46, 0, 15), (6, 8, 8)),  # the magnet and its holder
    (PENDULUM, 2.0, (150, 0, 12), (10, 10, 16)),  # the hub
    (PENDULUM, 2.2, (150, 0, -85), (3, 3, 200)),  # the carbon rod
    (PENDULUM, 2.5, (150, 0, -180), (10, 10, 5)),  # the weight
)


def _description() -> Description:
    joints = [
        FileJoint("arm", "hinge", BASE, np.zeros(3), np.array([0.0, 0.0, 1.0]), None, False),
        FileJoint("pendulum", "hinge", ARM, PIVOT_M, np.array([1.0, 0.0, 0.0]), None, True, DAMPING_NM_S, FRICTION_NM),
    ]
    description, corners = Description(joints, [], {}, []), np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
    for link, mass_g, centre_mm, size_mm in _PARTS:
        mass_kg, centre_m, size_m = mass_g / 1e3, np.array(centre_mm) / 1e3, np.array(size_mm) / 1e3
        description.parts.append(FileLink(link, mass_kg, centre_m, np.diag(size_m @ size_m - size_m**2) * mass_kg / 12))
        description.shapes.append(Shape(link, centre_m + corners * size_m))
    return description


ROTARY_PENDULUM = _description()

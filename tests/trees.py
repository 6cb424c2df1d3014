"""Rigs of several joints: from simple keys, and random trees as MJCF text, which MuJoCo can judge."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from servo_rl.bench.file import parse_bench
from servo_rl.mechanism.compiler import compile_description
from servo_rl.mechanism.description import build

PAN_TILT = [{"mass_kg": 0.08, "length_m": 0.03}, {"mass_kg": 0.4, "length_m": 0.15, "vertical": True}]
THREE_JOINTS = [PAN_TILT[0], *[{"mass_kg": 0.15, "arm_mass_kg": 0.04, "length_m": 0.14, "vertical": True}] * 2]


def keyed_bench(loads, model="XL330-M288", **keys):
    servos = [
        {"id": at, "model": model, "range_deg": [-90, 90], "load": load} | keys for at, load in enumerate(loads, 1)
    ]
    return parse_bench({"baud": 1_000_000, "servo": servos})


def _text(values):
    return " ".join(map(repr, np.ravel(values).tolist()))


def random_mjcf(rng, joints, slide_share=0.25, size_m=0.1):
    """Joint i is named j{i}. Frames and axes point anywhere, and some links are welded to others."""
    root = ElementTree.fromstring('<mujoco><option gravity="0 0 -9.80665"/><worldbody/></mujoco>')
    bodies, count = [root[1]], 0
    while count < joints:
        parent = bodies[-1] if rng.random() < 0.7 else bodies[rng.integers(len(bodies))]
        body = ElementTree.SubElement(parent, "body", pos=_text(rng.uniform(-1, 1, 3) * size_m))
        body.set("quat", _text(rng.normal(size=4)))
        spreads = rng.uniform(1e-6, 3e-5, 3)
        inertial = {"pos": rng.uniform(-0.5, 0.5, 3) * size_m, "quat": rng.normal(size=4)}
        inertial |= {"mass": rng.uniform(0.005, 0.05), "diaginertia": spreads.sum() - spreads}
        ElementTree.SubElement(body, "inertial", {key: _text(value) for key, value in inertial.items()})
        if rng.random() < 0.8:
            keys = {"type": "slide", "range": "-0.02 0.02"} if rng.random() < slide_share else {}
            keys |= {"pos": _text(rng.uniform(-0.02, 0.02, 3)), "axis": _text(rng.normal(size=3))}
            ElementTree.SubElement(body, "joint", keys, name=f"j{count}")
            count += 1
        bodies.append(body)
    ElementTree.SubElement(bodies[-1], "site", name="tip", pos=_text(rng.uniform(-1, 1, 3) * size_m))
    return ElementTree.tostring(root, encoding="unicode")


def random_arm_mjcf(rng, joints):
    """A base on the table, and links of boxes and capsules that mostly lead outwards. Some branch off or slide."""
    root = ElementTree.fromstring('<mujoco><compiler angle="radian"/><worldbody><body/></worldbody></mujoco>')
    ElementTree.SubElement(root[1][0], "geom", type="box", size="0.04 0.04 0.04", pos="0 0 0.04")
    ends = [(root[1][0], np.array([0, 0, 0.11]))]
    for index in range(joints):
        parent, start_m = ends[-1]
        if index > 2 and rng.random() < 0.2:
            parent, start_m = ends[-2][0], ends[-2][1] / 2 + [0, 0.06, 0]
        body = ElementTree.SubElement(parent, "body", pos=_text(start_m))
        slides = index > 0 and rng.random() < 0.15
        keys = {"type": "slide", "range": "-0.02 0.02"} if slides else {"range": "-2.2 2.2"}
        axis = rng.normal(size=3) if rng.random() < 0.5 else np.eye(3)[rng.integers(3)]
        ElementTree.SubElement(body, "joint", keys, name=f"j{index}", axis=_text(axis))
        way = rng.normal([0.3, 0, 1], 0.4)
        end_m = way / np.linalg.norm(way) * rng.uniform(0.07, 0.13)
        kind, sizes_m = str(rng.choice(["box", "capsule"])), rng.uniform(0.008, 0.02, 2)
        size = _text(sizes_m if kind == "box" else sizes_m[:1])
        ElementTree.SubElement(
            body, "geom", type=kind, size=size, fromto=_text([0.1 * end_m, 0.9 * end_m]), mass="0.06"
        )
        ends.append((body, end_m))
    ElementTree.SubElement(ends[-1][0], "site", name="tip", pos=_text(ends[-1][1]))
    return ElementTree.tostring(root, encoding="unicode")


def mechanism_of(mjcf, order, passive=0):
    """`order` numbers the joints, with the passive ones last."""
    description = compile_description(ElementTree.fromstring(mjcf), Path())
    names = [joint.name for joint in description.joints]
    kept, driven = [names.index(f"j{each}") for each in order], len(order) - passive
    return build(description, kept[:driven], [2.0] * driven, kept[driven:], "tip")

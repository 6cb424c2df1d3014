"""The mechanism of a URDF or MJCF file, and the servos' places in it."""

import math
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from servo_rl.errors import SetupError, suggest
from servo_rl.mechanism import BASE, Array, Masses, Mechanism, Shape
from servo_rl.mechanism.chain import Link, declared_loads
from servo_rl.mechanism.loads import HEAVIEST_LINK_KG, lumped_loads, tilts
from servo_rl.mechanism.xml_file import read_xml
from servo_rl.servos.parameters import Load

Up = Literal["x", "y", "z", "-x", "-y", "-z"]

LONGEST_COMPILE_S = 60.0
LONGEST_LINK_M = 4.0
WIDEST_GYRATION_M, SPARE_KG_M2 = 1.0, 1e-3
LEAST_INERTIA = 1e-10  # of a passive joint, which has no rotor to steady it
# How far a [servo.load], which is a rough guess, may be from the description.
WEIGHT_SHARE, WEIGHT_FLOOR_NM = 0.35, 0.003
INERTIA_FACTOR, INERTIA_FLOOR_KG_M2 = 3.0, 2e-4
LEAST_VERTICAL_TILT = 0.5


class FileLink(NamedTuple):
    """A link as the file has it. Like all below, it is given in the base's frame with every joint at zero."""

    joint: int  # the nearest that moves it
    mass_kg: float
    centre_m: Array
    inertia_kg_m2: Array


class FileJoint(NamedTuple):
    """A joint as the file has it."""

    name: str
    kind: str  # "hinge" and "slide" can move; any other stays at its zero
    parent: int
    anchor_m: Array
    axis: Array
    limits: tuple[float, float] | None  # in radians or metres
    follows: bool  # the file gives it no motor of its own, as with a mimic joint
    damping: float | None = None  # these three count only on a passive joint, and None leaves them unstated
    friction: float | None = None
    armature: float = 0.0


class Description(NamedTuple):
    """The geometry and mass of a URDF or MJCF file, before servos are assigned to its joints."""

    joints: list[FileJoint]  # each after its parent
    parts: list[FileLink]
    points_m: dict[str, tuple[int, Array]]  # each link's origin and each site, with the nearest joint that moves it
    shapes: list[Shape]  # whose corners are here from the base's origin


def read_description(path: Path, up: Up | None = None) -> Description:
    """MuJoCo's compiler runs in a process of its own, so that one which drives a servo never loads it."""
    request = read_xml(path), path.resolve().parent, up
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", "servo_rl.mechanism.compiler"],
            input=pickle.dumps(request),
            capture_output=True,
            timeout=LONGEST_COMPILE_S,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(each) for each in sys.path)},  # noqa: PTH100
        )
    except subprocess.TimeoutExpired:
        raise SetupError(f"{path} takes over {LONGEST_COMPILE_S:g} s to read. Give it simpler meshes.") from None
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        remedy = "Run `pip install mujoco-core`." if "mujoco'" in last_line else "Check it in MuJoCo's viewer."
        raise SetupError(f"MuJoCo could not read {path}: {last_line or 'it stopped'}. {remedy}")
    answer = pickle.loads(done.stdout)
    if isinstance(answer, Description):
        return answer
    raise SetupError(f"{path}: {answer}")


def match_joints(description: Description, names: Sequence[str | None], stated: Sequence[bool]) -> list[int]:
    """Each servo's joint: that of its name, or else the next from the base outwards. A `stated` name must be there."""
    joints = description.joints
    by_name = {joint.name: index for index, joint in enumerate(joints) if joint.name}
    found = [by_name.get(name or "") for name in names]
    if None in found:
        movable = [index for index in _from_the_base(description) if joints[index].kind in ("hinge", "slide")]
        driven = [index for index in movable if not joints[index].follows]
        order = driven if len(driven) >= len(names) else movable
        # Some names may match, if only one order is left for the rest.
        in_order = len(order) == len(names) and all(at in (None, each) for at, each in zip(found, order, strict=True))
        for name, at, is_stated in zip(names, found, stated, strict=True):
            if at is None and (is_stated or not (in_order or set(found) == {None})):
                choices = [joints[index].name for index in movable[:20]]
                raise SetupError(
                    f"it has no joint {name!r}. {suggest(name or '', choices)} A servo drives the joint of its name, "
                    "unless its `joint` key names another."
                )
        if len(order) < len(names):
            raise SetupError(
                f"its moving joints are {[joints[index].name for index in order]}, too few for {len(names)} servo(s). "
                "Give each servo a revolute, continuous or prismatic joint."
            )
        return order[: len(names)]
    chosen = [index for index in found if index is not None]
    for index in chosen:
        if joints[index].kind not in ("hinge", "slide"):
            raise SetupError(f"joint {joints[index].name!r} is {joints[index].kind}. A servo needs a hinge or a slide.")
        if chosen.count(index) > 1:
            raise SetupError(f"two servos drive joint {joints[index].name!r}. Give each its own.")
    return chosen


def build(
    description: Description,
    driven: Sequence[int],
    spans_rad: Sequence[float],
    passive: Sequence[int] = (),
    tip: str | None = None,
) -> Mechanism:
    """Every other joint is fixed at its zero. A servo's span covers the whole travel of a slide that it drives."""
    kept = [*driven, *passive]
    joints = [description.joints[index] for index in kept]
    link_of = {BASE: BASE}
    for index, joint in enumerate(description.joints):
        link_of[index] = kept.index(index) if index in kept else link_of[joint.parent]
    anchors_m = np.array([*(joint.anchor_m for joint in joints), np.zeros(3)])
    parts = [[part for part in description.parts if link_of[part.joint] == link] for link in range(len(kept))]
    masses = Masses(*map(np.array, zip(*map(fused, parts, anchors_m), strict=True)))
    mechanism = Mechanism(
        names=tuple(joint.name for joint in joints),
        parents=tuple(link_of[joint.parent] for joint in joints),
        driven=len(driven),
        anchors_m=anchors_m[:-1],
        axes=np.array([joint.axis for joint in joints]),
        slides_m=np.array([_slide_m(*pair) for pair in zip(joints, [*spans_rad, *[None] * len(passive)], strict=True)]),
        masses=masses,
        tip_link=0,
        tip_offset_m=np.zeros(3),
        shapes=tuple(Shape(link_of[at], corners_m - anchors_m[link_of[at]]) for at, corners_m in description.shapes),
    )
    _check_sense(mechanism)
    points_m = {
        name: (link_of[at], point_m - anchors_m[link_of[at]])
        for name, (at, point_m) in description.points_m.items()
        if link_of[at] != BASE
    }
    if tip is None:  # the farthest named point of the outermost link, or its centre of mass
        link = mechanism.outwards[-1]
        choices_m = [masses.centre_m[link], *(point_m for at, point_m in points_m.values() if at == link)]
        return replace(mechanism, tip_link=link, tip_offset_m=max(choices_m, key=lambda each: each @ each))
    if tip not in points_m:
        raise SetupError(f"the tip {tip[:100]!r} is no link or site that a servo moves. {suggest(tip, points_m)[:300]}")
    return replace(mechanism, tip_link=points_m[tip][0], tip_offset_m=points_m[tip][1])


def check_agreement(mechanism: Mechanism, links: Sequence[Link]) -> None:
    """Refuse a description that contradicts what the bench's [servo.load] tables do say."""
    remedy = "Correct the one that is wrong, or remove [servo.load]. If the file's z is not up, set `up`."
    order, described_loads = [joint for joint in mechanism.outwards if joint < len(links)], lumped_loads(mechanism)
    for place, declared in enumerate(declared_loads([links[joint] for joint in order])):
        index, carried = order[place], order[place:]
        name, described = mechanism.names[index], described_loads[index]
        if links[index].vertical and tilts(mechanism)[index] < LEAST_VERTICAL_TILT:
            raise SetupError(f"joint {name!r} turns in a level plane, but the bench has vertical = true. {remedy}")
        comparable = all(mechanism.carries[index, each] and links[each].has_mass for each in carried)
        if comparable and not mechanism.slides_m[index] and _differ(described, declared):
            raise SetupError(
                f"joint {name!r} carries {_words(described)}, but by the bench it carries {_words(declared)}. {remedy}"
            )


def _differ(one: Load, other: Load) -> bool:
    first, second = (load.gravity_nm * np.exp(1j * load.offset_rad) for load in (one, other))
    less_kg_m2, more_kg_m2 = sorted(load.inertia_kg_m2 for load in (one, other))
    return bool(
        abs(first - second) > WEIGHT_SHARE * max(abs(first), abs(second)) + WEIGHT_FLOOR_NM
        or more_kg_m2 > INERTIA_FACTOR * less_kg_m2 + INERTIA_FLOOR_KG_M2
    )


def _words(load: Load) -> str:
    weight = f"{load.gravity_nm:.3g} N m that hangs at {-round(math.degrees(load.offset_rad))}°"
    return f"{load.inertia_kg_m2:.2g} kg m2 with {weight if load.gravity_nm > 1e-4 else 'no weight to lift'}"


def _from_the_base(description: Description) -> list[int]:
    depths = {BASE: 0}
    for index, joint in enumerate(description.joints):
        depths[index] = depths[joint.parent] + 1
    return sorted(range(len(description.joints)), key=depths.__getitem__)


def fused(parts: list[FileLink], anchor_m: Array) -> tuple[float, Array, Array, float]:
    mass_kg = sum(part.mass_kg for part in parts)
    centre_m = sum((part.mass_kg / mass_kg * (part.centre_m - anchor_m) for part in parts if mass_kg), np.zeros(3))
    inertia_kg_m2 = np.zeros((3, 3))
    for part in parts:
        arm_m = part.centre_m - anchor_m - centre_m
        inertia_kg_m2 += part.inertia_kg_m2 + part.mass_kg * (arm_m @ arm_m * np.eye(3) - np.outer(arm_m, arm_m))
    return mass_kg, centre_m, inertia_kg_m2, 0.0


def _slide_m(joint: FileJoint, span_rad: float | None) -> float:
    if joint.kind == "hinge" or span_rad is None:
        return float(joint.kind == "slide")
    if joint.limits is None or not span_rad:
        raise SetupError(
            f"joint {joint.name!r} is a slide, which its servo's range moves from end to end. Give the joint its "
            "limits, and the servo a range_deg."
        )
    return (joint.limits[1] - joint.limits[0]) / span_rad


def _check_sense(mechanism: Mechanism) -> None:
    inertias = np.diag(mechanism.mass_matrix(np.zeros(mechanism.joints)))
    for joint, name in enumerate(mechanism.names):
        mass_kg, centre_m, inertia_kg_m2, _ = (each[joint] for each in mechanism.masses)
        span_m = 0.0 if mechanism.parents[joint] == BASE else np.linalg.norm(mechanism.offsets_m[joint])
        if not (length_m := max(np.linalg.norm(centre_m), span_m)) <= LONGEST_LINK_M:
            raise SetupError(f"joint {name!r} has a link {length_m:.3g} m long. Write lengths in metres.")
        if not mass_kg <= HEAVIEST_LINK_KG:
            raise SetupError(f"joint {name!r} has a link of {mass_kg:.3g} kg. Write masses in kilograms.")
        if not inertia_kg_m2.diagonal().max() <= mass_kg * WIDEST_GYRATION_M**2 + SPARE_KG_M2:
            raise SetupError(
                f"joint {name!r} has a link of {mass_kg:.3g} kg with an inertia of {inertia_kg_m2.max():.3g} kg m2, "
                "which would be metres wide. Write its true inertia, or zero."
            )
        if joint >= mechanism.driven and inertias[joint] < LEAST_INERTIA:
            raise SetupError(f"joint {name!r} has no servo and moves no mass. Give its link a mass.")

"""A rig as a URDF: made from the bench or read from the user's file, then copied so that one body holds many rigs."""

import copy
import math
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.files import read_bytes
from servo_rl.servos.parameters import Load
from servo_rl.sim.link_masses import is_level, link_masses

MOST_LINKS = 120  # PyBullet's limit for one body is 128
DEFAULT_LINK_M = 0.1
CASE_RGB, LINK_RGB = "0.2 0.2 0.22", "0.95 0.55 0.15"
LEAST_INERTIA_KG_M2 = 1e-12
_TENSOR = (("ixx", "ixy", "ixz"), ("ixy", "iyy", "iyz"), ("ixz", "iyz", "izz"))


class Rig(NamedTuple):
    robot: Element
    base: str  # the root link
    hinges: list[str]  # each servo's URDF joint
    carried: list[list[str]]  # for each servo, the links that it moves and no later servo does, nearest first
    loads: list[Load]  # the lumped loads that its masses stand for
    lengths_m: list[float]
    level: bool  # it lies flat, so gravity plays no part


def make_rig(bench: Bench) -> Rig:
    loads = [joint.load for joint in bench.joints]
    lengths_m = [joint.link_m or DEFAULT_LINK_M for joint in bench.joints]
    if bench.urdf is None:
        return _generated(bench, loads, lengths_m)
    try:
        robot = ElementTree.fromstring(read_bytes(bench.urdf, "URDF", limit_mb=5))
        _check_links(robot, bench.urdf.parent)
        return Rig(robot, *_tree(robot, [joint.name for joint in bench.joints]), loads, lengths_m, level=False)
    except ElementTree.ParseError as error:
        raise SetupError(f"{bench.urdf} is not valid XML: {error}. Check that it is a URDF.") from None
    except SetupError:
        raise
    except (ValueError, LookupError) as error:
        raise SetupError(f"{bench.urdf}: {error}") from None


def replicate(rig: Rig, copies: int, visible: bool) -> str:
    """One URDF with `copies` rigs on one base, named "0/", "1/" and so on. Only the first can be seen.

    PyBullet has no rotor inertia. The first servo's is added to its link later, which is exact on a fixed base. Each
    other servo gets a hinge named "rotor", to be geared to its joint.
    """
    robot = Element("robot", name="rigs")
    robot.extend(rig.robot.findall("material"))
    for index in range(copies):
        parts = [copy.deepcopy(part) for part in rig.robot if part.tag in ("link", "joint")]
        parts += _rotor(rig.base) if len(rig.hinges) > 1 else []
        for part in parts:
            if part.tag == "link" and part.get("name") == rig.base and index > 0:
                continue
            for child in list(part):
                if child.tag in ("collision", "limit") or (child.tag == "visual" and not (visible and index == 0)):
                    part.remove(child)
            if part.get("type") == "revolute":  # the range is the shield's to keep, and a hard stop would hide a miss
                part.set("type", "continuous")
            for element, key in [(part, "name"), *((end, "link") for end in part if end.tag in ("parent", "child"))]:
                is_base = element.get(key) == rig.base and element.tag != "joint"
                element.set(key, f"{0 if is_base else index}/{element.get(key)}")
            robot.append(part)
    ElementTree.indent(robot)  # PyBullet breaks a line of over 8 kB wherever it happens to be
    return ElementTree.tostring(robot, encoding="unicode")


def _inertial(mass_kg: float, x_m: float, z_m: float, inertia_kg_m2: float) -> str:
    each = max(inertia_kg_m2, LEAST_INERTIA_KG_M2)
    return (
        f'<inertial><origin xyz="{x_m} 0 {z_m}"/><mass value="{mass_kg}"/>'
        f'<inertia ixx="{each}" iyy="{each}" izz="{each}" ixy="0" ixz="0" iyz="0"/></inertial>'
    )


def _visual(shape: str, y_m: float, z_m: float, colour: str) -> str:
    return (
        f'<visual><origin xyz="0 {y_m} {z_m}"/><geometry><{shape}/></geometry>'
        f'<material name="{colour}"><color rgba="{colour} 1"/></material></visual>'
    )


def _hinge(name: str, parent: str, child: str, below_m: float = 0.0, turned_rad: float = 0.0) -> str:
    return (
        f'<joint name="{name}" type="continuous"><parent link="{parent}"/><child link="{child}"/>'
        f'<origin xyz="0 0 {-below_m}" rpy="0 {-turned_rad} 0"/><axis xyz="0 -1 0"/></joint>'
    )


def _rotor(base: str) -> list[Element]:
    link = ElementTree.fromstring(f'<link name="rotor:">{_inertial(1, 0, 0, 1)}</link>')
    hinge = ElementTree.fromstring(_hinge("rotor:", "", "rotor:"))
    hinge[0].set("link", base)
    return [link, hinge]


def _generated(bench: Bench, loads: list[Load], lengths_m: list[float]) -> Rig:
    """Each link hangs down its own z axis."""
    level = is_level(loads, lengths_m)
    case = _visual('box size="0.022 0.026 0.036"', 0.017, 0.008, CASE_RGB)
    text = f'<link name="base">{_inertial(0, 0, 0, 0)}{case}</link>'
    for index, (mass_kg, centre_m, spread_kg_m2) in enumerate(link_masses(loads, lengths_m, level)):
        length_m = lengths_m[index]
        text += f'<link name="link{index}">{_inertial(mass_kg, centre_m.imag, -centre_m.real, spread_kg_m2)}'
        text += _visual(f'box size="0.01 0.004 {length_m}"', 0, -length_m / 2, LINK_RGB)
        text += _visual('sphere radius="0.01"', 0, -length_m, LINK_RGB) + "</link>"
    text += _hinge("joint0", "base", "link0", turned_rad=loads[-1].offset_rad)
    if len(loads) > 1:
        text += _hinge("joint1", "link0", "link1", below_m=lengths_m[0])
    robot = ElementTree.fromstring(f"<robot>{text}</robot>")
    return Rig(robot, *_tree(robot, [joint.name for joint in bench.joints]), loads, lengths_m, level)


def _check_links(robot: Element, folder: Path) -> None:
    """Refuse what PyBullet would silently replace, and make the file independent of its folder."""
    links = robot.findall("link")
    if robot.tag != "robot" or not 0 < len(links) <= MOST_LINKS:
        raise ValueError(f"a URDF here is a <robot> with 1 to {MOST_LINKS} links. Expand a xacro file first.")
    for link in links:
        if (inertial := link.find("inertial")) is None:  # PyBullet would make it 1 kg
            link.append(ElementTree.fromstring(_inertial(0, 0, 0, 0)))
        else:
            _check_inertial(inertial, link.get("name"))
        if link.find("visual") is None:
            for shape in link.findall("collision"):
                shape.tag = "visual"
    for mesh in robot.iter("mesh"):
        name = mesh.get("filename", "").removeprefix("package://").removeprefix("file://")
        folders = [folder.resolve(), *folder.resolve().parents]
        mesh.set("filename", str(next((each / name for each in folders if (each / name).exists()), name)))


def _check_inertial(inertial: Element, name: str | None) -> None:
    mass, inertia = inertial.find("mass"), inertial.find("inertia")
    if mass is None or inertia is None:
        raise ValueError(f"link {name!r} needs both a <mass> and an <inertia>.")
    tensor = np.array([[_number(inertia, key, name) for key in row] for row in _TENSOR])
    least, middle, most = np.linalg.eigvalsh(tensor)
    excess = most - middle - least
    if _number(mass, "value", name) < 0 or excess > 0.01 * most:
        raise ValueError(
            f"link {name!r} has a mass or an inertia that no solid has. Check that none is negative, and that no "
            "principal moment is more than the sum of the other two."
        )
    for axis, row in enumerate(_TENSOR):  # PyBullet zeroes a tensor that is out by as little as a rounding
        inertia.set(row[axis], str(tensor[axis, axis] + 2 * max(excess, 0) + LEAST_INERTIA_KG_M2))
        inertia.attrib.setdefault(row[axis - 1], "0")


def _number(element: Element, key: str, link: str | None) -> float:
    try:
        value = float(element.get(key, "0"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"link {link!r} has {key}={element.get(key)!r}. Write a plain number, with a decimal point.")
    return value


def _tree(robot: Element, servo_names: list[str]) -> tuple[str, list[str], list[list[str]]]:
    """The root link, each servo's joint from the base outwards, and the links that each carries."""
    links = [link.get("name", "") for link in robot.findall("link")]
    joints = robot.findall("joint")
    ends = [
        [next((end.get("link", "") for end in joint.iter(tag)), "") for tag in ("parent", "child")] for joint in joints
    ]
    roots = set(links) - {child for _, child in ends}
    if len(roots) != 1 or len(joints) != len(links) - 1:
        raise ValueError("its joints must join its links into one tree. Check each joint's parent and child.")
    hinges: list[str] = []
    carried: list[list[str]] = []
    reached: list[tuple[str, list[str]]] = [(roots.pop(), [])]
    for link, carrier in reached:
        for joint, (parent, child) in zip(joints, ends, strict=True):
            if parent != link or len(reached) > len(links):
                continue
            name, kind = joint.get("name", ""), joint.get("type")
            if kind in ("revolute", "continuous"):
                hinges.append(name)
                carried.append([])
            elif kind != "fixed":
                raise ValueError(f"joint {name!r} is {kind}. Make it revolute, continuous or fixed.")
            reached.append((child, carrier if kind == "fixed" else carried[-1]))
            reached[-1][1].append(child)
    if sorted(link for link, _ in reached) != sorted(links):
        raise ValueError("a joint names a link that is not there, or the links form a loop. Check the names.")
    if len(hinges) != len(servo_names) or (hinges != servo_names and hinges[::-1] == servo_names):
        raise ValueError(
            f"its turning joints, from the base outwards, are {hinges}, but the bench's servos are {servo_names}. "
            "List one servo for each in that order, and make any other joint fixed."
        )
    return reached[0][0], hinges, carried

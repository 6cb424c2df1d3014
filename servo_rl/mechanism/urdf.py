"""A URDF as an exporter writes it, cut down to the geometry and mass that MuJoCo's compiler is to read."""

import math
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from servo_rl.errors import SetupError
from servo_rl.mechanism.solid import solid_inertia

KINDS = ("revolute", "continuous", "prismatic", "fixed", "floating", "planar", "spherical")
SIZES = {"box": {"size": 3}, "cylinder": {"radius": 1, "length": 1}, "sphere": {"radius": 1}}
_TENSOR = (("ixx", "ixy", "ixz"), ("ixy", "iyy", "iyz"), ("ixz", "iyz", "izz"))
_BASE = "servo-rl base"  # MuJoCo takes a link called "world" for its own


def cleaned(robot: Element, folder: Path) -> Element:
    links = {link.get("name", ""): link for link in robot.findall("link")}
    joints = robot.findall("joint")
    if not links or any("xacro" in child.tag for child in robot):
        raise SetupError("a URDF needs <link> elements, and no macros. Expand a xacro file first.")
    for tag in ("link", "joint"):
        names = [each.get("name", "") for each in robot.findall(tag)]
        if (twice := next((name for name in names if not name or names.count(name) > 1), None)) is not None:
            raise SetupError(f"each {tag} needs a name of its own, and {twice[:100]!r} is not. Rename it.")
    carriers = _carriers(links, joints)
    clean = Element("robot", name="rig")
    for name, link in links.items():
        place = f"link {name[:100]!r}" + (f", on joint {carriers[name][:100]!r}," if name in carriers else "")
        clean.append(_link(link, place, folder))
    clean.extend([_joint(joint) for joint in joints])
    return clean


def _carriers(links: dict[str, Element], joints: list[Element]) -> dict[str, str]:
    """Each link's joint. Refuses anything but one tree."""
    carriers: dict[str, str] = {}
    parents: dict[str, str] = {}
    for joint in joints:
        name, (parent, child) = joint.get("name", ""), _ends(joint)
        if missing := [end for end in (parent, child) if end not in links and end != "world"]:
            raise SetupError(f"joint {name[:100]!r} names a link that is not there, {missing[0][:100]!r}. Check it.")
        if child in carriers or child == "world":
            raise SetupError(f"joint {name[:100]!r} closes a loop. The joints must join the links into one tree.")
        carriers[child], parents[child] = name, parent
    if "world" in parents.values():
        links.setdefault("world", Element("link", name="world"))
    roots = set()
    for name in links:
        above = name
        for _ in links:
            above = parents.get(above, above)
        if above in parents:
            raise SetupError(f"joint {carriers[above][:100]!r} closes a loop. The links must form one tree.")
        roots.add(above)
    if len(roots) > 1:
        first, second = (root[:100] for root in sorted(roots)[:2])
        raise SetupError(f"no joint leads from link {first!r} to {second!r}. Join the links into one tree.")
    return carriers


def _ends(joint: Element) -> list[str]:
    return [next((end.get("link", "") for end in joint.findall(tag)), "") for tag in ("parent", "child")]


def _renamed(link: str) -> str:
    return _BASE if link == "world" else link


def _joint(joint: Element) -> Element:
    name, kind = joint.get("name", ""), joint.get("type", "")
    place = f"joint {name[:100]!r}"
    if kind not in KINDS:
        raise SetupError(f"{place} has the type {kind[:40]!r}. Make it revolute, continuous, prismatic or fixed.")
    moves = kind in KINDS[:3]
    clean = Element("joint", name=name, type=kind if moves else "fixed")
    for tag, link in zip(("parent", "child"), _ends(joint), strict=True):
        SubElement(clean, tag, link=_renamed(link))
    _copy_origin(joint, clean, place)
    if moves:
        axis = _numbers(joint.find("axis"), "xyz", place, [1.0, 0.0, 0.0])
        if math.hypot(*axis) < 1e-6:
            raise SetupError(f"{place} has an axis of no length. Give it a direction, such as 0 0 1.")
        SubElement(clean, "axis", xyz=_text(axis))
        lower, upper = (_numbers(joint.find("limit"), key, place, [0.0], finite=False)[0] for key in ("lower", "upper"))
        if kind != "continuous" and 0 < upper - lower < math.inf:  # anything else is an exporter's placeholder
            SubElement(clean, "limit", lower=repr(lower), upper=repr(upper))
        # They count only on a passive joint, so a placeholder must not get a whole file refused.
        with suppress(SetupError):
            losses = {key: _numbers(joint.find("dynamics"), key, place, [0.0])[0] for key in ("damping", "friction")}
            SubElement(clean, "dynamics", {key: repr(max(value, 0.0)) for key, value in losses.items()})
    return clean


def _link(link: Element, place: str, folder: Path) -> Element:
    clean = Element("link", name=_renamed(link.get("name", "")))
    mass_kg, tensor, inertial = 0.0, np.zeros((3, 3)), SubElement(clean, "inertial")
    if (given := link.find("inertial")) is not None:
        if given.find("mass") is None:
            raise SetupError(f"{place} has an <inertial> with no <mass>. Add one.")
        (mass_kg,) = _numbers(given.find("mass"), "value", place, [0.0])
        tensor = np.array([[_numbers(given.find("inertia"), key, place, [0.0])[0] for key in row] for row in _TENSOR])
        _copy_origin(given, inertial, place)
    mass_kg, tensor = solid_inertia(mass_kg, tensor, place)
    SubElement(inertial, "mass", value=repr(mass_kg))
    moments = {key: repr(value) for key, value in zip(np.ravel(_TENSOR).tolist(), tensor.ravel().tolist(), strict=True)}
    SubElement(inertial, "inertia", moments)
    for tag in ("visual", "collision"):
        if shapes := [shape for each in link.findall(tag) if (shape := _shape(each, place, folder)) is not None]:
            clean.extend(shapes)
            break
    return clean


def _shape(given: Element, place: str, folder: Path) -> Element | None:
    """None for one that cannot be drawn: no shape bears on the motion."""
    kind = given.find("geometry/*")
    if kind is None:
        return None
    if kind.tag == "mesh" and (path := _find_mesh(kind.get("filename", ""), folder)):
        keys = {"filename": str(path), "scale": _text(_numbers(kind, "scale", place, [1.0] * 3))}
    elif kind.tag in SIZES:
        sizes = {key: _numbers(kind, key, place, [0.0] * count) for key, count in SIZES[kind.tag].items()}
        if min(min(values) for values in sizes.values()) <= 0:
            return None
        keys = {key: _text(values) for key, values in sizes.items()}
    else:
        return None
    shape = Element("collision")
    _copy_origin(given, shape, place)
    SubElement(SubElement(shape, "geometry"), kind.tag, keys)
    return shape


def _find_mesh(name: str, folder: Path) -> Path | None:
    """Packages get renamed and moved, so each ending of the path is tried beside the URDF and in the folders above."""
    given = Path(name.removeprefix("package://").removeprefix("file://").replace("\\", "/"))
    parts = given.parts[bool(given.anchor) :][-8:]
    endings = [Path(*parts[start:]) for start in range(len(parts))]
    choices = [folder / given, *(above / ending for ending in endings for above in (folder, *folder.parents[:3]))]
    try:
        return next((path for path in choices if path.is_file()), None)
    except OSError:
        return None


def _copy_origin(given: Element, clean: Element, place: str) -> None:
    origin = given.find("origin")
    SubElement(clean, "origin", {key: _text(_numbers(origin, key, place, [0.0] * 3)) for key in ("xyz", "rpy")})


def _numbers(element: Element | None, key: str, place: str, default: list[float], finite: bool = True) -> list[float]:
    if element is None or not (text := element.get(key, "").strip()):
        return default
    try:
        values = [float(word) for word in text.split()]
    except ValueError:
        values = []
    if len(values) != len(default) or (finite and not all(abs(value) < 1e12 for value in values)):
        raise SetupError(
            f"{place} has {key}={text[:60]!r}. Write {len(default)} plain number(s), with a decimal point."
        )
    return values


def _text(values: list[float]) -> str:
    return " ".join(map(repr, values))

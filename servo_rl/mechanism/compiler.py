"""MuJoCo's compiler, asked only for a description's geometry and mass. `read_description` runs this as a program."""

import os
import pickle
import sys
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from servo_rl.errors import SetupError
from servo_rl.mechanism import BASE, DOWN, Array, Shape, urdf
from servo_rl.mechanism.description import Description, FileJoint, FileLink, Up
from servo_rl.mechanism.hulls import DIRECTIONS, outline
from servo_rl.mechanism.solid import LEAST_KG, LEAST_KG_M2, solid_inertia

KINDS = ("free", "a ball joint", "slide", "hinge")  # in MuJoCo's order
MJCF_SECTIONS = ("compiler", "option", "default", "asset", "worldbody")
MJCF_UNUSED = ("texture", "material", "skin", "hfield", "light", "camera", "plugin", "composite", "flexcomp")
MOST_SHAPES, LARGEST_MESH_BYTES = 300, 100_000_000


def compile_description(root: Element, folder: Path, up: Up | None = None) -> Description:
    """`root` is from `read_xml`, and meshes are looked for from `folder`."""
    if root.tag == "robot":
        followers = {joint.get("name", "") for joint in root.findall("joint") if joint.find("mimic") is not None}
        clean = urdf.cleaned(root, folder)
    else:
        motors = {each.get("joint") for each in root.findall("actuator/*")}
        followers = {joint.get("name", "") for joint in root.iter("joint")} - motors
        clean = _cleaned_mjcf(root)
    try:
        spec = mujoco.MjSpec.from_string(ElementTree.tostring(clean, encoding="unicode"))
        spec.modelfiledir = f"{folder}{os.sep}"
        spec.compiler.fusestatic = spec.compiler.discardvisual = spec.compiler.alignfree = spec.strippath = False
        spec.compiler.boundmass, spec.compiler.boundinertia = LEAST_KG, LEAST_KG_M2
        _make_solid(spec)
        _drop_unreadable_meshes(spec, folder)
        model = spec.compile()
    except ValueError as error:
        reason = " ".join(str(error).split()).removeprefix("Error: ")[:300].rstrip(".")
        raise SetupError(
            reason if isinstance(error, SetupError) else f"MuJoCo refuses it: {reason}. Correct that."
        ) from None
    return _facts(model, followers, _upright(model, up))


def _cleaned_mjcf(root: Element) -> Element:
    root[:] = [section for section in root if section.tag in MJCF_SECTIONS]
    for element in list(root.iter()):
        element[:] = [child for child in element if child.tag not in MJCF_UNUSED and "hfield" not in child.attrib]
        element.attrib.pop("material", None)
    for option in root.findall("option"):
        option.attrib, option[:] = {"gravity": option.get("gravity", "0 0 -1")}, []
    return root


def _place(body: Any) -> str:
    carrier = body
    while carrier.parent is not None and not carrier.joints:
        carrier = carrier.parent
    return f"link {body.name[:100]!r}" + (f", on joint {carrier.joints[-1].name[:100]!r}," if carrier.joints else "")


def _make_solid(spec: Any) -> None:
    entries = [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]
    for body in spec.bodies[1:]:
        if not body.explicitinertial:
            continue
        tensor, is_full = np.diag(body.inertia), not np.isnan(body.fullinertia[0])
        if is_full:
            tensor[entries] = tensor.T[entries] = body.fullinertia
        body.mass, tensor = solid_inertia(body.mass, tensor, _place(body))
        if is_full:
            body.fullinertia = tensor[entries]
        else:
            body.inertia = tensor.diagonal()


def _drop_unreadable_meshes(spec: Any, folder: Path) -> None:
    """Such as one that is missing, flat, or in a format that MuJoCo lacks. It matters only if it gives a mass."""
    unreadable = set()
    for mesh in [mesh for mesh in spec.meshes if mesh.file]:
        mesh.name = mesh.name or Path(mesh.file).stem
        if not _is_readable(mesh, folder / spec.meshdir / mesh.file):
            unreadable.add(mesh.name)
            spec.delete(mesh)
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
        if geom.meshname in unreadable:
            body, weighs = geom.parent, geom.density > 0 if np.isnan(geom.mass) else geom.mass > 0
            if weighs and not body.explicitinertial and "on joint" in _place(body):
                raise SetupError(
                    f"{_place(body)} takes its mass from the mesh {geom.meshname[:100]!r}, which cannot be read. "
                    "Check the mesh's path, or give the link an <inertial>."
                )
            spec.delete(geom)


def _is_readable(mesh: Any, path: Path) -> bool:
    alone = mujoco.MjSpec()
    alone.add_mesh(name="mesh", file=str(path), scale=mesh.scale, inertia=mesh.inertia)
    try:
        return path.is_file() and path.stat().st_size <= LARGEST_MESH_BYTES and bool(alone.compile())
    except (ValueError, OSError):
        return False


def _upright(model: Any, up: Up | None) -> Array:
    """The rotation that turns the file's up to z."""
    down = model.opt.gravity if model.opt.gravity.any() else DOWN
    way = -down if up is None else np.eye(3)["xyz".index(up[-1])] * (-1 if up[0] == "-" else 1)
    quaternion, rotation = np.zeros(4), np.zeros(9)
    mujoco.mju_quatZ2Vec(quaternion, np.array(way))
    mujoco.mju_quat2Mat(rotation, quaternion)
    return rotation.reshape(3, 3).T


def _facts(model: Any, followers: set[str], turn: Array) -> Description:
    data = mujoco.MjData(model)
    data.qpos[model.jnt_qposadr[model.jnt_type >= KINDS.index("slide")]] = 0.0
    mujoco.mj_kinematics(model, data)
    joints: list[FileJoint] = []
    moved_by, parts, points_m = [BASE], [], {}
    for body in range(1, model.nbody):
        last = moved_by[model.body_parentid[body]]
        for index in range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body]):
            name, limits = (
                model.joint(index).name,
                tuple(model.jnt_range[index].tolist()) if model.jnt_limited[index] else None,
            )
            place = turn @ data.xanchor[index], turn @ data.xaxis[index]
            kind, dof = KINDS[model.jnt_type[index]], model.jnt_dofadr[index]
            damping, friction, armature = (
                max(float(each[dof]), 0.0) for each in (model.dof_damping, model.dof_frictionloss, model.dof_armature)
            )
            losses = damping or None, friction or None
            joints.append(FileJoint(name, kind, last, *place, limits, name in followers, *losses, armature))
            last = index
        moved_by.append(last)
        axes = turn @ data.ximat[body].reshape(3, 3)
        tensor = (axes * model.body_inertia[body]) @ axes.T
        parts.append(FileLink(last, float(model.body_mass[body]), turn @ data.xipos[body], tensor))
        points_m[model.body(body).name] = last, turn @ data.xpos[body]
    for site in range(model.nsite):
        points_m[model.site(site).name] = moved_by[model.site_bodyid[site]], turn @ data.site_xpos[site]
    shapes = {}  # by content, since a file often gives each shape once to be seen and once to collide
    for geom in range(min(model.ngeom, MOST_SHAPES)):
        if model.geom_bodyid[geom] and (own_m := _corners_m(model, geom)) is not None:
            corners_m = (own_m @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom]) @ turn.T
            link = moved_by[model.geom_bodyid[geom]]
            shapes[link, corners_m.tobytes()] = Shape(link, corners_m)
    return Description(joints, parts, points_m, list(shapes.values()))


def _corners_m(model: Any, geom: int) -> Array | None:
    kind, size = mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_"), model.geom_size[geom]
    ends = np.sign(DIRECTIONS + 1e-9) * [0, 0, size[1]]
    if kind == "MESH":
        first, count = model.mesh_vertadr[model.geom_dataid[geom]], model.mesh_vertnum[model.geom_dataid[geom]]
        points = model.mesh_vert[first : first + count].astype(float)
    elif kind == "BOX":
        points = np.sign(DIRECTIONS + 1e-9) * size
    elif kind == "ELLIPSOID":
        points = DIRECTIONS * size
    elif kind in ("SPHERE", "CAPSULE"):
        points = DIRECTIONS * size[0] + ends * (kind == "CAPSULE")
    elif kind == "CYLINDER":
        heading_rad = np.arctan2(DIRECTIONS[:, 1], DIRECTIONS[:, 0])
        points = size[0] * np.column_stack([np.cos(heading_rad), np.sin(heading_rad), 0 * heading_rad]) + ends
    else:
        return None
    return outline(points)


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # native code may print
    mujoco.set_mju_user_warning(lambda _message: None)  # or it would write a log file into the user's folder
    answer: Description | str
    try:
        answer = compile_description(*pickle.load(sys.stdin.buffer))
    except SetupError as error:
        answer = str(error)
    with answers:
        pickle.dump(answer, answers)


if __name__ == "__main__":
    _serve()

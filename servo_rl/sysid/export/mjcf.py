"""A rig as one MJCF file with no code and no meshes beside it: a joint and a position actuator for each servo."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple
from xml.etree.ElementTree import Comment, Element, SubElement, indent, tostring

import mujoco
import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench, Joint
from servo_rl.errors import SetupError
from servo_rl.mechanism import ARM_JOINTS, BASE, DOWN
from servo_rl.recording import Log
from servo_rl.servos.parameters import GRAVITY_M_S2
from servo_rl.sim.engine import principal_axes
from servo_rl.sysid.export.refit import goals_rad, refit
from servo_rl.sysid.rig.replay import simulated_rad

FORMAT_VERSION = 1
SIGNATURE = "Written by servo-rl export"
STEP_S, COMMAND_S = 0.005, 0.02
MOTIONS, MOTION_S, ITERATIONS = 6, 15.0, 8
# How much of each range the motion covers, and its top speed. Friction is one number here, and an arm's load changes
# so much with its pose that no number suits them all, so an arm's is fitted around the middle.
MOTION, ARM_MOTION = (0.8, 2.0), (0.2, 0.8)
LEAST_KG, LEAST_KG_M2, THINNEST_M = 1e-6, 1e-10, 1e-5  # MuJoCo refuses less
HARD_FRICTION = {"solimpfriction": (0.9999, 0.9999), "solreffriction": (2 * STEP_S, 1)}  # by default a joint creeps


class Terms(NamedTuple):
    """All that MuJoCo's position actuator and its joint have, in N·m and radians of the servo's shaft."""

    kp: float
    force: float
    damping: float
    armature: float
    frictionloss: float


# How far a term may stray from its first guess. Free motion shows only ratios, and contact needs the true sizes.
LEEWAY = np.array(Terms(kp=1.25, force=1.25, damping=4, armature=3, frictionloss=8))


def to_mjcf(bench: Bench, on_progress: Callable[[float], None]) -> tuple[str, dict[str, float]]:
    """The file, and by servo its mean error in degrees against our twin, on motion that the refit did not see."""
    rng, start = np.random.default_rng(0), np.array([_first_guess(bench, index) for index in range(len(bench.joints))])
    fitted, unseen = ([_motion(bench, rng) for _ in range(MOTIONS)] for _ in range(2))
    bounds = np.array([start / LEEWAY, start * LEEWAY, start])
    replayer = _Replayer(bench, _xml(bench, start))
    terms = refit(lambda terms: replayer.errors_rad(terms, fitted), start, bounds, ITERATIONS, on_progress)
    xml = _xml(bench, terms)
    errors_deg = np.degrees(np.abs(_Replayer(bench, xml).errors_rad(None, unseen)).mean(axis=1))
    return xml, {joint.name: float(each) for joint, each in zip(bench.joints, errors_deg, strict=True)}


def _first_guess(bench: Bench, index: int) -> Terms:
    """A delay is lag, which here only damping can give. Friction that grows with load is taken at half the most."""
    joint, servo = bench.joints[index], bench.joints[index].actuator
    stall_nm, (p_gain, _, _) = servo.stall_nm(joint.supply_v), joint.loop_gains
    kp, load_nm = stall_nm * p_gain * servo.gain_ratio, min(bench.heaviest_nm[index], stall_nm) / 2
    if not kp:
        raise SetupError(f"{joint.name!r} has a P gain of zero, so it has no position control. Set its gains.")
    damping = servo.kt_nm_a**2 / servo.resistance_ohm + servo.viscous_nm_s + kp * max(servo.delay_s, 0.0)
    friction_nm = servo.coulomb_nm + servo.stribeck_nm / 2 + (servo.motor_friction + servo.external_friction) * load_nm
    armature = max(servo.armature_kg_m2 + bench.mechanism.masses.rotor_kg_m2[index], servo.armature_kg_m2 / 10)
    return Terms(kp, stall_nm, damping, armature, max(friction_nm, stall_nm / 200))


def _motion(bench: Bench, rng: np.random.Generator) -> tuple[Array, Array]:
    """Goals, and our twin's answer, each as [samples, servos]."""
    time_s, recording = np.arange(0, MOTION_S, COMMAND_S), {}
    share, fastest_rad_s = ARM_MOTION if len(bench.joints) >= ARM_JOINTS else MOTION
    for joint in bench.joints:
        low_rad, high_rad = (-np.pi / 2, np.pi / 2) if joint.continuous else (joint.low_rad, joint.high_rad)
        margin_rad = (1 - share) * (high_rad - low_rad) / 2
        goal_rad = goals_rad(time_s, low_rad + margin_rad, high_rad - margin_rad, fastest_rad_s, rng)
        recording[joint.name] = _log(joint, time_s, goal_rad)
    return np.array([log.setpoint for log in recording.values()]).T, simulated_rad(bench, recording)


def _log(joint: Joint, time_s: Array, goal_rad: Array) -> Log:
    """As other programs drive a servo: at full effort, and with no limit on its speed."""
    ones = np.ones(len(time_s))
    columns = time_s, goal_rad, goal_rad, ones, ones > 0
    log = Log(joint.model.name, "position", joint.gains, joint.supply_v, 0.0, None, *columns)
    return replace(log, profile_acceleration_rad_s2=joint.model.profile_acceleration_rad_s2)


class _Replayer:
    """Plain MuJoCo on our own file."""

    def __init__(self, bench: Bench, xml: str) -> None:
        try:
            self._model = model = mujoco.MjModel.from_xml_string(xml)
        except ValueError as error:
            raise SetupError(f"MuJoCo does not take this rig: {error}. Check its masses and shapes.") from None
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)  # our simulator has none
        self._data, self._dofs = mujoco.MjData(model), model.jnt_dofadr[model.actuator_trnid[:, 0]]
        self._gears = model.actuator_gear[:, 0].copy()

    def errors_rad(self, terms: Array | None, motions: list[tuple[Array, Array]]) -> Array:
        """[servos, samples]"""
        model, dofs, gears = self._model, self._dofs, self._gears
        if terms is not None:
            kp, force, damping, armature, friction = terms.T
            model.actuator_gainprm[:, 0], model.actuator_biasprm[:, 1] = kp, -kp
            model.actuator_forcerange[:] = np.outer(force, [-1, 1])
            model.dof_damping[dofs], model.dof_armature[dofs] = damping * gears**2, armature * gears**2
            model.dof_frictionloss[dofs] = friction * np.abs(gears)
            mujoco.mj_setConst(model, self._data)
        return np.vstack([self._replayed_rad(goal_rad) - ours_rad for goal_rad, ours_rad in motions]).T

    def _replayed_rad(self, goal_rad: Array) -> Array:
        model, data, poses = self._model, self._data, np.empty((len(goal_rad), self._model.nq))
        mujoco.mj_resetData(model, data)
        data.qpos[self._dofs] = goal_rad[0] / self._gears
        for row, goal in enumerate(goal_rad):
            poses[row], data.ctrl = data.qpos, goal
            mujoco.mj_step(model, data, round(COMMAND_S / STEP_S))
        return np.asarray(poses[:, self._dofs] * self._gears)


def _xml(bench: Bench, terms: Array) -> str:
    mechanism, root = bench.mechanism, Element("mujoco", model=bench.robot or "rig")
    root.append(Comment(f" {SIGNATURE}, format {FORMAT_VERSION}. It has none of the shield's limits. "))
    _add(root, "compiler", angle="radian", autolimits="true", balanceinertia="true")
    _add(root, "option", timestep=STEP_S, integrator="implicitfast", gravity=GRAVITY_M_S2 * DOWN)
    # The shapes meet other bodies, and not each other: they are only convex outlines.
    _add(_add(root, "default"), "geom", contype=1, conaffinity=0, rgba=(0.95, 0.55, 0.15, 1))
    assets, bodies, actuators = _add(root, "asset"), {BASE: _add(root, "worldbody")}, _add(root, "actuator")
    _add(bodies[BASE], "light", pos=(0, 0, 2))
    if bench.table_m is not None:
        table = {"pos": (0, 0, bench.table_m), "size": (1, 1, 0.1), "rgba": (0.9, 0.9, 0.85, 1)}
        _add(bodies[BASE], "geom", name="table", type="plane", conaffinity=1, **table)
    names = [*(joint.name for joint in bench.joints), *mechanism.names[mechanism.driven :]]
    moments_kg_m2, turns = principal_axes(mechanism.masses.inertia_kg_m2)
    for link in mechanism.outwards:
        body = _add(bodies[mechanism.parents[link]], "body", name=f"{names[link]}_link", pos=mechanism.offsets_m[link])
        bodies[link], mass_kg = body, max(mechanism.masses.mass_kg[link], LEAST_KG)
        centre = {"pos": mechanism.masses.centre_m[link], "quat": turns[link]}
        _add(body, "inertial", mass=mass_kg, diaginertia=moments_kg_m2[link] + LEAST_KG_M2, **centre)
        kind = "slide" if mechanism.slides_m[link] else "hinge"
        _add(body, "joint", name=names[link], type=kind, axis=mechanism.axes[link])
    for link, joint in enumerate(bench.joints):
        own, gear = Terms(*terms[link]), 1 / (mechanism.slides_m[link] or 1.0)  # the shaft's radians for each unit
        passive = {"damping": own.damping * gear**2, "armature": own.armature * gear**2, **HARD_FRICTION}
        drive: dict[str, Any] = {"kp": own.kp, "forcerange": (-own.force, own.force), "gear": gear}
        if not joint.continuous:
            ends_rad = [joint.low_rad, joint.high_rad, bench.resting_rad[link]]
            drive["ctrlrange"] = min(ends_rad), max(ends_rad)
            passive["range"] = np.sort(np.divide(drive["ctrlrange"], gear))
        bodies[link][1].attrib |= _texts(frictionloss=own.frictionloss * abs(gear), **passive)
        _add(actuators, "position", name=joint.name, joint=joint.name, **drive)
    _add(bodies[mechanism.tip_link], "site", name="tip", pos=mechanism.tip_offset_m)
    for number, (link, corners_m) in enumerate(mechanism.shapes):
        if np.linalg.matrix_rank(corners_m - corners_m.mean(axis=0), THINNEST_M) == 3:
            _add(assets, "mesh", name=f"shape_{number}", vertex=corners_m)
            _add(bodies[link], "geom", type="mesh", mesh=f"shape_{number}")
    indent(root)
    return tostring(root, "unicode") + "\n"


def _add(parent: Element, tag: str, **attributes: Any) -> Element:
    return SubElement(parent, tag, _texts(**attributes))


def _texts(**attributes: Any) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else " ".join(f"{each + 0:.7g}" for each in np.ravel(value))
        for key, value in attributes.items()
    }

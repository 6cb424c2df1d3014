"""The `bullet` backend's physics: PyBullet moves the mechanism, and our actuator supplies torque and friction."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from servo_rl.backend import Array, Image, Mask
from servo_rl.bench import Bench
from servo_rl.servos.parameters import GRAVITY_M_S2, Load
from servo_rl.sim.actuator import MAX_STEP_S, friction_budget, motor_torque
from servo_rl.sim.bullet_client import Client
from servo_rl.sim.bullet_client import bullet_available as bullet_available
from servo_rl.sim.bullet_view import View
from servo_rl.sim.jit import kernel
from servo_rl.sim.servos import Servos, deliver, restart, send
from servo_rl.sim.urdf import LEAST_GRAVITY_NM, MOST_LINKS, Rig, make_rig, replicate

# More rigs in a body mean fewer calls from Python, but its solver's time grows with the square of its hinges.
HINGES_PER_BODY = 12
GEAR_STRENGTH_NM = 1e4


class _Link(NamedTuple):
    id: int
    mass_kg: float
    inertia_kg_m2: Array  # principal moments


class _Body(NamedTuple):
    id: int
    hinges: list[int]
    slots: slice  # its hinges' place in the arrays that cover the whole world
    zeros: list[float]


class _Copy(NamedTuple):
    """One rig's part of a body."""

    body: int
    hinges: list[int]  # one for each servo, then the second servo's rotor
    carried: list[list[_Link]]


class BulletRigs:
    """A `Simulator`: many rigs in one world, on top of each other, since nothing collides."""

    def __init__(self, bench: Bench, servos: Servos, render_mode: str | None = None) -> None:
        self.servos = servos
        rigs, joints = servos.states.shape
        self.angle_rad, self.speed_rad_s, self._shift_rad, self._scale = np.zeros((4, rigs, joints))
        self._rig, self._generated = make_rig(bench), bench.urdf is None
        self._world = world = Client(window=render_mode == "human")
        world.setGravity(0, 0, 0 if self._rig.weightless else -GRAVITY_M_S2)
        world.setPhysicsEngineParameter(solverResidualThreshold=1e-12)
        self._step_s = 0.0
        self._bodies: list[_Body] = []
        self._copies: list[_Copy] = []
        per_body = min(HINGES_PER_BODY // (2 * joints - 1), MOST_LINKS // len(self._rig.robot.findall("link")))
        for first in range(0, rigs, per_body):
            count = min(per_body, rigs - first)
            self._add(world.load(replicate(self._rig, count, bool(render_mode) and first == 0), bench.urdf), count)

        slot_of = {
            (body.id, hinge): body.slots.start + at for body in self._bodies for at, hinge in enumerate(body.hinges)
        }
        slots = np.array([[slot_of[copy.body, hinge] for hinge in copy.hinges] for copy in self._copies])
        self._joint_slots, self._motor_slots = slots[:, :joints].copy(), slots[:, ::2].copy()
        self._sensed, self._applied = np.zeros((3, len(slot_of))), np.zeros((2, len(slot_of)))
        self._urdf_inertia_kg_m2 = np.diag(world.calculateMassMatrix(0, self._bodies[0].zeros))[self._joint_slots[0]]
        self._view = View(world, self._rig, bench.urdf) if render_mode else None

    def place(self, pose_rad: Array, which: Mask, actuators: NDArray[np.void], loads: NDArray[np.void]) -> None:
        restart(self.servos, pose_rad, which, actuators)
        self.angle_rad[which], self.speed_rad_s[which] = pose_rad, 0.0
        for rig, armatures, records in zip(
            np.flatnonzero(which), actuators["armature_kg_m2"], loads.tolist(), strict=True
        ):
            copy = self._copies[rig]
            self._weigh(rig, [Load(*record) for record in records], armatures)
            angles_rad = [*(self.angle_rad[rig] + self._shift_rad[rig]), 0.0]
            for hinge, angle_rad in zip(copy.hinges, angles_rad, strict=False):
                self._world.resetJointState(copy.body, hinge, angle_rad, 0.0)
        self._sense()

    def send(self, setpoint: Array, effort_cap: Array) -> None:
        send(self.servos, setpoint, effort_cap)

    def advance(self, seconds: float) -> None:
        world, steps = self._world, max(1, math.ceil(seconds / MAX_STEP_S - 1e-6))
        if self._step_s != seconds / steps:
            self._step_s = seconds / steps
            world.setTimeStep(self._step_s)
        layout = self._joint_slots, self._motor_slots, self._shift_rad, self._scale
        for step in range(steps):
            _actuate(self.servos, *layout, self._sensed, self._applied, step, self._step_s)
            torques_nm, budgets_nm = self._applied.tolist()
            for body, hinges, slots, _ in self._bodies:
                # Friction is a motor that wants the hinge still, and has only the budget to do it with.
                world.setJointMotorControlArray(body, hinges, world.VELOCITY_CONTROL, forces=budgets_nm[slots])
                world.setJointMotorControlArray(body, hinges, world.TORQUE_CONTROL, forces=torques_nm[slots])
            world.stepSimulation()
            self._sense()
        self.servos.ages_s[:] += seconds
        self.angle_rad[:] = self._sensed[0][self._joint_slots] - self._shift_rad
        self.speed_rad_s[:] = self._sensed[1][self._joint_slots]

    def render(self) -> Image:
        """A picture of the first rig. It needs a `render_mode`, as `show_goal` does."""
        assert self._view
        return self._view.picture()

    def show_goal(self, goal_rad: Array) -> None:
        assert self._view
        self._view.show_goal(goal_rad + self._shift_rad[0])

    def close(self) -> None:
        self._world.close()

    def _add(self, body: int, count: int) -> None:
        world, rig = self._world, self._rig
        infos = [world.getJointInfo(body, index) for index in range(world.getNumJoints(body))]
        joint_ids, link_ids = ({info[at].decode(): info[0] for info in infos} for at in (1, 12))
        hinges = [info[0] for info in infos if info[2] == world.JOINT_REVOLUTE]
        start = self._bodies[-1].slots.stop if self._bodies else 0
        self._bodies.append(_Body(body, hinges, slice(start, start + len(hinges)), [0.0] * len(hinges)))
        world.changeDynamics(body, -1, linearDamping=0, angularDamping=0, maxJointVelocity=1e4)
        # PyBullet keeps the masses of its first inverse dynamics for good, so let those be the URDF's.
        world.calculateInverseDynamics(body, *[self._bodies[-1].zeros] * 3)

        def link(name: str) -> _Link:
            mass_kg, _, inertia_kg_m2, *_ = world.getDynamicsInfo(body, link_ids[name])
            return _Link(link_ids[name], mass_kg, np.array(inertia_kg_m2))

        for index in range(count):
            own = [joint_ids[f"{index}/{name}"] for name in rig.hinges]
            if len(own) > 1:
                own.append(joint_ids[f"{index}/rotor:"])
                origin = [0, 0, 0]
                gear = world.createConstraint(body, own[1], body, own[2], world.JOINT_GEAR, [0, 1, 0], origin, origin)
                world.changeConstraint(gear, gearRatio=-1, maxForce=GEAR_STRENGTH_NM)
            self._copies.append(
                _Copy(body, own, [[link(f"{index}/{name}") for name in names] for names in rig.carried])
            )

    def _weigh(self, rig: int, loads: list[Load], armatures_kg_m2: Array) -> None:
        """Scale a rig's masses to its loads. A generated rig also takes their exact inertia and hanging angle."""
        copy, nominal = self._copies[rig], self._rig.loads
        self._scale[rig] = [_ratio(self._rig, load, base) for load, base in zip(loads, nominal, strict=True)]
        extra_kg_m2 = np.zeros(len(loads))
        if self._generated:
            extra_kg_m2 = [load.inertia_kg_m2 for load in loads] - self._scale[rig] * self._urdf_inertia_kg_m2
            extra_kg_m2[:-1] -= extra_kg_m2[1:]
            turned_rad = [load.offset_rad - base.offset_rad for load, base in zip(loads, nominal, strict=True)]
            self._shift_rad[rig] = 0.0 if self._rig.weightless else np.diff([0.0, *turned_rad])
        extra_kg_m2[0] += armatures_kg_m2[0]
        for links, scale, extra in zip(copy.carried, self._scale[rig], extra_kg_m2, strict=True):
            for link in links:
                inertia = scale * link.inertia_kg_m2 + (extra if link is links[0] else 0.0)
                self._set_inertia(copy.body, link.id, scale * link.mass_kg, inertia.tolist())
        if len(loads) > 1:
            self._set_inertia(copy.body, copy.hinges[2], 1.0, [armatures_kg_m2[1]] * 3)

    def _set_inertia(self, body: int, link: int, mass_kg: float, inertia_kg_m2: list[float]) -> None:
        self._world.changeDynamics(body, link, mass=mass_kg, localInertiaDiagonal=inertia_kg_m2)

    def _sense(self) -> None:
        """Read every hinge's angle, its speed, and the torque that would hold it against gravity and the swing."""
        world = self._world
        angles: list[float] = []
        speeds: list[float] = []
        holding: list[float] = []
        for body, hinges, _, zeros in self._bodies:
            angle_rad, speed_rad_s, _, _ = zip(*world.getJointStates(body, hinges), strict=True)
            angles += angle_rad
            speeds += speed_rad_s
            holding += world.calculateInverseDynamics(body, angle_rad, speed_rad_s, zeros)
        self._sensed[:] = angles, speeds, holding


def _ratio(rig: Rig, load: Load, nominal: Load) -> float:
    if nominal.gravity_nm and not rig.weightless:
        return max(load.gravity_nm, LEAST_GRAVITY_NM) / nominal.gravity_nm
    return load.inertia_kg_m2 / nominal.inertia_kg_m2 if nominal.inertia_kg_m2 else 1.0


@kernel
def _actuate(
    servos: Any,
    joint_slots: Any,
    motor_slots: Any,
    shift: Array,
    scale: Array,
    sensed: Array,
    applied: Array,
    step: int,
    step_s: float,
) -> None:
    """From each hinge's angle, speed and holding torque, to its motor's torque and its friction's budget."""
    rigs, joints = joint_slots.shape
    for rig in range(rigs):
        for joint in range(joints):
            at, slot = (rig, joint), joint_slots[rig, joint]
            deliver(servos, rig, joint, (step + 0.5) * step_s)
            servo, angle, speed = servos.actuators[at], sensed[0, slot] - shift[at], sensed[1, slot]
            motor_nm = motor_torque(servo, servos.firmware[joint], servos.states[at], angle, speed, step_s)
            applied[0, motor_slots[at]] = motor_nm
            applied[1, motor_slots[at]] = friction_budget(servo, speed, motor_nm, -scale[at] * sensed[2, slot])

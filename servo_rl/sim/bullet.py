"""The `bullet` backend's physics: PyBullet moves the mechanism, and our actuator supplies torque and friction."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from servo_rl.backend import Array, Image, Mask
from servo_rl.bench import Bench
from servo_rl.servos.parameters import GRAVITY_M_S2, Load
from servo_rl.sim.actuator import drive, steps_in
from servo_rl.sim.bullet_client import Client
from servo_rl.sim.bullet_view import View
from servo_rl.sim.jit import kernel
from servo_rl.sim.link_masses import link_masses, moments_kg_m, solid_arm
from servo_rl.sim.servos import Servos, deliver, restart, send
from servo_rl.sim.urdf import MOST_LINKS, make_rig, replicate

# More rigs in a body mean fewer calls from Python, but its solver's time grows with the square of its hinges.
HINGES_PER_BODY = 12
SPACING_M = 1.0  # bodies in one spot would cost time that grows with the square of their number
GEAR_STRENGTH_NM = 1e4
BARE_LINK_KG_M2 = 1e-9  # the solver cannot turn a link with no inertia at all
BRISK_RAD_S2 = 100.0  # the acceleration at which a load's inertia is set against its weight

_JOINT = np.dtype(
    [
        ("slot", np.int64),  # its place in the arrays that cover every hinge of the world
        ("motor_slot", np.int64),  # where its servo acts: the same hinge, or the rotor geared to it
        ("shift_rad", np.float64),  # PyBullet's angle less the bench's
        ("scale", np.float64),  # its links' masses over the URDF's
        ("inertia_kg_m2", np.float64),
    ]
)


class _Link(NamedTuple):
    id: int
    mass_kg: float
    inertia_kg_m2: Array  # principal moments


class _Body(NamedTuple):
    id: int
    hinges: list[int]
    slots: slice
    zeros: list[float]


class _Copy(NamedTuple):
    """One rig's part of a body."""

    body: int
    hinges: list[int]  # one for each servo, then the second servo's rotor
    carried: list[list[_Link]]


class BulletRigs:
    """A `Simulator`: many rigs in one world. Nothing collides, so those of one body share a spot."""

    def __init__(self, bench: Bench, servos: Servos, render_mode: str | None = None) -> None:
        self.servos = servos
        rigs, joints = servos.states.shape
        self.angle_rad, self.speed_rad_s = np.zeros((2, rigs, joints))
        self._rig = make_rig(bench)
        self._own_urdf = bench.urdf is not None
        self._window = render_mode == "human"
        self._world = world = Client(self._window)
        world.setGravity(0, 0, 0 if self._rig.level else -GRAVITY_M_S2)
        world.setPhysicsEngineParameter(solverResidualThreshold=1e-12)
        self._step_s = 0.0
        self._bodies: list[_Body] = []
        self._copies: list[_Copy] = []
        per_body = min(HINGES_PER_BODY // (2 * joints - 1), MOST_LINKS // len(self._rig.robot.findall("link")))
        for first in range(0, rigs, per_body):
            count = min(per_body, rigs - first)
            urdf = replicate(self._rig, count, visible=bool(render_mode) and first == 0)
            self._add(world.load(urdf, bench.urdf, aside_m=first * SPACING_M), count)

        every_hinge = [(body.id, hinge) for body in self._bodies for hinge in body.hinges]
        slot_of = {hinge: slot for slot, hinge in enumerate(every_hinge)}
        slots = np.array([[slot_of[copy.body, hinge] for hinge in copy.hinges] for copy in self._copies])
        self._joints = np.zeros((rigs, joints), _JOINT)
        self._joints["slot"], self._joints["motor_slot"] = slots[:, :joints], slots[:, ::2]
        self._sensed, self._applied = np.zeros((2, 3, len(every_hinge)))
        masses = world.calculateMassMatrix(self._bodies[0].id, self._bodies[0].zeros)
        self._urdf_inertia_kg_m2 = np.diag(masses)[slots[0, :joints]]
        self._view = View(world, self._rig, bench.urdf) if render_mode else None

    def place(self, pose_rad: Array, which: Mask, actuators: NDArray[np.void], loads: NDArray[np.void]) -> None:
        restart(self.servos, pose_rad, which, actuators)
        self.angle_rad[which], self.speed_rad_s[which] = pose_rad, 0.0
        weigh = self._scale if self._own_urdf else self._build
        for row, rig in enumerate(np.flatnonzero(which).tolist()):
            weigh(rig, [Load(*each) for each in loads[row].tolist()], actuators["armature_kg_m2"][row].tolist())
            copy, angles_rad = self._copies[rig], self.angle_rad[rig] + self._joints["shift_rad"][rig]
            for hinge, angle_rad in zip(copy.hinges, [*angles_rad, 0.0], strict=False):
                self._world.resetJointState(copy.body, hinge, angle_rad, 0.0)
        self._sense()

    def send(self, setpoint: Array, effort_cap: Array) -> None:
        send(self.servos, setpoint, effort_cap)

    def advance(self, seconds: float) -> None:
        world, steps = self._world, steps_in(seconds)
        if self._step_s != seconds / steps:
            self._step_s = seconds / steps
            world.setTimeStep(self._step_s)
        for step in range(steps):
            _actuate(self.servos, self._joints, self._sensed, self._applied, step, self._step_s)
            torques_nm, budgets_nm, slips_rad_s = self._applied.tolist()
            for body, hinges, slots, _ in self._bodies:
                # Friction is a motor that wants the gears still, and has only the budget to do it with.
                world.setJointMotorControlArray(
                    body, hinges, world.VELOCITY_CONTROL, targetVelocities=slips_rad_s[slots], forces=budgets_nm[slots]
                )
                world.setJointMotorControlArray(body, hinges, world.TORQUE_CONTROL, forces=torques_nm[slots])
            world.stepSimulation()
            self._sense()
        self.servos.ages_s[:] += seconds
        self.angle_rad[:], self.speed_rad_s[:] = self._sensed[:2, self._joints["slot"]]
        self.angle_rad -= self._joints["shift_rad"]
        if self._view and self._window:
            self._view.keep_time(seconds)

    def render(self) -> Image:
        """A picture of the first rig. It needs a `render_mode`, as `show_goal` does."""
        assert self._view
        return self._view.picture()

    def show_goal(self, goal_rad: Array) -> None:
        assert self._view
        self._view.show_goal(goal_rad + self._joints["shift_rad"][0])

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
        for link_id in (-1, *link_ids.values()):  # or the overlapping rigs would be paired up for collision tests
            world.setCollisionFilterGroupMask(body, link_id, 0, 0)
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
            carried = [[link(f"{index}/{name}") for name in names] for names in rig.carried]
            self._copies.append(_Copy(body, own, carried))

    def _build(self, rig: int, loads: list[Load], armatures_kg_m2: list[float]) -> None:
        """Give a generated rig exactly these loads. Where they hang at another angle, its hinges are turned."""
        copy, joints, nominal = self._copies[rig], self._joints[rig], self._rig
        shape, pairs = (nominal.lengths_m, nominal.level), list(zip(loads, nominal.loads, strict=True))
        joints["scale"] = np.divide(moments_kg_m(loads, *shape), moments_kg_m(nominal.loads, *shape))
        joints["inertia_kg_m2"] = [load.inertia_kg_m2 for load in loads]
        if not nominal.level:
            joints["shift_rad"] = np.diff([0.0, *(load.offset_rad - base.offset_rad for load, base in pairs)])
        masses = link_masses([load._replace(offset_rad=base.offset_rad) for load, base in pairs], *shape)
        if len(masses) > 1:
            masses, rotor_kg_m2 = solid_arm(masses[0], masses[1], armatures_kg_m2)
            self._set_inertia(copy.body, copy.hinges[2], 1.0, [rotor_kg_m2] * 3)
        for (link,), mass, added in zip(copy.carried, masses, (armatures_kg_m2[0], BARE_LINK_KG_M2), strict=False):
            self._set_inertia(copy.body, link.id, mass.mass_kg, [mass.spread_kg_m2 + added] * 3)

    def _scale(self, rig: int, loads: list[Load], armatures_kg_m2: list[float]) -> None:
        """Make the links of the user's URDF heavier or lighter, as these loads are than the bench's."""
        copy, joints = self._copies[rig], self._joints[rig]
        sizes_nm = [
            [each.gravity_nm + BRISK_RAD_S2 * each.inertia_kg_m2 for each in these]
            for these in (loads, self._rig.loads)
        ]
        joints["scale"] = [size / nominal if nominal else 1.0 for size, nominal in zip(*sizes_nm, strict=True)]
        joints["inertia_kg_m2"] = joints["scale"] * self._urdf_inertia_kg_m2
        if len(loads) > 1:
            self._set_inertia(copy.body, copy.hinges[2], 1.0, [armatures_kg_m2[1]] * 3)
        for links, scale, added in zip(
            copy.carried, joints["scale"], (armatures_kg_m2[0], BARE_LINK_KG_M2), strict=False
        ):
            for link in links:
                inertia_kg_m2 = scale * link.inertia_kg_m2 + (added if link is links[0] else 0.0)
                self._set_inertia(copy.body, link.id, scale * link.mass_kg, inertia_kg_m2.tolist())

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


@kernel
def _actuate(servos: Any, joints: Any, sensed: Array, applied: Array, step: int, step_s: float) -> None:
    """From each hinge's angle, speed and holding torque, to its servo's torque, friction's budget and the slip."""
    for rig in range(joints.shape[0]):
        for index in range(joints.shape[1]):
            joint, servo, state = joints[rig, index], servos.actuators[rig, index], servos.states[rig, index]
            deliver(servos, rig, index, (step + 0.5) * step_s, step_s)
            angle, speed = sensed[0, joint.slot] - joint.shift_rad, sensed[1, joint.slot]
            external_nm = -joint.scale * sensed[2, joint.slot]
            applied[0, joint.motor_slot], applied[1, joint.motor_slot] = drive(
                servo, servos.firmware[index], state, angle, speed, external_nm, joint.inertia_kg_m2, step_s
            )
            applied[2, joint.motor_slot] = state.slip_rad_s

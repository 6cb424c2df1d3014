"""The `bullet` backend's physics: many rigs in one PyBullet world, in which nothing collides."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.kernels.jit import kernel
from servo_rl.mechanism import BASE, Masses, Mechanism
from servo_rl.mechanism.dynamics import find_biases, lever_weight_nm, make_tree, set_masses
from servo_rl.servos.parameters import GRAVITY_M_S2
from servo_rl.sim.bullet_client import Client
from servo_rl.sim.engine import LEAST_KG, EngineRigs, actuate, principal_axes
from servo_rl.sim.servos import Servos

# More rigs in a body mean fewer calls from Python, but its solver's time grows with the square of its links.
LINKS_PER_BODY = 12
SPACING_M = 1.0  # bodies in one spot would cost time that grows with the square of their number
GEAR_STRENGTH_NM = 1e4
SOLVER_SWEEPS = 2000  # it stops as soon as it has converged
BARE_LINK_KG_M2 = 1e-9
STEADYING_SHARE, SINGULAR = 0.002, 0.002
UNTURNED = (0.0, 0.0, 0.0, 1.0)
_MASS, _CENTRE, _MOMENTS, _AXES = 0, slice(1, 4), slice(4, 7), slice(7, 11)


@dataclass
class _Body:
    """Some rigs on one base."""

    rigs: range
    links: list[int]
    slots: slice  # of its links, among all in the world
    id: int | None = None


class BulletRigs(EngineRigs):
    """PyBullet has no rotor inertia. That of a joint on the base is added to its link, which is exact there. Each
    other servo gets a rotor on the base as a link of its own, geared to its joint. So does a passive slide, for a
    mass that rolls. A passive hinge's goes to its link, where it only stands for a shape that is not known.
    """

    def __init__(self, servos: Servos, mechanism: Mechanism, stops: Array | None = None) -> None:
        super().__init__(servos, mechanism, stops)
        self._world = world = Client()
        world.setGravity(0, 0, -GRAVITY_M_S2)
        world.setPhysicsEngineParameter(solverResidualThreshold=1e-12, numSolverIterations=SOLVER_SWEEPS)
        self._geared = [
            joint
            for joint, parent in enumerate(mechanism.parents)
            if mechanism.slides_m[joint] or (parent != BASE and joint < mechanism.driven)
        ]
        # A trace of each rotor goes to its link if need be, or the solver would never settle what the gears carry.
        self._shares = np.ones(mechanism.joints)  # of each rotor's inertia, that its link has
        self._shares[self._geared] = STEADYING_SHARE * _is_singular(mechanism, self._geared)
        self._shares[mechanism.slides_m != 0] = 0.0
        self._order = _depth_first(mechanism, BASE)  # as PyBullet numbers links
        rigs, self._links = len(self.loads), mechanism.joints + len(self._geared)
        # [2, rigs, joints]: each joint's link, and where its servo acts: on that link, or on the rotor geared to it.
        self._slots = np.array([np.argsort(self._order) + self._links * np.arange(rigs)[:, None]] * 2)
        self._slots[1][:, self._geared] = np.arange(rigs * self._links).reshape(rigs, -1)[:, mechanism.joints :]
        self._bodies = []
        for first in range(0, rigs, per_body := max(LINKS_PER_BODY // self._links, 1)):
            own = range(first, min(first + per_body, rigs))
            count, slots = len(own) * self._links, slice(own.start * self._links, own.stop * self._links)
            self._bodies.append(_Body(own, list(range(count)), slots))
        self._solids = np.zeros((rigs, self._links, _AXES.stop))
        self._solids[..., _MASS] = self._solids[..., _MOMENTS] = self._solids[..., -1] = 1.0
        self._states, self._commands = np.zeros((2, rigs * self._links)), np.zeros((3, rigs * self._links))
        # Friction needs to know each joint's load. PyBullet's inverse dynamics keeps a body's first masses for good.
        self._tree = None if mechanism.is_levers else make_tree(mechanism, rigs)

    def close(self) -> None:
        self._world.close()

    def _set_masses(self, which: Mask) -> None:
        masses = self._masses(which)
        if self._tree:
            set_masses(self._tree, which, masses)
        self._solids[which] = self._solids_for(masses)
        for body in self._bodies:
            if body.id is None or which[body.rigs].any():
                self._build(body)

    def _restart(self, which: Mask) -> None:
        """The other rigs of a body are put back as they were, since it may be new."""
        self._states.reshape(2, -1, self._links)[:, which] = 0.0
        self._states[0, self._slots[0, which]] = self.angle_rad[which] * self._units
        states = self._states.T.tolist()
        for body in self._bodies:
            if which[body.rigs].any():
                for link, (place, speed) in enumerate(states[body.slots]):
                    self._world.resetJointState(body.id, link, place, speed)

    def _run(self, step_s: float, steps: int) -> None:
        world = self._world
        if self._step_s != step_s:
            self._step_s = step_s
            world.setTimeStep(step_s)
        rigs, room = (self.servos, self.loads, self.bearings), (self._sensed, self._applied, self._commands)
        for step in range(steps):
            _command(*rigs, self._tree, self._units, self._slots, self._states, *room, step, step_s)
            torques, budgets, slips = self._commands.tolist()
            for body in self._bodies:
                # Friction is a motor that wants the gears still, and has only the budget to do it with.
                world.setJointMotorControlArray(
                    body.id,
                    body.links,
                    world.VELOCITY_CONTROL,
                    targetVelocities=slips[body.slots],
                    forces=budgets[body.slots],
                )
                world.setJointMotorControlArray(body.id, body.links, world.TORQUE_CONTROL, forces=torques[body.slots])
            world.stepSimulation()
            self._sense()
        self.angle_rad[:], self.speed_rad_s[:] = self._states.take(self._slots[0], 1) / self._units

    def _solids_for(self, masses: Masses) -> Array:
        """[rigs, links, columns]: each link's mass, centre, principal moments and axes."""
        mechanism, order = self.mechanism, self._order
        solids = np.zeros((len(masses.mass_kg), *self._solids.shape[1:]))
        links, rotors = solids[:, : mechanism.joints], solids[:, mechanism.joints :]
        rotors[..., _MASS], rotors[..., _AXES] = 1.0, UNTURNED
        rotors_kg_m2 = masses.rotor_kg_m2 * (1 - self._shares) / self._units**2
        rotors[..., _MOMENTS] = rotors_kg_m2[:, self._geared, None].clip(BARE_LINK_KG_M2)
        axial_kg_m2 = np.einsum("rj,ja,jb->rjab", masses.rotor_kg_m2 * self._shares, mechanism.axes, mechanism.axes)
        moments_kg_m2, axes = principal_axes((masses.inertia_kg_m2 + axial_kg_m2)[:, order])
        links[..., _MASS], links[..., _CENTRE] = masses.mass_kg[:, order] + LEAST_KG, masses.centre_m[:, order]
        links[..., _MOMENTS], links[..., _AXES] = moments_kg_m2 + BARE_LINK_KG_M2, np.roll(axes, -1, -1)
        return solids

    def _build(self, body: _Body) -> None:
        """PyBullet cannot move a link's centre of mass, so new masses need a new body."""
        world, mechanism, order, rotors = self._world, self.mechanism, self._order, len(self._geared)
        if body.id is not None:
            world.removeBody(body.id)
        solids, copies = self._solids[body.rigs].reshape(len(body.links), -1), len(body.rigs)
        firsts = range(0, len(body.links), self._links)
        parents = [mechanism.parents[link] for link in order] + [BASE] * rotors
        kinds = [world.JOINT_PRISMATIC if mechanism.slides_m[link] else world.JOINT_REVOLUTE for link in order]
        body.id = world.createMultiBody(
            basePosition=(body.rigs.start * SPACING_M, 0, 0),
            linkMasses=solids[:, _MASS].tolist(),
            linkCollisionShapeIndices=[-1] * len(solids),
            linkVisualShapeIndices=[-1] * len(solids),
            linkPositions=(mechanism.offsets_m[order].tolist() + [(0, 0, 0)] * rotors) * copies,
            linkOrientations=[UNTURNED] * len(solids),
            linkInertialFramePositions=solids[:, _CENTRE].tolist(),
            linkInertialFrameOrientations=solids[:, _AXES].tolist(),
            linkParentIndices=[0 if up == BASE else first + order.index(up) + 1 for first in firsts for up in parents],
            linkJointTypes=(kinds + [world.JOINT_REVOLUTE] * rotors) * copies,
            linkJointAxis=(mechanism.axes[order].tolist() + [(0, 0, 1)] * rotors) * copies,
        )
        world.changeDynamics(body.id, -1, linearDamping=0, angularDamping=0, maxJointVelocity=1e4)
        world.setCollisionFilterGroupMask(body.id, -1, 0, 0)
        for link, moments_kg_m2 in enumerate(solids[:, _MOMENTS].tolist()):
            world.changeDynamics(body.id, link, localInertiaDiagonal=moments_kg_m2)
            world.setCollisionFilterGroupMask(body.id, link, 0, 0)  # or overlapping rigs are paired up for tests
        for joint, (low, high) in self._stops.items():
            for link in self._slots[0, body.rigs, joint] - body.slots.start:
                world.changeDynamics(body.id, link, jointLowerLimit=low, jointUpperLimit=high)
        pairs = (each[body.rigs][:, self._geared].ravel() - body.slots.start for each in self._slots)
        for link, rotor in zip(*pairs, strict=True):
            gear = world.createConstraint(
                body.id, link, body.id, rotor, world.JOINT_GEAR, (0, 0, 1), (0, 0, 0), (0, 0, 0)
            )
            world.changeConstraint(gear, gearRatio=-1, maxForce=GEAR_STRENGTH_NM)

    def _sense(self) -> None:
        places: list[float] = []
        speeds: list[float] = []
        for body in self._bodies:
            place, speed, _, _ = zip(*self._world.getJointStates(body.id, body.links), strict=True)
            places += place
            speeds += speed
        self._states[:] = places, speeds


@kernel
def _command(
    servos: Any, loads: Any, bearings: Any, tree: Any, units: Array, slots: Any, states: Array,
    sensed: Array, applied: Array, commands: Array, step: int, step_s: float,
) -> None:  # fmt: skip
    """From each link's place and speed to its commands, in one call, since calls cost more than the work."""
    rigs, joints = slots.shape[1:]
    for rig, joint in np.ndindex(rigs, joints):
        for row in range(2):
            sensed[row, rig, joint] = states[row, slots[0, rig, joint]] / units[joint]
    if tree is None:
        for rig, joint in np.ndindex(rigs, joints):
            sensed[2, rig, joint] = -lever_weight_nm(loads[rig, joint], sensed[0, rig, joint])
    else:
        find_biases(tree, sensed[0], sensed[1], sensed[2])
    actuate(servos, loads, bearings, units, sensed, applied, step, step_s)
    for rig, joint in np.ndindex(rigs, joints):
        for row in range(3):
            commands[row, slots[int(joint < loads.shape[1]), rig, joint]] = applied[row, rig, joint]


def _is_singular(mechanism: Mechanism, joints: list[int]) -> bool:
    """Whether these joints can move together and yet move next to no mass, as those on one axis can."""
    if len(joints) < 2:
        return False
    matrices = mechanism.mass_matrix(mechanism.sample_poses(-math.inf, math.inf))[:, joints][:, :, joints]
    sizes = np.sqrt(np.abs(np.einsum("pjj->pj", matrices)) + BARE_LINK_KG_M2)
    return bool(np.linalg.eigvalsh(matrices / (sizes[:, :, None] * sizes[:, None, :])).min() < SINGULAR)


def _depth_first(mechanism: Mechanism, above: int) -> list[int]:
    children = [joint for joint, parent in enumerate(mechanism.parents) if parent == above]
    return [joint for child in children for joint in (child, *_depth_first(mechanism, child))]

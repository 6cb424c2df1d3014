"""The `mujoco` backend's physics, on `mujoco.batch`."""

from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from servo_rl.backend import Array, Mask
from servo_rl.mechanism import BASE, DOWN, Mechanism
from servo_rl.servos.parameters import GRAVITY_M_S2
from servo_rl.sim.actuator import MAX_STEP_S
from servo_rl.sim.engine import LEAST_KG, EngineRigs, actuate, principal_axes
from servo_rl.sim.servos import Servos

HARDEST = 0.9999  # the impedance at which MuJoCo's friction creeps least
LEAST_BUDGET = 1e-12  # MuJoCo leaves out a friction of zero


class MujocoRigs(EngineRigs):
    """Rigs in one MuJoCo batch.

    Args:
        servos: The actuators of every rig.
        mechanism: The links that the servos move.
        stops: Those of the passive joints.
    """

    def __init__(self, servos: Servos, mechanism: Mechanism, stops: Array | None = None) -> None:
        super().__init__(servos, mechanism, stops)
        model = _model(mechanism, self._stops)
        self._bodies = np.array([model.body(str(link)).id for link in range(mechanism.joints)])
        self._dofs = model.body_dofadr[self._bodies]
        self._batch = batch = Batch(model, len(self.loads), nthread=1)
        self._to_ours = np.array([1 / self._units, 1 / self._units, self._units])[:, None]
        self._states = [batch.bind(name) for name in ("qpos", "qvel", "qfrc_bias")]
        self._torques, self._budgets = batch.bind("qfrc_applied"), batch.expand("dof_frictionloss")

    def _set_masses(self, which: Mask) -> None:
        batch, masses = self._batch, self._masses(which)
        bodies, dofs = np.ix_(which, self._bodies), np.ix_(which, self._dofs)
        batch.expand("body_mass")[bodies] = masses.mass_kg + LEAST_KG
        batch.expand("body_ipos")[bodies] = masses.centre_m
        batch.expand("body_inertia")[bodies], batch.expand("body_iquat")[bodies] = principal_axes(masses.inertia_kg_m2)
        batch.expand("dof_armature")[dofs] = masses.rotor_kg_m2 / self._units**2
        batch.set_const(which)

    def _restart(self, which: Mask) -> None:
        batch = self._batch
        batch.reset(which, stage=mujoco.mjtStage.mjSTAGE_NONE)
        batch.bind("qpos")[np.ix_(which, self._dofs)] = self.angle_rad[which] * self._units
        batch.forward(which, stage=mujoco.mjtStage.mjSTAGE_VEL)
        self._sense()

    def _run(self, step_s: float, steps: int) -> None:
        batch, dofs, (places, speeds, biases) = self._batch, self._dofs, self._states
        if self._step_s != step_s:
            self._step_s = batch.expand("opt.timestep")[:] = step_s
            batch.expand("dof_solref")[:] = 0.0, -HARDEST / step_s  # friction tries to stop a joint within one step
        torques, budgets, slips = self._applied
        for step in range(steps):
            actuate(self.servos, self.loads, self.bearings, self._units, self._sensed, self._applied, step, step_s)
            self._torques[:, dofs], self._budgets[:, dofs] = torques, budgets + LEAST_BUDGET
            if slips.any():  # MuJoCo's friction can only stop a joint, so it is shown the gears' speed
                speeds[:, dofs] -= slips
                batch.forward(stage=mujoco.mjtStage.mjSTAGE_VEL)
                self._torques[:, dofs] += biases[:, dofs] - self._sensed[2] / self._units
                batch.step()
                speeds[:, dofs] += slips
                places[:, dofs] += slips * step_s
                batch.forward(stage=mujoco.mjtStage.mjSTAGE_VEL)
            else:
                batch.step(stage=mujoco.mjtStage.mjSTAGE_VEL)
            self._sense()
            if not np.abs(speeds).max() < 1e4:  # stop before MuJoCo prints warnings, and writes them to a file
                break
        self.angle_rad[:], self.speed_rad_s[:] = self._sensed[:2]

    def _sense(self) -> None:
        for state, sensed in zip(self._states, self._sensed, strict=True):
            state.take(self._dofs, axis=1, out=sensed)
        self._sensed *= self._to_ours


def _model(mechanism: Mechanism, stops: dict[int, tuple[float, float]]) -> Any:
    """Its masses are stand-ins, chosen so that the compiler takes no short cut that other masses would break."""
    spec = mujoco.MjSpec()
    spec.option.tolerance = 1e-14  # the default is for heavier robots, and lets a light one slip
    spec.memory, spec.compiler.degree = 2**20, False
    spec.option.gravity = GRAVITY_M_S2 * DOWN
    flags = mujoco.mjtDisableBit
    spec.option.disableflags = flags.mjDSBL_CONTACT | flags.mjDSBL_AUTORESET | flags.mjDSBL_ISLAND
    bodies = {BASE: spec.worldbody}
    for link in mechanism.outwards:
        bodies[link] = body = bodies[mechanism.parents[link]].add_body(name=str(link), pos=mechanism.offsets_m[link])
        body.explicitinertial, body.mass, body.inertia = True, 1.0, [2.0, 3.0, 4.0]
        body.ipos, body.iquat = [0.1, 0.2, 0.3], [4.0, 3.0, 2.0, 1.0]
        kind = mujoco.mjtJoint.mjJNT_SLIDE if mechanism.slides_m[link] else mujoco.mjtJoint.mjJNT_HINGE
        joint = body.add_joint(type=kind, axis=mechanism.axes[link], frictionloss=1.0)
        joint.solimp_friction[:2] = HARDEST
        if link in stops:  # as stiff as the time step allows, and overdamped so as not to bounce
            joint.range, joint.limited, joint.solref_limit = stops[link], True, [2 * MAX_STEP_S, 2.0]
            joint.solimp_limit[:2] = HARDEST
    return spec.compile()

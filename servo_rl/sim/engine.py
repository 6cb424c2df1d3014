"""What the outside engines share: they move the links, and our actuator supplies each servo's torque and friction."""

from typing import Any

import numpy as np

from servo_rl.backend import Array
from servo_rl.kernels.jit import kernel
from servo_rl.mechanism import Mechanism
from servo_rl.sim.actuator import bearing_budget, drive
from servo_rl.sim.rigs import NO_STOP, Rigs
from servo_rl.sim.servos import Servos, deliver

LEAST_KG, LEAST_KG_M2 = 1e-9, 1e-12  # an engine cannot move a link with none at all


class EngineRigs(Rigs):
    """An engine counts in radians and metres, where a servo that drives a slide counts in radians of its shaft."""

    def __init__(self, servos: Servos, mechanism: Mechanism, stops: Array | None = None) -> None:
        super().__init__(servos, mechanism, stops)
        self._units = np.where(mechanism.slides_m == 0, 1.0, mechanism.slides_m)  # the engine's, for each of ours
        # Each is [3, rigs, joints]. The bias is the torque that would keep every speed as it is.
        self._sensed = np.zeros((3, *self.angle_rad.shape))  # angle, speed and bias, in our units
        self._applied = np.zeros_like(self._sensed)  # the servo's torque, friction's budget and the slip, in its
        self._step_s = 0.0
        ends = enumerate(self.bearings[["low_rad", "high_rad"]][0].tolist(), mechanism.driven)
        self._stops = {joint: (low, high) for joint, (low, high) in ends if high - low < NO_STOP}


def principal_axes(inertia_kg_m2: Array) -> tuple[Array, Array]:
    """From tensors [..., 3, 3], to their moments [..., 3] and their axes as quaternions [..., (w, x, y, z)]."""
    moments_kg_m2, axes = np.linalg.eigh(inertia_kg_m2)
    axes *= np.sign(np.linalg.det(axes))[..., None, None]
    # This is 4 q qᵀ, so any row of it that is not zero lies along q.
    trace, turned = np.trace(axes, axis1=-2, axis2=-1), axes.swapaxes(-1, -2)
    products = np.empty((*trace.shape, 4, 4))
    products[..., 0, 0] = 1 + trace
    products[..., 0, 1:] = products[..., 1:, 0] = (axes - turned)[..., [2, 0, 1], [1, 2, 0]]
    products[..., 1:, 1:] = axes + turned + np.multiply.outer(1 - trace, np.eye(3))
    longest = products.diagonal(axis1=-2, axis2=-1).argmax(axis=-1)
    quaternions = np.take_along_axis(products, longest[..., None, None], axis=-2)[..., 0, :]
    return moments_kg_m2.clip(0) + LEAST_KG_M2, quaternions / np.linalg.norm(quaternions, axis=-1, keepdims=True)


@kernel
def actuate(
    servos: Any, loads: Any, bearings: Any, units: Array, sensed: Array, applied: Array, step: int, step_s: float
) -> None:
    for rig in range(loads.shape[0]):
        for joint in range(loads.shape[1], len(units)):
            applied[1, rig, joint] = bearing_budget(bearings[rig, joint - loads.shape[1]], sensed[1, rig, joint])
        for joint in range(loads.shape[1]):
            at, unit = (rig, joint), units[joint]
            servo, firmware, state = servos.actuators[at], servos.firmware[joint], servos.states[at]
            angle, speed, external_nm = sensed[0][at], sensed[1][at], -sensed[2][at]
            deliver(servos, rig, joint, (step + 0.5) * step_s, step_s)
            torque_nm, budget_nm = drive(
                servo, firmware, state, angle, speed, external_nm, loads[at].inertia_kg_m2, step_s
            )
            applied[0][at], applied[1][at], applied[2][at] = torque_nm / unit, budget_nm / unit, state.slip_rad_s * unit

"""The `fast` backend's physics, and the emulator's: any mechanism in numba, thousands of rigs at a time."""

from typing import Any

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.kernels.jit import inline, kernel
from servo_rl.kernels.smooth import clip
from servo_rl.mechanism import Mechanism
from servo_rl.mechanism.dynamics import BIAS, LANES, lever_weight_nm, make_tree, set_masses, solve, take_group
from servo_rl.sim.actuator import bearing_budget, drive
from servo_rl.sim.rigs import Rigs
from servo_rl.sim.servos import Servos, deliver

LEAST_SWEEPS, SERVOS_PER_SWEEP = 2, 4  # each friction depends on the others, and starts from that of the step before
# Rows for each joint. Between _LEAST and _MOST lie the speeds with which a passive one stays within its stops.
_BUDGET, _SLIP, _LEAST, _MOST, _NEXT, _CHANGE = range(6)  # the last is torque that the next speeds do not yet show


class FastRigs(Rigs):
    """Levers have a kernel of their own, which is quicker, and takes any `Load` as it is."""

    def __init__(self, servos: Servos, mechanism: Mechanism, stops: Array | None = None) -> None:
        super().__init__(servos, mechanism, stops)
        self.push_nm = np.zeros(self.angle_rad.shape)  # an outside torque, such as a hand
        self.tree = None if mechanism.is_levers else make_tree(mechanism, len(self.loads))
        self.friction_nm = np.zeros((len(self.tree.masses) if self.tree else 0, mechanism.joints, LANES))

    def _set_masses(self, which: Mask) -> None:
        if self.tree:
            set_masses(self.tree, which, self._masses(which))

    def _restart(self, which: Mask) -> None:
        if self.tree:
            groups, lanes = np.divmod(np.flatnonzero(which), LANES)
            self.friction_nm[groups, :, lanes] = 0.0

    def _run(self, step_s: float, steps: int) -> None:
        state = self.loads, self.bearings, self.angle_rad, self.speed_rad_s, self.push_nm, step_s, steps
        advance(self.servos, self.tree, self.friction_nm, *state)


@kernel
def advance(
    servos: Any, tree: Any, friction_nm: Array, loads: Any, bearings: Any, angles: Array, speeds: Array, push: Array,
    step_s: float, steps: int,
) -> None:  # fmt: skip
    if tree is None:
        _advance_levers(servos, loads, angles, speeds, push, step_s, steps)
    else:  # numba compiles this only once it is given a tree
        _advance_tree(servos, tree, friction_nm, loads, bearings, angles, speeds, push, step_s, steps)


@inline
def lever_speed(
    servo: Any, firmware: Any, state: Any, load: Any, angle_rad: float, speed_rad_s: float,
    push_nm: float, step_s: float,
) -> float:  # fmt: skip
    """The speed of one link after one step."""
    external_nm = push_nm + lever_weight_nm(load, angle_rad)
    servo_nm, budget_nm = drive(servo, firmware, state, angle_rad, speed_rad_s, external_nm, load.inertia_kg_m2, step_s)
    speed_per_nm = step_s / (servo.armature_kg_m2 + load.inertia_kg_m2)
    free_rad_s = speed_rad_s + (servo_nm + external_nm) * speed_per_nm
    return float(free_rad_s - clip(free_rad_s - state.slip_rad_s, budget_nm * speed_per_nm))


@kernel
def _advance_levers(
    servos: Any, loads: Any, angles: Array, speeds: Array, push: Array, step_s: float, steps: int
) -> None:
    rigs, joints = angles.shape
    # Rigs are the inner loop: they do not depend on each other, so the processor overlaps them.
    for joint in range(joints):
        firmware = servos.firmware[joint]
        for step in range(steps):
            for rig in range(rigs):
                deliver(servos, rig, joint, (step + 0.5) * step_s, step_s)
            for rig in range(rigs):
                at = rig, joint
                servo, state, load = servos.actuators[at], servos.states[at], loads[at]
                speeds[at] = lever_speed(servo, firmware, state, load, angles[at], speeds[at], push[at], step_s)
                angles[at] += speeds[at] * step_s


@kernel
def _advance_tree(
    servos: Any, tree: Any, friction_nm: Array, loads: Any, bearings: Any, angles: Array, speeds: Array, push: Array,
    step_s: float, steps: int,
) -> None:  # fmt: skip
    blocks, joints, driven = tree.blocks, angles.shape[1], loads.shape[1]
    rows = np.empty((joints, _CHANGE + 1, LANES))
    for group in range(len(tree.masses)):
        first, lanes = group * LANES, take_group(tree, group, len(angles))
        for step in range(steps):
            solve(tree, group, lanes, angles, speeds)
            for joint in range(joints):
                if joint >= driven:
                    for lane in range(lanes):
                        at, bearing = (np.uint64(first + lane), joint), bearings[first + lane, joint - driven]
                        external_nm = push[at] - blocks[joint, BIAS * LANES + lane]
                        rows[joint, _CHANGE, lane] = external_nm + friction_nm[group, joint, lane]
                        rows[joint, _BUDGET, lane] = bearing_budget(bearing, speeds[at])
                        rows[joint, _LEAST, lane] = min(bearing.low_rad - angles[at], 0.0) / step_s
                        rows[joint, _MOST, lane] = max(bearing.high_rad - angles[at], 0.0) / step_s
                        rows[joint, _NEXT, lane] = speeds[at]
                    continue
                firmware = servos.firmware[joint]
                for lane in range(lanes):
                    deliver(servos, first + lane, joint, (step + 0.5) * step_s, step_s)
                for lane in range(lanes):
                    at = np.uint64(first + lane), joint
                    servo, state, load_kg_m2 = servos.actuators[at], servos.states[at], loads[at].inertia_kg_m2
                    external_nm = push[at] - blocks[joint, BIAS * LANES + lane]
                    servo_nm, rows[joint, _BUDGET, lane] = drive(
                        servo, firmware, state, angles[at], speeds[at], external_nm, load_kg_m2, step_s
                    )
                    rows[joint, _CHANGE, lane] = external_nm + servo_nm + friction_nm[group, joint, lane]
                    rows[joint, _SLIP, lane], rows[joint, _NEXT, lane] = state.slip_rad_s, speeds[at]
            _spend_friction(rows, tree.inverse, friction_nm[group], driven, lanes, step_s)
            for joint in range(joints):
                for lane in range(lanes):
                    at = np.uint64(first + lane), joint
                    speeds[at] = rows[joint, _NEXT, lane]
                    angles[at] += rows[joint, _NEXT, lane] * step_s


@inline
def _spend_friction(rows: Array, inverse: Array, friction_nm: Array, driven: int, lanes: int, step_s: float) -> None:
    """Find the next speeds. Each servo's friction tries, within its budget, to bring its joint's to the slip."""
    for joint in range(len(rows)):
        _apply_change(rows, inverse, joint, lanes, step_s)
    for _ in range(LEAST_SWEEPS + driven // SERVOS_PER_SWEEP):
        for joint in range(driven):
            for lane in range(lanes):
                short_rad_s = rows[joint, _SLIP, lane] - rows[joint, _NEXT, lane]
                wanted_nm = friction_nm[joint, lane] + short_rad_s / (inverse[joint, joint, lane] * step_s)
                spent_nm = clip(wanted_nm, rows[joint, _BUDGET, lane])
                rows[joint, _CHANGE, lane], friction_nm[joint, lane] = spent_nm - friction_nm[joint, lane], spent_nm
            _apply_change(rows, inverse, joint, lanes, step_s)
        for joint in range(driven, len(rows)):  # a stop pushes as hard as it must
            for lane in range(lanes):
                speed_per_nm = inverse[joint, joint, lane] * step_s
                free_rad_s = rows[joint, _NEXT, lane] - friction_nm[joint, lane] * speed_per_nm
                next_rad_s = free_rad_s - clip(free_rad_s, rows[joint, _BUDGET, lane] * speed_per_nm)
                next_rad_s = min(max(next_rad_s, rows[joint, _LEAST, lane]), rows[joint, _MOST, lane])
                spent_nm = (next_rad_s - free_rad_s) / speed_per_nm
                rows[joint, _CHANGE, lane], friction_nm[joint, lane] = spent_nm - friction_nm[joint, lane], spent_nm
            _apply_change(rows, inverse, joint, lanes, step_s)


@inline
def _apply_change(rows: Array, inverse: Array, joint: int, lanes: int, step_s: float) -> None:
    for other in range(len(rows)):
        for lane in range(lanes):
            rows[other, _NEXT, lane] += inverse[joint, other, lane] * rows[joint, _CHANGE, lane] * step_s

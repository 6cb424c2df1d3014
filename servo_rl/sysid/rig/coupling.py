"""What the rest of a rig does to each joint along the path that was measured.

With that known, the joints are fitted as cheaply as levers. Only the fit uses it: a replay knows no measured path.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.mechanism import Masses, Mechanism
from servo_rl.mechanism.dynamics import find_biases, make_tree, set_masses
from servo_rl.recording import Recording
from servo_rl.sysid.prediction import COUPLING_STEPS, STEP_S, steps_of

ROW_S = COUPLING_STEPS * STEP_S
SMOOTHING = np.array([1, 4, 6, 4, 1]) / 16  # or the encoder's steps would swamp the accelerations
USUAL_DELAY_S = 0.01  # a rollout runs this far ahead of its log
ROWS_AT_ONCE = 2048


class MeasuredPath(NamedTuple):
    """Some recordings end to end. Each is [rows, joints]."""

    pose_rad: Array
    speed_rad_s: Array
    acceleration_rad_s2: Array


def idle_pose_rad(bench: Bench) -> Array:
    """Where a joint is taken to stand if a recording lacks it."""
    held_rad = [joint.rest_rad or 0.0 if joint.held else 0.0 for joint in bench.joints]
    return np.asarray(np.clip(held_rad, *bench.ranges_rad))


def measured_path(bench: Bench, recording: Recording) -> MeasuredPath:
    first, edge = next(iter(recording.values())), len(SMOOTHING) // 2
    rows = steps_of(first) // COUPLING_STEPS
    times_s = first.time_s[0] + USUAL_DELAY_S + ROW_S * (np.arange(-edge, rows + edge) + 0.5)
    pose_rad = np.tile(idle_pose_rad(bench), (rows, 1))
    for index, joint in enumerate(bench.joints):
        if log := recording.get(joint.name):
            pose_rad[:, index] = np.convolve(np.interp(times_s, log.time_s, log.angle_rad), SMOOTHING, "valid")
    speed_rad_s = np.gradient(pose_rad, ROW_S, axis=0)
    # The path stops dead where the recording ends.
    moving = (times_s[2 * edge :] + 2 * ROW_S < first.time_s[-1]) & (np.arange(rows) > edge + 1)
    return MeasuredPath(pose_rad, speed_rad_s, np.gradient(speed_rad_s, ROW_S, axis=0) * moving[:, None])


def couplings(mechanism: Mechanism, paths: Sequence[MeasuredPath]) -> Array:
    """[joints, rows, (PUSH, INERTIA, WEIGHT)]. The weight includes the forces that come of speed."""
    pose_rad, speed_rad_s, acceleration_rad_s2 = map(np.concatenate, zip(*paths, strict=True))
    tree, found = make_tree(mechanism, ROWS_AT_ONCE), []
    set_masses(tree, np.ones(ROWS_AT_ONCE, bool), _for_every_row(mechanism))
    for first in range(0, len(pose_rad), ROWS_AT_ONCE):
        rows = slice(first, first + ROWS_AT_ONCE)
        inertias_kg_m2, biases_nm = mechanism.mass_matrix(pose_rad[rows]), np.empty_like(pose_rad[rows])
        find_biases(tree, pose_rad[rows], speed_rad_s[rows], biases_nm)
        own_kg_m2 = np.einsum("rjj->rj", inertias_kg_m2)
        all_nm = np.einsum("rjk,rk->rj", inertias_kg_m2, acceleration_rad_s2[rows])
        found.append(np.stack([own_kg_m2 * acceleration_rad_s2[rows] - all_nm, own_kg_m2, -biases_nm], axis=-1))
    return np.concatenate(found).swapaxes(0, 1)


def _for_every_row(mechanism: Mechanism) -> Masses:
    return Masses(*(np.broadcast_to(each, (ROWS_AT_ONCE, *each.shape)) for each in mechanism.masses))

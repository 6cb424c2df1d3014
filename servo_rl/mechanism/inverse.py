"""Inverse kinematics: poses that put the tip on a point, by damped least squares from many starts at once."""

import numpy as np

from servo_rl.mechanism import Array, Mechanism

MOST_STEPS = 60
SETTLED_RAD = 1e-9
LEAST_DAMPING, DAMPING_PER_GAP = 1e-10, 0.5  # Sugihara, "Solvability-unconcerned inverse kinematics", 2011
LONGEST_STEP_RAD = 0.5


def tip_jacobian(mechanism: Mechanism, pose: Array) -> tuple[Array, Array]:
    """The tip [..., 3], and how far it moves for a unit of each joint [..., joints, 3]."""
    rotations, places_m = mechanism.frames(pose)
    link = mechanism.tip_link
    tip_m = places_m[..., link, :] + rotations[..., link, :, :] @ mechanism.tip_offset_m
    axes, slides_m = np.einsum("...jab,jb->...ja", rotations, mechanism.axes), mechanism.slides_m[:, None]
    jacobian = np.where(slides_m, slides_m * axes, np.cross(axes, tip_m[..., None, :] - places_m))
    return tip_m, jacobian * mechanism.carries[:, link, None]


def poses_for_tip(mechanism: Mechanism, point_m: Array, starts: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """From each of `starts` [n, joints], a pose within the bounds, and how far its tip still is from the point.

    Each step is the shortest that would close the gap, so a pose stays near its start. Equal bounds fix a joint.
    """
    poses, reach_m = starts.clip(low, high), mechanism.reach_m
    for _ in range(MOST_STEPS):
        tip_m, jacobian = (each / reach_m for each in tip_jacobian(mechanism, poses))
        gaps = point_m / reach_m - tip_m
        damping = (LEAST_DAMPING + DAMPING_PER_GAP * np.square(gaps).sum(axis=1))[:, None, None] * np.eye(3)
        step = _least_step(jacobian * (low < high)[:, None], gaps, damping)
        stopped = np.where(step > 0, poses >= high, poses <= low)
        if stopped.any():  # the others make up for a joint at its end
            step = _least_step(jacobian * ~stopped[..., None], gaps, damping)
        longest = np.abs(step).max(axis=1, keepdims=True)
        if longest.max() < SETTLED_RAD:
            break
        poses = (poses + step / np.maximum(longest / LONGEST_STEP_RAD, 1.0)).clip(low, high)
    return poses, np.linalg.norm(mechanism.tip_m(poses) - point_m, axis=1)


def _least_step(jacobian: Array, gaps: Array, damping: Array) -> Array:
    forces = np.linalg.solve(jacobian.swapaxes(1, 2) @ jacobian + damping, gaps[..., None])
    return np.asarray((jacobian @ forces)[..., 0])

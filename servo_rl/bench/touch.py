"""The zeros and the table's height that follow from poses in which a hand slid the tip over the table."""

import math
from typing import NamedTuple

import numpy as np

from servo_rl.errors import SetupError
from servo_rl.mechanism import Array, Mechanism, Shape

LEAST_LEVER_SHARE = 0.05  # of the reach: a joint that never lifts the tip by this for each radian cannot be shown
MOST_POSES, LEAST_POSES = 800, 30
CELL_RAD, CELL_POSES = math.radians(8), 4  # poses this alike share their errors, so only a few of them count
# What is believed beforehand. What touches is the tip's own point at 0, and the lowest corner of the gripper at 1.
ZERO_STD_RAD, TABLE_STD_M, CORNER_SHARE, CORNER_SHARE_STD = math.radians(15), 1.0, 0.7, 0.5
DRAWS, BANDS_M = (
    400,
    (0.008, 0.008, 0.005, 0.005, 0.003, 0.002, 0.0015),
)  # the band that counts as touching narrows in each round
REFINEMENTS, STRETCHES = 12, 16
PRESSURES = 50  # however long a sweep is, a hand's habits give it no more independent errors than this
SUNK_COST, SUNK_BANDS = 2.0, 3.0  # a hand lifts the tip at will, but can hardly press it into the table
LEAST_NOISE_M, MOST_NOISE_M, TOUCHING_NOISES = 0.0003, 0.002, 3.0
LEAST_TOUCHING_SHARE, MOST_SUNK_SHARE, SUNK_M = 0.35, 0.05, 0.008
MOST_DOUBT_RAD = math.radians(0.8)
MIMICKING_M = 0.00005  # the least error of height that is taken to vary with the pose
FOLDED_RAD = math.radians(25)
LARGEST_CORRECTION_RAD = math.radians(20)

HOW_TO_SWEEP = (
    "Keep the tip lightly on the table, and slide it slowly from near the base out to full reach and back. Do that "
    "with the gripper pointing straight down, then tilted, then as flat as it goes."
)


class Touch(NamedTuple):
    """What a sweep shows."""

    errors_rad: Array  # [joints] by how much each reads too high; 0 where the sweep cannot show that
    table_m: float
    doubt_rad: Array  # [joints] the standard deviation of each error
    noise_m: float  # of the tip's height while it touched
    flat: bool  # whether the tip kept to one level surface


def fit_touch(mechanism: Mechanism, poses_rad: Array) -> Touch:
    """`poses_rad` is [poses, joints] as they were read. Raises SetupError unless they tell the zeros."""
    poses_rad = after_lifting_off(poses_rad)
    if len(poses_rad) < LEAST_POSES:
        raise SetupError(f"The arm hardly moved. {HOW_TO_SWEEP}")
    touch, names = try_touch(mechanism, poses_rad), mechanism.names
    too_far = np.abs(touch.errors_rad) > LARGEST_CORRECTION_RAD
    if not touch.flat or too_far.any():
        _check_directions(mechanism, poses_rad)
    if not touch.flat:
        raise SetupError(f"The tip did not keep to one level surface. Clamp the base down. {HOW_TO_SWEEP}")
    if unknown := [names[joint] for joint in np.flatnonzero(touch.doubt_rad > MOST_DOUBT_RAD)]:
        raise SetupError(f"The sweep was too narrow to tell the zero of {' and '.join(unknown)}. {HOW_TO_SWEEP}")
    for joint in np.flatnonzero(too_far):
        raise SetupError(
            f"By this sweep the zero of {names[joint]!r} is {math.degrees(touch.errors_rad[joint]):.0f}° off, which "
            "is too much to trust. Check that this is the bench's arm and that its horn is tight, and calibrate again."
        )
    return touch


def after_lifting_off(poses_rad: Array) -> Array:
    """A folded arm's tip hovers just over the table, where it would pass for touching. So may it at the end."""
    away = np.flatnonzero(np.abs(poses_rad - poses_rad[:1]).max(axis=1) > FOLDED_RAD)
    return poses_rad[away[0] : away[-1] + 1] if len(away) else poses_rad[:0]


def try_touch(mechanism: Mechanism, poses_rad: Array) -> Touch:
    """RANSAC finds the poses that touch, and weighted Gauss-Newton steps then fit them."""
    sweep, rng = _Sweep(mechanism, poses_rad[:: math.ceil(len(poses_rad) / MOST_POSES)]), np.random.default_rng(0)
    unknowns, shares = sweep.prior.copy(), sweep.shares
    for band_m in BANDS_M:
        above_m, jacobian = sweep.linearised(unknowns)
        drawn = rng.choice(len(shares), (DRAWS, sweep.shown.sum() + 2), p=shares / shares.sum())
        steps, _ = sweep.solve(unknowns, above_m[drawn], jacobian[drawn], np.full(drawn.shape, MOST_NOISE_M**-2))
        steps[0] = 0.0
        bands = (above_m + steps @ jacobian.T) / band_m
        unknowns += steps[((np.minimum(bands**2, 1) + SUNK_COST * (bands < -SUNK_BANDS)) @ shares).argmin()]
    noise_m = BANDS_M[-1]
    for _ in range(REFINEMENTS):
        above_m, jacobian = sweep.linearised(unknowns)
        band_m = TOUCHING_NOISES * min(noise_m, MOST_NOISE_M)
        near = np.abs(above_m) < band_m
        # Lifting only adds to the upper side, so the lower one shows the noise.
        below_m = above_m[near & (above_m < 0)]
        noise_m = max(math.sqrt(np.square(below_m).mean()), LEAST_NOISE_M) if len(below_m) else MOST_NOISE_M
        weights = shares / (1 + (above_m / band_m) ** 4) ** 2 / noise_m**2
        step, covariance = sweep.solve(unknowns, above_m, jacobian, weights)
        unknowns += step
        # With what touches kept between its two ends, the rest moves as far as it depends on that.
        unknowns -= covariance[-2] / covariance[-2, -2] * (unknowns[-2] - np.clip(unknowns[-2], 0.0, 1.0))
    touching, sunk = (np.average(each, weights=shares) for each in (near, above_m < -SUNK_M))
    flat = bool(touching > LEAST_TOUCHING_SHARE and sunk < MOST_SUNK_SHARE and noise_m < MOST_NOISE_M)
    # A hand presses alike for seconds on end. That part of the noise averages out far less than the rest.
    lasting_m2 = (above_m[1:] * above_m[:-1])[near[1:] & near[:-1]].sum() / max(near.sum(), 1)
    kept = np.arange(len(weights)) * STRETCHES // len(weights) != np.arange(STRETCHES)[:, None]
    jackknife = (STRETCHES - 1) * sweep.solve(unknowns, above_m, jacobian, weights * kept)[0].var(axis=0)
    variances = covariance.diagonal() * max(1.0, weights.sum() * lasting_m2 / PRESSURES)
    # An error of height that mimics a wrong zero leaves no residual. Only a wide sweep makes it harmless.
    unseen = covariance.diagonal() * weights.sum() * MIMICKING_M**2
    doubt_rad = np.sqrt((np.maximum(variances, jackknife) + unseen)[:-2])
    return Touch(unknowns[:-2] * sweep.shown, float(unknowns[-1]), doubt_rad * sweep.shown, noise_m, flat)


def _check_directions(mechanism: Mechanism, poses_rad: Array) -> None:
    for joint, name in enumerate(mechanism.names):
        touch = try_touch(mechanism, poses_rad * np.where(np.arange(mechanism.joints) == joint, -1, 1))
        if touch.flat and touch.errors_rad[joint] and np.abs(touch.errors_rad).max() < LARGEST_CORRECTION_RAD:
            raise SetupError(
                f"The tip keeps to the table only if {name!r} turns the other way than the bench says. Check its "
                "direction, or calibrate again."
            )


class _Sweep:
    """The unknowns are each joint's error, what touches, and the table's height."""

    def __init__(self, mechanism: Mechanism, poses_rad: Array) -> None:
        self._mechanism, self._poses_rad = mechanism, poses_rad
        gripper = np.flatnonzero(mechanism.carries[mechanism.tip_link])
        self._shapes = [Shape(mechanism.tip_link, mechanism.tip_offset_m[None])]
        self._shapes += [shape for shape in mechanism.shapes if shape.link in gripper]
        self._links = np.concatenate([[link] * len(corners_m) for link, corners_m in self._shapes])
        anywhere_rad = mechanism.sample_poses(-np.ones(mechanism.joints), np.ones(mechanism.joints))
        levers_m = np.abs(self._heights(anywhere_rad, 0.0)[1][:, :-1]).max(axis=0)
        self.shown = levers_m > LEAST_LEVER_SHARE * mechanism.reach_m
        _, cell, crowd = np.unique(
            poses_rad[:, self.shown] // CELL_RAD, axis=0, return_inverse=True, return_counts=True
        )
        self.shares = 1 / np.maximum(crowd[cell.ravel()] / CELL_POSES, 1.0)
        self.prior = np.array([*np.zeros(mechanism.joints), CORNER_SHARE, np.median(mechanism.tip_m(poses_rad)[:, 2])])
        self._prior_weights = np.array([*np.full(mechanism.joints, ZERO_STD_RAD), CORNER_SHARE_STD, TABLE_STD_M]) ** -2

    def linearised(self, unknowns: Array) -> tuple[Array, Array]:
        """Each pose's height over the table, and its slopes [poses, unknowns]."""
        heights_m, slopes = self._heights(self._poses_rad - unknowns[:-2], unknowns[-2])
        return heights_m - unknowns[-1], np.column_stack([-slopes[:, :-1], slopes[:, -1], -np.ones(len(slopes))])

    def solve(self, unknowns: Array, above_m: Array, jacobian: Array, weights: Array) -> tuple[Array, Array]:
        """The step that brings these poses to the table, and its covariance. They may come in several sets."""
        weighted = (weights[..., None] * jacobian).swapaxes(-1, -2)
        covariance = np.linalg.inv(weighted @ jacobian + np.diag(self._prior_weights))
        gradient = weighted @ above_m[..., None] + (self._prior_weights * (unknowns - self.prior))[:, None]
        return -(covariance @ gradient)[..., 0], covariance

    def _heights(self, poses_rad: Array, share: float) -> tuple[Array, Array]:
        """Of the point that share of the way from the tip to the lowest corner, and its slopes by joint and share."""
        mechanism = self._mechanism
        rotations, places_m = mechanism.frames(poses_rad)
        corners_m = [places_m[:, link, :, None] + rotations[:, link] @ each.T for link, each in self._shapes]
        points_m = np.concatenate(corners_m, axis=2)
        lowest = points_m[:, 2].argmin(axis=1)
        tip_m, corner_m = points_m[..., 0], points_m[np.arange(len(lowest)), :, lowest]
        axes = np.einsum("pjab,jb->pja", rotations, mechanism.axes)
        turns = mechanism.carries.T & (mechanism.slides_m == 0)
        levers_m = (1 - share) * np.cross(axes, tip_m[:, None] - places_m)[..., 2] * turns[mechanism.tip_link]
        levers_m += share * np.cross(axes, corner_m[:, None] - places_m)[..., 2] * turns[self._links[lowest]]
        beyond_m = corner_m[:, 2] - tip_m[:, 2]
        return tip_m[:, 2] + share * beyond_m, np.column_stack([levers_m, beyond_m])

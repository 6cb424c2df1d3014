"""A rig as a fixed-base tree of hinge and slide joints: its gravity, inertia, tip and rest pose, in plain NumPy."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from servo_rl.servos.parameters import GRAVITY_M_S2

Array = NDArray[np.float64]

BASE = -1  # as a parent, or as the link of a shape
DOWN = np.array([0.0, 0.0, -1.0])
MOST_JOINTS = 12
ARM_JOINTS = 3  # a rig with this many servos or more is treated as an arm
WEIGHTLESS_NM = 1e-9
SAMPLED_POSES = 400
MOST_SWEEPS, SETTLED_RAD = 200, 1e-8


class Masses(NamedTuple):
    """Each link's mass. Arrays start with [joints], or with [rigs, joints] where rigs differ."""

    mass_kg: Array
    centre_m: Array  # [..., 3] from the link's own joint
    inertia_kg_m2: Array  # [..., 3, 3] about that centre
    rotor_kg_m2: Array  # zero or less, and added to the servo's armature: a fit cannot tell the two apart


class Shape(NamedTuple):
    """A convex part of a link."""

    link: int
    corners_m: Array  # [corners, 3] from the link's joint


@dataclass(frozen=True, eq=False)
class Mechanism:
    """Joint i moves link i. The servos' joints come first, in the bench's order, and then the passive ones.

    Every vector is given in the base's frame, z up, with all joints at zero. A pose is [..., joints], in radians of
    each servo's shaft or passive hinge, and in metres of a passive slide. Torques and inertias follow suit, and
    leave out the servos' armatures.
    """

    names: tuple[str, ...]
    parents: tuple[int, ...]
    driven: int  # how many of the joints have a servo
    anchors_m: Array  # [joints, 3] a point on each axis
    axes: Array  # [joints, 3] unit vectors
    slides_m: Array  # [joints] the travel for each unit of the pose; 0 for a hinge
    masses: Masses
    tip_link: int
    tip_offset_m: Array  # from that link's joint
    shapes: tuple[Shape, ...] = ()

    @property
    def joints(self) -> int:
        return len(self.parents)

    @cached_property
    def carries(self) -> NDArray[np.bool_]:
        """[joints, links]: whether the joint moves the link."""
        carries = np.zeros((self.joints, self.joints), bool)
        for link in range(self.joints):
            joint = link
            while joint != BASE:
                carries[joint, link], joint = True, self.parents[joint]
        return carries

    @cached_property
    def outwards(self) -> list[int]:
        """The joints in an order that has each after its parent."""
        return [int(joint) for joint in np.argsort(self.carries.sum(axis=0), kind="stable")]

    @cached_property
    def offsets_m(self) -> Array:
        """[joints, 3]: from the parent's joint, or from the origin."""
        return np.asarray(self.anchors_m - np.vstack([self.anchors_m, np.zeros(3)])[list(self.parents)])

    @property
    def is_levers(self) -> bool:
        """Whether each joint is a servo's hinge on the base, so that its `Load` says all about it."""
        return self.driven == self.joints and set(self.parents) == {BASE} and not self.slides_m.any()

    @cached_property
    def reach_m(self) -> float:
        """The lengths from the first joint to the tip, added up."""
        on_the_way = self.carries[:, self.tip_link] & (np.array(self.parents) != BASE)
        return float(np.linalg.norm([*self.offsets_m[on_the_way], self.tip_offset_m], axis=1).sum())

    def frames(self, pose: ArrayLike) -> tuple[Array, Array]:
        """Each link's rotation from its zero [..., joints, 3, 3], and its joint's place [..., joints, 3]."""
        pose = np.asarray(pose, float)
        angle_rad = (pose * (self.slides_m == 0))[..., None, None]
        along, across, about = self._turning_parts
        rotations = along + np.cos(angle_rad) * across + np.sin(angle_rad) * about
        places_m = self.offsets_m + (pose * self.slides_m)[..., None] * self.axes
        for joint in self.outwards:
            if (parent := self.parents[joint]) != BASE:
                turned = rotations[..., parent, :, :]
                places_m[..., joint, :] = places_m[..., parent, :] + np.einsum(
                    "...ij,...j->...i", turned, places_m[..., joint, :]
                )
                rotations[..., joint, :, :] = turned @ rotations[..., joint, :, :]
        return rotations, places_m

    def tip_m(self, pose: ArrayLike) -> Array:
        """[..., 3]"""
        pose = np.asarray(pose, float)
        flat = pose.reshape(-1, self.joints).T
        cos, sin = np.cos(flat), np.sin(flat)
        point_m, joint = self.tip_offset_m[:, None], self.tip_link
        while joint != BASE:
            if self.slides_m[joint]:
                point_m = point_m + self.slides_m[joint] * self.axes[joint, :, None] * flat[joint]
            else:
                point_m = self._turn(joint, point_m, cos[joint], sin[joint])
            point_m, joint = point_m + self.offsets_m[joint, :, None], self.parents[joint]
        return point_m.T.reshape(*pose.shape[:-1], 3)

    def holding_nm(self, pose: ArrayLike) -> Array:
        """[..., joints]: the torque with which each joint holds the pose against gravity."""
        pose = np.asarray(pose, float)
        if self._planar is None:
            return self._spatial_holding_nm(pose.reshape(-1, self.joints).T).T.reshape(pose.shape)
        headings, phases_rad, weights_nm = self._planar
        return np.asarray(np.dot(np.sin(np.dot(pose, headings) + phases_rad), weights_nm))

    def mass_matrix(self, pose: ArrayLike) -> Array:
        """[..., joints, joints]"""
        rotations, places_m = self.frames(pose)
        masses = self.masses
        axes = np.einsum("...jab,jb->...ja", rotations, self.axes)[..., :, None, :]
        centres_m = places_m + np.einsum("...lab,lb->...la", rotations, masses.centre_m)
        # How fast each link turns, and its centre moves, for each joint's speed: [..., joints, links, 3].
        spins = axes * (self.carries & (self.slides_m == 0)[:, None])[:, :, None]
        speeds = np.cross(spins, centres_m[..., None, :, :] - places_m[..., :, None, :])
        speeds += axes * (self.carries * self.slides_m[:, None])[:, :, None]
        own_spins = np.einsum("...lba,...jlb->...jla", rotations, spins)
        momenta = np.einsum("lab,...jlb->...jla", masses.inertia_kg_m2, own_spins)
        turning = np.einsum("...ila,...jla->...ij", own_spins, momenta)
        moving = np.einsum("...ila,...jla->...ij", speeds, speeds * masses.mass_kg[:, None])
        return np.asarray(turning + moving + np.diag(masses.rotor_kg_m2))

    def sample_poses(self, low: ArrayLike, high: ArrayLike) -> Array:
        """[poses, joints] within these bounds, always the same. Each joint is often at an end, or nearest to zero."""
        low = np.where(np.isinf(low), -math.pi, low)
        high = np.where(np.isinf(high), low + math.tau, high)
        shares, zeroed = np.random.default_rng(0).uniform(-0.25, 1.25, (2, SAMPLED_POSES, self.joints))
        return np.asarray(((low + shares * (high - low)) * (zeroed > 0)).clip(low, high))

    def swing(self, pose: ArrayLike, joint: int) -> tuple[Array, Array]:
        """If only this hinge turns from the pose: gravity's greatest torque on it, and the turn to the bottom."""
        poses = np.array([pose, pose], float)
        poses[1, ..., joint] += math.pi / 2
        sine_nm, cosine_nm = self.holding_nm(poses)[..., joint]
        return np.hypot(sine_nm, cosine_nm), -np.arctan2(sine_nm, cosine_nm)

    def rest_pose(
        self, near: ArrayLike, friction_nm: ArrayLike = 0.0, low: ArrayLike = -math.inf, high: ArrayLike = math.inf
    ) -> Array:
        """Where the rig comes to rest if it is lowered from `near`, with each joint stopped at `low` and `high`.

        A joint whose load can never beat its `friction_nm` stays where it is, as does a slide with no end to reach.
        """
        pose = np.array(near, float)
        friction_nm, low, high = (np.broadcast_to(each, pose.shape) for each in (friction_nm, low, high))
        for _ in range(1 if self.is_levers else MOST_SWEEPS):
            before = pose.copy()
            for joint in self.outwards:
                at = (..., joint)
                if self.slides_m[joint]:
                    force = self.holding_nm(pose)[at]
                    weight_nm, lowest = np.abs(force), np.where(force > 0, low[at], high[at])
                else:
                    weight_nm, turn_rad = self.swing(pose, joint)
                    lowest = (pose[at] + turn_rad).clip(low[at], high[at])
                falls = (weight_nm > friction_nm[at] + WEIGHTLESS_NM) & np.isfinite(lowest)
                pose[at] = np.where(falls, lowest, pose[at])
            if np.abs(pose - before).max() < SETTLED_RAD:
                break
        return pose

    @cached_property
    def _turning_parts(self) -> Array:
        """[3, joints, 3, 3]: a rotation is the first, plus its cosine times the second and its sine times the third."""
        along = self.axes[:, :, None] * self.axes[:, None, :]
        return np.array([along, np.eye(3) - along, np.cross(np.eye(3), self.axes[:, None, :])])

    @cached_property
    def _stacked_parts(self) -> Array:
        return np.ascontiguousarray(self._turning_parts.swapaxes(0, 1)).reshape(self.joints, 9, 3)

    def _turn(self, joint: int, vectors: Array, cos: Array, sin: Array) -> Array:
        """Vectors are [3, rigs]."""
        parts = np.dot(self._stacked_parts[joint], vectors)
        return np.asarray(parts[:3] + cos * parts[3:6] + sin * parts[6:])

    @cached_property
    def _own_moments_kg_m(self) -> Array:
        """[links, 3]: each link's mass moment, counting all that it carries as if that sat at the joints on it."""
        moments = self.masses.mass_kg[:, None] * self.masses.centre_m
        carried = (self.carries @ self.masses.mass_kg)[:, None] * self.offsets_m
        return np.asarray(moments + np.equal.outer(np.arange(self.joints), self.parents) @ carried)

    @cached_property
    def _planar(self) -> tuple[Array, Array, Array] | None:
        """Where all hinges are parallel, each link's weight acts by the sine of one heading, which is far quicker."""
        axis = self.axes[0]
        if self.slides_m.any() or np.abs(np.cross(self.axes, axis)).max() > 1e-12:
            return None
        across = np.cross(axis, DOWN)
        sine, cosine = self._own_moments_kg_m @ across, self._own_moments_kg_m @ np.cross(across, axis)
        headings = self.carries * (self.axes @ axis)[:, None]
        return headings, np.arctan2(sine, cosine), GRAVITY_M_S2 * np.hypot(sine, cosine)[:, None] * headings.T

    def _spatial_holding_nm(self, pose: Array) -> Array:
        """Gravity is carried outwards into each link's frame, and mass moments inwards. Poses are [joints, rigs]."""
        cos, sin, holding_nm = np.cos(pose), np.sin(pose), np.empty(pose.shape)
        gravities = {BASE: GRAVITY_M_S2 * DOWN[:, None]}
        for joint in self.outwards:
            outer = gravities[self.parents[joint]]
            gravities[joint] = outer if self.slides_m[joint] else self._turn(joint, outer, cos[joint], -sin[joint])
        moments = list(self._own_moments_kg_m[:, :, None])
        for joint in reversed(self.outwards):
            moment, parent = moments[joint], self.parents[joint]
            if self.slides_m[joint]:
                per_unit = self.slides_m[joint] * (self.carries[joint] @ self.masses.mass_kg) * self.axes[joint]
                holding_nm[joint] = -per_unit @ gravities[joint]
                moment = moment + per_unit[:, None] * pose[joint]
            else:
                holding_nm[joint] = (np.dot(self._turning_parts[2, joint], gravities[joint]) * moment).sum(axis=0)
                moment = moment if parent == BASE else self._turn(joint, moment, cos[joint], sin[joint])
            if parent != BASE:
                moments[parent] = moments[parent] + moment
        return holding_nm

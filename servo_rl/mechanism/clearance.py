"""How far a mechanism's links are from the table and from each other, for many poses at once.

The gap between two convex solids is measured along one direction, which makes it never more than their true distance.
That direction joins the nearest points of their boxes, which a few alternating projections find.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from servo_rl.mechanism import BASE, Array, Mechanism
from servo_rl.mechanism.hulls import Solid, solids_of, with_rods

CORE_INSET_M = 0.012  # boxes are shrunk by this, so that links which touch still have a direction between them
PROJECTIONS = 2
TABLE_CORE_M = 5.0  # the table's core is a sheet this far below it and this wide, so the way from it is straight up
SLENDER = 1.5  # a solid's length over its width
UNMOVED_M = 1e-4  # for each radian
NEAR_RAD = 0.25  # a pair that no sampled pose brings within so much turn of touching is left out
# So is one that is built to be this near in nearly all poses. One that is in most is spared the worst of the errors.
TIGHT_M, ALWAYS_SHARE, MOSTLY_SHARE = 0.008, 0.98, 0.5
POSES_AT_ONCE = 64  # so that the work stays in the processor's cache


class Gaps(NamedTuple):
    """For each pose, and each pair of solids that can meet."""

    gap_m: Array  # [poses, pairs]: negative where they may overlap, if the joints are off
    slope_m_rad: Array  # [poses, joints, pairs]: how the gap grows with each joint


class Errors(NamedTuple):
    """How far the joints may be from their pose."""

    each_rad: float
    one_more_rad: float = 0.0  # any one of them may be this much further off


EXACT = Errors(0.0)


def lowest_m(mechanism: Mechanism, pose: ArrayLike) -> Array:
    """[...]: the height of the lowest point of all links that can rise and fall, or infinity if none can."""
    rotations, places_m = mechanism.frames(pose)
    leaning = np.linalg.norm(mechanism.axes[:, :2], axis=1)
    lifts = np.where(mechanism.slides_m == 0, leaning, np.abs(mechanism.axes[:, 2])) > UNMOVED_M
    heights_m = [
        (rotations[..., link, 2, :] @ corners_m.T).min(axis=-1) + places_m[..., link, 2]
        for link, corners_m in with_rods(mechanism)
        if link != BASE and (lifts & mechanism.carries[:, link]).any()
    ]
    return np.asarray(np.min([np.full(places_m.shape[:-2], np.inf), *heights_m], axis=0))


class Clearance:
    """The gaps between all solids that can meet. A link and the one that it rides on are kept apart by their range.

    Args:
        mechanism: The rig.
        low: Each joint's lowest pose.
        high: And its highest.
        table_m: The table's height, if there is one. A link with no shape then counts as a rod.
        errors: What the gaps allow for.

    Attributes:
        on_table: Per pair, whether one of the two is the table.
    """

    def __init__(
        self,
        mechanism: Mechanism,
        low: ArrayLike,
        high: ArrayLike,
        table_m: float | None = None,
        errors: Errors = EXACT,
    ) -> None:
        self._mechanism = mechanism
        solids = solids_of(mechanism.shapes if table_m is None else with_rods(mechanism))
        # The larger of a pair comes first. The direction turns with that one, and the other's corners are measured.
        solids.sort(key=lambda solid: -float(solid.half_m @ solid.half_m))
        parents, whole = {BASE: BASE} | dict(enumerate(mechanism.parents)), len(solids)
        pairs = [
            (first, second)
            for (first, one), (second, other) in itertools.combinations(enumerate(solids), 2)
            if one.link not in (other.link, parents[other.link]) and other.link != parents[one.link]
        ]
        # Links with one link between them, or on two branches, fold flat on each other. Either end may touch next.
        ends = {second: _ends(solids, second) for second in sorted({second for _, second in pairs})}
        folds = [_fold(mechanism, parents, solids[a].link, solids[b].link) for a, b in pairs]
        pairs = [(a, end) for (a, b), fold in zip(pairs, folds, strict=True) for end in (ends[b] if fold else [b])]
        self._table = len(solids)
        if table_m is not None:
            pairs += [(self._table, index) for index, solid in enumerate(solids[:whole]) if solid.link != BASE]
            solids.append(_table(table_m))
        self._solids, self._pairs = solids, np.array(pairs, int).reshape(-1, 2)
        self._each_rad, self._one_more_rad = np.float32(errors.each_rad), np.zeros(len(pairs), np.float32)
        self._keep(np.ones(len(pairs), bool))
        poses = mechanism.sample_poses(low, high)
        built_so = self._tight_shares(self.gaps(poses)) > ALWAYS_SHARE
        self._one_more_rad[:] = errors.one_more_rad
        gap_m, slope_m_rad = gaps = self.gaps(poses)
        self._one_more_rad[self._tight_shares(gaps) > MOSTLY_SHARE] = 0.0
        lever_m = np.abs(slope_m_rad).sum(axis=1).max(axis=0)
        self._keep((lever_m > UNMOVED_M) & (gap_m.min(axis=0) < NEAR_RAD * lever_m) & ~built_so)

    def _tight_shares(self, gaps: Gaps) -> Array:
        return np.asarray((gaps.gap_m < TIGHT_M).mean(axis=0) * ~self.on_table)

    def _keep(self, which: NDArray[np.bool_]) -> None:
        self._pairs, self._one_more_rad = self._pairs[which], self._one_more_rad[which]
        self.on_table = self._pairs[:, 0] == self._table
        if not len(self._pairs):
            return
        solids, (first, second) = self._solids, self._pairs.T
        self._links = np.array([solid.link for solid in solids])
        self._boxes = np.array([[*solid.axes, solid.centre_m] for solid in solids], np.float32)[:, None]
        cores_m = np.array([solid.half_m - CORE_INSET_M for solid in solids], np.float32).clip(0)
        self._cores_m = np.ascontiguousarray(cores_m.T[:, self._pairs.T, None].swapaxes(0, 1))
        most = max(len(solid.corners_m) for solid in solids)
        corners_m = np.array([np.resize(solid.corners_m, (most, 3)) for solid in solids], np.float32)
        self._first_corners_m, self._second_corners_m = corners_m[first], corners_m[second].transpose(2, 0, 1).copy()
        self._starts = most * np.arange(len(second))[:, None]
        carried = np.vstack([self._mechanism.carries.T, np.zeros(self._mechanism.joints)])[self._links]
        self._signs = (carried[second] - carried[first]).T.astype(np.float32, "C")

    def gaps(self, poses: Array) -> Gaps:
        """Poses are [poses, joints]."""
        shape = len(poses), len(self._pairs)
        gaps = Gaps(np.empty(shape, np.float32), np.empty((*poses.shape, shape[1]), np.float32))
        for start in range(0, len(poses) if len(self._pairs) else 0, POSES_AT_ONCE):
            some = slice(start, start + POSES_AT_ONCE)
            gaps.gap_m[some], gaps.slope_m_rad[some] = self._gaps(poses[some])
        return gaps

    def _gaps(self, poses: Array) -> tuple[Any, Any]:
        """Vectors are [3, pairs, poses] here, in single precision: that is what NumPy works through fastest."""
        boxes, twists = self._placed(poses)
        first, second = (boxes.take(each, axis=2) for each in self._pairs.T)
        turn = np.einsum("ax...,bx...->ab...", first[:3], second[:3])  # from the second box's frame to the first's
        shift_m = _times(first[:3], second[3] - first[3])
        way = self._direction(turn, shift_m)
        between_m = (way * shift_m).sum(axis=0) - (self._first_corners_m @ way.swapaxes(0, 1)).max(axis=1)
        normal = _times(first[:3].swapaxes(0, 1), way)
        second_way = _times(second[:3], normal)

        def at_corner(leaning: Any) -> tuple[Any, Any, Any]:
            """The gap at the corner that is least far that way, its slopes, and the errors that narrow it most."""
            corners = (leaning.transpose(1, 2, 0) @ self._second_corners_m.swapaxes(0, 1)).argmin(axis=2)
            corner_m = self._second_corners_m.reshape(3, -1).take(corners + self._starts, axis=1)
            point_m = second[3] + _times(second[:3].swapaxes(0, 1), corner_m)
            wrenches = np.concatenate([_cross(point_m, normal), normal]).transpose(2, 0, 1).copy()
            slopes = (twists @ wrenches) * self._signs
            levers_m, errors_rad = np.abs(slopes), self._each_rad
            if self._one_more_rad.any():
                longest = levers_m == levers_m.max(axis=1, keepdims=True)
                errors_rad = errors_rad + self._one_more_rad * longest
            gap_m = (between_m + (corner_m * second_way).sum(axis=0)).T - (errors_rad * levers_m).sum(axis=1)
            return gap_m, slopes, np.copysign(errors_rad, slopes)

        # Those errors also tilt the solid, and another corner may then be the nearest.
        gap_m, slopes, errors_rad = at_corner(second_way)
        tilt_rad = (twists[:, :, :3].swapaxes(1, 2) @ (errors_rad * self._signs)).transpose(1, 2, 0).copy()
        tilted_m, tilted_slopes, _ = at_corner(second_way - _times(second[:3], _cross(normal, tilt_rad)))
        return np.minimum(gap_m, tilted_m), np.where((tilted_m < gap_m)[:, None], tilted_slopes, slopes)

    def _placed(self, poses: Array) -> tuple[Any, Any]:
        """Each box's axes and centre [4, 3, solids, poses], and each joint's spin and speed [poses, joints, 6]."""
        mechanism = self._mechanism
        rotations, places_m = mechanism.frames(poses)
        frames = np.zeros((mechanism.joints + 1, 3, 4, len(poses)), np.float32)
        frames[:-1, :, :3], frames[:-1, :, 3] = rotations.transpose(1, 2, 3, 0), places_m.transpose(1, 2, 0)
        frames[BASE, range(3), range(3)] = 1.0
        own = frames[self._links]
        boxes = self._boxes @ own[:, :, :3]
        boxes[:, :, 3] += own[:, :, 3]
        axes = np.einsum("pjxy,jy->xpj", rotations, mechanism.axes)
        spins = axes * (mechanism.slides_m == 0)
        speeds = _cross(places_m.transpose(2, 0, 1), spins) + axes * mechanism.slides_m
        return boxes.transpose(2, 1, 0, 3), np.concatenate([spins, speeds]).transpose(1, 2, 0).astype(np.float32, "C")

    def _direction(self, turn: Any, shift_m: Any) -> Any:
        """From the first box to the second, in the first's frame."""
        first_m, second_m = self._cores_m
        point_m = shift_m
        for _ in range(PROJECTIONS):
            point_m = _times(turn.swapaxes(0, 1), _inside(point_m, first_m) - shift_m)
            point_m = _times(turn, _inside(point_m, second_m)) + shift_m
        way = point_m - _inside(point_m, first_m)
        way += (shift_m + 1e-9) * (np.abs(way).sum(axis=0) < 1e-6)  # where even the cores overlap
        return way / np.sqrt(np.square(way).sum(axis=0))


def _fold(mechanism: Mechanism, parents: dict[int, int], one: int, other: int) -> bool:
    in_line = BASE in (one, other) or mechanism.carries[one, other] or mechanism.carries[other, one]
    return not in_line or one == parents[parents[other]] or other == parents[parents[one]]


def _ends(solids: list[Solid], index: int) -> list[int]:
    """Adds a slender solid's two ends to `solids`, each in the whole one's box. Returns the indices to use for it."""
    solid = solids[index]
    if solid.half_m.max() <= SLENDER * np.median(solid.half_m):
        return [index]
    along_m = solid.corners_m[:, solid.half_m.argmax()]
    solids += [solid._replace(corners_m=solid.corners_m[end]) for end in (along_m < 0, along_m >= 0)]
    return [len(solids) - 2, len(solids) - 1]


def _table(height_m: float) -> Solid:
    centre_m, half_m = np.array([0, 0, height_m - TABLE_CORE_M]), np.array([TABLE_CORE_M, TABLE_CORE_M, 0])
    return Solid(BASE, centre_m, np.eye(3), half_m, np.array([[0, 0, TABLE_CORE_M]]))


def _times(matrices: Any, vectors: Any) -> Any:
    return np.einsum("ab...,b...->a...", matrices, vectors)


def _inside(points_m: Any, half_m: Any) -> Any:
    return np.maximum(np.minimum(points_m, half_m), -half_m)


def _cross(one: Any, other: Any) -> Any:
    """Along the first axis, and several times quicker than NumPy's."""
    (a, b, c), (x, y, z) = one, other
    return np.array([b * z - c * y, c * x - a * z, a * y - b * x])

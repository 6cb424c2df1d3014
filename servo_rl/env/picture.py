"""A picture of a mechanism, with a green copy that stands at the goal. It needs neither OpenGL nor an engine."""

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw

from servo_rl.backend import Array, Image
from servo_rl.mechanism import BASE, DOWN, Mechanism, Shape
from servo_rl.mechanism.loads import radial

PIXELS, OVERSAMPLING = 320, 2
MARGIN = 1.15  # the picture's half-width over the rig's reach
LIFT = 0.25  # of the reach, for a rig on a table
BARE_LINK_M = 0.1
OBLIQUE = (0.45, -0.8, 0.4)  # towards the camera, for a rig that does not move in one plane
BASE_RGB, LINK_RGBS, EDGE_RGB = (90, 90, 96), ((242, 140, 38), (250, 180, 90)), (50, 40, 30)
TABLE_RGB, TABLE_EDGE_RGB = (238, 234, 226), (205, 200, 190)
GOAL_RGB, GOAL_EDGE_RGB = (90, 205, 125), (40, 160, 80)


class Camera:
    """Looks along a flat rig's first shaft, from the side where positive angles are anticlockwise."""

    def __init__(self, mechanism: Mechanism, table_m: float | None = None) -> None:
        self._mechanism = mechanism
        is_flat = np.allclose(np.cross(mechanism.axes, mechanism.axes[0]), 0.0) and not mechanism.slides_m.any()
        towards = mechanism.axes[0] if is_flat else np.divide(OBLIQUE, np.linalg.norm(OBLIQUE))
        up = radial(-DOWN, towards)
        self._view = np.array([np.cross(up, towards), -up, towards])  # right, down, and out of the picture
        self._shapes = [*mechanism.shapes, *_stand_ins(mechanism)]
        self._centre_m = mechanism.anchors_m[mechanism.outwards[0]]
        spans_m = np.linalg.norm(mechanism.offsets_m, axis=1) * (np.array(mechanism.parents) != BASE)
        out_m = spans_m @ mechanism.carries
        reach_m = max(out_m[link] + np.linalg.norm(each, axis=1).max() for link, each in self._shapes if link != BASE)
        self._half_width_m, self._table_m = MARGIN * reach_m, None
        if table_m is not None:  # nothing goes below it, so the picture moves up and closes in
            turn = np.linspace(0, 2 * np.pi, 48)
            disc_m = np.column_stack([np.cos(turn), np.sin(turn), 0 * turn]) * reach_m
            self._table_m = disc_m + np.array([*self._centre_m[:2], table_m])
            self._centre_m, self._half_width_m = self._centre_m + LIFT * reach_m * up, reach_m

    def picture(self, pose: Array, goal: Array) -> Image:
        size = PIXELS * OVERSAMPLING
        picture = Pillow.new("RGB", (size, size), "white")
        pen = ImageDraw.Draw(picture)
        if self._table_m is not None:
            pen.polygon(_outline(self._pixels(self._table_m, size)), TABLE_RGB, TABLE_EDGE_RGB)
        for link, points in self._seen(goal, size):
            if link != BASE:
                pen.polygon(_outline(points), GOAL_RGB, GOAL_EDGE_RGB)
        for link, points in self._seen(pose, size):
            pen.polygon(_outline(points), BASE_RGB if link == BASE else LINK_RGBS[link % 2], EDGE_RGB)
        return np.array(picture.reduce(OVERSAMPLING))

    def _seen(self, pose: Array, size: int) -> list[tuple[int, Array]]:
        """Each shape's link and its corners in pixels, the farthest shape first."""
        rotations, places_m = self._mechanism.frames(pose)
        seen = []
        for link, corners_m in self._shapes:
            points_m = corners_m if link == BASE else corners_m @ rotations[link].T + places_m[link]
            seen.append((link, self._pixels(points_m, size)))
        return sorted(seen, key=lambda shape: shape[1][:, 2].mean())

    def _pixels(self, points_m: Array, size: int) -> Array:
        return np.asarray(((points_m - self._centre_m) @ self._view.T / self._half_width_m + 1) * size / 2)


def _stand_ins(mechanism: Mechanism) -> list[Shape]:
    """For each link with no shape, bars to the next joints or to the tip, and a ball at the end of each."""
    ways = np.random.default_rng(0).normal(size=(150, 3))
    ball_m = ways / np.linalg.norm(ways, axis=1, keepdims=True) * 0.05 * (mechanism.reach_m or BARE_LINK_M)
    shaped, shapes = {shape.link for shape in mechanism.shapes}, []
    if BASE not in shaped:
        first = mechanism.outwards[0]
        shapes.append(Shape(BASE, mechanism.anchors_m[first] + 2 * ball_m - ball_m.max() * mechanism.axes[first]))
    for link in sorted(set(range(mechanism.joints)) - shaped):
        ends_m = [mechanism.offsets_m[joint] for joint, parent in enumerate(mechanism.parents) if parent == link]
        own_m = mechanism.tip_offset_m if link == mechanism.tip_link else mechanism.masses.centre_m[link]
        for end_m in ends_m or [own_m if own_m.any() else BARE_LINK_M * radial(DOWN, mechanism.axes[link])]:
            shapes += [Shape(link, np.vstack([0.8 * ball_m, end_m + 0.8 * ball_m])), Shape(link, end_m + 1.6 * ball_m)]
    return shapes


def _outline(points: Array) -> list[tuple[float, float]]:
    """The convex hull, by Andrew's monotone chain."""
    ordered = sorted((x, y) for x, y, _ in points.tolist())
    outline: list[tuple[float, float]] = []
    for side in (ordered, ordered[::-1]):
        start = len(outline)
        for x, y in side:
            while len(outline) >= start + 2:
                (x0, y0), (x1, y1) = outline[-2:]
                if (x1 - x0) * (y - y0) > (y1 - y0) * (x - x0):
                    break
                outline.pop()
            outline.append((x, y))
    return outline

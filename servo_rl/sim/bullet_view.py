"""The camera on the first rig, and a green twin of that rig which stands at the goal."""

import math
import time
from pathlib import Path

import numpy as np

from servo_rl.backend import Array, Image
from servo_rl.sim.bullet_client import Client
from servo_rl.sim.urdf import DEFAULT_LINK_M, Rig, replicate

PIXELS = 320
FIELD_DEG = 30.0
MARGIN = 1.3  # the picture's half-width over the rig's reach
GOAL_RGBA = (0.2, 0.75, 0.35, 1.0)


class View:
    """Looks along the first servo's shaft, from the side where positive angles are counter-clockwise."""

    def __init__(self, world: Client, rig: Rig, source: Path | None) -> None:
        self._world = world
        self._shown_s = 0.0
        self._ghost = ghost = world.load(replicate(rig, 1, visible=True), source)
        infos = [world.getJointInfo(ghost, index) for index in range(world.getNumJoints(ghost))]
        ids = {info[1].decode(): info[0] for info in infos}
        self._hinges = [ids[f"0/{name}"] for name in rig.hinges]
        for info in infos:
            world.changeVisualShape(ghost, info[0], rgbaColor=GOAL_RGBA)

        links = world.getLinkStates(ghost, list(ids.values()))
        shaft, tip = (np.array(links[self._hinges[end]][4]) for end in (0, -1))
        farthest_m = max(math.dist(link[0], tip) for link, name in zip(links, ids, strict=True) if name != "0/rotor:")
        reach_m = max(math.dist(shaft, tip) + farthest_m, DEFAULT_LINK_M)
        axis = np.array(world.rotateVector(links[self._hinges[0]][1], infos[self._hinges[0]][13]))
        position, orientation = world.getBasePositionAndOrientation(ghost)
        world.resetBasePositionAndOrientation(ghost, position - 0.12 * reach_m * axis, orientation)

        distance_m = MARGIN * reach_m / math.tan(math.radians(FIELD_DEG / 2))
        yaw_deg = math.degrees(math.atan2(axis[0], -axis[1])) if abs(axis[2]) < 0.999 else 0.0
        pitch_deg = -math.degrees(math.asin(np.clip(axis[2], -0.9999, 0.9999)))
        self._camera = {
            "viewMatrix": world.computeViewMatrixFromYawPitchRoll(shaft, distance_m, yaw_deg, pitch_deg, 0, 2),
            "projectionMatrix": world.computeProjectionMatrixFOV(FIELD_DEG, 1, distance_m / 10, distance_m * 10),
            "lightDirection": axis + np.array([0.3, 0, 0.6]),
        }
        world.configureDebugVisualizer(world.COV_ENABLE_GUI, 0)
        world.resetDebugVisualizerCamera(2 * reach_m, yaw_deg, pitch_deg, shaft)

    def show_goal(self, goal_rad: Array) -> None:
        for hinge, angle_rad in zip(self._hinges, goal_rad, strict=True):
            self._world.resetJointState(self._ghost, hinge, angle_rad)

    def keep_time(self, seconds: float) -> None:
        """Wait until `seconds` after the last call, so that a window shows motion at its true speed."""
        time.sleep(max(self._shown_s + seconds - time.monotonic(), 0.0))
        self._shown_s = time.monotonic()

    def picture(self) -> Image:
        rgba = self._world.getCameraImage(PIXELS, PIXELS, **self._camera, flags=self._world.ER_NO_SEGMENTATION_MASK)[2]
        return np.asarray(rgba, np.uint8).reshape(PIXELS, PIXELS, 4)[:, :, :3].copy()

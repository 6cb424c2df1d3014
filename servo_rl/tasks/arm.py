"""The classic Reacher."""

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.servos.models import Control
from servo_rl.tasks.settle import Settle

TOLERANCE = 0.03  # of the arm's length


class Arm(Settle):
    """Put the fingertip of two links on a point. `goal_rad` is the point's inverse kinematics."""

    name = "arm"
    builtin_bench = "arm"
    joints = 2
    judged_s = 0.0

    def __init__(self, bench: Bench, control: Control | None = None, rigs: int = 1) -> None:
        super().__init__(bench, control, rigs)
        self.links_m = np.array([joint.link_m for joint in bench.joints])
        if not self.links_m.all():
            raise SetupError("arm needs the length of both links. Give each [[servo]] a link_m.")

    def fingertip_m(self, angle_rad: Array) -> Array:
        """[rigs, 2]: across and along the arm as it lies at zero, from the first shaft."""
        headings_rad = angle_rad.cumsum(axis=1)
        return np.stack([np.sin(headings_rad) @ self.links_m, np.cos(headings_rad) @ self.links_m], axis=1)

    def miss(self) -> Array:
        gap_m = self.fingertip_m(self.goal_rad) - self.fingertip_m(self.angle_rad)
        return np.asarray(np.linalg.norm(gap_m, axis=1) / self.links_m.sum())

    def succeeded(self, misses: Array, stock_misses: Array | None) -> Mask:
        return np.asarray(misses[-1] <= TOLERANCE)

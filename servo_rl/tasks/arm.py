"""The classic Reacher."""

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.servos.control import Control
from servo_rl.tasks.settle import CHATTER_COST, Settle

TOLERANCE = 0.03  # of the arm's length


class Arm(Settle):
    """Put the fingertip of two links on a point. `goal_rad` is the point's inverse kinematics."""

    name = "arm"
    builtin_bench = "arm"
    joints = 2
    judged_s = 0.0

    def __init__(self, bench: Bench, control: Control | None = None, rigs: int = 1) -> None:
        super().__init__(bench, control, rigs)
        if not bench.mechanism.tip_offset_m.any():
            raise SetupError("arm needs the length of both links. Give each [[servo]] a link_m.")
        self._chatter_cost = CHATTER_COST  # its tolerance is loose, so it can afford to be calmer

    def miss(self) -> Array:
        mechanism = self.bench.mechanism
        goal_m, tip_m = mechanism.tip_m([self.whole_pose(self.goal_rad), self.whole_pose(self.angle_rad)])
        return np.asarray(np.sqrt(np.square(goal_m - tip_m).sum(axis=1)) / mechanism.reach_m)

    def succeeded(self, misses: Array, stock_misses: Array | None) -> Mask:
        return np.asarray(misses[-1] <= TOLERANCE)

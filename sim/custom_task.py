"""A task of your own. It trains through the same commands as a built-in one:

servo-rl train sim/custom_task.py:Glide --out runs/glide
servo-rl eval runs/glide --task sim/custom_task.py:Glide
"""

import numpy as np

from servo_rl.tasks import Settle

GENTLE_RAD_S = np.radians(60)


class Glide(Settle):
    """Carry a full cup: get to the goal, but no faster than 60°/s."""

    controls = ("pwm", "current")  # in position control, an action only shifts the goal by up to 25°
    episode_s = 4.0

    def reward(self):
        """One number for each rig. `speed_rad_s`, `error_rad` and `action` are [rigs, joints]."""
        haste = np.maximum(np.abs(self.speed_rad_s) / GENTLE_RAD_S - 1, 0)
        return super().reward() - 8 * haste.sum(axis=1)

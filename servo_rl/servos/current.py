"""What Goal Current means on a model that senses its supply's current: the winding's, times the size of the duty."""

from typing import Any

import numpy as np


def supply_loop_duty(goal_duty: Any, back_emf_duty: Any) -> Any:
    """The duty at which such a loop settles, for floats or arrays. `goal_duty` is its goal × resistance / supply.

    It solves |duty| · (duty - back_emf_duty) = goal_duty for the root with the goal's sign. A goal of 0 coasts.
    """
    side = np.copysign(1.0, goal_duty + (goal_duty == 0) * back_emf_duty)
    return (back_emf_duty + side * np.sqrt(back_emf_duty * back_emf_duty + 4 * np.abs(goal_duty))) / 2

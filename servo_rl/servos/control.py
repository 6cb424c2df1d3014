"""The control modes, one object each. Users and files name a mode by its string, which `MODES` looks up."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from servo_rl.servos.registers import Reg


@dataclass(frozen=True)
class Mode:
    """What a setpoint means to a servo, and what follows from that."""

    name: str
    code: int  # stands for it in the numba kernels, where 0 is torque off
    output: str  # what a policy's action is, unless its task says otherwise
    unit: str  # of a setpoint
    goal: Reg  # takes the setpoint
    limit: Reg | None  # bounds the size of that register
    watchdog_s: float  # how long the servo may go without hearing from us
    sets_angle: bool = False  # the servo closes its own position loop, so a setpoint is safe for as long as it stands
    sets_duty: bool = False  # the setpoint is itself the duty, so Goal PWM is not free to cap it
    sets_current: bool = False

    def full_effort(self, max_effort: ArrayLike, max_current_a: ArrayLike) -> NDArray[np.float64]:
        """The setpoint that pushes as hard as the limits allow. No angle does that."""
        assert not self.sets_angle
        return np.asarray(max_current_a if self.sets_current else max_effort, np.float64)


# A goal position may stand, so that mode can sit out a hiccup of the computer's.
POSITION = Mode("position", 1, "goal_offset", "rad", Reg.GOAL_POSITION, None, 0.4, sets_angle=True)
PWM = Mode("pwm", 2, "duty", "", Reg.GOAL_PWM, Reg.PWM_LIMIT, 0.1, sets_duty=True)
CURRENT = Mode("current", 3, "current", "A", Reg.GOAL_CURRENT, Reg.CURRENT_LIMIT, 0.1, sets_current=True)
MODES = {mode.name: mode for mode in (POSITION, PWM, CURRENT)}

if TYPE_CHECKING:
    Control = str
else:  # the command line takes its choices from this
    Control = Literal[tuple(MODES)]

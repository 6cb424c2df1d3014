"""SenseAct's Reacher."""

import math

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.servos.control import Control
from servo_rl.tasks.ability import full_action_nm
from servo_rl.tasks.base import OFFSET_SPAN_RAD, Task
from servo_rl.tasks.friction import Friction
from servo_rl.tasks.interface import Signal

NEAR_RAD = math.radians(3)  # the scale at which a policy sees small errors
FINE_RAD = math.radians(0.6)  # and on an arm, whose tip moves a millimetre for a sixth of a degree
FAR_RAD = math.radians(10)  # from further off, a joint goes as fast as the shield allows whatever the policy does
CREEPING_RAD_S = math.radians(6)
MEMORY_S = 1.0
CHATTER_COST = 0.7


class Settle(Task):
    """Get to a still target and stay there, in real time."""

    name = "settle"

    def __init__(self, bench: Bench, control: Control | None = None, rigs: int = 1) -> None:
        super().__init__(bench, control, rigs)
        # A fading sum of past errors: it lets a policy cancel a load or friction that it was not trained on.
        self.lasting_error = np.zeros_like(self.angle_rad)
        self._chatter_cost = CHATTER_COST / self.joints  # chatter is summed over the joints, and the error averaged
        self._friction = Friction(self.own_joints, rigs, bench.period_s) if self.on_arm else None

    def begin(self, which: Mask, reading: Reading, rng: np.random.Generator, goal_rad: Array | None = None) -> None:
        super().begin(which, reading, rng, goal_rad)
        self.lasting_error[which] = 0.0
        if self._friction:
            self._friction.reset(which, self.angle_rad)

    def advance(self, action: Array, reading: Reading, goal_rad: Array | None = None) -> None:
        super().advance(action, reading, goal_rad)
        if signal := self.policy_interface.inputs.get("lasting_error"):
            near = self.estimated_error_rad / signal.scale[0]
            # Large errors fade out of the sum, or the way to a far goal would wind it up.
            self.lasting_error += (8 * near / (1 + near * near) - self.lasting_error) * (self.step_s / signal.memory_s)
        if self._friction:
            self._friction.update(self.angle_rad, self.estimated_error_rad)

    def declare_inputs(self) -> dict[str, Signal]:
        inputs = super().declare_inputs()
        last_action = inputs.pop("last_action")
        inputs |= {
            "near_error": Signal.of("rad", NEAR_RAD, curve="tanh"),
            "lasting_error": Signal.of("rad", NEAR_RAD, curve="fading_sum", memory_s=MEMORY_S),
            "last_action": last_action,
        }
        if not self.on_arm:
            return inputs
        # Each joint's inputs are scaled by what an action does to it, so that one network can serve them all.
        torque = Signal.of("N m", self.own(full_action_nm(self.bench, self.control, OFFSET_SPAN_RAD)) / 2)
        del inputs["position"]
        return inputs | {
            "error": Signal.of("rad", OFFSET_SPAN_RAD, curve="tanh"),
            "fine_error": Signal.of("rad", FINE_RAD, curve="tanh"),
            "fine_speed": Signal.of("rad/s", CREEPING_RAD_S, curve="tanh"),
            "holding_torque": torque,
            "breakaway_torque": torque,
            "stuck_torque": torque,
        }

    def input_values(self) -> dict[str, Array]:
        values = super().input_values()
        values["near_error"], values["lasting_error"] = values["error"], self.lasting_error
        if self._friction:
            holding_nm = self.own(self.bench.mechanism.holding_nm(self.whole_pose(self.angle_rad)))
            values |= {
                "fine_error": values["error"],
                "fine_speed": self.speed_rad_s,
                "holding_torque": holding_nm,
            } | self._friction.inputs(holding_nm, values["error"])
        return values

    def reward(self) -> Array:
        return np.asarray(-self._away().sum(axis=1) / self.joints - self._chatter_cost * self.chatter())

    def joint_rewards(self) -> Array:
        """[rigs, joints]: each joint's own part, of which `reward` is the mean."""
        return -self._away() - self._chatter_cost * self.joints * self._joint_chatter()

    def _away(self) -> Array:
        """The logarithm pays as much for the last degree as for the first thirty."""
        if not self._friction:
            return np.asarray(np.log1p(np.abs(self.error_rad) / NEAR_RAD))
        return fine_cost(self._friction.beyond_arrival(self.error_rad))


def fine_cost(off_rad: Array) -> Array:
    """Of an error's size, where tenths of a degree matter."""
    return np.asarray(np.log1p(off_rad / (1 + off_rad / FAR_RAD) / FINE_RAD))

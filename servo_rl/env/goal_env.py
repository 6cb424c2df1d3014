"""An env with still goals, in the form that hindsight experience replay (HER) needs."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from servo_rl.errors import SetupError
from servo_rl.tasks import Reach, Task

GOAL_FREE_INPUTS = ("position", "speed", "last_action")


class GoalEnv(gymnasium.ObservationWrapper[dict[str, Any], Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Observes `observation`, `achieved_goal` and `desired_goal`. The reward is 0 at the goal, and -1 elsewhere.

    Each part is the env's own observation times a matrix of `weights`, so `Policy.from_sb3` can take the model.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        gymnasium.ObservationWrapper.__init__(self, env)
        task: Task = env.get_wrapper_attr("task")
        interface, names = task.policy_interface, np.array(task.layout())
        position, error = interface.inputs.get("position"), interface.inputs.get("error")
        linear_error = position and error and error.curve == "linear" and error.scale == position.scale
        has_goal = position and (interface.inputs.get("goal") == position or linear_error)
        if (
            interface.meaning == "goal_offset"
            or task.judged_against_stock
            or task.goal_size is not None
            or not has_goal
        ):
            raise SetupError(
                "HER replays an action with other goals, so it needs still goals and actions that do not refer to "
                'them. Use ServoReach-v0, or ServoSettle-v0 on one or two servos with control="pwm".'
            )
        picks = np.eye(len(names), dtype=np.float32)
        achieved = picks[:, names == "position"]
        self.weights = {
            "achieved_goal": achieved,
            "desired_goal": achieved + picks[:, names == "error"] if linear_error else picks[:, names == "goal"],
            "observation": picks[:, np.isin(names, GOAL_FREE_INPUTS)],
        }
        bound = 2 * interface.bound
        self.observation_space = Dict({key: Box(-bound, bound, each.shape[1:]) for key, each in self.weights.items()})
        self._tolerance = task.tolerance if isinstance(task, Reach) else task.allowed_miss / task.half_range_rad

    def observation(self, observation: Any) -> dict[str, Any]:
        return {key: np.asarray(observation).view(np.float32) @ each for key, each in self.weights.items()}

    def step(self, action: Any) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        parts, _, terminated, truncated, info = super().step(action)
        reward = float(self.compute_reward(parts["achieved_goal"], parts["desired_goal"], info))
        return parts, reward, terminated, truncated, info

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, _info: object) -> Any:
        """For one step or a batch."""
        return (np.abs(achieved_goal - desired_goal) <= self._tolerance).all(axis=-1).astype(np.float32) - 1

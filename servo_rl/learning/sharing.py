"""One small network for all the joints of an arm, whose problems are nearly the same.

Each joint is then a learner's env, with its own inputs and its own reward, so one step of a rig gives a sample for
each joint and no joint is blamed for another's error. A policy holds the copies side by side, as one plain network.
"""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from servo_rl.backend import Array
from servo_rl.env.gym import spaces_of
from servo_rl.policy import Floats, Network
from servo_rl.tasks import TASKS, Settle, Task
from servo_rl.tasks.scaling import overrides_of

Values = TypeVar("Values", bound=np.generic)


def can_share(task: Task) -> bool:
    """A user's own inputs, actions or reward may tie the joints together, so they get one network for the rig."""
    if not (isinstance(task, Settle) and task.on_arm and task.joints > 1) or overrides_of(type(task)):
        return False
    own, built_in = type(task), TASKS[task.recipe_name]
    return own.reward is built_in.reward and own.chatter is built_in.chatter


class Sharing:
    """Turns a task's rows and networks into a learner's, and back. With one copy it changes nothing.

    Args:
        copies: How many joints share the network, or 1.
    """

    def __init__(self, copies: int = 1) -> None:
        self.copies = copies

    @classmethod
    def of(cls, task: Task, start: Network | None = None) -> "Sharing":
        """For learning `task`, going on from `start`, which may have been trained without sharing."""
        shared = cls(task.joints)
        return shared if can_share(task) and (start is None or shared._is_whole(start)) else cls()

    def spaces(self, task: Task) -> "tuple[Box[Any], Box[Any]]":  # Box is generic only from Gymnasium 1.4
        """The observation space and the action space of one row."""
        if self.copies == 1:
            return spaces_of(task)
        bound = task.policy_interface.bound
        return Box(-bound, bound, self.observations(task.observe()).shape[1:]), Box(-1.0, 1.0, (1,))

    def observations(self, observation: Floats) -> Floats:
        """A row for each joint of each rig: its own inputs, and a one-hot code that says which joint it is."""
        if self.copies == 1:
            return observation
        rigs, inputs = len(observation), observation.shape[1] // self.copies
        rows = np.empty((rigs, self.copies, inputs + self.copies), np.float32)
        rows[..., :inputs] = observation.reshape(rigs, inputs, self.copies).swapaxes(1, 2)
        rows[..., inputs:] = np.eye(self.copies)
        return rows.reshape(rigs * self.copies, -1)

    def rewards(self, task: Task, reward: Array) -> Array:
        """For each row, from the task and the `reward` of its last step."""
        if self.copies == 1:
            return reward
        assert isinstance(task, Settle)
        return task.joint_rewards().ravel()

    def each(self, per_rig: NDArray[Values]) -> NDArray[Values]:
        """A rig's value for each of its rows."""
        return per_rig if self.copies == 1 else per_rig.repeat(self.copies)

    def whole(self, shared: Network) -> Network:
        """The network that acts for the rig, with a block for each joint."""
        if self.copies == 1:
            return shared
        (first, first_biases), *later = shared.layers
        eye = np.eye(self.copies, dtype=np.float32)
        inputs, codes = first[: -self.copies], first[-self.copies :]
        spread = np.einsum("ih,jk->ijkh", inputs, eye).reshape(len(inputs) * self.copies, -1)
        blocks = ((np.kron(eye, weights), np.tile(biases, self.copies)) for weights, biases in later)
        return replace(shared, layers=((spread, (codes + first_biases).ravel()), *blocks))

    def part(self, whole: Network) -> Network:
        """The inverse of `whole`."""
        if self.copies == 1:
            return whole
        (first, first_biases), *later = whole.layers
        codes = first_biases.reshape(self.copies, -1)
        layers = [(np.vstack([first[:: self.copies, : codes.shape[1]], codes]), np.zeros_like(codes[0]))]
        for weights, biases in later:
            rows, columns = (size // self.copies for size in weights.shape)
            layers.append((weights[:rows, :columns], biases[:columns]))
        return replace(whole, layers=tuple(layers))

    def _is_whole(self, network: Network) -> bool:
        if network.steps or any(size % self.copies for weights, _ in network.layers for size in weights.shape):
            return False
        pairs = zip(self.whole(self.part(network)).layers, network.layers, strict=True)
        return all(np.array_equal(one, other) for pair in pairs for one, other in zip(*pair, strict=True))

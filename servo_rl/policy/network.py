"""A policy's network, in NumPy."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from servo_rl.policy.operations import OPERATIONS

Floats = NDArray[np.float32]


class Step(NamedTuple):
    """One operation of a network that is more than layers with one activation, such as an imported one."""

    before_layer: int  # or the number of layers, for a step after the last
    operation: str  # a key of OPERATIONS
    arguments: tuple[Floats, ...] = ()  # each has one number, or one for each value


@dataclass(frozen=True)
class Network:
    """A multilayer perceptron, from observations to actions in [-1, 1]."""

    layers: tuple[tuple[Floats, Floats], ...]  # weights [inputs, outputs] and biases
    activation: str  # between layers: a key of ACTIVATIONS
    squash: Literal["tanh", "clip"]  # at the very end: SAC's actions, or PPO's
    steps: tuple[Step, ...] = ()

    def __repr__(self) -> str:
        sizes = [len(self.layers[0][0]), *(len(biases) for _, biases in self.layers)]
        operations = dict.fromkeys(step.operation for step in self.steps) or [self.activation]
        return f"Network({'-'.join(map(str, sizes))}, {', '.join(operations)})"

    def __call__(self, observation: ArrayLike) -> Floats:
        return self.forward(np.asarray(observation, np.float32))  # type: ignore[no-any-return]

    def forward(self, values: Any) -> Any:
        """For a float32 array, or for anything else that takes NumPy's ufuncs."""
        for index, (weights, biases) in enumerate(self.layers):
            values = self._steps_before(index, OPERATIONS[self.activation](values) if index else values)
            values = values @ weights + biases
        values = self._steps_before(len(self.layers), values)
        return np.tanh(values) if self.squash == "tanh" else OPERATIONS["clip"](values, -1, 1)

    def is_plain(self, activation: str) -> bool:
        """Whether it is only layers, with this activation between them."""
        return not self.steps and (self.activation == activation or len(self.layers) == 1)

    def _steps_before(self, layer: int, values: Any) -> Any:
        for step in self.steps:
            if step.before_layer == layer:
                values = OPERATIONS[step.operation](values, *step.arguments)
        return values

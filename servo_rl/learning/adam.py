"""Adam over one flat array that torch's parameters are views of, so a step is a few NumPy calls."""

import math
from collections.abc import Iterable

import numpy as np
import torch

from servo_rl.policy import Floats

BETAS = (0.9, 0.999)


class FlatWeights:
    """Moves torch parameters into one array. A layer becomes one matrix, with its bias as the last column."""

    def __init__(self, parameters: Iterable[torch.Tensor]) -> None:
        waiting = list(parameters)
        self.values = np.zeros(sum(each.numel() for each in waiting), np.float32)
        self.gradient = np.zeros_like(self.values)
        self._blocks: dict[int, tuple[Floats, Floats]] = {}
        start = 0
        while waiting:
            first = waiting.pop(0)
            shape = (len(first), first.shape[1] + 1) if first.ndim == 2 else tuple(first.shape)
            span = slice(start, start := start + math.prod(shape))
            values, gradient = self._blocks[id(first)] = (
                self.values[span].reshape(shape),
                self.gradient[span].reshape(shape),
            )
            if first.ndim == 2:
                _move(first, values[:, :-1], gradient[:, :-1])
                _move(waiting.pop(0), values[:, -1], gradient[:, -1])
            else:
                _move(first, values, gradient)

    def block(self, parameter: torch.Tensor) -> tuple[Floats, Floats]:
        """Values and gradient: of a layer, given its weight, or of a lone vector."""
        return self._blocks[id(parameter)]


class FlatAdam(FlatWeights):
    """Stands in for `torch.optim.Adam`, whose first use also costs a second of imports."""

    def __init__(self, parameters: Iterable[torch.Tensor], lr: float, eps: float = 1e-8) -> None:
        super().__init__(parameters)
        self.param_groups = [{"lr": lr}]  # where SB3 sets the rate
        self._eps, self._steps = eps, 0
        self._mean, self._square = np.zeros_like(self.values), np.zeros_like(self.values)

    def clip_gradient(self, max_norm: float) -> None:
        self.gradient *= min(1.0, max_norm / (math.sqrt(self.gradient @ self.gradient) + 1e-6))

    def step(self) -> None:
        self._steps += 1
        # The tiny term keeps the moments of idle weights from fading into denormal numbers, which are slow.
        gradient = self.gradient + 1e-16
        self._mean += (1 - BETAS[0]) * (gradient - self._mean)
        self._square += (1 - BETAS[1]) * (gradient * gradient - self._square)
        unbias = math.sqrt(1 - BETAS[1] ** self._steps)
        rate = self.param_groups[0]["lr"] * unbias / (1 - BETAS[0] ** self._steps)
        self.values -= rate * self._mean / (np.sqrt(self._square) + self._eps * unbias)


def _move(parameter: torch.Tensor, values: Floats, gradient: Floats) -> None:
    values[:] = parameter.detach().numpy()
    parameter.data = torch.from_numpy(values)
    parameter.grad = torch.from_numpy(gradient)

"""A network as one flat list of stages, in which form its parts are collected."""

from typing import Any

import numpy as np

from servo_rl.errors import SetupError
from servo_rl.policy.network import Network, Step
from servo_rl.policy.operations import ACTIVATIONS

LARGEST = float(np.finfo(np.float32).max)


class Stage:
    """A key of `OPERATIONS` with its arguments, or "linear" with its weights [inputs, outputs] and biases."""

    def __init__(self, operation: str, *arguments: Any) -> None:
        self.operation = operation
        self.arguments = tuple(np.array(each, np.float32, ndmin=1, order="C") for each in arguments)
        if operation == "clip":  # a file holds only finite numbers
            self.arguments = tuple(each.clip(-LARGEST, LARGEST) for each in self.arguments)


def standardising(mean: Any, deviation: Any) -> list[Stage]:
    """The mean is taken off in two parts. Over a tiny deviation, its rounding to float32 would show."""
    mean, deviation = np.asarray(mean, float), np.asarray(deviation, float)
    rounded = mean.astype(np.float32)
    return [Stage("affine", 1, -rounded), Stage("affine", 1 / deviation, (rounded - mean) / deviation)]


def network_of(stages: list[Stage]) -> Network:
    """In the plain form, from which training can go on exactly, if the stages allow that."""
    squashed = stages[-1].operation == "tanh"
    layers, steps = [], []
    for stage in stages[:-1] if squashed else stages:
        if stage.operation == "linear":
            weights, biases = stage.arguments
            layers.append((weights, biases))
        else:
            steps.append(Step(len(layers), stage.operation, stage.arguments))
    if not layers:
        raise refusal("an actor with no linear layer", 'Use "MlpPolicy"')
    names = {step.operation for step in steps} or {"tanh"}
    between = [step.before_layer for step in steps] == list(range(1, len(layers)))
    plain = between and len(names) == 1 and names <= ACTIVATIONS.keys() and not any(step.arguments for step in steps)
    activation = names.pop() if plain else "none"
    return Network(tuple(layers), activation, "tanh" if squashed else "clip", () if plain else tuple(steps))


def refusal(cause: str, remedy: str) -> SetupError:
    return SetupError(f"A policy file cannot hold {cause}. {remedy}, or keep the model with its own save().")

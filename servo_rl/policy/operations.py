"""What a network may do between its layers. Activations are as torch defines them, with its default arguments.

They use NumPy's ufuncs and nothing else, so that `policy.onnx` can record them as a graph.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

erf = np.frompyfunc(math.erf, 1, 1)  # NumPy has none
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _clip(values: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(values, low), high)


def _sigmoid(values: Any) -> Any:
    return 0.5 + 0.5 * np.tanh(0.5 * values)


def _softplus(values: Any, beta: Any = 1.0) -> Any:
    return np.maximum(values, 0) + np.log1p(np.exp(-np.abs(beta * values))) / beta


def _elu(values: Any, alpha: Any = 1.0, width: Any = 1.0) -> Any:
    return np.maximum(values, 0) + alpha * np.expm1(np.minimum(values, 0) / width)


def _layer_norm(values: Any, epsilon: Any) -> Any:
    average = np.full((values.shape[-1], 1), 1 / values.shape[-1], np.float32)
    centred = values - values @ average
    return centred / np.sqrt((centred * centred) @ average + epsilon)


ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "none": lambda values: values,
    "tanh": np.tanh,
    "relu": lambda values: np.maximum(values, 0),
    "leaky_relu": lambda values, slope=0.01: np.maximum(values, 0) + slope * np.minimum(values, 0),
    "elu": _elu,
    "selu": lambda values: SELU_SCALE * _elu(values, SELU_ALPHA),
    "gelu": lambda values: 0.5 * values * (1 + erf(values / math.sqrt(2)).astype(np.float32)),
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "silu": lambda values: values * _sigmoid(values),
    "mish": lambda values: values * np.tanh(_softplus(values)),
    "sigmoid": _sigmoid,
    "log_sigmoid": lambda values: -_softplus(-values),
    "softplus": _softplus,
    "softsign": lambda values: values / (1 + np.abs(values)),
    "hardsigmoid": lambda values: _clip(values / 6 + 0.5, 0, 1),
    "hardswish": lambda values: values * _clip(values / 6 + 0.5, 0, 1),
    "tanhshrink": lambda values: values - np.tanh(values),
    "softshrink": lambda values, width=0.5: values - _clip(values, -width, width),
    "hardshrink": lambda values, width=0.5: values * (np.abs(values) > width),
}
OPERATIONS: dict[str, Callable[..., Any]] = ACTIVATIONS | {
    "affine": lambda values, scale, shift: values * scale + shift,
    "clip": _clip,
    "threshold": lambda values, level, below: values * (values > level) + below * (values <= level),
    "layer_norm": _layer_norm,
}

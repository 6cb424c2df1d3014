"""The shield is written for one joint, in plain floats: on one rig, NumPy's overhead would be most of its time.

Simulators compile the same functions with numba, and run them on records that have the dataclasses' fields.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILABLE: list[Callable[..., Any]] = []


def compilable(function: Function) -> Function:
    """Marks a function that simulators run. It may use only numbers, fields, `math` and other such functions."""
    COMPILABLE.append(function)
    return function


@compilable
def clip(value: float, lowest: float, highest: float) -> float:
    """If the bounds cross, `highest` holds."""
    value = lowest if value < lowest else value
    return highest if value > highest else value

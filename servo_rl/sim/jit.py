"""numba's decorators with our settings, and with the decorated function's type kept."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    return cast(Function, njit(cache=True, fastmath=True, nogil=True, error_model="numpy")(function))


def inline(function: Function) -> Function:
    return cast(Function, njit(fastmath=True, error_model="numpy", forceinline=True)(function))

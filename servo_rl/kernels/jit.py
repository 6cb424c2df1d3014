"""numba's decorators with our settings, and with the decorated function's type kept."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# numba's cache watches only a kernel's own file, so the files that kernels inline from go into its name.
_INLINED_FILES = (
    "emulator/table.py",
    "kernels/smooth.py",
    "mechanism/dynamics.py",
    "servos/current.py",
    "servos/parameters.py",
    "sim/actuator.py",
    "sim/engine.py",
    "sim/fast.py",
    "sim/servos.py",
)
_INLINED_DIGEST = zlib.crc32(b"".join((Path(__file__).parents[1] / name).read_bytes() for name in _INLINED_FILES))


def kernel(function: Function) -> Function:
    function.__qualname__ += f"_{_INLINED_DIGEST:08x}"
    jit = partial(njit, fastmath=True, nogil=True, error_model="numpy")
    try:
        return cast(Function, jit(cache=True)(function))
    except RuntimeError:  # numba has no folder to write to, so each process compiles for itself
        return cast(Function, jit()(function))


def inline(function: Function) -> Function:
    return cast(Function, njit(fastmath=True, error_model="numpy", forceinline=True)(function))

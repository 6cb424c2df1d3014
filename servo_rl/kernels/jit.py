"""numba's decorators with our settings, and with the decorated function's type kept."""

import zlib
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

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


def digest_of(files: Iterable[Path]) -> str:
    return f"{zlib.crc32(b''.join(file.read_bytes() for file in files)):08x}"


_INLINED_DIGEST = digest_of(Path(__file__).parents[1] / name for name in _INLINED_FILES)


def kernel(function: Function) -> Function:
    return _cached(function, _INLINED_DIGEST, fastmath=True)


def exact_kernel(function: Function, tag: str) -> Function:
    """It computes as Python does, infinities included. `tag` must change whenever a function that it calls does."""
    return _cached(function, tag, fastmath=False)


def let_kernels_call(functions: Iterable[Callable[..., Any]]) -> None:
    """They stay plain Python for every other caller."""
    for function in functions:
        register_jitable(error_model="numpy", forceinline=True, no_cfunc_wrapper=True)(function)


def _cached(function: Function, tag: str, fastmath: bool) -> Function:
    function.__qualname__ += f"_{tag}"
    jit = partial(njit, fastmath=fastmath, nogil=True, error_model="numpy")
    try:
        return cast(Function, jit(cache=True)(function))
    except RuntimeError:  # numba has no folder to write to, so each process compiles for itself
        return cast(Function, jit()(function))


def inline(function: Function) -> Function:
    return cast(Function, njit(fastmath=True, error_model="numpy", forceinline=True)(function))

"""Starting PyBullet, which is optional, and whose native code prints whatever Python's streams are set to."""

import ctypes
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from servo_rl.errors import SetupError


@contextmanager
def _silence() -> Iterator[None]:
    def flush() -> None:
        if sys.platform != "win32":
            ctypes.CDLL(None).fflush(None)

    flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with Path(os.devnull).open("wb") as nowhere:
            for descriptor in saved:
                os.dup2(nowhere.fileno(), descriptor)
        yield
    finally:
        flush()
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)


class Client:
    """One PyBullet world. It has the module's functions, bound to that world, and its constants."""

    def __init__(self) -> None:
        try:
            with _silence():
                import pybullet
        except ImportError as error:
            state = "is not installed" if isinstance(error, ModuleNotFoundError) else f"does not load ({error})"
            raise SetupError(
                f"This needs PyBullet, which {state}. Run `pip install --upgrade pybullet` (it may need a C++ "
                "compiler), or use the mujoco backend."
            ) from None
        self._module = pybullet
        with _silence():
            self._id = pybullet.connect(pybullet.DIRECT)
        self.close = weakref.finalize(self, _disconnect, pybullet, self._id)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        self.__dict__[name] = partial(found, physicsClientId=self._id) if callable(found) else found
        return self.__dict__[name]


def _disconnect(pybullet: Any, client_id: int) -> None:
    if pybullet.isConnected(client_id):
        with _silence():
            pybullet.disconnect(client_id)

"""Starting PyBullet, which is optional, and whose native code prints whatever Python's streams are set to."""

import ctypes
import importlib.util
import os
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from servo_rl.errors import SetupError


def bullet_available() -> bool:
    """Whether PyBullet is installed. It is not imported."""
    return importlib.util.find_spec("pybullet") is not None


def window_available() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY"))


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

    def __init__(self, window: bool) -> None:
        try:
            with _silence():
                import pybullet
        except ImportError:
            raise SetupError(
                "This needs PyBullet, which is not installed. Run `pip install pybullet` (it may need a C++ compiler), "
                "or use the fast backend."
            ) from None
        if window and not window_available():
            raise SetupError("There is no display to open PyBullet's window on. Use render_mode='rgb_array' instead.")
        self._module = pybullet
        with _silence():
            self._id = pybullet.connect(pybullet.GUI if window else pybullet.DIRECT)
        if self._id < 0:
            raise SetupError("PyBullet could not start. It allows one window at a time: close the other env first.")
        self.close = weakref.finalize(self, _disconnect, pybullet, self._id)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        self.__dict__[name] = partial(found, physicsClientId=self._id) if callable(found) else found
        return self.__dict__[name]

    def load(self, urdf: str, source: Path | None, aside_m: float = 0.0) -> int:
        """Add a body on a fixed base, with the inertias that `urdf` gives. `source` is the file to blame."""
        with tempfile.TemporaryDirectory() as folder, _silence():
            path = Path(folder, "rig.urdf")
            path.write_text(urdf, encoding="utf-8")
            try:
                return int(
                    self.loadURDF(str(path), (aside_m, 0, 0), useFixedBase=True, flags=self.URDF_USE_INERTIA_FROM_FILE)
                )
            except self._module.error:
                raise SetupError(
                    f"PyBullet cannot load {source}. Check that its names are unique, that its shapes are complete, "
                    "and that every mesh that it names is there."
                ) from None


def _disconnect(pybullet: Any, client_id: int) -> None:
    if pybullet.isConnected(client_id):
        with _silence():
            pybullet.disconnect(client_id)

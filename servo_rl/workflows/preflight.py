"""What a later stage of a command will need, checked before any servo moves."""

import importlib
from collections.abc import Callable

from servo_rl.backend import Backend, BackendName
from servo_rl.bench import Bench
from servo_rl.env.backends import closing, open_backend
from servo_rl.errors import SetupError
from servo_rl.recording import logs_from, recordings
from servo_rl.servos.control import Control
from servo_rl.sysid.rig.tour import moves_together


def check_imports(*modules: str) -> None:
    """By importing them: a library that is installed may still fail to load."""
    for module in modules:
        try:
            importlib.import_module(module)
        except (ImportError, OSError) as error:
            raise SetupError(
                f"This needs a library that does not load ({error}). Run `pip install .` in the clone."
            ) from None


def check_backend(connect: Callable[[Bench, Control], Backend], bench: Bench, control: Control) -> None:
    """Raises whatever the backend refuses without opening a port."""
    connect(bench, control).close()


def compile_kernels(bench: Bench, control: Control, *names: BackendName) -> None:
    """Those of these simulators and of the fit. After an install that takes many seconds, too long under torque."""
    for name in names:
        with closing(open_backend(name, bench, control)) as simulator:
            readings = [simulator.reset(), simulator.step(0 * simulator.reset().angle_rad)]
    if moves_together(bench):
        from servo_rl.sysid.rig.fit import compile_fit  # loads numba

        compile_fit(bench, *recordings(logs_from(readings, bench, control, simulator.profile_speed_rad_s)))

"""Reinforcement learning on a real hobby servo."""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import gymnasium

from servo_rl.api.learn import train, transfer, tune
from servo_rl.api.share import export, report
from servo_rl.api.twins import fit, identify, replay
from servo_rl.api.use import evaluate, run
from servo_rl.errors import SafetyStop, ServoRLError, SetupError, TorqueNotConfirmed
from servo_rl.event_bus import EventBus

if TYPE_CHECKING:
    from servo_rl.bench import Bench
    from servo_rl.policy import Policy

__all__ = [
    "Bench",
    "EventBus",
    "Policy",
    "SafetyStop",
    "ServoRLError",
    "SetupError",
    "TorqueNotConfirmed",
    "evaluate",
    "export",
    "fit",
    "identify",
    "load_bench",
    "load_policy",
    "replay",
    "report",
    "run",
    "train",
    "transfer",
    "tune",
]
_SLOW_TO_IMPORT = {"Bench": "servo_rl.bench:Bench", "Policy": "servo_rl.policy:Policy"}

for _name in ("Reach", "Settle", "Track", "SwingUp", "Arm"):
    gymnasium.register(
        f"Servo{_name}-v0",
        "servo_rl.env.gym:ServoEnv",
        vector_entry_point="servo_rl.env.vector:make_vector_env",
        kwargs={"task": _name.lower()},
    )


def load_bench(path: Path | str) -> "Bench":
    """Read and check a bench file, with the twins and the description that it names."""
    from servo_rl.bench.file import load_bench as load

    return load(path)


def load_policy(path: Path | str) -> "Policy":
    """Read a policy file, with NumPy alone and without unpickling anything."""
    from servo_rl.policy.file import load_policy as load

    return load(path)


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> type:
        if name not in _SLOW_TO_IMPORT:
            raise AttributeError(f"module 'servo_rl' has no attribute {name!r}")
        return resolve_name(_SLOW_TO_IMPORT[name])

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

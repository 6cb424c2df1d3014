"""Reinforcement learning on a real hobby servo."""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import gymnasium

import servo_rl
from servo_rl.api.learn import train, transfer, tune
from servo_rl.api.share import export, report
from servo_rl.api.twins import fit, identify, replay
from servo_rl.api.use import evaluate, run
from servo_rl.errors import SafetyStop, ServoRLError, SetupError, TorqueNotConfirmed
from servo_rl.event_bus import EventBus

if TYPE_CHECKING:
    from servo_rl.bench import Bench
    from servo_rl.bench.twin import RigTwin, Twin
    from servo_rl.policy import Policy
    from servo_rl.tasks import Task
    from servo_rl.workflows.evaluate import EvalResult
    from servo_rl.workflows.export import ExportResult
    from servo_rl.workflows.fit import FitResult, ReplayResult
    from servo_rl.workflows.identify import IdentifyResult
    from servo_rl.workflows.result import Result
    from servo_rl.workflows.run import RunResult
    from servo_rl.workflows.train_request import TrainResult
    from servo_rl.workflows.transfer_result import TransferResult
    from servo_rl.workflows.tune import TuneResult

__all__ = [
    "Bench",
    "EvalResult",
    "EventBus",
    "ExportResult",
    "FitResult",
    "IdentifyResult",
    "Policy",
    "ReplayResult",
    "Result",
    "RigTwin",
    "RunResult",
    "SafetyStop",
    "ServoRLError",
    "SetupError",
    "Task",
    "TorqueNotConfirmed",
    "TrainResult",
    "TransferResult",
    "TuneResult",
    "Twin",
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
# These are slow to import, so each is imported when it is first used.
_MODULES = {
    "Bench": "bench",
    "EvalResult": "workflows.evaluate",
    "ExportResult": "workflows.export",
    "FitResult": "workflows.fit",
    "IdentifyResult": "workflows.identify",
    "Policy": "policy",
    "ReplayResult": "workflows.fit",
    "Result": "workflows.result",
    "RigTwin": "bench.twin",
    "RunResult": "workflows.run",
    "Task": "tasks",
    "TrainResult": "workflows.train_request",
    "TransferResult": "workflows.transfer_result",
    "TuneResult": "workflows.tune",
    "Twin": "bench.twin",
}

for _name in ("Reach", "Settle", "Track", "SwingUp", "Arm", "Furuta"):
    gymnasium.register(
        f"Servo{_name}-v0",
        "servo_rl.env.gym:ServoEnv",
        vector_entry_point="servo_rl.env.vector:make_vector_env",
        kwargs={"task": _name.lower()},
    )


def load_bench(path: Path | str) -> "servo_rl.Bench":
    """Read and check a bench file, with the twins and the description that it names."""
    from servo_rl.bench.file import load_bench as load

    return load(path)


def load_policy(path: Path | str) -> "servo_rl.Policy":
    """Read a policy file, with NumPy alone and without unpickling anything."""
    from servo_rl.policy.file import load_policy as load

    return load(path)


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> type:
        if name not in _MODULES:
            raise AttributeError(f"module 'servo_rl' has no attribute {name!r}")
        return resolve_name(f"servo_rl.{_MODULES[name]}:{name}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

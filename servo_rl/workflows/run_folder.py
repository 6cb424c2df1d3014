"""A run folder: `run.json` (settings, seed, versions, results), `events.jsonl`, the policy, and `logs/`."""

import itertools
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from servo_rl.env.comparison import Comparison
from servo_rl.errors import SetupError
from servo_rl.events import Started
from servo_rl.files import read_json, write_json
from servo_rl.monitor import Monitor
from servo_rl.policy.file import FILE_NAME as POLICY_FILE
from servo_rl.recording import Log, save_log
from servo_rl.workflows.journal import journal

FORMAT_VERSION = 1
LIBRARIES = ("servo-rl", "numpy", "gymnasium", "stable-baselines3", "torch", "numba", "pybullet", "dynamixel-sdk")
TRACED_EPISODES = 3
FILES_BEFORE_ANY_WORK = {"run.json", "events.jsonl", "standing.json", POLICY_FILE}  # work adds logs/ or stages/


class RunFolder:
    def __init__(self, path: Path, record: dict[str, Any], is_new: bool = False) -> None:
        self.path, self.record, self._is_new = path, record, is_new
        self.policy_path = path / POLICY_FILE
        self.logs_path = path / "logs"
        self.events_path = path / "events.jsonl"
        self._log_numbers = itertools.count(len(list(self.logs_path.glob("*.json"))))

    @classmethod
    def create(cls, out: Path | None, label: str, **record: Any) -> "RunFolder":
        """At `out`, or else under runs/. Check all other input first."""
        out = out or unused_folder(label)
        if out.exists() and (out.is_file() or any(out.iterdir())):
            raise SetupError(f"{out} already exists, and was left alone. Choose another --out.")
        folder = cls(out, {"versions": _versions()}, is_new=True)
        folder.update(**record)
        return folder

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        if not (path / "run.json").is_file():
            raise SetupError(
                f"{path} is not a run folder: it has no run.json. Name a folder made by train or transfer."
            )
        return cls(path, read_json(path / "run.json", "run record", FORMAT_VERSION))

    def update(self, **sections: Any) -> None:
        self.record |= sections
        write_json(self.path / "run.json", self.record, FORMAT_VERSION)

    def add_log(self, log: Log) -> None:
        save_log(log, self.logs_path / f"{next(self._log_numbers):06}.json")

    def add_evaluation(self, name: str, comparison: Comparison) -> None:
        """Keeps both controllers' figures, and their first episodes as [episode][step][joint]."""
        policy, stock = comparison.policy.rollouts, comparison.stock.rollouts
        traces = {"goal_deg": policy.goal_rad, "policy_deg": policy.angle_rad, "stock_deg": stock.angle_rad}
        plain = {key: np.degrees(trace[:TRACED_EPISODES]).round(2).tolist() for key, trace in traces.items()}
        self.update(evaluations=self.record.get("evaluations", {}) | {name: comparison.summary() | {"traces": plain}})

    @contextmanager
    def recording(self, monitor: Monitor, started: Started) -> Iterator[None]:
        """Journal the run's events, and keep `monitor.outcome` as its result however it ends."""
        monitor.outcome["run"] = str(self.path)
        try:
            with journal(monitor, self.events_path), monitor.narrating(started):
                yield
        except BaseException as error:
            with suppress(SetupError, OSError):  # a full disk must not hide why the run stopped
                self.update(result=monitor.outcome)
                if isinstance(error, SetupError | ImportError) and self._discard_if_unused():
                    monitor.outcome.clear()
            raise
        self.update(result=monitor.outcome)

    def _discard_if_unused(self) -> bool:
        """A run that never began leaves no folder, so the same command works once the port or the pose is put right."""
        files = list(self.path.iterdir())
        if not self._is_new or not {file.name for file in files} <= FILES_BEFORE_ANY_WORK:
            return False
        for file in files:
            file.unlink()
        self.path.rmdir()
        return True


def unused_folder(label: str) -> Path:
    """The first free one of runs/LABEL, runs/LABEL-2 and so on."""
    names = itertools.chain([label], (f"{label}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions

"""A run folder: `run.json` (settings, seed, versions, results), `events.jsonl`, the policy, and `logs/`."""

import itertools
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from servo_rl.env.evaluation import Comparison
from servo_rl.errors import SetupError
from servo_rl.event_bus import EventBus
from servo_rl.events import Started
from servo_rl.files import read_json, write_json
from servo_rl.policy.file import FILE_NAME as POLICY_FILE
from servo_rl.recording import Log, save_log
from servo_rl.safety.wear import Wear
from servo_rl.sysid.store import DOUBTED_FOLDER
from servo_rl.workflows.journal import journal
from servo_rl.workflows.result import Result
from servo_rl.writable import check_folder

FORMAT_VERSION = 2
LIBRARIES = (
    "servo-rl",
    "numpy",
    "gymnasium",
    "stable-baselines3",
    "torch",
    "numba",
    "mujoco-core",
    "pybullet",
    "dynamixel-sdk",
)
TRACED_EPISODES = 3
LOCK_FILE = ".lock"
FILES_BEFORE_ANY_WORK = {LOCK_FILE, "run.json", "events.jsonl", POLICY_FILE}  # no logs/ or stages/


class RunFolder:
    """One writer at a time holds its lock, from `create` or `resumed` until its recording ends."""

    def __init__(self, path: Path, record: dict[str, Any], new_lock: BaseFileLock | None = None) -> None:
        """`new_lock` is the lock of a folder that this run has made."""
        self.path, self.record, self._new_lock = path, record, new_lock
        self.policy_path = path / POLICY_FILE
        self.logs_path = path / "logs"
        self.events_path = path / "events.jsonl"
        # After the highest, since the user may have taken out a bad log.
        numbers = (int(file.stem) for file in self.logs_path.rglob("*.json") if file.stem.isdecimal())
        self._log_numbers = itertools.count(max(numbers, default=-1) + 1)

    @classmethod
    def create(cls, out: Path | None, label: str, **record: Any) -> "RunFolder":
        """At `out`, or else under runs/. Check all other input first."""
        path = out or unused_folder(label)
        if out:
            _check_empty(out)
        check_folder(path, "the run")
        while not _make(path) and not out:  # another run has just taken this name
            path = unused_folder(label)
        lock = _locked(path)
        try:
            _check_empty(path)
            folder = cls(path, {"versions": _versions()}, lock)
            folder.update(**record)
        except BaseException:
            lock.release()
            raise
        return folder

    @classmethod
    @contextmanager
    def resumed(cls, path: Path) -> Iterator["RunFolder"]:
        """An earlier run's folder, to write in."""
        cls.open(path)  # nothing is put in any other folder, not even a lock
        for folder in (path, *(inner for inner in path.iterdir() if inner.is_dir())):
            check_folder(folder, "the run")
        lock = _locked(path)
        try:
            yield cls.open(path)
        finally:
            lock.release()

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        """To read, while the run may still be going."""
        if not (path / "run.json").is_file():
            raise SetupError(
                f"{path} is not a run folder: it has no run.json. Name a folder made by train or transfer."
            )
        return cls(path, read_json(path / "run.json", "run record", FORMAT_VERSION))

    def update(self, **sections: Any) -> None:
        self.record |= sections
        write_json(self.path / "run.json", self.record, FORMAT_VERSION)

    def add_log(self, log: Log, *, doubted: bool = False, **sections: Any) -> None:
        """`sections` go in the file beside the log's own keys."""
        folder = self.logs_path / DOUBTED_FOLDER if doubted else self.logs_path
        save_log(log, folder / f"{next(self._log_numbers):06}.json", **sections)

    def add_evaluation(self, name: str, comparison: Comparison) -> None:
        """Keeps both controllers' figures, and their first episodes as [episode][step][joint]."""
        policy, stock = comparison.policy.trajectory, comparison.stock.trajectory
        traces = {"goal_deg": policy.goal_rad, "policy_deg": policy.angle_rad, "stock_deg": stock.angle_rad}
        plain: dict[str, Any] = {
            key: np.degrees(trace.swapaxes(0, 1)[:TRACED_EPISODES]).round(2).tolist() for key, trace in traces.items()
        }
        for key, each in (("policy_passive", comparison.policy), ("stock_passive", comparison.stock)):
            if passive := each.passive_traces(TRACED_EPISODES):
                plain[key] = {name: trace.round(4).tolist() for name, trace in passive.items()}
        self.update(
            evaluations=self.record.get("evaluations", {})
            | {name: comparison.summary() | {"traces": plain | {"servos": comparison.policy.moved}}}
        )

    @contextmanager
    def recording(self, event_bus: EventBus, started: Started, result: Result) -> Iterator[None]:
        """Journal the run's events, and save `result` however it ends."""
        result.run = self.path
        try:
            with result.attached_to_errors(), journal(event_bus, self.events_path), event_bus.reporting(started):
                yield
        except BaseException as error:
            with suppress(SetupError, OSError):  # a full disk must not hide why the run stopped
                self.update(result=result.summary())
                if isinstance(error, SetupError | ImportError) and self._discard_if_unused():
                    del vars(error)["result"]
            raise
        else:
            self.update(result=result.summary())
        finally:
            if self._new_lock:
                self._new_lock.release()

    def _discard_if_unused(self) -> bool:
        """A run that never began leaves no folder, so the same command works once the port or the pose is put right."""
        files = list(self.path.iterdir())
        if not self._new_lock or not {file.name for file in files} <= FILES_BEFORE_ANY_WORK:
            return False
        self._new_lock.release()  # Windows cannot delete an open file
        for file in files:
            file.unlink(missing_ok=True)
        self.path.rmdir()
        return True


@contextmanager
def recording(folder: RunFolder | None, event_bus: EventBus, started: Started, result: Result) -> Iterator[None]:
    """`RunFolder.recording`, for a run that may have no folder."""
    if folder:
        with folder.recording(event_bus, started, result):
            yield
    else:
        with result.attached_to_errors(), event_bus.reporting(started):
            yield


def saved_policy(run: Path | None) -> str | None:
    """The path of a run's policy, once it has one."""
    return str(run / POLICY_FILE) if run and (run / POLICY_FILE).exists() else None


def servo_seconds(wear: dict[str, Wear]) -> float:
    """How long torque was on."""
    return round(max((each.torque_s for each in wear.values()), default=0.0), 3)


def unused_folder(label: str) -> Path:
    """The first free one of runs/LABEL, runs/LABEL-2 and so on."""
    names = itertools.chain([label], (f"{label}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not os.path.lexists(path := Path("runs", name)))


def _check_empty(path: Path) -> None:
    if os.path.lexists(path) and not (os.access(path, os.R_OK) and path.is_dir() and _holds_nothing(path)):
        raise SetupError(f"{path} already exists, and was left alone. Choose another --out.")


def _holds_nothing(folder: Path) -> bool:
    return all(file.name == LOCK_FILE for file in folder.iterdir())


def _make(path: Path) -> bool:
    """Whether it is new."""
    try:
        path.mkdir(parents=True)
    except OSError as error:
        if not path.is_dir():
            raise SetupError(f"Cannot make the run folder {path}: {error.strerror}. Choose another --out.") from None
        return False
    return True


def _locked(path: Path) -> BaseFileLock:
    """The system's own lock, which ends with the process however that ends."""
    lock = FileLock(path / LOCK_FILE, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise SetupError(
            f"Another run is using {path}, so it was left alone. Stop that run, or wait until it ends."
        ) from None
    except (OSError, NotImplementedError) as error:
        raise SetupError(f"Cannot lock the run folder {path} ({error}). Use a writable one on a local disk.") from None
    return lock


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions

"""The built-in tasks, and finding a user's own."""

import importlib.util
import sys
from pathlib import Path

from servo_rl.errors import SetupError, suggest
from servo_rl.tasks.arm import Arm
from servo_rl.tasks.base import Task
from servo_rl.tasks.furuta import Furuta
from servo_rl.tasks.interface import Signal
from servo_rl.tasks.reach import Reach
from servo_rl.tasks.settle import Settle
from servo_rl.tasks.swingup import SwingUp
from servo_rl.tasks.track import Track

__all__ = ["TASKS", "Arm", "Furuta", "Reach", "Settle", "Signal", "SwingUp", "Task", "Track", "find_task"]

TASKS: dict[str, type[Task]] = {task.name: task for task in (Reach, Settle, Track, SwingUp, Arm, Furuta)}


def find_task(name: str | type[Task]) -> type[Task]:
    """A built-in task, or `file.py:Class`. The latter runs the user's file, so the name must come from the user."""
    if not isinstance(name, str):
        if not (isinstance(name, type) and issubclass(name, Task)):
            raise SetupError(f"{name!r} is not a task. Subclass one, such as servo_rl.tasks.Task or Settle.")
        return name
    if name.lower() in TASKS:
        return TASKS[name.lower()]
    file, _, class_name = name.rpartition(":")
    if not file.endswith(".py"):
        raise SetupError(f"Unknown task {name!r}. {suggest(name, TASKS)} Name a task of your own as file.py:Class.")
    subclasses = {
        key: value
        for key, value in _run_file(Path(file)).items()
        if isinstance(value, type) and issubclass(value, Task) and value is not Task
    }
    if class_name not in subclasses:
        hint = suggest(class_name, subclasses) if subclasses else "Subclass one, such as servo_rl.tasks.Task or Settle."
        raise SetupError(f"{file} has no task named {class_name!r}. {hint}")
    return subclasses[class_name]


def own_task_name(name: str | type[Task]) -> str | None:
    """The `file.py:Class` of a user's task, for the record of a run or a policy. A notebook's class has no file."""
    if isinstance(name, str):
        return None if name.lower() in TASKS else name
    file = getattr(sys.modules.get(name.__module__), "__file__", None) or "file.py"
    return None if name in TASKS.values() else f"{file}:{name.__name__}"


def _run_file(path: Path) -> dict[str, object]:
    spec = importlib.util.spec_from_file_location(f"servo_rl_user_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise SetupError(f"There is no task file {path}. Check the path.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise SetupError(f"The task file {path} failed to load: {type(error).__name__}: {error}") from error
    return vars(module)

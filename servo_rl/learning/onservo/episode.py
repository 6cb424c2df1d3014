"""One episode on the servo, as it is kept for learning and on disk."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from servo_rl.backend import Array
from servo_rl.errors import SetupError
from servo_rl.files import read_json, write_json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Episode:
    """An unbroken stretch of steps. It holds no observation and no reward, since those depend on the goal."""

    angle_rad: Array  # [steps + 1, joints], from the reset on
    speed_rad_s: Array
    goal_rad: Array
    action: Array  # [steps, joints]
    request: Array  # what each action asked of the shield

    @property
    def steps(self) -> int:
        return len(self.action)


def save_episode(episode: Episode, path: Path) -> None:
    write_json(path, {name: array.tolist() for name, array in vars(episode).items()}, FORMAT_VERSION, indent=None)


def load_episode(path: Path, joints: int) -> Episode:
    document = read_json(path, "recorded episode", FORMAT_VERSION)
    try:
        arrays = [np.array(document[field.name], float).reshape(-1, joints) for field in fields(Episode)]
        steps = len(arrays[-1])
        if [len(array) for array in arrays] != [steps + 1] * 3 + [steps] * 2 or not steps:
            raise ValueError("its lists differ in length")
        if not all(np.isfinite(array).all() for array in arrays):
            raise ValueError("it holds a number that is not finite")
    except (KeyError, TypeError, ValueError) as error:
        raise SetupError(f"The recorded episode {path} is damaged ({error}). Delete it to resume without it.") from None
    return Episode(*arrays)

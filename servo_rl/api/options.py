"""Keywords that several functions share."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Union

import servo_rl
from servo_rl.api.flags import Flag
from servo_rl.backend import BackendName, DriverName
from servo_rl.servos.control import Control

TASK = Flag("A built-in task, such as reach or track, or file.py:Class.", "TASK", positional=True)
SEED = Flag("Makes a simulated run repeatable.", min=0, max=2**31)

Seed = Annotated[int, SEED]
Port = Annotated[str | None, Flag("Serial port; overrides the bench file's.")]
BenchFile = Annotated[
    Union[Path, str, "servo_rl.Bench", None],
    Flag("The file that describes your servos. Simulators and the mock have a built-in one."),
]
OutFolder = Annotated[Path | str | None, Flag("A new run folder. By default one is made under runs/.")]
AnyBackend = Annotated[BackendName, Flag("A simulator, an emulated servo (mock) or a real one (servo).")]
DriverBackend = Annotated[DriverName, Flag("A real servo, or an emulated one (mock).")]
ControlMode = Annotated[Control | None, Flag("By default the task's first.")]
Algo = Annotated[Literal["ppo", "sac"] | None, Flag("By default the one that suits the task and backend.")]
TaskName = Annotated[str | type["servo_rl.Task"], TASK]
OwnTask = Annotated[str | type["servo_rl.Task"] | None, Flag("The file.py:Class that the policy was trained on.")]
PolicyFile = Annotated[
    Union[Path, str, "servo_rl.Policy"],
    Flag("A policy file, or the run folder that holds it.", "POLICY", positional=True),
]
Sensors = Mapping[str, Callable[[], object]] | None  # by joint, a function in place of its sensor's port
Goal = str | float | Sequence[float]
Changes = list[str] | str | Mapping[str, object] | None

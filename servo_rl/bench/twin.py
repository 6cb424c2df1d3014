"""A twin: one user's fitted servo and load, with their uncertainty."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from servo_rl.errors import SetupError
from servo_rl.files import read_json, write_json
from servo_rl.servos.parameters import Actuator, Load

FORMAT_VERSION = 1
NO_LOAD = Load()


class Member(NamedTuple):
    """One whole parameter vector. Terms trade off against each other, so members are never mixed."""

    actuator: Actuator
    load: Load | None  # None when the logs had several loads


@dataclass(frozen=True)
class Twin:
    model: str
    members: tuple[Member, ...]  # the best fit first
    mae_deg: float
    emulated: bool = False  # fitted to the mock, so it says nothing about a real servo
    rig: Load = NO_LOAD  # what the test rig adds to a load that a log names: its own arm, and a mounting error

    @property
    def actuator(self) -> Actuator:
        return self.members[0].actuator

    @property
    def load(self) -> Load | None:
        return self.members[0].load


def save_twin(twin: Twin, path: Path) -> None:
    members = [
        {"servo": member.actuator._asdict(), "load": member.load and member.load._asdict()} for member in twin.members
    ]
    document = {"model": twin.model, "mae_deg": twin.mae_deg, "emulated": twin.emulated}
    document |= {"rig": twin.rig._asdict(), "ensemble": members}
    write_json(path, document, FORMAT_VERSION)


def load_twin(path: Path) -> Twin:
    document = read_json(path, "twin", FORMAT_VERSION)
    try:
        members = tuple(_member(entry) for entry in document["ensemble"])
        if not members:
            raise ValueError("its ensemble is empty")
        return Twin(str(document["model"]), members, float(document["mae_deg"]), bool(document["emulated"]))
    except (KeyError, TypeError, ValueError) as error:
        raise SetupError(f"The twin {path} is damaged ({error}). Run `servo-rl identify` or `fit` again.") from None


def _member(entry: dict[str, Any]) -> Member:
    actuator, load = Actuator(**entry["servo"]), Load(**entry["load"]) if entry["load"] else None
    if not all(math.isfinite(value) for value in (*actuator, *(load or ()))):
        raise ValueError("a value is not finite")
    if min(actuator.kt_nm_a, actuator.resistance_ohm, actuator.armature_kg_m2) <= 0:
        raise ValueError("a motor constant is not positive")
    return Member(actuator, load)

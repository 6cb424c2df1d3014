"""A twin: one user's fitted servo and load, with their uncertainty."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from servo_rl.errors import SetupError
from servo_rl.files import read_json, write_json
from servo_rl.servos.parameters import MAX_DELAY_S, NO_LOAD, Actuator, Load, stored_load

FORMAT_VERSION = 2

_LARGEST = 1e6
_DIVISORS = ("kt_nm_a", "resistance_ohm", "armature_kg_m2", "stribeck_speed_rad_s", "gain_ratio", "cooling_s")
_RANGES = {
    **dict.fromkeys(_DIVISORS, (1e-9, _LARGEST)),
    **dict.fromkeys(("boost_duty", "friction_bias"), (-1.0, 1.0)),
    "lumps_firmware": (0.0, 1.0),
    "delay_s": (-MAX_DELAY_S, MAX_DELAY_S),
    "offset_rad": (-math.tau, math.tau),
}  # every other term is zero or more


class Member(NamedTuple):
    """One whole parameter vector. Terms trade off against each other, so members are never mixed."""

    actuator: Actuator
    load: Load | None  # None when the logs had several loads

    def to_plain(self) -> dict[str, Any]:
        return {"servo": self.actuator._asdict(), "load": self.load and self.load._asdict()}


@dataclass(frozen=True)
class Twin:
    """An ensemble of fits to one servo's logs, and the mean error of the best."""

    model: str
    members: tuple[Member, ...]  # the best fit first
    mae_deg: float
    emulated: bool = False  # fitted to the mock, so it says nothing about a real servo
    rig: Load = NO_LOAD  # what the test rig adds to a load that a log names: its own arm, and a mounting error

    def __repr__(self) -> str:
        return f"Twin({self.model}, {len(self.members)} members, mae_deg={self.mae_deg:.3g})"

    @property
    def actuator(self) -> Actuator:
        return self.members[0].actuator

    @property
    def load(self) -> Load | None:
        return self.members[0].load


def save_twin(twin: Twin, path: Path) -> None:
    document = {"model": twin.model, "mae_deg": twin.mae_deg, "emulated": twin.emulated}
    document |= {"rig": twin.rig._asdict(), "ensemble": [member.to_plain() for member in twin.members]}
    write_json(path, document, FORMAT_VERSION)


def load_twin(path: Path) -> Twin:
    document = read_json(path, "twin", FORMAT_VERSION)
    try:
        members = tuple(stored_member(entry, document["model"]) for entry in document["ensemble"])
        if not members:
            raise ValueError("its ensemble is empty")
        if len({member.load is None for member in members}) > 1:
            raise ValueError("only some members have a load")
        rig = stored_load(checked_terms(document["rig"]))
        return Twin(str(document["model"]), members, float(document["mae_deg"]), bool(document["emulated"]), rig)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise SetupError(f"The twin {path} is damaged: {reason}. Run `servo-rl identify` or `fit` again.") from None


def stored_member(entry: dict[str, Any], model: str) -> Member:
    load = stored_load(checked_terms(entry["load"])) if entry["load"] else None
    return Member(stored_actuator(entry["servo"], model), load)


def stored_actuator(table: dict[str, Any], model: str) -> Actuator:
    """Release 0.1.0 wrote no `lumps_firmware`, and fitted Feetech servos with no D gain or acceleration cap."""
    lumps = re.match(r"(STS?|SCS|SMS?|HLS?)\d", model) is not None
    return Actuator(**{"lumps_firmware": float(lumps)} | checked_terms(table))


def checked_terms(table: dict[str, Any]) -> dict[str, float]:
    """Of an actuator or a load. Raises ValueError for one that no rig could have."""
    terms = {name: float(value) for name, value in table.items()}
    for name, value in terms.items():
        low, high = _RANGES.get(name, (0.0, _LARGEST))
        if not low <= value <= high:
            raise ValueError(f"{name} = {value:g} is outside {low:g} to {high:g}")
    return terms

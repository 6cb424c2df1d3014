"""A twin: a user's fitted servo and load, or a whole rig of them, with their uncertainty."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from servo_rl.errors import SetupError
from servo_rl.files import read_json, write_json
from servo_rl.mechanism import MOST_JOINTS
from servo_rl.mechanism.correction import Correction
from servo_rl.mechanism.passive import LATEST_SENSOR_S, Passive
from servo_rl.servos.parameters import MAX_DELAY_S, NO_LOAD, Actuator, Load, stored_load

FORMAT_VERSION = 4

_LARGEST = 1e6
_DIVISORS = ("kt_nm_a", "resistance_ohm", "armature_kg_m2", "stribeck_speed_rad_s", "gain_ratio", "cooling_s")
_RANGES = {
    **dict.fromkeys(_DIVISORS, (1e-9, _LARGEST)),
    **dict.fromkeys(("boost_duty", "friction_bias", "shift_x_m", "shift_y_m", "shift_z_m", "zero_rad"), (-1.0, 1.0)),
    "lumps_firmware": (0.0, 1.0),
    "mass_ratio": (0.01, 100.0),
    "payload_kg": (0.0, 100.0),
    "delay_s": (-MAX_DELAY_S, MAX_DELAY_S),
    "offset_rad": (-math.tau, math.tau),
}  # every other term is zero or more
_PASSIVE_RANGES = {"delay_s": (0.0, LATEST_SENSOR_S), "rate_hz": (1.0, _LARGEST), "step_rad": (1e-30, 1.0)}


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
    correction: Correction | None = None  # of its link, if it was fitted together with the rest of its rig
    supply_v: float | None = None  # that of its logs, if it was fitted on its own

    def __repr__(self) -> str:
        return f"Twin({self.model}, {len(self.members)} members, mae_deg={self.mae_deg:.3g})"

    @property
    def actuator(self) -> Actuator:
        return self.members[0].actuator

    @property
    def load(self) -> Load | None:
        return self.members[0].load


@dataclass(frozen=True)
class SensorTwin:
    """An ensemble of fits to a passive joint and its sensor."""

    members: tuple[Passive, ...]  # the best fit first
    mae_rad: float  # metres on a slide
    emulated: bool = False


@dataclass(frozen=True)
class RigTwin:
    """The twins of a rig's servos, by name. Their first members belong together, as do their second, and so on."""

    servos: Mapping[str, Twin]
    mae_deg: float
    sensors: Mapping[str, SensorTwin] = field(default_factory=dict)  # by the name of each passive joint

    @property
    def emulated(self) -> bool:
        return any(twin.emulated for twin in self.servos.values())

    @property
    def payload_kg(self) -> float:
        """What the tip carries beyond the description."""
        return sum(twin.correction.payload_kg for twin in self.servos.values() if twin.correction)


def save_twin(twin: Twin | RigTwin, path: Path) -> None:
    if isinstance(twin, RigTwin):
        servos = {name: _to_plain(each) for name, each in twin.servos.items()}
        sensors = {name: sensor_twin_to_plain(each) for name, each in twin.sensors.items()}
        write_json(path, {"mae_deg": twin.mae_deg, "servos": servos, "sensors": sensors}, FORMAT_VERSION)
    else:
        write_json(path, _to_plain(twin), FORMAT_VERSION)


def load_twin(path: Path) -> Twin:
    """That of one servo."""
    twin = load_any_twin(path)
    if not isinstance(twin, RigTwin):
        return twin
    if len(twin.servos) > 1:
        raise SetupError(
            f"{path} is the twin of a whole rig. Use it with --bench, or as the twin at the top of a bench file."
        )
    return next(iter(twin.servos.values()))


def load_any_twin(path: Path) -> Twin | RigTwin:
    document = read_json(path, "twin", FORMAT_VERSION)
    try:
        if "servos" not in document:
            return _from_plain(document)
        if not 0 < len(document["servos"]) <= MOST_JOINTS:
            raise ValueError(f"it needs 1 to {MOST_JOINTS} servos")
        servos = {name: _from_plain(each) for name, each in document["servos"].items()}
        if len({len(twin.members) for twin in servos.values() if twin.correction}) > 1:
            raise ValueError("its servos' ensembles differ in size")
        sensors = {name: stored_sensor_twin(each) for name, each in document.get("sensors", {}).items()}
        return RigTwin(servos, float(document["mae_deg"]), sensors)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise SetupError(f"The twin {path} is damaged: {reason}. Run `servo-rl identify` or `fit` again.") from None


def _to_plain(twin: Twin) -> dict[str, Any]:
    return {
        "model": twin.model,
        "mae_deg": twin.mae_deg,
        "emulated": twin.emulated,
        "supply_v": twin.supply_v,
        "rig": twin.rig._asdict(),
        "correction": twin.correction and twin.correction._asdict(),
        "ensemble": [member.to_plain() for member in twin.members],
    }


def _from_plain(table: dict[str, Any]) -> Twin:
    members = tuple(stored_member(entry, table["model"]) for entry in table["ensemble"])
    if not members:
        raise ValueError("its ensemble is empty")
    if len({member.load is None for member in members}) > 1:
        raise ValueError("only some members have a load")
    rig, mae_deg = stored_load(checked_terms(table["rig"])), float(table["mae_deg"])
    supply_v = checked_terms({"supply_v": table.get("supply_v") or 0})["supply_v"] or None
    return Twin(str(table["model"]), members, mae_deg, bool(table["emulated"]), rig, stored_correction(table), supply_v)


def sensor_twin_to_plain(twin: SensorTwin) -> dict[str, Any]:
    return {"mae_rad": twin.mae_rad, "emulated": twin.emulated, "ensemble": [each._asdict() for each in twin.members]}


def stored_sensor_twin(table: dict[str, Any]) -> SensorTwin:
    if not (members := tuple(map(stored_passive, table["ensemble"]))):
        raise ValueError("a sensor's ensemble is empty")
    return SensorTwin(members, float(table["mae_rad"]), bool(table["emulated"]))


def stored_passive(table: dict[str, Any]) -> Passive:
    return Passive(**checked_terms(table, _PASSIVE_RANGES))


def stored_correction(table: dict[str, Any]) -> Correction | None:
    return Correction(**checked_terms(terms)) if (terms := table.get("correction")) else None


def stored_member(entry: dict[str, Any], model: str) -> Member:
    load = stored_load(checked_terms(entry["load"])) if entry["load"] else None
    return Member(stored_actuator(entry["servo"], model), load)


def stored_actuator(table: dict[str, Any], model: str) -> Actuator:
    """Release 0.1.0 wrote no `lumps_firmware`, and fitted Feetech servos with no D gain or acceleration cap."""
    lumps = re.match(r"(STS?|SCS|SMS?|HLS?)\d", model) is not None
    return Actuator(**{"lumps_firmware": float(lumps)} | checked_terms(table))


def checked_terms(table: dict[str, Any], ranges: Mapping[str, tuple[float, float]] = _RANGES) -> dict[str, float]:
    """Of an actuator, a load or a correction. Raises ValueError for one that no rig could have."""
    terms = {name: float(value) for name, value in table.items()}
    for name, value in terms.items():
        low, high = ranges.get(name, (0.0, _LARGEST))
        if not low <= value <= high:
            raise ValueError(f"{name} = {value:g} is outside {low:g} to {high:g}")
    return terms

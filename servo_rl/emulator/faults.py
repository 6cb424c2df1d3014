"""The text that names faults, shared by `EmulatedBus.inject` and `servo-rl emulate --fault`."""

import math
import re
from collections.abc import Collection
from typing import NamedTuple

from servo_rl.errors import SetupError, suggest
from servo_rl.servos.registers import Fault, Reg

SYNTAX = "KIND[=VALUE][@START[..END]][#ID]"
LATE_S = 0.045
ALERTS = {fault.name.lower(): fault for fault in Fault}
READINGS = {
    "position": Reg.PRESENT_POSITION,
    "supply": Reg.PRESENT_INPUT_VOLTAGE,
    "temperature": Reg.PRESENT_TEMPERATURE,
}
# The choices, and the default.
_SUBJECTS: dict[str, tuple[Collection[str], str]] = {"alert": (ALERTS, "overload"), "garbage": (READINGS, "position")}


class Kind(NamedTuple):
    """One kind of fault, and the values that it takes."""

    meaning: str
    default: float = 1.0
    lowest: float = 1.0
    highest: float = 1.0
    lasts: bool = True  # until END; otherwise it strikes once


KINDS = {
    "lose": Kind("this share of replies never arrives", 1, 0, 1),
    "corrupt": Kind("this share of replies has a flipped bit", 1, 0, 1),
    "short": Kind("this share of replies is cut short", 1, 0, 1),
    "late": Kind("this share of replies comes 45 ms late", 1, 0, 1),
    "deaf": Kind("this share of requests never reaches the servo", 1, 0, 1),
    "cable": Kind("the data wire is pulled: the servo keeps its power and hears nothing"),
    "unplug": Kind("the adapter is pulled from the computer"),
    "alert": Kind(f"the firmware reports one of {', '.join(ALERTS)}", lasts=False),
    "brownout": Kind("the servo restarts, and is silent for this many seconds", 0, 0, 60, lasts=False),
    "watchdog": Kind("the bus watchdog trips", lasts=False),
    "weak-watchdog": Kind("a trip of the bus watchdog does not stop a duty or a current"),
    "limp-goal": Kind("with torque off, the goal position follows the shaft"),
    "jam": Kind("the shaft cannot turn"),
    "freeze": Kind("the encoder stops counting, and the speed register reads 0"),
    "freeze-angle": Kind("the encoder stops counting, and the speed register carries on"),
    "garbage": Kind(f"the next reading of one of {', '.join(READINGS)} is nonsense", lasts=False),
    "jump": Kind("the encoder reads this many degrees too high", 90, -360, 360),
    "supply": Kind("the supply has this many volts", 0, 0, 25),
    "sag": Kind("the supply has this many ohms in series", 2, 0, 100),
    "temperature": Kind("the servo jumps to this many °C, and cools from there", 85, 0, 150, lasts=False),
    "stuck-torque": Kind("the servo acknowledges torque-off and ignores it"),
    "sensor-silent": Kind("the sensors' boards print nothing"),
    "sensor-unplug": Kind("those boards are pulled from the computer"),
    "sensor-freeze": Kind("they print the same numbers again and again"),
    "sensor-jump": Kind("they read this many degrees or millimetres too high", 90, -360, 360),
    "sensor-garble": Kind("this share of their lines loses bytes or gains a wrong one", 0.05, 0, 1),
    "inherit": Kind("inherit.REGISTER=N: a setting that an earlier owner left", 1, -(2**31), 2**31 - 1, lasts=False),
}

_SECONDS = r"\d+(?:\.\d+)?"
_FAULT = re.compile(
    r"(?P<kind>[a-z-]+)(?:\.(?P<register>\w+))?(?:=(?P<value>[^@#]+))?"
    rf"(?:@(?P<on>on\+?)?(?P<start>{_SECONDS})?(?:\.\.(?P<end>{_SECONDS}))?)?(?:#(?P<id>\d{{1,3}}))?"
)


class PlannedFault(NamedTuple):
    """One fault, with when it happens and to which servo."""

    kind: str
    value: float
    subject: str  # the alert's cause, the garbage reading, or the inherited register
    start_s: float
    end_s: float
    after_torque_on: bool  # the times count from when torque goes on, not from now
    id: int | None  # None for every servo


def parse_faults(text: str) -> list[PlannedFault]:
    """Faults separated by commas or spaces, such as "lose=0.02, jam@3#2, supply=7@on+1..2"."""
    return [_fault(word) for word in text.lower().replace(",", " ").split()]


def describe_faults() -> str:
    timing = (
        f"Write {SYNTAX}. @2 is 2 s after the start, @on+2 is 2 s after torque goes on, and @2..3 ends at 3 s. "
        "With no #ID, every servo suffers."
    )
    return "\n".join([*(f"{name:<14}{kind.meaning}" for name, kind in KINDS.items()), timing])


def _fault(word: str) -> PlannedFault:
    match = _FAULT.fullmatch(word)
    if not match:
        raise SetupError(f"Cannot read the fault {word!r}. Write {SYNTAX}, as in lose=0.02, jam@3#2 or jam@on+1.")
    name = match["kind"]
    if name not in KINDS:
        raise SetupError(f"Unknown fault {name!r}. {suggest(name, KINDS)}")
    if (name == "inherit") != bool(match["register"]):
        raise SetupError(f"Fault {word!r}: inherit, and only inherit, names a register, as in inherit.drive_mode=8.")
    start_s, end_s = float(match["start"] or 0), float(match["end"] or math.inf)
    if match["end"] and (end_s <= start_s or not KINDS[name].lasts):
        raise SetupError(f"Fault {word!r}: only a lasting fault has an end, and it comes after the start.")
    if name in _SUBJECTS:
        choices, default = _SUBJECTS[name]
        value, subject = 1.0, match["value"] or default
        if subject not in choices:
            raise SetupError(f"Unknown {name} {subject!r}. {suggest(subject, choices)}")
    else:
        value, subject = _value(word, match["value"], KINDS[name]), match["register"] or ""
    return PlannedFault(
        name, value, subject, start_s, end_s, bool(match["on"]), int(match["id"]) if match["id"] else None
    )


def _value(word: str, text: str | None, kind: Kind) -> float:
    try:
        value = kind.default if text is None else float(text)
    except ValueError:
        value = math.nan
    if not kind.lowest <= value <= kind.highest:
        remedy = "Give no value" if kind.lowest == kind.highest else f"Use {kind.lowest:g} to {kind.highest:g}"
        raise SetupError(f"Fault {word!r} has a bad value ({kind.meaning}). {remedy}.")
    return value

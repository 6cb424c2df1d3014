"""What the names in someone else's log mean: its columns, its header's facts, and their units."""

import math
import re
from typing import NamedTuple

from servo_rl.servos.models import Control

ANGLE_UNITS = {
    **dict.fromkeys(("rad", "rads", "radian", "radians"), 1.0),
    **dict.fromkeys(("deg", "degs", "degree", "degrees"), math.pi / 180),
    **dict.fromkeys(("count", "counts", "tick", "ticks", "steps", "pulse", "pulses", "raw"), math.nan),  # by the model
}
TIME_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "usec", "micros", "microseconds"), 1e-6),
}
_FRACTIONS = {"fraction": 1.0, "percent": 0.01, "pct": 0.01}
_MASSES = {"kg": 1.0, "g": 1e-3, "grams": 1e-3}
_MEASURED, _WANTED = (
    "present|actual|measured|current|servo|joint|shaft",
    "goal|target|command(ed)?|cmd|set ?point|desired",
)
_ANGLE = "position|pos|angle|theta|q"


class Quantity(NamedTuple):
    pattern: str  # matches its name without the unit
    units: dict[str, float]  # each in SI. With "" among them, a name needs no unit


COLUMNS = {
    "time": Quantity("(elapsed )?(time ?stamp|time|t|)|elapsed", TIME_UNITS),
    "angle": Quantity(f"(({_MEASURED}) )?({_ANGLE})|({_ANGLE}) ({_MEASURED})|actual|measured", ANGLE_UNITS),
    "goal": Quantity(f"({_WANTED})( ({_ANGLE}))?|({_ANGLE}) ({_WANTED})", ANGLE_UNITS),
    "duty": Quantity(f"({_WANTED}) (pwm|duty)|(pwm|duty) ({_WANTED})", _FRACTIONS),
    "current": Quantity(f"({_WANTED}) current|current ({_WANTED})", {"a": 1.0, "ma": 1e-3}),
    "torque_on": Quantity("torque (on|enabled?)|enabled?", {"": 1.0}),
}
CONTROL_OF_COLUMN: dict[str, Control] = {"goal": "position", "duty": "pwm", "current": "current"}
FACTS = {
    "model": Quantity("(servo )?model|motor|servo", {"": 1.0}),
    "kp": Quantity("k ?p|(position )?p gain|gain", {"": 1.0}),
    "ki": Quantity("k ?i|(position )?i gain", {"": 1.0}),
    "kd": Quantity("k ?d|(position )?d gain", {"": 1.0}),
    "supply_v": Quantity("v ?in|supply( voltage)?|voltage", {"": 1.0, "v": 1.0, "volts": 1.0, "mv": 1e-3}),
    "mass_kg": Quantity("(load )?mass", _MASSES),
    "arm_mass_kg": Quantity("arm mass", _MASSES),
    "length_m": Quantity("(arm )?length", {"m": 1.0, "cm": 0.01, "mm": 1e-3}),
    "max_effort": Quantity("max effort", {"": 1.0, **_FRACTIONS}),
}


def words(name: str) -> list[str]:
    """Those of "goalPosition (°)" are goal, position and deg."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).casefold()
    for symbol, word in (("°", " deg "), ("º", " deg "), ("%", " percent "), ("μ", "u")):
        spaced = spaced.replace(symbol, word)
    return [word for word in re.findall(r"[^\W_]+", spaced) if word != "in" or spaced.startswith("v")]


def meaning(name: str, quantities: dict[str, Quantity]) -> tuple[str, str] | None:
    """The key of the quantity that `name` names, and its unit or ""."""
    parts = words(name[:100])
    for key, quantity in quantities.items():
        unit = parts[-1] if parts and parts[-1] in quantity.units else ""
        if parts and re.fullmatch(quantity.pattern, " ".join(parts[:-1] if unit else parts)):
            return key, unit
    return None

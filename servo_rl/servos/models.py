"""Ratings and default motor parameters of each model.

Fitted parameters are from BAM (github.com/Rhoban/bam, Apache-2.0, © Marc Duclusaud and Grégoire Passault).
Ratings are from the ROBOTIS e-Manual.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from servo_rl.errors import SetupError, suggest
from servo_rl.servos.parameters import Actuator

Control = Literal["position", "pwm", "current"]
RAD_S_PER_RPM = math.tau / 60


class Gains(NamedTuple):
    """The position loop's registers, as the maker's tools show them."""

    p: int
    i: int = 0
    d: int = 0


@dataclass(frozen=True)
class ServoModel:
    name: str
    number: int
    controls: tuple[Control, ...]
    rad_per_count: float
    counts: int  # encoder positions within the travel
    supply_range_v: tuple[float, float]
    nominal_v: float
    max_temp_c: float
    gains: Gains  # the factory's
    duty_per_gain: tuple[float, float, float]  # per unit of P, I and D: duty per rad, per rad·s and per rad/s
    actuator: Actuator
    source: str  # where `actuator` comes from


XL330_M6 = Actuator(
    0.36601, 2.8114, 0.0018077, 0.0053597, 0.0047712, 0.0046763, 2.8904, 8.6833,
    0.26679, 8.5159e-06, 1.0723e-05, 0.080779, 0.0099725, 0.0049026,
)  # fmt: skip
_X_COUNT = math.tau / 4096
_XL330_GAINS = (1 / (256 * 885 * _X_COUNT), 1000 / (65536 * 885 * _X_COUNT), 1e-3 / (16 * 885 * _X_COUNT))
_M077 = Actuator(0.125, 2.95, 0.00013, 0.0004, 0.0015, 0.0012, 8.0, 2.0, 0.15, 0.0, 0.0, 0.05)
_ALL: tuple[Control, ...] = ("position", "pwm", "current")

MODELS = {
    model.name: model
    for model in (
        ServoModel("XL330-M288", 1200, _ALL, _X_COUNT, 4096, (3.7, 6.0), 5.0, 70, Gains(400), _XL330_GAINS, XL330_M6, "BAM M6"),
        ServoModel("XL330-M077", 1190, _ALL, _X_COUNT, 4096, (3.7, 6.0), 5.0, 70, Gains(400, 0, 400), _XL330_GAINS, _M077, "datasheet"),
    )
}


def find_model(name: str) -> ServoModel:
    """The model of that name, in any letter case, with or without the maker's "-T" or "-R" suffix."""
    wanted = name.strip().upper().removesuffix("-T").removesuffix("-R")
    for model in MODELS.values():
        if model.name.upper() == wanted:
            return model
    raise SetupError(f"Unknown servo model {name!r}. {suggest(name, MODELS)}")

"""The user's bench: servos, loads and limits. `bench.file` reads it, `bench.builtin` makes one up for simulation."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from servo_rl.bench.twin import Twin
from servo_rl.errors import SetupError
from servo_rl.servos.models import Control, Gains, ServoModel
from servo_rl.servos.parameters import Actuator, Load


@dataclass(frozen=True)
class Joint:
    name: str
    id: int
    model: ServoModel
    zero: int  # encoder count at 0 rad
    direction: int  # +1 or -1
    low_rad: float  # infinite for a continuous joint
    high_rad: float
    gains: Gains
    supply_v: float
    declared_load: Load
    link_m: float  # to the next joint or the fingertip; 0 if the bench does not say
    supported: bool  # something catches the load when torque goes off
    twin: Twin | None
    doubted_gain_ratio: float = 1.0  # in training, some rigs' position loops are this much stiffer

    @property
    def continuous(self) -> bool:
        return math.isinf(self.high_rad)

    @property
    def middle_rad(self) -> float:
        return 0.0 if self.continuous else (self.low_rad + self.high_rad) / 2

    @property
    def range_text(self) -> str:
        if self.continuous:
            return "continuous"
        return f"{math.degrees(self.low_rad):g}° to {math.degrees(self.high_rad):g}°"

    @property
    def resting_rad(self) -> float:
        """Where the load hangs, or the nearest angle to that within the range."""
        return min(max(-self.load.offset_rad, self.low_rad), self.high_rad)

    @property
    def actuator(self) -> Actuator:
        """The best knowledge of this servo: its twin's, or else the model's defaults."""
        return self.twin.actuator if self.twin else self.model.actuator

    @property
    def load(self) -> Load:
        return self.known_load(self.twin.load if self.twin else None)

    def known_load(self, fitted: Load | None) -> Load:
        """A fitted load overrides the declared one, but fitting one joint cannot see an arm's coupling."""
        if fitted is None:
            return self.declared_load
        return fitted._replace(coupling_kg_m2=self.declared_load.coupling_kg_m2)

    @property
    def loop_gains(self) -> tuple[float, float, float]:
        """Duty per rad, per rad·s and per rad/s."""
        p, i, d = (register * duty for register, duty in zip(self.gains, self.model.duty_per_gain, strict=True))
        return p, i, d


@dataclass(frozen=True)
class Limits:
    max_speed_rad_s: float
    max_effort: float
    max_temp_c: float


@dataclass(frozen=True)
class Budget:
    """Per servo per day."""

    travel_deg: float
    reversals: int
    torque_s: float
    stalled_s: float


@dataclass(frozen=True)
class Bench:
    joints: tuple[Joint, ...]
    port: str | None
    baud: int
    rate_hz: float
    limits: Limits
    budget: Budget
    urdf: Path | None = None
    path: Path | None = field(default=None, compare=False)  # None for a built-in bench

    @property
    def period_s(self) -> float:
        return 1 / self.rate_hz

    @property
    def rad_per_count(self) -> NDArray[np.float64]:
        """Per joint: one step of its encoder."""
        return np.array([joint.model.rad_per_count for joint in self.joints])

    @property
    def max_current_a(self) -> list[float]:
        """Per joint: what a stalled servo draws at the effort limit."""
        return [self.limits.max_effort * joint.supply_v / joint.actuator.resistance_ohm for joint in self.joints]

    def without_emulated_twins(self) -> "Bench":
        """The bench as it is known for a real servo."""
        joints = (replace(joint, twin=None) if joint.twin and joint.twin.emulated else joint for joint in self.joints)
        return replace(self, joints=tuple(joints))

    def check_control(self, control: Control) -> None:
        for joint in self.joints:
            if control not in joint.model.controls:
                reason = (
                    "it has no bus watchdog, so it would keep driving if this computer stopped"
                    if joint.model.controls == ("position",)
                    else "it cannot sense its current"
                )
                raise SetupError(
                    f"The {joint.model.name} ({joint.name!r}) cannot use {control} control: {reason}. "
                    f"Use {' or '.join(joint.model.controls)} control."
                )

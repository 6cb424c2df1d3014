"""What a log from another program must say about its servo and load, and the `Log` made from that."""

import math
from typing import Any, NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.calibration.motors import find_motor
from servo_rl.errors import SetupError
from servo_rl.recording import Log
from servo_rl.servos.models import Control, Gains
from servo_rl.servos.parameters import GRAVITY_M_S2, Load

HIGHEST_SUPPLY_V = 30.0


class Facts(NamedTuple):
    """From a log's header or the command line. None is "not said"."""

    model: str | None = None
    kp: float | None = None
    supply_v: float | None = None
    mass_kg: float | None = None
    length_m: float | None = None
    angle_unit: str | None = None
    time_unit: str | None = None
    ki: float | None = None
    kd: float | None = None
    arm_mass_kg: float | None = None
    max_effort: float | None = None
    twin_model: str | None = None  # that of the twin being replayed, for a log that names none

    def completed(self, options: "Facts") -> "Facts":
        """Options supply what the log leaves out, so one set can serve logs that differ. Their model overrides."""
        said: dict[str, Any] = {name: value for name, value in self._asdict().items() if value is not None}
        return options._replace(**said)._replace(model=options.model or self.model or options.twin_model)

    def required_model(self) -> str:
        if not self.model:
            raise SetupError(
                "it does not name its servo. Pass --model, --kp and --supply-v, or start the file with a line such "
                "as `# model: XL330-M288, kp: 400, supply_v: 5`."
            )
        return self.model


def foreign_log(
    facts: Facts, control: Control, time_s: Array, angle_rad: Array, setpoint: Array, torque_on: Array | None
) -> Log:
    motor = find_motor(facts.required_model(), facts.supply_v)
    for name, value in facts._asdict().items():
        if isinstance(value, float) and not 0 <= value < math.inf:
            raise SetupError(f"{name} is {value:g}. It must be a number, and not negative.")
    if facts.supply_v is None:
        raise SetupError(f"it does not give the supply voltage. Pass it, such as --supply-v {motor.model.nominal_v:g}.")
    if facts.kp is None and control == "position":
        raise SetupError(f"it does not give the P gain. Pass it; the factory's is --kp {motor.model.gains.p}.")
    return Log(
        model=motor.name,
        control=control,
        gains=Gains(*(round(gain or 0) for gain in (facts.kp, facts.ki, facts.kd))),
        supply_v=facts.supply_v,
        profile_speed_rad_s=0.0,
        load=_load(facts),
        time_s=time_s - time_s[0],
        angle_rad=angle_rad,
        setpoint=setpoint,
        effort_cap=np.full(len(time_s), 1.0 if facts.max_effort is None else facts.max_effort),
        torque_on=np.ones(len(time_s), bool) if torque_on is None else torque_on > 0.5,
    )


def _load(facts: Facts) -> Load | None:
    """A mass at the tip of a uniform arm, which hangs straight down at zero."""
    if facts.mass_kg is None and facts.length_m is None:
        return None
    if facts.mass_kg is None or facts.length_m is None:
        raise SetupError("it gives only one of the load's mass and length. Pass --mass-kg or --length-m.")
    mass_kg, arm_kg, length_m = facts.mass_kg, facts.arm_mass_kg or 0.0, facts.length_m
    if max(mass_kg, arm_kg) > 50 or length_m > 2:
        raise SetupError(f"a mass of {max(mass_kg, arm_kg):g} at a length of {length_m:g} cannot be in kg and m.")
    return Load((mass_kg + arm_kg / 3) * length_m**2, (mass_kg + arm_kg / 2) * GRAVITY_M_S2 * length_m)

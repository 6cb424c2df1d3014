"""What a log's servo name tells us: the firmware's control law, and where a fit should start."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from servo_rl.bench.twin import Twin
from servo_rl.errors import SetupError
from servo_rl.recording import Log
from servo_rl.servos.models import MODELS, ServoModel, find_model
from servo_rl.servos.parameters import Actuator

_MODEL_SPECIFIC = [name for name in Actuator._field_defaults if name not in ("heating_c_per_j", "cooling_s")]
_FEETECH = re.compile(r"(sts?|scs|sms?|hls?)\d+")


class LoggedServo(NamedTuple):
    """The servo that a log names."""

    name: str
    model: ServoModel  # a relative's, for a servo that we cannot drive

    @property
    def known(self) -> bool:
        return self.name == self.model.name

    @property
    def actuator(self) -> Actuator:
        """A relative lends its motor and plain friction, but not what is peculiar to its gears and firmware."""
        servo = self.model.actuator
        return (
            servo
            if self.known
            else servo._replace(**{name: Actuator._field_defaults[name] for name in _MODEL_SPECIFIC})
        )


def find_servo(name: str, supply_v: float | None = None) -> LoggedServo:
    """Takes our models' names, BAM's, and those of other Feetech servos, which share the STS3215's control law."""
    bare = _bare(name)
    if bare == "sts3215" and supply_v and supply_v > 9:  # BAM has one name for both windings
        bare += "12v"
    try:
        model = find_model("XL330-M288" if bare == "xl330" else bare)
    except SetupError:
        relatives = [each for each in MODELS if len(bare) >= 4 and _bare(each).startswith(bare)]
        if len(relatives) != 1:
            relative = "STS3215" if _FEETECH.match(bare) else next(iter(relatives), name)
            return LoggedServo(bare.upper(), find_model(relative))
        model = MODELS[relatives[0]]
    return LoggedServo(model.name, model)


def _bare(name: str) -> str:
    return re.sub(r"[^a-z0-9]|dynamixel|feetech|waveshare", "", name[:100].lower())


def servo_of(logs: Sequence[Log], twin: Twin | None = None) -> LoggedServo:
    """The one kind of servo that all the logs, and the twin, describe."""
    if not logs:
        raise SetupError("There are no logs. Name log files, or a folder that holds some.")
    motors = {motor.name: motor for motor in map(find_servo, dict.fromkeys(log.model for log in logs))}
    if len(motors) > 1:
        raise SetupError(f"The logs are of different servos ({', '.join(motors)}). Give the logs of one servo.")
    (motor,) = motors.values()
    if twin and find_servo(twin.model).name != motor.name:
        raise SetupError(f"The twin is of a {twin.model}, but the logs are of a {motor.name}. Fit a twin to them.")
    return motor

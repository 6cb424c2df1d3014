"""LeRobot's calibration file, which maps each joint's name to five integers."""

import json
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from servo_rl.errors import SetupError, shortened
from servo_rl.files import parse_json, read_text, write_atomically
from servo_rl.mechanism import MOST_JOINTS
from servo_rl.servos.models import Gains

HOMED_COUNT = 2047  # what LeRobot has each servo report in the pose that the user calls the middle
FEETECH_GAINS = Gains(16, 0, 32)  # what it writes whenever it connects
WHERE = "~/.cache/huggingface/lerobot/calibration/robots/"

_MOST_COUNTS = 2**20


class LeRobotJoint(BaseModel):
    """The range is in the counts that the servo reports while it holds this offset."""

    model_config = ConfigDict(strict=True, frozen=True)

    id: int = Field(ge=0, le=253)
    drive_mode: int = Field(ge=0, le=1)  # 1 reverses it
    homing_offset: int = Field(ge=-_MOST_COUNTS, le=_MOST_COUNTS)
    range_min: int = Field(ge=-_MOST_COUNTS, le=_MOST_COUNTS)
    range_max: int = Field(ge=-_MOST_COUNTS, le=_MOST_COUNTS)


_FILE = TypeAdapter(dict[str, LeRobotJoint])


def read_lerobot(path: Path) -> dict[str, LeRobotJoint]:
    remedy = f"Give the follower's file, as `lerobot-calibrate` writes it under {WHERE}."
    try:
        document = parse_json(read_text(path, "LeRobot calibration"))
    except ValueError as error:
        raise SetupError(f"{path} is not valid JSON: {error}. {remedy}") from None
    if isinstance(document, dict) and "motor_names" in document:
        raise SetupError(f"{path} is from a LeRobot that stored nothing in the servos. Calibrate with a newer one.")
    if not (isinstance(document, dict) and 0 < len(document) <= MOST_JOINTS):
        raise SetupError(f"{path} is not a LeRobot calibration of 1 to {MOST_JOINTS} joints. {remedy}")
    try:
        joints = _FILE.validate_python(document)
    except ValidationError as error:
        problem = error.errors()[0]
        key = shortened(".".join(map(str, problem["loc"])))
        fault = "is missing" if problem["type"] == "missing" else f"cannot be {shortened(repr(problem['input']))}"
        fault += ", and should be a plain whole number" * (problem["type"] == "int_type")
        raise SetupError(f"{path} is not a LeRobot calibration: {key} {fault}. {remedy}") from None
    ids = [joint.id for joint in joints.values()]
    for name, joint in joints.items():
        if ids.count(joint.id) > 1:
            raise SetupError(f"{path} gives id {joint.id} to two joints. Run `lerobot-calibrate` again.")
        if joint.range_min >= joint.range_max:
            raise SetupError(
                f"{path}: {shortened(name)!r} has no range, from {joint.range_min} to {joint.range_max}. Run "
                "`lerobot-calibrate` again, and move every joint from end to end."
            )
    return joints


def write_lerobot(path: Path, joints: dict[str, LeRobotJoint]) -> None:
    write_atomically(path, json.dumps(_FILE.dump_python(joints), indent=4) + "\n")

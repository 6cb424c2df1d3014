"""Writes the bench file of a calibrated arm. In a file that exists, every comment and other key is kept."""

import math
import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomlkit

from servo_rl.backend import Array
from servo_rl.bench import REST_SLACK_RAD, Bench
from servo_rl.bench.effort import effort_limits, lifting_efforts, payload_kg
from servo_rl.bench.file import overlap, parse_bench
from servo_rl.bench.lerobot import FEETECH_GAINS
from servo_rl.bench.mix_up import LEAST_JOINTS, mix_up, under_table
from servo_rl.bench.mounting import GRIPPER_EFFORT
from servo_rl.bench.schema import FORMAT_VERSION
from servo_rl.driver.bench_writer import BenchDraft, drop_twins, servo_tables, supply_note
from servo_rl.driver.scan import Found
from servo_rl.errors import SetupError, suggest
from servo_rl.mechanism.description import FileJoint, read_description
from servo_rl.mechanism.robots import ROBOTS, find_robot

GRIPPER_WORDS = ("grip", "jaw", "finger")
FOLDED_RAD = math.radians(35)  # owners fold an arm differently, and its zeros are still rough
MOST_FOLDED_PAST_RAD = math.radians(15)  # beyond the description's limits
SAME_SUPPLY_SHARE = 0.1

_NEW_FILE = f"""\
# A servo-rl bench, written by `servo-rl calibrate`. Edit it freely: your comments are kept.
format_version = {FORMAT_VERSION}
port = ""
baud = 0
supply_v = 0  # as the servos measured it
{{description}}
[workspace]
table_m = 0.0  # the table's height in the base's frame, or false for none
touched = false  # `calibrate --touch` sets it, and the shield then allows for smaller errors
"""
_NEW_SERVO = """
[[servo]]
name = ""
id = 0
model = ""
zero = 0
homing_offset = 0
direction = 1
stops_deg = []
range_deg = []
rest_deg = 0
max_effort = 0
"""


class ArmJoint(NamedTuple):
    """What calibration finds out about one joint of an arm."""

    name: str
    found: Found
    homing_offset: int  # that its servo holds
    zero: int
    direction: int
    travel_rad: tuple[float, float]
    rest_rad: float


class ArmDraft:
    """The bench file that is to be written for a built-in robot or a description.

    Args:
        path: The file.
        overwrite: Whether it may exist already.
        robot: A built-in robot's name, or else
        urdf: the description's file.
        tip: The link or site that `arm` moves, if not the usual one.

    Attributes:
        joints: Those of the description that a servo could drive, by name.
        notes: For the user.
    """

    def __init__(self, path: Path, overwrite: bool, robot: str | None, urdf: Path | None, tip: str | None) -> None:
        self.notes: list[str] = []
        self.robot, self._file = find_robot(robot) if robot else None, BenchDraft(path)
        if self._file.ids and not overwrite:
            raise SetupError(f"{path} exists, and was left as it is. Add --overwrite, or choose another --out.")
        self.description = self.robot.description if self.robot else read_description(Path(str(urdf)))
        if tip and tip not in self.description.points_m:
            raise SetupError(f"The tip {tip[:100]!r} is no link or site. {suggest(tip, self.description.points_m)}")
        keys = {"robot": robot, "urdf": urdf and _seen_from(path, urdf), "tip": tip}
        self._keys = {key: value for key, value in keys.items() if value}
        movable = (each for each in self.description.joints if each.kind in ("hinge", "slide") and not each.follows)
        self.joints = {joint.name: joint for joint in movable}
        if not self.joints or "" in self.joints:
            raise SetupError(f"{urdf} needs moving joints, each with a name for its servo to go by. Name them.")

    def is_gripper(self, name: str) -> bool:
        if self.robot:
            return name in self.robot.grippers
        return len(self.joints) > 1 and any(word in name.lower() for word in GRIPPER_WORDS)

    def save(self, joints: Sequence[ArmJoint], remedy: str, *, seen_moving: bool) -> Bench:
        """Nothing is written if the pose contradicts the calibration. `remedy` says how to calibrate again.

        Unless each joint was `seen_moving` the right way, a pose below the base is taken for such a contradiction.
        """
        self.notes = list(dict.fromkeys(filter(None, (supply_note(joint.found) for joint in joints))))
        self.notes += [joint.found.caution for joint in joints[:1] if joint.found.caution]
        document = self._document(joints)
        tables = {table["name"]: table for table in servo_tables(document, self._file.path)}
        supply_before_v = document.get("supply_v")
        _set_supply(document, tables, joints)
        for joint in joints:
            found, table = joint.found, tables[joint.name]
            table.update(id=found.id, model=found.model.name, zero=joint.zero, direction=joint.direction)
            travel_deg = _inwards_deg(joint.travel_rad)
            table.update(stops_deg=travel_deg, range_deg=travel_deg, rest_deg=0)
            table["homing_offset"] = joint.homing_offset
            table.pop("continuous", None)
            if self.robot and found.model.family.offset_wraps:
                table.setdefault("gains", _inline(FEETECH_GAINS._asdict()))
            if self.is_gripper(joint.name):
                table.setdefault("hold", True)
        self._check_pose(document, joints, remedy, seen_moving)
        for joint in joints:
            place_joint(tables[joint.name], self.joints[joint.name], joint.travel_rad, joint.rest_rad)
        same_supply = math.isclose(supply_before_v or 0, document.get("supply_v", 0), rel_tol=SAME_SUPPLY_SHARE)
        self._set_efforts(document, tables, keep=same_supply)
        self.notes += drop_twins(document, self._file.path)
        return self._file.write(document)

    def _document(self, joints: Sequence[ArmJoint]) -> tomlkit.TOMLDocument:
        if self._file.ids:
            document = self._file.document()
            names = [table.get("name") for table in servo_tables(document, self._file.path)]
            if set(names) != {joint.name for joint in joints}:
                raise SetupError(f"{self._file.path} is for a rig with other joints. Choose another --out.")
            for key in {"robot", "urdf"} - set(self._keys):
                document.pop(key, None)
            document.update(self._keys)
        else:
            document = tomlkit.parse(_NEW_FILE.format(description=tomlkit.dumps(self._keys)) + _NEW_SERVO * len(joints))
            for table, joint in zip(servo_tables(document, self._file.path), joints, strict=True):
                table["name"] = joint.name
            if len(joints) < LEAST_JOINTS and not self.robot:
                document.setdefault("workspace", {})["table_m"] = False
        document.update(format_version=FORMAT_VERSION, port=joints[0].found.port, baud=joints[0].found.baud)
        document.setdefault("workspace", {})["touched"] = False
        return document

    def _check_pose(self, document: Any, joints: Sequence[ArmJoint], remedy: str, seen_moving: bool) -> None:
        keys = document.unwrap()
        for table in keys["servo"]:  # its ranges and rest pose are what is in doubt
            for key in ("rest_deg", "max_effort", *["range_deg"] * bool(self.robot)):
                table.pop(key, None)
        bench = parse_bench(keys, self._file.path, twins=False)
        rests_rad = {joint.name: joint.rest_rad for joint in joints}
        pose_rad = np.array([rests_rad[joint.name] for joint in bench.joints])
        folded_rad = bench.resting_rad if self.robot else _folded_like_a_robot(bench)
        fault = None if folded_rad is None else mix_up(bench, pose_rad, folded_rad, FOLDED_RAD)
        if (sunk := under_table(bench, pose_rad)) and seen_moving and not self.robot:
            document["workspace"]["table_m"] = False
            self.notes.append("The arm rests below its base, so the bench has no table. If it has one, set table_m.")
        elif fault or sunk:
            raise SetupError(f"Nothing was saved: {fault or sunk}. Fold the arm into its rest pose. If it is, {remedy}")
        elif self.robot and (np.abs(pose_rad - bench.resting_rad)[bench.resting_rad != 0] > FOLDED_RAD).any():
            self.notes.append(
                "The arm is not folded, and every run will leave it in this pose. If it does not lie so by itself, "
                "fold it and calibrate again with --overwrite."
            )
        for joint in joints:
            limits = self.joints[joint.name].limits if self.joints[joint.name].kind == "hinge" else None
            ends = (joint.travel_rad, REST_SLACK_RAD), (limits or joint.travel_rad, MOST_FOLDED_PAST_RAD)
            for whose, ((low_rad, high_rad), slack_rad) in zip(("calibrated", "described"), ends, strict=True):
                if not low_rad - slack_rad < joint.rest_rad < high_rad + slack_rad:
                    raise SetupError(
                        f"Nothing was saved: {joint.name!r} lies at {math.degrees(joint.rest_rad):.0f}°, outside its "
                        f"{whose} range of {math.degrees(low_rad):.0f}° to {math.degrees(high_rad):.0f}°. Move it "
                        f"inside. If that is where it rests, {remedy}"
                    )

    def _set_efforts(self, document: tomlkit.TOMLDocument, tables: dict[str, Any], keep: bool) -> None:
        """`keep` leaves the limits that the file has."""
        unset = [name for name, table in tables.items() if not (keep and table.get("max_effort"))]
        for name in unset:
            tables[name]["max_effort"] = 1.0
        bench = parse_bench(document.unwrap(), self._file.path, twins=False)
        for joint, effort in zip(bench.joints, effort_limits(bench).tolist(), strict=True):
            if joint.name in unset:
                tables[joint.name]["max_effort"] = GRIPPER_EFFORT if self.is_gripper(joint.name) else effort
        for carried_kg, words in ((0.0, "the arm"), (payload_kg(bench), f"{1000 * payload_kg(bench):.0f} g")):
            if weak := [bench.joints[at] for at in np.flatnonzero(np.isinf(lifting_efforts(bench, carried_kg)))]:
                self.notes.append(f"At {weak[0].supply_v:g} V, {weak[0].name!r} cannot lift {words} at full stretch.")
                break


def _folded_like_a_robot(bench: Bench) -> Array | None:
    """A description does not say how its arm folds. One with a built-in robot's joints may fold as that does."""
    for robot in ROBOTS.values():
        if all(joint.name in robot.rest_rad for joint in bench.joints):
            return np.array([robot.rest_rad[joint.name] for joint in bench.joints])
    return None


def place_joint(table: Any, joint: FileJoint, travel_rad: tuple[float, float], rest_rad: float | None) -> None:
    """Enter a joint's range, which is the overlap of its travel and the description's limits, and its rest angle."""
    rest_rad = rest_rad and math.radians(round(math.degrees(rest_rad), 1))
    calibrated_rad = _radians(_inwards_deg(travel_rad))
    described_rad = _radians(_inwards_deg(joint.limits)) if joint.limits and joint.kind == "hinge" else calibrated_rad
    try:
        range_deg = [round(math.degrees(end), 1) for end in overlap(calibrated_rad, described_rad, rest_rad)]
    except SetupError as error:
        raise SetupError(f"Nothing was saved. {joint.name!r}: {error}") from None
    table["range_deg"], slack_deg = range_deg, math.degrees(REST_SLACK_RAD)
    if rest_rad is not None:
        rest_deg = min(max(math.degrees(rest_rad), range_deg[0] - slack_deg), range_deg[1] + slack_deg)
        table["rest_deg"] = round(rest_deg, 1) + 0.0


def _set_supply(document: tomlkit.TOMLDocument, tables: dict[str, Any], joints: Sequence[ArmJoint]) -> None:
    """Servos of mixed models may have a supply each. One that is outside its rating gets its model's own."""
    volts = {
        each.name: each.found.model.nominal_v if supply_note(each.found) else each.found.supply_v for each in joints
    }
    document["supply_v"] = usual_v = statistics.median_low(volts.values())
    for joint in joints:
        lowest_v, highest_v = joint.found.model.supply_range_v
        if math.isclose(volts[joint.name], usual_v, rel_tol=SAME_SUPPLY_SHARE) and lowest_v <= usual_v <= highest_v:
            tables[joint.name].pop("supply_v", None)
        else:
            tables[joint.name]["supply_v"] = volts[joint.name]


def _inwards_deg(ends_rad: tuple[float, float]) -> list[float]:
    low_deg, high_deg = (round(math.degrees(end), 2) for end in ends_rad)
    return [math.ceil(round(10 * low_deg, 1)) / 10, math.floor(round(10 * high_deg, 1)) / 10]


def _radians(ends_deg: list[float]) -> tuple[float, float]:
    return math.radians(ends_deg[0]), math.radians(ends_deg[1])


def _inline(keys: dict[str, int]) -> tomlkit.items.InlineTable:
    table = tomlkit.inline_table()
    table.update(keys)
    return table


def _seen_from(bench_file: Path, description: Path) -> str:
    try:
        return Path(os.path.relpath(description.resolve(), bench_file.parent.resolve())).as_posix()
    except ValueError:  # on another of Windows' drives
        return description.resolve().as_posix()

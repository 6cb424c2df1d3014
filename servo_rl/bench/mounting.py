"""Where each servo of a bench file sits in its mechanism, which the simple keys give or a description does."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from servo_rl.bench.schema import BenchTable, ServoTable
from servo_rl.bench.sensor import Sensor, declared_sensor
from servo_rl.errors import SetupError, suggest
from servo_rl.mechanism import Mechanism
from servo_rl.mechanism.chain import Link, declared_loads
from servo_rl.mechanism.description import Description, build, check_agreement, match_joints, read_description
from servo_rl.mechanism.loads import lumped_loads
from servo_rl.mechanism.robots import find_robot
from servo_rl.servos.parameters import Load

GRIPPER_EFFORT = 0.25  # above this, a gripper that LeRobot has set up reports an overload


class Mounting(NamedTuple):
    """A servo's own link, all that it carries, and its range."""

    link: Link
    load: Load
    range_rad: tuple[float, float] | None = None  # the description's
    rest_rad: float | None = None  # a built-in robot's
    grips: bool = False  # it is a built-in robot's gripper


def mount(
    table: BenchTable, folder: Path, built_in: Description | None = None
) -> tuple[Mechanism | None, list[Mounting], list[Sensor]]:
    """The description's mechanism, if there is one, each servo's place, and the sensors."""
    links: list[Link] = []
    for servo in table.servo:
        links.append(_link(servo, after_vertical=bool(links) and links[-1].vertical))
    if built_in:
        return _described(table, built_in, links)
    if table.robot and table.urdf:
        raise SetupError("robot and urdf both describe the rig. Remove one.")
    if table.robot and table.up:
        raise SetupError("up is for a description in a file, and a built-in robot stands upright. Remove up.")
    if not (table.robot or table.urdf):
        given = {"tip": table.tip, "up": table.up, "joint": any(servo.joint for servo in table.servo)}
        given["[[sensor]]"] = bool(table.sensor)
        if key := next((key for key, value in given.items() if value), None):
            raise SetupError(f"{key} refers to a description. Name its file with urdf, or remove {key}.")
        return None, list(map(Mounting, links, declared_loads(links))), []
    description = description_of(table, folder)
    try:
        return _described(table, description, links)
    except SetupError as error:
        key = "robot" if table.robot else "urdf"
        raise SetupError(f"{key} = {table.robot or table.urdf!r}: {error}") from None


def description_of(table: BenchTable, folder: Path) -> Description:
    return find_robot(table.robot).description if table.robot else read_description(folder / str(table.urdf), table.up)


def _link(servo: ServoTable, after_vertical: bool) -> Link:
    load = servo.load
    link = Link(
        load.mass_kg,
        load.length_m,
        load.arm_mass_kg,
        servo.link_m or load.length_m,
        load.vertical,
        math.radians(load.hangs_at_deg),
    )
    if link.has_mass and load.length_m == 0:
        raise SetupError("servo.load has a mass but no length_m. Add its distance from the shaft, in metres.")
    says_nothing = not link.has_mass and "vertical" not in load.model_fields_set
    return link._replace(vertical=after_vertical) if says_nothing else link


def _measured_joints(table: BenchTable, description: Description) -> list[int]:
    movable = {each.name: at for at, each in enumerate(description.joints) if each.kind in ("hinge", "slide")}
    names = [sensor.joint for sensor in table.sensor]
    for name in names:
        if name not in movable:
            raise SetupError(f"it has no hinge or slide {name!r} for a sensor. {suggest(name, list(movable)[:20])}")
        if names.count(name) > 1:
            raise SetupError(f"two sensors measure joint {name!r}. Keep one.")
    return [movable[name] for name in names]


def _sensors(table: BenchTable, description: Description, mechanism: Mechanism, passive: list[int]) -> list[Sensor]:
    sensors = []
    for index, (each, at) in enumerate(zip(table.sensor, passive, strict=True)):
        try:
            sensors.append(declared_sensor(each, mechanism, mechanism.driven + index, description.joints[at]))
        except SetupError as error:
            raise SetupError(f"sensor[{index + 1}]: {error}") from None
    return sensors


def _described(
    table: BenchTable, description: Description, links: list[Link]
) -> tuple[Mechanism, list[Mounting], list[Sensor]]:
    servos, robot = table.servo, find_robot(table.robot) if table.robot else None
    tip = table.tip or (robot and robot.tip) or None
    passive = _measured_joints(table, description)
    marked = [each._replace(follows=each.follows or at in passive) for at, each in enumerate(description.joints)]
    names, stated = [each.joint or each.name for each in servos], [bool(each.joint) for each in servos]
    driven = match_joints(description._replace(joints=marked), names, stated)
    if both := [description.joints[at].name for at in driven if at in passive]:
        raise SetupError(f"joint {both[0]!r} has both a servo and a sensor. A sensor is for a joint with no servo.")
    spans_rad = [math.radians(abs(np.ptp(each.range_deg))) if each.range_deg else 0.0 for each in servos]
    mechanism = build(description, driven, spans_rad, passive, tip)
    sensors = _sensors(table, description, mechanism, passive)
    # An unstated `vertical` claims nothing about a described joint.
    check_agreement(
        mechanism, [link._replace(vertical=each.load.vertical) for link, each in zip(links, servos, strict=True)]
    )
    length_m = np.linalg.norm(mechanism.tip_offset_m)
    link_m = links[mechanism.tip_link].link_m if mechanism.tip_link < len(links) else 0.0
    if link_m and length_m and not tip:
        mechanism = replace(mechanism, tip_offset_m=mechanism.tip_offset_m * (link_m / length_m))
    joints = [description.joints[index] for index in driven]
    ranges_rad = [joint.limits or (-math.inf, math.inf) for joint in joints]
    rests_rad = [robot.rest_rad[joint.name] if robot else None for joint in joints]
    grips = [robot is not None and joint.name in robot.grippers for joint in joints]
    return mechanism, list(map(Mounting, links, lumped_loads(mechanism), ranges_rad, rests_rad, grips)), sensors

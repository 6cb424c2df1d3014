"""A log: one joint's commands and angles over a stretch of time. Runs write them, and `fit` reads them."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.files import write_json
from servo_rl.servos.control import MODES, Control, Mode
from servo_rl.servos.models import Gains
from servo_rl.servos.parameters import Load, stored_load

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Log:
    """In each row the angle was sampled first, and the command was sent straight after."""

    model: str
    control: Control
    gains: Gains
    supply_v: float
    profile_speed_rad_s: float  # 0 is unlimited
    load: Load | None  # None where the log does not say
    time_s: Array
    angle_rad: Array
    setpoint: Array
    effort_cap: Array
    torque_on: Mask
    joint_name: str = ""
    start_speed_rad_s: float = 0.0
    emulated: bool = False  # recorded on the mock or in a simulator
    recording: str = ""  # the same in the logs of a rig's joints that were recorded together
    # The rest comes of reading a log, and is not saved.
    states_profile: bool = True  # if not, it is taken to have none
    profile_acceleration_rad_s2: float = 0.0  # 0 is unlimited
    start_goal_rad: float | None = None  # where the profile starts, if not at the first command
    zero_rad: float = 0.0  # what has been taken from its angles
    measured: Mask | None = None  # false where a read failed, and the angle is interpolated
    failed_reads: int = 0
    skipped_lines: int = 0  # of its file, which held no row

    @property
    def mode(self) -> Mode:
        return MODES[self.control]

    def rows(self, first: int, last: int) -> "Log":
        columns: dict[str, Any] = {
            name: value[first : last + 1] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **columns)


Recording = dict[str, Log]  # by joint name: logs with the same times


def recordings(logs: Iterable[Log]) -> list[Recording]:
    """The logs that were recorded together, in the order of their first."""
    every: list[Recording] = []
    latest: dict[str, Recording] = {}
    for log in logs:
        together = latest.get(log.recording) if log.recording else None
        if together is None or log.joint_name in together:
            every.append(together := {})
            latest[log.recording] = together
        together[log.joint_name] = log
    return every


def logs_from(
    readings: Sequence[Reading], bench: Bench, control: Control, profile_speed_rad_s: Array, emulated: bool = False
) -> list[Log]:
    """One log per joint from an unbroken series of one rig's readings: a reset's, and then at least one step's."""
    commands = [reading.command for reading in [*readings[1:], readings[-1]] if reading.command]
    time_s = np.array([reading.time_s for reading in readings]) - readings[0].time_s
    angle_rad = np.array([reading.angle_rad[0] for reading in readings])
    setpoint = np.array([command.setpoint[0] for command in commands])
    effort_cap = np.array([command.effort_cap[0] for command in commands])
    shares = [command.integral_share[0] for command in commands if command.integral_share is not None]
    integral_share = np.median(shares, axis=0) if shares else np.ones(len(bench.joints))
    recording = f"{zlib.crc32(np.concatenate([time_s[:, None], angle_rad, setpoint], axis=1).tobytes()):08x}"
    return [
        Log(
            model=joint.model.name,
            control=control,
            gains=joint.gains._replace(i=round(joint.gains.i * integral_share[index])),
            supply_v=joint.supply_v,
            profile_speed_rad_s=float(profile_speed_rad_s[index]),
            load=None,
            time_s=time_s,
            angle_rad=angle_rad[:, index],
            setpoint=setpoint[:, index],
            effort_cap=effort_cap[:, index],
            torque_on=np.ones(len(time_s), bool),
            joint_name=joint.name,
            start_speed_rad_s=float(readings[0].speed_rad_s[0, index]),
            emulated=emulated,
            recording=recording,
        )
        for index, joint in enumerate(bench.joints)
    ]


def save_log(log: Log, path: Path, **sections: Any) -> None:
    saved = takewhile(lambda field: field[0] != "states_profile", vars(log).items())
    document = {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in saved}
    document |= {"gains": log.gains._asdict(), "load": log.load and log.load._asdict()}
    write_json(path, document | sections, FORMAT_VERSION, indent=None)


def parse_log(document: dict[str, Any]) -> Log:
    """The log that `save_log` wrote as `document`."""
    try:
        if document["control"] not in tuple(MODES):
            raise ValueError(f"unknown control {document['control']!r}")
        load = document["load"]
        return Log(
            model=str(document["model"]),
            control=document["control"],
            gains=Gains(**{name: int(gain) for name, gain in document["gains"].items()}),
            supply_v=float(document["supply_v"]),
            profile_speed_rad_s=float(document["profile_speed_rad_s"]),
            load=stored_load(load) if load else None,
            time_s=np.array(document["time_s"], float),
            angle_rad=np.array(document["angle_rad"], float),
            setpoint=np.array(document["setpoint"], float),
            effort_cap=np.array(document["effort_cap"], float),
            torque_on=np.array(document["torque_on"], bool),
            joint_name=str(document["joint_name"]),
            start_speed_rad_s=float(document["start_speed_rad_s"]),
            emulated=bool(document["emulated"]),
            recording=str(document.get("recording", "")),
        )
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise SetupError(f"the log is damaged ({error!r}). Leave it out.") from None

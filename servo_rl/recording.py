"""A log: one joint's commands and angles over a stretch of time. Runs write them, and `fit` reads them."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
REPEATING_SHARE = 0.9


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
    push_nm: Array | None = None  # on the shaft, from passive joints
    yielding_kg_m2: float = 0.0  # the part of its load's inertia that those joints do not pass on
    # On a bench with sensors: the rig's other joints, which are saved as its `sensors` and `other_servos`.
    other_names: tuple[str, ...] = ()
    others: Array | None = None  # [rows, other_names], and NaN where a sensor had no new reading
    sensor_rates_hz: dict[str, float] = field(default_factory=dict)  # 0 where that is not known

    @property
    def mode(self) -> Mode:
        return MODES[self.control]

    def readings(self, name: str) -> tuple[Array, Array]:
        """The times and positions of another joint. A sensor that is slower than the rows may have repeated itself."""
        assert self.others is not None
        column = self.others[:, self.other_names.index(name)]
        time_s, position = self.time_s[~np.isnan(column)], column[~np.isnan(column)]
        if len(time_s) > 1 and self.sensor_rates_hz.get(name, np.inf) * np.ptp(time_s) < REPEATING_SHARE * len(time_s):
            changed = np.diff(position, prepend=np.inf) != 0
            return time_s[changed], position[changed]
        return time_s, position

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
    logs = [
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
    sensed = [reading.passive for reading in readings if reading.passive]
    if not (sensed and any(sensor.needed for sensor in bench.sensors)):
        return logs
    positions = np.array([np.where(each.age_s[0] == 0, each.position[0], np.nan) for each in sensed])
    rates_hz = readings[-1].sensor_rates_hz or [sensor.known.rate_hz for sensor in bench.sensors]
    columns = zip(bench.sensors, positions.T, rates_hz, strict=True)
    return with_sensors(logs, {sensor.name: (column, rate_hz) for sensor, column, rate_hz in columns if sensor.needed})


def with_sensors(logs: Sequence[Log], sensors: Mapping[str, tuple[Array, float]]) -> list[Log]:
    """The logs of one recording, each with these positions and rates, and with the other servos' angles."""
    return [
        _with_others(log, {each.joint_name: each.angle_rad for each in logs if each is not log}, sensors)
        for log in logs
    ]


def _with_others(log: Log, servos: Mapping[str, Array], sensors: Mapping[str, tuple[Array, float]]) -> Log:
    if not sensors:
        return log
    columns = {**servos, **{name: position for name, (position, _) in sensors.items()}}
    rates_hz = {name: rate_hz for name, (_, rate_hz) in sensors.items()}
    others = np.column_stack(list(columns.values()))
    return replace(log, other_names=tuple(columns), others=others, sensor_rates_hz=rates_hz)


def save_log(log: Log, path: Path, **sections: Any) -> None:
    saved = takewhile(lambda entry: entry[0] != "states_profile", vars(log).items())
    document = {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in saved}
    document |= {"gains": log.gains._asdict(), "load": log.load and log.load._asdict()}
    if log.others is not None:
        columns = dict(zip(log.other_names, np.where(np.isnan(log.others), None, log.others).T.tolist(), strict=True))  # type: ignore[call-overload]
        rates_hz = log.sensor_rates_hz.items()
        document["sensors"] = {name: {"rate_hz": rate_hz, "position": columns.pop(name)} for name, rate_hz in rates_hz}
        document["other_servos"] = columns
    write_json(path, document | sections, FORMAT_VERSION, indent=None)


def parse_log(document: dict[str, Any]) -> Log:
    """The log that `save_log` wrote as `document`."""
    try:
        if document["control"] not in tuple(MODES):
            raise ValueError(f"unknown control {document['control']!r}")
        load = document["load"]
        log = Log(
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
        servos = {name: np.array(each, float) for name, each in document.get("other_servos", {}).items()}
        sensors = document.get("sensors", {}).items()
        return _with_others(
            log, servos, {name: (np.array(each["position"], float), float(each["rate_hz"])) for name, each in sensors}
        )
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise SetupError(f"the log is damaged ({error!r}). Leave it out.") from None

"""A bench as plain data, for a file that must say what it was made for without pointing at other files."""

import math
from dataclasses import asdict, replace
from typing import Any

from servo_rl.bench import Bench, Budget, Joint, Limits
from servo_rl.bench.sensor import Sensor
from servo_rl.bench.twin import (
    Member,
    Twin,
    checked_terms,
    sensor_twin_to_plain,
    stored_correction,
    stored_member,
    stored_passive,
    stored_sensor_twin,
)
from servo_rl.mechanism import MOST_JOINTS
from servo_rl.mechanism.chain import Link, links_like
from servo_rl.mechanism.plain import from_plain, to_plain
from servo_rl.servos.models import Gains, find_model
from servo_rl.servos.parameters import stored_load

LONGEST_NAME = 100


def to_snapshot(bench: Bench) -> dict[str, Any]:
    """Leaves out the ports, and keeps only the best member of a twin."""
    return {
        "rate_hz": bench.rate_hz,
        "baud": bench.baud,
        "limits": asdict(bench.limits),
        "budget": asdict(bench.budget),
        "joints": [_joint_snapshot(joint, bench.limits) for joint in bench.joints],
        "robot": bench.robot,
        "table_m": bench.table_m,
        "touched": bench.touched,
        "description": bench.description and to_plain(bench.description),
        "sensors": [_sensor_snapshot(sensor) for sensor in bench.sensors],
    }


def from_snapshot(snapshot: dict[str, Any]) -> Bench:
    """Raises KeyError, TypeError or ValueError on damaged data."""
    limits, entries, robot = _limits(snapshot["limits"]), snapshot["joints"], snapshot.get("robot")
    description = from_plain(plain) if (plain := snapshot.get("description")) else None
    if not 0 < len(entries) <= MOST_JOINTS or (description and description.driven != len(entries)):
        raise ValueError("it has a wrong number of servos")
    sensors = tuple(map(_sensor, snapshot.get("sensors", [])))
    if len(sensors) != (description.joints - description.driven if description else 0):
        raise ValueError("it has a wrong number of sensors")
    if robot is not None and not _is_name(robot):
        raise ValueError("its robot's name is not short text")
    return Bench(
        joints=tuple(_joint(entry, link, limits) for entry, link in zip(entries, _links(entries), strict=True)),
        port=None,
        baud=int(snapshot["baud"]),
        rate_hz=_number(snapshot, "rate_hz", 1, 1000),
        budget=Budget(**{key: _number(snapshot["budget"], key, 0, math.inf) for key in snapshot["budget"]}),
        description=description,
        robot=robot,
        table_m=None if snapshot.get("table_m") is None else _number(snapshot, "table_m", -100, 100),
        touched=snapshot.get("touched") is True,
        sensors=sensors,
    )


def _sensor_snapshot(sensor: Sensor) -> dict[str, Any]:
    return {key: getattr(sensor, key) for key in ("name", "slides", "zero", "scale")} | {
        "range_rad": None if math.isinf(sensor.high_rad) else [sensor.low_rad, sensor.high_rad],
        "declared": sensor.declared._asdict(),
        "twin": sensor.twin and sensor_twin_to_plain(replace(sensor.twin, members=(sensor.known,))),
    }


def _sensor(entry: dict[str, Any]) -> Sensor:
    low_rad, high_rad = map(float, entry["range_rad"] or (-math.inf, math.inf))
    if not (_is_name(entry["name"]) and low_rad < high_rad and entry["scale"]):
        raise ValueError("a sensor's name, range or scale makes no sense")
    zero, scale = (_number(entry, key, -1e13, 1e13) for key in ("zero", "scale"))
    declared, twin = stored_passive(entry["declared"]), stored_sensor_twin(entry["twin"]) if entry["twin"] else None
    return Sensor(entry["name"], entry["slides"] is True, low_rad, high_rad, zero, scale, declared, twin)


def _limits(table: dict[str, Any]) -> Limits:
    return Limits(
        _number(table, "max_speed_rad_s", 0.01, 100),
        _number(table, "max_effort", 0.001, 1),
        _number(table, "max_temp_c", 0, 200),
    )


def _is_name(value: object) -> bool:
    return isinstance(value, str) and len(value) <= LONGEST_NAME


def _joint_snapshot(joint: Joint, bench_limits: Limits) -> dict[str, Any]:
    plain = {key: getattr(joint, key) for key in ("name", "id", "zero", "direction", "supply_v", "supported")}
    twin = joint.twin and {
        **Member(joint.actuator, joint.load).to_plain(),
        "mae_deg": joint.twin.mae_deg,
        "emulated": joint.twin.emulated,
        "correction": joint.twin.correction and joint.twin.correction._asdict(),
    }
    return plain | {
        "model": joint.model.name,
        "range_rad": None if joint.continuous else [joint.low_rad, joint.high_rad],
        "gains": joint.gains._asdict(),
        "link": joint.link._asdict(),
        "declared_load": joint.declared_load._asdict(),
        "twin": twin,
        "limits": None if joint.limits == bench_limits else asdict(joint.limits),
        "rest_rad": joint.rest_rad,
        "on_table": joint.on_table,
        "held": joint.held,
    }


def _links(entries: list[dict[str, Any]]) -> list[Link]:
    if "link" in entries[0]:
        return [Link(**{key: _number(each["link"], key, -4, 100) for key in each["link"]}) for each in entries]
    # Version 0.1.0 kept only each link's length, and the lumped loads.
    loads = [checked_terms(each["declared_load"]) for each in entries]
    lengths_m = [_number(each, "link_m", 0, 100) for each in entries]
    return links_like(list(map(stored_load, loads)), lengths_m, loads[-1]["coupling_kg_m2"])


def _joint(entry: dict[str, Any], link: Link, bench_limits: Limits) -> Joint:
    plain = {key: value for key, value in entry.items() if key not in ("link", "link_m")}
    if not all(_is_name(entry[key]) for key in ("name", "model")):
        raise ValueError("a servo's name or model is not short text")
    if entry["direction"] not in (1, -1):
        raise ValueError("a servo's direction is neither 1 nor -1")
    for key, low, high in (("id", 0, 253), ("zero", 0, 2**31), ("supply_v", 1, 100)):
        _number(entry, key, low, high)
    model, fitted = find_model(plain.pop("model")), plain.pop("twin")
    low_rad, high_rad = plain.pop("range_rad") or (-math.inf, math.inf)
    if entry["range_rad"] and not -100 < low_rad < high_rad - 0.01 < 100:
        raise ValueError("a servo's range is empty or absurdly wide")
    twin = None
    if fitted:
        member = stored_member(fitted, model.name)
        mae_deg, emulated = float(fitted["mae_deg"]), bool(fitted["emulated"])
        twin = Twin(model.name, (member,), mae_deg, emulated, correction=stored_correction(fitted))
    if entry.get("rest_rad") is not None:
        _number(entry, "rest_rad", -100, 100)
    plain |= {key: entry.get(key) is True for key in ("on_table", "held")}
    plain["limits"] = _limits(own) if (own := entry.get("limits")) else bench_limits
    plain["gains"] = Gains(**{key: _number(entry["gains"], key, 0, 2**16) for key in entry["gains"]})
    plain["declared_load"] = stored_load(checked_terms(entry["declared_load"]))
    return Joint(model=model, link=link, low_rad=float(low_rad), high_rad=float(high_rad), twin=twin, **plain)


def _number(table: dict[str, Any], key: str, low: float, high: float) -> Any:
    """The bounds are wider than a bench file's, and catch only damage."""
    if not (isinstance(table[key], int | float) and low <= table[key] <= high):
        raise ValueError(f"{key} is not a number from {low:g} to {high:g}")
    return table[key]

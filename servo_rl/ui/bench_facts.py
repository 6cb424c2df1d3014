"""A bench in the keys and units of its file, for people to read."""

import math
from dataclasses import asdict
from typing import Any

from servo_rl.bench import Bench, Joint
from servo_rl.bench.sensor import Sensor


def rig_facts(bench: Bench) -> dict[str, Any]:
    facts = {"robot": bench.robot, "rate_hz": bench.rate_hz, "baud": bench.baud, "table_m": bench.table_m}
    return facts | {"budget": asdict(bench.budget)}


def servo_facts(bench: Bench) -> dict[str, dict[str, Any]]:
    """By name."""
    return {joint.name: _facts_of(joint) for joint in bench.joints}


def sensor_facts(bench: Bench) -> dict[str, dict[str, Any]]:
    """By the name of each passive joint."""
    return {sensor.name: _sensor_facts(sensor) for sensor in bench.sensors}


def passive_words(sensor: Sensor) -> list[str]:
    facts = _sensor_facts(sensor)
    return [
        f"Inertia about {facts['inertia']}, friction {facts['friction']}.".replace("²", "2"),
        f"Its sensor: {facts['rate']}, {facts['delay']} late, {facts['noise']} of noise.",
    ]


def _sensor_facts(sensor: Sensor) -> dict[str, Any]:
    known, twin = sensor.known, sensor.twin
    inertia, force, speed = ("kg", "N", "m/s") if sensor.slides else ("kg m²", "N m", "rad/s")
    return {
        "zero": sensor.zero,
        "scale": sensor.scale,
        "inertia": f"{known.inertia_kg_m2:.3g} {inertia}",
        "friction": f"{known.coulomb_nm:.2g} {force} and {known.viscous_nm_s:.2g} {force} for each {speed}",
        "rate": f"{known.rate_hz:.0f} Hz",
        "delay": f"{1000 * known.delay_s:.0f} ms",
        "noise": sensor.words(known.noise_rad),
        "twin": twin and f"{sensor.words(twin.mae_rad)} off{', emulated' if twin.emulated else ''}",
    }


def _facts_of(joint: Joint) -> dict[str, Any]:
    twin, load = joint.twin, joint.load
    return {
        "model": joint.model.name,
        "id": joint.id,
        "zero": joint.zero,
        "direction": joint.direction,
        "range": "continuous" if joint.continuous else f"{_degrees(joint.low_rad)} to {_degrees(joint.high_rad)}",
        "rest": None if joint.rest_rad is None else _degrees(joint.rest_rad),
        "held": joint.held or None,
        "max speed": f"{_degrees(joint.limits.max_speed_rad_s)}/s",
        "max effort": f"{joint.limits.max_effort:.0%}",
        "max temperature": f"{joint.limits.max_temp_c:g} °C",
        "supply": f"{joint.supply_v:g} V",
        "gains": "P {:g}, I {:g}, D {:g}".format(*joint.gains),
        "load": f"{load.gravity_nm:.3g} N m, {load.inertia_kg_m2:.3g} kg m²",
        "twin": twin and f"{twin.mae_deg:.2f}° off{', emulated' if twin.emulated else ''}",
    }


def _degrees(angle_rad: float) -> str:
    return f"{round(math.degrees(angle_rad), 1) + 0:g}°"

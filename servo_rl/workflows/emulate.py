"""The servos that `servo-rl emulate` serves."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from servo_rl.bench import Bench
from servo_rl.bench.builtin import BENCHES
from servo_rl.bench.file import load_bench, parse_bench
from servo_rl.bench.lerobot import read_lerobot, write_lerobot
from servo_rl.bench.sensor import Sensor
from servo_rl.emulator import EmulatedBus, Imperfections
from servo_rl.emulator.lerobot import lerobot_calibration
from servo_rl.errors import SetupError
from servo_rl.mechanism.passive import Passive
from servo_rl.servos.parameters import Actuator, Load
from servo_rl.sim.randomise import FRICTION_TERMS, LOAD_TERMS, MOTOR_TERMS

MOST_SERVOS = 32
PASSIVE_FRICTION = ("viscous_nm_s", "coulomb_nm")

Terms = TypeVar("Terms", Actuator, Load, Passive)


class Scales(NamedTuple):
    """How far the truth is from what a client would assume."""

    motor: float
    friction: float
    load: float

    def true_actuator(self, actuator: Actuator) -> Actuator:
        return _scaled(_scaled(actuator, MOTOR_TERMS, self.motor), FRICTION_TERMS, self.friction)

    def true_load(self, load: Load) -> Load:
        return _scaled(load, LOAD_TERMS, self.load)


class SensorTruth(NamedTuple):
    """How passive joints and their sensors differ from the bench. None leaves a term as the bench has it."""

    scale: float = 1.0  # of a passive link's mass and size
    delay_s: float | None = None
    rate_hz: float | None = None
    noise: float | None = None  # in degrees, or in metres on a slide

    def true_passive(self, sensor: Sensor, friction_scale: float) -> Passive:
        noise_rad = None if self.noise is None else self.noise * sensor.rad_per_unit
        given = {"delay_s": self.delay_s, "rate_hz": self.rate_hz, "noise_rad": noise_rad}
        passive = sensor.known._replace(**{name: value for name, value in given.items() if value is not None})
        passive = _scaled(_scaled(passive, ("mass_kg", "length_m"), self.scale), PASSIVE_FRICTION, friction_scale)
        return _scaled(passive, ["inertia_kg_m2"], self.scale ** (1 if sensor.slides else 3))


def _scaled(terms: Terms, names: Iterable[str], factor: float) -> Terms:
    return terms._replace(**{name: getattr(terms, name) * factor for name in names})


def fresh_bus(
    model_name: str | None,
    ids: Sequence[int],
    baud: int | None,
    mass_kg: float | None,
    length_m: float | None,
    scales: Scales,
    latency_s: float,
    seed: int,
    imperfections: Imperfections,
) -> EmulatedBus:
    """Factory-fresh servos, each with the built-in lever's model and load unless others are given."""
    if len(ids) > MOST_SERVOS:
        raise SetupError(f"{len(ids)} servos are too many to emulate in real time. Use {MOST_SERVOS} at most.")
    (lever,) = BENCHES["lever"]["servo"]
    given = {key: value for key, value in (("mass_kg", mass_kg), ("length_m", length_m)) if value is not None}
    servo = lever | {"model": model_name or lever["model"], "load": lever["load"] | given}
    (joint,) = parse_bench({"servo": [servo]}).joints
    actuator, load = scales.true_actuator(joint.actuator), scales.true_load(joint.load)
    return EmulatedBus.factory_fresh(joint.model, ids, baud, actuator, load, latency_s, seed, imperfections)


def bench_bus(
    path: Path,
    baud: int | None,
    scales: Scales,
    latency_s: float,
    seed: int,
    imperfections: Imperfections,
    payload_kg: float,
    lerobot_file: Path | None,
    sensors: SensorTruth,
) -> EmulatedBus:
    bench = load_bench(path).without_emulated_twins()
    if sensors != SensorTruth() and not bench.sensors:
        raise SetupError(f"{path} has no [[sensor]]. Leave out --passive-scale and the --sensor flags.")
    if lerobot_file:
        _write_calibration(bench, lerobot_file)
    actuators = [scales.true_actuator(joint.actuator) for joint in bench.joints]
    loads = [scales.true_load(joint.load) for joint in bench.joints]
    bench = replace(bench, baud=baud or bench.baud)
    passives = [sensors.true_passive(sensor, scales.friction) for sensor in bench.sensors]
    return EmulatedBus.from_bench(
        bench, actuators, loads, latency_s, seed, imperfections, payload_kg=payload_kg, passives=passives
    )


def _write_calibration(bench: Bench, path: Path) -> None:
    if not (joints := lerobot_calibration(bench)):
        raise SetupError('--lerobot needs a bench with robot = "so101" and its STS3215 servos.')
    if path.exists() and read_lerobot(path) != joints:
        raise SetupError(f"{path} holds another calibration, and was left as it is. Name a new file.")
    write_lerobot(path, joints)


def truth_words(bus: EmulatedBus) -> str:
    """What each shaft really went through."""
    stats, table = bus.stats, bus.table
    lines = [
        f"id {servo.id}: torque is {'ON' if servo.torque_on else 'off'}. In {stats.torque_s[at]:.1f} s under torque "
        f"the shaft travelled {math.degrees(stats.travel_rad[at]):.0f} deg, and reached "
        f"{math.degrees(stats.peak_angle_rad[at]):.1f} deg, {math.degrees(stats.peak_speed_rad_s[at]):.0f} deg/s and "
        f"{stats.peak_duty[at]:.0%} effort. EEPROM writes: {servo.eeprom_writes}."
        for at, servo in enumerate(bus.servos)
    ]
    if math.isfinite(table.lowest_m):
        lines.append(f"The arm touched the table for {table.touching_s:.1f} s, at up to {table.fastest_m_s:.2f} m/s.")
    return "\n".join(lines)

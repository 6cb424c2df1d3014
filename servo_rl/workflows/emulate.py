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
from servo_rl.emulator import EmulatedBus, Imperfections
from servo_rl.emulator.lerobot import lerobot_calibration
from servo_rl.errors import SetupError
from servo_rl.servos.parameters import Actuator, Load
from servo_rl.sim.randomise import FRICTION_TERMS, LOAD_TERMS, MOTOR_TERMS

MOST_SERVOS = 32

Terms = TypeVar("Terms", Actuator, Load)


class Scales(NamedTuple):
    """How far the truth is from what a client would assume."""

    motor: float
    friction: float
    load: float

    def true_actuator(self, actuator: Actuator) -> Actuator:
        return _scaled(_scaled(actuator, MOTOR_TERMS, self.motor), FRICTION_TERMS, self.friction)

    def true_load(self, load: Load) -> Load:
        return _scaled(load, LOAD_TERMS, self.load)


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
) -> EmulatedBus:
    bench = load_bench(path).without_emulated_twins()
    if lerobot_file:
        _write_calibration(bench, lerobot_file)
    actuators = [scales.true_actuator(joint.actuator) for joint in bench.joints]
    loads = [scales.true_load(joint.load) for joint in bench.joints]
    bench = replace(bench, baud=baud or bench.baud)
    return EmulatedBus.from_bench(bench, actuators, loads, latency_s, seed, imperfections, payload_kg=payload_kg)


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

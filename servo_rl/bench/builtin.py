"""The benches that simulation and the mock use when the user names none."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from servo_rl.bench import Bench
from servo_rl.bench.file import load_bench, parse_bench
from servo_rl.bench.sensor import SensorFunctions
from servo_rl.errors import SetupError
from servo_rl.mechanism.rotary_pendulum import ROTARY_PENDULUM


def _servo(name: str, servo_id: int, model: str, mass_kg: float, length_m: float, vertical: bool) -> dict[str, Any]:
    load = {"mass_kg": mass_kg, "length_m": length_m, "vertical": vertical}
    return {"name": name, "id": servo_id, "model": model, "load": load}


BENCHES: dict[str, dict[str, Any]] = {
    "lever": {"servo": [_servo("elbow", 1, "XL330-M288", 0.08, 0.10, True) | {"range_deg": [-60, 60]}]},
    # 42% of the datasheet's 0.215 N·m is 74% of what holds this pendulum level.
    "pendulum": {
        "servo": [_servo("pivot", 1, "XL330-M077", 0.05, 0.25, True) | {"continuous": True}],
        "limits": {"max_speed_deg_s": 1200, "max_effort": 0.42},
    },
    "arm": {
        "servo": [
            _servo("shoulder", 1, "XL330-M288", 0.025, 0.10, True) | {"range_deg": [-60, 60]},
            _servo("elbow", 2, "XL330-M288", 0.03, 0.10, True) | {"range_deg": [-90, 90]},
        ]
    },
    "furuta": {
        "rate_hz": 50,
        "servo": [{"name": "arm", "model": "XL330-M077", "range_deg": [-160, 160]}],
        "sensor": [{"joint": "pendulum", "scale": 360 / 4096}],
        "limits": {"max_speed_deg_s": 900, "max_effort": 0.6},
    },
}
DESCRIPTIONS = {"furuta": ROTARY_PENDULUM}


def builtin_bench(name: str | Path = "lever") -> Bench:
    """A user's task may name a bench file of its own."""
    if isinstance(name, Path):
        return load_bench(name)
    return parse_bench({"baud": 1_000_000, **BENCHES[name]}, built_in=DESCRIPTIONS.get(name))


def choose_bench(
    given: Bench | Path | str | None, builtin: str | Path, backend: str, port: str | None = None,
    sensors: SensorFunctions = None,
) -> Bench:  # fmt: skip
    """The user's bench, or a built-in one where nothing real can move."""
    if given is None and backend == "servo":
        raise SetupError("A real servo needs a bench file (--bench). `servo-rl calibrate` writes one.")
    if given is None:
        return builtin_bench(builtin).with_functions(sensors)
    bench = given if isinstance(given, Bench) else load_bench(given)
    bench = replace(bench, port=port or bench.port).with_functions(sensors)
    return bench.without_emulated_twins() if backend == "servo" else bench

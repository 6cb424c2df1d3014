"""From a bench file to a checked `Bench`."""

import math
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from servo_rl.bench import REST_SLACK_RAD, Bench, Budget, Joint, Limits
from servo_rl.bench.mounting import GRIPPER_EFFORT, Mounting, mount
from servo_rl.bench.schema import FORMAT_VERSION, BenchTable, LimitsTable, ServoTable, Table
from servo_rl.bench.sensor import Sensor
from servo_rl.bench.twin import RigTwin, Twin, load_any_twin, load_twin
from servo_rl.errors import SetupError, shortened, suggest
from servo_rl.files import read_toml
from servo_rl.mechanism import MOST_JOINTS
from servo_rl.mechanism.description import Description
from servo_rl.servos.models import GAIN_REGISTERS, Gains, ServoModel, find_model

MIN_SPAN_DEG = 10.0
FOLDED_PAST_RAD = math.radians(2)


def load_bench(path: Path | str, *, twins: bool = True) -> Bench:
    """`twins=False` leaves its twins unread, for a caller about to replace them."""
    path = Path(path)
    return parse_bench(read_toml(path, "bench file", FORMAT_VERSION), path, twins=twins)


def parse_bench(
    document: dict[str, Any], path: Path | None = None, *, twins: bool = True, built_in: Description | None = None
) -> Bench:
    """A bench from the keys of a bench file. Twins and the URDF, unless that is `built_in`, are beside `path`."""
    source = path or "bench"
    try:
        return _bench(BenchTable.model_validate(document), path, twins, built_in)
    except ValidationError as error:
        raise SetupError("\n".join(f"{source}: {_explain(problem)}" for problem in error.errors()[:10])) from None
    except SetupError as error:
        raise SetupError(f"{source}: {error}") from None


def _explain(problem: ErrorDetails) -> str:
    place = tuple(shortened(part) if isinstance(part, str) else part for part in problem["loc"])
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    if place == ("servo",):
        return f"servo: a bench needs 1 to {MOST_JOINTS} [[servo]] tables, written with double brackets."
    if place == ("sensor",):
        return f"sensor: a bench takes up to {MOST_JOINTS} [[sensor]] tables, written with double brackets."
    if place[::2] == ("sensor", "joint") and problem["type"] == "missing":
        return f"{key} is missing. Add the name of the description's joint that it measures."
    if place[::2] == ("sensor", "column") and problem["input"] == 0:
        return f"{key} = 0: the first number of a line is column 1."
    if problem["type"] == "missing":
        return f"{key} is missing. Add it; `servo-rl scan` shows what is connected."
    if problem["type"] != "extra_forbidden":
        return f"{key} = {shortened(repr(problem['input']))}: {problem['msg'].replace('Input should', 'it should')}."
    keys_by_table = _keys_by_table(BenchTable, "")
    name, table = str(place[-1]), ".".join(part for part in place[:-1] if isinstance(part, str))
    homes = [other for other, keys in reversed(keys_by_table.items()) if other and name in keys]
    if home := next((other for other in homes if other != "sensor"), None) if table != "sensor" else None:
        return f"unknown key {key}. Move {name} under [{home}]."
    if name in keys_by_table[""] and table != "sensor":
        return f"unknown key {key}. Move {name} to the top of the file, above every table."
    return f"unknown key {key}. {suggest(name, keys_by_table[table])}"


def _keys_by_table(table: type[Table], name: str) -> dict[str, list[str]]:
    keys = {name: list(table.model_fields)}
    for key, info in table.model_fields.items():
        for kind in (info.annotation, *get_args(info.annotation)):
            if isinstance(kind, type) and issubclass(kind, Table):
                keys |= _keys_by_table(kind, f"{name}.{key}".lstrip("."))
    return keys


def _bench(table: BenchTable, path: Path | None, twins: bool, built_in: Description | None) -> Bench:
    folder = path.parent if path else Path()
    if table.twin and any(servo.twin for servo in table.servo):
        raise SetupError("twin is given both for the whole rig and under a [[servo]]. Keep only one of the two.")
    description, mountings, sensors = mount(table, folder, built_in)
    joints = []
    for index, (servo, mounting) in enumerate(zip(table.servo, mountings, strict=True)):
        try:
            joints.append(_joint(servo, mounting, table, folder if twins else None))
        except SetupError as error:
            raise SetupError(f"servo[{index + 1}]: {error}") from None
    for key in ("name", "id"):
        values = [getattr(joint, key) for joint in joints]
        if twice := [value for value in values if values.count(value) > 1]:
            raise SetupError(f"two servos have the {key} {twice[0]!r}. Give each its own {key}.")
    _check_sensors(sensors, table, [joint.name for joint in joints])
    if all(joint.held for joint in joints):
        raise SetupError("every servo has hold = true, which leaves nothing to move. Remove it from one.")
    bench = Bench(
        joints=tuple(joints),
        port=table.port,
        baud=table.baud or joints[0].model.factory_baud,
        rate_hz=table.rate_hz,
        budget=Budget(**table.budget.model_dump()),
        description=description,
        described_ranges=tuple(
            joint.name for joint, each in zip(joints, table.servo, strict=True) if description and not _has_range(each)
        ),
        path=path,
        robot=table.robot,
        table_m=_table_m(table),
        touched=table.workspace.touched,
        sensors=tuple(sensors),
    )
    for servo in table.servo:
        if sensors and servo.twin and twins and isinstance(twin := load_any_twin(folder / servo.twin), RigTwin):
            bench = bench.with_sensor_twins(twin.sensors)
    if not (table.twin and twins):
        return bench
    twin = load_any_twin(folder / table.twin)
    try:
        return bench.with_twin(twin)
    except SetupError as error:
        raise SetupError(f"twin = {table.twin!r}: {error}") from None


def _check_sensors(sensors: list[Sensor], table: BenchTable, servo_names: list[str]) -> None:
    for index, sensor in enumerate(sensors):
        if sensor.name in servo_names:
            raise SetupError(f"a servo has the name of the sensor's joint {sensor.name!r}. Give the servo another.")
        if sensor.port and sensor.port == table.port:
            raise SetupError(f"the sensor of {sensor.name!r} has the servos' port. Give it that of its own board.")
        for other in [each for each in sensors[:index] if each.port and each.port == sensor.port]:
            both = f"the sensors of {other.name!r} and {sensor.name!r} share a port"
            if other.baud != sensor.baud:
                raise SetupError(f"{both}, but not a baud. Give them the same.")
            if other.column == sensor.column:
                raise SetupError(f"{both} and a column. Give each its own column.")


def _table_m(table: BenchTable) -> float | None:
    height_m = table.workspace.table_m
    if height_m is None:
        return 0.0 if table.robot else None
    return None if height_m is False else float(height_m)


def _joint(servo: ServoTable, mounting: Mounting, bench: BenchTable, twin_folder: Path | None) -> Joint:
    model = find_model(servo.model)
    zero = model.counts // 2 if servo.zero is None else servo.zero
    if zero >= model.counts:
        raise SetupError(f"zero = {zero} is not a count of the {model.name}. Use 0 to {model.counts - 1}.")
    supply_v = servo.supply_v or bench.supply_v or model.nominal_v
    lowest_v, highest_v = model.supply_range_v
    if not lowest_v <= supply_v <= highest_v:
        raise SetupError(
            f"supply_v = {supply_v:g} is outside the {model.name}'s rating. Use {lowest_v} to {highest_v}."
        )
    limits = bench.limits.model_copy(update=servo.model_dump(include=set(LimitsTable.model_fields), exclude_none=True))
    if mounting.grips and servo.max_effort is None:
        limits.max_effort = min(limits.max_effort, GRIPPER_EFFORT)
    if limits.max_temp_c > model.max_temp_c:
        raise SetupError(f"max_temp_c is above the {model.name}'s own cut-off. Use {model.max_temp_c:g} or less.")
    low_rad, high_rad = _range_rad(servo, model, zero, None if _has_range(servo) else mounting.range_rad)
    if servo.stops_deg and servo.stops_deg[0] >= servo.stops_deg[1]:
        raise SetupError(f"stops_deg = {servo.stops_deg}: put the lower end first.")
    calibrated_rad = (
        (math.radians(servo.stops_deg[0]), math.radians(servo.stops_deg[1])) if servo.stops_deg else (low_rad, high_rad)
    )
    if bench.robot and mounting.range_rad and _has_range(servo):
        rest_rad = None if servo.rest_deg is None else math.radians(servo.rest_deg)
        low_rad, high_rad = overlap((low_rad, high_rad), mounting.range_rad, rest_rad)
    return Joint(
        name=servo.name or f"{model.name} id {servo.id}",
        id=servo.id,
        model=model,
        zero=zero,
        direction=servo.direction,
        low_rad=low_rad,
        high_rad=high_rad,
        gains=_gains(servo, model),
        supply_v=supply_v,
        declared_load=mounting.load,
        link=mounting.link,
        supported=servo.load.supported,
        twin=_twin(twin_folder / servo.twin, model) if servo.twin and twin_folder else None,
        limits=Limits(math.radians(limits.max_speed_deg_s), limits.max_effort, limits.max_temp_c),
        rest_rad=_rest_rad(servo, low_rad, high_rad, mounting.rest_rad),
        homing_offset=servo.homing_offset,
        on_table=_table_m(bench) is not None,
        calibrated_rad=calibrated_rad if _has_range(servo) else None,
        held=mounting.grips if servo.hold is None else servo.hold,
    )


def _has_range(servo: ServoTable) -> bool:
    return servo.continuous or servo.range_deg is not None


def overlap(
    calibrated_rad: tuple[float, float], described_rad: tuple[float, float], rest_rad: float | None
) -> tuple[float, float]:
    """Where both ranges allow a joint. An arm that folds further than its description says must still get there."""
    low_rad, high_rad = described_rad
    if rest_rad is not None and rest_rad < low_rad - REST_SLACK_RAD:
        low_rad = rest_rad + FOLDED_PAST_RAD
    if rest_rad is not None and rest_rad > high_rad + REST_SLACK_RAD:
        high_rad = rest_rad - FOLDED_PAST_RAD
    low_rad, high_rad = max(low_rad, calibrated_rad[0]), min(high_rad, calibrated_rad[1])
    if math.degrees(high_rad - low_rad) < MIN_SPAN_DEG:
        raise SetupError(
            f"its range and the description's, {math.degrees(described_rad[0]):.0f}° to "
            f"{math.degrees(described_rad[1]):.0f}°, have under {MIN_SPAN_DEG:g}° in common. Run `servo-rl calibrate`."
        )
    return low_rad, high_rad


def _rest_rad(servo: ServoTable, low_rad: float, high_rad: float, robots_rad: float | None) -> float | None:
    if servo.rest_deg is None:
        return None if robots_rad is None else min(max(robots_rad, low_rad), high_rad)
    rest_rad = math.radians(servo.rest_deg)
    if max(low_rad - rest_rad, rest_rad - high_rad) > REST_SLACK_RAD + 1e-9:
        raise SetupError(
            f"rest_deg = {servo.rest_deg:g} is over {math.degrees(REST_SLACK_RAD):.0f}° outside the range of "
            f"{math.degrees(low_rad):.1f}° to {math.degrees(high_rad):.1f}°. Correct it, or run `servo-rl calibrate`."
        )
    return rest_rad


def _gains(servo: ServoTable, model: ServoModel) -> Gains:
    given = servo.gains.model_dump(exclude_none=True)
    for name, reg in zip(Gains._fields, GAIN_REGISTERS, strict=True):
        register = model.registers.get(reg)
        lowest, highest = register.limits if register and register.limits else (0, 0)
        if name in given and not lowest <= given[name] <= highest:
            raise SetupError(f"gains.{name} = {given[name]} does not fit the {model.name}. Use {lowest} to {highest}.")
    return model.gains._replace(**given)


def _twin(path: Path, model: ServoModel) -> Twin:
    twin = load_twin(path)
    if twin.model != model.name:
        raise SetupError(f"twin {path} was fitted to a {twin.model}, not a {model.name}. Run `servo-rl identify`.")
    return twin


def _range_rad(
    servo: ServoTable, model: ServoModel, zero: int, described_rad: tuple[float, float] | None
) -> tuple[float, float]:
    ends = sorted(math.degrees((count - zero) * model.rad_per_count * servo.direction) for count in (0, model.counts))
    can_cross = model.family.spans_rollover
    if described_rad and math.isinf(described_rad[1]):
        return described_rad
    if described_rad and can_cross and described_rad[1] - described_rad[0] <= math.tau:
        ends = [-math.inf, math.inf]
    if described_rad:
        low_rad, high_rad = max(described_rad[0], math.radians(ends[0])), min(described_rad[1], math.radians(ends[1]))
        if math.degrees(high_rad - low_rad) < MIN_SPAN_DEG:
            raise SetupError(f"the description's limits leave it under {MIN_SPAN_DEG:g}° to move in. Add range_deg.")
        return low_rad, high_rad
    if servo.continuous == (servo.range_deg is not None):
        raise SetupError(
            "give either range_deg = [low, high] or continuous = true. `servo-rl calibrate` finds a range."
        )
    if servo.range_deg is None:
        return -math.inf, math.inf
    low_deg, high_deg = servo.range_deg
    if high_deg - low_deg < MIN_SPAN_DEG:
        raise SetupError(f"range_deg = {servo.range_deg}: put the lower end first, and span {MIN_SPAN_DEG:g}° or more.")
    if high_deg - low_deg > 360:
        raise SetupError(f"range_deg = {servo.range_deg} is over a turn. Narrow it, or use continuous = true.")
    if not can_cross and (low_deg < ends[0] or high_deg > ends[1]):
        raise SetupError(
            f"range_deg = {servo.range_deg} crosses the encoder's rollover: with zero = {zero} it counts from "
            f"{ends[0]:.0f}° to {ends[1]:.0f}°. Narrow the range, or refit the horn so that the middle of the range "
            f"is near count {model.counts // 2} and run `servo-rl calibrate`."
        )
    return math.radians(low_deg), math.radians(high_deg)

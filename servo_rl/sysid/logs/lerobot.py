"""LeRobot's data sets, versions 2 and 3: `meta/info.json` names the joints, and Parquet files hold the frames."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from servo_rl.backend import Array
from servo_rl.errors import SetupError, shortened
from servo_rl.files import parse_json, read_text
from servo_rl.recording import Log
from servo_rl.servos.control import POSITION
from servo_rl.sysid.logs.facts import Facts, foreign_log
from servo_rl.sysid.logs.subject import Subject, angles_rad, with_bench_facts

INFO = Path("meta/info.json")
GOALS, ANGLES, TIME, EPISODE = COLUMNS = ("action", "observation.state", "timestamp", "episode_index")
MOST_FRAMES, MOST_NUMBERS = 2_000_000, 40_000_000  # eleven hours at 50 Hz
GRIPPER = "gripper"  # LeRobot counts it from 0 to 100 over its range, whatever the unit of the others
DEGREES_PER_COUNT = (360 / 4095, 360 / 4096)  # as LeRobot has it now, and as it had
FINEST_STEP = 0.02  # a count is at least 0.049 percent
FEWEST_READINGS = 12  # different ones, to tell the size of a count


def is_data_set(path: Path) -> bool:
    return path.suffix.lower() == ".parquet" or (path / INFO).is_file()


def read_data_set(path: Path, flags: Facts, subject: Subject) -> Iterator[tuple[Log, Facts]]:
    """Its folder, or one of its files. A log's `recording` is its episode."""
    files = sorted(path.glob("data/**/*.parquet")) if path.is_dir() else [path]
    if not files:
        raise SetupError("its data folder has no Parquet files. Download the whole data set.")
    frames = _frames(files)
    goal_names, angle_names = (_names(path, key, frames[key].shape[1], subject) for key in (GOALS, ANGLES))
    chosen = subject.choose([name for name in angle_names if name in goal_names])
    if not chosen:
        raise SetupError(f"its {GOALS} and {ANGLES} name no joint in common, so it holds no goals for the servos.")
    readings = {name: frames[ANGLES][:, angle_names.index(name)] for name in chosen}
    unit = _unit(flags.angle_unit, [values for name, values in readings.items() if name != GRIPPER], frames[EPISODE])
    order = np.argsort(frames[EPISODE], kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(frames[EPISODE][order])) + 1):
        for name, joint in chosen.items() if len(rows) > 1 else ():
            facts = with_bench_facts(Facts().overridden(flags), joint)
            both, own_unit = np.array([readings[name][rows], frames[GOALS][rows, goal_names.index(name)]]), unit
            if name == GRIPPER and unit in ("deg", "percent"):
                both, own_unit = 2 * both - 100, "percent"
            angle_rad, goal_rad = angles_rad(both, own_unit, facts.model, joint)
            log = foreign_log(facts, POSITION.name, frames[TIME][rows], angle_rad, goal_rad, None)
            episode = f"episode-{frames[EPISODE][rows[0]]:.0f}"
            yield replace(log, joint_name=subject.name_of(name, joint), recording=episode), facts


def _frames(files: list[Path]) -> dict[str, Array]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise SetupError(
            'reading a LeRobot data set needs the parquet extra. Run `pip install ".[parquet]"` in the clone.'
        ) from None
    parts: dict[str, list[Array]] = {key: [] for key in COLUMNS}
    frames = numbers = 0
    for file in files:
        try:
            with parquet.ParquetFile(file) as source:
                if lacking := [key for key in COLUMNS if key not in source.schema_arrow.names]:
                    raise SetupError(f"{file.name} has no {lacking[0]} column. Name a LeRobot data set's folder.")
                frames, numbers = frames + source.metadata.num_rows, numbers + _numbers_in(source.metadata)
                if frames > MOST_FRAMES or numbers > MOST_NUMBERS:
                    raise SetupError(f"it is over the limit of {MOST_FRAMES:,} frames. Name some of its Parquet files.")
                table = source.read(list(COLUMNS))
            for key in COLUMNS if len(table) else ():
                parts[key].append(_array(table[key].combine_chunks(), key in (GOALS, ANGLES)))
        except (ArrowException, OSError, ValueError, TypeError, AttributeError) as error:
            reason = shortened(str(error))
            raise SetupError(f"{file.name} cannot be read as frames ({reason}). Download it again.") from None
    if not frames or any(len({part.shape[1:] for part in each}) > 1 for each in parts.values()):
        raise SetupError("it has no frames, or its files differ in their joints. Check that it is one data set.")
    return {key: np.concatenate(each) for key, each in parts.items()}


def _numbers_in(metadata: Any) -> int:
    """Before they are unpacked."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    return sum(chunk.num_values for chunk in chunks if chunk.path_in_schema.startswith(COLUMNS))


def _array(column: Any, listed: bool) -> Array:
    values = column.flatten() if listed else column
    if str(values.type).rstrip("0123456789") not in ("float", "double", "halffloat", "int", "uint"):
        raise ValueError(f"it has {values.type} for numbers")
    numbers = np.asarray(values.to_numpy(zero_copy_only=False), float)
    if not np.isfinite(numbers).all() or (listed and np.ptp(column.value_lengths().fill_null(0).to_numpy())):
        raise ValueError("a value is missing")
    return numbers.reshape(len(column), -1) if listed else numbers


def _names(path: Path, key: str, count: int, subject: Subject) -> list[str]:
    """A file that has left its data set is taken to have the bench's joints, in their order."""
    info_path = next((each / INFO for each in (path, *path.resolve().parents[:3]) if (each / INFO).is_file()), None)
    if info_path is None:
        if subject.bench and len(subject.bench.joints) == count:
            return [joint.name for joint in subject.bench.joints]
        raise SetupError(f"nothing names its {count} joints. Name the data set's folder, which has {INFO}.")
    try:
        names = parse_json(read_text(info_path, "data set's description"))["features"][key]["names"]
        names = names["motors"] if isinstance(names, dict) else names
        names = [name.removesuffix(".pos").removeprefix("main_") for name in names]
    except (ValueError, KeyError, TypeError, AttributeError):
        names = []
    if len(names) != count:
        raise SetupError(f"{info_path} does not name the {count} joints of {key}. Correct its features.")
    return list(names)


def _unit(flag: str | None, readings: list[Array], episodes: Array) -> str:
    """A data set does not record it. But only degrees pass 100, or come in the encoder's own steps."""
    beyond_percent = any(np.abs(values).max() > 101 for values in readings)
    if flag == "percent" and beyond_percent:
        raise SetupError("its angles pass 100, so they are not in percent. Pass --angle-unit deg.")
    levels = [each for each in map(np.unique, readings) if len(each) >= FEWEST_READINGS]
    in_counts = bool(levels) and any(all(_in_steps(each, step) for each in levels) for step in DEGREES_PER_COUNT)
    # Readings that lie closer than one count were not recorded by LeRobot, so its percent is no likelier than the
    # default. Only one episode can show that, since a merged data set has several calibrations.
    computed = any((np.diff(np.unique(each[episodes == episodes[0]])) < FINEST_STEP).any() for each in readings)
    if flag is None and not (in_counts or beyond_percent or computed):
        raise SetupError(
            "a data set does not record its unit, and these angles may be percent of each joint's range. Pass "
            "--angle-unit percent, or --angle-unit deg if it was recorded with use_degrees."
        )
    return flag or "deg"


def _in_steps(levels: Array, step: float) -> bool:
    steps = (levels - levels[0]) / step
    return bool(np.abs(steps - np.rint(steps)).max() < 0.05)

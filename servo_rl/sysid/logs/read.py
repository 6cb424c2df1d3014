"""Reading logs from anywhere: our own, BAM's JSON and CSV, each plain or gzipped, and LeRobot's data sets."""

import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from servo_rl.bench import Bench
from servo_rl.errors import SetupError, suggest
from servo_rl.files import MEGABYTE, check_version, decode, parse_json, read_bytes
from servo_rl.recording import FORMAT_VERSION, Log, Recording, parse_log, recordings
from servo_rl.sysid.logs.bam import read_bam
from servo_rl.sysid.logs.csv import read_csv
from servo_rl.sysid.logs.facts import HIGHEST_SUPPLY_V, Facts, with_facts
from servo_rl.sysid.logs.glitches import check_steps, without_failed_reads
from servo_rl.sysid.logs.lerobot import is_data_set, read_data_set
from servo_rl.sysid.logs.subject import Subject, with_bench_profile

LIMIT_MB = 50  # of one log, unpacked
MAX_DURATION_S = 3600.0
MAX_PERIOD_S = 0.5
MAX_SPEED_RAD_S = 100.0  # several times any servo's
SUFFIXES = (".json", ".csv", ".tsv", ".parquet")
NO_FACTS = Facts()


def read_logs(
    paths: Iterable[Path], options: Facts = NO_FACTS, skip: Path | None = None, servo: str | None = None
) -> dict[Path, Log]:
    """Those of one servo. A file with several recordings gives each a name, such as `FILE#2`."""
    logs = dict(_read_all(paths, options, skip, Subject(servo=servo)))
    names = sorted({log.joint_name for log in logs.values()} - {""})
    if servo is None and len(names) > 1:
        raise SetupError(
            f"The logs are of several servos ({', '.join(names)}). Give their bench file with --bench, or choose one "
            "with --servo."
        )
    if servo is not None and names and servo not in names:
        raise SetupError(f"No log is of a servo named {servo!r}. {suggest(servo, names)}")
    return {name: log for name, log in logs.items() if servo is None or log.joint_name in (servo, "")}


def read_recordings(
    paths: Iterable[Path], bench: Bench, options: Facts = NO_FACTS, skip: Path | None = None
) -> dict[Path, Recording]:
    """The logs of a bench's servos. A recording whose logs are in several files has the name of the first."""
    named = list(_read_all(paths, options, skip, Subject(bench)))
    names = {id(log): name for name, log in named}
    every = {names[id(next(iter(each.values())))]: each for each in recordings(log for _, log in named)}
    moved = [joint.name for joint in bench.joints if not joint.held]
    if not (kept := {name: _in_step(each, name) for name, each in every.items() if each.keys() & moved}):
        raise SetupError(f"The logs have none of the servos that the bench moves ({', '.join(moved)}). Check them.")
    return kept


def read_log(path: Path, options: Facts = NO_FACTS) -> Log:
    """From a file that holds one."""
    (log,) = read_logs([path], options).values()
    return log


def _read_all(paths: Iterable[Path], options: Facts, skip: Path | None, subject: Subject) -> Iterator[tuple[Path, Log]]:
    """A folder stands for the logs in it, apart from `skip`, and a run's folder for those in its `logs`."""
    folders = (_files_in(path, skip) if path.is_dir() and not is_data_set(path) else [path] for path in paths)
    for file in dict.fromkeys(file for files in folders for file in files):
        name = file
        try:
            for log, facts in _read_file(file, options, subject):
                if _kind(file) != ".json":
                    name = Path(f"{file}#{log.recording}") if log.recording else file
                    log = replace(log, recording=str(name))
                yield name, _finished(log, facts, subject)
        except SetupError as error:
            raise SetupError(str(error) if str(error).startswith(str(file)) else f"{name}: {error}") from None


def _read_file(path: Path, options: Facts, subject: Subject) -> Iterable[tuple[Log, Facts]]:
    if is_data_set(path):
        return read_data_set(path, options, subject)
    content = read_bytes(path, "log", LIMIT_MB)
    content = _unpacked(content, path) if path.suffix.lower() == ".gz" else content
    if _kind(path) == ".json":
        return [_read_json(decode(content, path), path, options)]
    return read_csv(content.decode("utf-8-sig", "replace"), options, subject)  # a board's boot noise is not text


def _finished(log: Log, facts: Facts, subject: Subject) -> Log:
    joint = None
    if subject.bench:
        (joint,) = subject.choose([log.joint_name]).values() or [None]
    try:
        _check(log)
        log = with_bench_profile(with_facts(without_failed_reads(log), facts), joint)
        _check(log)
        _check_motion(log)
        if joint and log.model != joint.model.name:
            raise SetupError(f"it is of a {log.model}, but the bench has a {joint.model.name}. Correct one of them.")
    except SetupError as error:
        raise SetupError(f"{log.joint_name}: {error}" if log.joint_name else str(error)) from None
    return replace(log, joint_name=joint.name) if joint else log


def _in_step(recording: Recording, name: Path) -> Recording:
    """Over the rows that all its logs have. One may have lost failed reads at its ends."""
    first_s, last_s = (pick(log.time_s[end] for log in recording.values()) for pick, end in ((max, 0), (min, -1)))
    rows = {key: np.flatnonzero((first_s <= log.time_s) & (log.time_s <= last_s)) for key, log in recording.items()}
    if first_s >= last_s or (count := min(map(len, rows.values()))) < 2:
        raise SetupError(f"{name}: its servos have no stretch of good readings in common. Leave it out.")
    return {key: log.rows(rows[key][0], rows[key][count - 1]) for key, log in recording.items()}


def _kind(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _files_in(folder: Path, skip: Path | None) -> list[Path]:
    if (folder / "run.json").exists() and not (folder / "logs").is_dir():
        raise SetupError(f"The run in {folder} recorded no servo. Use the logs of identify, transfer or a servo run.")
    home = folder / "logs" if (folder / "logs").is_dir() else folder
    files = [
        file
        for file in sorted(home.glob("[!.]*"))
        if (_kind(file) in SUFFIXES or is_data_set(file))
        and not file.name.endswith("twin.json")
        and not (skip and file.resolve() == skip.resolve())
    ]
    if not files:
        raise SetupError(f"{home} holds no logs ({', '.join(SUFFIXES)}). Check the path.")
    return files


def _unpacked(content: bytes, path: Path) -> bytes:
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(content)).read(LIMIT_MB * MEGABYTE + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise SetupError(f"{path} is not a whole gzip file ({error}). Copy it again.") from None
    if len(unpacked) > LIMIT_MB * MEGABYTE:
        raise SetupError(f"{path} unpacks to over {LIMIT_MB} MB, the limit for a log. Check that it is the right file.")
    return unpacked


def _read_json(text: str, path: Path, options: Facts) -> tuple[Log, Facts]:
    try:
        document = parse_json(text)
    except ValueError as error:
        raise SetupError(f"it is not valid JSON ({error}). Correct it or leave it out.") from None
    if isinstance(document, dict) and "entries" in document:
        return read_bam(document, options)
    if not isinstance(document, dict) or "angle_rad" not in document:
        raise SetupError("it is neither a servo-rl log nor a BAM log, which has a list of 'entries'. Leave it out.")
    check_version(document.get("format_version"), FORMAT_VERSION, path, "log")
    return parse_log(document), NO_FACTS.overridden(options._replace(twin_model=None))


def _check(log: Log) -> None:
    """The rollout trusts all of this."""
    columns = (log.time_s, log.angle_rad, log.setpoint, log.effort_cap, log.torque_on)
    if log.time_s.ndim != 1 or any(column.shape != log.time_s.shape for column in columns):
        raise SetupError("its columns differ in length. Leave it out.")
    if log.others is not None and log.others.shape != (len(log.time_s), len(log.other_names)):
        raise SetupError("its sensors' columns differ in length from the rest. Leave it out.")
    header = [log.supply_v, log.profile_speed_rad_s, log.start_speed_rad_s, *log.gains, *(log.load or ())]
    header += [*log.sensor_rates_hz.values(), *_largest_of_others(log)]
    if not all((np.abs(values) < 1e9).all() for values in (*columns[:4], np.array(header, float))):
        raise SetupError("a value is NaN or absurdly large. Correct it or leave the log out.")
    if not 1 <= log.supply_v <= HIGHEST_SUPPLY_V:
        raise SetupError(f"a supply of {log.supply_v:g} cannot be in volts. Correct it.")
    if log.effort_cap.max(initial=0) > 1 or (log.mode.sets_duty and np.abs(log.setpoint).max(initial=0) > 1):
        raise SetupError("a duty or an effort is over 100%. Check its unit.")
    periods_s = np.diff(log.time_s)
    if (periods_s < 0).any():
        raise SetupError(f"time runs backwards at sample {(periods_s < 0).argmax() + 2}. Keep one recording in a file.")
    if not len(periods_s) or np.median(periods_s) == 0:
        raise SetupError("it has one sample, or most of its samples share a time. Record time to the millisecond.")
    if periods_s.mean() > MAX_PERIOD_S or periods_s.sum() > MAX_DURATION_S:
        raise SetupError(
            f"it lasts {periods_s.sum():g} s with {periods_s.mean():g} s between samples, and the limits are "
            f"{MAX_DURATION_S:g} s and {MAX_PERIOD_S:g} s. Check the unit of its time column."
        )


def _largest_of_others(log: Log) -> list[float]:
    """Only a sensor may lack a reading."""
    columns = zip(log.other_names, () if log.others is None else np.abs(log.others.T), strict=True)
    return [(np.fmax if name in log.sensor_rates_hz else np.maximum).reduce(each, initial=0) for name, each in columns]


def _check_motion(log: Log) -> None:
    if np.quantile(np.abs(np.diff(log.angle_rad)), 0.9) > MAX_SPEED_RAD_S * np.diff(log.time_s).mean():
        raise SetupError("its angle changes faster than any servo turns. Check the units of its angle and time.")
    check_steps(log)

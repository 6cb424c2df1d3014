"""Keeping twins and their logs beside a bench file, and entering them in it. Nothing is ever overwritten."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple

import tomlkit

from servo_rl.bench import Bench, Joint
from servo_rl.bench.file import load_bench
from servo_rl.bench.twin import RigTwin, Twin, load_any_twin, save_twin
from servo_rl.errors import SetupError
from servo_rl.files import read_text, write_atomically
from servo_rl.recording import Log, save_log
from servo_rl.sysid.rig.tour import moves_together
from servo_rl.writable import check_file, check_folder

LogKind = Literal["fitted", "held-out", "doubted"]  # a doubted log may show a fault
DOUBTED_FOLDER = "doubted"  # within a folder of logs, where `fit` does not look


class Stored(NamedTuple):
    """Where one servo's new twin and its logs were saved. An arm's servos share both."""

    twin: Path
    logs: Path  # a folder
    entered: bool  # in the bench file
    earlier: Path | None  # the twin that the bench file named until now, which stays where it is


class TwinStore:
    """Make it before anything moves: it refuses a place where it could not keep what is to come."""

    def __init__(self, bench: Bench, folder: Path, *, emulated: bool) -> None:
        """`folder` is for a built-in bench, which has no file to be beside."""
        self._bench, self._bench_path, self._emulated = bench, bench.path, emulated
        self._rig_name = (bench.robot or "rig") if moves_together(bench) else None
        self._folder = bench.path.parent if bench.path else folder
        self.logs_paths: dict[str, Path] = {}  # by joint name, once it has a log
        self._counts = Counter[tuple[str, LogKind]]()
        check_folder(self._folder, "twins and logs")
        if bench.path:
            check_file(bench.path, "bench file")

    def keep_log(self, log: Log, kind: LogKind) -> None:
        folder = self._logs_path(log.joint_name) / (DOUBTED_FOLDER if kind == "doubted" else "")
        self._counts[log.joint_name, kind] += 1
        own = _file_name(log.joint_name) if self._rig_name else log.control
        stems = (f"{kind}-{number}-{own}" for number in count(self._counts[log.joint_name, kind]))
        save_log(log, next(path for stem in stems if not (path := folder / f"{stem}.json").exists()))

    def keep_twins(self, bench: Bench) -> dict[str, Stored]:
        """By joint name."""
        paths = {joint.name: self._logs_path(joint.name).with_suffix(".twin.json") for joint in bench.joints}
        if self._rig_name:
            assert bench.rig_twin
            save_twin(bench.rig_twin, paths[bench.joints[0].name])
            return dict.fromkeys(paths, self._enter(bench.joints[0], paths[bench.joints[0].name]))
        for joint in bench.joints:  # all of them first, in case the bench file fails
            save_twin(with_sensor_twins(bench, joint), paths[joint.name])
        return {joint.name: self._enter(joint, paths[joint.name]) for joint in bench.joints}

    def how_to_fit(self) -> list[str]:
        """For a run that ends early: what can be done with its logs."""
        lines = []
        for logs_path, name in {path: name for name, path in self.logs_paths.items()}.items():
            twin_path, has_logs = logs_path.with_suffix(".twin.json"), self._counts[name, "fitted"]
            lines.append(f"The recordings of {'the rig' if self._rig_name else repr(name)} are in {logs_path}.")
            if not twin_path.exists() and has_logs:
                lines.append(f"To fit a twin to them: {fit_command(self._bench, logs_path, twin_path)}")
            if self._bench_path and (twin_path.exists() or has_logs):
                place = "at the top of" if self._rig_name else "under its [[servo]] in"
                lines.append(f'To use that twin, put twin = "{twin_path.name}" {place} the bench file.')
        return lines

    def _logs_path(self, joint_name: str) -> Path:
        if self._rig_name and self.logs_paths:
            return self.logs_paths.setdefault(joint_name, next(iter(self.logs_paths.values())))
        if joint_name not in self.logs_paths:
            name = _file_name(self._rig_name or joint_name) + (".emulated" if self._emulated else "")
            stems = (name if number == 1 else f"{name}.{number}" for number in count(1))
            self.logs_paths[joint_name] = self._folder / f"{next(filter(self._reserve, stems))}.logs"
        return self.logs_paths[joint_name]

    def _reserve(self, stem: str) -> bool:
        """Making the folder is what takes a name, so two runs cannot take the same one."""
        if any(self._folder.glob(f"{stem}.twin.*")):
            return False
        try:
            (self._folder / f"{stem}.logs").mkdir(parents=True)
        except OSError as error:
            if isinstance(error, FileExistsError) and self._folder.is_dir():
                return False
            raise SetupError(f"Cannot write in {self._folder}: {error.strerror}. Free some space.") from None
        return True

    def _enter(self, joint: Joint, twin_path: Path) -> Stored:
        path, stored = self._bench_path, Stored(twin_path, self.logs_paths[joint.name], False, None)
        if path is None:
            return stored
        # The user may have edited the file meanwhile.
        check_file(path, "bench file")
        names = [each.name for each in load_bench(path, twins=False).joints]
        if joint.name not in names:
            raise SetupError(f"{path} no longer has a servo named {joint.name!r}, so {twin_path} was not entered.")
        text = read_text(path, "bench file")
        document: Any = tomlkit.parse(text.replace("\r\n", "\n"))
        own = document if self._rig_name else document["servo"][names.index(joint.name)]
        # A rig's twin takes the place of its servos', and a servo's that of the rig's.
        replaced = [document, *(document["servo"] if self._rig_name else [own])]
        earlier_paths = [path.parent / table["twin"] for table in replaced if "twin" in table]
        if self._emulated and not all(map(_is_emulated, earlier_paths)):
            return stored
        for table in (table for table in replaced if table is not own):
            table.pop("twin", None)
        own["twin"], earlier = twin_path.name, next(iter(earlier_paths), None)
        write_atomically(path, tomlkit.dumps(document).replace("\n", "\r\n" if "\r\n" in text else "\n"))
        return stored._replace(entered=True, earlier=earlier)


def store_twins(bench: Bench, fitted: Sequence[Log], held_out: Sequence[Log], folder: Path) -> dict[str, Stored]:
    """For twins that are already fitted. They go in `folder` if the bench has no file, or one that is protected."""
    emulated = any(joint.twin and joint.twin.emulated for joint in bench.joints)
    try:
        store = TwinStore(bench, folder, emulated=emulated)
    except SetupError:
        store = TwinStore(replace(bench, path=None), folder, emulated=emulated)
    for log in fitted:
        store.keep_log(log, "fitted")
    for log in held_out:
        store.keep_log(log, "held-out")
    return store.keep_twins(bench)


def with_sensor_twins(bench: Bench, joint: Joint) -> Twin | RigTwin:
    """A servo's twin as its file has it: with those of the bench's sensors, if there are any."""
    assert joint.twin
    sensors = {sensor.name: sensor.twin for sensor in bench.sensors if sensor.twin}
    return RigTwin({joint.name: joint.twin}, joint.twin.mae_deg, sensors) if sensors else joint.twin


def fit_command(bench: Bench, logs_path: Path, twin_path: Path) -> str:
    rig = ["--bench", str(bench.path or "BENCH")] if moves_together(bench) or bench.sensors else []
    return shlex.join(["servo-rl", "fit", str(logs_path), *rig, "--out", str(twin_path)])


def _file_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name).strip("-")[:40] or "servo"


def _is_emulated(twin_path: Path) -> bool:
    try:
        return load_any_twin(twin_path).emulated
    except SetupError:  # it may be a real one that has moved
        return False


def check_twin_place(twin_path: Path) -> bool:
    """Whether a twin is there already. Any other file there is refused."""
    if not twin_path.exists() or (twin_path.is_file() and twin_path.stat().st_size == 0):
        return False
    try:
        load_any_twin(twin_path)
    except SetupError:
        raise SetupError(f"{twin_path} exists and is not a twin. Choose another name for --out.") from None
    return True


def back_up_twin(twin_path: Path) -> Path | None:
    """Copy the twin at `twin_path`, if there is one, to a name of its own."""
    if not check_twin_place(twin_path):
        return None
    stem = twin_path.name.removesuffix(".json").removesuffix(".twin")
    paths = (twin_path.with_name(f"{stem}.old-{number}.twin.json") for number in count(1))
    earlier = next(path for path in paths if not path.exists())
    write_atomically(earlier, read_text(twin_path, "twin"))
    return earlier

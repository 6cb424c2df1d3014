"""Keeping twins and their logs beside a bench file, and entering them in it. Nothing is ever overwritten."""

import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from servo_rl.bench import Bench, Joint
from servo_rl.bench.twin import load_twin, save_twin
from servo_rl.errors import SetupError
from servo_rl.files import read_text, write_atomically
from servo_rl.recording import Log, save_log


class Stored(NamedTuple):
    twin: Path
    logs: Path  # a folder
    entered: bool  # in the bench file


def store_twins(bench: Bench, fitted: Sequence[Log], held_out: Sequence[Log], folder: Path) -> dict[str, Stored]:
    """By joint name. `folder` is for a built-in bench, which has no file to be beside."""
    stored = {}
    for index, joint in enumerate(bench.joints):
        assert joint.twin
        stem = _unused_stem(bench.path.parent if bench.path else folder, joint)
        twin_path, logs_path = Path(f"{stem}.twin.json"), Path(f"{stem}.logs")
        for kind, logs in (("fitted", fitted), ("held-out", held_out)):
            for number, log in enumerate((log for log in logs if log.joint_name == joint.name), 1):
                save_log(log, logs_path / f"{kind}-{number}-{log.control}.json")
        save_twin(joint.twin, twin_path)
        entered = bench.path is not None and _enter(bench.path, index, twin_path, joint.twin.emulated)
        stored[joint.name] = Stored(twin_path, logs_path, entered)
    return stored


def _unused_stem(folder: Path, joint: Joint) -> Path:
    name = re.sub(r"[^\w-]+", "-", joint.name).strip("-")[:40] or "servo"
    name += ".emulated" if joint.twin and joint.twin.emulated else ""
    stems = (folder / (name if number == 1 else f"{name}.{number}") for number in count(1))
    return next(
        stem for stem in stems if not any(folder.glob(f"{stem.name}.twin.*")) and not Path(f"{stem}.logs").exists()
    )


def _enter(bench_path: Path, index: int, twin_path: Path, emulated: bool) -> bool:
    text = read_text(bench_path, "bench file")
    document: Any = tomlkit.parse(text.replace("\r\n", "\n"))
    servo = document["servo"][index]
    if emulated and "twin" in servo and not _is_emulated(bench_path.parent / servo["twin"]):
        return False
    servo["twin"] = twin_path.name
    write_atomically(bench_path, tomlkit.dumps(document).replace("\n", "\r\n" if "\r\n" in text else "\n"))
    return True


def _is_emulated(twin_path: Path) -> bool:
    try:
        return load_twin(twin_path).emulated
    except SetupError:  # it may be a real one that has moved
        return False


def make_way(twin_path: Path) -> Path | None:
    """Copy the twin at `twin_path`, if there is one, to a name of its own. Any other file there is refused."""
    if not twin_path.exists() or (twin_path.is_file() and twin_path.stat().st_size == 0):
        return None
    try:
        load_twin(twin_path)
    except SetupError:
        raise SetupError(f"{twin_path} exists and is not a twin. Choose another name for --out.") from None
    stem = twin_path.name.removesuffix(".json").removesuffix(".twin")
    paths = (twin_path.with_name(f"{stem}.old-{number}.twin.json") for number in count(1))
    earlier = next(path for path in paths if not path.exists())
    write_atomically(earlier, read_text(twin_path, "twin"))
    return earlier

"""Reading and writing users' files: size limits, format versions, and writes that never leave half a file."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

from servo_rl.errors import SetupError

MEGABYTE = 1_000_000


def read_bytes(path: Path, what: str, limit_mb: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit_mb * MEGABYTE + 1)
    except OSError as error:
        raise SetupError(f"Cannot read the {what} {path}: {error.strerror}. Check the path.") from None
    if len(content) > limit_mb * MEGABYTE:
        raise SetupError(f"{path} is over {limit_mb} MB, the limit for a {what}. Check that it is the right file.")
    return content


def decode(content: bytes, path: Path) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.") from None


def read_text(path: Path, what: str, limit_mb: int = 1) -> str:
    return decode(read_bytes(path, what, limit_mb), path)


def read_json(path: Path, what: str, newest_version: int, limit_mb: int = 10) -> dict[str, Any]:
    """One of our own JSON files, with its format version checked."""
    text = read_text(path, what, limit_mb)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not a {what}, or is damaged: {error}.") from None
    check_version(document.get("format_version") if isinstance(document, dict) else None, newest_version, path, what)
    return dict(document)


def read_toml(path: Path, what: str, newest_version: int) -> dict[str, Any]:
    """The keys of a file that people write, apart from its format version, which they may leave out."""
    try:
        document = tomllib.loads(read_text(path, what))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SetupError(
            f"{path} is not valid TOML: {error}. Write one key = value a line. Text needs straight quotes, decimals a "
            "point, and true and false lower case."
        ) from None
    check_version(document.pop("format_version", newest_version), newest_version, path, what)
    return document


def check_version(found: object, newest_version: int, path: Path, what: str) -> None:
    if not isinstance(found, int) or found < 1:
        raise SetupError(f"{path} is not a {what}: it has no valid format_version. Check that it is the right file.")
    if found > newest_version:
        raise SetupError(
            f"{path} is a {what} of format {found}, from a newer servo-rl; this one reads up to format "
            f"{newest_version}. Upgrade servo-rl."
        )


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` in one step, so that a crash or a full disk leaves the old file whole."""
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}. Free some space or choose another place.") from None


def write_json(path: Path, document: dict[str, Any], version: int, indent: int | None = 1) -> None:
    write_atomically(path, json.dumps({"format_version": version, **document}, indent=indent) + "\n")

"""How a keyword declares its type, limits and help, once for both Python and the command line."""

import functools
import inspect
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

import numpy as np

from servo_rl.errors import SetupError, explained, shortened, suggest

LONGEST_ARGUMENT = 4096  # characters, as for a path on Linux
LARGEST_NUMBER = 1e18
TYPE_WORDS: dict[object, str] = {
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    str: "text",
    Path: "a path",
}
TYPE_WORDS |= {type: "a class", Mapping: "a dict"}

Keywords = ParamSpec("Keywords")
Returned = TypeVar("Returned")


@dataclass(frozen=True, eq=False)
class Flag:
    """Marks a keyword as a flag, as in `Annotated[int | None, Flag("Help.", min=1)] = None`.

    The command line gives the first type of the union. The others are for Python alone.

    Attributes:
        help: For `--help`.
        metavar: The value's name there.
        positional: Whether the command line takes it without a name.
        min: The least that a number may be.
        max: The most.
    """

    help: str
    metavar: str | None = None
    positional: bool = False
    min: float | None = None
    max: float | None = None


def declared(parameter: inspect.Parameter) -> tuple[Flag, tuple[Any, ...]] | None:
    """A keyword's flag and the types that it takes, unless it is only for Python."""
    if get_origin(parameter.annotation) is not Annotated or not isinstance(get_args(parameter.annotation)[1], Flag):
        return None
    kind, flag = get_args(parameter.annotation)
    return flag, get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def checked(function: Callable[Keywords, Returned]) -> Callable[Keywords, Returned]:
    """Hold each argument to its declaration. The function gets plain `int`s and `float`s, and never NumPy's."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Keywords.args, **kwargs: Keywords.kwargs) -> Returned:
        if unknown := kwargs.keys() - signature.parameters.keys():
            hint = suggest(min(unknown), signature.parameters)
            raise TypeError(f"{function.__name__}() has no keyword {min(unknown)!r}. {hint}")
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            if declaration := declared(signature.parameters[name]):
                bound.arguments[name] = _accepted(name, value, *declaration)
        try:
            return function(*bound.args, **bound.kwargs)
        except (ModuleNotFoundError, OSError) as error:
            if (plain := explained(error)) is error:
                raise
            raise plain from error

    return call


def problem_with(value: object) -> str | None:
    """For the values that suit no flag. NaN, for one, passes every check of a range."""
    if isinstance(value, list | tuple):
        return next(filter(None, map(problem_with, value)), None)
    if isinstance(value, int | float):
        return None if abs(value) < LARGEST_NUMBER else "it must be a finite number of ordinary size."
    if not isinstance(value, str | Path):
        return None
    if len(str(value)) > LONGEST_ARGUMENT:
        return f"it is over {LONGEST_ARGUMENT} characters long."
    return "it holds a NUL character." if "\0" in str(value) else None


def path_of(given: Path | str | None) -> Path | None:
    return None if given is None else Path(given)


def paths_of(given: Sequence[Path | str] | Path | str) -> list[Path]:
    return [Path(given)] if isinstance(given, Path | str) else [Path(each) for each in given]


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return Path(value)
    if isinstance(value, list | tuple | range | Iterator):  # the last as for the paths of a glob
        return [_plain(each) for each in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _accepted(name: str, value: Any, flag: Flag, kinds: tuple[Any, ...]) -> object:
    value = _plain(value)
    if problem := problem_with(value):
        raise SetupError(f"Invalid value for {name}: {problem}")
    given = shortened(repr(value))
    if not any(_fits(value, kind) for kind in kinds):
        if get_origin(kinds[0]) is Literal:
            raise SetupError(f"Unknown {name} {given}. {suggest(str(value), get_args(kinds[0]))}")
        wanted = dict.fromkeys(_words_for(kind) for kind in kinds if kind is not NoneType)
        raise SetupError(f"{name} takes {' or '.join(wanted)}, not {given}.")
    least, most = -math.inf if flag.min is None else flag.min, math.inf if flag.max is None else flag.max
    if isinstance(value, int | float) and not least <= value <= most:
        raise SetupError(f"{name} = {given} is out of range. Choose from {least:,} to {most:,}.")
    return int(value) if kinds[0] is int and value is not None else value


def _fits(value: object, kind: Any) -> bool:
    if isinstance(kind, ForwardRef):  # by name, since these classes are slow to import
        return _name_of(kind) in (each.__name__ for each in type(value).__mro__)
    origin, inner = get_origin(kind), get_args(kind)
    if origin is Literal:
        return isinstance(value, str) and value in inner
    if origin in (Union, UnionType):
        return any(_fits(value, each) for each in inner)
    if kind in (int, float):
        return isinstance(value, int | float) and not isinstance(value, bool) and kind(value) == value  # as for 1e6
    if origin in (list, Sequence):
        return isinstance(value, list | tuple) and all(_fits(each, inner[0]) for each in value)
    return isinstance(value, origin or kind)


def _words_for(kind: Any) -> str:
    if isinstance(kind, ForwardRef):
        return f"a {_name_of(kind)}"
    return TYPE_WORDS.get(get_origin(kind) or kind, "a list")


def _name_of(kind: ForwardRef) -> str:
    return kind.__forward_arg__.removeprefix("servo_rl.")

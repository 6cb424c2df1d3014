"""A command's flags, made from the keywords of its function in the API."""

import inspect
from collections.abc import Callable
from types import NoneType
from typing import Annotated, Any

from typer import Argument, Option

from servo_rl.api.flags import declared
from servo_rl.api.options import Seed as Seed

Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout, and nothing else there.")]

Command = Callable[..., None]


def flags_of(function: Callable[..., object]) -> Callable[[Command], Command]:
    """The command gets `function`'s keywords as its `**flags`, and the first paragraph of its help."""

    def decorate(command: Command) -> Command:
        shared = [each for each in inspect.signature(function).parameters.values() if declared(each)]
        own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
        vars(command)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in (*shared, *own)])
        command.__doc__ = (inspect.getdoc(function) or "").partition("\n\n")[0]
        return command

    return decorate


def declare_to_typer(command: Command) -> None:
    """Turn each `Flag` in the command's signature into Typer's own."""
    parameters = [_for_typer(each) for each in inspect.signature(command).parameters.values()]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    if not (declaration := declared(parameter)):
        return parameter
    flag, kinds = declaration
    details: dict[str, Any] = {"help": flag.help, "metavar": flag.metavar, "min": flag.min, "max": flag.max}
    name = "--" + parameter.name.rstrip("_").replace("_", "-")
    info = Argument(**details) if flag.positional else Option(name, **details)
    return parameter.replace(annotation=Annotated[kinds[0] | None if NoneType in kinds else kinds[0], info])

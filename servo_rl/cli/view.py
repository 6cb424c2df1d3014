"""Looking at runs and passing them on: `watch`, `report` and `export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import servo_rl
from servo_rl.cli.options import Json, flags_of
from servo_rl.cli.session import session


def watch(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    as_json: Json = False,
) -> None:
    """Show the dashboard of a run in another terminal. Its keys work only in the run's own."""
    with session(as_json) as command:
        from servo_rl.ui.watch import watch as follow

        status = follow(folder)
        ended = status.ended and {"reason": status.ended.reason, "exit_code": status.ended.exit_code}
        command.output |= {"run": str(folder), "ended": ended, "silent": status.out_of_touch}


@flags_of(servo_rl.report)
def report(as_json: Json = False, **flags: Any) -> None:
    with session(as_json) as command:
        from servo_rl.ui.words import printable

        command.output["report"] = str(servo_rl.report(**flags))
        print(f"Wrote {printable(command.output['report'])}")


@flags_of(servo_rl.export)
def export(as_json: Json = False, **flags: Any) -> None:
    with session(as_json, live=True) as command:
        from servo_rl.ui.results import say

        command.result = result = servo_rl.export(**flags, progress=command.event_bus)
    if not as_json:
        say(f"Wrote {result.out}.", *result.notes)

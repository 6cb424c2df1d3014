"""What every command shares: signals, the live display, one message for a failure, the result and the exit code."""

import json
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from typing import Any

import typer

from servo_rl.driver.system import ENDING_SIGNALS
from servo_rl.errors import Interrupted, ServoRLError, SetupError, explained, readable
from servo_rl.event_bus import EventBus, Quit, cause_of
from servo_rl.ui.words import printable
from servo_rl.workflows.result import Result, result_so_far


@dataclass
class Invocation:
    """One command under way.

    Attributes:
        event_bus: Its link to the dashboard.
        result: Its workflow's, once that has returned.
        output: What the command itself adds to `--json`, such as the path of a report.
    """

    event_bus: EventBus = field(default_factory=EventBus)
    result: Result = field(default_factory=Result)
    output: dict[str, Any] = field(default_factory=dict)


@contextmanager
def session(as_json: bool, *, live: bool = False, keys: bool = True) -> Iterator[Invocation]:
    """Run a command. With `as_json`, stdout gets its result at the end and all else goes to stderr.

    `live` shows the dashboard, and `keys` lets it read stdin. Print results for people after the block.
    """
    command = Invocation()
    try:
        with ExitStack() as stack:
            stack.enter_context(_signals_as_exceptions(command.event_bus))
            if as_json:
                stack.enter_context(redirect_stdout(sys.stderr))
            if live:
                from servo_rl.ui.display import display

                stack.enter_context(display(command.event_bus, keys=keys))
            yield command
    except typer.Exit:
        raise
    except (Exception, KeyboardInterrupt) as error:
        command.result = result_so_far(error) or command.result
        raise typer.Exit(_report_failure(explained(error), command, as_json)) from None
    if as_json:
        print(json.dumps(command.result.summary() | command.output), flush=True)


def _report_failure(error: BaseException, command: Invocation, as_json: bool) -> int:
    result, ended = command.result, command.event_bus.ending_of(error)
    with suppress(OSError):  # after a hang-up there is no terminal to tell
        if not isinstance(error, ServoRLError | Quit | KeyboardInterrupt):
            vars(error).pop("__notes__", None)  # they are printed below
            traceback.print_exception(error)
        reason = "\n".join(map(printable, readable(ended.reason).split("\n")))
        print(f"Error: {reason}" if isinstance(error, SetupError) else reason, file=sys.stderr)
        for line in result.whereabouts():
            print(printable(line), file=sys.stderr)
        if as_json:
            ending = {"stopped": cause_of(error), "message": ended.reason}
            print(json.dumps(result.summary() | command.output | ending), flush=True)
    return ended.exit_code


@contextmanager
def _signals_as_exceptions(event_bus: EventBus) -> Iterator[None]:
    """The first signal unwinds the command. Later ones do not cut the clean-up short, but Ctrl+C hurries it."""
    # `nohup` asks for SIGHUP to be ignored.
    wanted = [each for each in ENDING_SIGNALS if each.name != "SIGHUP" or signal.getsignal(each) != signal.SIG_IGN]
    received = []

    def interrupt(number: int, _frame: object) -> None:
        received.append(number)
        if number == signal.SIGINT or len(received) == 1:  # one hang-up or `timeout` may send its signal twice
            event_bus.count_press()
        if len(received) == 1:
            raise Interrupted(number)

    earlier = {number: signal.signal(number, interrupt) for number in wanted}
    try:
        yield
    finally:
        if not received:
            for number, handler in earlier.items():
                signal.signal(number, handler)

"""The `servo-rl` command. Each command imports what it needs only when it runs, so `--help` is quick."""

import atexit
import gc
import json
import os
import sys
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from servo_rl.api.flags import problem_with
from servo_rl.cli import connect, learn, transfer, twins, use, view
from servo_rl.cli.options import declare_to_typer
from servo_rl.cli.streams import tolerant_streams
from servo_rl.errors import readable

OBJECTS_PER_COLLECTION = 20_000


class _Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        for parameter in self.params:
            if problem := problem_with(ctx.params.get(parameter.name)):
                raise typer.BadParameter(problem, ctx, param_hint=parameter.opts[0])
        return super().invoke(ctx)


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and (problem := problem_with(args[0])):
            raise typer.BadParameter(problem, ctx, param_hint="COMMAND")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """A command line that is refused before its command starts still owes `--json` one object."""
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            error.message = readable(error.message)
            if as_json:
                print(json.dumps({"stopped": "error", "message": readable(error.format_message())}))
            raise


app = typer.Typer(
    cls=_Commands,
    help="Reinforcement learning on real hobby servos. Start with `servo-rl demo`.",
    epilog=(
        "A bench is your set-up, as its file describes it: the servos, what they carry, and their limits. "
        "A twin is a simulator that is fitted to those servos. A policy is a learned controller, and the stock "
        "controller is the servo's own position loop. The mock is an emulated servo, for trials with no hardware."
    ),
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _name, _command, _summary in (
    ("demo", transfer.demo, "Try the whole path on an emulated servo."),
    ("scan", connect.scan, "Find servos."),
    ("calibrate", connect.calibrate, "Write a bench file, as you move the joints by hand."),
    ("identify", twins.identify, "Move the servo briefly, and fit its twin."),
    ("transfer", transfer.transfer, "Train a policy on the twin, and check it on the servo."),
    ("run", use.run, "Use a policy."),
    ("eval", use.evaluate, "Compare a policy with the stock controller."),
    ("train", learn.train, "Learn a task, in simulation or on the servo."),
    ("tune", learn.tune, "Search for better settings for `train`."),
    ("recipe", learn.recipe, "Print the settings that `train` uses."),
    ("fit", twins.fit, "Fit a twin to logs."),
    ("replay", twins.replay, "Score a twin on logs."),
    ("export", view.export, "Write a policy or a twin for other tools."),
    ("watch", view.watch, "Show the dashboard of a run in another terminal."),
    ("report", view.report, "Write a run's report as one HTML file."),
    ("wear", use.wear, "Show each servo's wear, and what is left of its budget."),
    ("emulate", connect.emulate, "Serve emulated servos on a pseudo-terminal."),
):
    declare_to_typer(_command)
    app.command(_name, cls=_Command, short_help=_summary)(_command)


def main() -> None:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the networks are too small to gain from threads
    # Imports make many objects that are never garbage, and searching them was a tenth of a short command.
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    if not any(":" in argument for argument in sys.argv):  # a task in file.py:Class may have left files open
        atexit.register(gc.freeze)  # so that they are not searched at exit either
    with tolerant_streams():
        app(prog_name="servo-rl")

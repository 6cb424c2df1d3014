"""The `servo-rl` command. Each command imports what it needs only when it runs, so `--help` is quick."""

import json
import os
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from servo_rl.api.flags import problem_with
from servo_rl.cli import connect, learn, transfer, twins, use, view
from servo_rl.cli.options import declare_to_typer
from servo_rl.cli.streams import tolerant_streams
from servo_rl.errors import readable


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
    help="Reinforcement learning on a real hobby servo. Start with `servo-rl demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(transfer.demo)
app.command()(transfer.transfer)
app.command()(learn.train)
app.command()(learn.tune)
app.command()(learn.recipe)
app.command("eval")(use.evaluate)
app.command()(use.run)
app.command()(use.wear)
app.command()(connect.scan)
app.command()(connect.calibrate)
app.command()(twins.identify)
app.command()(twins.fit)
app.command()(twins.replay)
app.command()(view.watch)
app.command()(view.report)
app.command()(view.export)
app.command()(connect.emulate)
for _registered in app.registered_commands:
    assert _registered.callback
    declare_to_typer(_registered.callback)
    _registered.cls = _Command


def main() -> None:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the networks are too small to gain from threads
    with tolerant_streams():
        app(prog_name="servo-rl")

"""The `servo-rl` command. Each command imports what it needs only when it runs, so `--help` is quick."""

import io
import os
import sys

import typer

from servo_rl.cli import connect, learn, transfer, twins, use, view

app = typer.Typer(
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
app.command()(connect.emulate)


def main() -> None:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the networks are too small to gain from threads
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    app(prog_name="servo-rl")

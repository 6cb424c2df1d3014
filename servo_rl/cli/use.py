"""Commands that use a policy, `eval` and `run`, and `wear`, which shows what that has cost."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import servo_rl
from servo_rl.api.options import Port
from servo_rl.cli.options import Json, flags_of
from servo_rl.cli.session import session
from servo_rl.errors import SetupError


@flags_of(servo_rl.evaluate)
def evaluate(
    min_success: Annotated[float, Option(min=0, max=1, help="Exit with code 1 below this success rate.")] = 0.0,
    as_json: Json = False,
    **flags: Any,
) -> None:
    with session(as_json, live=True) as command:
        from servo_rl.ui.results import comparison_table, say, verdict

        command.result = result = servo_rl.evaluate(**flags, progress=command.event_bus)
    if not as_json:
        say(comparison_table(result.task, {result.backend: result.summary()}), verdict(result.summary()))
    if result.policy.success_rate < min_success:
        found = f"{result.policy.success_rate:.1%} of {result.policy.episodes} episodes"
        print(f"Success rate {found} is below {min_success:.1%}.", file=sys.stderr)
        raise typer.Exit(1)


@flags_of(servo_rl.run)
def run(as_json: Json = False, **flags: Any) -> None:
    with session(as_json, live=True, keys=flags["goal"] != ["-"]) as command:
        from servo_rl.ui.results import say

        command.result = result = servo_rl.run(**flags, progress=command.event_bus)
    if not as_json:
        say(f"Ran {result.steps} steps in {result.seconds:.1f} s.", *result.ending())


def wear(
    bench: Annotated[Path | None, Option(help="Bench file. Without one, every servo on record.")] = None,
    port: Port = None,
    as_json: Json = False,
) -> None:
    """Show each servo's wear by day, and what is left of today's budget."""
    with session(as_json) as command:
        from servo_rl.bench.file import load_bench
        from servo_rl.safety.wear_record import known_wear, wear_summary
        from servo_rl.ui.results import say
        from servo_rl.ui.wear import wear_tables

        if port and not bench:
            raise SetupError("--port says where a bench is plugged in. Add --bench, or leave both out.")
        loaded = bench and load_bench(bench, twins=False)
        command.output["servos"] = wear_summary(replace(loaded, port=port or loaded.port)) if loaded else known_wear()
    if not as_json:
        say(*wear_tables(command.output["servos"]))

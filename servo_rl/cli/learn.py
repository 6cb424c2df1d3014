"""Commands that learn: `train`, `tune` and `recipe`."""

from typing import Any

import servo_rl
from servo_rl.api.options import Algo, BenchFile, ControlMode, TaskName
from servo_rl.cli.options import Json, flags_of
from servo_rl.cli.session import session

ENDINGS = {
    "converged": "it had stopped improving",
    "steps": "the cap on steps ran out",
    "time": "the time ran out",
}


@flags_of(servo_rl.train)
def train(as_json: Json = False, **flags: Any) -> None:
    with session(as_json, live=True) as command:
        command.result = result = servo_rl.train(**flags, progress=command.event_bus)
    if not as_json:
        _say_trained(result.summary())


@flags_of(servo_rl.tune)
def tune(as_json: Json = False, **flags: Any) -> None:
    from servo_rl.ui.results import say

    with session(as_json, live=True) as command:
        command.result = result = servo_rl.tune(**flags, progress=command.event_bus)
    if not as_json:
        scores = {"The best candidate": result.score, "The shipped recipe": result.recipe_score}
        say(
            f"{result.trials} trials. A lower score is better.",
            *(f"{who} scores {score:.2f}." for who, score in scores.items() if score is not None),
            f"Use the best with: servo-rl train {flags['task']} --settings {result.settings}",
        )


def recipe(task: TaskName, algo: Algo = None, control: ControlMode = None, bench: BenchFile = None) -> None:
    """Print a task's settings for simulation, with what each means, as a file for `train --settings`."""
    from servo_rl.bench.builtin import choose_bench
    from servo_rl.learning.recipes import recipe, settings_text
    from servo_rl.tasks import find_task

    with session(as_json=False):
        kind = find_task(task)
        print(settings_text(recipe(kind(choose_bench(bench, kind.builtin_bench, "fast"), control), algo)), end="")


def _say_trained(outcome: dict[str, Any]) -> None:
    from servo_rl.ui.results import comparison_table, say, verdict

    if evaluation := outcome.get("evaluation"):
        say(comparison_table("The best policy", {outcome["backend"]: evaluation}), verdict(evaluation))
    why = "" if outcome["stopped"] == "solved" else f": {ENDINGS.get(outcome['stopped'], outcome['stopped'])}"
    say(
        f"{'Solved' if outcome['solved'] else 'Not solved'}. "
        f"Stopped after {outcome['steps']:,} steps and {outcome['seconds']:.1f} s{why}.",
    )
    if "servo_seconds" in outcome:
        say(f"Torque was on for {outcome['servo_seconds']:.0f} s.")
    if outcome.get("kept_original"):
        say("Nothing beat the policy that it started from, so that one was kept.")
    say(f"Policy: {outcome['policy']}")

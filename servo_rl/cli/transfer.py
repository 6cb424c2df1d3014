"""The whole path in one command: `transfer`, and `demo`."""

from typing import Any

import servo_rl
from servo_rl.api.flags import path_of
from servo_rl.api.options import OutFolder, Seed
from servo_rl.cli.options import Json, flags_of
from servo_rl.cli.session import session


def demo(out: OutFolder = None, seed: Seed = 0, as_json: Json = False) -> None:
    """The whole path on an emulated servo. Needs no hardware."""
    with session(as_json, live=True) as command:
        from servo_rl.ui.report import write_report
        from servo_rl.ui.results import say, transfer_summary
        from servo_rl.workflows.demo import demo

        command.result = result = demo(command.event_bus, path_of(out), seed)
        folders = [each.run for each in result.tasks.values() if each.run]
        command.output["report"] = report = str(write_report(folders, folders[0] / "report.html"))
    if not as_json:
        for task, each in result.tasks.items():
            say(*transfer_summary(task, each.summary()), "")
        say(
            "The servo was emulated: no hardware moved. Its motor and load differed from what the learner was told.",
            f"Report: {report}",
        )


@flags_of(servo_rl.transfer)
def transfer(as_json: Json = False, **flags: Any) -> None:
    with session(as_json, live=True) as command:
        from servo_rl.ui.results import say, transfer_summary

        command.result = result = servo_rl.transfer(**flags, progress=command.event_bus)
        command.output["report"] = str(result.report)
    if not as_json:
        emulated = ["The servo was emulated: no hardware moved."] if flags["backend"] == "mock" else []
        say(*transfer_summary(flags["task"], result.summary()), *emulated, f"Report: {result.report}")

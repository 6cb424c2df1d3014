"""Commands that make and score twins: `identify`, `fit` and `replay`."""

import math
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import servo_rl
from servo_rl.cli.options import Json, flags_of
from servo_rl.cli.session import session

if TYPE_CHECKING:
    from servo_rl.sysid.store import Stored
    from servo_rl.workflows.fit import ReplayResult
    from servo_rl.workflows.identify import Identified

NOTABLE_PAYLOAD_KG = 0.02


@flags_of(servo_rl.identify)
def identify(as_json: Json = False, **flags: Any) -> None:
    with session(as_json, live=True) as command:
        command.result = result = servo_rl.identify(**flags, progress=command.event_bus)
    if not as_json:
        assert result.found
        _tell_identified(result.found, result.stored)


@flags_of(servo_rl.fit)
def fit(as_json: Json = False, **flags: Any) -> None:
    with session(as_json) as command:
        from servo_rl.ui.progress import progress_line
        from servo_rl.ui.results import say

        with progress_line(command.event_bus):
            command.result = result = servo_rl.fit(**flags, progress=command.event_bus)
        _tell_replayed(result)
        if result.obstructed_s >= 1:
            say(f"The fit left out {result.obstructed_s:.0f} s in which a joint seemed to be held back.")
        say(*_payload_lines(result.payload_kg), *(f"Warning: {message}" for message in result.warnings))
        say(f"Wrote {result.out}." + (f" The twin that was there is now {result.earlier}." if result.earlier else ""))
        say("This is the error on the logs that it was fitted to. `servo-rl replay` tests it on others.")


@flags_of(servo_rl.replay)
def replay(
    seed: Annotated[int, Option(hidden=True)] = 0,  # so that `fit`'s flags work here; nothing is random
    as_json: Json = False,
    **flags: Any,
) -> None:
    with session(as_json) as command:
        command.result = result = servo_rl.replay(**flags)
        _tell_replayed(result)


def _tell_replayed(result: "ReplayResult") -> None:
    from servo_rl.ui.results import say

    replays = dict(zip(result.paths, result.replays.each, strict=True))
    say(*(f"{each.mae_deg:8.3f}  {path}" for path, each in replays.items()))
    for path, each in replays.items():
        counts = {"Failed reads": each.failed_reads, "Lines that are no rows": each.skipped_lines}
        say(*(f"{what} left out of {path}: {count}." for what, count in counts.items() if count))
    if len(joints := result.replays.by_joint()) > 1:
        say("By joint: " + ", ".join(f"{name} {each.mae_deg:.3f}" for name, each in joints.items()) + ".")
    say(*(f"{name}: {each.sensor.words(each.mae_rad)} of error." for name, each in result.sensors.items()))
    say(f"Mean absolute error: {result.mae_deg:.3f} degrees.")


def _payload_lines(payload_kg: float | None) -> list[str]:
    if payload_kg is None or payload_kg < NOTABLE_PAYLOAD_KG:
        return []
    return [f"The tip carries about {1000 * payload_kg:.0f} g more than the description says."]


def _tell_identified(found: "Identified", stored: dict[str, "Stored"]) -> None:
    from servo_rl.ui.bench_facts import passive_words
    from servo_rl.ui.results import say

    for files in dict.fromkeys(stored.values()):
        joints = [joint for joint in found.bench.joints if stored[joint.name] == files and joint.name in found.held_out]
        for joint in joints:
            servo, load = joint.actuator, joint.load
            say(
                f"{joint.name}: {found.held_out[joint.name].mae_deg:.2f} degrees of error on unseen motion.",
                f"  Load about {load.gravity_nm:.3f} N m and {load.inertia_kg_m2:.5f} kg m2, friction "
                f"{servo.coulomb_nm + servo.stribeck_nm:.4f} N m, delay {1000 * max(servo.delay_s, 0):.0f} ms, "
                f"backlash {math.degrees(servo.backlash_rad):.2f} degrees.",
            )
        lines = [*_payload_lines(found.payload_kg), f"Wrote {files.twin} and {files.twin.with_suffix('.png')}."]
        if found.bench.path:
            lines += [
                "Entered it in the bench file." if files.entered else "The bench file keeps its real servo's twin."
            ]
        if files.earlier:
            lines += [f"The twin that it replaces is still in {files.earlier}."]
        if joints[0].twin and joints[0].twin.emulated:
            lines += ["The servo was emulated, so this twin is never used for a real one."]
        say(*(("  " if found.payload_kg is None else "") + line for line in lines))
    for sensor in found.bench.sensors:
        unseen = found.sensors_held_out.get(sensor.name)
        error = f"{sensor.words(unseen.mae_rad)} of error on unseen motion" if unseen else "fitted"
        say(f"{sensor.name}: {error}.", *(f"  {line}" for line in passive_words(sensor)))
    say(f"{found.servo_seconds:.0f} s under torque.", *found.advice)

"""The dialogue of `calibrate`."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from rich.prompt import Confirm, IntPrompt, Prompt

from servo_rl.driver.bench_writer import JointCalibration
from servo_rl.driver.calibrate import COMMON_BAUD, Calibration, ServoChanges, Sweep, find_servos, listed
from servo_rl.driver.scan import OpenPort
from servo_rl.errors import SetupError
from servo_rl.ui.results import say
from servo_rl.ui.terminal import Keyboard

REFRESH_S = 0.02

Result = TypeVar("Result")


class _GaveUp(SetupError):
    """The user does not want to try again."""


def guide(line: OpenPort, servo_id: int | None, path: Path, plan: ServoChanges) -> Calibration:
    """Asks for whatever `plan` leaves open, then has the user move the joint."""
    servos = find_servos(line, servo_id)
    say(f"Found: id {listed(servos)}.")
    try:
        ids = [str(each.id) for each in servos]
        chosen = Prompt.ask("Which id", choices=ids) if len(servos) > 1 else ids[0]
        calibration = Calibration(line, servos[ids.index(chosen)], path)
        plan = until_it_works(lambda: _ask_plan(calibration, plan))
        if calibration.torque_on:
            Prompt.ask("Torque is on, and will go off. Hold the load, then press Enter")
        calibration.let_go()
        calibration.expose_encoder()
        say("Torque is off. Turn the joint slowly: the gears are driven backwards.")
        until_it_works(lambda: calibration.finish(plan, _measure(calibration)))
    except EOFError:
        raise SetupError("The input ended, and nothing was saved. With --range-deg, nothing is asked.") from None
    return calibration


def until_it_works(attempt: Callable[[], Result]) -> Result:
    while True:
        try:
            return attempt()
        except _GaveUp:  # at a step within this one
            raise
        except SetupError as error:
            say(*str(error).splitlines())
            if not Confirm.ask("Try again?", default=True):
                raise _GaveUp("Nothing was saved.") from None


def _ask_plan(calibration: Calibration, plan: ServoChanges) -> ServoChanges:
    found, taken = calibration.found, calibration.ids_in_file
    if found.id in taken and not plan.overwrite and plan.id is None:
        question = f"The file has a servo with id {found.id}. Is this that servo, to be calibrated again?"
        plan = replace(plan, overwrite=Confirm.ask(question, default=False))
    if plan.name is None and not plan.overwrite:
        plan = replace(plan, name=Prompt.ask("A name for the joint, such as elbow (Enter for none)").strip() or None)

    needs_id = found.id in taken and not plan.overwrite
    offer = f"Change its id ({found.id}), baud rate ({found.baud}) or return delay ({calibration.return_delay_us} us)?"
    if (plan.id, plan.baud, plan.return_delay_us) == (None, None, None) and (
        needs_id or Confirm.ask(offer, default=False)
    ):
        plan = replace(
            plan,
            id=IntPrompt.ask(
                "Id (each servo on a line needs its own)", default=max(taken) + 1 if needs_id else found.id
            ),
            baud=IntPrompt.ask(
                "Baud rate (the same for every servo on a line)", default=calibration.baud_in_file or COMMON_BAUD
            ),
            return_delay_us=IntPrompt.ask("Return delay, in us", default=0),
        )
    calibration.check(plan)
    return plan


def _measure(calibration: Calibration) -> JointCalibration:
    rad_per_count = calibration.found.model.rad_per_count
    say("1. Hold the joint where 0 degrees should be (a hanging load: straight down), then press Enter.")
    follow(lambda: f"encoder count {calibration.count()} of {calibration.found.model.counts}")
    sweep = Sweep(calibration.count(), rad_per_count)

    def look() -> str:
        sweep.add(calibration.count())
        return f"{sweep.angle_deg:+.1f} deg, swept {sweep.lowest_deg:+.0f} to {sweep.highest_deg:+.0f}"

    say("2. Turn it 10 degrees or more the way that should count as positive, then press Enter.")
    follow(look)
    sweep.face_positive()
    say("3. Turn it to each end of its safe travel (a full turn, if it has no ends), then press Enter.")
    follow(look)
    return sweep.mounting()


def follow(look: Callable[[], str]) -> None:
    """Show a live line until Enter is pressed."""
    keyboard, typed = Keyboard(sys.stdin.fileno()), ""
    try:
        while not {"\r", "\n"} & set(typed):
            typed = keyboard.read(REFRESH_S)
            print(f"\r   {look():<36}", end="", flush=True)
    finally:
        keyboard.restore()
        print()

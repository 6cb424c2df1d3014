"""Every failure that a user can meet, with the exit code that the command line gives it."""

import difflib
from collections.abc import Iterable


class ServoRLError(Exception):
    """A failure whose message names the cause and the remedy."""

    exit_code = 2


class SetupError(ServoRLError, ValueError):
    """Bad input or set-up. Nothing moved."""


class SafetyStop(ServoRLError):
    """A fault, a spent budget or the stop key ended the run. `cause` is a short, stable name such as "jam"."""

    exit_code = 3

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(cause, message)
        self.cause = cause
        self.message = message

    def __str__(self) -> str:
        return self.message


class TorqueNotConfirmed(SafetyStop):
    """Torque could not be read back as off: the user must cut the power."""

    exit_code = 4


class Interrupted(KeyboardInterrupt):
    """A signal asked the program to end."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number


def suggest(given: str, choices: Iterable[str]) -> str:
    """The sentence that follows "unknown name": the nearest choice, or all of them."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(given.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from: {', '.join(by_lower_case.values())}."

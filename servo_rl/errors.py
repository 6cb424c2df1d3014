"""Every failure that a user can meet, with the exit code that the command line gives it."""

import difflib
from collections.abc import Iterable

LONGEST_LINE, LONGEST_MESSAGE = 800, 3000  # in characters


class ServoRLError(Exception):
    """A failure whose message names the cause and the remedy."""

    exit_code = 2

    def __str__(self) -> str:
        return readable(super().__str__())


class SetupError(ServoRLError, ValueError):
    """Bad input or set-up. Nothing moved."""


class SafetyStop(ServoRLError):
    """A fault, a spent budget or the stop key ended the run. `cause` is a short, stable name such as "jam"."""

    exit_code = 3

    def __init__(self, cause: "str | SafetyStop", message: str = "") -> None:
        """Gymnasium's async vector env raises a subprocess's `error` again as `type(error)(error)`."""
        self.cause: str = cause if isinstance(cause, str) else cause.cause
        self.message: str = message if isinstance(cause, str) else cause.message
        super().__init__(self.cause, self.message)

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


def explained(error: BaseException) -> BaseException:
    """A `SetupError` in place of one that has a plain remedy, or else `error` itself."""
    if isinstance(error, ModuleNotFoundError):
        return SetupError(f"This needs {error.name}, which is not installed. Run `pip install .` in the clone.")
    # Any look at a path can fail, such as at a name that is too long or inside a folder that is someone else's.
    if isinstance(error, OSError) and error.filename is not None:
        return SetupError(f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions.")
    return error


def shortened(text: str, most: int = 80) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"


def readable(message: str) -> str:
    """A message may quote a value of any size. Its start names the cause and its end the remedy, so those are kept."""
    lines = (" ".join(shortened(word, LONGEST_LINE // 2) for word in line.split(" ")) for line in message.split("\n"))
    return shortened("\n".join(shortened(line, LONGEST_LINE) for line in lines), LONGEST_MESSAGE)


def suggest(given: str, choices: Iterable[str]) -> str:
    """The sentence that follows "unknown name": the nearest choice, or all of them."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(shortened(given).lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from: {', '.join(by_lower_case.values())}."

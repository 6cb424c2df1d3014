"""What every workflow returns. One that is stopped hands over what it had, on the exception."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from servo_rl.event_bus import cause_of


@dataclass(kw_only=True)
class Result:
    """A workflow fills its result as it goes.

    Attributes:
        stopped: A short, stable name for why it ended, such as "solved", "time" or "jam".
        run: Its run folder, if it has one.
        kept: After a failure, sentences that say what was saved and how to use it.
    """

    stopped: str | None = None
    run: Path | None = None
    kept: list[str] = field(default_factory=list, repr=False)

    def figures(self) -> dict[str, Any]:
        """The part of `summary` that is the workflow's own."""
        return {}

    def summary(self) -> dict[str, Any]:
        """What `--json` prints, and `run.json` keeps."""
        shared = {"run": self.run and str(self.run), "stopped": self.stopped, "kept": self.kept}
        return self.figures() | {key: value for key, value in shared.items() if value}

    def whereabouts(self) -> list[str]:
        """After a stop, where the work so far is."""
        return [*([f"The run so far is in {self.run}."] if self.run else []), *self.kept]

    @contextmanager
    def attached_to_errors(self) -> Iterator[None]:
        """Any exception that leaves the block carries this as its `result`."""
        try:
            yield
        except BaseException as error:
            self.stopped = cause_of(error)
            vars(error)["result"] = self
            raise


def result_so_far(error: BaseException | None) -> Result | None:
    """What the workflow had when `error` ended it, even if a failure in cleaning up has replaced that error."""
    while error is not None and not isinstance(vars(error).get("result"), Result):
        error = error.__context__
    return vars(error)["result"] if error else None

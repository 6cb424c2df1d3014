"""The event bus of one call, and the line that shows its progress."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from servo_rl.event_bus import EventBus
from servo_rl.workflows.result import result_so_far

Progress = bool | EventBus  # whether to show it, or a bus for whoever watches and stops the call themselves


@contextmanager
def watched(progress: Progress) -> Iterator[EventBus]:
    """An exception that leaves the block has the work so far as its `result`, and notes that say where that is."""
    from servo_rl.ui.progress import progress_line

    event_bus = progress if isinstance(progress, EventBus) else EventBus()
    try:
        with progress_line(event_bus) if progress and event_bus is not progress else nullcontext():
            yield event_bus
    except BaseException as error:
        vars(error)["result"] = result = result_so_far(error)
        for line in result.whereabouts() if result else ():
            error.add_note(line)
        raise

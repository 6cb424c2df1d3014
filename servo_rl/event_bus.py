"""The link between a run and whoever watches it: events go out, the operator's keys come in."""

import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from servo_rl.errors import Interrupted, SafetyStop, ServoRLError
from servo_rl.events import Ended, Event, Started, State

QUEUE_LENGTH = 10_000


class Quit(Exception):
    """The operator asked to save and quit."""


def stopped_by_operator() -> SafetyStop:
    return SafetyStop("stop key", "Stopped by the stop key.")


def cause_of(error: BaseException) -> str:
    """The short name of why a run stopped."""
    if isinstance(error, SafetyStop):
        return error.cause
    return "quit" if isinstance(error, Quit) else "interrupted" if isinstance(error, KeyboardInterrupt) else "error"


def drain(queue: deque[Event]) -> list[Event]:
    """Take what is in a subscriber's queue now, while other threads may add to it."""
    return [queue.popleft() for _ in range(len(queue))]


class EventBus:
    """Safe to use from any thread. With no subscriber and no operator it does nothing."""

    def __init__(self) -> None:
        self._queues: list[deque[Event]] = []
        self._has_armed = self._pressed = False
        self.stop_hooks: list[Callable[[], None]] = []  # an armed backend adds one that stops it at once
        self.stopping = threading.Event()
        self.hurrying = threading.Event()  # after a second press: an arm is not let down, and torque goes off now
        self.quitting = threading.Event()
        self.paused = threading.Event()
        self.goal_nudges_deg: deque[tuple[int, float]] = deque()  # (joint, change) from the arrow keys
        self.motion_burst = (0.0, 0)  # when it ends, and the events left in it: see env.motion

    @property
    def watched(self) -> bool:
        return bool(self._queues)

    def subscribe(self) -> deque[Event]:
        """A queue to `drain`. A reader that falls behind loses its oldest events and delays nobody."""
        queue: deque[Event] = deque(maxlen=QUEUE_LENGTH)
        self._queues.append(queue)
        return queue

    def emit(self, event: Event) -> None:
        if isinstance(event, State) and event.torque == "on":
            self._has_armed = True
        for queue in self._queues:
            queue.append(event)

    @contextmanager
    def reporting(self, started: Started) -> Iterator[None]:
        """Frame a run with its first and last events, however it ends."""
        self.emit(started)
        try:
            yield
        except BaseException as error:
            self.emit(self.ending_of(error))
            raise
        self.emit(Ended("Done.", 0))

    def ending_of(self, error: BaseException) -> Ended:
        """The event that says why a run stopped."""
        if isinstance(error, Quit):
            return Ended("Saved and quit.", 0)
        if isinstance(error, KeyboardInterrupt):
            exit_code = error.exit_code if isinstance(error, Interrupted) else 128 + signal.SIGINT
            return Ended(f"Interrupted by {signal.Signals(exit_code - 128).name}.", exit_code)
        if isinstance(error, ServoRLError):
            # Code 2 promises that nothing moved, so after arming even a full disk counts as a stop.
            exit_code = max(error.exit_code, SafetyStop.exit_code) if self._has_armed else error.exit_code
            return Ended(str(error), exit_code)
        return Ended(f"{type(error).__name__}: {error}", SafetyStop.exit_code)

    def stop(self) -> None:
        """The stop key. It acts from the caller's thread, whatever the run is busy with."""
        self.count_press()
        self.stopping.set()
        for stop in list(self.stop_hooks):
            stop()

    def count_press(self) -> None:
        """Of the stop key or of Ctrl+C."""
        if self._pressed:
            self.hurrying.set()
        self._pressed = True

    def check(self) -> None:
        """Where a run obeys its operator: raises after a stop or a quit, and waits out a pause."""
        while True:
            if self.stopping.is_set():
                raise stopped_by_operator()
            if self.quitting.is_set():
                raise Quit
            if not self.paused.is_set():
                return
            time.sleep(0.02)

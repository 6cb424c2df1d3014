"""The link between a run and whoever watches it: events go out, the operator's keys come in."""

import threading
import time
from collections import deque
from collections.abc import Callable

from servo_rl.errors import SafetyStop
from servo_rl.events import Event

QUEUE_LENGTH = 10_000


class Quit(Exception):
    """The operator asked to save and quit."""


def stopped_by_operator() -> SafetyStop:
    return SafetyStop("stop key", "Stopped by the stop key.")


class Monitor:
    """Safe to use from any thread. With no subscriber and no operator it does nothing."""

    def __init__(self) -> None:
        self._queues: list[deque[Event]] = []
        self.stop_hooks: list[Callable[[], None]] = []  # an armed backend adds one that cuts torque at once
        self.stopping = threading.Event()
        self.quitting = threading.Event()
        self.paused = threading.Event()
        self.goal_nudges_deg: deque[tuple[int, float]] = deque()  # (joint, change) from the arrow keys

    @property
    def watched(self) -> bool:
        return bool(self._queues)

    def subscribe(self) -> deque[Event]:
        """A queue to `popleft` from. A reader that falls behind loses its oldest events and delays nobody."""
        queue: deque[Event] = deque(maxlen=QUEUE_LENGTH)
        self._queues.append(queue)
        return queue

    def emit(self, event: Event) -> None:
        for queue in self._queues:
            queue.append(event)

    def stop(self) -> None:
        """The stop key. It acts from the caller's thread, whatever the run is busy with."""
        self.stopping.set()
        for cut_torque in list(self.stop_hooks):
            cut_torque()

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

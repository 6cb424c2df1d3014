"""The operator's keys. They are read in a thread that never draws, so a frozen terminal cannot hold them up."""

import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from servo_rl.event_bus import EventBus
from servo_rl.ui.status import RunStatus
from servo_rl.ui.terminal import Keyboard, ignore_job_control

NUDGE_DEG = 5.0
POLL_S = 0.05
# An escape sequence is one key: F1 and F2 end in "P" and "Q".
ONE_KEY = re.compile(r"\x1b[\[O][0-9;]*[@-~]|.", re.DOTALL)
ARROWS = {"A": "up", "B": "down", "C": "right", "D": "left"}
NUDGES = {"right": (0, NUDGE_DEG), "left": (0, -NUDGE_DEG), "up": (1, NUDGE_DEG), "down": (1, -NUDGE_DEG)}
CHOICES = {"up": -1, "down": 1}  # of a joint, on an arm


def has_keyboard() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


@contextmanager
def listening(on_key: Callable[[str], None]) -> Iterator[None]:
    """Calls `on_key` with a lower-case character, or an arrow's direction."""
    finished = threading.Event()
    reader = threading.Thread(target=_read, args=(Keyboard(sys.stdin.fileno()), on_key, finished), name="keys")
    try:
        reader.start()
        yield
    finally:
        finished.set()
        reader.join()


def obey(event_bus: EventBus, status: RunStatus, key: str) -> None:
    if key == " ":
        event_bus.stop()
    elif key == "q":
        event_bus.quitting.set()
    elif key == "p" and event_bus.paused.is_set():
        event_bus.paused.clear()
    elif key == "p":
        event_bus.paused.set()
    elif key in CHOICES and status.is_arm:
        status.joint_choice += CHOICES[key]
    # A goal that moved during a pause would make the servo jump when it resumes.
    elif key in NUDGES and status.moves_goal and not event_bus.paused.is_set():
        joint, change_deg = NUDGES[key]
        joint = status.chosen_joint if status.is_arm else min(joint, len(status.joint_names) - 1)
        event_bus.goal_nudges_deg.append((joint, change_deg))


def hints(status: RunStatus) -> dict[str, str]:
    """What each key of `obey` does now."""
    shown = {"space": "STOP", "p": "resume" if status.request == "paused" else "pause", "q": "save and quit"}
    arrows = {"↑↓": "joint", "←→": "goal"} if status.is_arm else {"arrows": "move the goal"}
    return shown | arrows if status.moves_goal else shown


def _read(keyboard: Keyboard, on_key: Callable[[str], None], finished: threading.Event) -> None:
    ignore_job_control()
    try:
        while not finished.is_set():
            for key in ONE_KEY.findall(keyboard.read(POLL_S)):
                on_key(key.lower() if len(key) == 1 else ARROWS.get(key[-1], ""))
    finally:
        keyboard.restore()

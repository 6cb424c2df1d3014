"""Where `run` gets its goals: a list, a stream of lines, or the arrow keys."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TextIO

import numpy as np

from servo_rl.backend import Array
from servo_rl.errors import SetupError
from servo_rl.event_bus import EventBus
from servo_rl.events import Notice
from servo_rl.tasks import Task
from servo_rl.workflows.goal_lines import GoalLines

REACHED_RAD = math.radians(1)
PATH_STEP_RAD = math.radians(5)  # listed goals closer together than this are points of one path
PATH_SPEED_SHARE = 0.4  # of the speed limit, at which such a path is followed
MOST_LINES_PER_STEP = 100
NAMED_SKIPS = 20


def angles_deg(goal: str | float | Sequence[float]) -> tuple[float, ...]:
    text = _as_text(goal)
    try:
        return tuple(float(part) for part in text.replace(",", " ").split())
    except ValueError:
        raise SetupError(f"A goal is an angle in degrees for each joint, such as 30 or 20,-45, not {text!r}.") from None


def parse_goal(goal: str | float | Sequence[float], task: Task) -> Array:
    return task.goal_from_degrees(angles_deg(goal))


def goal_texts(given: object, size: int) -> list[str]:
    """One goal or a list of them, as the command line would give them. Each goal has `size` numbers."""
    if not isinstance(given, list | tuple):
        return [] if given is None else [_as_text(given)]
    one_goal = size > 1 and given and all(isinstance(each, int | float) for each in given)
    return [_as_text(each) for each in ([given] if one_goal else given)]


def _as_text(goal: object) -> str:
    return ",".join(map(str, goal)) if isinstance(goal, list | tuple) else str(goal)


class Goals:
    """The task's own goals, until an arrow key takes over. `goal_rad` is None while the task chooses.

    Args:
        task: The task that is run.
        event_bus: Takes its events, and brings the operator's keys.
    """

    def __init__(self, task: Task, event_bus: EventBus) -> None:
        self.goal_rad: Array | None = None
        self.finished = False
        self._task, self._event_bus = task, event_bus
        self._due_s = 0.0  # when the next goal may take over

    def give_up(self) -> None:
        """Spend no more time on the present goal."""
        self._due_s = 0.0

    def update(self, time_s: float) -> None:
        self._next(time_s)
        task = self._task
        while self._event_bus.goal_nudges_deg and not task.continuous and task.goal_size is None:
            joint, change_deg = self._event_bus.goal_nudges_deg.popleft()
            goal_rad = (task.goal_rad if self.goal_rad is None else self.goal_rad).copy()
            goal_rad[0, np.equal(task.moved, joint)] += math.radians(change_deg)  # a held joint stays where it is
            self.goal_rad = task.centre_rad + task.scaled(goal_rad).clip(-1, 1) * task.half_range_rad

    def refresh(self, time_s: float) -> None:
        """Take any goal that has arrived since `update`."""

    def _next(self, time_s: float) -> None:
        """Move on to the next goal if its time has come."""


class ListedGoals(Goals):
    """Each goal in turn, for `dwell_s`.

    Args:
        task: The task that is run.
        event_bus: Takes its events, and brings the operator's keys.
        texts: The goals, as the user typed them.
        dwell_s: How long each lasts.
    """

    def __init__(self, task: Task, event_bus: EventBus, texts: Iterable[str], dwell_s: float) -> None:
        super().__init__(task, event_bus)
        self._texts, self._dwell_s = list(texts), dwell_s
        for text in self._texts:  # a bad one is refused before anything moves
            self._goal_of(text)

    def _goal_of(self, text: str) -> Array:
        return parse_goal(text, self._task)

    def _next(self, time_s: float) -> None:
        if time_s >= self._due_s:
            self.finished = not self._texts
            if self._texts:
                self.goal_rad, self._due_s = self._goal_of(self._texts.pop(0)), time_s + self._dwell_s


class PointGoals(ListedGoals):
    """Likewise with points for the tip, each as the pose nearest to the one that the arm is in when its turn comes."""

    def _goal_of(self, text: str) -> Array:
        return self._task.goal_from_point(text)


class StreamedGoals(Goals):
    """One goal a line. A live stream is followed at its newest line, and a list that came at once is visited in order.

    Args:
        task: The task that is run.
        event_bus: Takes its events, and brings the operator's keys.
        stream: Where the lines come from.
        dwell_s: The longest that a listed goal is tried before the next, and how long the last goal is held.
    """

    def __init__(self, task: Task, event_bus: EventBus, stream: TextIO, dwell_s: float) -> None:
        super().__init__(task, event_bus)
        if task.goal_size:
            raise SetupError(f"The goals of {task.name} are not angles, so they cannot be streamed. List them.")
        task.goal_from_degrees(np.degrees(task.home_rad))  # a task that takes no goal says so before anything moves
        self._lines, self._dwell_s, self._skipped = GoalLines(stream), dwell_s, 0
        self._upcoming_rad: Array | None = None  # of a list
        self._stride_rad = PATH_SPEED_SHARE * float(np.min(task.max_speed_rad_s)) * task.step_s

    def refresh(self, time_s: float) -> None:
        if (news := self._lines.take_news()) is not None:
            self._upcoming_rad = None
            self._pursue(self._first_goal(reversed(news) if news else self._lines.listed()), time_s)

    def _next(self, time_s: float) -> None:
        if self.goal_rad is None:
            self.goal_rad = self._task.angle_rad.copy()  # stay put until the first line
        exhausted, way_rad = self._lines.exhausted, 0.0
        self.refresh(time_s)
        for _ in range(MOST_LINES_PER_STEP):
            if self._upcoming_rad is None:
                self._upcoming_rad = self._first_goal(self._lines.listed())
            if self._upcoming_rad is None or way_rad >= self._stride_rad:
                break
            gap_rad = float(np.abs(self._upcoming_rad - self.goal_rad).max())
            reached = np.abs(self.goal_rad - self._task.angle_rad).max() <= REACHED_RAD
            if not (time_s >= self._due_s or reached or gap_rad <= PATH_STEP_RAD):
                break
            self._pursue(self._upcoming_rad, time_s)
            self._upcoming_rad, way_rad = None, way_rad + gap_rad
        self.finished = exhausted and self._upcoming_rad is None and time_s >= self._due_s

    def _pursue(self, goal_rad: Array | None, time_s: float) -> None:
        if goal_rad is not None:
            self.goal_rad, self._due_s = goal_rad, time_s + self._dwell_s

    def _first_goal(self, lines: Iterable[str]) -> Array | None:
        for line in islice(lines, MOST_LINES_PER_STEP):
            try:
                return parse_goal(line, self._task)
            except SetupError as error:
                self._skipped += 1
                if self._skipped <= NAMED_SKIPS:
                    rest = " Further ones will be skipped without a word." * (self._skipped == NAMED_SKIPS)
                    self._event_bus.emit(Notice(f"Skipped a goal. {error}{rest}", "warning"))
        return None

"""What is known about a run, folded from its events. It takes the same memory however long the run is."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from servo_rl import events
from servo_rl.backend import BACKENDS
from servo_rl.mechanism import ARM_JOINTS
from servo_rl.ui.words import duration

MOTION_SAMPLES = 400
CURVE_POINTS = 400
RECENT_ENTRIES = 50
PACE_WINDOW_S = 30.0
SIMULATORS = tuple(name for name, kind in BACKENDS.items() if kind.simulator)
BACKEND_WORDS = {name: kind.status for name, kind in BACKENDS.items()}

Danger = Literal["safe", "live", "unknown"]


class Torque(NamedTuple):
    """What the banner says of the torque."""

    headline: str
    detail: str
    danger: Danger


@dataclass
class RunStatus:
    """The latest of everything that a run has reported."""

    started: events.Started | None = None
    stage: events.Stage | None = None
    state: events.State | None = None
    loop: events.LoopHealth | None = None
    ended: events.Ended | None = None
    fault: str = ""
    servos: dict[str, events.ServoHealth] = field(default_factory=dict)
    sensors: dict[str, events.SensorHealth] = field(default_factory=dict)
    scores: list[events.Score] = field(default_factory=list)
    motion: deque[events.Motion] = field(default_factory=lambda: deque(maxlen=MOTION_SAMPLES))
    trials: deque[events.Trial] = field(default_factory=lambda: deque(maxlen=CURVE_POINTS))
    recent: deque[events.Notice] = field(default_factory=lambda: deque(maxlen=RECENT_ENTRIES))
    progress: deque[events.Progress] = field(default_factory=lambda: deque(maxlen=CURVE_POINTS))
    request: str = ""  # what the operator's last key asked for
    joint_choice: int = 0  # the up and down keys count it on an arm
    out_of_touch: bool = False  # nothing more is heard from the run, so its last word on torque may be stale

    def take(self, event: events.Event) -> None:
        match event:
            case events.Motion():
                if self.motion and _joints_of(self.motion[-1]) != _joints_of(event):
                    self.motion.clear()
                self.motion.append(event)
            case events.ServoHealth():
                self.servos[event.name] = event
            case events.SensorHealth():
                self.sensors[event.name] = event
            case events.LoopHealth():
                self.loop = event
            case events.State(torque="none") if self.state:  # a simulator's word says nothing of the servo
                self.state = replace(event, torque=self.state.torque)
            case events.State():
                self.state = event
                if event.torque == "off":
                    self.servos = {name: replace(health, effort=0.0) for name, health in self.servos.items()}
            case events.Progress():
                self._take_progress(event)
            case events.Score():
                self._take_score(event)
            case events.Trial():
                self.trials.append(event)
            case events.Notice():
                self.recent.append(event)
                self.fault = event.message if event.level == "fault" else self.fault
            case events.Stage():
                self.stage = event
                self.progress.clear()
                self.motion.clear()
                self.recent.append(events.Notice(f"Stage: {event.name}", at_s=event.at_s))
            case events.Started():
                if self.started and self.started.task != event.task:
                    self.scores = []
                self.started, self.ended, self.fault = event, None, ""
            case events.Ended():
                self.ended = event

    @property
    def backend(self) -> str:
        return self.started.backend if self.started else ""

    @property
    def title(self) -> str:
        if self.started is None:
            return "servo-rl"
        job = f"{self.started.command} {self.started.task}".strip()
        return f"{job}, {BACKEND_WORDS.get(self.backend, self.backend)}"

    @property
    def has_armed(self) -> bool:
        return self.state is not None and self.state.torque != "none"

    @property
    def torque(self) -> Torque:
        """Says no more than the events prove."""
        told = self.state.torque if self.state else "none"
        if told == "none" and self.backend in SIMULATORS:
            return Torque("NO TORQUE", "no servo is in use", "safe")
        emulated = " (emulated)" if self.backend == "mock" else ""
        if self.out_of_touch and self.ended is None:
            return Torque(f"TORQUE UNKNOWN{emulated}", "no word from the run: check the servo", "unknown")
        if told == "unknown" or (told == "on" and self.ended):
            return Torque(f"TORQUE UNKNOWN{emulated}", "cut the servo's power", "unknown")
        if told == "none":
            return Torque("NOT ARMED", "this run has no servo under torque", "safe")
        return Torque(f"TORQUE {told.upper()}{emulated}", "", "live" if told == "on" else "safe")

    @property
    def activity(self) -> str:
        if self.ended:
            return "stopped" if self.ended.exit_code else "finished"
        if self.out_of_touch:
            return "silent"
        if self.state is None or self._moved_on:
            return self.request
        if self.request == "paused" and self.state.activity == "moving":
            return "pausing"
        return self.request or self.state.activity

    @property
    def reason(self) -> str:
        """Why the servo is doing what it is, when that is out of the ordinary."""
        return "" if self.state is None or self._moved_on else self.state.reason

    @property
    def command(self) -> str:
        return self.started.command if self.started else ""

    @property
    def in_real_time(self) -> bool:
        return self.command == "run" or (self.backend == "servo" and self.torque.danger == "live")

    @property
    def motion_is_simulated(self) -> bool:
        """Whether the motion that it holds is a simulator's. It must hold some."""
        put_away = self.state and self.state.torque == "off" and self.state.at_s < self.motion[0].at_s
        return bool(self.backend in SIMULATORS or self.motion[-1].simulated or put_away or not self.has_armed)

    @property
    def joint_names(self) -> list[str]:
        return self.motion[-1].names if self.motion else list(self.servos)

    @property
    def is_arm(self) -> bool:
        """Whether there are too many joints for a plot of each."""
        return len(self.joint_names) >= ARM_JOINTS

    @property
    def chosen_joint(self) -> int:
        return self.joint_choice % max(len(self.joint_names), 1)

    @property
    def moves_goal(self) -> bool:
        return self.command == "run" and bool(self.motion) and all(self.motion[-1].range_deg)

    @property
    def time_left(self) -> str:
        """Of the present stage, at its recent pace."""
        if len(self.progress) < 2 or self.activity in ("paused", "silent", "stopped", "finished"):
            return ""
        first, last = self.progress[0], self.progress[-1]
        if last.fraction <= first.fraction or last.fraction >= 1:
            return ""
        seconds = (last.at_s - first.at_s) * (1 - last.fraction) / (last.fraction - first.fraction)
        return f"about {duration(max(seconds, 1))} left"

    @property
    def _moved_on(self) -> bool:
        """The last state belongs to an earlier stage, and left nothing under torque."""
        state, stage = self.state, self.stage
        return bool(state and stage and state.torque in ("off", "none") and stage.at_s > state.at_s)

    def _take_progress(self, event: events.Progress) -> None:
        if self.progress and event.fraction < self.progress[-1].fraction:
            self.progress.clear()
        self.progress.append(event)
        while len(self.progress) > 2 and event.at_s - self.progress[0].at_s > PACE_WINDOW_S:
            self.progress.popleft()

    def _take_score(self, event: events.Score) -> None:
        if self.scores and event.steps < self.scores[-1].steps:  # a new spell of learning
            self.scores = []
        if len(self.scores) >= CURVE_POINTS:
            # Thinning where the points lie closest keeps the whole curve evenly drawn.
            steps = [score.steps for score in self.scores]
            del self.scores[min(range(1, len(steps) - 1), key=lambda index: steps[index + 1] - steps[index - 1])]
        self.scores.append(event)


def _joints_of(motion: events.Motion) -> list[str]:
    return motion.names + [each.name for each in motion.sensed]

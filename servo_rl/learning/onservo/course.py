"""The order of a run on the servo: practise, study at rest, and now and then sit an exam."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Literal

import numpy as np

from servo_rl.backend import Array
from servo_rl.errors import SafetyStop, TorqueNotConfirmed
from servo_rl.events import Notice, Progress, Score, Stage, State
from servo_rl.learning.onservo.examiner import Examiner, Stream
from servo_rl.learning.onservo.exploration import Explorer, practice_goal
from servo_rl.learning.onservo.player import Caps, Played, Player
from servo_rl.learning.onservo.store import Store
from servo_rl.learning.onservo.student import Student
from servo_rl.learning.settings import Settings
from servo_rl.policy import Network

SCORED_EPISODES = 10
MOST_EPISODES_OF_STUDY = 3  # in one rest, however many were played since the last
RESIT_SHARE = 0.5  # of eval_steps, between a failed exam and the next
NOISE_HALVINGS = 3  # until the first exam
LEAST_NOISE_SHARE, FINE_TUNING_NOISE_SHARE = 0.1, 0.3
SLOWLY_NOTICED_FAULTS = ("jam", "frozen encoder")

Stopped = Literal["solved", "steps", "time"]


@dataclass(frozen=True)
class Syllabus:
    settings: Settings
    seed: int
    goal_rad: Array | None = None
    incumbent: Network | None = None  # when fine-tuning: the policy that stays unless it is beaten


class Course:
    def __init__(self, syllabus: Syllabus, player: Player, student: Student, store: Store) -> None:
        self._syllabus, self._player, self._student, self._store = syllabus, player, student, store
        self._standing, self._monitor = store.standing, player.monitor
        self._examiner = Examiner(player, store.standing, syllabus.seed, syllabus.goal_rad, self._watch)
        self._recent: deque[tuple[bool, float]] = deque(maxlen=SCORED_EPISODES)
        self._expected_steps = 0.0  # at the end of learning; zero outside that stage

    def run(self) -> Stopped:
        """Returns why it stopped. However it ends, the store holds the policy to use."""
        if self._standing.solved:
            return "solved"
        try:
            return self._fine_tune(self._syllabus.incumbent) if self._syllabus.incumbent else self._learn_afresh()
        except SafetyStop as stop:
            if stop.cause in SLOWLY_NOTICED_FAULTS and not isinstance(stop, TorqueNotConfirmed):
                self._unlearn_fault()
            raise

    def _learn_afresh(self) -> Stopped:
        stopped = self._learn()
        self._standing.solved = stopped == "solved"
        self._player.disarm()  # the last and longest study costs the servo nothing
        self._finish_learning(stopped)
        if stopped != "solved":
            self._monitor.emit(Notice("The saved policy has not been checked. `servo-rl eval` tells how good it is."))
        return stopped

    def _learn(self) -> Stopped:
        """Until the student's policy passes an exam, or a cap is reached."""
        player, standing, settings = self._player, self._standing, self._syllabus.settings
        self._monitor.emit(Stage(f"learn {player.task.name} with {settings.algo.upper()} on the servo"))
        exam_at_steps = max(settings.eval_steps, standing.steps + RESIT_SHARE * settings.eval_steps)
        while player.steps_left > 0:
            self._study()
            # An estimate, which supposes that the next exam is passed.
            self._expected_steps = min(player.caps.steps, exam_at_steps + self._examiner.exam_steps)
            if standing.steps < exam_at_steps or player.steps_left < self._examiner.exam_steps:
                self._practise()
            elif self._examiner.passes(self._student.network()):
                return "solved"
            else:
                exam_at_steps = standing.steps + RESIT_SHARE * settings.eval_steps
        return "steps" if standing.steps >= player.caps.steps else "time"

    def _finish_learning(self, stopped: Stopped) -> None:
        """A policy that has passed stays as it was examined."""
        self._expected_steps = 0.0
        if stopped != "solved":
            self._study(at_least=MOST_EPISODES_OF_STUDY)
        self._store.keep_stage(self._student.network())

    def _fine_tune(self, incumbent: Network) -> Stopped:
        player, examiner, standing = self._player, self._examiner, self._standing
        if not standing.incumbent_marks:
            self._monitor.emit(Stage("measure the starting policy"))
            began_s = self._store.seconds
            standing.incumbent_marks = examiner.marks(incumbent, examiner.affordable_comparison())
            standing.comparison_s = self._store.seconds - began_s
        caps, trials = player.caps, len(standing.incumbent_marks)
        player.caps = Caps(caps.steps - trials * examiner.trial_steps, caps.seconds - standing.comparison_s)
        stopped = self._learn()
        self._finish_learning(stopped)
        # Time was set aside for the comparison. Cutting it short by a moment would waste the whole run.
        player.caps = Caps(caps.steps, max(caps.seconds, self._store.seconds + 2 * standing.comparison_s))
        self._choose(incumbent, self._student.network(), challenger_passed=stopped == "solved")
        return stopped if standing.solved or stopped != "solved" else "steps"

    def _choose(self, incumbent: Network, challenger: Network, *, challenger_passed: bool) -> None:
        examiner, standing = self._examiner, self._standing
        self._monitor.emit(Stage("compare with the starting policy"))
        marks = examiner.marks(challenger, len(standing.incumbent_marks))
        wins = examiner.clearly_better(marks, standing.incumbent_marks)
        if challenger_passed and not wins and self._player.steps_left >= examiner.exam_steps:
            standing.solved = examiner.passes(incumbent)
            wins = not standing.solved
        if wins:
            self._store.keep_policy(challenger)
            standing.incumbent_marks, standing.solved, standing.kept_original = marks, challenger_passed, False
        else:
            why = "the new one was not clearly better" if marks else "the cap left too little to compare the new one"
            self._monitor.emit(Notice(f"Kept the starting policy: {why}."))

    def _unlearn_fault(self) -> None:
        """With torque already off: what was learned from a stuck shaft would spoil the saved policy."""
        if count := self._store.doubt_stuck_episodes():
            self._monitor.emit(Notice(f"The last {count} episode(s) may show the fault, so learning leaves them out."))
            self._study(at_least=MOST_EPISODES_OF_STUDY)

    def _practise(self) -> None:
        syllabus, task, steps = self._syllabus, self._player.task, self._standing.steps
        rng = np.random.default_rng([syllabus.seed, Stream.PRACTICE, steps])
        share = max(0.5 ** (NOISE_HALVINGS * steps / syllabus.settings.eval_steps), LEAST_NOISE_SHARE)
        trusted = syllabus.incumbent is not None
        noise = math.exp(syllabus.settings.log_std_init) * (min(share, FINE_TUNING_NOISE_SHARE) if trusted else share)
        explorer = Explorer(self._student.network(), task, noise, self._store.episode_count, rng, trusted=trusted)
        goal_rad = practice_goal(task, syllabus.goal_rad, self._store.recent, rng)
        if played := self._player.play(explorer, rng, goal_rad):
            self._watch(played)

    def _study(self, at_least: int = 0) -> None:
        """Learn from whatever is new. `at_least` is in episodes' worth."""
        store = self._store
        new_episodes = store.episode_count - self._standing.studied_episodes
        if not (new_episodes and store.recent):
            return
        self._monitor.emit(State("learning", "none"))  # only the driver speaks for the torque
        worth_steps = max(at_least, min(new_episodes, MOST_EPISODES_OF_STUDY)) * self._player.episode_steps
        self._student.study(store.recent, worth_steps, self._standing.steps, self._monitor.check)
        store.keep_study(self._student, as_policy=not self._syllabus.incumbent)

    def _watch(self, played: Played) -> None:
        self._recent.append((self._examiner.succeeded(played), played.error_rad))
        success_rate, error_rad = np.mean(self._recent, axis=0).tolist()
        stock_misses = self._standing.stock_misses
        stock_deg = math.degrees(np.mean(stock_misses)) if stock_misses else None
        steps, seconds = self._standing.steps, self._store.seconds
        self._monitor.emit(Score(steps, seconds, success_rate, math.degrees(error_rad), stock_deg))
        if self._expected_steps:
            self._monitor.emit(Progress(min(1.0, steps / self._expected_steps)))

"""The order of a run on the servo: practise, study at rest, and now and then sit an exam."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Literal

import numpy as np

from servo_rl.backend import Array
from servo_rl.events import Notice, Progress, Score, Stage, State
from servo_rl.learning.onservo.examiner import Examiner, Stream, clearly_better
from servo_rl.learning.onservo.exploration import Explorer, unvisited_goal
from servo_rl.learning.onservo.player import Played, Player
from servo_rl.learning.onservo.store import Store
from servo_rl.learning.onservo.student import Student
from servo_rl.learning.settings import Settings
from servo_rl.policy import Network

SCORED_EPISODES = 10
MOST_EPISODES_OF_STUDY = 3  # in one rest, however many were played since the last
AT_GOAL_SHARE = 0.1  # of half the range
FINE_TUNING_NOISE_SHARE = 0.3


@dataclass(frozen=True)
class Syllabus:
    settings: Settings
    seed: int
    goal_rad: Array | None = None
    cap_s: float = math.inf
    incumbent: Network | None = None  # when fine-tuning: the policy that stays unless it is beaten


class Course:
    def __init__(self, syllabus: Syllabus, player: Player, student: Student, store: Store) -> None:
        self._syllabus, self._player, self._student, self._store = syllabus, player, student, store
        self._standing, self._monitor = store.standing, player.monitor
        self._examiner = Examiner(player, store.standing, syllabus.seed, syllabus.goal_rad, self._watch)
        self._recent: deque[tuple[bool, float]] = deque(maxlen=SCORED_EPISODES)
        self._reserved_steps, self._reserved_s = 0, 0.0  # for the comparison that ends fine-tuning

    def run(self) -> Literal["solved", "steps", "time"]:
        """Returns why it stopped. However it ends, the store holds the policy to use."""
        if self._standing.solved:
            return "solved"
        if self._syllabus.incumbent:
            self._fine_tune(self._syllabus.incumbent)
        else:
            self._standing.solved = self._learn()
        if self._standing.solved:
            return "solved"
        return "time" if self._store.seconds + self._reserved_s >= self._syllabus.cap_s else "steps"

    def _learn(self) -> bool:
        """Whether the student's policy passed an exam before a cap was reached."""
        standing, syllabus = self._standing, self._syllabus
        self._monitor.emit(Stage(f"learn {self._player.task.name} with {syllabus.settings.algo.upper()} on the servo"))
        next_exam_steps = standing.steps + syllabus.settings.eval_steps
        while self._can_afford(1):
            self._study()
            if standing.steps >= next_exam_steps and self._can_afford(self._examiner.exam_steps):
                self._monitor.emit(Notice(f"Checking the policy on {self._examiner.exam_trials} episodes."))
                if self._examiner.passes(self._student.network()):
                    return True
                next_exam_steps = standing.steps + syllabus.settings.eval_steps
            else:
                self._practise()
            self._monitor.emit(Progress(self._fraction_done(next_exam_steps)))
        if not self._reserved_steps:
            self._player.disarm()  # the last and longest study costs the servo nothing
        self._study(at_least=MOST_EPISODES_OF_STUDY)
        return False

    def _fine_tune(self, incumbent: Network) -> None:
        examiner, standing = self._examiner, self._standing
        began_s = self._store.seconds
        if not standing.incumbent_rewards:
            self._monitor.emit(Stage("measure the starting policy"))
            standing.incumbent_rewards = examiner.rewards(incumbent, examiner.affordable_comparison())
        trials = len(standing.incumbent_rewards)
        self._reserved_steps, self._reserved_s = trials * examiner.trial_steps, self._store.seconds - began_s
        passed, challenger = self._learn(), self._student.network()
        self._monitor.emit(Stage("compare with the starting policy"))
        rewards = examiner.rewards(challenger, trials) if challenger is not incumbent else []
        wins = clearly_better(rewards, standing.incumbent_rewards)
        if passed and not wins and self._player.steps_left >= examiner.exam_steps:
            standing.solved = examiner.passes(incumbent)
            wins = not standing.solved
        if wins:
            self._store.keep_policy(challenger)
            standing.incumbent_rewards, standing.solved, standing.kept_original = rewards, passed, False
        else:
            why = "the new one was not clearly better" if rewards else "there were too few steps to compare the new one"
            self._monitor.emit(Notice(f"Kept the starting policy: {why}."))

    def _practise(self) -> None:
        syllabus, task, episodes = self._syllabus, self._player.task, self._store.episode_count
        rng = np.random.default_rng([syllabus.seed, Stream.PRACTICE, self._standing.steps])
        noise = math.exp(syllabus.settings.log_std_init) * (FINE_TUNING_NOISE_SHARE if syllabus.incumbent else 1.0)
        explorer = Explorer(self._student.network(), task, noise, episodes, rng, trusted=bool(syllabus.incumbent))
        self._player.cap_steps -= self._reserved_steps
        played = self._player.play(explorer, rng, self._practice_goal(rng))
        self._player.cap_steps += self._reserved_steps
        if played:
            self._watch(played)

    def _practice_goal(self, rng: np.random.Generator) -> Array | None:
        """None leaves it to the task. A shaft that rests on the fixed goal first goes elsewhere."""
        task, goal_rad = self._player.task, self._syllabus.goal_rad
        if goal_rad is not None and (np.abs(goal_rad - task.angle_rad) > AT_GOAL_SHARE * task.half_range_rad).any():
            return goal_rad
        return unvisited_goal(task, self._store.recent, rng) if task.waits_for_moves else None

    def _study(self, at_least: int = 0) -> None:
        """Learn from whatever is new. `at_least` is in episodes' worth."""
        student, store, standing = self._student, self._store, self._standing
        new_episodes = store.episode_count - standing.studied_episodes
        if not (new_episodes and store.recent):
            return
        self._monitor.emit(State("learning", "on" if self._player.armed_in else "off"))
        worth_steps = max(at_least, min(new_episodes, MOST_EPISODES_OF_STUDY)) * self._player.episode_steps
        student.study(store.recent, worth_steps, standing.steps, self._monitor.check)
        store.keep_study(student, as_policy=not self._syllabus.incumbent)

    def _can_afford(self, steps: int) -> bool:
        in_time = self._store.seconds + self._reserved_s < self._syllabus.cap_s
        return in_time and self._player.steps_left - self._reserved_steps >= steps

    def _fraction_done(self, next_exam_steps: int) -> float:
        """An estimate, which supposes that the next exam is passed."""
        end_steps = min(self._player.cap_steps, next_exam_steps + self._examiner.exam_steps)
        return min(1.0, max(self._standing.steps / end_steps, self._store.seconds / self._syllabus.cap_s))

    def _watch(self, played: Played) -> None:
        self._recent.append((self._examiner.succeeded(played), played.error_rad))
        success_rate, error_rad = np.mean(self._recent, axis=0).tolist()
        stock_misses = self._standing.stock_misses
        stock_deg = math.degrees(np.mean(stock_misses)) if stock_misses else None
        steps, seconds = self._standing.steps, self._store.seconds
        self._monitor.emit(Score(steps, seconds, success_rate, math.degrees(error_rad), stock_deg))

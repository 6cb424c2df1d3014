"""The episodes of a run on the servo, each written once as it ends. Nothing is pickled.

An episode is one log for each joint. The last of them also holds, under "episode", the rest of its trajectory.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from servo_rl.env.rollout import Rollout, Trajectory
from servo_rl.errors import SafetyStop, SetupError
from servo_rl.files import read_json
from servo_rl.learning.run_state import OnServoState
from servo_rl.recording import FORMAT_VERSION, Log
from servo_rl.tasks import Task

REMEMBERED_EPISODES = 300  # older ones stay on disk, for `fit`
STUCK_RAD = math.radians(1)
NUMBERED = "[0-9]" * 6 + ".json"


class EpisodeStore:
    """Takes up whatever the run folder already holds.

    Args:
        run: The run folder.
        task: What the episodes are of.
        state: The run's, which this keeps up to date.
        save_state: Writes that to disk.
        add_log: Writes the run's next log, with the given sections beside its own.
    """

    def __init__(
        self, run: Path, task: Task, state: OnServoState, save_state: Callable[[], None], add_log: Callable[..., None]
    ) -> None:
        self.state, self.save_state, self._add_log = state, save_state, add_log
        self._remembered: dict[int, Trajectory] = {}
        self.episode_count = 0
        for number, trajectory in _newest_first(run, task):
            self.episode_count = max(self.episode_count, number + 1)
            if number < self.episode_count - REMEMBERED_EPISODES:
                break
            if number not in state.doubted_episodes:
                self._remembered = {number: trajectory} | self._remembered

    @property
    def recent(self) -> list[Trajectory]:
        """What there is to learn from, oldest first."""
        return list(self._remembered.values())

    def add(self, logs: list[Log], played: Rollout | None) -> None:
        """The stock controller's episodes are not `played` by a policy, and leave only their logs."""
        with stop_if_unsaved():
            self.save_state()  # first, so that a kill never leaves steps uncounted that are on disk
            for log in logs[:-1] if played else logs:
                self._add_log(log)
            if played:
                trajectory = played.trajectory.trimmed()
                rest = {name: array[:, 0].tolist() for name, array in trajectory.columns.items() if name != "angle_rad"}
                self._add_log(logs[-1], episode={"number": self.episode_count, "rows": played.step_readings, **rest})
                self._remembered[self.episode_count] = trajectory
                self._remembered.pop(self.episode_count - REMEMBERED_EPISODES, None)
                self.episode_count += 1

    def doubt_stuck_episodes(self) -> int:
        """Set aside the last episodes, back to the one in which a joint stopped moving. Returns how many."""
        doubted = []
        while self._remembered:
            number, episode = self._remembered.popitem()
            doubted.append(number)
            if np.ptp(episode.angle_rad, axis=0).min() > STUCK_RAD:
                break
        self.state.doubted_episodes += doubted
        self.state.learned_episodes = min(doubted, default=self.state.learned_episodes)
        return len(doubted)


@contextmanager
def stop_if_unsaved() -> Iterator[None]:
    """Moving on would spend the servo on episodes that are lost."""
    try:
        yield
    except SetupError as error:
        raise SafetyStop("disk", f"{error} Earlier episodes are safe: continue with --resume.") from None


def _newest_first(run: Path, task: Task) -> Iterator[tuple[int, Trajectory]]:
    """Each recorded episode with its number. One is left out if the user has taken out any of its logs."""
    joints = len(task.bench.joints)
    for path in sorted((run / "logs").glob(NUMBERED), reverse=True):
        with _naming_damage(path):
            last = read_json(path, "log", FORMAT_VERSION)
            others = [path.with_stem(f"{int(path.stem) - back:06}") for back in range(joints - 1, 0, -1)]
            if "episode" in last and all(other.exists() for other in others):
                columns = dict(last["episode"])
                number, rows = int(columns.pop("number")), columns.pop("rows")
                logs = [*(read_json(other, "log", FORMAT_VERSION) for other in others), last]
                angle_rad = task.own(np.array([log["angle_rad"] for log in logs]).T[rows])
                yield number, _trajectory(columns | {"angle_rad": angle_rad})
    for path in sorted((run / "episodes").glob(NUMBERED), reverse=True):  # as release 0.1.0 kept them
        with _naming_damage(path):
            columns = read_json(path, "recorded episode", 1)
            del columns["format_version"]
            at_reset = {name: [[0.0] * joints, *columns[name]] for name in ("action", "request")}
            yield int(path.stem), _trajectory(columns | at_reset)


def _trajectory(columns: dict[str, Any]) -> Trajectory:
    arrays = {name: np.array(values, float)[:, None, :] for name, values in columns.items()}
    steps = len(arrays["angle_rad"]) - 1
    if steps < 1 or any(len(array) != steps + 1 for array in arrays.values()):
        raise ValueError("its lists differ in length")
    if arrays["speed_rad_s"].shape != arrays["angle_rad"].shape:
        raise ValueError("it is of another number of joints")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("it holds a number that is not finite")
    arrays.setdefault("effort", np.full_like(arrays["angle_rad"], np.nan))  # release 0.1.0 did not keep it
    arrays.setdefault("passive", arrays["angle_rad"][..., :0])
    return Trajectory(**arrays, lengths=np.array([steps]))


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise SetupError(f"The recorded episode {path} is damaged ({error}). Delete it to resume without it.") from None

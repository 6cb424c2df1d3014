"""`tune`: search for settings with Optuna. Every trial is in a database, so a search resumes and can be shared.

Run as a module, this is one more worker of a search. It reads its request from stdin, and ends when that closes.
"""

import json
import os
import pickle
import subprocess
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any

import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from servo_rl.bench import Bench
from servo_rl.bench.builtin import choose_bench
from servo_rl.bench.snapshot import to_snapshot
from servo_rl.errors import SetupError
from servo_rl.event_bus import EventBus, Quit
from servo_rl.events import Notice, Progress, Stage, Started, Trial
from servo_rl.files import read_text, write_atomically
from servo_rl.learning.recipes import recipe, settings_text
from servo_rl.learning.search import Objective, Search
from servo_rl.learning.settings import Algo, changed, parse_assignments
from servo_rl.learning.storage import file_url, open_study, reason_of
from servo_rl.servos.control import Control
from servo_rl.tasks import Task, find_task, own_task_name
from servo_rl.tasks.checker import check_task
from servo_rl.workflows.result import Result
from servo_rl.workflows.run_folder import recording

if TYPE_CHECKING:
    from servo_rl.ui.charts import Chart

FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)
RANDOM_TRIALS = 8  # before the sampler starts to follow the scores
WORKER_EXIT_S = 5


@dataclass(frozen=True)
class TuneRequest:
    """The flags of `tune`."""

    task: str | type[Task]
    algo: Algo | None = None
    control: Control | None = None
    bench: Bench | Path | str | None = None
    objective: Objective = "time"
    trials: int = 30
    seeds: int = 3
    assignments: tuple[str, ...] = ()
    seed: int = 0
    storage: str | None = None
    out: Path | None = None


@dataclass(kw_only=True)
class TuneResult(Result):
    """What `tune` returns. A lower score is better.

    Attributes:
        settings: The file that holds the best settings.
        study: The study's name in its database.
        trials: How many have finished, over all workers and runs.
        score: The best trial's.
        recipe_score: That of the shipped recipe.
        solved: Whether the best trial solved the task with every seed.
        curve: Each finished trial, in the order in which it was heard of.
    """

    settings: Path
    study: str
    trials: int = 0
    score: float | None = None
    recipe_score: float | None = None
    solved: bool = False
    curve: list[Trial] = field(default_factory=list, repr=False)

    def plot(self) -> "Chart":
        """Each trial's score, and the best so far."""
        from servo_rl.ui.charts import trial_scores

        return trial_scores(self.curve)

    def figures(self) -> dict[str, Any]:
        figures = {key: getattr(self, key) for key in ("study", "trials", "score", "recipe_score", "solved")}
        return {"settings": str(self.settings)} | figures


def tune(request: TuneRequest, workers: int, event_bus: EventBus) -> TuneResult:
    """The settings file is rewritten whenever a trial beats the best, so a stop loses only the trials under way."""
    verbosity = optuna.logging.get_verbosity()
    try:
        return _tune(request, workers, event_bus)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _tune(request: TuneRequest, workers: int, event_bus: EventBus) -> TuneResult:
    search = _search(request)
    if workers > 1 and not isinstance(request.task, str) and own_task_name(request.task):
        raise SetupError("Other workers cannot see a class of this process. Name the task as file.py:Class.")
    name = _study_name(request, search)
    out = request.out or _free_path(f"{search.task.name}-{search.recipe.algo}", name)
    if out.exists() and not _written_by(out, name):
        raise SetupError(
            f"{out} already exists and is not from this search, so it was left alone. Choose another --out."
        )
    shared = open_study(request.storage, name) if request.storage else None
    if not out.exists():  # now, so that a place that cannot be written is found before the search
        write_atomically(out, f"{_heading(name)}: no trial has finished yet.\n{settings_text(search.recipe)}")
    url = request.storage or file_url(out.with_name(f"{out.name}.study.db"))
    study = shared or open_study(url, name)
    result = TuneResult(settings=out, study=name)
    report = _Reporter(study, search, request.trials, result, event_bus)
    with recording(None, event_bus, Started("tune", search.task.name, "fast"), result), _database_errors():
        event_bus.emit(Stage(f"tune {search.recipe.algo.upper()}"))
        tried = study.get_trials(deepcopy=False, states=(TrialState.WAITING, *FINISHED))
        if not any("recipe" in each.user_attrs for each in tried):
            study.enqueue_trial(search.recipe_parameters(), {"recipe": True})
        report()
        with _other_workers(workers - 1, replace(request, storage=url), event_bus):
            _work(study, search, request, event_bus, report)
        report()
    return result


def _search(request: TuneRequest) -> Search:
    task_class = find_task(request.task)
    task = task_class(choose_bench(request.bench, task_class.builtin_bench, "fast"), request.control)
    check_task(task)
    fixed = parse_assignments(request.assignments)
    settings = changed(recipe(task, request.algo), fixed)
    return Search(task, settings, frozenset(fixed), request.objective, request.seeds)


def _study_name(request: TuneRequest, search: Search) -> str:
    """Equal on every machine for the same search, and different wherever scores could not be compared."""
    task, code = search.task, _own_code(request.task)
    facts = [to_snapshot(task.bench), task.control, asdict(search.recipe), sorted(search.fixed), search.seeds, code]
    # Rounded, because machines differ in the last digit.
    rounded = json.loads(json.dumps(facts), parse_float=lambda text: f"{float(text):.6g}")
    digest = zlib.crc32(json.dumps(rounded).encode())
    return f"{type(task).__name__.lower()}-{search.recipe.algo}-{search.objective}-{digest:08x}"


def _own_code(task: str | type[Task]) -> list[str] | None:
    """What tells one version of a user's task from another. A notebook's class has no source file."""
    if not own_task_name(task):
        return None
    if isinstance(task, str):
        return read_text(Path(task.rpartition(":")[0]), "task file").splitlines()
    members = (
        each for kind in task.__mro__ if not kind.__module__.startswith("servo_rl.") for each in vars(kind).items()
    )
    return [f"{name} {_fingerprint(value)}" for name, value in members if not name.startswith("__")]


def _fingerprint(value: object) -> str:
    code = getattr(getattr(value, "fget", value), "__code__", value)
    if isinstance(code, CodeType):
        return f"{code.co_code.hex()} {code.co_names} {[_fingerprint(each) for each in code.co_consts]}"
    return repr(value) if isinstance(value, int | float | str | tuple) else ""


def _heading(study_name: str) -> str:
    return f"# From `servo-rl tune`, study {study_name}"


def _written_by(path: Path, study_name: str) -> bool:
    try:
        return read_text(path, "settings file").startswith(_heading(study_name))
    except SetupError:
        return False


def _free_path(label: str, study_name: str) -> Path:
    path = Path("runs", f"{label}.toml")
    return path if not path.exists() or _written_by(path, study_name) else Path("runs", f"{study_name}.toml")


def _work(
    study: optuna.Study, search: Search, request: TuneRequest, event_bus: EventBus, after: Callable[[], None]
) -> None:
    # The runs obey the operator, but their own events would bury the trials'.
    quiet = EventBus()
    quiet.stopping, quiet.quitting, quiet.paused = event_bus.stopping, event_bus.quitting, event_bus.paused
    while _unfinished(study, request.trials):
        trial = study.ask()
        # Seeded anew for each trial, so that workers and resumed runs do not repeat each other's draws.
        seed = zlib.crc32(f"{request.seed} {trial.number}".encode())
        study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        try:
            study.tell(trial, search.score(trial, quiet))
        except optuna.TrialPruned:
            study.tell(trial, state=TrialState.PRUNED)
        except BaseException:
            study.tell(trial, state=TrialState.FAIL, skip_if_finished=True)
            raise
        after()


def _unfinished(study: optuna.Study, trials: int) -> bool:
    return len(study.get_trials(deepcopy=False, states=FINISHED)) < trials


class _Reporter:
    """Tells of every worker's finished trials, and saves the best settings."""

    def __init__(
        self, study: optuna.Study, search: Search, trials: int, result: TuneResult, event_bus: EventBus
    ) -> None:
        self._study, self._search, self._trials = study, search, trials
        self._result, self._event_bus = result, event_bus
        self._told: set[int] = set()
        self._best: FrozenTrial | None = None

    def __call__(self) -> None:
        earlier_best, result = self._best, self._result
        for trial in self._study.get_trials(deepcopy=False, states=FINISHED):
            if trial.number in self._told:
                continue
            self._told.add(trial.number)
            score = trial.value if trial.state == TrialState.COMPLETE else None
            if score is not None and (result.score is None or score < result.score):
                self._best, result.score = trial, score
            if "recipe" in trial.user_attrs:
                result.recipe_score = score
            result.curve.append(Trial(trial.number, trial.state.name.lower(), score, result.score))
            self._event_bus.emit(result.curve[-1])
        result.trials = len(self._told)
        self._event_bus.emit(Progress(min(1.0, len(self._told) / self._trials)))
        if self._best and self._best is not earlier_best:
            result.solved = self._best.user_attrs["solved"]
            heading = f"{_heading(self._study.study_name)}: trial {self._best.number}, score {self._best.value:.2f}."
            best = self._search.settings_for(self._best.params)
            write_atomically(result.settings, f"{heading}\n{settings_text(best)}")


@contextmanager
def _database_errors() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        raise SetupError(f"The study's database failed: {reason_of(error)}. The same command resumes it.") from None


@contextmanager
def _other_workers(count: int, request: TuneRequest, event_bus: EventBus) -> Iterator[None]:
    """The request goes by stdin, since a URL on the command line would show its password to other users."""
    command, hidden = [sys.executable, "-m", __name__], subprocess.DEVNULL
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=hidden, stderr=hidden) for _ in range(count)]
    pipes = [process.stdin for process in processes if process.stdin]
    try:
        for pipe in pipes:
            pipe.write(pickle.dumps(request))
            pipe.flush()
        yield
        if failed := sum(bool(process.poll()) for process in processes):
            event_bus.emit(Notice(f"{failed} of the workers failed, and the others did their share.", "warning"))
    finally:
        for pipe in pipes:
            with suppress(OSError):
                pipe.close()
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(WORKER_EXIT_S)
            process.kill()


def _serve() -> None:
    request, event_bus = pickle.load(sys.stdin.buffer), EventBus()

    def quit_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        event_bus.quitting.set()

    threading.Thread(target=quit_with_parent, daemon=True).start()
    search = _search(request)
    with suppress(Quit):
        _work(open_study(str(request.storage), _study_name(request, search)), search, request, event_bus, lambda: None)


if __name__ == "__main__":
    _serve()

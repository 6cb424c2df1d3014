"""`train`: learn a task in a simulator, into a run folder. Learning on a servo is `train_on_servo`'s."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from servo_rl.backend import DRIVER_BACKENDS, ENGINES, BackendName
from servo_rl.bench import Bench
from servo_rl.bench.builtin import choose_bench
from servo_rl.bench.file import load_bench
from servo_rl.bench.snapshot import to_snapshot
from servo_rl.env.backends import BackendFactory
from servo_rl.env.evaluation import Evaluator
from servo_rl.env.tuned_gains import tuned_gains
from servo_rl.errors import SetupError
from servo_rl.event_bus import EventBus
from servo_rl.events import Notice, Stage, Started
from servo_rl.files import read_json
from servo_rl.learning.checkpoints import Checkpoints
from servo_rl.learning.recipes import load_settings, recipe
from servo_rl.learning.run_state import OnServoState, RunState
from servo_rl.learning.settings import Algo, changed, parse_assignments
from servo_rl.policy import Policy
from servo_rl.policy.file import policy_of
from servo_rl.servos.control import Control
from servo_rl.tasks import TASKS, find_task, own_task_name
from servo_rl.tasks.checker import check_task
from servo_rl.workflows.preflight import check_backend
from servo_rl.workflows.run_folder import RunFolder
from servo_rl.workflows.train_on_servo import train_on_servo
from servo_rl.workflows.train_request import TrainPlan, TrainRequest, TrainResult

if TYPE_CHECKING:
    from stable_baselines3.common.logger import Logger

    from servo_rl.learning.trainer import Learned

REPORTED_EPISODES = 128
RENAMED = {"studied_episodes": "learned_episodes", "incumbent_marks": "incumbent_scores"}  # since release 0.1.0


def train(request: TrainRequest, event_bus: EventBus) -> TrainResult:
    """Learn a task into a run folder. The best policy so far is on disk however the run ends."""
    if request.resume:
        with RunFolder.resumed(request.resume) as folder:
            return _train(_resumed(request, folder), folder, event_bus)
    return _train(request, None, event_bus)


def _train(request: TrainRequest, folder: RunFolder | None, event_bus: EventBus) -> TrainResult:
    plan = _plan(request, folder.record["settings"] if folder else {})
    record = _record(request, plan)
    kind = OnServoState if plan.backend in DRIVER_BACKENDS else RunState
    result = TrainResult(backend=plan.backend, state=_saved_state(folder, kind) if folder else kind())
    if folder:
        folder.update(**record)
    else:
        folder = RunFolder.create(request.out, plan.task.name, **record)
    started = Started("train", request.task if isinstance(request.task, str) else plan.task.name, plan.backend)
    with result.filled_from(folder), folder.recording(event_bus, started, result):
        if plan.backend in DRIVER_BACKENDS:
            train_on_servo(plan, request, folder, BackendFactory(plan.backend, event_bus), result)
        else:
            _learn(plan, request, folder, event_bus, result)
    return result


def _plan(request: TrainRequest, earlier_settings: dict[str, Any]) -> TrainPlan:
    if request.task is None:
        raise SetupError(f"Name a task: {', '.join(TASKS)} or file.py:Class. Or continue a run with --resume DIR.")
    task_class, backend = find_task(request.task), request.backend or "fast"
    bench = choose_bench(request.bench, task_class.builtin_bench, backend, request.port, request.sensors)
    start = policy_of(request.start) if request.start else None
    task = start.task_for(bench, task_class, request.control) if start else task_class(bench, request.control)
    check_task(task)
    goal_rad = None if request.goal_deg is None else task.goal_from_degrees(request.goal_deg)
    algo = request.algo or (None if request.settings else _algo_of(start))
    on_servo = backend in DRIVER_BACKENDS
    if request.settings:
        settings = load_settings(request.settings, task, algo, on_servo=on_servo)
    else:
        settings = changed(recipe(task, algo, on_servo=on_servo), earlier_settings, "run.json")
    settings = changed(settings, parse_assignments(request.assignments))
    if backend in ENGINES:  # a missing engine must not cost a folder
        check_backend(BackendFactory(backend), bench, task.control)
    if on_servo and task.judged_against_stock:  # the stock controller runs late, in the first check
        check_backend(BackendFactory(backend), bench.needing(task.passive_joints), "position")
    own_task = own_task_name(request.task)
    return TrainPlan(task, own_task, bench, backend, settings, request.seed or 0, goal_rad, start)


def _algo_of(policy: Policy | None) -> Algo | None:
    """The one that goes on from it exactly. Any learner can only imitate another kind of network."""
    if policy is None or not policy.network.is_plain("tanh"):
        return None
    return "sac" if policy.network.squash == "tanh" else "ppo"


def _record(request: TrainRequest, plan: TrainPlan) -> dict[str, Any]:
    return {
        "command": "train",
        "task": plan.task.name,
        "own_task": plan.own_task,
        "backend": plan.backend,
        "control": plan.task.control,
        "bench": to_snapshot(plan.bench),
        "bench_file": str(file.resolve()) if (file := _bench_file(request.bench)) else None,
        "bench_from_python": request.bench is not None and file is None,
        "goal_deg": request.goal_deg,
        "algo": plan.settings.algo,
        "settings": asdict(plan.settings),
        "seed": plan.seed,
    }


def _bench_file(given: Bench | Path | str | None) -> Path | None:
    """The file from which a resumed run can read the same bench."""
    if not isinstance(given, Bench):
        return Path(given) if given else None
    with suppress(SetupError):
        if given.path and to_snapshot(load_bench(given.path)) == to_snapshot(given):
            return given.path
    return None


class _Choices(BaseModel, strict=True):
    """What a resumed run takes from its record."""

    task: str
    own_task: str | None
    backend: BackendName
    control: Control
    algo: Algo
    goal_deg: list[float] | None
    bench_file: str | None
    seed: int = Field(ge=0, le=2**31)
    settings: dict[str, Any]


def _resumed(request: TrainRequest, folder: RunFolder) -> TrainRequest:
    """The request with the run's own choices filled in."""
    record, path = folder.record, folder.path
    if record.get("command") != "train" or not record.keys() >= _Choices.model_fields.keys():
        raise SetupError(f"{path} was not made by train. Start a new run from its policy with --from {path}.")
    if request.start or request.out:
        raise SetupError("--resume continues in the same folder from its own policy. Leave out --from and --out.")
    try:
        _Choices.model_validate(record)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise SetupError(f"{path / 'run.json'} is damaged: its {key} is not valid. Use --from {path}.") from None
    if record["task"] not in TASKS and not record["own_task"]:  # a run folder never chooses code to run
        raise SetupError(f"{path / 'run.json'} is damaged: it names no built-in task. Use --from {path} instead.")
    if record["own_task"] and ".py:" not in (own_task_name(request.task or "") or ""):
        raise SetupError(f"{path} learns a task of your own. Name it: train {record['own_task']} --resume {path}")
    if record.get("bench_from_python") and not request.bench:
        raise SetupError(f"{path} learns on a bench that no file holds. Give that bench again, with bench= or --bench.")
    earlier = {key: record[key] for key in ("backend", "control", "algo", "seed")}
    earlier["goal_deg"] = record["goal_deg"] and tuple(record["goal_deg"])
    earlier["task"] = request.task if record["own_task"] else record["task"]
    for key, value in earlier.items():
        if getattr(request, key) not in (None, value, TASKS.get(value) if key == "task" else None):
            raise SetupError(
                f"{path} was trained with {key} {value}, not {getattr(request, key)}. "
                f"Leave that out, or start a new run with --from {path}."
            )
    bench = request.bench or (Path(record["bench_file"]) if record["bench_file"] else None)
    return replace(request, **earlier, bench=bench, start=folder.policy_path if folder.policy_path.exists() else None)


def _saved_state(folder: RunFolder, kind: type[RunState]) -> RunState:
    """Release 0.1.0 kept a simulated run's state in its result, and that of a run on a servo in a file of its own."""
    path, saved = folder.path / "run.json", folder.record.get("state")
    if saved is None and (folder.path / "standing.json").exists():
        path = folder.path / "standing.json"
        saved = {RENAMED.get(key, key): value for key, value in read_json(path, "run's state", 1).items()}
        if isinstance(stock_misses := saved.get("stock_misses"), list):
            saved |= {"used_targets": len(stock_misses), "attempts": int(bool(stock_misses))}  # they shared targets
    try:
        return TypeAdapter(kind).validate_python(folder.record.get("result", {}) if saved is None else saved)
    except ValidationError as error:
        raise SetupError(f"{path} is damaged ({error.errors()[0]['msg']}). Start a new run with --from.") from None


def _learn(plan: TrainPlan, request: TrainRequest, folder: RunFolder, event_bus: EventBus, result: TrainResult) -> None:
    from servo_rl.learning.simulation import learn  # only now, so that a mistake is reported without waiting for torch

    before = result.state

    def save(learned: "Learned") -> None:
        result.state = RunState(steps=learned.steps, seconds=before.seconds + learned.seconds, solved=learned.solved)
        result.stopped = learned.stopped
        result.save(folder)

    with _tensorboard(folder.path / "tensorboard") as logger:
        learned = learn(
            plan.task,
            plan.bench,
            plan.settings,
            backend=plan.backend,
            seed=plan.seed,
            event_bus=event_bus,
            start=plan.start,
            max_steps=request.max_steps,
            max_seconds=request.max_seconds,
            goal_rad=plan.goal_rad,
            checkpoints=Checkpoints(folder.path, plan.own_task),
            on_evaluation=save,
            steps_before=before.steps,
            logger=logger,
        )
    if not learned.solved and (obstacle := plan.task.obstacle()):
        event_bus.emit(Notice(obstacle, "warning"))
    event_bus.emit(Stage("compare with the stock controller"))
    connect = BackendFactory(plan.backend, event_bus)
    evaluator = Evaluator(plan.task, plan.bench, connect, REPORTED_EPISODES, plan.seed, True, plan.goal_rad)
    result.evaluation = evaluator.compare(learned.policy.network, tuned_gains(plan.task, plan.bench, plan.goal_rad))
    folder.add_evaluation(plan.backend, result.evaluation)


@contextmanager
def _tensorboard(path: Path) -> Iterator["Logger"]:
    from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

    logger = Logger(None, [TensorBoardOutputFormat(str(path))] if importlib.util.find_spec("tensorboard") else [])
    try:
        yield logger
    finally:
        logger.close()

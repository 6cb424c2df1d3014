"""`eval`: a policy beside the stock controller."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from servo_rl.backend import BACKENDS, Array, BackendName
from servo_rl.bench import Bench
from servo_rl.bench.builtin import choose_bench
from servo_rl.bench.sensor import SensorFunctions
from servo_rl.env.backends import BackendFactory
from servo_rl.env.evaluation import Comparison, Evaluation, Evaluator
from servo_rl.env.tuned_gains import tuned_gains
from servo_rl.event_bus import EventBus
from servo_rl.events import Notice, Stage, Started
from servo_rl.policy import Policy
from servo_rl.policy.file import policy_of
from servo_rl.tasks import Task, Track, find_task
from servo_rl.tasks.base import GoalKind
from servo_rl.tasks.checker import check_task
from servo_rl.tasks.track import with_goals
from servo_rl.workflows.preflight import check_backend
from servo_rl.workflows.result import Result

if TYPE_CHECKING:
    from servo_rl.ui.charts import Chart


class Setup(NamedTuple):
    """A policy that has been found to suit a bench."""

    policy: Policy
    task: Task
    bench: Bench
    backend: BackendName


@dataclass(kw_only=True)
class EvalResult(Result):
    """What `evaluate_policy` returns: each controller's figures, on the same targets."""

    task: str
    backend: BackendName
    policy: Evaluation
    stock: Evaluation
    tuned: Evaluation | None
    goals: GoalKind | None  # for `track`
    bench: Bench = field(repr=False)
    video: Path | None = field(default=None, repr=False)

    @property
    def solved(self) -> bool:
        """Whether at least 95% of the policy's episodes succeeded."""
        return self.policy.solved

    def plot(self) -> "Chart":
        """Both controllers' first episodes."""
        from servo_rl.ui.charts import beside_stock

        return beside_stock(Comparison(self.policy, self.stock), self.bench)

    def figures(self) -> dict[str, Any]:
        figures = {"task": self.task, "backend": self.backend, "solved": self.solved}
        figures |= {"video": str(self.video)} if self.video else {}
        figures |= {"goals": self.goals} if self.goals else {}
        return figures | Comparison(self.policy, self.stock, self.tuned).summary()


def set_up(
    source: Policy | Path | str,
    backend: BackendName,
    bench: Bench | Path | str | None,
    port: str | None,
    own_task: str | type[Task] | None,
    sensors: SensorFunctions = None,
) -> Setup:
    """With no bench file, a simulator or the mock gets the bench that the policy was trained on."""
    policy = policy_of(source)
    given = bench or (None if backend == "servo" else policy.bench)
    task_class = find_task(own_task) if own_task else policy.builtin_task()
    bench = choose_bench(given, task_class.builtin_bench, backend, port, sensors)
    task = policy.task_for(bench, task_class)
    if own_task:
        check_task(task)
    return Setup(policy, task, bench, backend)


def caveats(setup: Setup) -> list[Notice]:
    """Differences that are safe, but that may cost the policy its accuracy."""
    policy, messages = setup.policy, []
    if policy.own_task and type(setup.task).__module__.startswith("servo_rl."):
        messages.append(
            f"Using the built-in {policy.task}. For the task that it learned, add --task {policy.own_task}."
        )
    for trained, joint in zip(policy.bench.joints, setup.bench.joints, strict=True):
        if trained.model.name != joint.model.name:
            messages.append(
                f"The policy learned on a {trained.model.name}, and {joint.name!r} is a {joint.model.name}."
            )
    return [Notice(message, "warning") for message in messages]


def evaluate_policy(
    setup: Setup,
    event_bus: EventBus,
    episodes: int | None = None,
    seed: int = 0,
    randomise: bool = False,
    goal_rad: Array | None = None,
    goals: GoalKind | None = None,
) -> EvalResult:
    """Play `episodes` with the stock controller, tuned gains and the policy. The rest is as for `Evaluator`."""
    task, backend = with_goals(setup.task, goals), setup.backend
    episodes = episodes or BACKENDS[backend].episodes
    evaluator = Evaluator(task, setup.bench, BackendFactory(backend, event_bus), episodes, seed, randomise, goal_rad)
    if evaluator.connect.drives_servo:  # the stock controller goes first, and in a mode of its own
        check_backend(evaluator.connect, setup.bench, task.control)
    with event_bus.reporting(Started("eval", task.name, backend)):
        for notice in caveats(setup):
            event_bus.emit(notice)
        event_bus.emit(Stage("tune the gains"))
        gains = tuned_gains(task, evaluator.connect.known(setup.bench), goal_rad)
        with evaluator.connect.keeping_torque() if task.minds_poses else nullcontext():
            event_bus.emit(Stage("stock controller"))
            stock = evaluator.stock()
            event_bus.emit(Stage("tuned gains"))
            tuned = evaluator.tuned(gains)
            event_bus.emit(Stage("policy"))
            policy = evaluator.evaluate(setup.policy.network)
    kind = task.goal_kind if isinstance(task, Track) else None
    return EvalResult(
        task=task.name, backend=backend, policy=policy, stock=stock, tuned=tuned, goals=kind, bench=setup.bench
    )

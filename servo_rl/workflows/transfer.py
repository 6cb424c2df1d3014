"""`transfer`: identify, train on the twin, check in simulation, evaluate on the servo, and refit if it falls short."""

import math
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from servo_rl.backend import BACKENDS, ENGINES, BackendName
from servo_rl.bench import Bench
from servo_rl.bench.snapshot import to_snapshot
from servo_rl.env.backends import BackendFactory
from servo_rl.env.evaluation import WORTH_TRYING, Comparison, Evaluation, Evaluator
from servo_rl.env.tuned_gains import Tuning, tuned_gains
from servo_rl.events import Notice, Stage, Started
from servo_rl.learning.checkpoints import Checkpoints
from servo_rl.learning.recipes import recipe
from servo_rl.learning.settings import Algo
from servo_rl.policy import Policy
from servo_rl.policy.file import save_policy
from servo_rl.servos.control import Control
from servo_rl.tasks import Task, Track, find_task, own_task_name
from servo_rl.tasks.checker import check_task
from servo_rl.tasks.track import with_goals
from servo_rl.workflows.diagnosis import diagnose
from servo_rl.workflows.preflight import check_backend, check_imports, compile_kernels
from servo_rl.workflows.run_folder import RunFolder
from servo_rl.workflows.servo_checks import ServoChecks, as_expected
from servo_rl.workflows.transfer_result import TransferResult
from servo_rl.workflows.twin_upkeep import TwinUpkeep, check_twins_can_be_stored

MOST_ROUNDS = 3
STALLED_EVALUATIONS, STALLED_MOVE_EVALUATIONS = 12, 6  # most benches are solved within 3, and whole moves take longer
FEWEST_STALLED_EVALUATIONS = 3
QUICK_RATE_HZ = 60  # above this an episode has so many steps that a failing run gets fewer evaluations and episodes
ARM_HASTE = 2  # an arm gets this many times fewer of those, and of the simulated episodes
SIMULATED_EPISODES = 128
SAME_SUCCESS_RATE, SAME_ERROR_SHARE = 0.02, 0.05  # within these, another engine only confirms `fast`


@dataclass(frozen=True)
class TransferRequest:
    """The flags of `transfer`. None leaves the choice to the task."""

    task: str | type[Task]
    bench: Bench
    control: Control | None = None
    algo: Algo | None = None
    episodes: int | None = None  # on the servo, for each controller
    seed: int = 0
    out: Path | None = None
    policy: Policy | None = None  # to put through the checks as it is, in place of training one


def transfer(request: TransferRequest, servo: BackendFactory) -> TransferResult:
    """Take a task from an unknown servo to a policy that has been checked on it, in a new run folder."""
    return _Transfer(request, servo).run()


class _Transfer:
    """Checks the request and makes the folder, which `run` then fills."""

    def __init__(self, request: TransferRequest, servo: BackendFactory) -> None:
        self._request, self._servo, self._event_bus = request, servo, servo.event_bus
        self._result = TransferResult(bench=request.bench)
        self._task = self._task_on(request.bench, find_task(request.task), request.control)
        check_task(self._task)
        self._settings = recipe(self._task, request.algo)
        # An arm waits under torque, and PyBullet takes eight times as long as MuJoCo over one.
        engines = ENGINES if self._task.on_arm else reversed(ENGINES)
        self._engine = next((name for name in engines if BACKENDS[name].installed), None)
        self._haste = ARM_HASTE if self._task.on_arm else 1
        self._failing_share = min(QUICK_RATE_HZ / request.bench.rate_hz, 1.0)
        self._own_task = own_task_name(request.task)
        self._check_later_stages()
        self._gains: Tuning | None = None  # the best for the policy's rival, on the present twins
        self._best: Evaluation | None = None
        self.folder = RunFolder.create(
            request.out,
            self._task.name,
            command="transfer",
            task=self._task.name,
            own_task=self._own_task,
            backend=servo.name,
            control=self._task.control,
            algo=self._settings.algo,
            settings=asdict(self._settings),
            seed=request.seed,
            bench=to_snapshot(request.bench),
        )
        self._twins = TwinUpkeep(request.bench, servo, self._task.control, request.seed, self.folder)
        self._on_servo = ServoChecks(servo, request.episodes, request.seed, self._twins.keep_episode_log)

    @property
    def bench(self) -> Bench:
        return self._twins.bench

    def run(self) -> TransferResult:
        result, most_rounds = self._result, 1 if self._request.policy else MOST_ROUNDS
        started = Started("transfer", self._task.name, self._servo.name)
        with result.filled_from(self.folder), self.folder.recording(self._event_bus, started, result):
            self._event_bus.emit(Notice("Policies learn on a twin: a simulator that is fitted to your servos."))
            try:
                # An arm would have to be parked for each pause, and lifted again.
                with self._servo.keeping_torque() if self._task.minds_poses else nullcontext():
                    self._twins.make_current()
                    first_bench = self.bench
                    while not (ending := self._round()) and result.rounds < most_rounds:
                        self._twins.refit()
                        if result.rounds > 1 and self.bench is first_bench:  # two seeds have failed on the best twin
                            break
                result.stopped = ending or ("solved" if self._request.policy and result.solved else "rounds")
                result.advice = None if result.solved else self._advice()
            finally:
                result.bench, result.held_out_mae_deg = self.bench, self._twins.held_out_mae_deg
                result.wear = self._servo.wear
                self.folder.record |= {"wear": result.figures()["wear"], "firmware": self._servo.firmware}
                if self._twins.logs and not result.stopped:
                    result.kept = [self._twins.how_to_fit()]
        return result

    def _task_on(self, bench: Bench, kind: type[Task], control: Control | None) -> Task:
        given = self._request.policy
        return given.task_for(bench, kind, control) if given else kind(bench, control)

    def _check_later_stages(self) -> None:
        """Before a folder is made, and before anything moves."""
        bench, control = self._request.bench, self._task.control
        check_backend(self._servo, bench, control)
        check_twins_can_be_stored(bench, self._servo)
        if not self._request.policy:
            check_imports("servo_rl.learning.simulation")
        if self._engine:
            check_backend(BackendFactory(self._engine), bench, control)
        if self._task.minds_poses:
            compile_kernels(bench, control, "fast", *filter(None, [self._engine]))

    def _advice(self) -> str:
        if self._result.stopped == "rounds" and self._best is None:
            return (
                "The servo strayed from its twin at reduced speed in every round, so no policy ran at full speed. "
                "Check that the load is rigid and fixed, and that no cable or stop touches it."
            )
        evaluations = self._result.evaluations
        if cause := diagnose(self._task, self.bench, evaluations.get(self._servo.name, evaluations["fast"])):
            return cause
        if self._result.stopped == "rounds":
            return "Go on with `servo-rl train --backend servo --from` this policy."
        if self._request.policy:
            return "Go on with `servo-rl train --from` this policy, which then learns on the twin."
        other = "sac" if self._settings.algo == "ppo" else "ppo"
        return f"Nothing on the bench explains that. Try --algo {other}, or another --seed."

    def _round(self) -> str | None:
        """Train and evaluate once. Returns why that ends the transfer, or None if a refit may help."""
        self._result.rounds += 1
        self._task = self._task_on(self.bench, type(self._task), self._task.control)
        given = self._request.policy
        policy, solved = (given.moved_to(self.bench), True) if given else self._train()
        checks = self._check_in_simulation(policy)
        shown = checks | self._try_camera_goals(policy, checks["fast"])
        if self._best is None:
            self._keep(policy, shown)
        solved = solved or checks["fast"].policy.solved
        if not solved or not all(check.policy.meets(WORTH_TRYING) for check in checks.values()):
            self._event_bus.emit(Notice("The policy fails in simulation, so it was kept off the servo.", "warning"))
            return "failed in simulation"
        if not (checked := self._on_servo.check(self._task, self.bench, policy, self._gains)):
            return None
        on_servo, on_twin = checked
        if self._best is None or _rank(on_servo.policy) > _rank(self._best):
            self._best = on_servo.policy
            self._keep(policy, shown | {"twin": on_twin, self._servo.name: on_servo})
            self._result.solved = on_servo.policy.solved
        matches_twin = as_expected(on_servo.policy, [checks["fast"].policy, on_twin.policy], self.bench)
        return "solved" if on_servo.policy.solved and matches_twin else None

    def _train(self) -> tuple[Policy, bool]:
        from servo_rl.learning.simulation import learn  # a mistake is reported without waiting for torch

        # Once a policy has been tried on the servo, only a better result there may replace it.
        keep = Checkpoints(self.folder.path, self._own_task) if self._best is None else None
        seed = self._request.seed + self._result.rounds - 1
        learned = learn(
            self._task,
            self.bench,
            self._settings,
            seed=seed,
            event_bus=self._event_bus,
            stalled_evaluations=self._stalled_evaluations(),
            checkpoints=keep,
        )
        return replace(learned.policy, own_task=self._own_task), learned.solved

    def _stalled_evaluations(self) -> int:
        if self._task.open_loop:
            return STALLED_MOVE_EVALUATIONS
        return max(round(self._failing_share * STALLED_EVALUATIONS / self._haste), FEWEST_STALLED_EVALUATIONS)

    def _check_in_simulation(self, policy: Policy) -> dict[str, Comparison]:
        self._event_bus.emit(Stage("check in simulation"))
        self._gains = tuned_gains(self._task, self.bench)
        checks = {"fast": self._simulated(self._task, policy, "fast")}
        if self._engine:
            checks[self._engine] = self._simulated(self._task, policy, self._engine, after=checks["fast"])
        elif not self._result.skipped:
            self._result.skipped = ["the check in MuJoCo"]
            self._event_bus.emit(Notice("Skipped the check in MuJoCo, which is not installed.", "warning"))
        return checks

    def _simulated(self, task: Task, policy: Policy, place: BackendName, after: Comparison | None = None) -> Comparison:
        failed = after and not after.policy.meets(WORTH_TRYING)
        episodes = round((self._failing_share if failed else 1) * SIMULATED_EPISODES / self._haste)
        simulator = BackendFactory(place, self._event_bus)
        evaluator = Evaluator(task, self.bench, simulator, episodes, self._request.seed, True)
        return evaluator.compare(policy.network, self._gains)

    def _try_camera_goals(self, policy: Policy, after: Comparison) -> dict[str, Comparison]:
        """In simulation, which costs the servo nothing. They are reported, and decide nothing."""
        if not isinstance(self._task, Track):
            return {}
        return {"camera": self._simulated(with_goals(self._task, "camera"), policy, "fast", after)}

    def _keep(self, policy: Policy, evaluations: dict[str, Comparison]) -> None:
        """Make this the run's policy, with the twins that it learned on and its results."""
        save_policy(policy, self.folder.policy_path)
        self._twins.save_in_folder()
        self.folder.update(bench=to_snapshot(self.bench), evaluations={})
        confirms = self._engine and _alike(evaluations[self._engine].policy, evaluations["fast"].policy)
        self._result.confirmed_in = self._engine if confirms else None
        for place, comparison in evaluations.items():
            self.folder.add_evaluation(place, comparison)
        self._result.best, self._result.evaluations = policy, evaluations


def _alike(one: Evaluation, other: Evaluation) -> bool:
    same_error = math.isclose(one.mean_error_deg, other.mean_error_deg, rel_tol=SAME_ERROR_SHARE)
    passes = [each.meets(WORTH_TRYING) for each in (one, other)]
    return same_error and abs(one.success_rate - other.success_rate) <= SAME_SUCCESS_RATE and passes[0] == passes[1]


def _rank(result: Evaluation) -> tuple[float, float]:
    return result.success_rate, -result.mean_error_deg

"""`train --backend mock|servo`: learn on the servo itself, into a run folder that survives any stop."""

from contextlib import suppress
from dataclasses import asdict

from servo_rl.env.backends import BackendFactory
from servo_rl.errors import SetupError
from servo_rl.events import Notice
from servo_rl.learning.checkpoints import Checkpoints
from servo_rl.learning.onservo.collector import RolloutCollector
from servo_rl.learning.onservo.store import EpisodeStore
from servo_rl.learning.recipes import unused_changes
from servo_rl.learning.run_state import OnServoState, TrainingLimits, cap_on_steps
from servo_rl.policy.file import save_policy
from servo_rl.safety.wear import Wear
from servo_rl.workflows.preflight import check_imports
from servo_rl.workflows.run_folder import RunFolder, servo_seconds
from servo_rl.workflows.train_request import TrainPlan, TrainRequest, TrainResult


def train_on_servo(
    plan: TrainPlan, request: TrainRequest, folder: RunFolder, servo: BackendFactory, result: TrainResult
) -> None:
    """Fills `result`, whose state says where an earlier run in `folder` had got to."""
    state, event_bus = result.state, servo.event_bus
    assert isinstance(state, OnServoState)
    _keep_terms(plan, request, folder)
    if unused := unused_changes(plan.task, plan.settings):
        event_bus.emit(Notice(f"These settings have no effect on a servo: {', '.join(unused)}.", "warning"))
    # Only now: torch takes seconds to load, and a run that is killed meanwhile must resume on the same terms.
    check_imports("servo_rl.learning.onservo.trainer")
    from servo_rl.learning.onservo.agent import Agent
    from servo_rl.learning.onservo.trainer import OnServoTrainer

    record, earlier_wear = folder.record, _recorded_wear(folder)

    def save_state() -> None:
        wear = earlier_wear | {name: earlier_wear.get(name, Wear()) + spent for name, spent in servo.wear.items()}
        state.seconds, result.servo_seconds = limits.elapsed_s(), servo_seconds(wear)
        result.kept_original = state.kept_original if record["fine_tuning"] else None
        firmware = servo.firmware or record.get("firmware", {})
        result.save(folder, firmware=firmware, wear={name: asdict(each) for name, each in wear.items()})

    incumbent = plan.start.network if plan.start and record["fine_tuning"] else None
    agent = Agent(plan.task, plan.settings, plan.seed, folder.path / "learner.safetensors", incumbent)
    if not agent.has_learned:
        state.learned_episodes = 0
    store = EpisodeStore(folder.path, plan.task, state, save_state, folder.add_log)
    cap_steps = cap_on_steps(plan.settings, record["max_steps"], record["max_seconds"])
    limits = TrainingLimits.from_now(cap_steps, record["max_seconds"], state.seconds)
    collector = RolloutCollector(plan.task, plan.bench, servo, store, limits)
    checkpoints = Checkpoints(folder.path, plan.own_task)
    trainer = OnServoTrainer(agent, collector, store, checkpoints, plan.goal_rad)
    if not folder.policy_path.exists():
        checkpoints.save(trainer.policy())
    if state.solved:
        event_bus.emit(Notice(f"This run is already solved. To learn more, start another with --from {folder.path}."))
    elif limits.reached(state.steps):
        event_bus.emit(Notice("This run has reached its cap. To go on, resume it with a larger --steps or --max-time."))
    save_state()
    try:
        with collector:
            result.stopped = trainer.train()
    finally:
        with suppress(SetupError):  # a full disk must not hide why the run stopped
            save_state()


def _keep_terms(plan: TrainPlan, request: TrainRequest, folder: RunFolder) -> None:
    """Caps count the whole run. One that resumes keeps its earlier caps, unless it is given new ones."""
    if plan.start:  # a resumed run's bench file may have changed too
        save_policy(plan.start.moved_to(plan.bench), folder.policy_path)
    terms = {"fine_tuning": folder.record.get("fine_tuning", bool(plan.start and not request.resume))}
    caps = {"max_steps": request.max_steps, "max_seconds": request.max_seconds}
    folder.update(**terms | (caps if any(caps.values()) else {key: folder.record.get(key) for key in caps}))


def _recorded_wear(folder: RunFolder) -> dict[str, Wear]:
    try:  # adding nothing proves that each figure is a number, before the servo moves
        return {name: Wear(**wear) + Wear() for name, wear in folder.record.get("wear", {}).items()}
    except (AttributeError, TypeError):
        raise SetupError(f'The "wear" in {folder.path / "run.json"} is damaged. Remove it to resume.') from None

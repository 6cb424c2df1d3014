"""Learning in a simulator, until the task is solved and the policy has stopped improving."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from stable_baselines3.common.logger import Logger
from threadpoolctl import ThreadpoolController

from servo_rl.backend import Array, BackendName
from servo_rl.bench import Bench
from servo_rl.env.backends import BackendFactory, closing
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.rollout import Actor
from servo_rl.event_bus import EventBus
from servo_rl.events import Notice, Stage, State
from servo_rl.learning.best_policy import BestPolicy, validation_evaluator
from servo_rl.learning.checkpoints import Checkpoints
from servo_rl.learning.first_law import first_law, pendulum_law
from servo_rl.learning.heading_units import with_heading_units
from servo_rl.learning.inverse_model import with_inverse_model
from servo_rl.learning.learners import make_learner
from servo_rl.learning.process_state import global_generators_kept, one_thread
from servo_rl.learning.run_state import TrainingLimits, cap_on_steps
from servo_rl.learning.settings import Settings
from servo_rl.learning.sharing import Sharing
from servo_rl.learning.trainer import Learned, Trainer
from servo_rl.learning.vec_env import RigVecEnv
from servo_rl.policy import Floats, Policy
from servo_rl.sim.randomise import with_gain_uncertainty, with_wide_members
from servo_rl.tasks import Reach, Task, Track

LEAST_UPDATES = 10
EXPLORATION_NOISE = 0.25
EXPLORATION_STEPS = 128  # at least, over all rigs


def learn(
    task: Task,
    bench: Bench,
    settings: Settings,
    *,
    backend: BackendName = "fast",
    seed: int = 0,
    event_bus: EventBus | None = None,
    start: Policy | None = None,
    max_steps: int | None = None,
    max_seconds: float | None = None,
    stalled_evaluations: int | None = None,
    goal_rad: Array | None = None,
    checkpoints: Checkpoints | None = None,
    on_evaluation: Callable[[Learned], None] | None = None,
    steps_before: int = 0,
    logger: Logger | None = None,
    clock: Callable[[], float] = time.perf_counter,
) -> Learned:
    """Train in simulation, and return the best policy.

    Args:
        task: What to learn. Its own bench scales what the policy sees.
        bench: The rig, of which the simulator makes randomised copies.
        settings: From `recipe`, or your own.
        backend: Which simulator.
        seed: The same one gives the same policy on the same machine.
        event_bus: For whoever watches or stops the run.
        start: A policy to go on from. It is kept unless a later one beats it.
        max_steps: A cap, on top of `steps_before`. With neither cap, the setting `max_steps` holds.
        max_seconds: A cap, by `clock`.
        stalled_evaluations: An unsolved run that has gained little in so many gives up, sooner than it would otherwise.
        goal_rad: One still goal to learn, in place of the task's own.
        checkpoints: Where the best policy is saved as the run goes, so that a stop loses nothing.
        on_evaluation: Is given the run so far.
        steps_before: Where a resumed run counts on from.
        logger: SB3's, such as for TensorBoard.
        clock: Seconds from any start.
    """
    event_bus = event_bus or EventBus()
    event_bus.emit(Stage(f"train {task.name} with {settings.algo.upper()} on {backend}"))
    event_bus.emit(State("learning", "none"))
    if obstacle := task.obstacle(least_severity=1.0):
        event_bus.emit(Notice(f"This is unlikely to be solved. {obstacle}", "warning"))
    cap_steps = cap_on_steps(settings, max_steps, max_seconds)
    sharing = Sharing.of(task, start.network if start else None)
    rigs = task.spawn(_rigs_within(cap_steps // sharing.copies, settings))
    rigs.training = True
    network = sharing.part(start.network) if start else None
    connect, rng = BackendFactory(backend, event_bus), np.random.default_rng([seed, 1])
    widened = with_wide_members(
        bench if task.open_loop else with_gain_uncertainty(bench), rng
    )  # one move has no feedback
    with one_thread(ThreadpoolController()), closing(connect(widened, task.control, rigs.rigs, rng)) as simulator:
        batch_env = BatchEnv(rigs, simulator, event_bus, seed=seed, training=True)
        env = RigVecEnv(batch_env, goal_rad, stagger=True, sharing=sharing)
        with global_generators_kept():
            learner = make_learner(settings, env, seed, network)
        network = network or first_law(task, sharing)
        learner.num_timesteps = steps_before
        if logger:
            learner.set_logger(logger)
        simulator.step(np.zeros_like(rigs.pose_rad))  # compiles the physics on first use, which is not learning time
        limits = TrainingLimits.from_now(steps_before + cap_steps, max_seconds, clock=clock)
        limits = replace(limits, stalled_evaluations=stalled_evaluations)

        # Rewards are brought to unit size, whatever a user's task makes them.
        observations, rewards = explore(env, None, rng)
        untrained, reward_std = float(rewards.mean()), float(rewards.std()) or 1.0
        if not network and type(task) is Reach and settings.algo == "ppo":  # SAC's new critic would lead it astray
            network = with_inverse_model(learner.network(), env, rng)
        if first := network or pendulum_law(task):
            observations, rewards = explore(env, first, rng)
            learner.adopt(first, observations)
            network = network or learner.network()
        elif sharing.copies == 1:
            learner.adopt(with_heading_units(learner.network(), task), observations)
        env.reward_scale = 1 / reward_std
        learner.expect_return(float(rewards.mean()) / reward_std / (1 - settings.gamma))

        best = BestPolicy(
            validation_evaluator(task, bench, connect, seed, goal_rad), untrained, reward_std, settings.min_gain
        )

        def evaluated(learned: Learned) -> None:
            # SAC would go on learning from the earlier rewards in its buffer.
            if learned.solved and isinstance(rigs, Track) and settings.algo == "ppo":
                rigs.polish()
            if on_evaluation:
                on_evaluation(learned)

        return Trainer(settings, best, limits, event_bus, sharing, network, checkpoints, evaluated).train(learner)


def _rigs_within(cap_steps: int, settings: Settings) -> int:
    """A small cap on steps gets fewer rigs, or it would run out before the first update."""
    steps_per_update = settings.n_steps if settings.algo == "ppo" else 1
    return max(1, int(min(settings.n_envs, cap_steps / (LEAST_UPDATES * steps_per_update))))


def explore(env: RigVecEnv, actor: Actor | None, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Observations and rewards from exploring around `actor`, or around action zero, for an episode or more."""
    task = env.batch_env.task
    observations, rewards = [env.reset()], []
    shape = env.num_envs, task.action_size // env.sharing.copies
    for _ in range(max(task.judged_steps[-1], EXPLORATION_STEPS // task.rigs)):
        noise = EXPLORATION_NOISE * rng.standard_normal(shape, np.float32)
        outcome = env.advance(noise + np.asarray(actor(observations[-1]), np.float32) if actor else noise)
        observations.append(outcome.observation)
        rewards.append(outcome.reward)
    return np.concatenate(observations), np.concatenate(rewards)

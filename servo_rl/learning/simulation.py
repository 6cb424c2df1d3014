"""Learning in a simulator, until the task is solved and the policy has stopped improving."""

import math
import time
from collections.abc import Callable

import numpy as np
from stable_baselines3.common.logger import Logger
from threadpoolctl import threadpool_limits

from servo_rl.backend import Array, BackendName
from servo_rl.bench import Bench
from servo_rl.env.backends import Connector, closing
from servo_rl.env.episodes import Episodes
from servo_rl.events import Stage, State
from servo_rl.learning.coach import Caps, Coach, Learned
from servo_rl.learning.learners import make_learner
from servo_rl.learning.selection import Selection, watched_trial
from servo_rl.learning.settings import Settings
from servo_rl.learning.vec_env import RigVecEnv
from servo_rl.monitor import Monitor
from servo_rl.policy import Floats, Network, Policy
from servo_rl.sim.randomise import with_doubt, with_gain_doubt
from servo_rl.tasks import Task

LEAST_UPDATES = 10
SURVEY_NOISE = 0.25
SURVEY_STEPS = 128  # at least, over all rigs


def learn(
    task: Task,
    bench: Bench,
    settings: Settings,
    *,
    backend: BackendName = "fast",
    seed: int = 0,
    monitor: Monitor | None = None,
    start: Policy | None = None,
    max_steps: int | None = None,
    max_seconds: float | None = None,
    goal_rad: Array | None = None,
    on_evaluation: Callable[[Learned], None] | None = None,
    steps_before: int = 0,
    logger: Logger | None = None,
    clock: Callable[[], float] = time.perf_counter,
) -> Learned:
    """Train `task`, whose own bench scales what the policy sees, on randomised copies of the rig `bench`.

    `on_evaluation` gets the run so far: save its policy there, and a stop loses nothing.
    A resumed run counts on from `steps_before`, and its caps are on top of that.
    """
    monitor = monitor or Monitor()
    monitor.emit(Stage(f"train {task.name} with {settings.algo.upper()} on {backend}"))
    monitor.emit(State("learning", "none"))
    cap_steps = max_steps or (math.inf if max_seconds else settings.max_steps)
    rigs = type(task)(task.bench, task.control, _rigs_within(cap_steps, settings))
    rigs.drills = True
    network = start.network if start else None
    connect, rng = Connector(backend, monitor), np.random.default_rng([seed, 1])
    doubted = with_doubt(bench if task.waits_for_moves else with_gain_doubt(bench), rng)  # one move has no feedback
    # More threads only slow such small matrices down, and would make the result depend on the machine's cores.
    with threadpool_limits(1), closing(connect(doubted, task.control, rigs.rigs, rng)) as simulator:
        env = RigVecEnv(Episodes(rigs, simulator, monitor, seed=seed, training=True), goal_rad, stagger=True)
        learner = make_learner(settings, env, seed, network)
        learner.num_timesteps = steps_before
        if logger:
            learner.set_logger(logger)
        simulator.step(rigs.request(rigs.action))  # compiles the physics on first use, which is not learning time
        caps = Caps(steps_before + cap_steps, max_seconds or math.inf, clock, clock())

        # Rewards are brought to unit size, whatever a user's task makes them.
        _, rewards = survey(env, None, rng)
        untrained, spread = float(rewards.mean()), float(rewards.std()) or 1.0
        if network:
            observations, rewards = survey(env, network, rng)
            learner.adopt(network, observations)
        env.reward_scale = 1 / spread
        learner.expect_return(float(rewards.mean()) / spread / (1 - settings.gamma))

        selection = Selection(watched_trial(task, bench, connect, seed, goal_rad), untrained, spread, settings.min_gain)
        return Coach(settings, selection, caps, monitor, network, on_evaluation).train(learner)


def _rigs_within(cap_steps: float, settings: Settings) -> int:
    """A small cap on steps gets fewer rigs, or it would run out before the first update."""
    steps_per_update = settings.n_steps if settings.algo == "ppo" else 1
    return max(1, int(min(settings.n_envs, cap_steps / (LEAST_UPDATES * steps_per_update))))


def survey(env: RigVecEnv, actor: Network | None, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Observations and rewards from exploring around `actor`, or around action zero, for an episode or more."""
    task = env.episodes.task
    observations, rewards = [env.reset()], []
    for _ in range(max(task.judged_steps[-1], SURVEY_STEPS // task.rigs)):
        wobble = SURVEY_NOISE * rng.standard_normal((task.rigs, task.joints), np.float32)
        outcome = env.advance(wobble + actor(observations[-1]) if actor else wobble)
        observations.append(outcome.observation)
        rewards.append(outcome.reward)
    return np.concatenate(observations), np.concatenate(rewards)

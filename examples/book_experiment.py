"""The experiment of Winder's *Reinforcement Learning* (2020), chapter 6, with plain PPO: no move is used twice.

PPO learns to send a servo to one fixed goal, and then to random goals, in simulation and then on the servo.
Each of the four runs leaves a picture of its policy at four stages of learning.

    python examples/book_experiment.py                                       # the servo is emulated
    python examples/book_experiment.py --backend servo --bench bench.toml    # about 720 real moves

An unloaded servo's own controller already solves this: send it the goal, and it goes there. There is something
to gain only under a load that makes it sag, such as the lever of the built-in bench.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np

import servo_rl
from servo_rl.learning.learners import make_learner
from servo_rl.learning.settings import PPOSettings
from servo_rl.policy import Policy
from servo_rl.ui.charts import policy_maps

# A move's outcome is known at once, so nothing is discounted, and a linear law is enough.
SETTINGS = PPOSettings(
    gamma=0.0, actor_layers=0, n_steps=32, batch_size=32, n_epochs=25, learning_rate=0.03, log_std_init=-0.7
)
FIXED_GOAL_DEG = 30.0
STAGES = {"fixed": (0, 32, 64, 128), "random": (0, 64, 192, 512)}  # the moves after which the policy is drawn
JUDGED_GOALS = 20


class FixedGoal(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed, options={"goal_deg": FIXED_GOAL_DEG})


def learn(env: gymnasium.Env, stages: tuple[int, ...], seed: int) -> dict[str, Policy]:
    """Each step is a move that is waited out, so the servo is at rest during every update."""
    ppo, policies = make_learner(SETTINGS, env, seed), {}
    for moves in stages:
        ppo.learn(moves - ppo.num_timesteps, reset_num_timesteps=False)
        policies[f"after {moves} moves"] = Policy.trained_on(env.unwrapped.task, ppo.network())
    return policies


def first_move_hits(env: gymnasium.Env, controller: Callable, seed: int) -> float:
    hits = []
    for episode in range(JUDGED_GOALS):
        observation, _ = env.reset(seed=seed + 1 + episode)
        _, _, reached_goal, _, _ = env.step(controller(observation))
        hits.append(reached_goal)
    return float(np.mean(hits))


def stock_controller(observation: np.ndarray) -> np.ndarray:
    """The observation is the position and the goal, and the action is a position: so send the goal."""
    return observation[1:]


def experiment(backend: str, goals: str, bench: Path | None, out: Path, seed: int) -> str:
    with gymnasium.make("ServoReach-v0", backend=backend, bench=bench) as reach:
        env = FixedGoal(reach) if goals == "fixed" else reach
        policies = learn(env, STAGES[goals], seed)
        learned, stock = (first_move_hits(env, each, seed) for each in ([*policies.values()][-1], stock_controller))
    picture = out / f"{backend}-{goals}.png"
    policy_maps(policies).savefig(picture)
    return f"{backend:8}{goals:8}{STAGES[goals][-1]:5}{learned:6.0%}{stock:7.0%}  {picture}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", choices=("mock", "servo"), default="mock", help="the servo, after simulation")
    parser.add_argument("--bench", type=Path, help="a bench file; a real servo needs one")
    parser.add_argument("--out", type=Path, default=Path("runs/book"), help="the folder for the pictures")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    print("Goals hit on the first move\nbackend goals   moves   PPO  stock  policy maps")
    try:
        for backend in ("fast", options.backend):
            for goals in STAGES:
                print(experiment(backend, goals, options.bench, options.out, options.seed), flush=True)
    except (servo_rl.SetupError, servo_rl.SafetyStop) as error:
        parser.exit(error.exit_code, f"{error}\n")


if __name__ == "__main__":
    main()

"""Where learning `reach` in a simulator begins: an inverse model, fitted to random moves.

A move is the right one for the goal on which it happened to end. So least squares finds from a few hundred moves what
rewards alone take thousands to show.
"""

from dataclasses import replace

import numpy as np

from servo_rl.learning.vec_env import RigVecEnv
from servo_rl.policy import Network
from servo_rl.policy.operations import OPERATIONS

MOVES = 500
RIDGE = 0.2  # times the squared error that no fit removes: large weights would unsettle the learning that must follow


def with_inverse_model(network: Network, env: RigVecEnv, rng: np.random.Generator) -> Network:
    """PPO's untrained network, with its last layer fitted to name the move that ends on the goal."""
    layout = np.array(env.batch_env.task.layout())
    rounds = -(-MOVES // env.num_envs)
    actions = rng.uniform(-1, 1, (rounds, env.num_envs, env.batch_env.task.action_size)).astype(np.float32)
    observation, seen = env.reset(), []
    for action in actions:
        seen.append(observation.copy())
        outcome = env.advance(action)
        seen[-1][:, layout == "goal"] = outcome.reached[:, layout == "position"]
        observation = outcome.observation

    features, wanted = np.concatenate(seen), np.concatenate(actions)
    for weights, biases in network.layers[:-1]:
        features = OPERATIONS[network.activation](features @ weights + biases)
    rows = np.column_stack([features, np.ones(len(features))])
    unexplained = np.sum((rows @ np.linalg.lstsq(rows, wanted)[0] - wanted) ** 2) / wanted.shape[1]
    fitted = np.linalg.solve(rows.T @ rows + RIDGE * unexplained * np.eye(rows.shape[1]), rows.T @ wanted)
    last = fitted[:-1].astype(np.float32), fitted[-1].astype(np.float32)
    return replace(network, layers=(*network.layers[:-1], last))

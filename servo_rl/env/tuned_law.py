"""Energy pumping with LQR, tuned on the twin: what a user could have on a rotary pendulum in place of a policy."""

from collections.abc import Sequence

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.env.backends import closing, open_backend
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.rollout import rollout
from servo_rl.tasks import Furuta
from servo_rl.tasks.furuta_law import EnergyAndLqr, LawGains

SEED = 2**40  # beyond any that `eval` takes
GENERATIONS, CANDIDATES, RIGS_EACH, ELITE = 6, 96, 5, 20
FINAL_RIGS_EACH = 128
FIRST_SPREAD = 0.5  # of each gain's logarithm


def tuned_law(task: Furuta, bench: Bench) -> LawGains:
    """By the cross-entropy method, for success and the task's own reward, which also charges for reversals."""
    like, rng = type(task)(bench, task.control), np.random.default_rng(SEED)
    finalists, mean = [LawGains()], np.log(LawGains())
    spread = np.full_like(mean, FIRST_SPREAD)
    for _ in range(GENERATIONS):
        drawn = mean + spread * rng.standard_normal((CANDIDATES, len(mean)))
        elite = drawn[np.argsort(_scores(like, [_gains(each) for each in drawn], RIGS_EACH, rng))[-ELITE:]]
        mean, spread = elite.mean(axis=0), (spread + elite.std(axis=0)) / 2
        finalists.append(_gains(mean))
    return finalists[int(_scores(like, finalists, FINAL_RIGS_EACH, rng).argmax())]


def _gains(logarithms: Array) -> LawGains:
    return LawGains(*(float(f"{each:.3g}") for each in np.exp(logarithms)))


def _scores(like: Furuta, candidates: Sequence[LawGains], rigs_each: int, rng: np.random.Generator) -> Array:
    task = like.spawn(len(candidates) * rigs_each)
    law = EnergyAndLqr(task, [gains for gains in candidates for _ in range(rigs_each)])
    with closing(open_backend("fast", task.bench, task.control, rigs=task.rigs, randomise=rng)) as rigs:
        score = rollout(BatchEnv(task, rigs, seed=int(rng.integers(SEED))), law).score
    scores = task.succeeded(score.misses, None) + score.returns / task.episode_steps
    return np.asarray(scores.reshape(-1, rigs_each).mean(axis=1))

"""`gymnasium.make_vec` as one batched simulator, against Gymnasium's loop over as many envs."""

import time

import gymnasium
import numpy as np

import servo_rl  # noqa: F401 (it registers the envs)
from benchmarks.table import Row

ENVS = 1024


def _rate(env_id: str, mode: str | None, envs: int = ENVS) -> float:
    """Steps per second of CPU time, over a whole episode and its reset."""
    vector = gymnasium.make_vec(env_id, envs, vectorization_mode=mode)
    vector.reset(seed=0)
    actions = np.random.default_rng(0).normal(0, 0.2, vector.action_space.shape).astype(np.float32)
    vector.step(actions)  # compiles
    steps, ended, started_s = 0, False, time.process_time()
    while not ended:
        ended = "is_success" in vector.step(actions)[-1]
        steps += 1
    vector.step(actions)
    return envs * (steps + 1) / (time.process_time() - started_s)


def measure(envs_in_loop: int = ENVS) -> list[Row]:
    rows = []
    for env_id in ("ServoTrack-v0", "ServoSwingUp-v0"):
        ours, theirs = _rate(env_id, None), _rate(env_id, "sync", envs_in_loop)
        measured = f"{ours:,.0f} steps/s against {theirs:,.0f}: {ours / theirs:.0f}×"
        rows.append(Row(f"`{env_id}`, {ENVS:,} envs, against `sync`", measured, "at least 50×", ours >= 50 * theirs))
    return rows

"""SBX, SB3's interface on JAX (`pip install sbx-rl`), given our batched simulator and our search.

`python -m benchmarks.peers.sbx RACE ALGO` tunes it as `tune` did our recipes: as many trials and seeds, over the same
space, from our own recipe. Its score is time to solved alone, which is all that the race measures.
"""

import math
import os
import sys
import time
from functools import lru_cache
from pathlib import Path

import optuna
from stable_baselines3.common.logger import Logger

from benchmarks.peers.race import Finish, PeerEnv, Referee, falling_rate, one_core, peer_task
from benchmarks.peers.sb3 import ppo_options
from servo_rl.event_bus import EventBus
from servo_rl.learning.recipes import load_settings, recipe, settings_text
from servo_rl.learning.search import Search
from servo_rl.learning.storage import PRUNER

TRIALS, SEEDS_PER_TRIAL = 16, 3
TUNING_CAP_S = 20.0
ONE_THREAD = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
SAME_IN_SAC = (
    "buffer_size", "learning_starts", "batch_size", "tau", "gamma", "gradient_steps", "n_steps", "target_entropy",
)  # fmt: skip


def tuned_path(race, algo) -> Path:
    return Path(__file__).with_name(f"sbx-{race}-{algo}.toml")


def tuned_settings(race, task, algo):
    return load_settings(tuned_path(race, algo), task, algo)


class Sbx:
    """One set of settings on one task. A model that is thrown away has JAX compile, so that no timed run has to."""

    def __init__(self, task, settings):
        os.environ.setdefault("XLA_FLAGS", ONE_THREAD)
        self._task, self._settings = task, settings
        self._compiled, started_s = self._model(0), time.perf_counter()
        self._compiled.set_logger(Logger(None, []))
        rounds = task.episode_steps // 4 + 2 * settings.n_steps + 3  # until some first episodes have ended
        self._compiled.learn(getattr(settings, "learning_starts", 0) + rounds * self._compiled.n_envs)
        Referee(task, settings, 0, 0.0).rehearse(self._compiled)
        self.warm_up_s = time.perf_counter() - started_s

    def finish(self, seed, cap_s, clock=time.perf_counter) -> Finish:
        """A run in which JAX compiles after all is made again."""
        import jax

        def note(event, _seconds, **_):
            compiled.append(event.startswith("/jax/core/compile"))

        while True:
            model, compiled = self._model(seed), []
            self._lend_compiled_code(model)
            jax.monitoring.register_event_duration_secs_listener(note)
            finish = Referee(self._task, self._settings, seed, cap_s, clock).finish(model)
            jax.monitoring.unregister_event_duration_listener(note)
            if not any(compiled):
                return finish

    def _model(self, seed):
        import sbx

        settings, env = self._settings, PeerEnv(self._task, self._settings, seed)
        if settings.algo == "ppo":
            return sbx.PPO("MlpPolicy", env, seed=seed, **ppo_options(settings, env))
        shape = {"pi": [settings.actor_width] * settings.actor_layers, "qf": [settings.critic_width] * 2}
        options = {name: getattr(settings, name) for name in SAME_IN_SAC}
        options["ent_coef"] = f"auto_{settings.ent_coef}" if settings.auto_entropy else settings.ent_coef
        policy = {"net_arch": shape, "n_critics": settings.n_critics}
        return sbx.SAC("MlpPolicy", env, falling_rate(settings), policy_kwargs=policy, seed=seed, **options)

    def _lend_compiled_code(self, model):
        """JAX finds its code by the functions in a training state, so the new weights go with the old functions."""
        import jax
        from flax.training.train_state import TrainState

        for new, old in ((model, self._compiled), (model.policy, self._compiled.policy)):
            for name, value in vars(new).items():
                if isinstance(value, TrainState):
                    setattr(new, name, jax.tree.structure(getattr(old, name)).unflatten(jax.tree.leaves(value)))
        if self._settings.algo == "ppo":
            model.vf = self._compiled.vf


class _SbxSearch(Search):
    def run(self, settings, seed, cap_s, event_bus):
        # Processor time, as in `tune`, so that other programs do not spoil the scores.
        return _latest_sbx(self.task, settings).finish(seed, min(cap_s, TUNING_CAP_S), time.process_time)

    def points(self, run):
        return math.log2(run.seconds) + (0 if run.solved else 3 - run.success_rate)


_latest_sbx = lru_cache(1)(Sbx)


def tune(race, algo):
    task = peer_task(race)
    search = _SbxSearch(task, recipe(task, algo), frozenset(), "time", SEEDS_PER_TRIAL)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=8, seed=0), pruner=PRUNER)
    study.enqueue_trial(search.recipe_parameters(), {"recipe": True})
    study.optimize(lambda trial: search.score(trial, EventBus()), TRIALS)
    heading = f"# For SBX, from `python -m benchmarks.peers.sbx {race} {algo}`.\n"
    tuned_path(race, algo).write_text(heading + settings_text(search.settings_for(study.best_params)))


if __name__ == "__main__":
    with one_core():
        tune(*sys.argv[1:])

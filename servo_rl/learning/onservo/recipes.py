"""The settings for learning on a servo, where a step costs wear and an update only a moment."""

import tomllib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from servo_rl.learning.recipes import RECIPE_RATE_HZ, load_settings, recipe
from servo_rl.learning.settings import SETTINGS, Algo, Settings, changed
from servo_rl.tasks import Task

RECIPES_PATH = Path(__file__).with_name("recipes.toml")
LEAST_SERVO_TIME: Algo = "sac"
STEP_COUNTS = ("eval_steps", "max_steps", "half_rate_steps")
UPDATES_PER_STEP = ("gradient_steps", "n_epochs")
UNUSED = ("n_envs", "n_steps", "gae_lambda", "buffer_size", "learning_starts", "patience")


def servo_recipe(task: Task, algo: Algo | None = None) -> Settings:
    """At the bench's rate, with the same horizons and the same updates for each second of motion."""
    recipes, algo = tomllib.loads(RECIPES_PATH.read_text("utf-8")), algo or LEAST_SERVO_TIME
    tables = [recipes[section].get(key, {}) for section in ("common", task.name) for key in ("both", algo)]
    values = {name: value for table in tables for name, value in table.items()}
    if not task.waits_for_moves:
        ratio = task.bench.rate_hz / RECIPE_RATE_HZ
        values["gamma"] **= 1 / ratio
        values |= {name: round(values[name] * ratio) for name in STEP_COUNTS}
        values |= {name: max(1, round(values[name] / ratio)) for name in UPDATES_PER_STEP if name in values}
    return SETTINGS[algo](**values)


def servo_settings(task: Task, algo: Algo | None, file: Path | None, earlier: dict[str, Any]) -> Settings:
    """The recipe, changed by a settings file or else by the `earlier` settings of a run that resumes.

    A file is written for simulation. Only what it changes there carries over, and never its pace, which counts the
    steps of many rigs.
    """
    if file is None:
        return changed(servo_recipe(task, algo), earlier, "run.json")
    loaded = load_settings(file, task, algo)
    changes = asdict(loaded).items() - asdict(recipe(task, loaded.algo)).items()
    kept = {name: value for name, value in changes if name not in STEP_COUNTS + UPDATES_PER_STEP + UNUSED}
    return changed(servo_recipe(task, loaded.algo), kept, str(file))


def unused_changes(task: Task, settings: Settings) -> list[str]:
    """The settings that a user has changed, and that mean nothing on a servo."""
    shipped = servo_recipe(task, settings.algo)
    return [name for name in UNUSED if getattr(settings, name, None) != getattr(shipped, name, None)]

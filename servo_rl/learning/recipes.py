"""Settings as data: the recipes that ship in `recipes.toml`, and the files that `tune` writes."""

import tomllib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomlkit

from servo_rl.errors import SetupError, suggest
from servo_rl.files import read_toml
from servo_rl.learning.settings import SETTINGS, Algo, Settings, changed, help_by_name
from servo_rl.learning.sharing import can_share
from servo_rl.tasks import TASKS, Task

FORMAT_VERSION = 1
RECIPE_RATE_HZ = 25
RECIPES_PATH = Path(__file__).with_name("recipes.toml")
STEP_COUNTS = ("eval_steps", "max_steps", "half_rate_steps")
UPDATES_PER_STEP = ("gradient_steps", "n_epochs")
UNUSED_ON_SERVO = ("n_envs", "n_steps", "gae_lambda", "buffer_size", "learning_starts", "patience")


def recipe(task: Task, algo: Algo | None = None, *, on_servo: bool = False) -> Settings:
    """The shipped settings for learning `task` at its bench's rate, in simulation or `on_servo`."""
    place = tomllib.loads(RECIPES_PATH.read_text("utf-8"))["servo" if on_servo else "simulation"]
    chosen = algo or place["default"]
    values: dict[str, Any] = {}
    for table in (place, place.get(task.recipe_name, {})):
        values |= table.get("both", {}) | table.get(f"{chosen}-{task.control}", table.get(chosen, {}))
        values |= table.get(f"{chosen}-builtin", {}) if type(task) in TASKS.values() and task.joints == 1 else {}
        values |= table.get(f"{chosen}-joints", {}) if task.joints > 1 else {}
        values |= place.get(f"{chosen}-shared", {}) | table.get(f"{chosen}-shared", {}) if can_share(task) else {}
    settings = SETTINGS[chosen](**values)
    return _at_rate(settings, task.steps_in(1 / RECIPE_RATE_HZ), on_servo)


def _at_rate(settings: Settings, ratio: float, on_servo: bool) -> Settings:
    """The same horizons, and updates for each second of motion, when `ratio` steps last as long as one of the recipe's.

    A simulator gets larger updates, and a servo fewer for each step.
    """
    values = {name: value for name, value in asdict(settings).items() if not (on_servo and name in UNUSED_ON_SERVO)}
    more, fewer = (STEP_COUNTS, UPDATES_PER_STEP) if on_servo else ((*STEP_COUNTS, "n_steps", "batch_size"), ())
    scaled: dict[str, float] = {name: values[name] ** (1 / ratio) for name in ("gamma", "gae_lambda") if name in values}
    scaled |= {name: round(values[name] * ratio) for name in more}
    scaled |= {name: max(1, round(values[name] / ratio)) for name in fewer if name in values}
    return changed(settings, scaled)


def unused_changes(task: Task, settings: Settings) -> list[str]:
    """The settings that a user has changed, and that mean nothing on a servo."""
    shipped = recipe(task, settings.algo, on_servo=True)
    return [name for name in UNUSED_ON_SERVO if getattr(settings, name, None) != getattr(shipped, name, None)]


def settings_text(settings: Settings) -> str:
    """A settings file, with each setting's help."""
    lines = [f"format_version = {FORMAT_VERSION}", f'algo = "{settings.algo}"']
    for name, help_text in help_by_name(settings).items():
        lines.append(f"{name} = {tomlkit.item(getattr(settings, name)).as_string()}".ljust(28) + f"  # {help_text}")
    return "\n".join(lines) + "\n"


def load_settings(path: Path, task: Task, algo: Algo | None, *, on_servo: bool = False) -> Settings:
    """A settings file, with the recipe's values for whatever it leaves out.

    A file is written for simulation. Only what it changes there carries over to a servo, and never its pace, which
    counts the steps of many rigs.
    """
    values = read_toml(path, "settings file", FORMAT_VERSION)
    named = values.pop("algo", algo)
    if named not in (None, *SETTINGS):
        raise SetupError(f"{path}: unknown algo {named!r}. {suggest(str(named), SETTINGS)}")
    if algo not in (None, named):
        raise SetupError(f"{path} holds settings for {named}, not {algo}. Leave --algo out.")
    shipped = recipe(task, named)
    loaded = changed(shipped, values, str(path))
    if not on_servo:
        return loaded
    changes = asdict(loaded).items() - asdict(shipped).items()
    kept = {name: value for name, value in changes if name not in STEP_COUNTS + UPDATES_PER_STEP + UNUSED_ON_SERVO}
    return changed(recipe(task, loaded.algo, on_servo=True), kept, str(path))

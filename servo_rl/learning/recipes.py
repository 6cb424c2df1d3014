"""Settings as data: the recipes that ship in `recipes.toml`, and the files that `tune` writes."""

import tomllib
from dataclasses import asdict
from pathlib import Path

import tomlkit

from servo_rl.errors import SetupError, suggest
from servo_rl.files import read_toml
from servo_rl.learning.settings import SETTINGS, Algo, Settings, changed, help_by_name
from servo_rl.tasks import Task

FORMAT_VERSION = 1
RECIPE_RATE_HZ = 25
RECIPES_PATH = Path(__file__).with_name("recipes.toml")


def recipe(task: Task, algo: Algo | None = None) -> Settings:
    """The shipped settings for learning `task` in simulation, at its bench's rate."""
    recipes = tomllib.loads(RECIPES_PATH.read_text("utf-8"))[task.name]
    chosen = algo or recipes["default"]
    settings = SETTINGS[chosen](**recipes.get(f"{chosen}-{task.control}", recipes[chosen]))
    return settings if task.waits_for_moves else _at_rate(settings, task.bench.rate_hz / RECIPE_RATE_HZ)


def _at_rate(settings: Settings, steps_per_step: float) -> Settings:
    """The same horizons in seconds, when it takes `steps_per_step` steps to last as long as one of the recipe's."""
    values = asdict(settings)
    fading = {name: values[name] ** (1 / steps_per_step) for name in ("gamma", "gae_lambda") if name in values}
    counts = ("n_steps", "batch_size", "half_rate_steps", "eval_steps", "max_steps")
    return changed(settings, fading | {name: round(values[name] * steps_per_step) for name in counts})


def settings_text(settings: Settings) -> str:
    """A settings file, with each setting's help."""
    lines = [f"format_version = {FORMAT_VERSION}", f'algo = "{settings.algo}"']
    for name, help_text in help_by_name(settings).items():
        lines.append(f"{name} = {tomlkit.item(getattr(settings, name)).as_string()}".ljust(28) + f"  # {help_text}")
    return "\n".join(lines) + "\n"


def load_settings(path: Path, task: Task, algo: Algo | None) -> Settings:
    """A settings file, with the recipe's values for whatever it leaves out."""
    values = read_toml(path, "settings file", FORMAT_VERSION)
    named = values.pop("algo", algo)
    if named not in (None, *SETTINGS):
        raise SetupError(f"{path}: unknown algo {named!r}. {suggest(str(named), SETTINGS)}")
    if algo not in (None, named):
        raise SetupError(f"{path} holds settings for {named}, not {algo}. Leave --algo out.")
    return changed(recipe(task, named), values, str(path))

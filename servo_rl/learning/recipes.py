"""Settings as data: the recipes that ship in `recipes.toml`, and the files that `tune` writes."""

import tomllib
from pathlib import Path

import tomlkit

from servo_rl.errors import SetupError, suggest
from servo_rl.files import check_version, read_text
from servo_rl.learning.settings import SETTINGS, Algo, Settings, changed, help_by_name
from servo_rl.servos.models import Control

FORMAT_VERSION = 1
RECIPES_PATH = Path(__file__).with_name("recipes.toml")


def recipe(task_name: str, algo: Algo | None = None, control: Control | None = None) -> Settings:
    """The shipped settings for a built-in task in simulation. A control mode without a recipe takes the task's."""
    recipes = tomllib.loads(RECIPES_PATH.read_text("utf-8"))[task_name]
    chosen = algo or recipes["default"]
    direct = recipes.get("direct", {}) if control in ("pwm", "current") else {}
    return SETTINGS[chosen](**direct.get(chosen, recipes[chosen]))


def settings_text(settings: Settings) -> str:
    """A settings file, with each setting's help."""
    lines = [f"format_version = {FORMAT_VERSION}", f'algo = "{settings.algo}"']
    for name, help_text in help_by_name(settings).items():
        lines.append(f"{name} = {tomlkit.item(getattr(settings, name)).as_string()}".ljust(28) + f"  # {help_text}")
    return "\n".join(lines) + "\n"


def load_settings(path: Path, task_name: str, algo: Algo | None, control: Control) -> Settings:
    """A settings file, with the recipe's values for whatever it leaves out."""
    try:
        values = tomllib.loads(read_text(path, "settings file"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SetupError(
            f"{path} is not valid TOML: {error}. Write one setting a line, such as gamma = 0.95."
        ) from None
    check_version(values.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, path, "settings file")
    named = values.pop("algo", algo)
    if named not in (None, *SETTINGS):
        raise SetupError(f"{path}: unknown algo {named!r}. {suggest(str(named), SETTINGS)}")
    if algo not in (None, named):
        raise SetupError(f"{path} holds settings for {named}, not {algo}. Leave --algo out.")
    return changed(recipe(task_name, named, control), values, str(path))

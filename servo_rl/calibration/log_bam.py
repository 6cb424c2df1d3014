"""The JSON logs of Rhoban's BAM (github.com/Rhoban/bam) and its forks, raw or processed."""

from typing import Any

import numpy as np

from servo_rl.backend import Array
from servo_rl.calibration.log_facts import HIGHEST_SUPPLY_V, Facts, foreign_log
from servo_rl.calibration.log_names import FACTS, meaning
from servo_rl.errors import SetupError
from servo_rl.recording import Log


def read_bam(document: dict[str, Any], options: Facts) -> Log:
    entries = document["entries"]
    if not isinstance(entries, list) or not entries:
        raise SetupError("its list of entries is empty. Leave it out.")
    time_s, angle_rad, goal_rad = (_column(entries, key) for key in ("timestamp", "position", "goal_position"))
    torque_on = _column(entries, "torque_enable") if any("torque_enable" in entry for entry in entries) else None
    facts = _facts(document).completed(options)
    if facts.supply_v is None and "input_volts" in entries[0]:
        (reading,) = _column(entries[:1], "input_volts").tolist()  # Feetech's are in tenths of a volt
        facts = facts._replace(supply_v=reading / 10 if reading > HIGHEST_SUPPLY_V else reading)
    return foreign_log(facts, "position", time_s, angle_rad, goal_rad, torque_on)


def _column(entries: list[Any], key: str) -> Array:
    values = np.empty(len(entries))
    for index, entry in enumerate(entries):
        try:
            values[index] = float(entry[key])
        except (KeyError, TypeError, ValueError, OverflowError):
            raise SetupError(f"entry {index + 1} has no number for {key!r}. Correct or remove that entry.") from None
    return values


def _facts(document: dict[str, Any]) -> Facts:
    """Recorders spell some keys differently, such as arm_mass and arm-mass. Without a unit, a value is in SI."""
    found: dict[str, Any] = {}
    for name, value in document.items():
        if value is not None and (known := meaning(name, FACTS)):
            key, unit = known
            try:
                found[key] = str(value) if key == "model" else float(value) * FACTS[key].units.get(unit, 1.0)
            except (TypeError, ValueError, OverflowError):
                raise SetupError(f"{name} is {value!r:.40}, which is not a number. Correct it.") from None
    return Facts(**found)

"""What the numbers of a task's observations and actions mean, so that a policy can adapt to them, or refuse.

An env's observations are plain float32 arrays, with a label in their dtype's metadata. Vector envs build their
buffers from the space's dtype, so the label also reaches the caller from a batch or from another process.
"""

import json
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from servo_rl.bench import Bench, one_or_each
from servo_rl.servos.control import Control
from servo_rl.tasks import TASKS, Task
from servo_rl.tasks.interface import Interface, Signal

KEY = "servo_rl"
TOLERANCE = 1e-4
# Overriding these changes what is practised, rewarded or judged, and not what a policy sees or does.
AIMS = {"reward", "chatter", "terminated", "miss", "succeeded", "draw_pose", "draw_goal", "next_goal", "controls"}
AIMS |= {"episode_s", "judged_s", "judged_against_stock", "goal_fraction", "training_share", "builtin_bench", "name"}
AIMS |= {"allowed_miss", "on_episode_start", "on_episode_step", "builtin_name", "joints", "goal_kind"}
AIMS |= {"draw_passive", "runs_on", "obstacle", "sure_success_rate", "travel_cost"}


def overrides_of(task: type[Task]) -> tuple[str, ...]:
    """What a user's task replaces in its built-in one that may change an observation or the effect of an action."""
    built_in = next((each for each in task.__mro__ if each in TASKS.values()), Task)
    names = {name for name in dir(built_in) if name == "__init__" or not name.startswith(("__", "_abc"))} - AIMS
    return tuple(sorted(names & {name for own in task.__mro__ if own not in built_in.__mro__ for name in vars(own)}))


def label_of(name: str, bench: Bench, control: Control, interface: Interface, overrides: tuple[str, ...]) -> str:
    """`name` is that of the built-in task, if there is one behind it."""
    rig = {
        "range": np.nan_to_num(bench.ranges_rad, posinf=0, neginf=0).ravel().tolist(),
        "rate_hz": [0.0 if name == "reach" else bench.rate_hz],
        "limits": np.hstack([one_or_each(bench.max_speed_rad_s), one_or_each(bench.max_effort)]).tolist(),
    }
    label = {"task": f"{name} in {control} control", "overrides": overrides, "rig": rig}
    return json.dumps(label | interface.to_plain())


def labelled_dtype(task: Task) -> np.dtype[Any]:
    name, overrides = task.builtin_name or task.name, overrides_of(type(task))
    label = label_of(name, task.bench, task.control, task.policy_interface, overrides)
    return np.dtype(np.float32, metadata={KEY: label})


def label_on(observation: ArrayLike) -> str | None:
    metadata = observation.dtype.metadata if isinstance(observation, np.ndarray) else None
    return metadata.get(KEY) if metadata else None


@lru_cache(maxsize=32)
def compare(learned_label: str, given_label: str) -> str | Interface | None:
    """None if an env is scaled as a policy learned, and the env's own interface if its numbers can be converted.

    Otherwise how it differs, as words that follow "an env that".
    """
    learned, given = json.loads(learned_label), json.loads(given_label)
    if learned["task"] != given["task"]:
        return f"runs {given['task']}, not {learned['task']}"
    if missing := [name for name in learned["overrides"] if name not in given["overrides"]]:
        return f"lacks the {' and '.join(missing)} of the policy's own task"
    facts = ("range", "rate_hz", "limits") if learned["overrides"] else ("range", "rate_hz")  # own code may use any
    if changed := [name for name in facts if not _agree(learned["rig"][name], given["rig"][name])]:
        return f"has a bench with other values for its {' and '.join(changed)}"
    ours, theirs = Interface.from_plain(learned), Interface.from_plain(given)
    if (list(ours.inputs), ours.meaning, ours.actions) != (list(theirs.inputs), theirs.meaning, theirs.actions):
        return "has other inputs or actions"
    pairs = {name: (signal, theirs.inputs[name]) for name, signal in ours.inputs.items()}
    pairs["action"] = ours.output, theirs.output
    rescaled = [name for name, pair in pairs.items() if not _alike(*pair)]
    linear = all(signal.curve == "linear" for name in rescaled for signal in pairs[name])
    if rescaled and (given["overrides"] or not linear):
        return f"scales its {', '.join(rescaled)} otherwise"
    return theirs if rescaled or (ours.bound != theirs.bound and not given["overrides"]) else None


def _alike(one: Signal, other: Signal) -> bool:
    numbers = [[*signal.scale, *signal.offset, signal.memory_s] for signal in (one, other)]
    return one.curve == other.curve and _agree(*numbers)


def _agree(learned: list[float], given: list[float]) -> bool:
    return len(learned) == len(given) and np.allclose(learned, given, rtol=TOLERANCE, atol=1e-9)

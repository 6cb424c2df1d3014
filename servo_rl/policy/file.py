"""The policy file: safetensors weights, with JSON in its header. Nothing in it can run."""

import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from servo_rl.backend import Reading
from servo_rl.bench.snapshot import from_snapshot, to_snapshot
from servo_rl.errors import SetupError
from servo_rl.files import check_version, parse_json, read_bytes, write_atomically
from servo_rl.policy import Floats, Network, Policy
from servo_rl.policy.network import Step
from servo_rl.policy.operations import ACTIVATIONS
from servo_rl.policy.version_1 import interface_of_version_1
from servo_rl.servos.control import MODES
from servo_rl.tasks import TASKS
from servo_rl.tasks.interface import Interface

FORMAT_VERSION = 2
FILE_NAME = "policy.safetensors"
LIMIT_MB = 100
MOST_STEPS = 1000
ZIP_START = b"PK\x03\x04"
LONGEST_NAME = 4096  # that of a user's task holds a path


def stage_path(run: Path, steps: int) -> Path:
    """Where a run folder keeps its policy as it was after `steps`."""
    return run / "stages" / f"{steps}.safetensors"


def stages_of(run: Path) -> list[tuple[int, Path]]:
    """Each snapshot with its steps, the earliest first."""
    return sorted((int(path.stem), path) for path in run.glob("stages/*.safetensors") if path.stem.isdecimal())


def save_policy(policy: Policy, path: Path) -> None:
    tensors = {}
    for index, (weights, biases) in enumerate(policy.network.layers):
        tensors[f"layer{index}.weights"] = np.ascontiguousarray(weights, np.float32)
        tensors[f"layer{index}.biases"] = np.ascontiguousarray(biases, np.float32)
    for index, step in enumerate(policy.network.steps):
        tensors |= {f"step{index}.{place}": argument for place, argument in enumerate(step.arguments)}
    description = json.dumps(
        {
            "format_version": FORMAT_VERSION,
            "task": policy.task,
            "own_task": policy.own_task,
            "overrides": policy.overrides,
            "control": policy.control,
            "observation": policy.layout,
            **policy.interface.to_plain(),
            "activation": policy.network.activation,
            "squash": policy.network.squash,
            "steps": [[step.before_layer, step.operation, len(step.arguments)] for step in policy.network.steps],
            "bench": to_snapshot(policy.bench),
            "first_bench": policy.first_bench and to_snapshot(policy.first_bench),
            "weights_crc32": _checksum(tensors),
        }
    )
    write_atomically(path, safetensors.numpy.save(tensors, {"servo_rl": description}))


def policy_of(given: Policy | Path | str) -> Policy:
    return given if isinstance(given, Policy) else load_policy(given)


def load_policy(path: Path | str) -> Policy:
    """Read a policy file, or the policy of a run folder."""
    path = Path(path, FILE_NAME) if os.path.isdir(path) else Path(path)  # noqa: PTH112 (it never raises)
    content = read_bytes(path, "policy file", LIMIT_MB)
    if content.startswith(ZIP_START):
        raise SetupError(
            f"{path} is a zip file, such as Stable-Baselines3 saves, and opening one can run code. If it is your own "
            'model, convert it in Python: servo_rl.Policy.from_sb3(PPO.load("model.zip"), env).save("my.safetensors").'
        )
    try:
        tensors = safetensors.numpy.load(content)
        with safe_open(path, "numpy") as file:
            description = parse_json(file.metadata()["servo_rl"])
        check_version(description["format_version"], FORMAT_VERSION, path, "policy file")
        return _policy(tensors, description)
    except SetupError:
        raise
    except (SafetensorError, OSError, LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
        raise SetupError(
            f"{path} is damaged, or is not a servo-rl policy ({error}). Copy it again, or train a new one."
        ) from None


def _policy(tensors: dict[str, Floats], description: dict[str, Any]) -> Policy:
    if _checksum(tensors) != description["weights_crc32"]:
        raise ValueError("its weights do not match their checksum")
    count = sum(name.endswith(".weights") for name in tensors)
    layers = tuple((tensors[f"layer{i}.weights"], tensors[f"layer{i}.biases"]) for i in range(count))
    steps = tuple(
        Step(before_layer, operation, tuple(tensors[f"step{index}.{place}"] for place in range(arguments)))
        for index, (before_layer, operation, arguments) in enumerate(description.get("steps", ()))
    )
    if not layers or len(steps) > MOST_STEPS or any(step.before_layer not in range(count + 1) for step in steps):
        raise ValueError("its layers or its steps make no sense")
    network = Network(layers, description["activation"], description["squash"], steps)
    if network.activation not in ACTIVATIONS or network.squash not in ("tanh", "clip"):
        raise ValueError("it names an unknown activation")
    bench, layout = from_snapshot(description["bench"]), tuple(description["observation"])
    first_bench = from_snapshot(first) if (first := description.get("first_bench")) else None
    task, control = description["task"], description["control"]
    if len(bench.joints) != len((first_bench or bench).joints):
        raise ValueError("its benches differ in their number of joints")
    if control not in tuple(MODES):
        raise ValueError("it names an unknown control mode")
    if description["format_version"] == 1:
        interface = interface_of_version_1(task, bench, control)
    else:
        interface = Interface.from_plain(description)
    action = network(np.zeros(len(layout)))
    if action.shape != (interface.actions,) or not np.isfinite(action).all():
        raise ValueError("its network gives no valid action")
    own_task = description["own_task"]
    overrides = description.get("overrides", None if own_task else ())
    names = (task, *layout, *(overrides or ()), own_task or "")
    if not all(isinstance(name, str) and len(name) <= LONGEST_NAME for name in names):
        raise ValueError("a name in its header is not short text")
    overrides = None if overrides is None else tuple(overrides)
    policy = Policy(network, task, control, bench, layout, interface, own_task, first_bench, overrides)
    if task in TASKS and overrides == ():
        _check_scales(policy)
    return policy


def _check_scales(policy: Policy) -> None:
    """One step of the built-in task shows whether the scales have the right sizes."""
    task = policy.scaled_task(policy.builtin_task())
    task.advance(task.action, Reading.idle(task.angle_rad))
    if tuple(task.layout()) != policy.layout or task.request(task.action).shape != (1, policy.interface.actions):
        raise ValueError("its scales do not suit its inputs and outputs")


def _checksum(tensors: dict[str, Floats]) -> int:
    return zlib.crc32(b"".join(tensors[name].tobytes() for name in sorted(tensors)))

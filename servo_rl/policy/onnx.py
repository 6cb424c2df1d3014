"""A policy's network as an ONNX model: float32 `obs` [batch, inputs] to `actions` [batch, outputs]."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import TensorProto, helper, numpy_helper

from servo_rl.bench import Joint
from servo_rl.policy import Policy
from servo_rl.policy.operations import erf
from servo_rl.tasks import TASKS

FORMAT_VERSION = 1
OPSET, IR_VERSION = 13, 7  # old enough for any runtime of the last years
NO_SHIELD = "The network alone, without servo-rl's shield: nothing here limits range, speed, effort, heat or wear."
NODES: dict[np.ufunc, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.matmul: "MatMul",
    np.maximum: "Max",
    np.minimum: "Min",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.log: "Log",
    np.tanh: "Tanh",
    erf: "Erf",
}
COMPARISONS: dict[np.ufunc, str] = {np.greater: "Greater", np.less_equal: "LessOrEqual"}


def onnx_model(policy: Policy) -> bytes:
    graph, inputs = _Graph(), len(policy.layout)
    actions = policy.network.forward(_Value(graph, "obs", inputs))
    graph.nodes.append(helper.make_node("Identity", [actions.name], ["actions"]))
    ends = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size])]
        for name, size in (("obs", inputs), ("actions", policy.interface.actions))
    )
    model = helper.make_model(
        helper.make_graph(graph.nodes, policy.task, next(ends), next(ends), graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="servo-rl",
        producer_version=metadata.version("servo-rl"),
        doc_string=NO_SHIELD,
    )
    helper.set_model_props(model, _properties(policy))
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def _properties(policy: Policy) -> dict[str, str]:
    """Comma-separated text, under mjlab's keys where it has one. Each list has an entry for each number."""
    interface, layout = policy.interface, policy.layout
    joints = _moved_joints(policy)
    columns: dict[str, list[Any]] = {key: [] for key in ("units", "scales", "offsets", "curves")}
    for name in dict.fromkeys(layout):
        signal = interface.inputs.get(name)  # None for what a user's own `features` adds
        facts: tuple[Any, ...] = (
            (signal.unit, signal.scale, signal.offset, signal.curve) if signal else ("", 1.0, 0.0, "own")
        )
        for column, fact in zip(columns.values(), facts, strict=True):
            column += np.resize(fact, layout.count(name)).tolist()
    scale, offset = (np.resize(each, interface.actions) for each in (interface.output.scale, interface.output.offset))
    lists = {
        "joint_names": [joint.name.replace(",", " ") for joint in joints],
        "joint_low": [joint.low_rad for joint in joints],
        "joint_high": [joint.high_rad for joint in joints],
        "observation_names": layout,
        **{f"observation_{key}": column for key, column in columns.items()},
        "action_scale": scale.tolist(),
        "action_offset": offset.tolist(),
        **({"default_joint_pos": offset.tolist()} if interface.meaning == "position" else {}),
    }
    singles = {
        "format_version": FORMAT_VERSION,
        "task": policy.task,
        "control": policy.control,
        "rate_hz": policy.bench.rate_hz,
        "observation_bound": interface.bound,
        "action_meaning": interface.meaning,
        "action_unit": interface.output.unit,
        "shield": NO_SHIELD,
        "servo_rl": json.dumps(interface.to_plain()),
    }
    return {key: ",".join(map(str, each)) for key, each in lists.items()} | {k: str(v) for k, v in singles.items()}


def _moved_joints(policy: Policy) -> Sequence[Joint]:
    joints = policy.task_bench.joints
    if "moves_held_joints" in (policy.overrides or ()):
        return joints
    if policy.task in TASKS:
        return policy.builtin_task()(policy.task_bench, policy.control).own_joints
    return joints if len(joints) == policy.interface.actions else [joint for joint in joints if not joint.held]


@dataclass
class _Graph:
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)

    def add(self, kind: str, inputs: list[str], **attributes: Any) -> str:
        name = f"{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def name_of(self, value: Any) -> str:
        if isinstance(value, _Value):
            return value.name
        self.constants.append(numpy_helper.from_array(np.asarray(value, np.float32), f"const_{len(self.constants)}"))
        return str(self.constants[-1].name)


class _Value(NDArrayOperatorsMixin):
    """Stands in for a batch, and adds a node for each ufunc that it meets. So the graph is the network's own code."""

    def __init__(self, graph: _Graph, name: str, width: int) -> None:
        self._graph, self.name, self.shape = graph, name, (width,)

    def astype(self, _float32: object) -> "_Value":
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, _method: str, *inputs: Any, **_options: Any) -> Any:
        if ufunc is np.expm1:
            return np.exp(inputs[0]) - 1
        if ufunc is np.log1p:
            return np.log(inputs[0] + 1)
        graph, widths = self._graph, [getattr(each, "shape", ())[-1:] or (1,) for each in inputs]
        name = graph.add((NODES | COMPARISONS)[ufunc], [graph.name_of(each) for each in inputs])
        if ufunc in COMPARISONS:
            name = graph.add("Cast", [name], to=TensorProto.FLOAT)
        return _Value(graph, name, *(widths[-1] if ufunc is np.matmul else max(widths)))

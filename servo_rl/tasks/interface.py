"""What the numbers that a policy sees and gives mean. A task declares this, and a policy file keeps it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from servo_rl.backend import Array

Curve = Literal["linear", "tanh", "fading_sum"]
OUTPUTS = ("position", "goal_offset", "duty", "current")
MOST_INPUTS, LONGEST_TEXT = 1000, 100


@dataclass(frozen=True)
class Signal:
    """How a quantity becomes numbers of about unit size: `curve((quantity - offset) / scale)`.

    Attributes:
        unit: That of the quantity, and so of `scale` and `offset`.
        scale: One value, or one for each number.
        offset: Likewise.
        curve: `fading_sum` is the mean of 8x / (1 + x²) over about `memory_s`, which the task works out step by step.
        memory_s: For that, and for any other quantity that the task averages or estimates over time.
    """

    unit: str
    scale: tuple[float, ...] = (1.0,)
    offset: tuple[float, ...] = (0.0,)
    curve: Curve = "linear"
    memory_s: float = 0.0

    @classmethod
    def of(
        cls, unit: str, scale: ArrayLike = 1.0, offset: ArrayLike = 0.0, curve: Curve = "linear", memory_s: float = 0.0
    ) -> "Signal":
        """From numbers or arrays. Raises ValueError if they make no sense."""
        scales, offsets = (tuple(np.array(each, float).ravel().tolist()) for each in (scale, offset))
        if not (np.isfinite([*scales, *offsets, memory_s]).all() and offsets and scales and all(scales)):
            raise ValueError("a scale is zero, missing or not finite")
        if curve not in get_args(Curve) or memory_s < 0 or (curve == "fading_sum" and not memory_s):
            raise ValueError("an input has an unknown curve, or a memory that does not suit it")
        return cls(_short(unit), scales, offsets, curve, float(memory_s))

    def encode(self, quantity: Array) -> Array:
        """The numbers that stand for `quantity`."""
        scale, offset = self._arrays
        if offset is not None:
            quantity = quantity - offset
        if scale is not None:
            quantity = quantity / scale
        return np.tanh(quantity) if self.curve == "tanh" else quantity

    def decode(self, numbers: Array) -> Array:
        """The quantity that `numbers` stand for, if the curve is linear."""
        scale, offset = self._arrays
        quantity = numbers * (1.0 if scale is None else scale)
        return quantity if offset is None else quantity + offset

    @cached_property
    def _arrays(self) -> tuple[Array | None, Array | None]:
        """Scale and offset, or None where there is nothing to do. NumPy broadcasts a lone number quickest."""
        scale = None if set(self.scale) == {1.0} or self.curve == "fading_sum" else np.squeeze(self.scale)
        return scale, np.squeeze(self.offset) if any(self.offset) else None


@dataclass(frozen=True)
class Interface:
    """All that stands between a rig's quantities and a network's numbers.

    Attributes:
        inputs: By name, in the order of the observation.
        bound: Observations are clipped to this either side of zero.
        meaning: What a decoded action is: one of `OUTPUTS`.
        output: Decodes an action, for each joint.
        actions: How many numbers an action has.
    """

    inputs: dict[str, Signal]
    bound: float
    meaning: str
    output: Signal
    actions: int

    def to_plain(self) -> dict[str, Any]:
        """For JSON."""
        return {
            "inputs": [{"name": name} | _plain(signal) for name, signal in self.inputs.items()],
            "input_bound": self.bound,
            "output": {"meaning": self.meaning, "size": self.actions} | _plain(self.output),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Interface":
        """Raises KeyError, TypeError or ValueError on damaged data."""
        output, bound = plain["output"], float(plain["input_bound"])
        if len(plain["inputs"]) > MOST_INPUTS or not bound > 0 or output["meaning"] not in OUTPUTS:
            raise ValueError("its inputs or its output make no sense")
        inputs = {_short(each["name"]): _signal(each) for each in plain["inputs"]}
        return cls(inputs, bound, output["meaning"], _signal(output), int(output["size"]))


def _plain(signal: Signal) -> dict[str, Any]:
    plain = {"unit": signal.unit, "scale": signal.scale, "offset": signal.offset, "curve": signal.curve}
    return plain | ({"memory_s": signal.memory_s} if signal.memory_s else {})


def _signal(plain: dict[str, Any]) -> Signal:
    return Signal.of(plain["unit"], plain["scale"], plain["offset"], plain["curve"], plain.get("memory_s", 0.0))


def _short(text: object) -> str:
    if not (isinstance(text, str) and len(text) <= LONGEST_TEXT):
        raise ValueError("a name or a unit is not short text")
    return text

"""What the `servo` backend and its worker say to each other, over the worker's standard input and output."""

import pickle
from collections.abc import Iterator
from typing import IO, Any, Literal, NamedTuple

from servo_rl.backend import Array, Reading
from servo_rl.bench import Bench
from servo_rl.safety.wear import Wear
from servo_rl.servos.control import Control


class Begin(NamedTuple):
    """The first message to the worker: what to open."""

    bench: Bench
    control: Control
    port: str
    parent_id: int


class Order(NamedTuple):
    """Each gets one Answer."""

    kind: Literal["reset", "step", "look", "rest", "lower", "adopt"]
    request: Array | None = None
    bench: Bench | None = None  # to adopt


class End(NamedTuple):
    """To the worker: stop, and turn torque off. From it: that has been tried, and it has let go of the port."""

    reason: BaseException | None
    hurried: bool = False  # without waiting for an arm to sink


class Answer(NamedTuple):
    """The reading after an Order, and the wear so far."""

    reading: Reading
    wear: dict[str, Wear]


class WorkerStatus(NamedTuple):
    """First sent once the models are known, and before anything is written to them."""

    firmware: dict[str, int]
    wear: dict[str, Wear]


def send(pipe: IO[bytes], message: object) -> None:
    """Both ends are our own code, and nothing is stored, so pickle is safe here."""
    pipe.write(pickle.dumps(message))
    pipe.flush()


def receive(pipe: IO[bytes]) -> Iterator[Any]:
    """Messages, until the other process has gone."""
    try:
        while True:
            yield pickle.load(pipe)
    except (EOFError, OSError, pickle.UnpicklingError):
        return

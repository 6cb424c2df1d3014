"""Opening a backend by name. Each one's libraries load only when it is chosen."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast

import numpy as np

from servo_rl.backend import BACKENDS, DRIVER_BACKENDS, Backend, BackendName
from servo_rl.bench import Bench
from servo_rl.errors import SetupError, suggest
from servo_rl.event_bus import EventBus, Quit
from servo_rl.safety.wear import Wear
from servo_rl.servos.control import Control

if TYPE_CHECKING:
    from servo_rl.driver.connection import Connection
    from servo_rl.emulator import EmulatedBus


def open_backend(
    name: BackendName,
    bench: Bench,
    control: Control,
    event_bus: EventBus | None = None,
    *,
    rigs: int = 1,
    randomise: np.random.Generator | None = None,
    mock_bus: "EmulatedBus | None" = None,
) -> Backend:
    """With `randomise`, a simulator draws new true parameters for a rig each time that it is re-posed."""
    if name not in BACKENDS:
        raise SetupError(f"Unknown backend {name!r}. {suggest(str(name), BACKENDS)}")
    if name == "servo":
        if bench.described_ranges:
            raise SetupError(
                f"{bench.described_ranges[0]!r} has only its description's range, which will not do for a real servo. "
                "Give it a zero and a range_deg; `servo-rl calibrate` finds them."
            )
        from servo_rl.driver.servo import ServoBackend

        return ServoBackend(bench.without_emulated_twins(), control, event_bus or EventBus())
    if name == "mock":
        from servo_rl.driver.mock import MockBackend

        return MockBackend(bench, control, event_bus or EventBus(), mock_bus)

    from servo_rl.env.simulated import SimulatedBackend
    from servo_rl.sim.randomise import nominal, randomised

    parameters = partial(randomised, bench, rng=randomise) if randomise else partial(nominal, bench)
    try:
        simulator = resolve_name(str(BACKENDS[name].simulator))
    except ImportError as error:
        raise SetupError(f"The {name} backend cannot load: {error}. Install servo-rl with all that it needs.") from None
    stops = bench.pose_ranges_rad[:, len(bench.joints) :]
    make_simulator = partial(simulator, mechanism=bench.full_mechanism, stops=stops)
    return SimulatedBackend(bench, control, rigs, make_simulator, parameters, randomise)


@contextmanager
def closing(backend: Backend) -> Iterator[Backend]:
    """A normal end lowers the load first. Anything else aborts."""
    try:
        yield backend
    except Quit:
        backend.close()
        raise
    except BaseException:
        backend.abort()
        raise
    backend.close()


@dataclass
class BackendFactory:
    """One servo or simulator that a workflow opens several times, such as once for each control mode."""

    name: BackendName
    event_bus: EventBus = field(default_factory=EventBus)
    mock_bus: "EmulatedBus | None" = None  # made on first use and then kept, so that the mock stays the same servo
    _connections: list["Connection"] = field(default_factory=list)
    _keeps_torque: bool = False

    @property
    def drives_servo(self) -> bool:
        return self.name in DRIVER_BACKENDS

    @property
    def wear(self) -> dict[str, Wear]:
        """By servo name, over every opening so far."""
        total: dict[str, Wear] = {}
        for connection in self._connections:
            total |= {name: total.get(name, Wear()) + spent for name, spent in connection.wear.items()}
        return total

    @property
    def firmware(self) -> dict[str, int]:
        return {name: version for connection in self._connections for name, version in connection.firmware.items()}

    @contextmanager
    def keeping_torque(self) -> Iterator[None]:
        """Within this, every opening in one control mode shares a connection, so the rig is lowered only at the end."""
        self._keeps_torque = True
        with ExitStack() as ending:
            try:
                yield
            finally:
                self._keeps_torque = False
                for last in self._connections[-1:]:
                    last.kept = False
                    ending.enter_context(closing(last))

    def known(self, bench: Bench) -> Bench:
        """The bench without what says nothing of this backend."""
        return bench.without_emulated_twins() if self.name == "servo" else bench

    def adopt(self, bench: Bench) -> None:
        """The latest connection goes on under torque with `bench`."""
        self._connections[-1].adopt(self.known(bench))

    def __call__(
        self, bench: Bench, control: Control, rigs: int = 1, randomise: np.random.Generator | None = None
    ) -> Backend:
        if self._connections and (last := self._connections[-1]).kept:
            if last.can_adopt(bench, control):
                self.adopt(bench)
                return last
            last.kept = False
            last.close()
        if self.name == "mock" and self.mock_bus is None:
            from servo_rl.emulator import EmulatedBus

            self.mock_bus = EmulatedBus.from_bench(bench)
        backend = open_backend(
            self.name, bench, control, self.event_bus, rigs=rigs, randomise=randomise, mock_bus=self.mock_bus
        )
        if self.drives_servo:
            self._connections.append(cast("Connection", backend))
            self._connections[-1].kept = self._keeps_torque
        return backend

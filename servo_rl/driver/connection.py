"""What `mock` and `servo` promise their caller: every way out ends with torque off, and nothing arms a second time."""

import sys
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.driver.arming import check_bench
from servo_rl.errors import SafetyStop, SetupError, TorqueNotConfirmed
from servo_rl.event_bus import EventBus, stopped_by_operator
from servo_rl.safety.shield import Shield
from servo_rl.safety.wear import Wear
from servo_rl.servos.control import Control

Result = TypeVar("Result")


class Connection(ABC):
    """A Backend with one rig. Subclasses say where the control tick runs.

    Args:
        bench: The servos, their loads and their limits.
        control: The control mode, by name.
        event_bus: Takes its events, and brings the operator's keys.

    Attributes:
        kept: While it is set, `close` only rests an armed rig, and leaves torque on for the next user.
    """

    def __init__(self, bench: Bench, control: Control, event_bus: EventBus) -> None:
        check_bench(bench, control)
        self.profile_speed_rad_s = Shield(bench, control).profile_speed_rad_s
        self._bench, self._control, self._event_bus = bench, control, event_bus
        self.kept = False
        self._kept_since_s: float | None = None  # by the computer's clock
        self._started = False
        self._ended = False
        self._interrupts = 0
        self._failure: BaseException | None = None  # why it ended, unless it was asked to
        self._on_drop: weakref.finalize[[], object] | None = None

    @property
    @abstractmethod
    def wear(self) -> dict[str, Wear]:
        """This connection's, by servo name."""

    @property
    @abstractmethod
    def firmware(self) -> dict[str, int]:
        """Versions by servo name, once armed."""

    @property
    def started(self) -> bool:
        """Whether it has ever tried to arm."""
        return self._started

    @property
    def torque_s(self) -> float:
        """Time under torque so far, on the backend's clock."""
        return max(wear.torque_s for wear in self.wear.values())

    def reset(self, pose_rad: Array | None = None, which: Mask | None = None) -> Reading:
        return self._guarded(lambda: self._reset(pose_rad if which is None or which.any() else None), arms=True)

    def step(self, request: Array) -> Reading:
        if not self._started and not self._ended:
            raise SetupError("The servo is not armed. Call reset() before step().")
        return self._guarded(lambda: self._step(np.asarray(request, float).reshape(1, len(self._bench.joints))))

    def rest(self) -> None:
        if self._started:
            self._guarded(self._rest)

    def can_adopt(self, bench: Bench, control: Control) -> bool:
        """Whether it is under torque in that mode, and reads those sensors. Anything else needs torque off."""
        has_sensors = all(
            old.needed or not new.needed for old, new in zip(self._bench.sensors, bench.sensors, strict=True)
        )
        return self._started and not self._ended and control == self._control and has_sensors

    def adopt(self, bench: Bench) -> None:
        """Go on under torque with another bench for the same servos."""
        if bench is not self._bench:
            check_bench(bench, self._control)
            self.profile_speed_rad_s = Shield(bench, self._control).profile_speed_rad_s
            self._guarded(lambda: self._adopt(bench))
            self._bench = bench

    def close(self) -> None:
        """Raises only TorqueNotConfirmed, and that once. After Ctrl+C it does not wait to lower the load."""
        if self._ended:
            return
        if self.kept and self._started:
            self.rest()
            self._kept_since_s = time.monotonic()
            return
        interrupted = isinstance(sys.exception(), KeyboardInterrupt)
        try:
            if self._started and not interrupted:
                self._guarded(self._lower)
        except SafetyStop:
            pass  # watchers have been told, and `abort` raises if torque may still be on
        self.abort()

    def close_with(self, owner: object) -> None:
        """Close as soon as nothing refers to `owner` any more."""
        self._on_drop = weakref.finalize(owner, self._abandon)
        self._on_drop.atexit = False  # at exit a real connection closes itself, and can still set the exit code

    def abort(self) -> None:
        """Turn torque off and read it back, or raise TorqueNotConfirmed. More interrupts do not stop it.

        That is at once, except that an arm on a table first sinks. A second interrupt cuts that short.
        """
        self._end(None)
        if isinstance(self._failure, TorqueNotConfirmed):
            raise self._failure

    def _abandon(self) -> None:
        try:
            self.close()
        except TorqueNotConfirmed as error:  # nobody is left to catch it
            print(error, file=sys.stderr, flush=True)

    def _guarded(self, action: Callable[[], Result], arms: bool = False) -> Result:
        if self._ended:
            raise self._why_ended()
        self._count_waiting()
        try:
            if self._event_bus.stopping.is_set():
                raise stopped_by_operator()
            if arms and not self._started:
                self._started = True
                self._event_bus.stop_hooks.append(self._on_stop_key)
                self._start()
            return action()
        except BaseException as error:
            self._end(error)
            if self._failure is None or self._failure is error:
                raise
            if isinstance(error, Exception) or isinstance(self._failure, TorqueNotConfirmed):
                raise self._failure from None
            raise

    def _count_waiting(self) -> None:
        if self._kept_since_s is not None:
            self._waited(time.monotonic() - self._kept_since_s)
            self._kept_since_s = None

    def _waited(self, seconds: float) -> None:  # noqa: B027
        """It was kept under torque for so long while the computer worked."""

    def _end(self, reason: BaseException | None) -> None:
        self._count_waiting()
        interrupted = any(isinstance(each, KeyboardInterrupt) for each in (reason, sys.exception()))
        self._interrupts = max(self._interrupts, interrupted, self._event_bus.stopping.is_set())
        while not self._ended:
            try:
                self._failure = self._turn_off(reason) if self._started else reason
                self._ended = True
            except KeyboardInterrupt:
                self._interrupts += 1
            except SystemExit:
                continue
        if self._on_drop:  # or the failure's traceback would keep the owner for good
            self._on_drop.detach()
        if self._on_stop_key in self._event_bus.stop_hooks:
            self._event_bus.stop_hooks.remove(self._on_stop_key)

    def _is_hurried(self) -> bool:
        return self._interrupts > 1 or self._event_bus.hurrying.is_set()

    def _why_ended(self) -> BaseException:
        if isinstance(self._failure, SafetyStop):
            return self._failure
        return SetupError("This connection to the servo has ended. Open a new one to try again.")

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _reset(self, pose_rad: Array | None) -> Reading: ...

    @abstractmethod
    def _step(self, request: Array) -> Reading: ...

    @abstractmethod
    def _rest(self) -> None: ...

    @abstractmethod
    def _lower(self) -> None: ...

    @abstractmethod
    def _adopt(self, bench: Bench) -> None: ...

    @abstractmethod
    def _on_stop_key(self) -> None:
        """Called from any thread."""

    @abstractmethod
    def _turn_off(self, reason: BaseException | None) -> BaseException | None:
        """Returns the first cause of the end, or TorqueNotConfirmed. It may be interrupted and called again."""

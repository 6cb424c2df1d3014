"""The `servo` backend: real servos on a serial port, which a worker process owns."""

import atexit
import gc
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import IO

from servo_rl.backend import Array, Reading
from servo_rl.bench import Bench
from servo_rl.driver import system
from servo_rl.driver.bus import Bus
from servo_rl.driver.connection import Connection, Result
from servo_rl.driver.control_loop import Cancelled
from servo_rl.driver.control_session import announce_end
from servo_rl.driver.driver import Driver
from servo_rl.driver.messages import Answer, Begin, End, Order, WorkerStatus, receive, send
from servo_rl.driver.sensor_sources import keep_calling
from servo_rl.driver.sinking import take_over
from servo_rl.errors import SafetyStop, SetupError, TorqueNotConfirmed
from servo_rl.event_bus import EventBus, Quit, stopped_by_operator
from servo_rl.events import Event, State
from servo_rl.safety.wear import Wear
from servo_rl.servos.control import Control

STALE_S = 0.2
WAKE_S = 0.05  # Windows delivers Ctrl+C only between waits
ARMING_WAITS = 1200  # of WAKE_S without a word from the worker, before it is taken to hang
TICKING_WAITS = 40
LAST_CALL_S = 1.0  # how long closing waits for a sensor's function to return

_WITH_WORKERS: set["ServoBackend"] = set()  # each holds a port, or is about to


class ServoBackend(Connection):
    """The first `reset` starts the worker. If the worker dies, this process turns torque off.

    Args:
        bench: The servos, their loads and their limits.
        control: The control mode, by name.
        event_bus: Takes its events, and brings the operator's keys.
    """

    def __init__(self, bench: Bench, control: Control, event_bus: EventBus) -> None:
        super().__init__(bench, control, event_bus)
        if not bench.port:
            raise SetupError(
                "The bench names no port. Add `port` to its file or pass --port; `servo-rl scan` finds it."
            )
        needed = [sensor for sensor in bench.sensors if sensor.needed]
        if unread := next((each.name for each in needed if not (each.port or each.function)), None):
            raise SetupError(
                f"The sensor of {unread!r} names no port. Add its board's `port` to its [[sensor]], or from Python "
                f"give a function, as in sensors={{{unread!r}: read}}."
            )
        self._port = bench.port
        self._callers: list[threading.Thread] = []
        self._worker_gone = threading.Event()
        self._status = WorkerStatus({}, {joint.name: Wear() for joint in bench.joints})
        self._process: subprocess.Popen[bytes] | None = None
        self._answers: SimpleQueue[Answer | None] = SimpleQueue()
        self._sending = threading.RLock()
        self._finished = self._cooling = False
        self._outcome: BaseException | None = None
        self._silent_waits = 0
        self._patience = ARMING_WAITS
        self._clock = system.RealClock()
        self._owner_id: int | None = None  # the process that started the worker
        self._closer: threading.Thread | None = None

    @property
    def wear(self) -> dict[str, Wear]:
        return self._status.wear

    @property
    def firmware(self) -> dict[str, int]:
        return self._status.firmware

    def _abandon(self) -> None:
        """Garbage is collected in any thread, even in one that closing waits for. So a new thread does the closing."""
        if self._ended or self._owner_id != os.getpid():
            return
        closer = threading.Thread(target=self._close_abandoned, name="servo closer")
        closer.start()
        self._closer = closer
        if threading.current_thread() is threading.main_thread():
            try:
                closer.join()
            except KeyboardInterrupt:
                self._send(End(None))
                raise

    def _close_abandoned(self) -> None:
        super()._abandon()
        if isinstance(self._failure, TorqueNotConfirmed):  # as for an env that is still open at exit
            atexit.register(_exit_now, self._failure.exit_code)

    @property
    def _inherited(self) -> bool:
        """A forked child has the pipes to its parent's worker, but not the thread that listens to it."""
        return self._owner_id not in (None, os.getpid())

    def _guarded(self, action: Callable[[], Result], arms: bool = False) -> Result:
        if self._inherited:
            raise SetupError("This servo belongs to the process that armed it. Use its env only in that process.")
        return super()._guarded(action, arms)

    def close(self) -> None:
        if not self._inherited:
            super().close()

    def abort(self) -> None:
        if not self._inherited:
            super().abort()

    def _reclaim_port(self) -> None:
        """An env that was dropped may still wait for the garbage collector, or be lowering its load."""
        others = [other for other in list(_WITH_WORKERS) if not other._inherited]
        holders = [other for other in others if os.path.realpath(other._port) == os.path.realpath(self._port)]
        if any(holder._on_drop and holder._on_drop.alive for holder in holders):
            gc.collect()
        for holder in holders:
            if holder._closer:
                holder._closer.join()

    def _start(self) -> None:
        self._reclaim_port()
        # In a group of its own, so that Ctrl+C and Ctrl+Z reach only this process. It imports what this one would.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "servo_rl.driver.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"},
            **system.OWN_PROCESS_GROUP,
        )
        threading.Thread(target=self._listen, args=(process, process.stdout), name="servo", daemon=True).start()
        self._process, self._owner_id = process, os.getpid()
        _WITH_WORKERS.add(self)
        atexit.register(self._close_at_exit)
        self._send(Begin(self._bench, self._control, self._port, os.getpid()))
        for sensor in (each for each in self._bench.sensors if each.function and each.needed):
            job = sensor.name, sensor.function, self._send, self._worker_gone
            self._callers.append(threading.Thread(target=keep_calling, args=job, name="sensor", daemon=True))
            self._callers[-1].start()

    def _reset(self, pose_rad: Array | None) -> Reading:
        return self._fresh(self._ask(Order("reset")))

    def _step(self, request: Array) -> Reading:
        return self._fresh(self._ask(Order("step", request)))

    def _rest(self) -> None:
        self._ask(Order("rest"))

    def _lower(self) -> None:
        self._ask(Order("lower"))

    def _adopt(self, bench: Bench) -> None:
        self._ask(Order("adopt", bench=bench))

    def _on_stop_key(self) -> None:
        self._send(End(stopped_by_operator(), self._is_hurried()))

    def _turn_off(self, reason: BaseException | None) -> BaseException | None:
        if self._process is None:
            return reason
        stop = SafetyStop(reason.cause, reason.message) if isinstance(reason, SafetyStop) else None
        self._send(End(stop, self._is_hurried()))
        while not self._finished:
            if self._is_hurried():
                self._send(End(stop, hurried=True))
            self._next_answer()
        for caller in self._callers:  # the user may be about to close the camera that it reads
            caller.join(LAST_CALL_S)
        atexit.unregister(self._close_at_exit)
        _WITH_WORKERS.discard(self)
        return self._outcome or reason

    def _close_at_exit(self) -> None:
        try:
            if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):  # what ended the program
                self._interrupts += 1
                self.abort()
            self.close()
        except TorqueNotConfirmed as error:
            print(error, file=sys.stderr, flush=True)
            _exit_now(error.exit_code)

    def _fresh(self, reading: Reading) -> Reading:
        """This process may have been suspended while the reading waited for it."""
        while self._clock.now_s - reading.time_s > STALE_S:
            reading = replace(self._ask(Order("look")), command=reading.command)
        return reading

    def _ask(self, order: Order) -> Reading:
        self._send(order)
        while not self._finished:
            if answer := self._next_answer():
                self._patience = TICKING_WAITS
                return answer.reading
            if self._cooling and self._event_bus.quitting.is_set():  # that can take minutes, and the load is down
                raise Quit
        raise self._outcome or Cancelled()

    def _next_answer(self) -> Answer | None:
        try:
            return self._answers.get(timeout=WAKE_S)
        except Empty:
            self._silent_waits += 1  # counted, not timed, so that a suspension of this process is not held against it
            if self._process and self._silent_waits > self._patience:
                self._process.kill()
            return None

    def _send(self, message: object) -> None:
        with self._sending, suppress(OSError, ValueError):  # the listener deals with a worker that has gone
            if self._process and self._process.stdin:
                send(self._process.stdin, message)

    def _listen(self, process: "subprocess.Popen[bytes]", pipe: IO[bytes]) -> None:
        """Runs in a thread, so that a worker's death is dealt with whatever the caller is busy with."""
        end = None
        for message in receive(pipe):
            self._silent_waits = 0
            if isinstance(message, Answer):
                self._status = self._status._replace(wear=message.wear)
                self._answers.put(message)
            elif isinstance(message, WorkerStatus):
                self._status = message
            elif isinstance(message, Event):
                self._cooling = message.activity == "cooling" if isinstance(message, State) else self._cooling
                self._event_bus.emit(message)
            else:
                end = message
        try:
            with self._sending, suppress(OSError), process:  # closes the pipes, and waits until the port is free
                process.kill()
            self._outcome = end.reason if end else self._turn_off_directly()
        finally:
            self._finished = True
            self._worker_gone.set()
            self._answers.put(None)

    def _turn_off_directly(self) -> BaseException | None:
        message = "The process that drives the servo died."
        if not self.firmware:
            return SetupError(f"{message} Nothing had moved. Check that servo-rl is fully installed.")
        try:
            with closing(Bus.open(self._port, self._bench.baud)) as bus:
                driver = Driver(self._bench, self._control, bus)
                if self._bench.table_m is None:
                    unconfirmed = driver.turn_off()
                else:
                    unconfirmed = take_over(self._bench, driver, self._event_bus.emit, self._is_hurried)
        except SetupError:
            unconfirmed = [joint.name for joint in self._bench.joints]
        return announce_end(self._event_bus.emit, SafetyStop("worker died", message), unconfirmed)


def _exit_now(exit_code: int) -> None:
    """The only way for an `atexit` function to change the exit code."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    os._exit(exit_code)

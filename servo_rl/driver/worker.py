"""The process that owns a real port, so that learning, drawing and disk writes cannot delay the control tick.

It ticks whether or not orders come. Its threads only carry messages, so it never waits for its parent.
"""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing
from queue import Empty, SimpleQueue
from typing import IO, Any

from servo_rl.backend import Reading
from servo_rl.driver import system
from servo_rl.driver.bus import Bus
from servo_rl.driver.control_loop import Cancelled
from servo_rl.driver.control_session import ControlSession
from servo_rl.driver.messages import Answer, Begin, End, Order, WorkerStatus, receive, send
from servo_rl.driver.sensor_sources import Returned, Returns, open_board
from servo_rl.driver.sensors import open_sensors
from servo_rl.errors import SafetyStop, ServoRLError, TorqueNotConfirmed
from servo_rl.events import Event, LoopHealth, Notice, SensorHealth, ServoHealth
from servo_rl.safety.wear_record import WearRecorder

ORPHAN_CHECK_S = 0.1
PATIENT_TICKS = 3
BACKLOG = 100  # messages that the parent has not taken, beyond which health reports are dropped
THREAD_SWITCH_S = 0.0005  # how long another thread can keep a tick waiting


class Worker:
    """Runs a control session for its parent process, and holds the servos still while no order comes.

    Args:
        begin: What to open.
        incoming: The parent's later messages.
        to_parent: Where answers and events go.
    """

    def __init__(self, begin: Begin, incoming: Iterator[Any], to_parent: IO[bytes]) -> None:
        self._begin, self._incoming, self._to_parent = begin, incoming, to_parent
        self._orders: SimpleQueue[Order | None] = SimpleQueue()
        self._outbox: SimpleQueue[object] = SimpleQueue()
        self._cancelled, self._hurried = threading.Event(), threading.Event()
        self._reason: BaseException | None = None
        self._pipe_broke = False
        self._returns = Returns()

    def run(self) -> None:
        system.on_ending_signal(self._on_signal)
        sender = threading.Thread(target=self._send, daemon=True)
        for thread in (sender, *(threading.Thread(target=job, daemon=True) for job in (self._listen, self._watch))):
            thread.start()
        try:
            outcome = self._connect()
        except ServoRLError as error:  # the port or the wear record would not open
            outcome = error
        self._outbox.put(End(outcome))
        # A parent that is merely suspended must still learn why the run ended.
        while sender.is_alive() and not self._is_orphan():
            sender.join(ORPHAN_CHECK_S)
        if isinstance(outcome, TorqueNotConfirmed) and self._is_orphan():
            system.alert(str(outcome))  # nobody else is left to say it

    def _is_orphan(self) -> bool:
        """A living parent keeps both pipes open until this process has ended."""
        return self._pipe_broke or system.is_orphan(self._begin.parent_id)

    def _connect(self) -> BaseException | None:
        bench, control, port, _ = self._begin
        with ExitStack() as stack:
            bus = Bus.open(port, bench.baud)
            stack.callback(bus.close)
            sensors = open_sensors(
                bench, lambda sensor: stack.enter_context(closing(open_board(sensor))), self._returns, bus.clock
            )
            self._session = session = ControlSession(bench, control, bus, self._emit, self._cancelled, sensors)
            recorder = WearRecorder(bench, session.loop.meters, lambda text: self._emit(Notice(text, "warning")))
            stack.callback(recorder.close)
            try:
                session.check_models()
                self._outbox.put(WorkerStatus(session.firmware, session.wear))
                gc.freeze()  # a full collection of all that was imported would take several ticks
                session.arm(self._hurried.is_set)
                self._serve(session)
            except Exception as error:
                reason = self._reason if isinstance(error, Cancelled) else error
            return session.turn_off(reason, self._hurried.is_set)

    def _serve(self, session: ControlSession) -> None:
        """Until an exception ends it."""
        patient_ticks = 0  # for which a command waits as long as it can for the parent's request
        while True:
            try:
                order = self._orders.get(timeout=max(session.loop.answer_within_s, 0) if patient_ticks else 0)
            except Empty:
                order = None
            if order is None:
                patient_ticks = max(patient_ticks - 1, 0)
                session.hold()
                continue
            patient_ticks = 0 if order.kind in ("rest", "lower", "adopt") else PATIENT_TICKS
            reading = self._obey(session, order)
            self._outbox.put(Answer(reading, session.wear))

    def _obey(self, session: ControlSession, order: Order) -> Reading:
        if order.request is not None:
            return session.step(order.request)
        if order.bench is not None:
            session.adopt(order.bench)
            return session.loop.reading
        if order.kind == "reset":
            return session.reset()
        {"look": session.hold, "rest": session.rest, "lower": session.lower}[order.kind]()
        return session.loop.reading

    def _emit(self, event: Event) -> None:
        if isinstance(event, ServoHealth | SensorHealth | LoopHealth) and self._outbox.qsize() > BACKLOG:
            return
        self._outbox.put(event)
        if isinstance(event, LoopHealth):
            self._outbox.put(WorkerStatus(self._session.firmware, self._session.wear))

    def _cancel(self, reason: BaseException | None) -> None:
        if not self._cancelled.is_set():
            self._reason = reason
            self._cancelled.set()
            self._orders.put(None)

    def _on_signal(self, name: str) -> None:
        self._cancel(SafetyStop("signal", f"The process that drives the servo was ended by {name}."))

    def _listen(self) -> None:
        for message in self._incoming:
            if isinstance(message, End):
                if message.hurried:
                    self._hurried.set()
                self._cancel(message.reason)
            elif isinstance(message, Returned):
                self._returns.put(message)
            else:
                self._orders.put(message)
        self._pipe_broke = True
        self._cancel(None)

    def _watch(self) -> None:
        """A dead parent's pipe stays open if it had forked."""
        while not self._cancelled.wait(ORPHAN_CHECK_S):
            if system.is_orphan(self._begin.parent_id):
                self._cancel(None)

    def _send(self) -> None:
        try:
            message = None
            while not isinstance(message, End):
                message = self._outbox.get()
                send(self._to_parent, message)
        except OSError:
            self._pipe_broke = True


def main() -> None:
    sys.setswitchinterval(THREAD_SWITCH_S)
    to_parent, sys.stdout = sys.stdout.buffer, sys.stderr
    incoming = receive(sys.stdin.buffer)
    if isinstance(begin := next(incoming, None), Begin):
        Worker(begin, incoming, to_parent).run()
    os._exit(0)  # an orderly exit would wait for the thread that reads standard input


if __name__ == "__main__":
    main()

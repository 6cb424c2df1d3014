"""Serves an emulated bus on a pseudo-terminal in real time, so that any program can open it as a serial port."""

import os
import select
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from serial import SerialException

from servo_rl.emulator.board import EmulatedBoard
from servo_rl.emulator.bus import EmulatedBus
from servo_rl.emulator.link import EmulatedSerial
from servo_rl.errors import SetupError

if sys.platform != "win32":
    import fcntl
    import termios
    import tty

IDLE_S = 0.005  # the shaft's truth is never older than this
BOARD_IDLE_S = 0.002
_TCGETS2, _TERMIOS2 = 0x802C542A, struct.Struct("4I20s2I")  # Linux: the only call that reports any baud rate


class PtyServer:
    """`port` is the path to open. Clients may come and go, and the servos hear only those at their own baud rate.

    `sensor_ports` has the path of each sensor's board, by its joint.
    """

    def __init__(self, bus: EmulatedBus) -> None:
        if sys.platform == "win32":
            raise SetupError("Windows has no pseudo-terminals. Use `--backend mock`, which runs the same emulator.")
        self.bus = bus
        bus.advance(IDLE_S)  # loads the physics now, so that the first client does not wait for it
        self._ours, self._clients = _open_terminal()
        self.port = os.ttyname(self._clients)
        self._boards = {board: _open_terminal() for board in bus.boards}
        self.sensor_ports = {
            sensor.name: os.ttyname(ends[1])
            for board, ends in self._boards.items()
            for sensor in board.sensors.values()
        }
        self._stopping = threading.Event()

    def serve(self) -> None:
        """Answer until `stop` is called. An `unplug` fault takes the port away, and the shafts carry on."""
        bus, adapter = self.bus, EmulatedSerial(self.bus, 0)  # a terminal has no way to refuse a rate
        start_s = time.monotonic() - bus.now_s

        def catch_up() -> None:
            bus.advance(time.monotonic() - start_s - bus.now_s)
            self._print_boards()

        try:
            while not (self._stopping.is_set() or bus.unplugged):
                due_s = adapter.next_reply_s
                idle_s = BOARD_IDLE_S if self._boards else IDLE_S
                wait_s = idle_s if due_s is None else min(max(start_s + due_s - time.monotonic(), 0), idle_s)
                readable, _, _ = select.select([self._ours], [], [], wait_s)
                catch_up()
                with suppress(OSError):  # unplugged just now, or a client that has stopped reading
                    if waiting := adapter.in_waiting:
                        os.write(self._ours, adapter.read(waiting))
                    if readable:
                        adapter.baudrate = self._client_baud()
                        adapter.write(os.read(self._ours, 4096))
        finally:
            os.close(self._ours)
            os.close(self._clients)
        while not self._stopping.wait(IDLE_S):
            catch_up()
        for board in list(self._boards):
            self._unplug(board)

    def stop(self) -> None:
        self._stopping.set()

    def _print_boards(self) -> None:
        for board, (ours, _) in list(self._boards.items()):
            try:
                printed = board.printed()
            except SerialException:
                self._unplug(board)
                continue
            with suppress(OSError):  # nobody reads it
                if printed:
                    os.write(ours, printed)

    def _unplug(self, board: EmulatedBoard) -> None:
        for end in self._boards.pop(board):
            os.close(end)

    def _client_baud(self) -> int:
        if sys.platform == "linux":
            return int(_TERMIOS2.unpack(fcntl.ioctl(self._clients, _TCGETS2, bytes(_TERMIOS2.size)))[-1])
        return int(termios.tcgetattr(self._clients)[5])


def _open_terminal() -> tuple[int, int]:
    """Our end and the client's. Holding the client's open too keeps the terminal alive between clients."""
    ours, clients = os.openpty()
    tty.setraw(clients)
    os.set_blocking(ours, False)
    return ours, clients


@contextmanager
def serving(bus: EmulatedBus) -> Iterator[str]:
    """Serve `bus` from a thread and give its port. The caller may read the bus's truth and inject faults meanwhile."""
    with serving_rig(bus) as server:
        yield server.port


@contextmanager
def serving_rig(bus: EmulatedBus) -> Iterator[PtyServer]:
    """Likewise, for a caller that needs the sensors' ports too."""
    server = PtyServer(bus)
    thread = threading.Thread(target=server.serve, name="emulator", daemon=True)
    thread.start()
    try:
        yield server
    finally:
        server.stop()
        thread.join()

"""The `mock` backend: the real driver and SDK on emulated servos, inline and on the emulator's virtual clock."""

import threading
from weakref import WeakKeyDictionary

from servo_rl.backend import Array, Reading
from servo_rl.bench import Bench
from servo_rl.driver.bus import Bus
from servo_rl.driver.connection import Connection
from servo_rl.driver.control_session import ControlSession
from servo_rl.driver.sensor_sources import Returns, call
from servo_rl.driver.sensors import open_sensors
from servo_rl.emulator import EmulatedBus
from servo_rl.emulator.board import CALLING_MOCK
from servo_rl.event_bus import EventBus, stopped_by_operator
from servo_rl.safety.wear import Wear, WearMeter
from servo_rl.servos.control import Control

# An emulated servo's day lasts as long as its bus, through any number of connections.
_LATEST_METERS: WeakKeyDictionary[EmulatedBus, dict[str, WearMeter]] = WeakKeyDictionary()


class _Calls(Returns):
    """Calls each sensor's function at the control steps by which the emulated sensor has a new reading."""

    def __init__(self, bench: Bench, bus: EmulatedBus) -> None:
        super().__init__()
        self._bench, self._bus, self._arrivals = bench, bus, dict[str, int]()

    def take(self) -> dict[str, list[float]]:
        calling = CALLING_MOCK.set(self._bus.sensor_reading)
        try:
            for sensor in self._bench.sensors:
                arrivals = self._bus.board_of(sensor.name).arrivals
                if sensor.function and sensor.needed and arrivals != self._arrivals.get(sensor.name):
                    self._arrivals[sensor.name] = arrivals
                    self.put(call(sensor.name, sensor.function))
        finally:
            CALLING_MOCK.reset(calling)
        return super().take()


class MockBackend(Connection):
    """Time passes only within its calls. Its wear counts against the budgets, but is never recorded.

    Args:
        bench: The servos, their loads and their limits.
        control: The control mode, by name.
        event_bus: Takes its events, and brings the operator's keys.
        bus: The emulated servos, or None for ones like the bench's.
    """

    def __init__(self, bench: Bench, control: Control, event_bus: EventBus, bus: EmulatedBus | None = None) -> None:
        super().__init__(bench, control, event_bus)
        self.bus = bus or EmulatedBus.from_bench(bench)
        self._driver_bus = Bus(self.bus.open_serial(bench.baud), self.bus)
        self._cancelled = threading.Event()
        sensors = open_sensors(bench, lambda each: self.bus.open_board(each.name), _Calls(bench, self.bus), self.bus)
        self._session = ControlSession(bench, control, self._driver_bus, event_bus.emit, self._cancelled, sensors)
        self._lock = threading.RLock()  # the stop key comes from another thread
        self._armed = False
        self._outcome: list[BaseException | None] = []  # has one entry once torque has been turned off

    @property
    def wear(self) -> dict[str, Wear]:
        return self._session.wear

    @property
    def firmware(self) -> dict[str, int]:
        return self._session.firmware

    def _start(self) -> None:
        with self._lock:
            self._session.check_models()
        meters, earlier = self._session.loop.meters, _LATEST_METERS.get(self.bus, {})
        for name in meters.keys() & earlier.keys():
            meters[name].other_wear_today = earlier[name].today
        _LATEST_METERS[self.bus] = earlier | meters

    def _reset(self, pose_rad: Array | None) -> Reading:
        with self._lock:
            self._session.loop.obey_cancel()
            if not self._armed:
                # An arm is armed where it lies, and so is a rig whose sensors are first waited for.
                if pose_rad is not None and self._bench.table_m is None and not self._bench.sensors:
                    self.bus.place_as_read(pose_rad)
                self._session.arm(self._is_hurried)
                self._armed = True
            if pose_rad is None:
                return self._session.reset()
            self._session.cool()
            return self._session.begin_at(pose_rad.ravel().tolist(), self.bus.place_as_read)

    def _step(self, request: Array) -> Reading:
        with self._lock:
            return self._session.step(request)

    def _rest(self) -> None:
        with self._lock:
            self._session.rest()

    def _lower(self) -> None:
        with self._lock:
            self._session.lower()

    def _adopt(self, bench: Bench) -> None:
        with self._lock:
            self._session.adopt(bench)

    def _waited(self, seconds: float) -> None:
        """The emulator's clock stood still, where a real servo would have gone on holding."""
        for meter in self._session.loop.meters.values():
            meter.wear.torque_s += seconds

    def _on_stop_key(self) -> None:
        self._turn_off(stopped_by_operator())

    def _turn_off(self, reason: BaseException | None) -> BaseException | None:
        self._cancelled.set()
        with self._lock:
            if not self._outcome:
                reason = stopped_by_operator() if self._event_bus.stopping.is_set() else reason
                self._outcome.append(self._session.turn_off(reason, self._is_hurried))
                self._driver_bus.close()
            return self._outcome[0]

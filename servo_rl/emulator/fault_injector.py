"""Makes the planned faults happen, each at its time, and the imperfections of the wire by chance."""

import math
import random
from bisect import insort
from collections.abc import Sequence
from typing import NamedTuple

from servo_rl.emulator.board import EmulatedBoard
from servo_rl.emulator.faults import ALERTS, KINDS, LATE_S, READINGS, PlannedFault
from servo_rl.emulator.firmware import Firmware
from servo_rl.emulator.imperfections import Imperfections
from servo_rl.emulator.link import PendingReply
from servo_rl.errors import SetupError, suggest
from servo_rl.servos.registers import Reg


class _Event(NamedTuple):
    at_s: float
    fault: PlannedFault
    begins: bool


class FaultInjector:
    """The faults of one bus.

    Args:
        servos: The firmware that they act on.
        rng: Decides what happens by chance.
        imperfections: How the servos and their adapter differ from ideal ones.
        boards: Those of the sensors.
    """

    def __init__(
        self, servos: list[Firmware], rng: random.Random, imperfections: Imperfections, boards: Sequence[EmulatedBoard]
    ) -> None:
        self.next_s = math.inf
        self.unplugged = self.sagging = False
        self._servos, self._rng, self._boards = servos, rng, boards
        self._events: list[_Event] = []  # soonest first
        self._awaiting_torque: list[PlannedFault] = []
        self._jitter_s = imperfections.latency_jitter_s
        for servo in servos:
            servo.garbage.share, servo.garbage.rng = imperfections.garbage_share, rng

    def plan(self, faults: list[PlannedFault], now_s: float) -> None:
        for fault in faults:
            if fault.kind.startswith("sensor-") and not self._boards:
                raise SetupError(f"The fault {fault.kind!r} needs a sensor. Emulate a bench that has a [[sensor]].")
            if not self._targets(fault):
                ids = ", ".join(str(servo.id) for servo in self._servos)
                raise SetupError(f"The fault {fault.kind!r} is for id {fault.id}, which is not on the bus. Use: {ids}.")
            for servo in self._targets(fault):
                _check(fault, servo)
        for fault in faults:
            if fault.after_torque_on:
                self._awaiting_torque.append(fault)
            else:
                self._schedule(fault, now_s)
        self.catch_up(now_s)

    def catch_up(self, now_s: float) -> None:
        for fault in self._awaiting_torque[:]:
            if any(servo.torque_on for servo in self._targets(fault)):
                self._awaiting_torque.remove(fault)
                self._schedule(fault, now_s)
        while self.next_s <= now_s:
            _, fault, begins = self._events.pop(0)
            self.next_s = self._events[0].at_s if self._events else math.inf
            for servo in self._targets(fault):
                if KINDS[fault.kind].lasts:
                    _switch(servo, fault, begins)
                else:
                    _apply(servo, fault)
                servo.tick(now_s)
            for board in self._boards:
                board.faults = {kind: value for servo in self._servos for kind, value in servo.faults.items()}
            self.unplugged = any("unplug" in servo.faults for servo in self._servos)
            self.sagging = any("sag" in servo.faults for servo in self._servos)

    def drops_request(self, servo: Firmware) -> bool:
        """Whether the request now on the wire is lost to this servo."""
        return "cable" in servo.faults or ("deaf" in servo.faults and self._rng.random() < servo.faults["deaf"])

    def jitter_s(self) -> float:
        """How much longer than usual the adapter holds the replies to one request."""
        return self._rng.expovariate(1 / self._jitter_s) if self._jitter_s else 0.0

    def spoil(self, servo: Firmware, reply: PendingReply, collides: bool) -> PendingReply:
        """What becomes of one reply. It `collides` if another servo with the same id talks over it."""
        rng, (ready_s, data) = self._rng, reply
        if collides:
            return PendingReply(ready_s, rng.randbytes(len(data)))
        occurring = {kind for kind, share in servo.faults.items() if rng.random() < share}
        if "corrupt" in occurring:
            data = (int.from_bytes(data) ^ 1 << rng.randrange(8 * len(data))).to_bytes(len(data))
        if "short" in occurring:
            data = data[: rng.randrange(1, len(data))]
        return PendingReply(ready_s + LATE_S * ("late" in occurring), b"" if "lose" in occurring else data)

    def _targets(self, fault: PlannedFault) -> list[Firmware]:
        return [servo for servo in self._servos if fault.id in (None, servo.id)]

    def _schedule(self, fault: PlannedFault, from_s: float) -> None:
        for event in (_Event(from_s + fault.start_s, fault, True), _Event(from_s + fault.end_s, fault, False)):
            insort(self._events, event, key=lambda each: each.at_s)
        self.next_s = self._events[0].at_s


def _check(fault: PlannedFault, servo: Firmware) -> None:
    model = servo.model
    if fault.kind in ("watchdog", "weak-watchdog") and not model.family.has_watchdog:
        raise SetupError(f"The {model.name} has no bus watchdog to trip. Choose another fault.")
    if fault.kind == "alert" and ALERTS[fault.subject] not in model.family.fault_bits:
        known = ", ".join(name for name, alert in ALERTS.items() if alert in model.family.fault_bits)
        raise SetupError(f"The {model.name} has no {fault.subject} alert. Choose from: {known}.")
    if fault.kind == "inherit":
        settings = {reg.name.lower(): each.limits for reg, each in model.registers.items() if each.limits}
        if fault.subject not in settings:
            raise SetupError(f"The {model.name} has no setting {fault.subject!r}. {suggest(fault.subject, settings)}")
        low, high = settings[fault.subject]
        if not (low <= fault.value <= high and float(fault.value).is_integer()):
            raise SetupError(f"The {model.name}'s {fault.subject} cannot be {fault.value:g}. Use {low} to {high}.")


def _switch(servo: Firmware, fault: PlannedFault, begins: bool) -> None:
    if begins:
        servo.faults[fault.kind] = fault.value
    else:
        servo.faults.pop(fault.kind, None)
    servo.shaft.jam("jam" in servo.faults)
    if fault.kind in ("freeze", "freeze-angle"):
        servo.encoder.frozen_rad = servo.shaft.angle_rad if begins else None
    elif fault.kind == "jump":
        servo.encoder.slip_rad = math.radians(fault.value) if begins else 0.0
    servo.refresh()


def _apply(servo: Firmware, fault: PlannedFault) -> None:
    if fault.kind == "alert":
        servo.alert(ALERTS[fault.subject])
    elif fault.kind == "garbage":
        servo.garbage.due.add(READINGS[fault.subject])
    elif fault.kind == "brownout":
        servo.restart(fault.value)
    elif fault.kind == "watchdog":
        servo.trip_watchdog()
    elif fault.kind == "temperature":
        servo.shaft.temperature_c = fault.value
    else:
        reg = Reg[fault.subject.upper()]
        servo.set(reg, int(fault.value))
        if reg is Reg.STARTUP_CONFIGURATION:
            servo.restart(0.0)

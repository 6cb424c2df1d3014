"""Emulated servos on one wire, with a virtual clock, faults on demand, and the truth about their shafts."""

import math
import random
import threading
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from servo_rl.backend import Array
from servo_rl.bench import Bench, Joint
from servo_rl.bench.sensor import by_board
from servo_rl.emulator.board import EmulatedBoard
from servo_rl.emulator.classic import AxSeries, MxSeries, StsSeries, Xl320
from servo_rl.emulator.encoder import Encoder
from servo_rl.emulator.fault_injector import FaultInjector
from servo_rl.emulator.faults import parse_faults
from servo_rl.emulator.firmware import Firmware
from servo_rl.emulator.imperfections import IDEAL, Imperfections
from servo_rl.emulator.instructions import Answer, obey
from servo_rl.emulator.lerobot import leave_as_lerobot
from servo_rl.emulator.link import EmulatedSerial, PendingReply
from servo_rl.emulator.packets import Receiver
from servo_rl.emulator.shafts import NO_SPRING, Mount, Shafts, Spring, Stats
from servo_rl.emulator.table import Contact
from servo_rl.emulator.x_series import XSeries
from servo_rl.errors import SetupError
from servo_rl.mechanism.chain import levers
from servo_rl.mechanism.correction import Correction, corrected
from servo_rl.mechanism.loads import lumped_loads
from servo_rl.mechanism.locking import servos_only
from servo_rl.mechanism.passive import Passive, with_passives
from servo_rl.servos import tables
from servo_rl.servos.addressing import baud_code, checked_id
from servo_rl.servos.models import ServoModel
from servo_rl.servos.parameters import NO_LOAD, Actuator, Load
from servo_rl.servos.registers import Family, Reg
from servo_rl.sim.actuator import MAX_STEP_S

LONGEST_STRETCH_S = 0.05  # between two looks of the firmware at its supply and temperature
BAUD_TOLERANCE = 0.03
REST_INSET_RAD = math.radians(2)  # a load that would hang outside its range starts this far inside it

FIRMWARE: dict[Family, type[Firmware]] = {
    tables.X_SERIES: XSeries,
    tables.XL_320: Xl320,
    tables.AX_SERIES: AxSeries,
    tables.MX_SERIES: MxSeries,
    tables.STS_SERIES: StsSeries,
}

# From angles, speeds and the time, to N·m per joint. Passive joints count.
ExtraTorque = Callable[[Array, Array, float], ArrayLike]


class EmulatedBus:
    """Arrays are [joints], and angles are the true ones. Any thread may call it.

    Args:
        servos: Each servo's firmware. `from_bench` makes these, and the shafts.
        shafts: Their physics.
        latency_s: How long the adapter holds each reply.
        seed: Fixes everything that it draws at random.
        imperfections: How the servos and their adapter differ from ideal ones.
        boards: Those of the sensors on the rig's passive joints.
    """

    def __init__(
        self, servos: list[Firmware], shafts: Shafts, latency_s: float, seed: int, imperfections: Imperfections,
        boards: Sequence[EmulatedBoard] = (),
    ) -> None:  # fmt: skip
        self.servos, self.boards = servos, boards
        self.latency_s = latency_s  # the adapter holds each reply for this long
        self.now_s = 0.0
        self.extra_torque_nm: ExtraTorque | None = None
        self.zero_errors_rad = np.zeros(len(servos))  # by how much a bench's angles are above the true ones
        self._shafts = shafts
        self._injector = FaultInjector(servos, random.Random(seed), imperfections, boards)
        self._refused_bauds = imperfections.refused_bauds - {servo.baud for servo in servos}
        self._receivers = Receiver(1), Receiver(2)
        self._last_byte_s = -math.inf
        self._lock = threading.RLock()
        for board in boards:
            board.place(self.pose, self.now_s)

    @classmethod
    def from_bench(
        cls,
        bench: Bench,
        actuators: Sequence[Actuator] | None = None,
        loads: Sequence[Load] | None = None,
        latency_s: float = 0.001,
        seed: int = 0,
        imperfections: Imperfections = IDEAL,
        springs: Sequence[Spring] | None = None,
        start_rad: Sequence[float] | None = None,
        *,
        mass_ratios: ArrayLike = 1.0,
        payload_kg: float = 0.0,
        zero_errors_rad: ArrayLike = 0.0,
        passives: Sequence[Passive] | None = None,
    ) -> Self:
        """The servos that `bench` describes, and its table. The other arguments are the truth, if it has that wrong.

        With `start_rad`, the shafts start there, and with torque off a support lets a load fall only towards there.
        `mass_ratios` multiply the links' masses, and the payload is at the tip. By the bench's zeros, each encoder
        reads its `zero_errors_rad` more than the true angle. `passives` has an entry for each sensor, such as its
        `known._replace(delay_s=0.02)`, and what those links add to a servo's load is added to `loads`.
        """
        bench = bench.without_emulated_twins()
        joints = bench.joints
        actuators = actuators or [joint.actuator for joint in joints]
        loads = loads or [joint.load for joint in joints]
        mechanism, springs = bench.mechanism_with(loads, actuators), springs or [NO_SPRING] * len(joints)
        passives = passives or [sensor.known for sensor in bench.sensors]
        if passives:
            mechanism = with_passives(mechanism, passives)
            loads = lumped_loads(mechanism)
        if payload_kg or np.not_equal(mass_ratios, 1).any():
            payloads_kg = payload_kg * (np.arange(len(joints)) == mechanism.tip_link)
            mechanism = corrected(mechanism, list(map(Correction, np.full(len(joints), mass_ratios), payloads_kg)))
            loads = lumped_loads(mechanism)
        errors_rad = np.full(len(joints), zero_errors_rad, float)
        insets_rad = bench.ranges_rad + np.array([[REST_INSET_RAD], [-REST_INSET_RAD]])
        parked = [joint.rest_rad is not None for joint in joints]
        low_rad, high_rad = np.where(parked, bench.resting_rad, insets_rad) - errors_rad
        relaxed_rad = [0.0 if load.gravity_nm else each.relaxed_rad for load, each in zip(loads, springs, strict=True)]
        relaxed_rad = np.clip(relaxed_rad, low_rad, high_rad).tolist()
        friction_nm = [each.coulomb_nm * bool(passives) for each in actuators]  # so that a beam starts level
        resting_rad = servos_only(mechanism).rest_pose(relaxed_rad, friction_nm, low_rad, high_rad).tolist()
        if bench.table_m is not None and not all(parked):  # it cannot hang through the table, so it sinks from upright
            resting_rad = np.clip(0.0, low_rad, high_rad).tolist()
        mounts = [
            Mount(joint.model, actuator, load, joint.supply_v, at_rad, _supports_rad(joint, error_rad), spring)
            for joint, actuator, load, spring, at_rad, error_rad in zip(
                joints, actuators, loads, springs, resting_rad, errors_rad.tolist(), strict=True
            )
        ]
        if start_rad is not None:
            mounts = [
                mount._replace(start_rad=rad, rests_rad=(rad, rad))
                for mount, rad in zip(mounts, start_rad, strict=True)
            ]
        shafts = Shafts(
            mounts, mechanism, imperfections, seed, bench.table_m, passives, bench.pose_ranges_rad[:, len(joints) :]
        )
        if bench.table_m is not None:
            shafts.come_to_rest()
        zeros = [round(joint.counts_at(error_rad)[0]) for joint, error_rad in zip(joints, errors_rad, strict=True)]
        servos = [
            _servo(joint.model, shafts, index, joint.id, bench.baud, zeros[index], joint.direction)
            for index, joint in enumerate(joints)
        ]
        leave_as_lerobot(bench, servos)
        places = {sensor.name: place for place, sensor in enumerate(bench.sensors, len(joints))}
        boards = [
            EmulatedBoard(
                {places[each.name]: each for each in group}, dict(enumerate(passives, len(joints))), imperfections, seed
            )
            for group in by_board(bench.sensors)
        ]
        bus = cls(servos, shafts, latency_s, seed, imperfections, boards)
        bus.zero_errors_rad = errors_rad
        return bus

    @classmethod
    def factory_fresh(
        cls,
        models: ServoModel | Sequence[ServoModel],
        ids: Sequence[int] = (1,),
        baud: int | None = None,
        actuator: Actuator | None = None,
        load: Load = NO_LOAD,
        latency_s: float = 0.001,
        seed: int = 0,
        imperfections: Imperfections = IDEAL,
    ) -> Self:
        """Separate servos at the middle of their travel: one model for all of `ids`, or one for each."""
        models = [models] * len(ids) if isinstance(models, ServoModel) else models
        mounts = [Mount(model, actuator or model.actuator, load, model.nominal_v) for model in models]
        shafts = Shafts(mounts, levers(len(mounts)), imperfections, seed)
        servos = [
            _servo(model, shafts, index, servo_id, baud or model.factory_baud, model.counts // 2, 1)
            for index, (model, servo_id) in enumerate(zip(models, ids, strict=True))
        ]
        return cls(servos, shafts, latency_s, seed, imperfections)

    @property
    def pose(self) -> Array:
        """`angle_rad`, and then the passive joints: radians of a hinge, and metres of a slide."""
        with self._lock:
            return np.array(self._shafts.rigs.angle_rad[0])

    @property
    def angle_rad(self) -> Array:
        return self.pose[: len(self.servos)]

    @property
    def speed_rad_s(self) -> Array:
        with self._lock:
            return np.array(self._shafts.rigs.speed_rad_s[0, : len(self.servos)])

    @property
    def stats(self) -> Stats:
        with self._lock:
            return self._shafts.stats

    @property
    def table(self) -> Contact:
        """Since `reset_stats`."""
        with self._lock:
            return Contact(*self._shafts.table.record.tolist())

    @property
    def unplugged(self) -> bool:
        return self._injector.unplugged

    def reset_stats(self) -> None:
        with self._lock:
            self._shafts.reset_stats()

    def place(self, pose_rad: ArrayLike) -> None:
        """Put the shafts at rest at `pose_rad`. A limp servo keeps its old goal, and a powered one holds the pose.

        The pose may go on to the passive joints, which are otherwise put where they rest.
        """
        with self._lock:
            self._shafts.place(np.full(max(len(self.servos), np.size(pose_rad)), np.ravel(pose_rad), float))
            for board in self.boards:
                board.place(self.pose, self.now_s)
            for servo in self.servos:
                if servo.torque_on:
                    servo.hold_here()
                    servo.refresh()
                servo.shaft.skip_delay()

    def place_as_read(self, pose_rad: ArrayLike) -> None:
        """Likewise, where a driver will read `pose_rad`."""
        passive = max(np.size(pose_rad) - len(self.servos), 0)
        self.place(np.ravel(pose_rad) - np.append(self.zero_errors_rad, np.zeros(passive)))

    def board_of(self, joint: str) -> EmulatedBoard:
        boards = {sensor.name: board for board in self.boards for sensor in board.sensors.values()}
        if joint not in boards:
            raise SetupError(f"The emulated rig has no sensor on {joint!r}. Make it from a bench that has one.")
        return boards[joint]

    def sensor_reading(self, joint: str) -> float | None:
        """The number that the sensor of a passive joint shows now: late, noisy and at its own rate."""
        with self._lock:
            return self.board_of(joint).shown.get(joint)

    def open_board(self, joint: str) -> "BoardSerial":
        return BoardSerial(self, self.board_of(joint))

    def inject(self, faults: str) -> None:
        """See `faults.parse_faults` for the text."""
        with self._lock:
            self._injector.plan(parse_faults(faults), self.now_s)

    def open_serial(self, baud: int) -> EmulatedSerial:
        return EmulatedSerial(self, baud, self._refused_bauds)

    def advance(self, seconds: float) -> None:
        with self._lock:
            end_s = self.now_s + seconds
            while self.now_s < end_s:
                coupled_to_python = self.extra_torque_nm or self._injector.sagging
                until_s = min(end_s, self.now_s + (MAX_STEP_S if coupled_to_python else LONGEST_STRETCH_S))
                self._run_until(min(until_s, self._injector.next_s, *[servo.deadline_s for servo in self.servos]))

    def transmit(self, data: bytes, baud: int) -> list[PendingReply]:
        """Put the host's bytes on the wire, and wait until the last has gone. Returns the replies to come."""
        with self._lock:
            byte_s, silence_s = tables.BITS_PER_BYTE / baud, self.now_s - self._last_byte_s
            self.advance(len(data) * byte_s)
            self._last_byte_s = self.now_s
            answers = []
            for receiver in self._receivers:
                if listeners := [servo for servo in self.servos if self._hears(servo, receiver.protocol, baud)]:
                    for packet in receiver.feed(data, silence_s):
                        answers += obey(packet, receiver.protocol, listeners)
            self._injector.catch_up(self.now_s)
            return self._replies(answers, byte_s)

    def _hears(self, servo: Firmware, protocol: int, baud: int) -> bool:
        awake = servo.protocol == protocol and self.now_s >= servo.awake_s and not self._injector.drops_request(servo)
        return awake and abs(servo.baud - baud) <= BAUD_TOLERANCE * baud

    def _replies(self, answers: list[Answer], byte_s: float) -> list[PendingReply]:
        """The adapter hands over the replies to one request together."""
        ready_s = self.now_s + self.latency_s + self._injector.jitter_s()
        ready_s += sum(servo.return_delay_s + len(data) * byte_s for servo, data in answers)
        ids = [servo.id for servo, _ in answers]
        replies = [
            self._injector.spoil(servo, PendingReply(ready_s, data), ids.count(servo_id) > 1)
            for servo_id, (servo, data) in zip(ids, answers, strict=True)
        ]
        return [reply for reply in replies if reply.data]

    def _run_until(self, until_s: float) -> None:
        rigs = self._shafts.rigs
        if self.extra_torque_nm:
            rigs.push_nm[0] = self.extra_torque_nm(rigs.angle_rad[0], rigs.speed_rad_s[0], self.now_s)
        # Rounded, so that a rollout repeats exactly whatever the clock read when it began.
        if seconds := round(until_s - self.now_s, 7):
            self._shafts.advance(seconds)
            for board in self.boards:
                board.follow(self._shafts.path, self.now_s, until_s)
        if self.extra_torque_nm:
            rigs.push_nm[0] = 0.0
        self.now_s = until_s
        for servo in self.servos:
            servo.tick(until_s)
            if until_s >= servo.deadline_s:
                servo.trip_watchdog()
        self._injector.catch_up(until_s)


class BoardSerial:
    """A sensor board's port. Its board notices the opening at the first read, and reads never wait."""

    def __init__(self, bus: EmulatedBus, board: EmulatedBoard) -> None:
        self._bus, self._board, self._is_open = bus, board, False

    def read(self, _size: int) -> bytes:
        if not self._is_open:
            self._board.restart(self._bus.now_s)
            self._is_open = True
        return self._board.printed()

    def close(self) -> None:
        self._is_open = False


def _supports_rad(joint: Joint, zero_error_rad: float) -> tuple[float, float]:
    """Where something stops the limp joint. An arm has stops of its own."""
    if joint.supported:
        low_rad, high_rad = joint.low_rad + REST_INSET_RAD, joint.high_rad - REST_INSET_RAD
    elif joint.folds:
        rest_rad = joint.middle_rad if joint.rest_rad is None else joint.rest_rad
        low_rad, high_rad = min(joint.low_rad, rest_rad), max(joint.high_rad, rest_rad)
    else:
        return -math.inf, math.inf
    return low_rad - zero_error_rad, high_rad - zero_error_rad


def _servo(
    model: ServoModel, shafts: Shafts, index: int, servo_id: int, baud: int, zero: int, direction: int
) -> Firmware:
    servo = FIRMWARE[model.family](model, shafts.each[index], Encoder(zero, direction, model.rad_per_count))
    servo.set(Reg.ID, checked_id(model, servo_id))
    servo.set(Reg.BAUD_RATE, baud_code(model, baud))
    return servo

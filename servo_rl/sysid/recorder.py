"""Taking a bench through its excitation, one joint at a time or all together, and keeping what it did as logs."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from servo_rl.backend import Array, Backend, Reading
from servo_rl.bench import Bench, Joint
from servo_rl.env.motion import MotionReporter
from servo_rl.errors import SafetyStop, SetupError
from servo_rl.event_bus import EventBus
from servo_rl.events import Progress
from servo_rl.recording import Log, logs_from
from servo_rl.servos.control import MODES, Control
from servo_rl.sysid import excitation
from servo_rl.sysid.excitation import Move
from servo_rl.sysid.passive.excitation import ROLLING_S, SWINGING_S, Goal, Rolling, swinging, tilted_slide
from servo_rl.sysid.rig.tour import Route, Tour, moves_together
from servo_rl.sysid.store import LogKind
from servo_rl.sysid.supply import SupplyWatch

LONGEST_GAP_S = 0.1  # after this the driver holds the servo, with commands that no log has
SHORTEST_LOG_S = 0.4
LONGEST_TRIP_S = 1.5
SETTLING_S = 0.5
ARRIVED_RAD = math.radians(3)
SLOWEST_SHARE = 0.4
DOUBTED_S = 2.0  # a jam or a frozen encoder is noticed within this
FAULTLESS_STOPS = ("stop key", "budget")

KeepLog = Callable[[Log, LogKind], None]
Drive = Callable[[float, Reading], ArrayLike]  # every joint's request, from the seconds since it began


class Phase(NamedTuple):
    """What each joint does in one control mode."""

    control: Control
    fitted_s: float
    held_out_s: float
    for_sensors: bool = False  # whether the motions that reveal passive joints come on top


class Recorder:
    """Plays the excitation on a backend, and keeps the logs to fit and to test on."""

    def __init__(self, bench: Bench, event_bus: EventBus, emulated: bool, keep_log: KeepLog | None = None) -> None:
        """`keep_log` is given each log as it ends, and by `keep_unfinished` the one that a stop cut short."""
        self.supply = SupplyWatch(bench)
        self.fitted: list[Log] = []
        self.held_out: list[Log] = []
        self._event_bus, self._emulated, self._keep_log = event_bus, emulated, keep_log
        self._under_way: tuple[slice, LogKind, list[Reading]] | None = None  # with the joints that it is of
        self._parked_rad = [min(max(0.0, joint.low_rad), joint.high_rad) for joint in bench.joints]
        self._motion = MotionReporter(bench, event_bus)

    def record(self, backend: Backend, bench: Bench, phase: Phase) -> None:
        self._backend, self._bench, self._mode = backend, bench, MODES[phase.control]
        self._reading = backend.reset()
        self.supply.observe(self._reading, self._mode)
        armed_rad = self._reading.angle_rad[0]
        if moves_together(bench):
            self._record_together(phase)
        else:
            self._record_in_turn(phase)
        # The driver parks an arm on its table, but cannot lower a load that it knows nothing of.
        if bench.table_m is None and not any(joint.twin for joint in bench.joints):
            self._go_to(armed_rad)

    def keep_unfinished(self, error: BaseException) -> None:
        """Call it once torque is off, which must not wait for a disk."""
        if self._under_way is None:
            return
        (joints, kind, readings), self._under_way = self._under_way, None
        faulty = isinstance(error, SafetyStop) and error.cause not in FAULTLESS_STOPS
        sound = [each for each in readings if not faulty or each.time_s < readings[-1].time_s - DOUBTED_S]
        with suppress(SetupError):  # a full disk must not hide why it stopped
            self._keep(joints, kind, sound)
            self._keep(joints, "doubted", readings[len(sound) :])

    def _record_together(self, phase: Phase) -> None:
        tour = Tour(self._bench, self._reading.angle_rad[0])
        opening = tour.into_the_open()
        fitted, held_out = (tour.onwards(seconds) for seconds in (phase.fitted_s, phase.held_out_s))
        self._played_s, self._planned_s = 0.0, fitted.seconds + held_out.seconds
        for time_s in self._paced(opening):
            self._step(lambda at_s, _: opening.at(at_s), time_s)
        self.fitted += self._play(slice(None), lambda at_s, _: fitted.at(at_s), self._paced(fitted), "fitted")
        self.held_out += self._play(slice(None), lambda at_s, _: held_out.at(at_s), self._paced(held_out), "held-out")

    def _paced(self, route: Route) -> Iterator[float]:
        """An arm cannot do with less effort, so it goes more slowly if the supply sags."""
        time_s = 0.0
        while time_s < route.seconds:
            yield time_s
            time_s += self._bench.period_s * max(self.supply.share_of_effort, SLOWEST_SHARE)

    def _record_in_turn(self, phase: Phase) -> None:
        """While one joint moves the others are held at zero, the pose for which a `Load` is defined."""
        joints = self._bench.joints
        turns_s = sum(seconds for index in range(len(joints)) for _, seconds, _ in self._turn(index, phase))
        self._played_s, self._planned_s = 0.0, turns_s
        for index in range(len(joints)):
            self._go_to(np.where(np.arange(len(joints)) == index, self._reading.angle_rad[0], self._parked_rad))
            for move, seconds, kind in self._turn(index, phase):
                if seconds:
                    logs = self.fitted if kind == "fitted" else self.held_out
                    logs += self._play_alone(index, move, seconds, kind)

    def _turn(self, index: int, phase: Phase) -> list[tuple[Move, float, LogKind]]:
        """One joint's moves, and how long each takes."""
        bench, (fitted, held_out), fitted_s = self._bench, self._moves(index, phase), phase.fitted_s
        if tilted_slide(bench, index):  # its own moves would throw the ball from end to end
            rolling = (Rolling(bench, index, lively=True, skipped_s=skipped_s) for skipped_s in (0.0, 3.0))
            fitted, held_out = (self._towards(index, goal) for goal in rolling)
            fitted_s += ROLLING_S * phase.for_sensors
        turn: list[tuple[Move, float, LogKind]] = [
            (fitted, fitted_s, "fitted"),
            (held_out, phase.held_out_s, "held-out"),
        ]
        if phase.for_sensors and (swing := swinging(bench, index, float(self._reading.angle_rad[0, index]))):
            turn.insert(0, (self._towards(index, swing), SWINGING_S, "fitted"))
        return turn

    def _towards(self, index: int, goal: Goal) -> Move:
        joint, holding_nm = self._bench.joints[index], float(self._bench.mechanism.holding_nm(self._parked_rad)[index])
        return lambda time_s, *state: self._hold(joint, goal(time_s, self._reading), holding_nm)(time_s, *state)

    def _play_alone(self, index: int, move: Move, seconds: float, kind: LogKind) -> list[Log]:
        moves = self._holding(self._parked_rad)
        for other in (other for other in range(len(moves)) if tilted_slide(self._bench, other)):
            moves[other] = self._towards(other, Rolling(self._bench, other, lively=False))
        moves[index] = move
        if self._reading.speed_rad_s[0, index]:  # a log cannot show a command that is still on its way
            self._reading = self._backend.reset()
        times_s = (step * self._bench.period_s for step in range(round(seconds * self._bench.rate_hz)))
        return self._play(slice(index, index + 1), self._driving(moves), times_s, kind)

    def _driving(self, moves: list[Move]) -> Drive:
        return lambda time_s, reading: excitation.requests(moves, time_s, reading, self.supply.efforts)

    def _moves(self, index: int, phase: Phase) -> tuple[Move, Move]:
        joint, start_rad = self._bench.joints[index], float(self._reading.angle_rad[0, index])
        if MODES[phase.control].sets_angle:
            window = excitation.window(joint, start_rad)
            return excitation.fitted_motion(joint, *window, phase.fitted_s), excitation.held_out_motion(joint, *window)
        widest_rad = excitation.WIDEST_SWING_RAD if joint.continuous else excitation.WIDEST_RAD / 2
        window = excitation.window(joint, start_rad, widest_rad)
        return excitation.Strokes(*window, first_stroke=0), excitation.Strokes(*window, first_stroke=5)

    def _go_to(self, pose_rad: Array) -> None:
        drive = self._driving(self._holding(pose_rad.tolist()))
        trip_s = (np.abs(pose_rad - self._reading.angle_rad) / (0.6 * self._bench.max_speed_rad_s)).max()
        for _ in range(round((min(trip_s, LONGEST_TRIP_S) + SETTLING_S) * self._bench.rate_hz)):
            away_rad = np.abs(self._reading.angle_rad - pose_rad) + 0.1 * np.abs(self._reading.speed_rad_s)
            if (away_rad < ARRIVED_RAD).all():
                return
            self._step(drive, 0.0)

    def _play(self, joints: slice, drive: Drive, times_s: Iterable[float], kind: LogKind) -> list[Log]:
        readings = [self._reading]
        self._under_way = joints, kind, readings
        for time_s in times_s:
            readings += self._step(drive, time_s)
            self._played_s += self._bench.period_s
            self._event_bus.emit(Progress(min(self._played_s / self._planned_s, 1.0)))
        logs = self._keep(joints, kind, readings)
        self._under_way = None
        return logs

    def _keep(self, joints: slice, kind: LogKind, readings: list[Reading]) -> list[Log]:
        header = self._bench, self._mode.name, self._backend.profile_speed_rad_s, self._emulated
        logs = [log for piece in _unbroken(readings, self._bench.period_s) for log in logs_from(piece, *header)[joints]]
        if self._keep_log:
            for log in logs:
                self._keep_log(log, kind)
        return logs

    def _step(self, drive: Drive, time_s: float) -> list[Reading]:
        """The step's reading, after that of a reset if the operator paused."""
        bench, paused = self._bench, self._event_bus.paused.is_set()
        if paused:
            self._backend.rest()
        self._event_bus.check()
        resumed = [self._backend.reset()] if paused else []
        request = np.array([drive(time_s, (*resumed, self._reading)[0])])
        if not self._mode.sets_angle:  # the moves ask for duties
            request *= self._mode.full_effort(bench.max_effort, bench.max_current_a) / bench.max_effort
        self._reading = self._backend.step(request)
        self.supply.observe(self._reading, self._mode)
        goal_rad = request if self._mode.sets_angle else self._reading.angle_rad
        self._motion.report(self._reading, goal_rad)
        return [*resumed, self._reading]

    def _holding(self, pose_rad: list[float]) -> list[Move]:
        holding_nm = self._bench.mechanism.holding_nm(pose_rad).tolist()
        return list(map(self._hold, self._bench.joints, pose_rad, holding_nm))

    def _hold(self, joint: Joint, goal_rad: float, holding_nm: float) -> Move:
        if self._mode.sets_angle:
            return excitation.staying(joint, goal_rad)
        return excitation.holding(joint, goal_rad, holding_nm)


def _unbroken(readings: list[Reading], period_s: float) -> list[list[Reading]]:
    starts = [
        index
        for index, (before, reading) in enumerate(pairwise(readings), 1)
        if reading.command is None or reading.time_s - before.time_s > period_s + LONGEST_GAP_S
    ]
    pieces = (readings[start:end] for start, end in pairwise([0, *starts, len(readings)]))
    return [piece for piece in pieces if piece and piece[-1].time_s - piece[0].time_s >= SHORTEST_LOG_S]

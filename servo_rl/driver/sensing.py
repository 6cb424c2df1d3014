"""Which registers are read when.

One read for each tick brings a servo's position. Its other watched registers lie beyond gaps in the table, and each
gap costs a round trip, so they are read at once only when there is a reason to, and otherwise in turn, in spare time.
"""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from servo_rl.backend import TYPICAL_DELAY_S
from servo_rl.driver.bus import PATIENT_WAIT_S, Bus, Span
from servo_rl.driver.joint_servo import JointServo
from servo_rl.driver.system import latency_timer_advice
from servo_rl.errors import SafetyStop, SetupError
from servo_rl.servos.registers import Reg

MOST_FAILURES_IN_A_ROW = 8
TIMED_READS = 5
WAIT_MARGIN_S = 0.004
FIRMWARE_DELAY_S = 0.008  # from a command's arrival until it acts
LONGEST_WAIT_S = 0.05  # for a reply while torque is on: under the shortest watchdog period
WRITE_BYTES, WRITE_BYTES_PER_SERVO = 14, 5
USABLE_SHARE = 0.92  # of a period, for the reads and the write that every tick needs
QUICK_SHARE = 0.3  # a link is quick if every watched register can be read in this share of a period
POLL_S = 0.08  # between reads of the other registers, if they fit into a tick's spare time
OVERDUE_POLL_S = 0.5  # and if they make the next tick late


def write_time_s(bus: Bus, servo_count: int) -> float:
    return bus.wire_s(WRITE_BYTES + WRITE_BYTES_PER_SERVO * servo_count)


def highest_rate_hz(tick_needs_s: float) -> int:
    return int(USABLE_SHARE / tick_needs_s)


@dataclass
class _Read:
    """One request, to servos that share a table."""

    span: Span
    servos: list[JointServo]
    takes_s: float = 0.0

    def __post_init__(self) -> None:
        registers = {reg: servo.model.registers[reg] for servo in self.servos for reg in servo.watched}
        self._registers = [(reg, each) for reg, each in registers.items() if each.address in self.span.wanted]

    def attempt(self, wait_s: float) -> list[JointServo]:
        """Update the servos' values, and return those that did not answer."""
        first = self.servos[0]
        replies = first.bus.try_read(first.protocol, [servo.id for servo in self.servos], self.span, wait_s)
        for servo in self.servos:
            if reply := replies.get(servo.id):
                servo.error = reply.error
                servo.values |= {reg: reply.value(each) for reg, each in self._registers if reply.holds(each)}
        return [servo for servo in self.servos if servo.id not in replies]


class Sensing:
    """Reads the positions at every step, and the other registers as time allows.

    Args:
        bus: The open bus.
        servos: Those to read.
        period_s: The control period.
    """

    def __init__(self, bus: Bus, servos: Sequence[JointServo], period_s: float) -> None:
        self._bus, self._servos, self._period_s = bus, servos, period_s
        self._motion: list[_Read] = []
        self._others: list[_Read] = []
        for group in _sync_groups(servos):
            position = Span.of(group[0].model.registers[Reg.PRESENT_POSITION]).needed
            for span in group[0].spans(group[0].watched):
                if position.start in span.wanted:
                    self._motion.append(_Read(span._replace(needed=position), group))
                else:
                    self._others.append(_Read(span, group))
        self.write_s = write_time_s(bus, len(servos))
        self.delay_s = TYPICAL_DELAY_S  # from a reading until the command that answers it acts
        self._quick = False
        # Our next goal would hide a restart by switching torque on again.
        self._always_wary = any(servo.model.family.goal_enables_torque for servo in servos)
        self.restart()

    def restart(self) -> None:
        self._turn = self._ticks_since_poll = self._idle_ticks = 0

    def measure_link(self, port: str | None) -> None:
        """Time each read, and refuse a rate that the link cannot hold."""
        slowest_s = 0.0
        for read in self._motion + self._others:
            times_s = [self._time(read) for _ in range(TIMED_READS if read in self._motion else 1)]
            read.takes_s = min(times_s)  # a busy computer only ever adds to it
            slowest_s = max(slowest_s, statistics.median(times_s))
        self._bus.wait_s = min(slowest_s + WAIT_MARGIN_S, LONGEST_WAIT_S)
        quickest_s = min(read.takes_s for read in self._motion)
        for read in self._others:
            read.takes_s = min(read.takes_s, quickest_s)
        self._quick = sum(read.takes_s for read in self._motion + self._others) <= QUICK_SHARE * self._period_s
        needed_s = sum(read.takes_s for read in self._motion) + self.write_s
        self.delay_s = max(FIRMWARE_DELAY_S + needed_s, TYPICAL_DELAY_S)
        if needed_s > USABLE_SHARE * self._period_s:
            raise SetupError(
                f"The link needs {1000 * needed_s:.1f} ms for each control step, so it can hold "
                f"{highest_rate_hz(needed_s)} Hz and not rate_hz = {1 / self._period_s:g}. Set the USB adapter's "
                f"latency timer to 1 ms ({latency_timer_advice(port)}), raise the baud rate from {self._bus.baud}, "
                "or lower rate_hz."
            )

    def read_motion(self, while_blind: Callable[[], None]) -> float:
        """Read every position, calling `while_blind` after each failure. Returns when the good request was sent."""
        return min([self._retry(read, self._bus.wait_s, LONGEST_WAIT_S, while_blind) for read in self._motion])

    def read_others_if_wary(self) -> None:
        self._idle_ticks = self._idle_ticks + 1 if any(servo.idle for servo in self._servos) else 0
        if (self._idle_ticks or self._always_wary) if self._quick else self._idle_ticks == 2:
            self.read_others()

    def read_others(self) -> None:
        """One try each: a value that does not come keeps its last reading, and is asked for again soon."""
        for read in self._others:
            read.attempt(self._bus.wait_s)
        self._ticks_since_poll = 0

    def read_everything(self) -> set[JointServo]:
        """One try each. Returns the servos that missed any."""
        self._ticks_since_poll = 0
        return {servo for read in self._motion + self._others for servo in read.attempt(self._bus.wait_s)}

    def poll(self, spare_s: float) -> None:
        """Call it once for each tick, after the write."""
        if not self._others or (self._quick and self._always_wary):  # then each tick has read them already
            return
        self._ticks_since_poll += 1
        read = self._others[self._turn % len(self._others)]
        interval_s = OVERDUE_POLL_S if read.takes_s > spare_s else 0.0 if self._always_wary else POLL_S
        if self._ticks_since_poll * self._period_s >= interval_s:
            read.attempt(self._bus.wait_s)
            self._turn, self._ticks_since_poll = self._turn + 1, 0

    def _retry(self, read: _Read, wait_s: float, longest_wait_s: float, while_blind: Callable[[], None]) -> float:
        clock = self._bus.clock
        for number in range(MOST_FAILURES_IN_A_ROW):
            sent_s, this_wait_s = clock.now_s, min(wait_s * 2**number, longest_wait_s)
            if not (silent := read.attempt(this_wait_s)):
                return sent_s
            while_blind()
            clock.advance(max(sent_s + this_wait_s - clock.now_s, 0.0))  # in case no length was free to ask with
        raise SafetyStop(
            "no reply",
            f"{silent[0].joint.name!r} gave no good reply to {MOST_FAILURES_IN_A_ROW} requests in a row. "
            "Check its cable, and its power supply: a brown-out silences a servo too.",
        )

    def _time(self, read: _Read) -> float:
        bus = self._bus
        bus.wait_out_late_replies()  # so that the whole span is read, and every value gets a start
        try:
            sent_s = self._retry(read, bus.wait_s, PATIENT_WAIT_S, bus.wait_out_late_replies)
        except SafetyStop as stop:
            raise SetupError(stop.message) from None
        return bus.clock.now_s - sent_s


def _sync_groups(servos: Sequence[JointServo]) -> list[list[JointServo]]:
    """Servos that one Sync Read can serve."""
    groups: dict[object, list[JointServo]] = {}
    for servo in servos:
        family = servo.model.family
        key = (family, *servo.spans(servo.watched)) if family.sync_read else servo.id
        groups.setdefault(key, []).append(servo)
    return list(groups.values())

"""From a servo on a port to its entry in a bench file. Torque is never switched on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from servo_rl.bench.file import MIN_SPAN_DEG
from servo_rl.driver import arming, homing
from servo_rl.driver.bench_writer import BenchDraft, JointCalibration
from servo_rl.driver.bus import BaudRefused, BusError, PortLost
from servo_rl.driver.device import WRITE_ATTEMPTS
from servo_rl.driver.ping import ping_ids
from servo_rl.driver.port import usb_id
from servo_rl.driver.scan import EVERY_ID, Found, OpenPort, as_joint_servo, scan_line, servos_at
from servo_rl.errors import SetupError
from servo_rl.files import write_atomically
from servo_rl.servos.addressing import baud_code, checked_id
from servo_rl.servos.registers import Reg

MARGIN_DEG = 5.0  # between each end of a sweep and the range
LONGEST_RETURN_DELAY_US = 508
COMMON_BAUD = 1_000_000  # the most that every servo adapter carries
U2D2, OPENRB_150 = (0x0403, 0x6014), (0x2F5D, 0x2202)  # USB ids
_SHIFTING = (Reg.HOMING_OFFSET, Reg.DRIVE_MODE)  # settings that change what the encoder reads


@dataclass(frozen=True)
class ServoChanges:
    """What the user wants besides a range. None leaves a name or a servo's setting as it is."""

    name: str | None = None
    overwrite: bool = False  # this servo may replace its entry in the file
    id: int | None = None
    baud: int | None = None
    return_delay_us: int | None = None
    fast_adapter: bool = False  # the user knows that it carries `baud`


def check_range(range_deg: tuple[float, float]) -> None:
    low_deg, high_deg = range_deg
    if not MIN_SPAN_DEG <= high_deg - low_deg < 360:
        raise SetupError(
            f"--range-deg {low_deg:g} {high_deg:g}: put the lower end first, and span from {MIN_SPAN_DEG:g}° to under "
            "360°. For a joint that turns without end, use --continuous."
        )


def find_servos(line: OpenPort, servo_id: int | None) -> list[Found]:
    """At least one, or else advice."""
    scanned = scan_line(line, EVERY_ID if servo_id is None else [servo_id])
    if scanned.servos:
        return scanned.servos
    if servo_id is not None and (others := scan_line(line).servos):
        raise SetupError(f"No servo on {line.name} has id {servo_id}. Choose with --id from: {listed(others)}.")
    raise SetupError("\n".join(scanned.problems))


def listed(servos: Sequence[Found]) -> str:
    return ", ".join(f"{each.id} ({each.model.name} at {each.baud} baud)" for each in servos)


def calibrate_in_place(
    line: OpenPort,
    servo_id: int | None,
    path: Path,
    plan: ServoChanges,
    range_deg: tuple[float, float] | None,
    direction: int,
) -> "Calibration":
    """With no questions: the joint is at its zero now."""
    found, *others = find_servos(line, servo_id)
    if others:
        raise SetupError(f"{line.name} has several servos. Choose with --id from: {listed([found, *others])}.")
    calibration = Calibration(line, found, path)
    calibration.check(plan)
    calibration.expose_encoder()
    calibration.finish(plan, JointCalibration(calibration.count(), direction, range_deg))
    return calibration


class Sweep:
    """Follows a limp joint from its zero as a hand moves it, through the encoder's rollover too.

    Args:
        zero: The encoder's count at the joint's zero.
        rad_per_count: The encoder's resolution.
    """

    def __init__(self, zero: int, rad_per_count: float) -> None:
        self._zero = self._count = zero
        self._deg_per_count = math.degrees(rad_per_count)
        self.angle_deg = self.lowest_deg = self.highest_deg = 0.0
        self._direction = 1

    def add(self, count: int) -> None:
        self.angle_deg += self._direction * math.remainder((count - self._count) * self._deg_per_count, 360)
        self._count = count
        self.lowest_deg, self.highest_deg = min(self.lowest_deg, self.angle_deg), max(self.highest_deg, self.angle_deg)

    def face_positive(self) -> None:
        """The joint now stands on its positive side."""
        if abs(self.angle_deg) < MARGIN_DEG:
            raise SetupError(
                f"The joint is within {MARGIN_DEG:g}° of its zero, which shows no direction. Turn it further."
            )
        if self.angle_deg < 0:
            self._direction *= -1
            self.angle_deg, self.lowest_deg, self.highest_deg = -self.angle_deg, -self.highest_deg, -self.lowest_deg

    def mounting(self) -> JointCalibration:
        low_deg, high_deg = self.lowest_deg, self.highest_deg
        if high_deg - low_deg >= 360:
            return JointCalibration(self._zero, self._direction, None)
        range_deg = math.ceil(low_deg + MARGIN_DEG), math.floor(high_deg - MARGIN_DEG)
        if range_deg[1] - range_deg[0] < MIN_SPAN_DEG:
            raise SetupError(
                f"The joint moved only {high_deg - low_deg:.0f}° of the {MIN_SPAN_DEG + 2 * MARGIN_DEG:g}° needed. "
                "Sweep it from end to end. If it did move, tighten the horn and check that this is the right id."
            )
        return JointCalibration(self._zero, self._direction, range_deg)


class Calibration:
    """One servo on its way into the bench file at `path`.

    Args:
        line: The port that it was found on.
        found: The servo.
        path: The bench file, which need not exist yet.
    """

    def __init__(self, line: OpenPort, found: Found, path: Path) -> None:
        self.found = found
        self.notes = [found.caution] if found.caution else []  # for the user
        self._line, self._draft = line, BenchDraft(path)
        self._servo = as_joint_servo(line.bus(found.baud), found.model, found.id)

    @property
    def ids_in_file(self) -> list[int]:
        return self._draft.ids

    @property
    def baud_in_file(self) -> int | None:
        return self._draft.baud

    @property
    def torque_on(self) -> bool:
        return bool(self._servo.read(Reg.TORQUE_ENABLE))

    @property
    def return_delay_us(self) -> int:
        return round(self._servo.read(Reg.RETURN_DELAY_TIME) * self._delay_unit_us)

    def let_go(self) -> None:
        if self.torque_on:
            arming.let_go(self._servo)
            self.notes.append("Torque was on, and is now off.")

    def expose_encoder(self) -> None:
        """Arming clears a Dynamixel's offset and direction, so the zero must be counted without them."""
        table = self.found.model.registers
        kept = [Reg.HOMING_OFFSET] * self.found.model.family.offset_wraps
        shifted = any(
            self._servo.read(reg) != table[reg].default for reg in _SHIFTING if reg in table and reg not in kept
        )
        if shifted or homing.hides_encoder(self._servo):
            self.let_go()
            self.notes += [f"Changed the servo's {change}." for change in arming.clear_inherited(self._servo)]

    def count(self) -> int:
        """The encoder's own, within one turn, so that a pose reads the same after a power cycle."""
        sign, shift = homing.reporting(self._servo)
        return sign * (self._servo.measure(Reg.PRESENT_POSITION) - shift) % self.found.model.counts

    def check(self, plan: ServoChanges) -> None:
        """Refuse a plan that the servo, the line or the file rules out, before anybody moves the joint."""
        self._settings(plan)
        try:
            self._check_baud(plan)
            self._check_free(self._after(plan))
        except BaudRefused as error:
            raise SetupError(str(error)) from None
        finally:
            self._line.bus(self.found.baud)
        self._text(plan, JointCalibration(0, 1, None))

    def finish(self, plan: ServoChanges, mounting: JointCalibration) -> None:
        """Store a checked plan in the servo, and write the file. Neither changes if the range is refused."""
        if mounting.range_deg is None and not self.found.model.family.has_watchdog:
            raise SetupError(
                f"The {self.found.model.name} has position control only, which cannot turn without end. Give it a "
                "range of less than a turn."
            )
        text, notes = self._text(plan, mounting)
        if settings := self._settings(plan):
            self._store(settings, self._after(plan))
        self.found = self._after(plan)
        self.notes += notes
        write_atomically(self._draft.path, text)

    @property
    def _delay_unit_us(self) -> float:
        return self.found.model.registers[Reg.RETURN_DELAY_TIME].unit * 1e6

    def _after(self, plan: ServoChanges) -> Found:
        found = self.found
        return replace(
            found, id=found.id if plan.id is None else plan.id, baud=found.baud if plan.baud is None else plan.baud
        )

    def _text(self, plan: ServoChanges, mounting: JointCalibration) -> tuple[str, list[str]]:
        after = self._after(plan)
        if after.id in self.ids_in_file and not plan.overwrite:
            raise SetupError(
                f"{self._draft.path} already has a servo with id {after.id}, and was left as it is. Add --overwrite to "
                "calibrate that servo again, --set-id if this is a second one, or choose another --out."
            )
        earlier_id = self.found.id if plan.overwrite and self.found.id in self.ids_in_file else after.id
        return self._draft.with_servo(after, earlier_id, mounting, plan.name)

    def _settings(self, plan: ServoChanges) -> dict[Reg, int]:
        """The registers that must change."""
        model, settings = self.found.model, {}
        if plan.return_delay_us is not None:
            if not 0 <= plan.return_delay_us <= LONGEST_RETURN_DELAY_US:
                raise SetupError(
                    f"A return delay cannot be {plan.return_delay_us} us. Use 0 to {LONGEST_RETURN_DELAY_US}."
                )
            settings[Reg.RETURN_DELAY_TIME] = round(plan.return_delay_us / self._delay_unit_us)
        if plan.id is not None:
            settings[Reg.ID] = checked_id(model, plan.id)
        if plan.baud not in (None, self.found.baud):
            settings[Reg.BAUD_RATE] = baud_code(model, self._after(plan).baud)
        return {reg: value for reg, value in settings.items() if self._servo.read(reg) != value}

    def _check_baud(self, plan: ServoChanges) -> None:
        """A board takes any rate from the computer, whether or not it can carry it, and only a servo can prove it."""
        baud = self._after(plan).baud
        if baud == self.found.baud:
            return
        self._line.bus(baud)
        heard = servos_at(self._line, baud)
        if any(each.own_baud == self.found.baud for each in heard):
            raise SetupError(
                f"The adapter stays at {self.found.baud} baud whatever the computer asks, so it would lose the servo "
                f"at {baud}. Leave the rate as it is, or give the board a sketch that follows the computer's rate."
            )
        if baud <= max(COMMON_BAUD, self.found.baud) or heard or (adapter := usb_id(self._line.name)) == U2D2:
            return
        if adapter == OPENRB_150:
            raise SetupError(f"An OpenRB-150 would lose the servo at {baud} baud. Use --set-baud {COMMON_BAUD}.")
        if not plan.fast_adapter:
            raise SetupError(
                f"This adapter may not carry {baud} baud (an OpenRB-150 does not), and the servo would then be out of "
                f"reach. Use --set-baud {COMMON_BAUD}, or add --fast-adapter if its manual lists that rate."
            )

    def _check_free(self, after: Found) -> None:
        line, found = self._line, self.found
        for baud in {found.baud, after.baud} - ({found.baud} if after.id == found.id else set()):
            line.bus(baud)
            if any(ping_ids(line.serial, line.clock, protocol, [after.id]).ids for protocol in (1, 2)):
                raise SetupError(f"Another servo already has id {after.id} at {baud} baud. Choose another id.")

    def _store(self, settings: dict[Reg, int], after: Found) -> None:
        self.let_go()
        servo = self._servo
        # An STS forgets what is written while it is locked. An AX's Lock cannot be lifted, and starts off.
        locked = Reg.LOCK in after.model.registers and after.model.registers[Reg.LOCK].default
        if locked:
            servo.ensure(Reg.LOCK, 0)
        reached = Reg.BAUD_RATE not in settings or self._change_baud(after.baud)
        for reg, value in settings.items() if reached else ():
            if reg is Reg.ID:
                servo.write(reg, value)
                servo.id = value
            servo.ensure(reg, value)
        if locked:
            servo.ensure(Reg.LOCK, 1)
        if not reached:
            raise SetupError(
                f"The servo did not answer at {after.baud} baud, and is at {self.found.baud} again. Nothing was "
                "changed. Choose a lower rate."
            )
        self.notes.append(f"The servo is now id {after.id} at {after.baud} baud.")

    def _change_baud(self, baud: int) -> bool:
        """False if it had to be undone. A line that garbles the replies may still carry that order."""
        servo = self._servo
        for rate in (baud, self.found.baud):
            for _ in range(WRITE_ATTEMPTS):
                servo.write(Reg.BAUD_RATE, baud_code(servo.model, rate))
            servo.bus.baud = rate
            try:
                servo.read(Reg.BAUD_RATE)
            except PortLost:
                raise
            except BusError:
                continue
            return rate == baud
        raise SetupError(
            f"The servo is now at {baud} baud, which this adapter does not carry. Connect it to one that does, such "
            f"as a U2D2, and run calibrate with --set-baud {self.found.baud}."
        )

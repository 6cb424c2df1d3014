"""Finding servos. It only pings and reads: the families' tables clash, so an unknown model is never written to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

from serial.tools.list_ports import comports

from servo_rl.bench.file import parse_bench
from servo_rl.driver.bus import BaudRefused, Bus, BusError, PortLost, Span
from servo_rl.driver.device import Device
from servo_rl.driver.joint_servo import JointServo
from servo_rl.driver.ping import PingResult, ping_ids
from servo_rl.driver.port import Serial, open_serial
from servo_rl.driver.sensing import TIMED_READS, highest_rate_hz, write_time_s
from servo_rl.driver.system import PORT_ERRORS, Clock, RealClock
from servo_rl.errors import SetupError
from servo_rl.servos.models import MODELS, ServoModel
from servo_rl.servos.registers import Reg
from servo_rl.servos.tables import FAMILIES

EVERY_ID = range(254)
FEW_IDS = 7
SUPPLY_MARGIN = 1.1  # over a rating, that a full battery or the servo's own sensor may read
FACTORY_BAUDS = sorted({model.factory_baud for model in MODELS.values()})
USUAL_BAUDS = (115_200, 2_000_000, 3_000_000, 4_000_000, 500_000)
SETTINGS = sorted({(family.protocol, baud) for family in FAMILIES for baud in family.baud_codes.values()})

NO_PORT = (
    "No USB serial port was found. Plug in the adapter with a cable that carries data, or name a port with --port."
)
SILENCE = (
    "No servo answered on {port}. Check that the servo has its own power (a U2D2 supplies none, and a Dynamixel's LED "
    "blinks once at power-up) and that its cable is pushed home. An OpenRB-150 needs its usb_to_dynamixel sketch."
)


@dataclass(frozen=True)
class OpenPort:
    """An open port, and the clock that its waits run on."""

    name: str
    serial: Serial
    clock: Clock

    def bus(self, baud: int) -> Bus:
        try:
            bus = Bus(self.serial, self.clock)
        except PORT_ERRORS as error:
            raise PortLost(f"The port was lost ({error}).") from None
        bus.baud = baud
        return bus


@dataclass(frozen=True)
class Found:
    """A servo that answered a scan."""

    port: str
    baud: int
    own_baud: int | None  # by its register
    id: int
    model: ServoModel
    firmware: int
    supply_v: float
    round_trip_s: float  # of the read that every control step makes
    max_rate_hz: int  # with this servo alone on the line

    @property
    def caution(self) -> str | None:
        """For a model that no register tells from its other winding."""
        versions = _versions(self.model)
        if len(versions) == 1:
            return None
        taken = f"Id {self.id} is taken for the {self.model.nominal_v:g} V version, with {self.supply_v:g} V measured."
        if self.model != versions[0]:
            return f"{taken} If its label says {versions[0].nominal_v:g} V, cut the power: this supply is too high."
        return f"{taken} If its label says otherwise, name the {versions[1].name} as the model in the bench file."

    def summary(self) -> dict[str, object]:
        facts = {key: value for key, value in vars(self).items() if key != "own_baud"}
        return facts | {"model": self.model.name, "round_trip_s": round(self.round_trip_s, 5)}


@dataclass
class ScanResult:
    """The servos that a scan found, and what stood in its way."""

    servos: list[Found] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each with its remedy
    refused_bauds: set[int] = field(default_factory=set)  # by the adapter


@contextmanager
def open_line(port: str) -> Iterator[OpenPort]:
    with closing(_open_at_any_baud(port)) as serial:
        yield OpenPort(port, serial, RealClock())


def _open_at_any_baud(port: str) -> Serial:
    for baud in (*FACTORY_BAUDS, USUAL_BAUDS[0]):
        with suppress(SetupError):
            return open_serial(port, baud)
    return open_serial(port, 9600)  # every adapter has this rate, so an error here names the true cause


def scan(port: str | None, exhaustive: bool, progress: Callable[[str], None]) -> ScanResult:
    """With no `port`, every USB serial port is tried, and with `exhaustive` the built-in ones too."""
    ports = [port] if port else sorted(each.device for each in comports() if exhaustive or each.vid is not None)
    scanned = ScanResult(problems=[] if ports else [NO_PORT])
    for name in ports:
        progress(name)
        try:
            with open_line(name) as line:
                found = scan_line(line, exhaustive=exhaustive)
        except (SetupError, PortLost) as error:
            found = ScanResult(problems=[str(error)])
        scanned.servos += found.servos
        scanned.problems += found.problems
    return scanned


def scan_line(line: OpenPort, ids: Sequence[int] = EVERY_ID, exhaustive: bool = False) -> ScanResult:
    """A quick scan goes on from the factory's baud rates to the others only while it has found nothing."""
    scanned = ScanResult()
    for settings in [SETTINGS] if exhaustive else _quick_stages(line, ids, scanned):
        for protocol, baud in settings:
            _call(line, protocol, baud, ids, scanned)
        if scanned.servos:
            break
    if not scanned.servos and not scanned.problems:
        more = "" if exhaustive else " `servo-rl scan --all` tries every id at every baud rate."
        if refused := sorted(scanned.refused_bauds):
            more += f" The adapter refuses {', '.join(map(str, refused))} baud: a servo set so needs another adapter."
        scanned.problems.append(SILENCE.format(port=line.name) + more)
    return ScanResult(_each_once(scanned.servos), list(dict.fromkeys(scanned.problems)))


def servos_at(line: OpenPort, baud: int) -> list[Found]:
    """Those that answer while the port is at this rate."""
    scanned = ScanResult()
    for protocol in (1, 2):
        _call(line, protocol, baud, EVERY_ID, scanned)
    return scanned.servos


def _each_once(sightings: list[Found]) -> list[Found]:
    """Behind a board that ignores the computer's baud rate, one servo answers at all of them."""
    servos: dict[tuple[int, str, int | None], Found] = {}
    for each in sightings:
        key = each.id, each.model.name, each.own_baud
        if key not in servos or each.baud == each.own_baud:
            servos[key] = each
    return list(servos.values())


def _quick_stages(line: OpenPort, ids: Sequence[int], scanned: ScanResult) -> Iterator[list[tuple[int, int]]]:
    yield [(protocol, baud) for protocol, baud in SETTINGS if baud in FACTORY_BAUDS]
    for usual in USUAL_BAUDS:
        yield [(protocol, baud) for protocol, baud in SETTINGS if baud == usual]
    # Few people change both the baud rate and the id by much, so the rare rates are first tried with a few ids.
    yield [each for each in SETTINGS if _listen(line, *each, ids[:FEW_IDS], scanned).ids]


def _listen(line: OpenPort, protocol: int, baud: int, ids: Sequence[int], scanned: ScanResult) -> PingResult:
    try:
        line.bus(baud)
    except BaudRefused:
        scanned.refused_bauds.add(baud)
        return PingResult(set(), garbled=False)
    return ping_ids(line.serial, line.clock, protocol, ids)


def _call(line: OpenPort, protocol: int, baud: int, ids: Sequence[int], scanned: ScanResult) -> None:
    answered, garbled = _listen(line, protocol, baud, ids, scanned)
    if garbled:  # once may be chance
        again, garbled = _listen(line, protocol, baud, ids, scanned)
        answered |= again
    if garbled:
        scanned.problems.append(
            f"The replies on {line.name} at {baud} baud are garbled. If two servos share an id (every new one is "
            "id 1), connect one at a time and change it with `servo-rl calibrate --set-id`. Or else check the wiring."
        )
    for servo_id in sorted(answered):
        where = f"id {servo_id} on {line.name} at {baud} baud"
        try:
            scanned.servos.append(_describe(line.name, _recognise(line.bus(baud), protocol, servo_id, where)))
        except PortLost:
            raise
        except BusError:
            scanned.problems.append(
                f"Something answers as {where}, but not to a read. Check its cable, that no other servo has its id, "
                "and with its maker's tool that its Status Return Level is not 0."
            )
        except SetupError as error:
            scanned.problems.append(str(error))


def _recognise(bus: Bus, protocol: int, servo_id: int, where: str) -> Device:
    """Families keep the model number and the id at different addresses, so both must fit."""
    numbers = []
    for family in (family for family in FAMILIES if family.protocol == protocol):
        number_at, id_at = family.registers[Reg.MODEL_NUMBER], family.registers[Reg.ID]
        numbers.append(number_at.decode(bus.read(protocol, servo_id, Span.of(number_at)).data))
        models = [model for model in MODELS.values() if model.family == family and model.number == numbers[-1]]
        if models and id_at.decode(bus.read(protocol, servo_id, Span.of(id_at)).data) == servo_id:
            return Device(bus, _version_of(Device(bus, models[0], servo_id)), servo_id)
    for model in MODELS.values():
        if model.number == numbers[0] and Reg.PROTOCOL_TYPE in model.registers:
            raise SetupError(
                f"The {model.name} with {where} speaks Protocol 1.0. Set its Protocol Type to 2 in Dynamixel Wizard."
            )
    raise SetupError(
        f"The device with {where} is not a servo that servo-rl knows: address 0 holds {numbers[0]}. It is left alone."
    )


def _versions(model: ServoModel) -> list[ServoModel]:
    """The windings that share its model number, the lowest voltage first."""
    same = (each for each in MODELS.values() if (each.family, each.number) == (model.family, model.number))
    return sorted(same, key=lambda each: each.nominal_v)


def _version_of(device: Device) -> ServoModel:
    """The lowest voltage, unless both the supply and the servo's own limit are beyond its rating.

    The limit alone says little: many 7.4 V STS3215s come with one of 12 V.
    """
    *lower, highest = _versions(device.model)
    if not lower:
        return highest
    volts = min(_volts(device, Reg.PRESENT_INPUT_VOLTAGE), _volts(device, Reg.MAX_VOLTAGE_LIMIT))
    return next((each for each in lower if volts <= SUPPLY_MARGIN * each.supply_range_v[1]), highest)


def _volts(device: Device, reg: Reg) -> float:
    return round(device.measure(reg) * device.model.registers[Reg.PRESENT_INPUT_VOLTAGE].unit, 1)


def as_joint_servo(bus: Bus, model: ServoModel, servo_id: int) -> JointServo:
    """The driver's view of a servo that has no bench yet."""
    bench = parse_bench({"servo": [{"model": model.name, "id": servo_id, "continuous": True}]})
    return JointServo(bus, bench.joints[0], "position")


def _describe(port: str, device: Device) -> Found:
    bus, table = device.bus, device.model.registers
    watched = as_joint_servo(bus, device.model, device.id).watched
    span = next(span for span in device.spans(watched) if table[Reg.PRESENT_POSITION].address in span.wanted)
    times_s = []
    for _ in range(TIMED_READS):
        sent_s = bus.clock.now_s
        bus.read(device.protocol, device.id, span)
        times_s.append(bus.clock.now_s - sent_s)
    round_trip_s = sorted(times_s)[TIMED_READS // 2]
    return Found(
        port=port,
        baud=bus.baud,
        own_baud=device.model.family.baud_codes.get(device.read(Reg.BAUD_RATE)),
        id=device.id,
        model=device.model,
        firmware=device.read(Reg.FIRMWARE_VERSION),
        supply_v=_volts(device, Reg.PRESENT_INPUT_VOLTAGE),
        round_trip_s=round_trip_s,
        max_rate_hz=highest_rate_hz(round_trip_s + write_time_s(bus, servo_count=1)),
    )

"""Commands for the first minutes with a servo, or without one: `scan`, `calibrate` and `emulate`."""

import json
import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from servo_rl.cli.options import Json, Seed
from servo_rl.cli.session import session
from servo_rl.errors import SetupError

if TYPE_CHECKING:
    from servo_rl.driver.calibrate import ServoChanges

Scale = Annotated[float, Option(min=0.1, max=10, help="Multiplies the true values.")]


def scan(
    port: Annotated[str | None, Option(help="By default, every USB serial port.")] = None,
    exhaustive: Annotated[bool, Option("--all", help="Every id at every baud rate, and built-in ports too.")] = False,
    as_json: Json = False,
) -> None:
    """Find servos. Nothing is written to them."""
    from servo_rl.driver.scan import scan
    from servo_rl.ui.results import say
    from servo_rl.ui.scan import scan_words

    with session(as_json) as command:
        scanned = scan(port, exhaustive, lambda name: say(f"Scanning {name} ..."))
        command.output |= {"servos": [servo.summary() for servo in scanned.servos], "problems": scanned.problems}
        if not scanned.servos:
            raise SetupError("\n".join(scanned.problems))
        say(*scan_words(scanned))


def calibrate(
    port: Annotated[str | None, Option(help="The serial port, as `scan` shows it.")] = None,
    out: Annotated[Path | None, Option(help="The bench file. A single servo is added to one that exists.")] = None,
    robot: Annotated[str | None, Option(help="Calibrate every joint of this built-in robot, such as so101.")] = None,
    urdf: Annotated[Path | None, Option(help="Likewise, for the arm in this URDF or MJCF file.")] = None,
    tip: Annotated[str | None, Option(help="With either of those: the link or site that `arm` moves.")] = None,
    from_lerobot: Annotated[
        Path | None, Option(help="Ask nothing: take LeRobot's calibration file. The arm is in its rest pose now.")
    ] = None,
    touch: Annotated[
        bool, Option("--touch", help="Correct the zeros and the table of --bench, as you slide the tip over it.")
    ] = False,
    bench: Annotated[Path | None, Option(help="The bench file that --touch or --sensor corrects.")] = None,
    sensor: Annotated[
        bool, Option("--sensor", help="Find the zero and direction of each sensor of --bench. This moves the servo.")
    ] = False,
    sensor_port: Annotated[str | None, Option(help="With that: enter this as the port of their board.")] = None,
    servo_id: Annotated[int | None, Option("--id", min=0, max=253, help="Needed if there are several.")] = None,
    range_deg: Annotated[
        tuple[float, float] | None, Option(metavar="LO HI", help="Ask nothing: the joint is at its zero now.")
    ] = None,
    continuous: Annotated[bool, Option("--continuous", help="Likewise, for a joint that turns without end.")] = False,
    reverse: Annotated[bool, Option("--reverse", help="With either of those: clockwise is positive.")] = False,
    name: Annotated[str | None, Option(help="For the joint and its wear record.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Calibrate a servo or an arm that the file has.")] = False,
    set_id: Annotated[int | None, Option(help="Store a new id in the servo.")] = None,
    set_baud: Annotated[int | None, Option(help="Store a new baud rate in the servo.")] = None,
    fast_adapter: Annotated[
        bool, Option("--fast-adapter", help="Its manual lists a --set-baud of over 1000000.")
    ] = False,
    set_return_delay_us: Annotated[int | None, Option(help="Store a new return delay in the servo.")] = None,
    as_json: Json = False,
) -> None:
    """Write a bench file, as you move the joints by hand. Only --sensor switches torque on."""
    with session(as_json) as command:
        changes = {"--set-id": set_id, "--set-baud": set_baud, "--set-return-delay-us": set_return_delay_us}
        for_a_servo = changes | {"--id": servo_id, "--range-deg": range_deg, "--name": name}
        for_a_servo |= {"--continuous": continuous, "--reverse": reverse, "--fast-adapter": fast_adapter}
        for_an_arm = {"--robot": robot, "--urdf": urdf, "--tip": tip, "--from-lerobot": from_lerobot}
        if sensor or sensor_port:
            if not (sensor and bench):
                raise SetupError("To calibrate the sensors of a bench file, give both --sensor and --bench.")
            _refuse(for_a_servo | for_an_arm | {"--out": out, "--touch": touch}, "--sensor")
            command.output |= _calibrate_sensors(bench, port, sensor_port)
        elif touch or bench:
            if not (touch and bench):
                raise SetupError(
                    "--touch and --bench go together, as do --sensor and --bench. To write a new bench file, give "
                    "--port and --out."
                )
            _refuse(for_a_servo | for_an_arm | {"--out": out}, "--touch")
            command.output |= _touch(bench, port)
        elif port is None or out is None:
            raise SetupError("Give the port with --port, as `servo-rl scan` shows it, and the bench file with --out.")
        elif any(for_an_arm.values()):
            if bool(robot) == bool(urdf):
                raise SetupError("Say which arm it is, with one of --robot so101 and --urdf FILE.")
            _refuse(for_a_servo, "a whole arm")
            command.output |= _calibrate_arm(port, out, overwrite, robot, urdf, tip, from_lerobot)
        else:
            from servo_rl.driver.calibrate import ServoChanges

            plan = ServoChanges(name, overwrite, set_id, set_baud, set_return_delay_us, fast_adapter)
            command.output |= _calibrate_servo(port, out, servo_id, plan, range_deg, continuous, reverse)


def _refuse(flags: dict[str, Any], job: str) -> None:
    if given := [flag for flag, value in flags.items() if value is not None and value is not False]:
        raise SetupError(f"{given[0]} is not for {job}. Leave it out.")


def _calibrate_servo(
    port: str,
    out: Path,
    servo_id: int | None,
    plan: "ServoChanges",
    range_deg: tuple[float, float] | None,
    continuous: bool,
    reverse: bool,
) -> dict[str, Any]:
    from servo_rl.bench.file import load_bench
    from servo_rl.driver.calibrate import calibrate_in_place, check_range
    from servo_rl.driver.scan import open_line
    from servo_rl.ui.guide import guide
    from servo_rl.ui.results import say

    guided = not (range_deg or continuous)
    if (range_deg and continuous) or (guided and reverse):
        raise SetupError("Give one of --range-deg and --continuous, or neither of them and no --reverse.")
    if guided and not sys.stdin.isatty():
        raise SetupError("The guide needs a terminal. Put the joint at its zero, and give --range-deg LO HI.")
    if range_deg:
        check_range(range_deg)
    with open_line(port) as line:
        if guided:
            done = guide(line, servo_id, out, plan)
        else:
            done = calibrate_in_place(line, servo_id, out, plan, range_deg, -1 if reverse else 1)
    found = done.found
    say(*done.notes, f"Wrote the {found.model.name} with id {found.id} to {out}.")
    has_sensors = load_bench(out, twins=False).sensors
    say(f"Next: servo-rl {'calibrate --sensor' if has_sensors else 'identify'} --bench {out}")
    return {"bench": str(out), "id": found.id, "model": found.model.name, "baud": found.baud}


def _calibrate_arm(
    port: str, out: Path, overwrite: bool, robot: str | None, urdf: Path | None, tip: str | None, lerobot: Path | None
) -> dict[str, Any]:
    from servo_rl.driver.arm_writer import ArmDraft
    from servo_rl.driver.calibrate_arm import calibrate_from_lerobot
    from servo_rl.driver.scan import open_line
    from servo_rl.ui.arm_guide import guide_arm
    from servo_rl.ui.results import say

    draft = ArmDraft(out, overwrite, robot, urdf, tip)
    if not (lerobot or sys.stdin.isatty()):
        raise SetupError("The guide needs a terminal. With --from-lerobot FILE, nothing is asked.")
    with open_line(port) as line:
        bench = calibrate_from_lerobot(line, draft, lerobot) if lerobot else guide_arm(line, draft)
    for joint in bench.joints:
        effort = f"{joint.limits.max_effort:.0%} effort" + ", held" * joint.held
        say(f"{joint.name}: id {joint.id}, {joint.model.name} at {joint.supply_v:g} V, {joint.range_text}, {effort}")
    say(*draft.notes, f"Wrote {out}.")
    say(f"Next: servo-rl {'identify' if bench.table_m is None else 'calibrate --touch'} --bench {out}")
    servos = [{"name": joint.name, "id": joint.id, "model": joint.model.name} for joint in bench.joints]
    return {"bench": str(out), "baud": bench.baud, "servos": servos}


def _touch(path: Path, port: str | None) -> dict[str, Any]:
    from servo_rl.bench.file import load_bench
    from servo_rl.driver.scan import open_line
    from servo_rl.driver.touch import check_touchable
    from servo_rl.ui.arm_guide import guide_touch
    from servo_rl.ui.results import say

    bench = load_bench(path, twins=False)
    bench = replace(bench, port=port or bench.port)
    check_touchable(bench)
    with open_line(str(bench.port)) as line:
        touch, notes = guide_touch(line, bench)
    errors_deg = {
        joint.name: round(math.degrees(error_rad), 2)
        for joint, error_rad, doubt_rad in zip(bench.joints, touch.errors_rad, touch.doubt_rad, strict=False)
        if doubt_rad
    }
    say(*(f"The zero of {name} was {error_deg:+.1f}° off." for name, error_deg in errors_deg.items()))
    say(f"The table is at {1000 * touch.table_m:+.0f} mm.", *notes, f"Corrected {path}.")
    say(f"Next: fold the arm into its rest pose, then servo-rl transfer arm --bench {path}")
    return {"bench": str(path), "zero_errors_deg": errors_deg, "table_m": round(touch.table_m, 4)}


def _calibrate_sensors(path: Path, port: str | None, sensor_port: str | None) -> dict[str, Any]:
    from servo_rl.env.backends import BackendFactory
    from servo_rl.ui.results import say
    from servo_rl.workflows.calibrate_sensors import calibrate_file

    say("The servo will move for a few seconds. Keep your hands clear.")
    sensors = calibrate_file(path, port, sensor_port, BackendFactory("servo"))
    say(*(f"{each.name}: zero = {each.zero:g}, scale = {each.scale:g}" for each in sensors), f"Corrected {path}.")
    say(f"Next: servo-rl identify --bench {path}")
    return {"bench": str(path), "sensors": {each.name: {"zero": each.zero, "scale": each.scale} for each in sensors}}


def emulate(
    model: Annotated[str | None, Option(help="By default an XL330-M288.")] = None,
    ids: Annotated[list[int] | None, Option("--id", help="Repeat for several servos. By default 1.")] = None,
    baud: Annotated[int | None, Option(min=1, help="By default the factory's, or the bench's.")] = None,
    bench: Annotated[Path | None, Option(help="Emulate this bench's servos and loads instead.")] = None,
    lerobot: Annotated[
        Path | None, Option(help="For an SO-101: write the LeRobot calibration that its servos hold to this new file.")
    ] = None,
    payload_kg: Annotated[float, Option(min=0, max=20, help="At the tip of --bench, which does not know.")] = 0.0,
    fault: Annotated[
        list[str] | None,
        Option(metavar="KIND[=VALUE][@START[..END]][#ID]", help="Such as lose=0.02 or jam@on+2. `list` shows all."),
    ] = None,
    latency_ms: Annotated[float, Option(min=0, max=255, help="The USB adapter's latency timer.")] = 1.0,
    mass_kg: Annotated[float | None, Option(min=0, max=20, help="A hanging load. By default 0.08.")] = None,
    length_m: Annotated[float | None, Option(min=0, max=2, help="Its distance. By default 0.1.")] = None,
    load_scale: Scale = 1.0,
    motor_scale: Scale = 1.0,
    friction_scale: Scale = 1.0,
    passive_scale: Annotated[float, Option(min=0.3, max=3, help="Multiplies a passive link's mass and size.")] = 1.0,
    sensor_delay_ms: Annotated[float | None, Option(min=0, max=200, help="By default the bench's.")] = None,
    sensor_hz: Annotated[float | None, Option(min=5, max=2000, help="Readings each second. Likewise.")] = None,
    sensor_noise: Annotated[float | None, Option(min=0, max=30, help="In degrees, or metres. Likewise.")] = None,
    realistic: Annotated[
        bool, Option("--realistic", help="Add backlash, sticking, flicker, lag, garbage readings and varying latency.")
    ] = False,
    seed: Seed = 0,
    as_json: Annotated[bool, Option("--json", help="The first line is always JSON.")] = False,
) -> None:
    """Serve emulated servos on a pseudo-terminal until interrupted."""
    from servo_rl.emulator import IDEAL, REALISTIC
    from servo_rl.emulator.faults import describe_faults
    from servo_rl.emulator.pty import PtyServer
    from servo_rl.workflows.emulate import Scales, SensorTruth, bench_bus, fresh_bus, truth_words

    with session(as_json=False):
        if fault == ["list"]:
            print(describe_faults())
            return
        scales = Scales(motor_scale, friction_scale, load_scale)
        sensors = SensorTruth(passive_scale, sensor_delay_ms and sensor_delay_ms / 1000, sensor_hz, sensor_noise)
        if math.isnan(latency_ms + payload_kg + sum(scales) + sum(filter(None, sensors))):
            raise SetupError(
                "The latency, the payload, a scale or a sensor's figure is not a number. Give one, such as 1."
            )
        imperfections = REALISTIC if realistic else IDEAL
        if bench is None and (lerobot or payload_kg):
            raise SetupError("--lerobot and --payload-kg are for an arm. Name its file with --bench.")
        if bench is None and sensors != SensorTruth():
            raise SetupError("--passive-scale and the --sensor flags are for a bench with a [[sensor]]. Give --bench.")
        if bench is None:
            bus = fresh_bus(model, ids or [1], baud, mass_kg, length_m, scales, latency_ms / 1000, seed, imperfections)
        elif any(each is not None for each in (model, ids, mass_kg, length_m)):
            raise SetupError("--bench gives the models, ids and loads. Leave out either it or those flags.")
        else:
            bus = bench_bus(bench, baud, scales, latency_ms / 1000, seed, imperfections, payload_kg, lerobot, sensors)
        bus.inject(" ".join(fault or ()))
        server = PtyServer(bus)
        servos = [{"id": each.id, "model": each.model.name, "baud": each.baud} for each in bus.servos]
        boards = [{"joint": joint, "port": port} for joint, port in server.sensor_ports.items()]
        try:
            print(
                json.dumps({"port": server.port, "servos": servos} | ({"sensors": boards} if boards else {})),
                flush=True,
            )
            server.serve()
        finally:
            print(truth_words(bus), file=sys.stderr)

"""Functions that make and score twins: `identify`, `fit` and `replay`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Union

import servo_rl
from servo_rl.api.flags import Flag, checked, path_of, paths_of
from servo_rl.api.options import BenchFile, DriverBackend, Port, Seed, Sensors
from servo_rl.api.watching import Progress, watched
from servo_rl.errors import SetupError
from servo_rl.servos.control import Control

Logs = Annotated[
    list[Path] | Sequence[Path | str] | Path | str,
    Flag("Our logs, BAM's JSON, CSV or LeRobot data sets, or folders of them.", "LOG...", positional=True),
]
TwinFile = Annotated[
    Union[Path, str, "servo_rl.Twin", "servo_rl.RigTwin"], Flag("A twin file.", "TWIN", positional=True)
]
RigFile = Annotated[
    Union[Path, str, "servo_rl.Bench", None], Flag("The bench file of the rig that the logs are of.", "FILE")
]
ServoName = Annotated[str | None, Flag("Use only this servo's logs, from an arm's run.", "NAME")]
Model = Annotated[str | None, Flag("The servo model. This and the flags below override a log's header.")]
Kp = Annotated[float | None, Flag("The P gain register.")]
SupplyV = Annotated[float | None, Flag("The supply voltage.")]
MassKg = Annotated[float | None, Flag("A mass that hangs straight down at zero.")]
LengthM = Annotated[float | None, Flag("That mass's distance from the shaft.")]
ZeroDeg = Annotated[float | None, Flag("The logged angle that is to be zero: where the load hangs.")]
ProfileDegS = Annotated[float | None, Flag("The speed of the servo's profile, or 0 for none.")]
ProfileDegS2 = Annotated[float | None, Flag("Its acceleration, or 0 for no limit.")]
AngleUnit = Annotated[
    Literal["deg", "rad", "counts", "percent"] | None,
    Flag("For data sets, and CSV columns that name no unit. Percent is -100 to 100 over each joint's range."),
]
TimeUnit = Annotated[Literal["s", "ms", "us"] | None, Flag("For a CSV time column that names no unit.")]
Plot = Annotated[Path | str | None, Flag("Also draw measured against simulated.", "FILE.png")]


@checked
def identify(
    bench: BenchFile = None,
    *,
    backend: DriverBackend = "servo",
    control: Annotated[Control, Flag("The mode to test the twin in.")] = "position",
    port: Port = None,
    sensors: Sensors = None,
    seed: Seed = 0,
    progress: Progress = True,
) -> "servo_rl.IdentifyResult":
    """Move the servo briefly, fit a twin of it and its load, and enter that in the bench file."""
    from servo_rl.bench.builtin import choose_bench
    from servo_rl.env.backends import BackendFactory
    from servo_rl.workflows.identify import identify_and_store
    from servo_rl.workflows.preflight import check_imports

    chosen = choose_bench(_bare(bench), "lever", backend, port, sensors)
    check_imports("servo_rl.ui.charts")
    with watched(progress) as event_bus:
        result = identify_and_store(chosen, BackendFactory(backend, event_bus), control, seed)
        with result.attached_to_errors():
            result.save_plots()
    return result


@checked
def fit(
    logs: Logs,
    *,
    out: Annotated[Path | str, Flag("The twin file to write.", "TWIN")],
    bench: RigFile = None,
    servo: ServoName = None,
    model: Model = None,
    kp: Kp = None,
    supply_v: SupplyV = None,
    mass_kg: MassKg = None,
    length_m: LengthM = None,
    zero_deg: ZeroDeg = None,
    profile_deg_s: ProfileDegS = None,
    profile_deg_s2: ProfileDegS2 = None,
    angle_unit: AngleUnit = None,
    time_unit: TimeUnit = None,
    plot: Plot = None,
    force: Annotated[bool, Flag("Write the twin even if the logs speak against it.")] = False,
    seed: Seed = 0,
    progress: Progress = True,
) -> "servo_rl.FitResult":
    """Fit a twin to logs."""
    from servo_rl.sysid.logs.facts import Facts
    from servo_rl.workflows.fit import LogSource, fit

    picture = _png(plot)
    angles = _radians(zero_deg, profile_deg_s, profile_deg_s2)
    facts = Facts(model, kp, supply_v, mass_kg, length_m, angle_unit, time_unit, *angles)
    with watched(progress) as event_bus:
        result = fit(LogSource(paths_of(logs), facts, servo, _bare(bench)), Path(out), seed, event_bus, force=force)
        if picture:
            with result.attached_to_errors():
                result.plot().save(picture)
    return result


@checked
def replay(
    twin: TwinFile,
    logs: Logs,
    *,
    bench: RigFile = None,
    servo: ServoName = None,
    model: Model = None,
    kp: Kp = None,
    supply_v: SupplyV = None,
    mass_kg: MassKg = None,
    length_m: LengthM = None,
    zero_deg: ZeroDeg = None,
    profile_deg_s: ProfileDegS = None,
    profile_deg_s2: ProfileDegS2 = None,
    angle_unit: AngleUnit = None,
    time_unit: TimeUnit = None,
    plot: Plot = None,
) -> "servo_rl.ReplayResult":
    """Score a twin on logs, each rolled out whole from its first sample and its commands."""
    from servo_rl.sysid.logs.facts import Facts
    from servo_rl.workflows.fit import LogSource, replay_logs

    picture = _png(plot)
    angles = _radians(zero_deg, profile_deg_s, profile_deg_s2)
    facts = Facts(model, kp, supply_v, mass_kg, length_m, angle_unit, time_unit, *angles)
    source = LogSource(paths_of(logs), facts, servo, _bare(bench))
    result = replay_logs(Path(twin) if isinstance(twin, str) else twin, source)
    if picture:
        result.plot().save(picture)
    return result


def _bare(bench: "servo_rl.Bench | Path | str | None") -> "servo_rl.Bench | None":
    """Without its earlier twin, which may be of another load, or damaged."""
    from servo_rl.bench.file import load_bench

    return load_bench(bench, twins=False) if isinstance(bench, Path | str) else bench and bench.without_twins()


def _radians(*degrees: float | None) -> list[Any]:
    return [each and math.radians(each) for each in degrees]


def _png(plot: Path | str | None) -> Path | None:
    path = path_of(plot)
    if path and path.suffix.lower() != ".png":
        raise SetupError(f"The plot is a PNG, so {path} must end in .png.")
    return path

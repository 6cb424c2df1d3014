"""`identify`: excite a bench, fit a twin of each servo, and test it on motion that the fit never saw."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from servo_rl.backend import Backend
from servo_rl.bench import Bench, Joint
from servo_rl.driver.connection import Connection
from servo_rl.env.backends import BackendFactory, closing
from servo_rl.errors import SafetyStop, SetupError, suggest
from servo_rl.event_bus import EventBus
from servo_rl.events import Notice, Stage, Started
from servo_rl.recording import Log, recordings
from servo_rl.servos.control import MODES, Control
from servo_rl.sysid.fit import OnProgress, fit_twin, unwatched
from servo_rl.sysid.passive.fit import SensorReplay, changed_sensors, fit_sensors, replay_sensors
from servo_rl.sysid.passive.path import with_passive_push
from servo_rl.sysid.recorder import KeepLog, Phase, Recorder
from servo_rl.sysid.replay import Replay, replay
from servo_rl.sysid.rig.fit import fit_rig
from servo_rl.sysid.rig.replay import replay_rig
from servo_rl.sysid.rig.tour import moves_together
from servo_rl.sysid.store import Stored, TwinStore
from servo_rl.workflows.fit import progress_of, sensor_figures
from servo_rl.workflows.preflight import check_backend
from servo_rl.workflows.result import Result

if TYPE_CHECKING:
    from servo_rl.ui.charts import Chart

POSITION_S = 8.5
STROKES_S = 2.5
OWN_MODE_STROKES_S = 4.0  # in the mode that the twin is meant for
HELD_OUT_S = 3.0
ARM_SHARE = 0.65  # of those times, for each joint of an arm
TOUR_S, TOUR_HELD_OUT_S = 22.0, 4.0  # for all the joints of a described arm at once
PENDULUM_S = 10.0  # a swing takes time to build
LEAST_MOTION_RAD = math.radians(2)
POOR_FIT_DEG = 2.0
CHECK_S, BALL_CHECK_S = 3.0, 6.0
STALE_RATIO, STALE_COUNTS = 2.0, 1.5  # a twin is stale past this many times its own error, plus these encoder counts
BUILT_IN_BENCH_FOLDER = Path("runs/identify")


@dataclass(frozen=True)
class Identified:
    """New twins, and the evidence for them."""

    bench: Bench  # with the new twins
    logs: tuple[Log, ...]  # those that the twins were fitted to
    held_out_logs: tuple[Log, ...]
    held_out: dict[str, Replay]  # by the name of each joint that moved
    servo_seconds: float  # under torque
    suggested_max_effort: float | None  # if the supply sagged
    advice: tuple[str, ...]
    sensors_held_out: dict[str, SensorReplay] = field(default_factory=dict)

    def curves(self) -> dict[str, dict[str, list[float]]]:
        """By the name of each servo and passive joint, its unseen motion."""
        return {name: each.curves() for name, each in (self.held_out | self.sensors_held_out).items()}

    @property
    def held_out_mae_deg(self) -> float:
        return float(np.mean([each.mae_deg for each in self.held_out.values()]))

    @property
    def payload_kg(self) -> float | None:
        """What an arm's tip carries beyond its description."""
        return self.bench.rig_twin.payload_kg if self.bench.rig_twin and moves_together(self.bench) else None


@dataclass(kw_only=True)
class IdentifyResult(Result):
    """What `identify_and_store` returns.

    Attributes:
        emulated: Whether the servos were the mock's.
        found: The twins and their errors. None after a stop.
        stored: Where each servo's twin and logs went, by name.
        logs: Each servo's folder of logs, which it has even after a stop.
    """

    emulated: bool
    found: Identified | None = field(default=None, repr=False)
    stored: dict[str, Stored] = field(default_factory=dict)
    logs: dict[str, Path] = field(default_factory=dict, repr=False)

    def __repr__(self) -> str:
        if not self.found:
            return f"IdentifyResult(stopped={self.stopped!r})"
        return f"IdentifyResult(held_out_mae_deg={self.held_out_mae_deg:.3f}, bench={self.bench})"

    @property
    def bench(self) -> Bench:
        """The bench with its new twins."""
        return self._finished.bench

    @property
    def held_out_mae_deg(self) -> float:
        """The twins' mean error on motion that they were not fitted to."""
        return self._finished.held_out_mae_deg

    @property
    def servo_seconds(self) -> float:
        """How long torque was on."""
        return self._finished.servo_seconds

    @property
    def _finished(self) -> Identified:
        if not self.found:
            raise SetupError(" ".join(["This run stopped before it had a twin.", *self.kept]))
        return self.found

    def plot(self, *names: str) -> "Chart":
        """Measured against simulated on the unseen motion, for these joints or else for all."""
        from servo_rl.ui.charts import twin_fits

        curves = self._finished.curves()
        if unknown := set(names) - curves.keys():
            raise SetupError(f"There is no twin of {min(unknown)!r}. {suggest(min(unknown), curves)}")
        return twin_fits({name: curves[name] for name in names or curves})

    def plot_path(self, name: str) -> Path:
        """The place for a picture of this servo's fit."""
        return self.stored[name].twin.with_suffix(".png")

    def save_plots(self) -> None:
        """One beside each twin."""
        found = self._finished
        for path in set(map(self.plot_path, found.held_out)):
            servos = [name for name in found.held_out if self.plot_path(name) == path]
            self.plot(*servos, *found.sensors_held_out).save(path)

    def figures(self) -> dict[str, Any]:
        if not (self.found and self.stored):
            return {"logs": {name: str(path) for name, path in self.logs.items()}, "kept": self.kept}
        servos = {
            name: {
                "twin": str(files.twin),
                "logs": str(files.logs),
                "plot": str(self.plot_path(name)),
                "entered": files.entered,
                "held_out_mae_deg": self.found.held_out[name].mae_deg,
            }
            for name, files in self.stored.items()
            if name in self.found.held_out
        }
        return {
            "twin": next(iter(servos.values()))["twin"],
            "held_out_mae_deg": self.found.held_out_mae_deg,
            "servo_seconds": self.found.servo_seconds,
            "suggested_max_effort": self.found.suggested_max_effort,
            "payload_kg": self.found.payload_kg,
            "servos": servos,
            **sensor_figures(self.found.bench.sensors, self.found.sensors_held_out, "held_out_mae"),
            "emulated": self.emulated,
        }


def identify_and_store(
    bench: Bench, servo: BackendFactory, control: Control = "position", seed: int = 0
) -> IdentifyResult:
    """`identify`, with the logs and twins saved beside the bench file and entered in it."""
    event_bus, emulated = servo.event_bus, servo.name == "mock"
    store = TwinStore(bench, BUILT_IN_BENCH_FOLDER, emulated=emulated)
    result = IdentifyResult(emulated=emulated, logs=store.logs_paths)
    event_bus.emit(Started("identify", "", servo.name))
    with result.attached_to_errors():
        try:
            result.found = identify(
                bench, servo, event_bus, control=control, emulated=emulated, seed=seed, keep_log=store.keep_log
            )
            result.stored = store.keep_twins(result.found.bench)
        except BaseException:
            result.kept = store.how_to_fit()
            raise
    return result


def identify(
    bench: Bench,
    connect: Callable[[Bench, Control], Backend],
    event_bus: EventBus,
    *,
    control: Control = "position",
    emulated: bool,
    seed: int = 0,
    keep_log: KeepLog | None = None,
) -> Identified:
    """`control` is the mode that the twins are meant for, in which they are tested.

    `keep_log` is given everything that is recorded, however the excitation ends.
    """
    if MODES[control].sets_angle and any(joint.continuous for joint in bench.joints):
        control = "pwm"  # such a joint has no position control
    bench.check_control(control)
    if moves_together(bench):
        control = "position"  # only that mode keeps an arm on a clear path
    check_backend(connect, bench, control)  # its turn may come last
    recorder, servo_seconds = Recorder(bench, event_bus, emulated, keep_log), 0.0
    phases, advice = _phases(bench, control), []
    for phase in phases:
        event_bus.emit(Stage(f"identify in {phase.control} control"))
        try:
            servo_seconds += _record(recorder, connect(bench, phase.control), bench, phase, event_bus)
        except SetupError as refusal:  # such as of a load that turns out to hang outside the range
            if not recorder.held_out:
                raise
            advice.append(f"The recording in {phase.control} control was left out. {refusal}")
        # Fit after each phase: the shield drives the next one knowing the load.
        event_bus.emit(Stage("fit the twin"))
        bench, doubts = fitted_bench(
            bench, recorder.fitted, seed, rough=phase != phases[-1], on_progress=progress_of(event_bus)
        )
        event_bus.check()
    held_out = replays(bench, recorder.held_out)
    effort = recorder.supply.suggested_max_effort()
    advice += doubts + _supply_advice(effort)
    advice += [
        f"The twin of {name!r} is {each.mae_deg:.1f} degrees off on motion that it has not seen. Check that the load "
        "is rigid and fixed, and that no cable or stop touches it."
        for name, each in held_out.items()
        if each.mae_deg > POOR_FIT_DEG and MODES[control].sets_angle  # in other modes, small errors add up
    ]
    for message in advice:
        event_bus.emit(Notice(message, "warning"))
    logs, sensors_held_out = (
        (tuple(recorder.fitted), tuple(recorder.held_out)),
        replay_sensors(bench, recorder.held_out),
    )
    return Identified(bench, *logs, held_out, servo_seconds, effort, tuple(advice), sensors_held_out)


def stale_twins(
    bench: Bench,
    connect: Callable[[Bench, Control], Backend],
    event_bus: EventBus,
    *,
    emulated: bool,
    keep_log: KeepLog | None = None,
) -> dict[str, str]:
    """Move each joint briefly. By name, the error of each twin that no longer explains its joint, the worst first."""
    event_bus.emit(Stage("check the twin"))
    control: Control = "pwm" if any(joint.continuous for joint in bench.joints) else "position"
    recorder = Recorder(bench, event_bus, emulated, keep_log)
    check_s = BALL_CHECK_S if any(sensor.slides for sensor in bench.sensors) else CHECK_S
    _record(recorder, connect(bench, control), bench, Phase(control, check_s, 0.0), event_bus)
    errors_deg = {name: each.mae_deg for name, each in replays(bench, recorder.fitted).items()}
    allowed_deg = {
        joint.name: STALE_RATIO * joint.twin.mae_deg + STALE_COUNTS * math.degrees(joint.model.rad_per_count)
        for joint in bench.joints
        if joint.twin
    }
    worst_first = sorted(errors_deg, key=errors_deg.__getitem__, reverse=True)
    stale = {name: f"{errors_deg[name]:.1f}°" for name in worst_first if errors_deg[name] > allowed_deg[name]}
    changed = changed_sensors(bench, recorder.fitted)
    return stale | {name: each.sensor.words(each.mae_rad) for name, each in changed.items()}


def fitted_bench(
    bench: Bench,
    logs: Sequence[Log],
    seed: int,
    *,
    rough: bool = False,
    from_twins: bool = False,
    on_progress: OnProgress = unwatched,
) -> tuple[Bench, list[str]]:
    """The bench with twins that are fitted to `logs`, and any doubts about its sensors'.

    They are fitted afresh, or for a lever going on `from_twins` that it has.
    """
    for joint in bench.joints:
        if not (joint.held and moves_together(bench)):
            _check_motion(joint, logs)
    sensed, findings = fit_sensors(bench, logs, seed)
    if not (grave := [finding.message for finding in findings if finding.grave]):
        bench = sensed
    elif not from_twins:
        raise SetupError("\n".join(grave))
    if moves_together(bench):
        joints = bench.with_twin(fit_rig(bench, recordings(logs), seed, on_progress).twin).joints
    else:
        logs = [with_passive_push(bench, log) for log in logs]
        joints = tuple(_fitted(joint, logs, seed, rough, from_twins) for joint in bench.joints)
    return replace(bench, joints=joints), [finding.message for finding in findings]


def replays(bench: Bench, logs: Sequence[Log]) -> dict[str, Replay]:
    """By name: each twin on its own servo's logs."""
    if moves_together(bench):
        _of(bench.joints[0], logs)
        return replay_rig(bench, recordings(logs)).by_joint()
    logs = [with_passive_push(bench, log) for log in logs]
    return {joint.name: replay(joint.twin, _of(joint, logs)) for joint in bench.joints if joint.twin}


def _phases(bench: Bench, control: Control) -> list[Phase]:
    """Position control alone cannot tell a stiffer loop from a quicker motor. PWM control has no loop, so it can."""
    if moves_together(bench):
        return [Phase("position", TOUR_S, TOUR_HELD_OUT_S)]
    seconds: dict[Control, float] = {}
    if any(joint.continuous for joint in bench.joints):
        seconds["pwm"] = PENDULUM_S
    else:
        seconds["position"] = POSITION_S
    if bench.table_m is None and all("pwm" in joint.model.controls for joint in bench.joints):
        seconds.setdefault("pwm", OWN_MODE_STROKES_S if MODES[control].sets_duty else STROKES_S)
    seconds.setdefault(control, STROKES_S)
    share = ARM_SHARE if len(bench.joints) > 1 else 1.0
    return [
        Phase(mode, share * each, share * HELD_OUT_S * (mode == control), for_sensors=not number)
        for number, (mode, each) in enumerate(seconds.items())
    ]


def _record(recorder: Recorder, backend: Backend, bench: Bench, phase: Phase, event_bus: EventBus) -> float:
    """Returns the seconds under torque."""
    try:
        with closing(backend):
            recorder.record(backend, bench, phase)
    except BaseException as error:
        recorder.keep_unfinished(error)
        if isinstance(error, SafetyStop):
            for message in _supply_advice(recorder.supply.suggested_max_effort()):
                event_bus.emit(Notice(message, "warning"))
        raise
    return backend.torque_s if isinstance(backend, Connection) else 0.0


def _of(joint: Joint, logs: Sequence[Log]) -> list[Log]:
    own = [log for log in logs if log.joint_name == joint.name]
    if not own:
        raise SafetyStop("late steps", "The recording was held up too often to be of use. Close other programs first.")
    return own


def _check_motion(joint: Joint, logs: Sequence[Log]) -> None:
    if max(np.ptp(log.angle_rad) for log in _of(joint, logs)) < LEAST_MOTION_RAD:
        raise SafetyStop(
            "no motion",
            f"{joint.name!r} hardly moved, so there is nothing to fit. Check that it turns freely with the power off, "
            "and that max_effort and the P gain are high enough for its load.",
        )


def _fitted(joint: Joint, logs: Sequence[Log], seed: int, rough: bool, from_twin: bool) -> Joint:
    start, load = (joint.twin, joint.load) if from_twin else (None, joint.declared_load)
    return replace(joint, twin=fit_twin(_of(joint, logs), start=start, expected_load=load, seed=seed, rough=rough))


def _supply_advice(effort: float | None) -> list[str]:
    if effort is None:
        return []
    return [
        f"The supply sags under load. Set max_effort = {effort:g} under [limits], or use a supply of the same voltage "
        "that gives more current."
    ]

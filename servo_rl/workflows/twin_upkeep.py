"""Keeping a bench's twins true through a run: checking them, fitting new ones, and storing those that are better."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from servo_rl.bench import Bench
from servo_rl.bench.twin import save_twin
from servo_rl.env.backends import BackendFactory
from servo_rl.events import Notice, Stage
from servo_rl.recording import Log
from servo_rl.servos.control import MODES, Control
from servo_rl.sysid.rig.tour import moves_together
from servo_rl.sysid.store import LogKind, TwinStore, fit_command, store_twins, with_sensor_twins
from servo_rl.workflows.fit import progress_of
from servo_rl.workflows.identify import fitted_bench, identify, replays, stale_twins
from servo_rl.workflows.run_folder import RunFolder

REFIT_ERROR_SHARE = 0.9  # of the old twin's: a refit that explains nothing new may still win by a hair
MOST_NAMED = 2


def has_twins(bench: Bench) -> bool:
    has_sensors = all(sensor.twin or not sensor.needed for sensor in bench.sensors)
    return has_sensors and all(joint.twin or joint.held for joint in bench.joints)


def check_twins_can_be_stored(bench: Bench, servo: BackendFactory) -> None:
    if bench.path and servo.name == "servo" and not has_twins(bench):
        TwinStore(bench, bench.path.parent, emulated=False)


class TwinUpkeep:
    """Holds the bench with the best twins so far, and the logs that a refit would use.

    Args:
        bench: As the user gave it.
        servo: Opens the servos, and has the run's event bus.
        control: The mode that the twins are meant for.
        seed: For the fits.
        folder: The run's, which gets every log.

    Attributes:
        held_out_mae_deg: The twins' error on unseen motion, if they were identified here.
        keep_episode_log: Takes the logs of a task's episodes, or is None where a refit could not use them.
    """

    def __init__(self, bench: Bench, servo: BackendFactory, control: Control, seed: int, folder: RunFolder) -> None:
        self.bench, self.logs = bench, list[Log]()
        self.held_out_mae_deg: float | None = None
        # A lever's fit takes the other joints to be held at zero, and in an episode they all move.
        fits_episodes = len(bench.joints) == 1 or (moves_together(bench) and MODES[control].sets_angle)
        self.keep_episode_log = self._keep_log if fits_episodes else None
        self._servo, self._control, self._seed, self._folder = servo, control, seed, folder
        self._event_bus, self._emulated = servo.event_bus, servo.name == "mock"
        # A run on the mock leaves the user's file alone, unless that already names the mock's twins.
        names_mock_twins = any(joint.twin and joint.twin.emulated for joint in bench.joints)
        self._stores = bool(bench.path) and (names_mock_twins or not self._emulated)

    def make_current(self) -> None:
        """Identify the servos, unless they have twins that still explain them."""
        if not has_twins(self.bench) or self._are_stale():
            self._identify()

    def refit(self) -> None:
        """After the servo has fallen short of the simulator."""
        self._event_bus.emit(Notice("The servo fell short of the simulator. Refitting the twin."))
        if not self.keep_episode_log:
            self._identify()
            return
        self._event_bus.emit(Stage("refit the twin"))
        refitted, _ = fitted_bench(
            self.bench, self.logs, self._seed, from_twins=True, on_progress=progress_of(self._event_bus)
        )
        if self._improves(refitted, self.logs):
            self._take(refitted, self.logs, [])

    def save_in_folder(self) -> None:
        if moves_together(self.bench) and (twin := self.bench.rig_twin):
            save_twin(twin, self._folder.path / "rig.twin.json")
            return
        for joint in self.bench.joints:
            if joint.twin:
                save_twin(with_sensor_twins(self.bench, joint), self._folder.path / f"servo-{joint.id}.twin.json")

    def how_to_fit(self) -> str:
        """For a run that ends early."""
        folder = self._folder.path
        return f"To fit a twin to its recordings: {fit_command(self.bench, folder, folder / 'fitted.twin.json')}"

    def _are_stale(self) -> bool:
        """The load may have been changed since they were fitted."""
        stale = stale_twins(self.bench, self._servo, self._event_bus, emulated=self._emulated, keep_log=self._keep_log)
        for name, error in list(stale.items())[:MOST_NAMED]:
            text = f"The twin of {name!r} is {error} off: its servo or load has changed. Fitting a new one."
            self._event_bus.emit(Notice(text, "warning"))
        if stale:
            self.bench = self.bench.without_twins()
        return bool(stale)

    def _identify(self) -> None:
        found = identify(
            self.bench,
            self._servo,
            self._event_bus,
            control=self._control,
            emulated=self._emulated,
            seed=self._seed,
            keep_log=self._keep_log,
        )
        if self._improves(found.bench, found.held_out_logs):
            self._take(found.bench, found.logs, found.held_out_logs)
            fits: dict[str, Any] = {
                name: {"held_out_mae_deg": each.mae_deg, **each.curves()} for name, each in found.held_out.items()
            }
            for name, each in found.sensors_held_out.items():
                fits[name] = each.figure("held_out_mae") | each.curves()
            self._folder.update(twin_fit=fits)
            self.held_out_mae_deg = found.held_out_mae_deg

    def _improves(self, fitted: Bench, logs: Sequence[Log]) -> bool:
        """Whether its twins should replace the present ones. If not, the user is told."""
        if not has_twins(self.bench):
            return True
        old_deg, new_deg = (fmean(each.mae_deg for each in replays(rig, logs).values()) for rig in (self.bench, fitted))
        if new_deg < REFIT_ERROR_SHARE * old_deg:
            return True
        self._event_bus.emit(
            Notice(f"Kept the old twin, which is {old_deg:.2f}° off. The refit is {new_deg:.2f}° off.")
        )
        return False

    def _take(self, bench: Bench, fitted: Sequence[Log], held_out: Sequence[Log]) -> None:
        self.bench = bench
        files = store_twins(bench, fitted, held_out, self._folder.path) if self._stores else {}
        for stored, name in {stored: name for name, stored in files.items()}.items():
            whose = "the rig" if moves_together(bench) else repr(name)
            if stored.earlier:
                text = f"The bench file now names {stored.twin} for {whose}. Its old twin is still {stored.earlier}."
                self._event_bus.emit(Notice(text))
            elif not stored.entered:
                text = f"The new twin of {whose} is {stored.twin}. The bench file was left as it is."
                self._event_bus.emit(Notice(text, "warning"))

    def _keep_log(self, log: Log, kind: LogKind = "fitted") -> None:
        if kind != "doubted":
            self.logs.append(log)
        self._folder.add_log(log, doubted=kind == "doubted")

"""A bench's sensors in the control loop: their newest readings, and the faults that stop a run."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from servo_rl.backend import Array, PassiveReading, Reading
from servo_rl.bench import Bench
from servo_rl.bench.sensor import CALIBRATE, Sensor, by_board
from servo_rl.driver.sensor_freeze import FreezeCheck
from servo_rl.driver.sensor_sources import Board, BoardPort, Source
from servo_rl.driver.sensor_track import COUNTING_S, Track
from servo_rl.driver.system import Clock
from servo_rl.errors import SafetyStop, SetupError
from servo_rl.events import SensorHealth

BOOT_S = 8.0  # many boards restart when their port opens, and a camera takes a while too
WATCH_S, LOOK_S, FIRST_READINGS = 0.3, 0.02, 3
SILENT_S, SILENT_READINGS = 0.4, 3  # it takes both
LONGEST_STEP_S = 0.1


class Sensors:
    """`read` never waits and never raises, so that a load can be lowered whatever a sensor does.

    Args:
        bench: It has at least one sensor that is needed.
        sources: By sensor, where its numbers come from.
        clock: The control loop's.
    """

    def __init__(self, bench: Bench, sources: Mapping[str, Source], clock: Clock) -> None:
        self._sources, self._clock = sources, clock
        self._tracks = [Track(sensor) for sensor in bench.sensors]
        self._read_s: float | None = None
        self._silent_s, self._checked_s = dict.fromkeys(self._tracks, 0.0), -math.inf
        self._counts, self._counted_s = Counter[str](), clock.now_s
        self._arrivals_hz: dict[str, float] = {}
        self.adopt(bench)

    def adopt(self, bench: Bench) -> None:
        """The same sensors, of which more may now be known."""
        for track, sensor in zip(self._tracks, bench.sensors, strict=True):
            track.sensor = sensor
        self._bench, self._needed = bench, [track for track in self._tracks if track.sensor.needed]
        self._freezes = {
            track: [FreezeCheck(bench, index, exact=exact) for exact in (False, True) if track.sensor.calibrated]
            for index, track in enumerate(self._tracks)
        }

    def wait_for_readings(self, obey_cancel: Callable[[], None]) -> None:
        """With torque off, until every sensor has given readings for a moment."""
        clock, until_s = self._clock, self._clock.now_s + BOOT_S
        self._first_seen: dict[Track, list[tuple[float, float]]] = {track: [] for track in self._needed}
        while waiting := [track for track, seen in self._first_seen.items() if _few(seen)]:
            if clock.now_s > until_s:
                raise SetupError(f"The sensor of {waiting[0].sensor.name!r} gives no readings. {self._why(waiting[0])}")
            obey_cancel()
            clock.advance(LOOK_S)
            self.read(now_s := clock.now_s)
            for track, seen in self._first_seen.items():
                if track.jump is not None or (seen and now_s - seen[-1][0] > _patience_s(track)):  # it was booting
                    seen.clear()
                    track.jump = None
                if track.seen_s == now_s:
                    seen.append((now_s, track.position))
        self.begin()
        self.reading = PassiveReading.still(self._positions)
        self._counts.clear()
        self._counted_s = clock.now_s

    def check_zeros(self, servos_rad: Sequence[float]) -> None:
        """A joint that was still while `wait_for_readings` watched it must be where it can rest."""
        pose = np.array([*servos_rad, *(track.position for track in self._tracks)])
        for track, seen in self._first_seen.items():
            spread = np.ptp([position for _, position in seen])
            if any(spread <= freeze.band and freeze.cannot_rest(pose) for freeze in self._freezes[track]):
                sensor, resting = track.sensor, self._resting[self._tracks.index(track)]
                reads = sensor.words(math.remainder(track.position, math.tau))
                raise SetupError(
                    f"The sensor of {sensor.name!r} reads a steady {reads}, but that joint hangs at "
                    f"{sensor.words(resting)}, so its zero is wrong. If it hangs freely, run {CALIBRATE}."
                )

    def begin(self) -> None:
        """An episode begins: count each hinge's turns afresh from where it rests."""
        for track, resting in zip(self._tracks, self._resting, strict=True):
            low, high = track.sensor.low_rad, track.sensor.high_rad
            track.turn_towards((low + high) / 2 if math.isfinite(high) else resting)
            self._restart_freezes(track)
            track.jump = None if track.sensor.slides else track.jump  # a ball may be picked up between episodes
        self.reading = self.reading._replace(position=self._positions)

    def place(self, positions: Sequence[float]) -> None:
        """An emulated rig has been put at rest there, and the sensors' next readings show that."""
        for track, position in zip(self._tracks, positions or self._resting, strict=True):
            track.expect(position)
            self._restart_freezes(track)
        self._read_s = None

    def _restart_freezes(self, track: Track) -> None:
        for freeze in self._freezes[track]:
            freeze.restart(math.nan, 0.0)

    def read(self, time_s: float) -> PassiveReading:
        """For the control step at `time_s`."""
        numbers = {name: each for source in set(self._sources.values()) for name, each in source.take().items()}
        self._counts.update({name: len(each) for name, each in numbers.items()})
        is_new = np.array([[track.take(numbers.get(track.sensor.name, []), time_s) for track in self._tracks]])
        if self._read_s is None:
            self.reading = PassiveReading.still(self._positions)
        else:
            self.reading = self.reading.followed_by(self._positions, is_new, max(round(time_s - self._read_s, 7), 1e-4))
        self._read_s = time_s
        return self.reading

    @property
    def rates_hz(self) -> tuple[float, ...]:
        return tuple(track.rate_hz for track in self._tracks)

    @property
    def _positions(self) -> Array:
        return np.array([[track.position for track in self._tracks]])

    @property
    def _resting(self) -> list[float]:
        return list(self._bench.resting_pose[len(self._bench.joints) :])

    @property
    def is_live(self) -> bool:
        """Whether each has just given a reading."""
        return all(self._clock.now_s - track.seen_s < _patience_s(track) / 2 for track in self._needed)

    def silence(self) -> SafetyStop:
        track = min(self._needed, key=lambda each: each.seen_s + _patience_s(each))
        return SafetyStop("silent sensor", f"The sensor of {track.sensor.name!r} went silent. {self._why(track)}")

    def fault(self, reading: Reading) -> SafetyStop | None:
        """After each step that a caller asked for. Only those count as silence: a busy caller starves functions."""
        time_s = reading.time_s
        step_s, self._checked_s = min(time_s - self._checked_s, LONGEST_STEP_S), time_s
        pose = np.append(reading.angle_rad, self._positions)
        for track in self._needed:
            sensor, freezes = track.sensor, self._freezes[track] * (track.seen_s == time_s)
            self._silent_s[track] = min(self._silent_s[track] + step_s, time_s - track.seen_s)
            if self._silent_s[track] > _patience_s(track):
                return self.silence()
            if track.jump is not None:
                advice = (
                    "that nothing else comes into its view" if sensor.slides else "its magnet or coupling, its scale"
                )
                return SafetyStop(
                    "sensor jump",
                    f"The sensor of {sensor.name!r} jumped by {sensor.words(abs(track.jump))} between two readings. "
                    f"Check {advice}, and that its board does not restart.",
                )
            if any(freeze.is_frozen(pose, reading.speed_rad_s[0], time_s) for freeze in freezes):
                return SafetyStop(
                    "frozen sensor",
                    f"The sensor of {sensor.name!r} is frozen at {sensor.words(track.position)}, though that joint "
                    "must have moved. Check its wires and its column, and that the joint moves freely. If they are "
                    f"fine, its zero or direction is wrong: run {CALIBRATE}.",
                )
        return None

    def health(self) -> list[SensorHealth]:
        if (elapsed_s := self._clock.now_s - self._counted_s) >= COUNTING_S:
            self._arrivals_hz = {name: count / elapsed_s for name, count in self._counts.items()}
            self._counts, self._counted_s = Counter(), self._clock.now_s
        return [
            SensorHealth(each.sensor.name, self._arrivals_hz.get(each.sensor.name, 0.0), each.strays)
            for each in self._needed
        ]

    def _why(self, track: Track) -> str:
        sensor = track.sensor
        if track.beyond is not None:
            return (
                f"It reads {sensor.words(track.beyond)}, far past the joint's ends. Check that it sees its target, and "
                f"its zero and scale; {CALIBRATE} finds those."
            )
        return self._sources[sensor.name].trouble(sensor)


def open_sensors(
    bench: Bench, open_port: Callable[[Sensor], BoardPort], returns: Source, clock: Clock
) -> Sensors | None:
    """`returns` has the numbers of those that have a function. The caller closes the ports."""
    needed = [sensor for sensor in bench.sensors if sensor.needed]
    sources: dict[str, Source] = {sensor.name: returns for sensor in needed if sensor.function}
    for group in by_board([sensor for sensor in needed if not sensor.function]):
        sources |= dict.fromkeys((sensor.name for sensor in group), Board(open_port(group[0]), group))
    return Sensors(bench, sources, clock) if sources else None


def _patience_s(track: Track) -> float:
    return max(SILENT_S, SILENT_READINGS / track.sensor.known.rate_hz)


def _few(seen: list[tuple[float, float]]) -> bool:
    return len(seen) < FIRST_READINGS or seen[-1][0] - seen[0][0] < WATCH_S

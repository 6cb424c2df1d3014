"""An emulated sensor board, which prints a line for each reading of the rig's passive joints."""

import math
import random
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar

from serial import SerialException

from servo_rl.backend import Array
from servo_rl.bench.sensor import Sensor
from servo_rl.emulator.imperfections import Imperfections
from servo_rl.errors import SetupError
from servo_rl.mechanism.passive import Passive

MOST_WAITING = 2000  # lines that nobody reads
GREETING = b"\xfe\x00\x8aets Jul 29 2019 12:21:46\r\nrst:0x1 (POWERON_RESET),boot:0x13\r\nAS5600 on I2C 54, 12 bits\r\n"

# While the mock calls a sensor's function: how to read that mock's sensors.
CALLING_MOCK: ContextVar[Callable[[str], float | None]] = ContextVar("calling_mock")


def emulated_reading(joint: str) -> float | None:
    """For a sensor's function on the `mock` backend: what the emulated sensor of that joint shows now."""
    if (read := CALLING_MOCK.get(None)) is None:
        raise SetupError("emulated_reading works only in a function that is given as `sensors` to the mock backend.")
    return read(joint)


class EmulatedBoard:
    """All its sensors have the rate and the delay of the first. A column that has none counts milliseconds.

    Args:
        sensors: Their columns, zeros and scales, by the place of each one's joint in a pose.
        truths: Likewise their delays, noises, steps and rates.
        imperfections: How the board and its adapter differ from ideal ones.
        seed: Fixes the noise.
    """

    def __init__(
        self, sensors: Mapping[int, Sensor], truths: Mapping[int, Passive], imperfections: Imperfections, seed: int
    ) -> None:
        self.sensors, self._truths, self._imperfections, self._seed = sensors, truths, imperfections, seed
        self.faults: dict[str, float] = {}
        self.shown: dict[str, float] = {}  # by joint, the numbers of the latest reading to have arrived
        self.arrivals = 0
        first = truths[min(sensors)]
        self._period_s, self._delay_s = 1 / first.rate_hz, first.delay_s
        self._sampled: dict[str, float] = {}
        self._on_the_way: deque[tuple[float, dict[str, float]]] = deque()
        self._lines: deque[bytes] = deque(maxlen=MOST_WAITING)
        self._awake_s = self._placed_s = 0.0

    def place(self, pose: Array, now_s: float) -> None:
        """The rig has long been at `pose`. What follows depends only on that, so that a seed repeats an episode."""
        self._rng = random.Random(f"{self._seed} {pose.round(9).tolist()}")
        self._placed_s, self._samples = now_s, 0
        self._on_the_way.clear()
        self._lines.clear()
        self._sample(pose.tolist(), now_s)
        self._arrive(now_s)

    def restart(self, now_s: float) -> None:
        """As many boards do when their port opens."""
        self._lines.clear()
        if boot_s := self._imperfections.board_boot_s:
            self._awake_s = now_s + boot_s
            self._lines.append(GREETING)

    def follow(self, path: Array, start_s: float, end_s: float) -> None:
        """`path` has the rig's poses, evenly spaced from one time to the other."""
        burst_s, steps = self._imperfections.board_burst_s, len(path) - 1
        since_start_s, since_end_s = round(start_s - self._placed_s, 7), round(end_s - self._placed_s, 7)
        while (at_s := (self._samples + 1) * self._period_s) <= since_end_s:
            self._samples += 1
            step, share = divmod(max(at_s - since_start_s, 0.0) / (since_end_s - since_start_s) * steps, 1.0)
            before, after = path[int(step)], path[min(int(step) + 1, steps)]
            late_s = at_s + self._delay_s
            late_s = math.ceil(late_s / burst_s) * burst_s if burst_s else late_s
            self._sample((before + share * (after - before)).tolist(), self._placed_s + late_s)
        self._arrive(end_s)

    def printed(self) -> bytes:
        """What has arrived since the last call."""
        if "sensor-unplug" in self.faults:
            raise SerialException("the emulated board was unplugged")
        return b"".join([self._lines.popleft() for _ in range(len(self._lines))])

    def _sample(self, pose: Sequence[float], arrives_s: float) -> None:
        if "sensor-freeze" not in self.faults or not self._sampled:
            self._sampled = {sensor.name: self._number(joint, pose[joint]) for joint, sensor in self.sensors.items()}
        self._on_the_way.append((arrives_s, self._sampled))

    def _number(self, joint: int, position: float) -> float:
        sensor, truth = self.sensors[joint], self._truths[joint]
        position += self.faults.get("sensor-jump", 0.0) * (0.001 if sensor.slides else math.radians(1))
        step = truth.step_rad / abs(sensor.scale * sensor.rad_per_unit)
        number = round(sensor.to_number(position + self._rng.gauss(0.0, truth.noise_rad)) / step) * step
        return round(number if sensor.slides else round(number, 6) % (360 / abs(sensor.scale)), 6)

    def _arrive(self, now_s: float) -> None:
        while self._on_the_way and self._on_the_way[0][0] <= now_s + 1e-8:
            at_s, numbers = self._on_the_way.popleft()
            if "sensor-silent" in self.faults:
                self.shown = {}
            elif at_s >= self._awake_s:
                self.shown, self.arrivals = numbers, self.arrivals + 1
                self._lines.append(self._line(numbers, at_s))

    def _line(self, numbers: dict[str, float], at_s: float) -> bytes:
        by_column = {sensor.column: numbers[sensor.name] for sensor in self.sensors.values()}
        words = (f"{by_column.get(column, round(1000 * at_s)):.12g}" for column in range(1, max(by_column) + 1))
        line = " ".join(words).encode() + b"\r\n"
        if "sensor-garble" in self.faults and self._rng.random() < self.faults["sensor-garble"]:
            cut = self._rng.randrange(len(line))
            return line[:cut] + self._rng.randbytes(self._rng.randrange(2)) + line[cut + self._rng.randint(1, 3) :]
        return line

"""The one control tick: read, check, limit, write. The mock calls it inline, and the worker for a real port."""

import math
import threading
from collections.abc import Sequence

import numpy as np

from servo_rl.backend import Array, Command, Reading
from servo_rl.bench import Bench
from servo_rl.driver.driver import Driver
from servo_rl.driver.sensors import Sensors
from servo_rl.errors import SafetyStop
from servo_rl.safety.health import HealthCheck, Sample, same_condition
from servo_rl.safety.shield import Shield
from servo_rl.safety.stall import StallCheck
from servo_rl.safety.wear import WearMeter
from servo_rl.servos.control import MODES
from servo_rl.stillness import NOISE_COUNTS

CLOCK_GAP_S = 1.0
SHORTEST_SHARE = 0.9  # of a period, between two ticks: the shield gives each a full period's stride
LATE_SHARE = 0.25
ANSWER_SHARE = 0.2  # the least time that a caller has to answer a reading
BLIND_S = 0.02  # how long a duty may outlast its tick while the servo's replies fail
READINGS_OF_A_SURPRISE = 3
BLINDING_CAUSES = ("jam", "frozen encoder", "encoder jump")


class Cancelled(SafetyStop):
    """Another thread has told the control loop to stop."""

    def __init__(self) -> None:
        super().__init__("cancelled", "Torque was turned off on request.")


class ControlLoop:
    """`limit`, `steer`, `land` and `release` answer the latest reading, wait out the period and take the next reading.

    Args:
        bench: The servos, their loads and their limits.
        driver: Reads and writes the servos.
        shield: Makes every command.
        cancelled: Any thread may set it, to stop the loop.
        sensors: Those of its passive joints, if it has any.
    """

    reading: Reading
    samples: list[Sample]

    def __init__(
        self, bench: Bench, driver: Driver, shield: Shield, cancelled: threading.Event, sensors: Sensors | None
    ) -> None:
        self._sensors = sensors
        self.meters = {joint.name: WearMeter(bench, index) for index, joint in enumerate(bench.joints)}
        self.blind = np.zeros(len(bench.joints), bool)  # the joints whose angles a fault has put in doubt
        self.ticks = self.late_ticks = self.interventions = 0
        self._bench, self._driver, self._shield, self._cancelled = bench, driver, shield, cancelled
        self._clock, self._period_s = driver.bus.clock, bench.period_s
        self._health = [HealthCheck(joint) for joint in bench.joints]

    def start(self, near_rad: Sequence[float], watch_s: float = 0.0) -> None:
        """Take the first reading of shafts that were just at rest at `near_rad`, and forget the past.

        A load that nothing holds any more shows its speed within `watch_s`, which is sooner than a period.
        """
        self._driver.sensing.restart()
        self._stalls = [StallCheck(self._bench, self._shield.control, index) for index in range(len(near_rad))]
        self._due_s = self._read_s = began_s = self._clock.now_s
        self.samples = [servo.sample(rad) for servo, rad in zip(self._driver.servos, near_rad, strict=True)]
        self._driver.sensing.read_others()
        self._clock.advance(max(began_s + watch_s - self._clock.now_s, 0.0))
        sent_s, self.samples = self._believable_samples(near_rad, self._period_s, checked=False)
        for meter, sample in zip(self.meters.values(), self.samples, strict=True):
            meter.restart(sample.angle_rad)
        fallen_rad = np.array([sample.angle_rad for sample in self.samples]) - near_rad
        falling = (np.abs(fallen_rad) > NOISE_COUNTS * self._bench.rad_per_count) & (watch_s > 0)
        self._scheduled_s = sent_s
        fall_s = sent_s - began_s + watch_s / 2  # torque went on a little before
        self._publish(sent_s, np.divide(2 * fallen_rad, fall_s, out=0 * fallen_rad, where=falling).tolist(), None)
        self._shield.reset(np.where(falling, near_rad, self.reading.angle_rad))
        self._driver.set_integral_gains(self._shield.integral_share)
        self.setpoint = self.reading.angle_rad

    def adopt(self, bench: Bench, shield: Shield) -> None:
        """Start again under another shield, with the shafts at rest."""
        self._bench, self._shield = bench, shield
        self.start(self.reading.angle_rad[0].tolist())

    @property
    def answer_within_s(self) -> float:
        """How long the latest reading can still wait for its command."""
        in_time_s = self._due_s - self._driver.sensing.write_s - (1 - SHORTEST_SHARE) * self._period_s
        return max(in_time_s, self._read_s + ANSWER_SHARE * self._period_s) - self._clock.now_s

    def limit(self, request: Array) -> None:
        self._refresh()
        command = self._shield.limit(request, self.reading)
        self.interventions += bool(command.limited.any())
        self._tick(command)

    def steer(self, target_rad: Array) -> None:
        self._refresh()
        self._tick(self._shield.steer(target_rad, self.reading))

    def land(self, pose_rad: Array) -> None:
        self._refresh()
        self._tick(self._shield.land(pose_rad, self.reading))

    def release(self) -> None:
        self._refresh()
        self._tick(self._shield.release(self.reading))

    def _refresh(self) -> None:
        """If this process was held up, the shield must not act on what it knew before."""
        if self._clock.now_s > self._read_s + (1 + LATE_SHARE) * self._period_s:
            self._sample(None)

    def _tick(self, command: Command) -> None:
        self.obey_cancel()
        self.setpoint = command.setpoint
        self._driver.write(command.setpoint[0].tolist(), command.effort_cap[0].tolist())
        self._driver.set_integral_gains(self._shield.integral_share)
        self._driver.sensing.poll(self._due_s - self._clock.now_s)
        self._clock.advance(max(self._due_s - self._clock.now_s, 0.0))
        self._sample(command)

    def _sample(self, command: Command | None) -> None:
        due_s, before = self._due_s, self.reading
        ahead_s = self._clock.now_s - before.time_s
        sent_s, samples = self._believable_samples(
            (before.angle_rad + before.speed_rad_s * ahead_s)[0].tolist(), ahead_s, checked=True
        )
        # Rounded, so that the mock repeats a rollout exactly whatever its clock read at the start.
        step_s, longest_s = round(sent_s - self.reading.time_s, 7), self._clock.now_s - self.reading.time_s
        speeds_rad_s, withholding = [], self._shield.withholding
        for index, (sample, meter) in enumerate(zip(samples, self.meters.values(), strict=True)):
            before_rad, health, stall = self.samples[index].angle_rad, self._health[index], self._stalls[index]
            speed_rad_s = (sample.angle_rad - before_rad) / step_s
            try:
                health.check_motion(sample.angle_rad, before_rad, longest_s)
                meter.add(sample, speed_rad_s, step_s, stall.stalled)
                health.check_condition(sample, step_s)
                stall.check(sample, speed_rad_s, step_s, withholding[index])
            except SafetyStop as stop:
                self.blind[index] = stop.cause in BLINDING_CAUSES
                self._driver.sensing.read_others()  # a servo that has dropped out looks jammed too
                self._heed_servos()
                raise
            speeds_rad_s.append(speed_rad_s)
        self.samples = samples
        self.ticks += 1
        self.late_ticks += sent_s > due_s + LATE_SHARE * self._period_s
        self._publish(sent_s, speeds_rad_s, command)

    def _believable_samples(
        self, expected_rad: Sequence[float], step_s: float, *, checked: bool
    ) -> tuple[float, list[Sample]]:
        """Read the servos, and again until two readings agree if the first is a surprise. Also returns when.

        Where the motion is then `checked`, a reading that would stop the run is a surprise too.
        """
        rivals = [(self.samples, expected_rad)]
        while True:
            sent_s = self._read()
            samples = [servo.sample(rad) for servo, rad in zip(self._driver.servos, expected_rad, strict=True)]
            agreed = any(self._agree(samples, *rival, step_s) for rival in rivals)
            if agreed and checked and len(rivals) == 1:
                agreed = self._possible(samples, step_s)
            if agreed or len(rivals) == READINGS_OF_A_SURPRISE:
                return sent_s, samples
            if not all(map(same_condition, samples, self.samples)):
                self._driver.sensing.read_others()
            rivals.append((samples, [sample.angle_rad for sample in samples]))

    def _possible(self, samples: list[Sample], longest_s: float) -> bool:
        return all(
            health.possible(sample.angle_rad, before.angle_rad, longest_s)
            for health, sample, before in zip(self._health, samples, self.samples, strict=True)
        )

    def _agree(self, samples: list[Sample], others: list[Sample], expected_rad: Sequence[float], step_s: float) -> bool:
        return all(
            health.near(sample.angle_rad, angle_rad, step_s) and same_condition(sample, other)
            for health, sample, other, angle_rad in zip(self._health, samples, others, expected_rad, strict=True)
        )

    def _read(self) -> float:
        """Read the servos and heed what they say of themselves. Returns when they were asked."""
        self.obey_cancel()
        sensing = self._driver.sensing
        self._check_clock()
        sent_s = sensing.read_motion(self._while_blind)
        self._check_clock()
        if self._clock.now_s - self._read_s > MODES[self._shield.control].watchdog_s:
            sensing.read_others()
        else:
            sensing.read_others_if_wary()
        self._heed_servos()
        return sent_s

    def _heed_servos(self) -> None:
        for servo in self._driver.servos:
            if servo.troubled:
                if self._bench.table_m is None:  # an arm is let down first
                    self._driver.turn_off()  # naming the cause takes more reads
                raise servo.trouble()

    def _publish(self, sent_s: float, speeds_rad_s: list[float], command: Command | None) -> None:
        self._read_s = self._clock.now_s
        measured = np.array(
            [[(each.angle_rad, each.supply_v, each.current_a, each.reported_effort) for each in self.samples]], float
        )
        angle_rad, supply_v, current_a, effort = measured.transpose(2, 0, 1)
        speed_rad_s, delay_s = np.array([speeds_rad_s]), self._driver.sensing.delay_s
        sensed = (self._sensors.read(sent_s), self._sensors.rates_hz) if self._sensors else ()
        self.reading = Reading(
            sent_s, angle_rad, speed_rad_s, command, supply_v, current_a, effort, None, delay_s, *sensed
        )
        # A late tick is made up for a little at a time, and a lost one not at all.
        self._scheduled_s = max(self._scheduled_s, sent_s - self._period_s / 2) + self._period_s
        self._due_s = max(self._scheduled_s, sent_s + SHORTEST_SHARE * self._period_s)

    def _while_blind(self) -> None:
        self.obey_cancel()
        self._check_clock()
        if self._clock.now_s > self._due_s + BLIND_S:  # our retries keep the watchdog fed
            self._driver.cut_drive()

    def _check_clock(self) -> None:
        if (gap_s := self._clock.now_s - self._read_s) > CLOCK_GAP_S:
            raise SafetyStop(
                "clock gap",
                f"The control loop stood still for {math.ceil(gap_s)} s: a gap in the clock. Keep the computer from "
                "sleeping while it drives a servo.",
            )

    def obey_cancel(self) -> None:
        if self._cancelled.is_set():
            raise Cancelled

"""One connection to a bench's servos, from arming to torque off: what `mock` and `servo` have in common."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NoReturn

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench, Joint, Limits
from servo_rl.driver.arming import present_angle
from servo_rl.driver.bus import Bus, BusError
from servo_rl.driver.control_loop import ControlLoop
from servo_rl.driver.driver import Driver
from servo_rl.driver.sensors import Sensors
from servo_rl.driver.sinking import SINKING, Sinking, is_left_holding, take_over
from servo_rl.errors import SafetyStop, ServoRLError, SetupError, TorqueNotConfirmed
from servo_rl.events import Event, LoopHealth, Notice, ServoHealth, State
from servo_rl.safety.descent import Descent
from servo_rl.safety.health import cooling_band_c
from servo_rl.safety.parking import parking_path
from servo_rl.safety.response import response_of
from servo_rl.safety.resting import falls, hanging_rad, lowered_rad
from servo_rl.safety.shield import Shield
from servo_rl.safety.wear import Wear
from servo_rl.servos.control import MODES, Control
from servo_rl.stillness import NOISE_COUNTS, Stillness

REPORT_EVERY_S = 0.25
FORECAST_AFTER_S = 10.0
IDLE_S = 0.5  # without a request, before the servo is said to rest
STILL_S = 0.08
FIRST_LOOK_S = 0.012
SETTLE_S = 1.0
LOWERED_S = 0.25  # standing still for this long near its target, a load has arrived
NEAR_RAD, INSIDE_RAD = math.radians(5), math.radians(1.5)
HELD_UP_S = 2.0  # and for this long further off, it has met a support: friction holds a slow start for less
LOWERING_S, LOWERING_SLOWNESS = 4.0, 3.0  # the most time allowed: this, plus so many times the quickest trip
COOLING_PATIENCE_S = 300.0  # for the temperature to fall by one degree
LOADED_FRICTIONS = 2.5  # more holding effort than friction explains
FOLLOWING_RAD = math.radians(5)  # an arm that stays further from its parking path for HELD_UP_S has met something
FRESH_PERIODS = 3  # after which a reading's speeds are past
SENSOR_PATIENCE_S = 2.0  # before an episode, as for a ball to be put back
HOLDABLE_SHARE = 0.7  # of the effort cap


class ControlSession:
    """Any exception from it means that the caller must call `turn_off`."""

    def __init__(
        self,
        bench: Bench,
        control: Control,
        bus: Bus,
        emit: Callable[[Event], None],
        cancelled: threading.Event,
        sensors: Sensors | None = None,
    ) -> None:
        """Any thread may set `cancelled`, and the tick then raises Cancelled."""
        self.firmware: dict[str, int] = {}  # filled once the models are known to be the bench's
        self.misdescribed: set[str] = set()  # the joints whose motion has contradicted the bench
        self._bench, self._control, self._emit, self._clock = bench, control, emit, bus.clock
        self._shield = Shield(bench, control)
        self._driver = Driver(bench, control, bus)
        self._sensors = sensors
        self.loop = ControlLoop(bench, self._driver, self._shield, cancelled, sensors)
        self._response = response_of(bench)
        self._anchor_rad: Array | None = None
        self._activity = "resting"
        self._idle_s = 0.0
        self._reported_s = -math.inf
        self._rate_from: tuple[int, float] | None = None  # ticks and time at the last report
        self._forecast_made = self._stepping = self._parked = False
        self._sinking: Sinking | None = None
        self._missed_steps = 0  # requests that came too late for their tick

    @property
    def wear(self) -> dict[str, Wear]:
        return {name: replace(meter.wear) for name, meter in self.loop.meters.items()}

    def check_models(self) -> None:
        try:
            self.firmware = self._driver.check_models()
        except BusError as error:
            raise SetupError(f"{error} Check the USB adapter and the cable.") from None

    def arm(self, hurried: Callable[[], bool]) -> None:
        for meter in self.loop.meters.values():
            meter.check_budget()
        as_found = Driver(self._bench, self._control, self._driver.bus)
        try:
            if self._bench.table_m is not None and is_left_holding(as_found):  # arming begins with torque off
                take_over(self._bench, as_found, self._emit, hurried)
            if self._sensors:
                self._sensors.wait_for_readings(self.loop.obey_cancel)
            tested_s = self._driver.prepare(self._shield, self._emit)
            if self._sensors:
                self._sensors.check_zeros([present_angle(servo) for servo in self._driver.servos])
        except BusError as error:
            raise SetupError(f"{error} Check its cable and its power supply.") from None
        for meter, seconds in zip(self.loop.meters.values(), tested_s, strict=True):
            meter.wear.torque_s += seconds
        self.loop.obey_cancel()
        for warning in self._shield.warnings:
            self._emit(Notice(warning, "warning"))
        self._emit(State("resting", "on"))
        self.loop.start(self._driver.enable(), FIRST_LOOK_S)
        self._rate_from = 0, self.loop.reading.time_s
        self._armed_at_rad = self.loop.reading.angle_rad

    def begin_at(self, pose_rad: Sequence[float], place: Callable[[Sequence[float]], None]) -> Reading:
        """Start afresh, with an emulated rig that `place` puts at `pose_rad`, which may have the passive joints too."""
        servos_rad = pose_rad[: len(self._bench.joints)]
        self._driver.hold_at(servos_rad)  # first, so that no old command acts on the new pose
        place(pose_rad)
        if self._sensors:
            self._sensors.place(pose_rad[len(servos_rad) :])
        self.loop.start(servos_rad)
        self._anchor_rad = None
        return self.loop.reading

    def adopt(self, bench: Bench) -> None:
        """Go on under torque with another bench for the same servos, as with a twin or other gains or limits."""
        shield = Shield(bench, self._control)
        self.settle()
        self._driver.adopt(shield, self._hold)
        self._driver.change_gains(bench, self.loop.reading.angle_rad[0].tolist())
        self._bench, self._shield, self._response = bench, shield, response_of(bench)
        self.misdescribed.clear()
        if self._sensors:
            self._sensors.adopt(bench)
        self.loop.adopt(bench, shield)
        self._anchor_rad = None

    def reset(self) -> Reading:
        self.settle()
        self.cool()
        if not self._sensors:
            return replace(self.loop.reading, command=None)
        until_s = self._clock.now_s + SENSOR_PATIENCE_S
        while not self._sensors.is_live:
            if self._clock.now_s > until_s:
                self._stop_gently(self._sensors.silence())
            self.hold()
        self._sensors.begin()
        return replace(self.loop.reading, command=None, passive=self._sensors.reading)

    def step(self, request: Array) -> Reading:
        self._missed_steps += self._stepping and self._anchor_rad is not None
        self._anchor_rad, self._idle_s, self._stepping, self._parked = None, 0.0, True, False
        self._announce("moving")
        self.loop.limit(request)
        if self._sensors and (fault := self._sensors.fault(self.loop.reading)):
            self._stop_gently(fault)
        self._attend()
        return self.loop.reading

    def hold(self) -> None:
        """One tick without a request."""
        self._hold()
        self._idle_s += self._bench.period_s
        if self._idle_s > IDLE_S and self._activity == "moving":
            self._announce("resting")
        self._attend()

    def settle(self) -> None:
        self._stepping = False
        self._until_still(self.hold, lambda: STILL_S, SETTLE_S)

    def rest(self) -> None:
        self._announce("resting")
        self.settle()

    def lower(self) -> None:
        """Bring each load to where it will stay with torque off."""
        bench = self._bench
        if any(joint.folds for joint in bench.joints):
            self._park()
            return
        target_rad = lowered_rad(bench, self.loop.reading.angle_rad)
        must_move = falls(bench) | (np.abs(target_rad - self.loop.reading.angle_rad)[0] > bench.rad_per_count)
        known = must_move & [joint.name not in self.misdescribed for joint in bench.joints]
        if not all(known):
            target_rad = np.where(known, target_rad, self._place_to_let_go())
        self._go_to(target_rad)
        # Whatever the bench says, a load is down only if it stays where it is without effort.
        low_rad, high_rad = bench.ranges_rad
        span_rad = np.minimum(high_rad - low_rad, math.tau)
        self._until_still(
            self.loop.release, lambda: HELD_UP_S if self._loaded().any() else LOWERED_S, self._trip_s(span_rad)
        )
        if self._loaded().any():  # it leans on an end of its range, and must be left where it can be armed again
            let_go_rad = self._place_to_let_go()
            inside_rad = self.loop.reading.angle_rad.clip(low_rad + INSIDE_RAD, high_rad - INSIDE_RAD)
            inside_rad += self._place_to_hold() - self.loop.reading.angle_rad  # less what the load sags
            self._go_to(np.where([joint.supported for joint in bench.joints], inside_rad, let_go_rad))
        self._anchor_rad = None

    def cool(self) -> None:
        """Near the temperature limit, wait with the load lowered."""
        for index, joint in enumerate(self._bench.joints):
            self._cool_joint(index, joint.limits)

    def _cool_joint(self, index: int, limits: Limits) -> None:
        def temp_c() -> float:
            return self.loop.samples[index].temp_c

        hot_c, cool_c = cooling_band_c(limits)
        if temp_c() < hot_c:
            return
        self._announce("cooling", f"Waiting for {temp_c():.0f} °C to fall to {cool_c:.0f} °C.")
        self.lower()
        lowest_c, since_s = math.inf, self._clock.now_s
        while temp_c() > cool_c and self._clock.now_s < since_s + COOLING_PATIENCE_S:
            if temp_c() < lowest_c:
                lowest_c, since_s = temp_c(), self._clock.now_s
            self.hold()
        if temp_c() >= hot_c:
            raise SafetyStop(
                "overheating",
                f"The temperature stays at {temp_c():.0f} °C with the servo at rest, too near max_temp_c = "
                f"{limits.max_temp_c:g} to go on. Give it cooler air, or support its load.",
            )
        self._announce("resting")

    def turn_off(self, reason: BaseException | None, hurried: Callable[[], bool]) -> BaseException | None:
        """An arm on a table is first let down, unless or until it is `hurried`. If interrupted, call it again.

        Returns what the caller should raise: `reason` in the user's terms, or that torque may still be on.
        """
        if isinstance(reason, BusError):
            reason = SafetyStop("no reply", f"{reason} Check the USB adapter and the cable.")
        if not self.firmware:
            return reason
        if self._bench.table_m is not None and self._rate_from:
            try:
                self._sink(hurried)
            except Exception as error:  # nothing may keep torque on
                reason = reason or error
        elif isinstance(reason, SafetyStop) and reason.cause == "frozen encoder":
            self._driver.brake()
        unconfirmed = self._driver.turn_off()
        self._driver.put_back_gains(self._emit)
        if self._sinking:
            self._sinking.restore_caps()
        self._driver.put_back_calibrations(unconfirmed, self._emit)
        if self._rate_from:
            self._report()
        return announce_end(self._emit, reason, unconfirmed)

    def _park(self) -> None:
        """A joint with no rest angle goes back to where it was armed, for there it lay with torque off."""
        bench, loop = self._bench, self.loop
        self._until_still(self._hold, lambda: STILL_S, SETTLE_S)
        start_rad, has_rest = loop.reading.angle_rad[0], [joint.rest_rad is not None for joint in bench.joints]
        rest_rad = np.where(bench.held, start_rad, np.where(has_rest, bench.resting_rad, self._armed_at_rad[0]))
        path = parking_path(bench, start_rad, rest_rad, self._hold_and_report)
        self._parked = all(self._follow(pose_rad[None]) for pose_rad in path.clear_rad)
        self._anchor_rad = None
        if self._parked:
            for pose_rad in path.landing_rad:
                loop.land(pose_rad[None])
                self._report_if_due()
            self._until_still(lambda: loop.land(rest_rad[None]), lambda: LOWERED_S, HELD_UP_S)

    def _follow(self, pose_rad: Array) -> bool:
        """One step along a path, or more until the arm has caught up. Returns whether it did."""
        loop, self._anchor_rad, until_s = self.loop, pose_rad, self._clock.now_s + HELD_UP_S
        while self._clock.now_s < until_s:
            self._hold_and_report()
            # A loaded joint sags from its goal, and near a boundary the shield raises the goal by as much.
            if np.minimum(abs(loop.setpoint - pose_rad), abs(loop.reading.angle_rad - pose_rad)).max() < FOLLOWING_RAD:
                return True
        return False

    def _hold_and_report(self) -> None:
        self._hold()
        self._report_if_due()

    def _sink(self, hurried: Callable[[], bool]) -> None:
        loop, reading = self.loop, self.loop.reading
        if not self._sinking:
            fresh = self._clock.now_s < reading.time_s + FRESH_PERIODS * self._bench.period_s
            descent = Descent(self._bench, loop.setpoint[0], reading.speed_rad_s[0] * fresh, loop.blind, self._parked)
            self._sinking = Sinking(self._driver, descent, reading.angle_rad[0])
            self._announce("resting")
            if not self._parked:
                self._emit(SINKING)
        self._sinking.run(hurried, self._count_sinking)

    def _count_sinking(self, angle_rad: Array, step_s: float) -> None:
        for meter, servo, joint_rad in zip(self.loop.meters.values(), self._driver.servos, angle_rad, strict=True):
            sample = servo.sample(float(joint_rad))
            meter.add(sample, sample.reported_speed_rad_s, step_s, stalled=False)
        self._report_if_due()

    def _go_to(self, target_rad: Array) -> None:
        self._anchor_rad = target_rad = target_rad.clip(self._response.low_rad, self._response.high_rad)

        def still_s() -> float:
            return STILL_S if np.abs(target_rad - self.loop.reading.angle_rad).max() < NEAR_RAD else HELD_UP_S

        self._until_still(self._hold, still_s, self._trip_s(np.abs(target_rad - self.loop.reading.angle_rad)))

    def _trip_s(self, way_rad: Array) -> float:
        """The most time that lowering may take over that way."""
        speed_rad_s = np.minimum(self._response.max_speed_rad_s, self._response.top_speed_rad_s)
        return LOWERING_S + LOWERING_SLOWNESS * float((way_rad / speed_rad_s).max())

    def _place_to_let_go(self) -> Array:
        """A load that the bench leaves out shows in the effort of holding it. It lay at rest where it was armed."""
        self._until_still(self._hold, lambda: STILL_S, SETTLE_S)
        bounded = [not joint.continuous for joint in self._bench.joints]
        return np.where(self._loaded() & bounded, self._armed_at_rad, self._place_to_hold())

    def _loaded(self) -> Mask:
        efforts = np.abs([sample.effort for sample in self.loop.samples])
        return np.asarray(efforts > LOADED_FRICTIONS * self._response.dry_duty + self._response.count_duty)

    def _hold(self) -> None:
        if self._anchor_rad is None:
            self._anchor_rad = self._place_to_hold()
        self.loop.steer(self._anchor_rad)

    def _place_to_hold(self) -> Array:
        if MODES[self._control].sets_angle:  # a loaded shaft hangs below its goal, so holding its angle would sag it
            return self.loop.setpoint
        angle_rad = self.loop.reading.angle_rad
        too_heavy = np.abs(self._response.holding_duty(angle_rad)) > HOLDABLE_SHARE * self._bench.max_effort
        too_heavy &= falls(self._bench) & [joint.continuous for joint in self._bench.joints]
        return np.where(too_heavy, hanging_rad(self._bench, angle_rad), angle_rad) if too_heavy.any() else angle_rad

    def _until_still(self, tick: Callable[[], None], still_s: Callable[[], float], longest_s: float) -> None:
        start = self.loop.reading
        shafts = Stillness(start.angle_rad[0], NOISE_COUNTS * self._bench.rad_per_count, start.time_s)
        while True:
            tick()
            self._report_if_due()
            reading = self.loop.reading
            still = shafts.has_lasted(still_s(), reading.angle_rad[0], reading.time_s)
            if still or reading.time_s - start.time_s > longest_s:
                return

    def _attend(self) -> None:
        """The chores of a tick that are not urgent."""
        meters = self.loop.meters.values()
        try:
            for meter in meters:
                meter.check_budget()
        except SafetyStop as stop:
            self._stop_gently(stop)
        for joint, finding in zip(self._bench.joints, self._shield.contradictions, strict=True):
            if finding and joint.name not in self.misdescribed:
                self.misdescribed.add(joint.name)
                if not joint.usual_gains:  # gains on trial are so stiff that the duty is known too poorly to say
                    self._emit(Notice(_misdescribed_text(joint, finding), "warning"))
        if not self._forecast_made and all(meter.wear.torque_s > FORECAST_AFTER_S for meter in meters):
            self._forecast_made = True
            _, soonest = min(meter.forecast() for meter in meters)
            self._emit(Notice(soonest))
        self._report_if_due()

    def _stop_gently(self, stop: SafetyStop) -> NoReturn:
        """For a cause that leaves the servos sound."""
        if self._bench.table_m is None:  # an arm sinks where it is
            self.lower()
        raise stop

    def _report_if_due(self) -> None:
        if time.monotonic() > self._reported_s + REPORT_EVERY_S:  # by the watcher's clock, also on the mock
            self._report()

    def _report(self) -> None:
        loop, bench = self.loop, self._bench
        self._reported_s = time.monotonic()
        for (name, meter), sample, joint in zip(loop.meters.items(), loop.samples, bench.joints, strict=True):
            condition = sample.temp_c, joint.limits.max_temp_c, sample.supply_v, abs(sample.effort)
            self._emit(ServoHealth(name, *condition, meter.today.travel_deg, bench.budget.travel_deg))
        for health in self._sensors.health() if self._sensors else ():
            self._emit(health)
        ticks, time_s = self._rate_from or (0, 0.0)
        rate_hz = (loop.ticks - ticks) / (loop.reading.time_s - time_s) if loop.ticks > ticks else bench.rate_hz
        self._rate_from = loop.ticks, loop.reading.time_s
        late_steps = loop.late_ticks + self._missed_steps
        self._emit(LoopHealth(rate_hz, late_steps, self._driver.bus.retries, loop.interventions))

    def _announce(self, activity: Literal["moving", "resting", "cooling"], reason: str = "") -> None:
        if activity != self._activity:
            self._activity = activity
            self._emit(State(activity, "on", reason))


def _misdescribed_text(joint: Joint, finding: str) -> str:
    return (
        f"The load of {joint.name!r} is not as its {'twin' if joint.twin else 'bench file'} says: {finding}. "
        "The limits hold all the same, and `servo-rl identify` fits the simulator to the true load."
    )


def announce_end(
    emit: Callable[[Event], None], reason: BaseException | None, unconfirmed: Sequence[str]
) -> BaseException | None:
    """Tell watchers how a connection ended, and return what to raise."""
    if unconfirmed:
        before = f"{reason} " if isinstance(reason, ServoRLError) else ""
        reason = TorqueNotConfirmed(
            reason.cause if isinstance(reason, SafetyStop) else "torque not confirmed",
            f"{before}The torque of {' and '.join(map(repr, unconfirmed))} could not be confirmed off. "
            "Cut the power to the servo now.",
        )
    emit(State("stopped", "unknown" if unconfirmed else "off", str(reason) if isinstance(reason, ServoRLError) else ""))
    return reason

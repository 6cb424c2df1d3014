"""The emulated servos' shafts: the simulator's physics, and a true record of what they went through."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from servo_rl.backend import Array
from servo_rl.emulator.imperfections import Imperfections
from servo_rl.emulator.table import FINER_STEPS, make_table, no_contact, push_back
from servo_rl.kernels.jit import inline, kernel
from servo_rl.kernels.smooth import clip, fade
from servo_rl.mechanism import Mechanism
from servo_rl.mechanism.clearance import lowest_m
from servo_rl.mechanism.locking import servos_only
from servo_rl.mechanism.passive import Passive, as_passive_records
from servo_rl.servos.models import ServoModel
from servo_rl.servos.parameters import ROOM_C, Actuator, Load, as_records
from servo_rl.sim.actuator import LOOP_SETTINGS, OFF, steps_in
from servo_rl.sim.fast import FastRigs, advance
from servo_rl.sim.rigs import NO_STOP
from servo_rl.sim.servos import make_servos, send

COMMANDS_PER_S = 500
JAM_NM = 1000.0
SETTLING_S, LIFT_S, MOST_LIFTS, SUNK_M = 2.0, 0.001, 200, 0.0002
# An actuator's delay includes the link's, and here the link is emulated: this is a quick link's share.
LINK_DELAY_S = 0.0015
STICKING_RAD_S = 0.05  # static friction fades above this speed
MEAN_SPEED_S, MEAN_SPEED_MARKS = 0.1, 20  # the window of the mean speed, and how many angles are kept across it


class Stats(NamedTuple):
    """Per joint, in the bench's frame, over every physics step with torque on."""

    lowest_rad: Array
    highest_rad: Array
    peak_speed_rad_s: Array
    peak_duty: Array
    travel_rad: Array
    torque_s: Array
    peak_mean_speed_rad_s: Array  # averaged over 0.1 s

    @property
    def peak_angle_rad(self) -> Array:
        return np.maximum(np.maximum(self.highest_rad, -self.lowest_rad), 0.0)


_STATS = np.dtype([(name, np.float64) for name in Stats._fields])
# What the simulator's own records leave out, for each shaft.
_EXTRAS = np.dtype(
    [
        *((name, np.float64) for name in ("spring_nm_rad", "relaxed_rad", "low_rest_rad", "high_rest_rad")),
        *((name, np.float64) for name in ("coulomb_nm", "sticking_nm", "rad_per_count", "flicker_counts")),
        *(
            (name, np.float64)
            for name in ("speed_lag_s", "sensed_rad_s", "flicker_rad", "dead_zone_rad", "since_mark_s")
        ),
        ("marks_rad", np.float64, MEAN_SPEED_MARKS),  # a ring of past angles, evenly spaced in time
        ("oldest_mark", np.int64),
        ("noise_state", np.uint64),
    ]
)


class Spring(NamedTuple):
    """A torsion spring between the load and the bench."""

    stiffness_nm_rad: float = 0.0
    relaxed_rad: float = 0.0


NO_SPRING = Spring()


class Mount(NamedTuple):
    """How one servo is built into the rig."""

    model: ServoModel
    actuator: Actuator
    load: Load
    supply_v: float
    start_rad: float = 0.0
    rests_rad: tuple[float, float] = (-math.inf, math.inf)  # where a support catches the load with torque off
    spring: Spring = NO_SPRING


class Shafts:
    """Every shaft of one bus, simulated together.

    Args:
        mounts: Each servo's true motor and load.
        mechanism: The links that the servos move.
        imperfections: How the servos and their adapter differ from ideal ones.
        seed: Fixes everything that it draws at random.
        table_m: The height of the table, if there is one.
        passives: The truth about the mechanism's passive joints.
        stops: [(low, high), passive joints]

    Attributes:
        path: [steps + 1, joints], the poses that the latest `advance` went through, if there are passive joints.
    """

    def __init__(
        self,
        mounts: Sequence[Mount],
        mechanism: Mechanism,
        imperfections: Imperfections,
        seed: int,
        table_m: float | None = None,
        passives: Sequence[Passive] = (),
        stops: Array | None = None,
    ) -> None:
        firmware = np.zeros(len(mounts), LOOP_SETTINGS)
        self.rigs = FastRigs(make_servos(firmware, 1, COMMANDS_PER_S), mechanism, stops)
        self._passives, self.path = as_passive_records(passives), np.zeros((0, mechanism.joints))
        self._actuators, self._loads = as_records([each.actuator for each in mounts], [each.load for each in mounts])
        self._actuators["delay_s"] = np.maximum(self._actuators["delay_s"] - LINK_DELAY_S, 0.0)
        self._actuators["backlash_rad"] = np.maximum(self._actuators["backlash_rad"], imperfections.backlash_rad)
        self.extras, self._mechanism = _extras(mounts, imperfections, seed), servos_only(mechanism)
        self.table = make_table(self._mechanism, self._actuators["armature_kg_m2"][0], table_m)
        self._push_nm = np.zeros_like(self.rigs.push_nm)
        self._stats = np.zeros(len(mounts), _STATS)
        self.setpoint, self.effort_cap = np.zeros((2, 1, len(mounts)))
        self.unsent = False
        self.each = [Shaft(self, index, mount) for index, mount in enumerate(mounts)]
        self.reset_stats()
        self.place(np.array([each.start_rad for each in mounts]))

    @property
    def stats(self) -> Stats:
        return Stats(*(self._stats[name].copy() for name in Stats._fields))

    def reset_stats(self) -> None:
        self._stats[:], self.table.record[:] = 0, no_contact()
        self._stats["lowest_rad"], self._stats["highest_rad"] = math.inf, -math.inf

    def place(self, pose_rad: Array) -> None:
        """Restart the physics at rest. The firmware's goals stay in force, and so do a jam and the temperature.

        Passive joints that the pose leaves out are put where they rest.
        """
        servos_rad = pose_rad[: len(self.each)]
        if len(pose_rad) < self.rigs.mechanism.joints:
            low, high = (np.append(servos_rad, self.rigs.bearings[end]) for end in ("low_rad", "high_rad"))
            friction_nm = np.append(0 * servos_rad, self.rigs.bearings["coulomb_nm"])
            pose_rad = self.rigs.mechanism.rest_pose(np.clip(0.0, low, high), friction_nm, low, high)
            pose_rad[np.abs(pose_rad) >= NO_STOP] = 0.0  # an endless slide
        temperatures_c = [shaft.temperature_c for shaft in self.each]
        self.rigs.place(pose_rad.reshape(1, -1), np.ones(1, bool), self._actuators, self._loads, self._passives)
        self.extras["marks_rad"], self.extras["sensed_rad_s"] = servos_rad[:, None], 0.0
        for shaft, temperature_c in zip(self.each, temperatures_c, strict=True):
            shaft.temperature_c = temperature_c

    def come_to_rest(self) -> None:
        """Let a limp arm find its place on the table before anything is recorded."""
        for _ in range(MOST_LIFTS):  # one that starts inside it is lifted out bit by bit, or it would be thrown
            self._advance_and_stop(LIFT_S)
            if lowest_m(self._mechanism, self.rigs.angle_rad[0, : len(self.each)]) > self.table.height_m - SUNK_M:
                break
        self._advance_and_stop(SETTLING_S)

    def _advance_and_stop(self, seconds: float) -> None:
        self.advance(seconds)
        self.place(self.rigs.angle_rad[0].copy())
        self.reset_stats()

    def advance(self, seconds: float) -> None:
        rigs = self.rigs
        if self.unsent:
            send(rigs.servos, self.setpoint, self.effort_cap)
            self.unsent = False
        steps = steps_in(seconds * (FINER_STEPS if len(self.table.links) else 1))
        state = (rigs.servos, rigs.loads, rigs.bearings, rigs.angle_rad, rigs.speed_rad_s, rigs.push_nm, self._push_nm)
        if self._passives.size:
            self.path = rigs.angle_rad.repeat(steps + 1, axis=0)
        records = self.extras, self._stats, self.path
        _advance(*state, rigs.tree, rigs.friction_nm, self.table, *records, seconds / steps, steps)
        rigs.check_speeds()
        for shaft in self.each:
            shaft.cool(seconds)


def _extras(mounts: Sequence[Mount], imperfections: Imperfections, seed: int) -> NDArray[np.void]:
    extras = np.zeros(len(mounts), _EXTRAS)
    for extra, mount in zip(extras, mounts, strict=True):
        model, actuator = mount.model, mount.actuator
        stiffness_nm_rad = model.gains.p * model.duty_per_gain[0] * actuator.stall_nm(model.nominal_v)
        extra["spring_nm_rad"], extra["relaxed_rad"] = mount.spring
        extra["low_rest_rad"], extra["high_rest_rad"] = mount.rests_rad
        extra["coulomb_nm"], extra["sticking_nm"] = actuator.coulomb_nm, stiffness_nm_rad * imperfections.slip_rad
        extra["rad_per_count"] = model.rad_per_count
    extras["flicker_counts"], extras["speed_lag_s"] = imperfections.flicker_counts, imperfections.speed_lag_s
    extras["noise_state"] = np.random.SeedSequence(abs(seed)).generate_state(len(mounts), np.uint64)
    return extras


class Shaft:
    """One servo's view of the physics. Angles and signs are the bench's.

    Args:
        shafts: The physics of the whole bus.
        index: Which of them it is.
        mount: Its true motor and load.
    """

    def __init__(self, shafts: Shafts, index: int, mount: Mount) -> None:
        self._shafts, self._index, self._actuator = shafts, index, mount.actuator
        self._rigs, self._servos = shafts.rigs, shafts.rigs.servos
        self._state, self._firmware = self._servos.states[0, index], self._servos.firmware[index]
        self._firmware["senses_supply_current"] = mount.model.senses_supply_current
        self._extra = shafts.extras[index]
        self._carried_c = 0.0  # heat that the physics does not know of: from a fault, or from before a `place`
        self._mode = OFF
        self.rated_v = self.supply_v = mount.supply_v
        self.feed(mount.supply_v, 0.0)

    @property
    def angle_rad(self) -> float:
        return self._rigs.angle_rad.item(self._index)

    @property
    def speed_rad_s(self) -> float:
        return self._rigs.speed_rad_s.item(self._index)

    @property
    def sensed_rad(self) -> float:
        """The angle with the encoder's flicker."""
        return self.angle_rad + float(self._extra["flicker_rad"])

    @property
    def sensed_rad_s(self) -> float:
        """The speed with its register's lag."""
        return float(self._extra["sensed_rad_s"])

    @property
    def duty(self) -> float:
        return float(self._state["duty"])

    @property
    def current_a(self) -> float:
        return float(self._state["current_a"])

    @property
    def sensed_a(self) -> float:
        """The current at the servo's sensor, with the sign of the winding's."""
        return self.current_a * abs(self.duty) if self._firmware["senses_supply_current"] else self.current_a

    @property
    def trajectory(self) -> tuple[float, float]:
        """The angle and speed that the firmware's profile has reached."""
        return float(self._state["profile_rad"]), float(self._state["profile_speed_rad_s"])

    @property
    def temperature_c(self) -> float:
        return ROOM_C + self._carried_c + float(self._state["heat_c"])

    @temperature_c.setter
    def temperature_c(self, temperature_c: float) -> None:
        self._carried_c += temperature_c - self.temperature_c

    def cool(self, seconds: float) -> None:
        self._carried_c *= math.exp(-seconds / self._actuator.cooling_s)

    def feed(self, source_v: float, series_ohm: float) -> None:
        """Set the voltage at the servo, which a supply with resistance loses as the motor draws on it."""
        self.supply_v = source_v
        if series_ohm:
            share = series_ohm * self.duty / self._actuator.resistance_ohm
            back_emf_v = self._actuator.kt_nm_a * self.speed_rad_s
            self.supply_v = min(source_v, (source_v + share * back_emf_v) / (1 + share * self.duty))
        self._firmware["supply_v"] = max(self.supply_v, 0.1)

    def jam(self, jammed: bool) -> None:
        self._extra["coulomb_nm"] = JAM_NM if jammed else self._actuator.coulomb_nm

    def tune(self, gains: Sequence[float], profile_speed_rad_s: float, profile_acceleration_rad_s2: float) -> None:
        firmware = self._firmware
        firmware["p_gain"], firmware["i_gain"], firmware["d_gain"] = gains
        firmware["profile_speed_rad_s"] = profile_speed_rad_s
        firmware["profile_acceleration_rad_s2"] = profile_acceleration_rad_s2

    def shape(self, dead_zone_rad: float, punch_duty: float) -> None:
        """The position loop ignores this much error, and adds this much to any duty but zero."""
        self._extra["dead_zone_rad"] = dead_zone_rad
        self._servos.actuators[0, self._index]["boost_duty"] = self._actuator.boost_duty + punch_duty

    def limit_slope(self, volts_per_s: float) -> None:
        """0 is unlimited."""
        self._firmware["duty_per_s"] = volts_per_s / self.rated_v

    def drive(self, mode: int, setpoint: float, effort_cap: float) -> None:
        """A new setpoint or cap takes effect after the actuator's delay, and a new mode at once."""
        shafts = self._shafts
        shafts.setpoint[0, self._index], shafts.effort_cap[0, self._index] = setpoint, effort_cap
        shafts.unsent = True
        if mode != self._mode:
            self._mode = self._firmware["mode"] = mode
            self.abandon_profile()
            if mode == OFF:
                self._state["duty"] = self._state["current_a"] = 0.0

    def abandon_profile(self) -> None:
        self._state["profile_rad"], self._state["profile_speed_rad_s"] = self.angle_rad, 0.0
        self.skip_delay()

    def skip_delay(self) -> None:
        self._servos.setpoints[:, 0, self._index] = self._shafts.setpoint[0, self._index]
        self._servos.effort_caps[:, 0, self._index] = self._shafts.effort_cap[0, self._index]

    def open_loop_duty(self, error_rad: float) -> float:
        """What the position loop asks for while its error stays at `error_rad`."""
        return float(self._actuator.gain_ratio * self._firmware["p_gain"] * error_rad)


@inline
def _noise(extra: Any) -> float:
    """Nearly normal, with a standard deviation of 1: the sum of three draws from Knuth's MMIX generator."""
    total = 0.0
    for _ in range(3):
        extra.noise_state = extra.noise_state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        total += extra.noise_state * 2.0**-64
    return 2 * total - 3


@inline
def _sense(extra: Any, firmware: Any, goal_rad: float, angle_rad: float, speed_rad_s: float, step_s: float) -> None:
    if extra.flicker_counts:
        count = np.rint(angle_rad / extra.rad_per_count + extra.flicker_counts * _noise(extra))
        extra.flicker_rad = count * extra.rad_per_count - angle_rad
    ignored_rad = clip(goal_rad - angle_rad - extra.flicker_rad, extra.dead_zone_rad)
    firmware.encoder_error_rad = extra.flicker_rad + ignored_rad
    kept = math.exp(-step_s / extra.speed_lag_s) if extra.speed_lag_s else 0.0
    extra.sensed_rad_s = speed_rad_s + kept * (extra.sensed_rad_s - speed_rad_s)


@inline
def _record(record: Any, extra: Any, angle_rad: float, speed_rad_s: float, duty: float, step_s: float) -> None:
    record.lowest_rad = min(record.lowest_rad, angle_rad)
    record.highest_rad = max(record.highest_rad, angle_rad)
    record.peak_speed_rad_s = max(record.peak_speed_rad_s, abs(speed_rad_s))
    record.peak_duty = max(record.peak_duty, abs(duty))
    record.travel_rad += abs(speed_rad_s) * step_s
    record.torque_s += step_s
    extra.since_mark_s += step_s
    while extra.since_mark_s >= MEAN_SPEED_S / MEAN_SPEED_MARKS:
        extra.since_mark_s -= MEAN_SPEED_S / MEAN_SPEED_MARKS
        mark_rad = angle_rad - speed_rad_s * extra.since_mark_s
        mean_rad_s = abs(mark_rad - extra.marks_rad[extra.oldest_mark]) / MEAN_SPEED_S
        record.peak_mean_speed_rad_s = max(record.peak_mean_speed_rad_s, mean_rad_s)
        extra.marks_rad[extra.oldest_mark] = mark_rad
        extra.oldest_mark = (extra.oldest_mark + 1) % MEAN_SPEED_MARKS


@kernel
def _advance(
    servos: Any, loads: Any, bearings: Any, angles: Array, speeds: Array, outside_nm: Array, push_nm: Array,
    tree: Any, friction_nm: Array, table: Any, extras: Any, stats: Any, path: Array, step_s: float, steps: int,
) -> None:  # fmt: skip
    for step in range(steps):
        for joint in range(len(extras), angles.shape[1]):
            push_nm[0, joint] = outside_nm[0, joint]
        for joint in range(len(extras)):
            at, extra = (0, joint), extras[joint]
            push_nm[at] = outside_nm[at] - extra.spring_nm_rad * (angles[at] - extra.relaxed_rad)
            stillness = fade(abs(speeds[at] - servos.states[at].slip_rad_s) / STICKING_RAD_S, 2.0)
            servos.actuators[at].coulomb_nm = extra.coulomb_nm + stillness * extra.sticking_nm
        if len(table.links):
            push_back(table, angles[0], speeds[0], push_nm[0], step_s)
        advance(servos, tree, friction_nm, loads, bearings, angles, speeds, push_nm, step_s, 1)
        for slot in range(len(servos.ages_s)):
            servos.ages_s[slot] += step_s
        for joint in range(len(extras)):
            at, extra = (0, joint), extras[joint]
            angle, speed, state = angles[at], speeds[at], servos.states[at]
            if servos.firmware[joint].mode != OFF:
                _record(stats[joint], extra, angle, speed, state.duty, step_s)
            else:
                if (angle < extra.low_rest_rad and speed < 0) or (angle > extra.high_rest_rad and speed > 0):
                    angles[at] -= speed * step_s
                    speeds[at] = state.slip_rad_s = 0.0
                for mark in range(MEAN_SPEED_MARKS):
                    extra.marks_rad[mark] = angles[at]
            _sense(extra, servos.firmware[joint], state.profile_rad, angles[at], speeds[at], step_s)
        for joint in range(angles.shape[1] if len(path) else 0):
            path[step + 1, joint] = angles[0, joint]

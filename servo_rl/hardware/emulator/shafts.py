"""The emulated servos' shafts: the simulator's physics, and a true record of what they went through."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.servos.parameters import ROOM_C, Actuator, Load, as_records
from servo_rl.sim.actuator import FIRMWARE, OFF, steps_in
from servo_rl.sim.chain import Chains, advance_arms, advance_levers
from servo_rl.sim.jit import kernel
from servo_rl.sim.servos import make_servos, send

COMMANDS_PER_S = 500
JAM_NM = 1000.0
# An actuator's delay includes the link's, and here the link is emulated: this is a quick link's share.
LINK_DELAY_S = 0.0015


class Stats(NamedTuple):
    """Per joint, in the bench's frame, over every physics step with torque on."""

    lowest_rad: Array
    highest_rad: Array
    peak_speed_rad_s: Array
    peak_duty: Array
    travel_rad: Array
    torque_s: Array

    @property
    def peak_angle_rad(self) -> Array:
        return np.maximum(np.maximum(self.highest_rad, -self.lowest_rad), 0.0)


_STATS = np.dtype([(name, np.float64) for name in Stats._fields])


class Mount(NamedTuple):
    """How one servo is built into the rig."""

    actuator: Actuator
    load: Load
    supply_v: float
    start_rad: float = 0.0
    rests_rad: tuple[float, float] = (-math.inf, math.inf)  # where a support catches the load with torque off


class Shafts:
    def __init__(self, mounts: Sequence[Mount], coupled: bool) -> None:
        firmware = np.zeros(len(mounts), FIRMWARE)
        self.chains = Chains(make_servos(firmware, 1, COMMANDS_PER_S), coupled)
        self._arm = coupled and len(mounts) == 2
        self._actuators, self._loads = as_records([each.actuator for each in mounts], [each.load for each in mounts])
        self._actuators["delay_s"] = np.maximum(self._actuators["delay_s"] - LINK_DELAY_S, 0.0)
        self._rests_rad = np.array([each.rests_rad for each in mounts])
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
        self._stats[:] = 0
        self._stats["lowest_rad"], self._stats["highest_rad"] = math.inf, -math.inf

    def place(self, pose_rad: Array) -> None:
        """Restart the physics at rest. The firmware's goals stay in force, and so do a jam and the temperature."""
        temperatures_c = [shaft.temperature_c for shaft in self.each]
        self.chains.place(pose_rad.reshape(1, -1), np.ones(1, bool), self._actuators, self._loads)
        for shaft, temperature_c in zip(self.each, temperatures_c, strict=True):
            shaft.temperature_c = temperature_c
            shaft.jam(shaft.jammed)

    def advance(self, seconds: float) -> None:
        chains = self.chains
        if self.unsent:
            send(chains.servos, self.setpoint, self.effort_cap)
            self.unsent = False
        steps = steps_in(seconds)
        state = (chains.servos, chains.loads, chains.angle_rad, chains.speed_rad_s, chains.push_nm)
        _advance(*state, self._arm, self._rests_rad, self._stats, seconds / steps, steps)
        for shaft in self.each:
            shaft.cool(seconds)


class Shaft:
    """One servo's view of the physics. Angles and signs are the bench's."""

    def __init__(self, shafts: Shafts, index: int, mount: Mount) -> None:
        self._shafts, self._index, self._actuator = shafts, index, mount.actuator
        self._chains, self._servos = shafts.chains, shafts.chains.servos
        self._state, self._firmware = self._servos.states[0, index], self._servos.firmware[index]
        self._carried_c = 0.0  # heat that the physics does not know of: from a fault, or from before a `place`
        self._mode = OFF
        self.jammed = False
        self.rated_v = self.supply_v = mount.supply_v
        self.feed(mount.supply_v, 0.0)

    @property
    def angle_rad(self) -> float:
        return self._chains.angle_rad.item(self._index)

    @property
    def speed_rad_s(self) -> float:
        return self._chains.speed_rad_s.item(self._index)

    @property
    def duty(self) -> float:
        return float(self._state["duty"])

    @property
    def current_a(self) -> float:
        return float(self._state["current_a"])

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
        self.jammed = jammed
        self._servos.actuators[0, self._index]["coulomb_nm"] = JAM_NM if jammed else self._actuator.coulomb_nm

    def tune(self, gains: Sequence[float], profile_speed_rad_s: float, profile_acceleration_rad_s2: float) -> None:
        firmware = self._firmware
        firmware["p_gain"], firmware["i_gain"], firmware["d_gain"] = gains
        firmware["profile_speed_rad_s"] = profile_speed_rad_s
        firmware["profile_acceleration_rad_s2"] = profile_acceleration_rad_s2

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


@kernel
def _advance(
    servos: Any,
    loads: Any,
    angles: Array,
    speeds: Array,
    push: Array,
    arm: bool,
    rests: Array,
    stats: Any,
    step_s: float,
    steps: int,
) -> None:
    for _ in range(steps):
        if arm:
            advance_arms(servos, loads, angles, speeds, push, step_s, 1)
        else:
            advance_levers(servos, loads, angles, speeds, push, step_s, 1)
        for slot in range(len(servos.ages_s)):
            servos.ages_s[slot] += step_s
        for joint in range(len(stats)):
            angle, speed, record = angles[0, joint], speeds[0, joint], stats[joint]
            if servos.firmware[joint].mode != OFF:
                record.lowest_rad = min(record.lowest_rad, angle)
                record.highest_rad = max(record.highest_rad, angle)
                record.peak_speed_rad_s = max(record.peak_speed_rad_s, abs(speed))
                record.peak_duty = max(record.peak_duty, abs(servos.states[0, joint].duty))
                record.travel_rad += abs(speed) * step_s
                record.torque_s += step_s
            elif (angle < rests[joint, 0] and speed < 0) or (angle > rests[joint, 1] and speed > 0):
                angles[0, joint] -= speed * step_s
                speeds[0, joint] = 0.0

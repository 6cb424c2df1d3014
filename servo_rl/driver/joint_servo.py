"""The servo of one joint: between its registers and the bench's angles, duties and currents."""

import math
from contextlib import suppress
from dataclasses import replace

from servo_rl.bench import Joint
from servo_rl.driver.bus import Bus, BusError
from servo_rl.driver.device import Device
from servo_rl.errors import SafetyStop
from servo_rl.safety.health import Sample
from servo_rl.servos.control import MODES, Control
from servo_rl.servos.registers import Reg
from servo_rl.servos.tables import WATCHDOG_TRIPPED

# The settings that show a trip, a restart or a shutdown, and the measurements of a Sample.
_GUARDED = (Reg.TORQUE_ENABLE, Reg.BUS_WATCHDOG, Reg.TORQUE_LIMIT)
_MEASURED = (Reg.PRESENT_POSITION, Reg.PRESENT_VELOCITY, Reg.PRESENT_INPUT_VOLTAGE, Reg.PRESENT_TEMPERATURE)
LEAST_GAIN_RATIO = 0.5  # firmware may scale the P gain to half of what the manual says


class JointServo(Device):
    """A device that is read and commanded in the bench's units.

    Args:
        bus: The open bus.
        joint: The joint, as the bench has it.
        control: The control mode, by name.
    """

    def __init__(self, bus: Bus, joint: Joint, control: Control) -> None:
        super().__init__(bus, joint.model, joint.id)
        self.joint, self.mode = joint, MODES[control]
        self.values: dict[Reg, int] = {}  # the watched registers, as last read
        self.settings: dict[Reg, int] = {}  # as arming wrote them
        self.stored: dict[Reg, int] = {}  # another program's calibration, to be put back
        self.shift = 0  # from the encoder's own count to the one that the servo reports
        self.goal_range = 0, 0  # in those counts
        self._table = table = joint.model.registers
        self._max_effort = joint.limits.max_effort
        self._effort_reg = Reg.PRESENT_PWM if Reg.PRESENT_PWM in table else Reg.PRESENT_LOAD
        self._current_regs = (Reg.PRESENT_CURRENT,) if Reg.GOAL_CURRENT in table else ()
        self._guarded = [reg for reg in _GUARDED if reg in table]
        self.watched = (*self._guarded, *_MEASURED, self._effort_reg, *self._current_regs)
        self._rad_per_count = joint.direction * joint.model.rad_per_count
        self._counts_per_turn = round(math.tau / joint.model.rad_per_count)
        self._setpoint = 0.0
        self.take_gains(joint)

    def take_gains(self, other: Joint) -> None:
        """Count on the gains of `other` from now on. This writes nothing."""
        self.joint = replace(self.joint, gains=other.gains, usual_gains=other.usual_gains)
        self._stiffness_per_rad = LEAST_GAIN_RATIO * self.joint.loop_gains[0]

    def goal_limits(self, angle_rad: float) -> tuple[int, int]:
        """The least and the most count that it may be sent to. An arm's joint may go back to where it lay."""
        joint = self.joint
        lowest_rad, highest_rad = joint.armable_rad
        resting_rad = [] if joint.rest_rad is None else [joint.rest_rad]
        resting_rad.append(min(max(angle_rad, lowest_rad), highest_rad))
        low, high = (count + self.shift for count in joint.counts_at(joint.low_rad, joint.high_rad, *resting_rad))
        low, high = math.ceil(low - 1e-6), math.floor(high + 1e-6)
        return (low, high) if self.multi_turn else (max(low, 0), min(high, self.model.counts - 1))

    @property
    def multi_turn(self) -> bool:
        """Whether its goals count whole turns, since it has no other way across the rollover."""
        return self.mode.sets_angle and self.joint.crosses_rollover and self.model.family.multi_turn_mode is not None

    def shift_turns(self, count: int) -> None:
        """From now on, send goals in the turn in which the middle of the range is nearest to `count`."""
        (middle, _), turn = self.joint.counts_at(self.joint.middle_rad), self._counts_per_turn
        self.shift += round((count - middle - self.shift) / turn) * turn

    def angle_near(self, count: int, expected_rad: float) -> float:
        """A servo drops or keeps whole turns by its mode, so the count is taken in the turn nearest `expected_rad`."""
        steps = count - self.shift - self.joint.zero
        turns = round((steps - expected_rad / self._rad_per_count) / self._counts_per_turn)
        return (steps - turns * self._counts_per_turn) * self._rad_per_count

    def counts_of(self, reg: Reg, value: float) -> int:
        """Rounded towards zero, so that a cap is never passed."""
        return int(value / self._table[reg].unit * (1 + 1e-9))

    def goal(self, setpoint: float, effort_cap: float) -> tuple[int, bytes]:
        """The address and the bytes of a shielded command."""
        self._setpoint, direction = setpoint, self.joint.direction
        mode = self.mode
        if mode.limit is None:
            count = round(self.joint.zero + setpoint / self._rad_per_count) + self.shift
            goals = {mode.goal: min(max(count, self.goal_range[0]), self.goal_range[1])}
        else:  # Goal PWM, where it is the cap, lies just before the goal
            goals = {} if mode.sets_duty else {Reg.GOAL_PWM: self._within(Reg.GOAL_PWM, effort_cap, Reg.PWM_LIMIT)}
            goals[mode.goal] = self._within(mode.goal, direction * setpoint, mode.limit)
        data = b"".join([self._table[reg].encode(value) for reg, value in goals.items()])
        return self._table[next(iter(goals))].address, data

    @property
    def idle(self) -> bool:
        """It reports no output at all, as a servo does that has lost its torque."""
        return self.values[self._effort_reg] == 0

    def sample(self, expected_rad: float) -> Sample:
        angle_rad = self.angle_near(self.values[Reg.PRESENT_POSITION], expected_rad)
        pull = self._stiffness_per_rad * (self._setpoint - angle_rad) if self.mode.sets_angle else 0.0
        effort = self._reported_effort(pull)
        return Sample(
            angle_rad=angle_rad,
            reported_speed_rad_s=self.joint.direction * self._measured(Reg.PRESENT_VELOCITY),
            # It rests on what we asked for too, in case the servo has stopped following and says 0.
            effort=math.copysign(min(abs(pull), self._max_effort), pull) if abs(effort) < abs(pull) else effort,
            current_a=abs(self._measured(Reg.PRESENT_CURRENT)) if self._current_regs else None,
            supply_v=self._measured(Reg.PRESENT_INPUT_VOLTAGE),
            temp_c=self._measured(Reg.PRESENT_TEMPERATURE),
            reported_effort=effort,
        )

    @property
    def troubled(self) -> bool:
        return self.alerted or any(self.values[reg] != self.settings[reg] for reg in self._guarded)

    def trouble(self) -> SafetyStop:
        """What a `troubled` servo is saying."""
        name, values = self.joint.name, self.values
        if self.alerted:
            return SafetyStop("hardware alert", self.alert_message())
        caps = [reg for reg in self._guarded if reg is not Reg.TORQUE_ENABLE]
        with suppress(BusError):
            values |= {reg: self.read(reg) for reg in caps}
        if values.get(Reg.BUS_WATCHDOG) == WATCHDOG_TRIPPED:
            return SafetyStop(
                "watchdog",
                f"The bus watchdog of {name!r} tripped: it heard nothing from this computer for too long. "
                "Check the cable, and close programs that keep the computer busy.",
            )
        if values.get(Reg.TORQUE_LIMIT) == 0:
            return SafetyStop("hardware alert", self.zeroed_limit_message())
        if any(values[reg] != self.settings[reg] for reg in caps):
            return SafetyStop(
                "brown-out",
                f"{name!r} restarted and lost its torque and limits: a brown-out. Use a supply of the same voltage "
                "that gives more current, and check its wires.",
            )
        return SafetyStop(
            "torque lost",
            f"The torque of {name!r} went off unasked. Check its power supply for a brown-out, and that no other "
            "controller is on the bus.",
        )

    def alert_message(self) -> str:
        try:
            causes = " and ".join(fault.value for fault in self.faults())
        except BusError:
            causes = ""
        return (
            f"{self.joint.name!r} reports a hardware alert: {causes or 'its cause could not be read'}. Remove the "
            "cause, let the servo cool, then switch its power off and on."
        )

    def zeroed_limit_message(self) -> str:
        return (
            f"{self.joint.name!r} has set its Torque Limit to 0 to protect itself from overload or overheating. "
            "Remove the cause, let the servo cool, then switch its power off and on."
        )

    def _reported_effort(self, pull: float) -> float:
        """`pull` is the duty that the goal asks for."""
        if self.mode.sets_duty:
            return self._setpoint
        effort = self.joint.direction * self._measured(self._effort_reg)
        # Makers disagree on the sign of a load.
        return effort if self._effort_reg is Reg.PRESENT_PWM else math.copysign(effort, pull)

    def _measured(self, reg: Reg) -> float:
        return self.values[reg] * self._table[reg].unit

    def _within(self, reg: Reg, value: float, limit_reg: Reg) -> int:
        limit = self.settings[limit_reg]
        return min(max(round(value / self._table[reg].unit), -limit), limit)

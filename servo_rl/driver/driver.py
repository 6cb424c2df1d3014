"""The servos of one bench on one bus: arm, read, write and turn off. It follows the tables, and knows no model."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.driver import arming, homing
from servo_rl.driver.bus import PATIENT_WAIT_S, Bus, BusError
from servo_rl.driver.device import WRITE_ATTEMPTS
from servo_rl.driver.joint_servo import JointServo
from servo_rl.driver.sensing import Sensing
from servo_rl.driver.watchdog import prove_watchdog
from servo_rl.errors import SetupError
from servo_rl.events import Event, Notice
from servo_rl.safety.shield import Shield
from servo_rl.servos.control import MODES, Control
from servo_rl.servos.registers import Reg

CONFIRM_S = 1.0  # long enough for a servo to come back from a brown-out
ENABLE_ATTEMPTS = 4
CONFIRM_PAUSE_S = 0.005
BRAKING_S = 0.09  # about twice a light shaft's lag, and under the shortest watchdog period
SUPPLY_MISMATCH = 0.15


class Driver:
    """All the servos of a bench, driven together.

    Args:
        bench: The servos, their loads and their limits.
        control: The control mode, by name.
        bus: The open bus.
    """

    def __init__(self, bench: Bench, control: Control, bus: Bus) -> None:
        self.bus = bus
        self.servos = [JointServo(bus, joint, control) for joint in bench.joints]
        self.sensing = Sensing(bus, self.servos, bench.period_s)
        self._bench, self._mode = bench, MODES[control]
        self._gain_writes = [0] * len(self.servos)  # still to come

    def check_models(self) -> dict[str, int]:
        """The firmware versions by servo name. Nothing may be written before this has passed."""
        return {servo.joint.name: arming.check_model(servo) for servo in self.servos}

    def prepare(self, shield: Shield, emit: Callable[[Event], None]) -> list[float]:
        """Everything up to the goal and the torque. Returns each servo's seconds in the test of its watchdog."""
        bench = self._bench
        self.sensing.measure_link(bench.port)
        for servo in self.servos:
            arming.let_go(servo)
        for servo in self.servos:
            joint, supply_v = servo.joint, arming.check_condition(servo)
            if abs(supply_v - joint.supply_v) > SUPPLY_MISMATCH * joint.supply_v:
                advice = f"Put supply_v = {supply_v:.1f} in the bench file, so that the simulator and the shield match."
                emit(Notice(f"{joint.name!r} has {supply_v:.1f} V, not {joint.supply_v:g} V. {advice}", "warning"))
            if bench.description or joint.model.family.offset_wraps:
                servo.stored = homing.stored_calibration(servo)
            if changes := arming.clear_inherited(servo):
                emit(Notice(f"Changed earlier settings of {joint.name!r}: {', '.join(changes)}.", "warning"))
        arming.check_pose(bench, self.servos)
        for servo, speed_rad_s, current_a in zip(
            self.servos, shield.profile_speed_rad_s, shield.max_current_a, strict=True
        ):
            arming.write_limits(servo, speed_rad_s, current_a)
        return [0.0 if self._mode.sets_angle else prove_watchdog(servo) for servo in self.servos]

    def enable(self) -> list[float]:
        """Switch torque on where the shafts are, and return their angles."""
        tolerance_rad = arming.RANGE_TOLERANCE_RAD if self._mode.sets_angle else arming.SUNK_TOLERANCE_RAD
        angles_rad = [arming.angle_within_range(servo, tolerance_rad) for servo in self.servos]
        self.hold_at(angles_rad)
        for servo, angle_rad in zip(self.servos, angles_rad, strict=True):
            if self._mode.sets_angle:
                arming.confirm_goal(servo, angle_rad)
        # Not `ensure`, whose patience with a lost reply would outlast the watchdog.
        limp = self.servos
        for _ in range(ENABLE_ATTEMPTS):
            for servo in limp:
                servo.values |= servo.settings
                del servo.values[Reg.TORQUE_ENABLE]
                servo.write(Reg.TORQUE_ENABLE, 1)
            self.hold_at(angles_rad)  # a goal that followed the shaft may count whole turns, which torque-on drops
            self.sensing.read_everything()
            if not (limp := [servo for servo in limp if not servo.values.get(Reg.TORQUE_ENABLE)]):
                break
        for servo in limp:
            servo.values.setdefault(Reg.TORQUE_ENABLE, 1)  # no reply came, and the ticks go on asking
        return angles_rad

    def adopt(self, shield: Shield, tick: Callable[[], None]) -> None:
        """Write what another shield counts on, with torque on. `tick` keeps the loop going between servos."""
        if self._mode.sets_angle:
            for servo, speed_rad_s in zip(self.servos, shield.profile_speed_rad_s, strict=True):
                arming.change_profile_speed(servo, speed_rad_s)
                tick()

    def change_gains(self, bench: Bench, angles_rad: Sequence[float]) -> None:
        """Write that bench's gains, with torque on and the shafts at rest at `angles_rad`."""
        for servo, joint, angle_rad in zip(self.servos, bench.joints, angles_rad, strict=True):
            if self._mode.sets_angle and joint.gains != servo.joint.gains:
                # A loaded shaft hangs below its goal, to which a stiffer loop would snatch it.
                address, goal = servo.goal(angle_rad, 0.0)
                for _ in range(WRITE_ATTEMPTS):
                    self.bus.write(servo.protocol, address, {servo.id: goal})
                servo.joint = replace(servo.joint, usual_gains=servo.joint.usual_gains or joint.usual_gains)
                arming.change_gains(servo, joint.gains)
            servo.take_gains(joint)

    def put_back_gains(self, emit: Callable[[Event], None]) -> None:
        """After gains that were only on trial."""
        for servo in self.servos:
            if servo.joint.usual_gains:
                try:
                    arming.change_gains(servo, servo.joint.usual_gains)
                except (BusError, SetupError):
                    advice = "Switch its power off and on before another program uses it."
                    emit(Notice(f"{servo.joint.name!r} may still have the tuned gains. {advice}", "warning"))

    def hold_at(self, angles_rad: Sequence[float]) -> None:
        """The command that moves nothing while the shafts are at `angles_rad`."""
        nothing = [0.0] * len(self.servos)
        self.write(angles_rad if self._mode.sets_angle else nothing, nothing)

    def cut_drive(self) -> None:
        """Take back a duty or a current, which is safe only while it is watched. A goal position may stand."""
        if not self._mode.sets_angle:
            for servo in self.servos:
                servo.write(Reg.GOAL_PWM, 0)

    def brake(self) -> None:
        """Short the motors for a moment, where a model can: with torque off, a turning shaft would coast on."""
        with suppress(BusError):
            for servo in self.servos:
                if Reg.GOAL_PWM in servo.model.registers:
                    servo.write(Reg.GOAL_PWM, 0)
            self.bus.clock.advance(BRAKING_S)

    def set_integral_gains(self, shares: Array) -> None:
        """Give each servo this share of its bench's I gain. A write may be lost, so the next calls repeat it."""
        for index, (servo, share) in enumerate(zip(self.servos, shares.tolist(), strict=True)):
            if Reg.POSITION_I_GAIN in servo.settings:
                if (gain := int(share * servo.joint.gains.i)) != servo.settings[Reg.POSITION_I_GAIN]:
                    servo.settings[Reg.POSITION_I_GAIN], self._gain_writes[index] = gain, WRITE_ATTEMPTS
                if self._gain_writes[index]:
                    self._gain_writes[index] -= 1
                    servo.write(Reg.POSITION_I_GAIN, gain)

    def write(self, setpoints: Sequence[float], effort_caps: Sequence[float]) -> None:
        packets: dict[tuple[int, int], dict[int, bytes]] = {}
        for servo, setpoint, effort_cap in zip(self.servos, setpoints, effort_caps, strict=True):
            address, data = servo.goal(setpoint, effort_cap)
            packets.setdefault((servo.protocol, address), {})[servo.id] = data
        for (protocol, address), data_by_id in packets.items():
            self.bus.write(protocol, address, data_by_id)

    def turn_off(self) -> list[str]:
        """Turn every torque off and read it back. Returns the names of the servos that did not confirm."""
        clock, waiting = self.bus.clock, self.servos
        deadline_s = clock.now_s + CONFIRM_S
        with suppress(BusError):
            self.cut_drive()
            for attempt in itertools.count():
                for servo in waiting:
                    servo.write(Reg.TORQUE_ENABLE, 0)
                waiting = [servo for servo in waiting if not self._confirms_off(servo, attempt)]
                if not waiting or clock.now_s > deadline_s:
                    break
                clock.advance(CONFIRM_PAUSE_S)
        return [servo.joint.name for servo in waiting]

    def put_back_calibrations(self, unconfirmed: Sequence[str], emit: Callable[[Event], None]) -> None:
        """Not in the `unconfirmed` servos, which a new offset could set moving."""
        for servo in self.servos:
            with suppress(BusError, SetupError):
                if servo.joint.name not in unconfirmed:
                    homing.put_back(servo, servo.stored)
                    servo.stored = {}
        if failed := [repr(servo.joint.name) for servo in self.servos if servo.stored]:
            advice = "LeRobot offers to write it again from its file when it next connects."
            emit(Notice(f"The calibration stored in {', '.join(failed)} may have changed. {advice}", "warning"))

    def _confirms_off(self, servo: JointServo, attempt: int) -> bool:
        wait_s = min(self.bus.wait_s * 2 ** min(attempt, 10), PATIENT_WAIT_S)
        reply = self.bus.try_read(servo.protocol, [servo.id], servo.spans([Reg.TORQUE_ENABLE])[0], wait_s).get(servo.id)
        return reply is not None and reply.value(servo.model.registers[Reg.TORQUE_ENABLE]) == 0

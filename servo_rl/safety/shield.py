"""The shield: every command to a servo, real or simulated, is made here."""

from typing import Any

import numpy as np

from servo_rl.backend import Array, Command, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.errors import SafetyStop
from servo_rl.mechanism.hulls import ROD_HALF_WIDTH_M
from servo_rl.safety import duty_shield, position_shield
from servo_rl.safety.clearance_limit import ClearanceLimit, for_an_arm
from servo_rl.safety.position_shield import CHANGE_WORTH_COUNTING_RAD
from servo_rl.safety.real_rig import RealDutyRig, RealPositionRig
from servo_rl.safety.response import response_of
from servo_rl.servos.control import MODES, Control


class Shield:
    """Holds range, speed, effort and clearance. Give each new reading to one of `limit`, `steer`, `land` and `release`.

    It learns what each joint carries from its motion, and is cautious until it has.

    Args:
        bench: The limits, and a first guess at the load.
        control: The mode that the commands are for.
        rigs: How many copies of the bench it serves. Only a simulator has several.
        simulated: Whether those are drawn around the bench, so that there is nothing to learn. It then only
            resets and limits.

    Attributes:
        profile_speed_rad_s: Per joint, what arming writes to the servo in position control.
        max_current_a: Per joint, the largest current that it asks for.
        warnings: The settings of the bench that it overrules, and what it has to guess.
    """

    def __init__(self, bench: Bench, control: Control, rigs: int = 1, *, simulated: bool = False) -> None:
        bench.check_control(control)
        self.control, mode = control, MODES[control]
        can_touch = mode.sets_angle and bench.workspace.boundaries
        self._response = response = for_an_arm(bench, response_of(bench)) if can_touch else response_of(bench)
        shields: Any
        if mode.sets_angle:
            shields = position_shield.make_shields(bench, response, simulated)
            self.profile_speed_rad_s = np.array([shield.goal.top_speed_rad_s for shield in shields])
        else:
            shields = duty_shield.make_shields(bench, response, mode.sets_current, simulated)
            self.profile_speed_rad_s = response.max_speed_rad_s
        if simulated:
            from servo_rl.safety.simulated_rigs import SimulatedRigs  # here, because a servo needs no numba

            self._joints: SimulatedRigs | RealPositionRig | RealDutyRig = SimulatedRigs(response, shields, rigs)
        else:
            self._joints = self._real = (RealPositionRig if mode.sets_angle else RealDutyRig)(bench, response, shields)
        self._clearance = ClearanceLimit(bench, response, rigs, self.profile_speed_rad_s) if can_touch else None
        self.max_current_a = np.array(bench.max_current_a)
        self.warnings = [
            f"gains.i = {joint.gains.i} would make {joint.name!r} swing past its limits: about "
            f"{int(share * joint.gains.i)} is the most that it is allowed. Lower gains.i, or raise gains.p."
            for joint, share in zip(bench.joints, self.integral_share.tolist(), strict=True)
            if share < 1
        ]
        shaped = {shape.link for shape in bench.mechanism.shapes}
        bare = [repr(joint.name) for link, joint in enumerate(bench.joints) if link not in shaped]
        if bare and bench.table_m is not None:
            self.warnings.append(
                f"No shape is known for the link of {', '.join(bare)}, so it is kept clear as a rod "
                f"{200 * ROD_HALF_WIDTH_M:g} cm wide. If it is wider, give it a mesh or a shape in a description."
            )

    @property
    def integral_share(self) -> Array:
        """[joints]: how much of the bench's I gain the servo may have just now."""
        return self._joints.integral_share

    @property
    def withholding(self) -> list[bool]:
        """Per joint: whether a firm push is held back, because the shaft has not been seen to follow it."""
        return [reckoning.withholding for reckoning in self._real.reckonings]

    @property
    def contradictions(self) -> list[str]:
        """Per joint: how its motion now contradicts the bench, or nothing."""
        return [estimate.contradiction for estimate in self._real.estimates]

    def reset(self, angle_rad: Array, which: Mask | None = None) -> None:
        """Forget the past: the rigs (those in `which`) were just armed or placed, at rest at `angle_rad`."""
        rigs = slice(None) if which is None else which
        self._joints.reset(angle_rad, rigs)
        if self._clearance:
            self._clearance.reset(angle_rad, rigs)

    def limit(self, request: Array, reading: Reading) -> Command:
        """The nearest safe command to `request`: an angle [rad], a duty or a current [A]."""
        if not np.isfinite(request).all():
            raise SafetyStop("non-finite action", "An action was NaN or infinite. Check the policy that produced it.")
        request = _for_each_joint(request, reading)
        if not self._clearance:
            return self._joints.limit(request, reading)
        command = self._joints.limit(self._clearance.limit(request, reading), reading)
        self._clearance.heading.goal_rad[:] = command.setpoint
        return command._replace(limited=np.abs(command.setpoint - request) > CHANGE_WORTH_COUNTING_RAD)

    def steer(self, target_rad: Array, reading: Reading) -> Command:
        """Move gently to `target_rad` and stay there, in any control mode. For holding still and lowering a load."""
        target_rad = _for_each_joint(target_rad, reading)
        return self.limit(target_rad, reading) if self._clearance else self._real.steer(target_rad, reading)

    def release(self, reading: Reading) -> Command:
        """As little effort as keeps the limits, so that a load sinks to where it would lie with torque off."""
        return self._beyond_boundaries(self._real.release(reading), reading)

    def land(self, pose_rad: Array, reading: Reading) -> Command:
        """Like `steer`, for the last of an arm's way to its rest pose, in which it touches the table and itself."""
        pose_rad = _for_each_joint(pose_rad, reading)
        if MODES[self.control].sets_angle:
            pose_rad = pose_rad + self._response.holding_duty(pose_rad) / self._response.stiffness_per_rad
        return self._beyond_boundaries(self._real.steer(pose_rad, reading), reading)

    def _beyond_boundaries(self, command: Command, reading: Reading) -> Command:
        """An arm then starts afresh from where it is."""
        if self._clearance:
            self._clearance.reset(reading.angle_rad, slice(None))
            self._clearance.heading.reset(command.setpoint, slice(None))
        return command


def _for_each_joint(values: Array, reading: Reading) -> Array:
    """[rigs, joints]. The joints' shields take one number each, and compiled ones check no index."""
    shape = reading.angle_rad.shape
    return values if np.shape(values) == shape else np.broadcast_to(values, shape).copy()

"""Calibrating all the joints of an arm at once: from LeRobot's file, or from what a hand shows."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.bench.file import MIN_SPAN_DEG
from servo_rl.bench.lerobot import HOMED_COUNT, LeRobotJoint, read_lerobot
from servo_rl.driver.arm_writer import ArmDraft, ArmJoint
from servo_rl.driver.calibrate import listed
from servo_rl.driver.homing import held_offset
from servo_rl.driver.limp_arm import LimpArm
from servo_rl.driver.scan import EVERY_ID, Found, OpenPort, as_joint_servo, scan_line
from servo_rl.errors import SetupError, shortened, suggest
from servo_rl.mechanism import MOST_JOINTS
from servo_rl.mechanism.angles import turn_rad
from servo_rl.mechanism.description import FileJoint

SAME_OFFSET_COUNTS = 2
# How a sweep by hand may differ from the description's limits, and its middle from the pose that was called that.
WIDER_RAD, NARROWER_RAD, OFF_CENTRE_RAD = math.radians(50), math.radians(30), math.radians(15)
UPRIGHT = 0.99  # of an axis: a wrong zero there lowers nothing
FOLDED_RAD = math.radians(15)  # so near its rest pose, an arm can be let go
SHOWN_RAD, CLEARLY = math.radians(15), 2.0  # a joint is shown by a turn this large, and this many times any other
MARGIN_RAD = math.radians(2)  # between each end of a sweep and the range
AGAIN_IN_LEROBOT = "check the ids with `lerobot-setup-motors` and run `lerobot-calibrate`, or leave out --from-lerobot."


def find_arm(line: OpenPort, ids: Sequence[int] = EVERY_ID) -> tuple[list[Found], LimpArm]:
    scanned = scan_line(line, ids)
    servos = sorted(scanned.servos, key=lambda each: each.id)
    if scanned.problems:
        raise SetupError("\n".join(scanned.problems))
    if len(servos) > MOST_JOINTS:
        raise SetupError(f"{line.name} has {len(servos)} servos, and a bench takes {MOST_JOINTS}. Unplug the others.")
    if len({each.baud for each in servos}) > 1 or len({each.id for each in servos}) < len(servos):
        raise SetupError(
            f"An arm's servos need one baud rate and an id each, and these are: {listed(servos)}. Connect them one at "
            "a time, and use `servo-rl calibrate` with --set-id and --set-baud."
        )
    bus = line.bus(servos[0].baud)
    return servos, LimpArm(bus, [as_joint_servo(bus, each.model, each.id) for each in servos])


def calibrate_from_lerobot(line: OpenPort, draft: ArmDraft, path: Path) -> Bench:
    """With no questions: the arm is in its rest pose now."""
    entries = read_lerobot(path)
    for name in entries.keys() - draft.joints.keys():
        raise SetupError(
            f"{path} has a joint {shortened(name)!r}, and this arm has none. {suggest(name, draft.joints)}"
        )
    if draft.robot and (
        lacking := [name for name in draft.joints if name not in entries and not draft.is_gripper(name)]
    ):
        raise SetupError(f"{path} lacks the joint {lacking[0]!r}. Check that it is this arm's file.")
    servos, arm = find_arm(line, sorted(entry.id for entry in entries.values()))
    places = {found.id: index for index, found in enumerate(servos)}
    for name, entry in entries.items():
        if entry.id not in places:
            raise SetupError(
                f"No servo answers as id {entry.id}, which {path} has for {name!r}. Check the cable to it; `servo-rl "
                "scan` shows what is connected."
            )
    _check_offsets(path, entries, held := {servo.id: held_offset(servo) for servo in arm.servos})
    encoders_rad = arm.steady_rad()
    joints = [
        _from_lerobot(
            draft, name, entries[name], servos[at], held[servos[at].id], arm.reporting[at][0], encoders_rad[at]
        )
        for name, at in ((name, places[entries[name].id]) for name in draft.joints if name in entries)
    ]
    if arm.torque_on:
        rests_rad = draft.robot.rest_rad if draft.robot else {}
        lifting = [joint for joint in joints if rests_rad.get(joint.name)]
        if not lifting or any(abs(joint.rest_rad - rests_rad[joint.name]) > FOLDED_RAD for joint in lifting):
            raise SetupError(
                "Torque is on, and the arm would fall without it. Hold the arm, switch its power off, fold it into "
                "its rest pose and switch the power on again."
            )
        arm.let_go()
    return draft.save(joints, AGAIN_IN_LEROBOT, seen_moving=False)


def _check_offsets(path: Path, entries: dict[str, LeRobotJoint], held: dict[int, int]) -> None:
    """LeRobot stores each offset in its servo, and no two arms have the same."""

    def holds(servo_id: int, name: str) -> bool:
        return abs(held[servo_id] - entries[name].homing_offset) <= SAME_OFFSET_COUNTS

    wrong = [name for name, entry in entries.items() if not holds(entry.id, name)]
    for one, other in ((one, other) for one in wrong for other in wrong):
        if holds(entries[one].id, other) and holds(entries[other].id, one):
            raise SetupError(
                f"The ids of {one!r} and {other!r}, {entries[one].id} and {entries[other].id}, are swapped: each "
                f"servo holds the homing offset that {path} has for the other. Swap them back, or calibrate again."
            )
    if not wrong:
        return
    entry = entries[wrong[0]]
    if not any(held.values()):
        cause = "The servos hold no calibration at all. Connect once with LeRobot, which offers to write it to them."
    elif len(wrong) == len(entries):
        cause = "It is another arm's, such as the leader's, or older than the last calibration. Give this arm's newest."
    else:
        cause = "That servo was replaced or calibrated since. Run `lerobot-calibrate` again."
    raise SetupError(
        f"{path} does not match the servos: it has a homing offset of {entry.homing_offset} for {wrong[0]!r}, and id "
        f"{entry.id} holds {held[entry.id]}. {cause}"
    )


def _from_lerobot(
    draft: ArmDraft, name: str, entry: LeRobotJoint, found: Found, offset: int, sign: int, encoder_rad: float
) -> ArmJoint:
    """`sign` is -1 for a Dynamixel that is itself set to count backwards."""
    model, described = found.model, draft.joints[name]
    span_rad = (entry.range_max - entry.range_min) * model.rad_per_count
    _check_sweep(draft, described, entry, span_rad, swept=(entry.range_min, entry.range_max) != (0, model.counts - 1))
    shift = -entry.homing_offset if model.family.offset_wraps else entry.homing_offset
    middle = sign * ((entry.range_min + entry.range_max) / 2 - shift)
    direction = -1 if entry.drive_mode or sign < 0 else 1
    low_rad = -span_rad / 2
    if described.limits and described.kind == "slide":
        low_rad = _slides_low_rad(described.limits, span_rad)
    elif described.limits and (draft.is_gripper(name) or abs(sum(described.limits)) / 2 > OFF_CENTRE_RAD):
        # A gripper's range starts where it is closed. No other zero can be far from the middle, unless the limits say.
        low_rad += described.limits[0] - low_rad if draft.is_gripper(name) else sum(described.limits) / 2
    middle_rad = low_rad + span_rad / 2
    zero = round(middle - direction * middle_rad / model.rad_per_count) % model.counts
    rest_rad = middle_rad + math.remainder(
        direction * (encoder_rad - zero * model.rad_per_count) - middle_rad, math.tau
    )
    return ArmJoint(name, found, offset, zero, direction, (low_rad, low_rad + span_rad), rest_rad)


def _check_sweep(draft: ArmDraft, joint: FileJoint, entry: LeRobotJoint, span_rad: float, swept: bool) -> None:
    """The zero is taken from the middle of the range, so a sweep that is not the joint's whole travel misplaces it."""
    described_rad = joint.limits[1] - joint.limits[0] if joint.limits and joint.kind == "hinge" else math.tau
    off_centre_rad = abs((entry.range_min + entry.range_max) / 2 - HOMED_COUNT) * math.tau / 4096
    # A file's limits may be any distance inside the stops, and a built-in robot's are known to be at them.
    widest_rad = described_rad + WIDER_RAD if draft.robot else math.inf
    short = span_rad < described_rad / 2 or (
        span_rad < described_rad - NARROWER_RAD and off_centre_rad > OFF_CENTRE_RAD
    )
    harmless = abs(joint.axis[2]) > UPRIGHT
    if span_rad >= math.tau or (span_rad > widest_rad and (swept or not harmless)):
        cause = "Its sweep crossed the encoder's rollover, or its id is swapped with another joint's"
    elif math.degrees(span_rad) < MIN_SPAN_DEG or (draft.robot and short and not draft.is_gripper(joint.name)):
        cause = "It was not swept from end to end, or its id is swapped with another joint's"
    else:
        return
    raise SetupError(
        f"LeRobot's range for {joint.name!r} is {math.degrees(span_rad):.0f}° wide, and the joint turns through "
        f"{math.degrees(described_rad):.0f}°. {cause}. Run `lerobot-calibrate` again, from the middle of every range."
    )


def _slides_low_rad(limits_m: tuple[float, float], span_rad: float) -> float:
    """The servo's angle at the low end of a slide, which its span moves from end to end."""
    return span_rad * limits_m[0] / (limits_m[1] - limits_m[0])


class ArmSweep:
    """Follows every servo from the zero pose as a hand moves the arm, and learns which drives which joint.

    Args:
        draft: The bench file that it is for.
        servos: As they were found.
        arm: Reads them. It must be in the zero pose now.
    """

    def __init__(self, draft: ArmDraft, servos: Sequence[Found], arm: LimpArm) -> None:
        self._draft, self._servos, self._arm = draft, servos, arm
        self._zero_rad = self._encoders_rad = arm.steady_rad()
        self.turned_rad, self.lowest_rad, self.highest_rad = np.zeros((3, len(servos)))  # as each encoder counts
        self.shown: dict[str, tuple[int, int]] = {}  # by joint: which servo it is, and its direction

    def look(self) -> None:
        encoders_rad = self._arm.steady_rad()
        self.turned_rad = self.turned_rad + turn_rad(self._encoders_rad, encoders_rad)
        self._encoders_rad = encoders_rad
        self.lowest_rad = np.minimum(self.lowest_rad, self.turned_rad)
        self.highest_rad = np.maximum(self.highest_rad, self.turned_rad)

    def moved_most(self, since_rad: Array) -> tuple[int, Array]:
        """Of the servos that have no joint yet: which has turned most, and how far each has."""
        moves_rad = self.turned_rad - since_rad
        moves_rad[[index for index, _ in self.shown.values()]] = 0.0
        return int(np.abs(moves_rad).argmax()), moves_rad

    def show(self, name: str, since_rad: Array, optional: bool) -> None:
        """The joint has just been turned its positive way. An `optional` one that stayed still has no servo."""
        index, moves_rad = self.moved_most(since_rad)
        *_, second_rad, most_rad = 0.0, *np.sort(np.abs(moves_rad))
        if most_rad < SHOWN_RAD and optional:
            return
        if most_rad < SHOWN_RAD:
            raise SetupError(f"No servo turned by {math.degrees(SHOWN_RAD):.0f}°. Turn it further, and check its horn.")
        if most_rad < CLEARLY * second_rad:
            raise SetupError("Two servos turned. Go back to the zero pose, and hold the other joints still.")
        if moves_rad[index] * self.turned_rad[index] < 0:
            raise SetupError("The joint has only come back towards the zero pose. Turn it on, past that pose.")
        self.shown[name] = index, 1 if moves_rad[index] > 0 else -1

    def check_travel(self) -> None:
        least_rad = math.radians(MIN_SPAN_DEG) + 2 * MARGIN_RAD
        for name, (index, _) in self.shown.items():
            ways_rad = -self.lowest_rad[index], self.highest_rad[index]
            one_way = min(ways_rad) < SHOWN_RAD and self._goes_both_ways(self._draft.joints[name])
            if sum(ways_rad) < least_rad or one_way:
                raise SetupError(f"{name!r} has not been to both of its ends. Turn it as far as it goes each way.")

    def joints(self) -> list[ArmJoint]:
        """The arm must be in its rest pose now."""
        joints = []
        for name, (index, direction) in self.shown.items():
            found, described = self._servos[index], self._draft.joints[name]
            low_rad, high_rad = sorted(direction * end[index] for end in (self.lowest_rad, self.highest_rad))
            excess_rad = max(high_rad - low_rad - math.tau, 0.0)  # of a joint with no stops
            low_rad, high_rad = (-math.pi, math.pi) if excess_rad else (low_rad, high_rad)
            low_rad, high_rad, shift_rad = low_rad + MARGIN_RAD, high_rad - MARGIN_RAD, 0.0
            if described.limits and described.kind == "slide":
                shift_rad = low_rad - _slides_low_rad(described.limits, high_rad - low_rad)
            elif described.limits and self._draft.is_gripper(name):
                shift_rad = low_rad - MARGIN_RAD - described.limits[0]
            rest_rad = direction * self.turned_rad[index]
            rest_rad = math.remainder(rest_rad, math.tau) if excess_rad else rest_rad
            zero = round((self._zero_rad[index] + direction * shift_rad) / found.model.rad_per_count)
            travel_rad, offset = (low_rad - shift_rad, high_rad - shift_rad), held_offset(self._arm.servos[index])
            joints.append(
                ArmJoint(name, found, offset, zero % found.model.counts, direction, travel_rad, rest_rad - shift_rad)
            )
        return joints

    def _goes_both_ways(self, joint: FileJoint) -> bool:
        low_rad, high_rad = joint.limits or (-math.pi, math.pi)
        return (
            joint.kind == "hinge" and not self._draft.is_gripper(joint.name) and min(-low_rad, high_rad) > 2 * SHOWN_RAD
        )

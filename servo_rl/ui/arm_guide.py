"""The dialogues of `calibrate` for a whole arm."""

import math
import os
import sys
import threading
from contextlib import suppress
from functools import partial

import numpy as np
from rich.prompt import Prompt

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.bench.touch import HOW_TO_SWEEP, Touch
from servo_rl.driver.arm_writer import ArmDraft
from servo_rl.driver.calibrate import listed
from servo_rl.driver.calibrate_arm import FOLDED_RAD, ArmSweep, find_arm
from servo_rl.driver.limp_arm import LimpArm
from servo_rl.driver.scan import Found, OpenPort
from servo_rl.driver.touch import TouchRecording
from servo_rl.errors import SetupError
from servo_rl.mechanism.description import Description, FileJoint
from servo_rl.ui.guide import follow, until_it_works
from servo_rl.ui.results import say

# For each of the base's axes: its negative way, then its positive one. Left and right are the arm's own.
_WAYS = (("back", "forward"), ("to the arm's right", "to the arm's left"), ("down", "up"))
_SIDES = ("in front", "the arm's left", "above")  # from which each axis is seen
SHORTEST_LINK_M, ALONG = 0.02, 0.9
TORQUE_ON = "Torque is on, and will go off. Hold the arm, then press Enter"


def guide_arm(line: OpenPort, draft: ArmDraft) -> Bench:
    servos, arm = find_arm(line)
    say(f"Found: id {listed(servos)}.")
    if len(servos) > len(draft.joints):
        raise SetupError(f"The arm has {len(draft.joints)} joints, too few for them. Unplug the other servos.")
    try:
        if arm.torque_on:
            Prompt.ask(TORQUE_ON)
            arm.let_go()
        say("Torque is off. Turn the joints slowly: the gears are driven backwards.")
        return until_it_works(lambda: _measure(draft, servos, arm))
    except EOFError:
        raise SetupError("The input ended, and nothing was saved. With --from-lerobot, nothing is asked.") from None


def _measure(draft: ArmDraft, servos: list[Found], arm: LimpArm) -> Bench:
    say("1. Hold the arm in its zero pose, as well as you can by eye, then press Enter.")
    for name, joint in draft.joints.items():
        if draft.is_gripper(name):
            say(f"   {name} is closed.")
        elif (link_m := _link_m(draft.description, joint)).any() and _twists(draft.description, joint):
            say(f"   From the axis of {name}, the next joint's hinge lies {_words(link_m, _WAYS)}.")
        elif link_m.any():
            say(f"   From {name}, the arm runs {_words(link_m, _WAYS)}.")
    follow(lambda: "encoder counts " + " ".join(f"{count:.0f}" for count in arm.steady_rad() / arm.rad_per_count))
    sweep = ArmSweep(draft, servos, arm)

    say("2. Keep near that pose. Turn each joint alone by 20 degrees or more, and press Enter while it is there.")
    for place, name in enumerate(draft.joints):
        if spare := len(servos) - len(sweep.shown):
            until_it_works(partial(_show_joint, draft, servos, sweep, name, spare < len(draft.joints) - place))

    def travel() -> str:
        sweep.look()
        return "swept " + " ".join(f"{each:.0f}" for each in np.degrees(sweep.highest_rad - sweep.lowest_rad)) + " deg"

    def sweep_all() -> None:
        say("3. Turn every joint to both ends of its travel, then press Enter.")
        follow(travel)
        sweep.check_travel()

    until_it_works(sweep_all)
    say("4. Fold the arm into its rest pose, where it lies still without your hand, then press Enter.")
    follow(travel)
    return draft.save(sweep.joints(), "start again, and mind which way each joint is to turn.", seen_moving=True)


def _show_joint(draft: ArmDraft, servos: list[Found], sweep: ArmSweep, name: str, optional: bool) -> None:
    joint, since_rad = draft.joints[name], sweep.turned_rad
    if draft.is_gripper(name):
        move = "open it"
    elif joint.kind == "slide":
        move = f"slide it {_words(joint.axis, _WAYS)}"
    else:
        axis = int(np.abs(joint.axis).argmax())
        move = f"turn it {'anti' * bool(joint.axis[axis] > 0)}clockwise as seen from {_SIDES[axis]}"
        if (link_m := _link_m(draft.description, joint)).any() and not _twists(draft.description, joint):
            move += f", so that its link swings {_words(np.cross(joint.axis, link_m), _WAYS)}"
    say(f"   {name}: {move}." + " If it has no servo, just press Enter." * optional)

    def look() -> str:
        sweep.look()
        index, moves_rad = sweep.moved_most(since_rad)
        return f"id {servos[index].id} has turned {abs(math.degrees(moves_rad[index])):.0f} deg"

    follow(look)
    sweep.show(name, since_rad, optional)


def _carried(description: Description, joint: FileJoint) -> list[int]:
    """The joint, and all beyond it."""
    carried = [next(index for index, each in enumerate(description.joints) if each is joint)]
    for index, each in enumerate(description.joints):
        carried += [index] * (each.parent in carried)
    return carried


def _end_m(description: Description, joint: FileJoint) -> Array:
    """The known point that it carries which is furthest from it."""
    carried = _carried(description, joint)
    points_m = [point_m for at, point_m in description.points_m.values() if at in carried]
    points_m += [part.centre_m for part in description.parts if part.joint in carried]
    return max([joint.anchor_m, *points_m], key=lambda point_m: float(np.linalg.norm(point_m - joint.anchor_m)))


def _twists(description: Description, joint: FileJoint) -> bool:
    """Whether the rest of the arm lies along the joint's axis."""
    way_m = _end_m(description, joint) - joint.anchor_m
    return bool(abs(way_m @ joint.axis) > ALONG * np.linalg.norm(way_m))


def _link_m(description: Description, joint: FileJoint) -> Array:
    """From the joint to the next one, or to the end of its link, leaving out the way along its axis. Zero if short."""
    _, *beyond = _carried(description, joint)
    link_m = (description.joints[beyond[0]].anchor_m if beyond else _end_m(description, joint)) - joint.anchor_m
    across_m = link_m - (link_m @ joint.axis) * joint.axis
    return np.asarray(across_m if np.linalg.norm(across_m) > SHORTEST_LINK_M else 0 * link_m)


def _words(vector: Array, words: tuple[tuple[str, str], ...]) -> str:
    axis = int(np.abs(vector).argmax())
    return words[axis][int(vector[axis] > 0)]


def guide_touch(line: OpenPort, bench: Bench) -> tuple[Touch, list[str]]:
    """It needs no terminal, and no key unless torque is on."""
    recording = TouchRecording(line, bench)
    if recording.arm.torque_on:
        if sys.stdin.isatty():
            with suppress(EOFError):
                Prompt.ask(TORQUE_ON)
        elif np.abs(recording.pose_rad() - bench.resting_rad).max() > FOLDED_RAD:
            raise SetupError("Torque is on, and the arm would fall. Hold it, and switch its power off and on.")
        recording.arm.let_go()
    say(f"Torque is off. Close the gripper, and put its tip on the table. {HOW_TO_SWEEP}")
    say("It ends by itself once it has seen enough, or when you press Enter or leave the arm still.")
    entered, status = threading.Event(), ""
    threading.Thread(target=_wait_for_enter, args=(entered,), daemon=True).start()
    while recording.add() and not (entered.is_set() and recording.begun):
        entered.clear()
        if status != recording.status:
            say(f"   {(status := recording.status)}")
    return recording.finish()


def _wait_for_enter(entered: threading.Event) -> None:
    with suppress(OSError, ValueError):  # there may be no input at all
        while os.read(sys.stdin.fileno(), 1024):
            entered.set()

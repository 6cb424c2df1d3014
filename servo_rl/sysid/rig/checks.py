"""Holding a rig's twin against its recordings, whose units, gains or directions may not be the bench's."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from servo_rl.bench import Bench
from servo_rl.recording import Recording
from servo_rl.servos.motors import FROM_DATASHEET
from servo_rl.servos.parameters import MAX_DELAY_S
from servo_rl.sysid.rig.fit import RigFit
from servo_rl.sysid.rig.pieces import seconds
from servo_rl.sysid.validation import LEAST_MOTION_DEG, Finding

MOST_BEYOND_RAD = math.radians(25)  # of a joint's range: a real one passes the description's by a few degrees
LEAST_WIDEST_DEG = math.tau  # as much as a whole turn, if radians are taken for degrees
POOR_DEG, USELESS_DEG = 0.75, 1.5  # a real SO-101's twin is about 0.15° off
ODD_STIFFNESS, ABSURD_STIFFNESS = (
    1.3,
    1.45,
)  # times the model's, or that many times less. Twice the true gain shows as 1.5
ODD_ZERO_RAD = math.radians(15)
LEAST_ACCELERATION_RATIO = 0.7
MOSTLY_OBSTRUCTED = 0.5


def findings_before(bench: Bench, recordings: Mapping[Path, Recording]) -> Iterator[Finding]:
    """Those that need no twin."""
    spans_deg = {}
    for joint in (joint for joint in bench.joints if not joint.held):
        angles_rad = {name: each[joint.name].angle_rad for name, each in recordings.items() if joint.name in each}
        spans_deg[joint.name] = math.degrees(max(map(np.ptp, angles_rad.values()), default=0.0))
        for name, angle_rad in angles_rad.items():
            beyond_rad = np.abs(angle_rad - angle_rad.clip(joint.low_rad, joint.high_rad))
            if beyond_rad.max() > MOST_BEYOND_RAD:
                yield Finding(
                    f"{name} has {joint.name!r} at {math.degrees(angle_rad[beyond_rad.argmax()]):.0f}°, and its range "
                    f"is {joint.range_text}. Check the unit, and that the log counts from the bench's zero."
                )
                break
    if max(spans_deg.values()) < LEAST_WIDEST_DEG:
        yield Finding("The joints hardly move in the logs. Check the unit of the angles, or record larger moves.")
    elif still := [name for name, span_deg in spans_deg.items() if span_deg < LEAST_MOTION_DEG]:
        yield Finding(f"The logs hardly move {', '.join(still)}, so the twin knows little of that.", grave=False)


def findings_after(bench: Bench, recordings: Mapping[Path, Recording], fitted: RigFit) -> Iterator[Finding]:
    """`bench` has no twins."""
    advice = (
        "Check the bench's models, gains and supply voltage, the unit of the angles, and that they count in the "
        "description's directions. If the servos had a profile, give it with --profile-deg-s and --profile-deg-s2."
    )
    if fitted.obstructed_s > MOSTLY_OBSTRUCTED * seconds(list(recordings.values())):
        yield Finding(f"The best twin explains under half of the logs. If nothing touched the arm: {advice}")
    elif (error_deg := max(fitted.free_errors_deg.values())) > POOR_DEG:
        name = max(fitted.free_errors_deg, key=fitted.free_errors_deg.__getitem__)
        yield Finding(f"The twin of {name!r} is {error_deg:.1f}° off. {advice}", grave=error_deg > USELESS_DEG)
    yield from _odd_gain(bench, recordings, fitted)
    twins = {name: twin for name, twin in fitted.twin.servos.items() if name in fitted.free_errors_deg}
    if any(abs(twin.actuator.delay_s) > 0.97 * MAX_DELAY_S for twin in twins.values()):
        yield Finding("The fit needs the longest delay there is. Check that each goal is in the row that sent it.")
    if np.median([twin.actuator.acceleration_ratio for twin in twins.values()]) < LEAST_ACCELERATION_RATIO:
        yield Finding(
            "The servos seem to have had a lower limit on acceleration than arming sets. Give it with "
            "--profile-deg-s2: a new STS3215 has about 440."
        )
    for name, twin in twins.items():
        if twin.correction and abs(zero_rad := twin.correction.zero_rad) > ODD_ZERO_RAD:
            yield Finding(
                f"{name!r} carries its weight as if its zero were {math.degrees(abs(zero_rad)):.0f}° off. Check its "
                "zero and direction; `servo-rl calibrate --touch` corrects a zero.",
                grave=False,
            )


def _odd_gain(bench: Bench, recordings: Mapping[Path, Recording], fitted: RigFit) -> Iterator[Finding]:
    """A joint's lag shows its gain over its motor constant. One gain is often set for all, and wrongly stated."""
    ratios, gains = [], []
    for joint in (joint for joint in bench.joints if joint.name in fitted.free_errors_deg):
        found, usual = fitted.twin.servos[joint.name].actuator, joint.actuator
        ratios.append(found.gain_ratio / usual.gain_ratio * usual.kt_nm_a / found.kt_nm_a)
        gains += [each[joint.name].gains.p for each in recordings.values() if joint.name in each]
    # Where nobody has measured the gain's scale, or the manual disagrees, the model may be what is wrong.
    is_sure = all(j.model.source != FROM_DATASHEET and j.model.manual_gain_ratio == 1 for j in bench.joints)
    ratio, gain = float(np.median(ratios)), float(np.median(gains))
    if (oddness := max(ratio, 1 / ratio)) > ODD_STIFFNESS:
        yield Finding(
            f"The servos move as if their P gain were well {'above' if ratio > 1 else 'below'} {gain:.0f}. Give the "
            "gain and supply that the logs were recorded with, by --kp and --supply-v. LeRobot gives an STS3215 P 16.",
            grave=is_sure and oddness > ABSURD_STIFFNESS,
        )

"""Whose logs are wanted, and what a bench adds to them: each servo's model, gains, supply and range."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench, Joint
from servo_rl.errors import SetupError, shortened, suggest
from servo_rl.recording import Log
from servo_rl.sysid.logs.facts import ANGLE_UNITS, BY_MODEL, FRACTIONS, Facts, in_si, words

PERCENT_UNITS = {unit: size for unit, size in FRACTIONS.items() if size != 1}
_NUMBERED = re.compile(r"(?:(?:servo|motor|id|s|m) ?)?(\d+)")


class Subject(NamedTuple):
    """A whole bench, one servo by its name, or whichever servo the logs are of."""

    bench: Bench | None = None
    servo: str | None = None

    def choose(self, names: Collection[str]) -> dict[str, Joint | None]:
        """Of the servos that a file names, those to read, each with its joint on the bench. "" is an unnamed one."""
        if self.bench:
            return dict(_matched(names, self.bench))
        if self.servo is None and len(names) > 1:
            raise SetupError(
                f"it has several servos ({_listed(names)}). Give their bench file with --bench, or choose one with "
                "--servo."
            )
        chosen = [name for name in names if self.servo is None or words(name) in (words(self.servo), "")]
        if not chosen:
            raise SetupError(f"it has no servo named {self.servo!r}. {suggest(str(self.servo), names)}")
        return dict.fromkeys(chosen)

    def name_of(self, name: str, joint: Joint | None) -> str:
        return joint.name if joint else name and (self.servo or name)


def joint_named(name: str, bench: Bench) -> Joint | None:
    """By the servo's name or its joint's, in any case and punctuation, or else by its id."""
    text = words(name)
    if not text:
        return bench.joints[0] if len(bench.joints) == 1 else None
    for names in ([joint.name for joint in bench.joints], bench.description.names if bench.description else ()):
        for alike in (name.__eq__, lambda other: words(other) == text):
            if found := [joint for joint, other in zip(bench.joints, names, strict=False) if alike(other)]:
                return found[0]
    number = _NUMBERED.fullmatch(text)
    return next((joint for joint in bench.joints if number and joint.id == int(number[1])), None)


def _matched(names: Collection[str], bench: Bench) -> dict[str, Joint]:
    found = {name: joint for name in names if (joint := joint_named(name, bench))}
    own = [joint.name for joint in found.values()]
    lacking = [joint.name for joint in bench.joints if not joint.held and joint.name not in own]
    if "" in names and not found:
        raise SetupError(
            f"it does not say which of the bench's servos it is of. Name its columns as in {lacking[0]}.goal_deg and "
            f"{lacking[0]}.angle_deg, or leave out --bench."
        )
    # A servo that the bench does not have does no harm, unless it is one of the bench's under another name.
    if lacking and (unknown := [name for name in names if name not in found]):
        raise SetupError(
            f"the bench has no servo named {shortened(unknown[0])!r}, and this log has no {_listed(lacking)}. Give "
            "them the same names."
        )
    if twice := [name for name in own if own.count(name) > 1]:
        raise SetupError(f"it has {twice[0]!r} under two names. Rename or remove one.")
    return found


def _listed(names: Collection[str]) -> str:
    return ", ".join(map(shortened, list(names)[:12]))


def with_bench_facts(facts: Facts, joint: Joint | None) -> Facts:
    """The bench supplies what neither a flag nor the log's header says."""
    if joint is None:
        return facts
    known: dict[str, Any] = dict(zip(("kp", "ki", "kd"), map(float, joint.gains), strict=True))
    known |= {"model": joint.model.name, "supply_v": joint.supply_v}
    return facts._replace(**{key: value for key, value in known.items() if getattr(facts, key) is None})


def with_bench_profile(log: Log, joint: Joint | None) -> Log:
    """A log that states no profile is taken to have the cap on acceleration that both LeRobot and arming set."""
    if joint is None or log.states_profile:
        return log
    return replace(log, profile_acceleration_rad_s2=joint.model.profile_acceleration_rad_s2)


def angles_rad(numbers: Array, unit: str, model: str | None, joint: Joint | None) -> Array:
    if unit in PERCENT_UNITS:
        if joint is None or joint.continuous:
            raise SetupError("its angles are in percent of a range. Give a bench file that has the range with --bench.")
        low_rad, high_rad = joint.calibrated_rad or (joint.low_rad, joint.high_rad)
        return np.asarray(low_rad + (high_rad - low_rad) * (numbers + 100) / 200)
    if joint is None or ANGLE_UNITS[unit] is not BY_MODEL:
        return np.asarray(in_si(numbers, "angle", ANGLE_UNITS[unit], model))
    # A log has the counts that the servo reported, under the homing offset of its calibration.
    shift = (joint.homing_offset or 0) * (-1 if joint.model.family.offset_wraps else 1)
    counted_rad = joint.direction * (numbers - shift - joint.zero) * joint.model.rad_per_count
    return np.asarray((counted_rad - joint.middle_rad + np.pi) % (2 * np.pi) + joint.middle_rad - np.pi)

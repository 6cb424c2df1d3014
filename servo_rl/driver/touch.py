"""`calibrate --touch`: recording how a hand slides the tip over the table, and entering what that shows."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.bench.mounting import description_of
from servo_rl.bench.schema import BenchTable
from servo_rl.bench.touch import Touch, fit_touch
from servo_rl.driver import arming
from servo_rl.driver.arm_writer import place_joint
from servo_rl.driver.bench_writer import SAME_ZERO_COUNTS, BenchDraft, drop_twins, servo_tables
from servo_rl.driver.joint_servo import JointServo
from servo_rl.driver.limp_arm import LimpArm
from servo_rl.driver.scan import OpenPort
from servo_rl.errors import SetupError
from servo_rl.mechanism.angles import turn_rad
from servo_rl.mechanism.description import FileJoint

PERIOD_S = 0.02
SAME_POSE_RAD = math.radians(0.7)  # readings this near to the first of them are averaged into one pose
MOVED_RAD, BEGUN_MOVES = math.radians(2), 4
FIT_EVERY_S = 2.0
SURE_RAD, SHORTEST_S = math.radians(0.45), 20.0  # it ends by itself once it is this sure, and has gone on this long
# How long the arm may lie still: after a sweep that will do, after one that will not, and before any.
DONE_S, GIVEN_UP_S, UNTOUCHED_S = 3.0, 10.0, 30.0
AMPLE_S, LONGEST_S = 60.0, 120.0  # for a sweep that will do, and for any
ROUNDING_RAD = math.radians(0.11)  # of a range in the file


def check_touchable(bench: Bench) -> None:
    if not bench.description:
        raise SetupError(f"--touch needs the arm's shape, and {bench.path} has no robot or urdf. Add one.")
    if bench.described_ranges or not bench.port:
        raise SetupError(
            f"--touch corrects a calibration, and {bench.path} has none, or no port. Run `servo-rl calibrate` with "
            "--robot or --urdf first."
        )


class TouchRecording:
    """The poses of a limp arm, until they will do or the hand has stopped.

    Args:
        line: The bench's port.
        bench: As it was read from its file.

    Attributes:
        status: How it is going, for the user.
    """

    def __init__(self, line: OpenPort, bench: Bench) -> None:
        self._bench, self._file, bus = bench, BenchDraft(Path(str(bench.path))), line.bus(bench.baud)
        servos = [JointServo(bus, joint, "position") for joint in bench.joints]
        for servo in servos:
            arming.check_model(servo)
        self.arm, self.status = LimpArm(bus, servos), "waiting for the arm to move"
        self._sums_rad: list[Array] = []
        self._readings: list[int] = []
        self._first_rad = self._still_rad = np.full(len(servos), math.inf)
        self._moves, self._was_away = 0, True
        self._began_s = self._moved_s = self._fitted_s = math.nan
        self._touch: Touch | None = None

    @property
    def begun(self) -> bool:
        return self._moves > BEGUN_MOVES

    def pose_rad(self) -> Array:
        joints, middles_rad = self._bench.joints, np.array([joint.middle_rad for joint in self._bench.joints])
        from_zero_rad = self.arm.encoders_rad() - self.arm.rad_per_count * [joint.zero for joint in joints]
        return np.asarray(middles_rad + turn_rad(middles_rad, from_zero_rad * [joint.direction for joint in joints]))

    def add(self) -> bool:
        """Take one reading, and wait for the next. Returns whether to go on."""
        clock, pose_rad = self.arm.clock, self.pose_rad()
        now_s = clock.now_s
        if np.abs(pose_rad - self._first_rad).max() > SAME_POSE_RAD:
            self._first_rad = pose_rad
            self._sums_rad.append(0 * pose_rad)
            self._readings.append(0)
        self._sums_rad[-1] = self._sums_rad[-1] + pose_rad
        self._readings[-1] += 1
        away = np.abs(pose_rad - self._still_rad).max() > MOVED_RAD
        if away and self._was_away:  # a single reading may be nonsense
            self._still_rad, self._moved_s, self._moves = pose_rad, now_s, self._moves + 1
        self._was_away = away and not self._was_away
        if not self.begun:
            self._began_s = self._fitted_s = now_s
        elif now_s > self._fitted_s + FIT_EVERY_S:
            self._try_fit()
        clock.advance(max(now_s + PERIOD_S - clock.now_s, 0.0))
        touch, seconds = self._touch, now_s - self._began_s
        sure = touch is not None and seconds > (SHORTEST_S if touch.doubt_rad.max() < SURE_RAD else AMPLE_S)
        patience_s = DONE_S if touch else GIVEN_UP_S if self.begun else UNTOUCHED_S
        return not sure and seconds < LONGEST_S and now_s < self._moved_s + patience_s

    def finish(self) -> tuple[Touch, list[str]]:
        """Correct the bench file, or raise SetupError and leave it. Also returns notes for the user."""
        bench, touch, document = self._bench, self._fit(), self._file.document()
        tables, moved = servo_tables(document, self._file.path), False
        description = description_of(BenchTable.model_validate(document.unwrap()), self._file.path.parent)
        described = {joint.name: joint for joint in description.joints}
        for table, joint, name, error_rad in zip(
            tables, bench.joints, bench.mechanism.names, touch.errors_rad.tolist(), strict=False
        ):
            if not (counts := round(error_rad / joint.model.rad_per_count)):
                continue
            error_rad, moved = counts * joint.model.rad_per_count, moved or abs(counts) > SAME_ZERO_COUNTS
            table["zero"] = (joint.zero + joint.direction * counts) % joint.model.counts
            _shift(table, described[name], error_rad)
        document.setdefault("workspace", {}).update(table_m=round(touch.table_m, 4) + 0.0, touched=True)
        notes = drop_twins(document, self._file.path) if moved else []
        self._file.write(document)
        return touch, notes

    def _fit(self) -> Touch:
        poses_rad = np.array(self._sums_rad) / np.array(self._readings)[:, None]
        return fit_touch(self._bench.mechanism, poses_rad)

    def _try_fit(self) -> None:
        try:
            self._touch, self.status = self._fit(), "that will do, and more makes it surer"
        except SetupError:
            self._touch, self.status = None, "go on: near and far, upright and tilted"
        self._fitted_s = self.arm.clock.now_s


def _shift(table: Any, described: FileJoint, error_rad: float) -> None:
    """A joint's stops and rest pose stay where they are when its zero moves, and the description's limits go along."""
    if "range_deg" not in table:
        return
    ends_rad = np.radians(table["range_deg"])
    if "stops_deg" in table:
        stops_rad = np.radians(table["stops_deg"])
        at_limit = (ends_rad - np.array(described.limits or ends_rad)) * [-1, 1] > -ROUNDING_RAD
        ends_rad = np.where(at_limit & bool(described.limits), stops_rad, ends_rad)
        table["stops_deg"] = np.degrees(stops_rad - error_rad).round(1).tolist()
    rest_rad = math.radians(table["rest_deg"]) - error_rad if "rest_deg" in table else None
    place_joint(table, described, (ends_rad[0] - error_rad, ends_rad[1] - error_rad), rest_rad)

"""The classic Reacher, for any rig with a tip."""

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.servos.control import Control
from servo_rl.tasks.base import Derived
from servo_rl.tasks.points import checked_point, pose_for_point
from servo_rl.tasks.settle import CHATTER_COST, Settle

TOLERANCE, ROBOT_TOLERANCE = 0.03, 0.01  # of the reach
TRAINING_SHARE, SHORT_TRIP_SHARE, SHORT_TRIP = 0.6, 0.7, 0.4  # of an episode, of the episodes, and of the way
RESTLESS_COST, RESTLESS_RAD_S, THERE_RAD = 0.6, 0.2, 0.02  # the cost of moving this fast while this near the goal


class Arm(Settle):
    """Put the tip on a point. `goal_rad` is the point's inverse kinematics."""

    name = "arm"
    builtin_bench = "arm"
    judged_s = 0.0

    def __init__(self, bench: Bench, control: Control | None = None, rigs: int = 1) -> None:
        super().__init__(bench, control, rigs)
        mechanism = bench.mechanism
        if not (mechanism.tip_offset_m.any() or (bench.description and mechanism.reach_m)):
            raise SetupError("arm needs the length of every link. Give each [[servo]] a link_m, or name a `tip`.")
        # A tip cannot be asked to come closer than one count of an encoder moves it.
        robot_tolerance = max(ROBOT_TOLERANCE, float(self.own(bench.rad_per_count).max()))
        self.tolerance = robot_tolerance if self.on_arm and bench.description else TOLERANCE
        self._makes_short_trips = self.on_arm and type(self).draw_goal is Settle.draw_goal and self.goal_size is None
        if self._makes_short_trips:
            self.training_share = TRAINING_SHARE
        if not self.on_arm:
            self._chatter_cost = CHATTER_COST  # its tolerance is loose, so it can afford to be calmer

    @Derived
    def tip_m(self) -> Array:
        """[rigs, 3] in the base's frame, by the encoders."""
        return self.bench.mechanism.tip_m(self.whole_pose(self.angle_rad))

    @Derived
    def goal_m(self) -> Array:
        """[rigs, 3]: where the tip should be."""
        return self.bench.mechanism.tip_m(self.whole_pose(self.goal_rad))

    def goal_from_point(self, goal_m: object, near_rad: Array | None = None) -> Array:
        if self.goal_size is not None:
            return super().goal_from_point(goal_m)
        point_m, follows = checked_point(goal_m), near_rad is not None
        (from_rad,) = self.pose_rad if near_rad is None else self.whole_pose(near_rad)
        pose_rad = pose_for_point(self.bench, point_m, from_rad, self.moved, shielded=self.minds_poses, follows=follows)
        return self.own(pose_rad[None])

    def begin(self, which: Mask, reading: Reading, rng: np.random.Generator, goal_rad: Array | None = None) -> None:
        """Most of what there is to learn lies in the last degrees, so training makes many short trips."""
        if self._makes_short_trips and self.training and goal_rad is None:
            self.sense(reading)
            count, start_rad = int(which.sum()), self.angle_rad[which]
            share = np.where(rng.random((count, 1)) < SHORT_TRIP_SHARE, rng.uniform(0, SHORT_TRIP, (count, 1)), 1.0)
            goal_rad = start_rad + share * (self.draw_goal(rng, count) - start_rad)
        super().begin(which, reading, rng, goal_rad)

    def miss(self) -> Array:
        mechanism = self.bench.mechanism
        goal_m, tip_m = mechanism.tip_m([self.whole_pose(self.goal_rad), self.whole_pose(self.angle_rad)])
        return np.asarray(np.sqrt(np.square(goal_m - tip_m).sum(axis=1)) / mechanism.reach_m)

    def succeeded(self, misses: Array, stock_misses: Array | None) -> Mask:
        return np.asarray(misses[-1] <= self.tolerance)

    def _away(self) -> Array:
        """A joint that hunts across its gears' play wears them, and comes no closer."""
        if not self.on_arm:
            return super()._away()
        restless = np.minimum(np.abs(self.speed_rad_s) / RESTLESS_RAD_S, 1.0) * (np.abs(self.error_rad) < THERE_RAD)
        return np.asarray(super()._away() + RESTLESS_COST * restless)

    def _choose_joints(self) -> list[int]:
        """A joint that does not move the tip, such as a gripper's, is held too."""
        mechanism = self.bench.mechanism
        moving_tip = mechanism.carries[:, mechanism.tip_link] | self.moves_held_joints
        if not (joints := [index for index in super()._choose_joints() if moving_tip[index]]):
            raise SetupError("Every joint that moves the tip has hold = true. Remove that from one.")
        return joints

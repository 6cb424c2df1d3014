"""Position control of an arm: requests that keep it inside its workspace, and slide it along the boundaries.

Each joint may get to where it is heading before the others do. So a move towards a boundary counts as soon as it is
asked for, and a move away from it only once it has been measured. Slopes are [rigs, joints, boundaries].
"""

from typing import Any

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.bench.workspace import HOLDING_SHARE
from servo_rl.mechanism.clearance import UNMOVED_M
from servo_rl.safety.arrays import OUTWARDS, clip
from servo_rl.safety.goal_limit import EDGE_MARGIN_RAD
from servo_rl.safety.heading import SAG_S, Heading
from servo_rl.safety.overload import Overload
from servo_rl.safety.response import Response

APPROACH_S, RETREAT_S = 0.1, 0.12
SLACK_M = 0.0015  # so far past a boundary, an arm is stopped but not yet taken back
END_SLACK_RAD = 0.02  # likewise past an end of a range
OVERLOAD_SHARE = 0.15  # of its strength: so far past its boundary, a joint's load is shed
LEAST_LOAD = 0.4  # of a joint's strength: under less, its effort says too little of how heavy the arm is
SLIDING_STRIDES, PROJECTIONS = 4.0, 2
LEAST_LEVER_M = 0.01  # joints that barely change a gap are not swung far to widen it
STARTING_RAD = 0.03  # that a standing joint may soon have moved
# Boundaries are taken as flat until the arm may have used this share of its room, or every joint has turned this far.
FLAT_SHARE, FLAT_RAD = 0.7, 0.02
REFRESHED_SHARE = 0.6  # when one rig is due, those that are this near to it are worked out with it
TINY = 1e-9


def for_an_arm(bench: Bench, response: Response) -> Response:
    """What each joint's own shield is told of an arm that folds, whose ranges `ClearanceLimit` keeps.

    It lies at the ends of its ranges or a little past them, so its goals can keep no room there for its worst sag.
    """
    folds = np.array([joint.folds for joint in bench.joints])
    low_rad, high_rad = np.array([joint.armable_rad for joint in bench.joints]).T
    return response._replace(
        low_rad=low_rad - EDGE_MARGIN_RAD * folds,
        high_rad=high_rad + EDGE_MARGIN_RAD * folds,
        pull_below_duty=response.pull_below_duty * ~folds,
        pull_above_duty=response.pull_above_duty * ~folds,
    )


class ClearanceLimit:
    """Changes the requests that would take an arm out of `bench.workspace`.

    An arm that starts beyond a boundary, as in its rest pose, may stay there and may leave. It may go no further in.

    Args:
        bench: The rig.
        response: What the bench claims of its joints.
        rigs: How many rigs run side by side.
        top_speed_rad_s: Per joint, the fastest that its goal moves.
    """

    def __init__(self, bench: Bench, response: Response, rigs: int, top_speed_rad_s: Array) -> None:
        self._workspace, self._response, self._reach_m = bench.workspace, response, bench.mechanism.reach_m
        self.heading, self._overload = Heading(response, bench.period_s, rigs), Overload(bench, response, rigs)
        self._stride_rad, self._moves = top_speed_rad_s * bench.period_s, ~bench.held
        self._lead_rad = self.heading.most_sag_rad + 2 * self._stride_rad  # a goal gains nothing from more
        times_s = np.array([SAG_S, APPROACH_S, RETREAT_S])
        self._smooth, self._approach, self._retreat = (-np.expm1(-bench.period_s / times_s)).tolist()
        joints, boundaries, weak = len(bench.joints), bench.workspace.boundaries, len(bench.workspace.weak)
        self._gaps, self._loads = slice(boundaries - weak), slice(boundaries - weak, None)
        self._slack_m = np.array([SLACK_M] * (boundaries - weak) + [OVERLOAD_SHARE * self._reach_m] * weak, np.float32)
        self._least_flat_m = FLAT_RAD * bench.workspace.levers_m.sum(axis=0)
        self._load_shares = np.zeros((2, rigs, weak))  # of each weak joint's strength: measured, and by the bench
        self._flat_at_rad, self._ranges_rad = np.zeros((rigs, joints)), bench.ranges_rad[:, None]
        self._ends_rad = self._ranges_rad.repeat(rigs, axis=1)  # wider, while a joint lies past its range
        self._slopes = np.zeros((rigs, 2 * joints, boundaries), np.float32)  # and after those, their sizes
        # Room is counted from a floor, which is negative where an arm started beyond the boundary.
        self._room_m, self._floor_m, self._first_floor_m, self._flat_m = np.zeros((4, rigs, boundaries), np.float32)

    def reset(self, angle_rad: Array, rigs: Mask | slice) -> None:
        self.heading.reset(angle_rad[rigs], rigs)
        self._overload.reset(rigs)
        floor_m = np.minimum(self._workspace.room(angle_rad[rigs]).room_m - SLACK_M, 0.0)
        self._floor_m[rigs] = self._first_floor_m[rigs] = floor_m
        self._flat_m[rigs], self._load_shares[:, rigs] = -1.0, 0.0
        self._ends_rad[:, rigs] = OUTWARDS * np.maximum(OUTWARDS * self._ranges_rad, OUTWARDS * angle_rad[rigs])

    def limit(self, request_rad: Array, reading: Reading) -> Array:
        """Call it once for each reading, and then tell `heading` of the goal that was sent."""
        angle_rad, goal_rad = reading.angle_rad, self.heading.goal_rad
        to_go_rad, coasting_rad, _ = ways_rad = self.heading.follow(reading)
        # A joint at its effort limit may never get to its goal, and one that is overloaded may pass it.
        likely_rad = np.abs(coasting_rad) + STARTING_RAD
        self._refresh(angle_rad, clip(to_go_rad, -likely_rad, likely_rad))
        down_rad, up_rad = ways_rad.min(axis=0, initial=0.0) / 2, ways_rad.max(axis=0, initial=0.0) / 2

        lowest_rad, highest_rad = self._goal_bounds(angle_rad, np.array([down_rad, up_rad]) * 2)
        request_rad = clip(request_rad, *self._ends_rad)
        wanted_rad = request_rad - goal_rad
        step_rad = clip(wanted_rad, -self._stride_rad, self._stride_rad) / 2
        # Over a span of angles, a gap is least at the span's middle, less the size of its slope times half the span.
        spans_rad = angle_rad + down_rad + up_rad - self._flat_at_rad, down_rad - up_rad, -step_rad, np.abs(step_rad)
        changes_m = np.concatenate(spans_rad, axis=1, dtype=np.float32).reshape(len(goal_rad), 2, -1) @ self._slopes
        room_m, used_m = self._room_m + changes_m[:, 0], changes_m[:, 1]
        if self._load_shares.size:
            room_m[:, self._loads] -= self._excess_load_m(room_m[:, self._loads], reading)
        near = used_m > self._approach * room_m
        if len(rigs := np.flatnonzero(near.any(axis=1))):
            request_rad[rigs] = goal_rad[rigs] + self._step(wanted_rad[rigs], rigs, room_m[rigs], near[rigs])
        lead_rad = self._overload.leads_rad(self._lead_rad, reading)
        return clip(clip(request_rad, lowest_rad, highest_rad), angle_rad - lead_rad, angle_rad + lead_rad)

    def _goal_bounds(self, angle_rad: Array, to_go_rad: Array) -> Array:
        """The ends of the ranges are boundaries too. A first axis of two is towards the low end, then the high."""
        outermost_rad = np.minimum(OUTWARDS * self._ends_rad, OUTWARDS * angle_rad + END_SLACK_RAD)
        self._ends_rad = OUTWARDS * np.maximum(outermost_rad, OUTWARDS * self._ranges_rad)
        room_rad = OUTWARDS * (self._ends_rad - angle_rad - to_go_rad)
        step_rad = self._approach * (room_rad - clip(room_rad, -END_SLACK_RAD / 2, 0.0))
        return clip(self.heading.goal_rad + OUTWARDS * step_rad, *self._ends_rad)

    def _refresh(self, angle_rad: Array, to_go_rad: Array) -> None:
        """Work out the boundaries anew, halfway to where the arm is heading, for rigs that have moved far enough."""
        halfway_rad = angle_rad + to_go_rad / 2
        moved_m = np.abs(halfway_rad - self._flat_at_rad, dtype=np.float32) @ self._workspace.levers_m
        if not (moved_m > self._flat_m).any():
            return
        rigs = np.flatnonzero((moved_m > REFRESHED_SHARE * self._flat_m).any(axis=1))
        self._flat_at_rad[rigs], to_go_rad = halfway_rad[rigs], to_go_rad[rigs]
        self.heading.weigh(angle_rad[rigs], to_go_rad, rigs)
        room_m, slopes = self._workspace.room(halfway_rad[rigs])
        floor_m = self._floor_m[rigs]
        if floor_m.any():  # it rises as the arm leaves, but more slowly, so that joints can take turns in a tight spot
            now_m = room_m - np.maximum(to_go_rad[:, None] / 2 @ slopes, 0.0)[:, 0]
            trailing_m = now_m - np.minimum(now_m - self._first_floor_m[rigs], -now_m).clip(0.0) / 2
            self._floor_m[rigs] = floor_m = clip(trailing_m, floor_m, 0.0)
        self._slopes[rigs], self._room_m[rigs] = np.concatenate([slopes, np.abs(slopes)], axis=1), room_m - floor_m
        self._flat_m[rigs] = np.maximum(FLAT_SHARE * room_m, self._least_flat_m)

    def _excess_load_m(self, room_m: Array, reading: Reading) -> Array:
        """What each weak joint lacks of its room, because its load takes more effort than the bench says."""
        response, effort = self._response, 0.0 if reading.effort is None else reading.effort
        duty = np.abs(effort - reading.speed_rad_s / response.free_speed_rad_s)
        measured = (duty / (HOLDING_SHARE * self._overload.lasting_effort))[:, self._workspace.weak]
        claimed = 1 - (room_m + self._floor_m[:, self._loads]) / self._reach_m
        self._load_shares += self._smooth * (np.array([measured, claimed]) - self._load_shares)
        excess = np.maximum(self._load_shares[0] - self._load_shares[1], 0.0)
        return np.asarray(self._reach_m * claimed * excess / np.maximum(self._load_shares[1], LEAST_LOAD))

    def _step(self, wanted_rad: Array, rigs: Any, room_m: Array, near: Mask) -> Array:
        """For rigs that are `near` a boundary: along it, as near to the wanted way as can be, and back if past it."""
        slopes, goal_rad = self._slopes[rigs, : wanted_rad.shape[1]], self.heading.goal_rad[rigs]
        strides = np.abs(wanted_rad / self._stride_rad).max(axis=1, keepdims=True)
        step_rad = wanted_rad * (SLIDING_STRIDES / np.maximum(strides, SLIDING_STRIDES))
        spare_m = np.where(near, np.maximum(room_m, 0.0), np.inf)
        for _ in range(PROJECTIONS):
            step_rad += self._way_back(slopes, spare_m + (step_rad[:, None].astype(np.float32) @ slopes)[:, 0])
            step_rad = clip(step_rad, *(self._ends_rad[:, rigs] - goal_rad))
        step_rad = self._slowed(clip(step_rad, -self._stride_rad, self._stride_rad), slopes, room_m)
        spare_m = room_m + self._slack_m
        if spare_m.min() >= 0:
            return step_rad
        kinds = [kind for kind in (self._gaps, self._loads) if spare_m[:, kind].size]
        back_rad = self._retreat * sum(self._way_back(slopes[..., kind], spare_m[:, kind]) for kind in kinds)
        return step_rad + self._slowed(back_rad, slopes[..., self._gaps], spare_m[:, self._gaps])

    def _slowed(self, step_rad: Any, slopes: Array, room_m: Array) -> Array:
        """Each joint is slowed by the tightest of the boundaries that it moves towards."""
        towards_m_rad = np.maximum(np.sign(-step_rad, dtype=np.float32)[:, :, None] * slopes - UNMOVED_M, 0.0)
        used_m = np.abs(step_rad[:, None], dtype=np.float32) @ towards_m_rad
        shares = self._approach * np.maximum(room_m[:, None], 0.0) / (used_m + TINY)
        return np.asarray(step_rad * np.where(towards_m_rad > 0, shares, 1.0).min(axis=2, initial=1.0))

    def _way_back(self, slopes: Array, room_m: Array) -> Array:
        """The least turn that undoes each rig's worst lack of room. Held joints take no part."""
        rigs, worst = np.arange(len(room_m)), room_m.argmin(axis=1)
        slope = slopes[rigs, :, worst] * self._moves
        lack_m = np.maximum(-room_m[rigs, worst], 0.0)
        return np.asarray(slope * (lack_m / (np.square(slope).sum(axis=1) + LEAST_LEVER_M**2))[:, None])

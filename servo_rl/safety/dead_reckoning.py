"""Where a shaft would be if its encoder had frozen, and the duties that keep it in its range even so.

A standing angle may mean a shaft that sticks, which needs a harder push, or one that turns unseen. So a push is
allowed until the unseen shaft would be at an end, and is then taken back. Current, where a model senses it, tells
the two apart.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from servo_rl.bench import Joint
from servo_rl.errors import SafetyStop
from servo_rl.safety.load_observer import TRUSTED_FRICTION
from servo_rl.safety.response import JointResponse
from servo_rl.safety.stall import FRICTION_FLOOR, HARDER_DUTY, LOAD_ERROR_RATIO, following_duty
from servo_rl.stillness import NOISE_COUNTS

IDLE_DUTY, GENTLE_DUTY = 0.01, 0.05
FLICKER_S = 0.2
LEEWAY_RAD = math.radians(2)  # past the range, or a healthy shaft could never be nudged near its ends
# Of the model's stall current. By its datasheet a cold XL330 draws 0.83 of that, and a warm one less.
STALLED_SHARE, TURNING_SHARE = 0.62, 0.48
PROVING_RAD, UNDOING = math.radians(12), 6.0  # a run that shows the load, and how much more a turn back takes off it
TELLING_DUTY = 0.06  # the current of a stalled motor and of a turning one differ clearly with this much to spare
SURELY_TURNED_RAD, SURELY_TURNED_S = math.radians(5), 0.07
TRY_RAD = math.radians(2.5)  # how much further the unseen shaft may go for a push that is worth trying
RETRY_S = 0.3  # a brief blockage may have passed by then
BRISK_RAD_S, ABRUPT_SHARE = math.radians(30), 0.5  # a shaft this fast keeps more of its speed over one step
PUSHED_SHARE = 0.75  # of the duty for its speed, without which it may just be slowing down
LEAST_FRICTION, MOST_FRICTION = 0.7, 2.5  # times the model's


class Push(NamedTuple):
    """One joint at one tick."""

    angle_rad: float
    speed_rad_s: float
    duty: float  # over the step that has ended
    demanded_duty: float  # what the next command asks for
    load_duty: float  # as observed
    effort: float  # the duty that the servo reports
    current_a: float  # its size, or NaN without a sensor
    delay_s: float  # until the next command acts


@dataclass
class _Side:
    """The way towards one end, in one spell of standing. Duties are positive towards that end."""

    way: int
    end_rad: float
    tried_duty: float = -math.inf  # the demand for which the push was taken back, once it has been
    hardest_duty: float = -math.inf  # that it has had
    allowed_rad: float = 0.0  # how far past the end the unseen shaft may still go, on a further try
    withheld_s: float = 0.0


class DeadReckoning:
    """The furthest that one shaft could have gone since its encoder last moved."""

    def __init__(self, joint: Joint, response: JointResponse, period_s: float, in_position_control: bool) -> None:
        self._joint, self._response, self._period_s = joint, response, period_s
        self._lenient_duty = following_duty(joint, response.max_effort) if in_position_control else 0.0
        leeway_rad = LEEWAY_RAD * in_position_control  # the other modes keep further inside as it is
        self._ends_rad = joint.low_rad - leeway_rad, joint.high_rad + leeway_rad
        self.reset(0.0)

    def reset(self, angle_rad: float) -> None:
        self._heading, self._runs_rad, self._idle_a = 0.0, {-1: 0.0, 1: 0.0}, 0.0
        self._before = Push(angle_rad, 0.0, 0.0, 0.0, 0.0, 0.0, math.nan, 0.0)
        self._begin(self._before)

    def bounds(self, push: Push) -> tuple[float, float]:
        """The lowest and the highest duty. Call it once for each reading."""
        moved_rad = push.angle_rad - self._seen_rad
        if abs(moved_rad) > NOISE_COUNTS * self._response.rad_per_count:
            self._heading = math.copysign(1.0, moved_rad)
            for way, run_rad in self._runs_rad.items():
                run_rad += way * moved_rad * (1.0 if way == self._heading else UNDOING)
                self._runs_rad[way] = min(max(run_rad, 0.0), 2 * PROVING_RAD)
            self._begin(push)
            bounds = self._after_abrupt_stop(push)
        else:
            self._reckon(push)
            self.withholding = False
            bounds = self._bound(self._sides[0], push), self._bound(self._sides[1], push)
        if max(abs(push.effort), abs(self._before.effort)) < IDLE_DUTY and push.speed_rad_s == 0:
            self._idle_a = push.current_a  # a real XL330 reads 8 mA with no duty
        self._before = push
        return bounds

    def _begin(self, push: Push) -> None:
        """The encoder may have frozen within this step, so the load and the speed are those from before it."""
        before, heading = self._before, self._heading
        self._friction_duty = self._response.friction_under(before.load_duty)
        self._load_duty = before.load_duty - heading * (1 - TRUSTED_FRICTION) * self._friction_duty
        self._seen_rad, self._speed_rad_s = push.angle_rad, heading * max(heading * before.speed_rad_s, 0.0)
        self._unseen_rad = heading * max(heading * (self._speed_rad_s - push.speed_rad_s), 0.0) * self._period_s
        self._unchanged_s = math.inf
        self._turned_rad = self._turned_s = 0.0  # by the current's evidence
        self._sides = _Side(-1, self._ends_rad[0]), _Side(1, self._ends_rad[1])
        self.withholding = False  # a push that would move any healthy shaft

    def _after_abrupt_stop(self, push: Push) -> tuple[float, float]:
        """A shaft that loses its speed while it is pushed on has hit something, or its encoder has just frozen."""
        way, before = self._heading, self._before
        speed_rad_s, pushing_duty = way * before.speed_rad_s, min(way * before.duty, way * before.effort)
        if speed_rad_s > BRISK_RAD_S and way * push.speed_rad_s < ABRUPT_SHARE * speed_rad_s:
            spare_duty = min(pushing_duty, way * push.effort) - way * before.load_duty
            if spare_duty * self._response.free_speed_rad_s > PUSHED_SHARE * speed_rad_s:
                return (-math.inf, pushing_duty) if way > 0 else (-pushing_duty, math.inf)
        return -math.inf, math.inf

    def _reckon(self, push: Push) -> None:
        side = self._sides[int(push.duty > self._load_duty)]
        # The loop may be stiffer than the bench says, and then the servo reports more.
        pushing_duty = max(side.way * push.duty, side.way * (push.effort + self._before.effort) / 2)
        spare_duty = max(pushing_duty - side.way * self._load_duty - LEAST_FRICTION * self._friction_duty, 0.0)
        # Flicker is a sign of life, though a loose magnet flickers too. So it excuses only a gentle push.
        stood = abs(self._before.speed_rad_s) * self._period_s <= NOISE_COUNTS * self._response.rad_per_count
        flickers = stood and push.angle_rad != self._before.angle_rad
        self._unchanged_s = 0.0 if flickers else self._unchanged_s + self._period_s
        spare_duty *= self._unchanged_s > FLICKER_S or spare_duty > GENTLE_DUTY
        stall_share = self._stall_share(side, push) if spare_duty > TELLING_DUTY else math.nan
        if math.isnan(push.current_a):
            spare_duty = max(spare_duty - (LOAD_ERROR_RATIO - 1) * abs(self._load_duty) - self._friction_duty, 0.0)
            spare_duty *= self._proven(side) or side.withheld_s > 0 or side.way * push.duty > self._lenient_duty
        elif stall_share > STALLED_SHARE and not self._proven(side):  # a motor that lifts a load draws nearly as much
            spare_duty = 0.0
        steady_rad_s = side.way * spare_duty * self._response.free_speed_rad_s
        self._speed_rad_s += (steady_rad_s - self._speed_rad_s) * -math.expm1(-self._period_s / self._response.lag_s)
        self._unseen_rad += self._speed_rad_s * self._period_s
        self._check_current(push, stall_share)

    def _check_current(self, push: Push, stall_share: float) -> None:
        speed_rad_s = abs(self._speed_rad_s)
        if abs(push.effort) > 2 * TELLING_DUTY:  # this much tells by itself, even if the load is not as observed
            stall_share = self._stall_share(self._sides[int(push.effort > 0)], push)
            back_emf_duty = abs(push.effort) * (1 - stall_share)
            speed_rad_s = max(speed_rad_s, back_emf_duty * self._response.free_speed_rad_s)
        # No current at all is a servo that has dropped out, and a shaft that chatters may be back where it was.
        turns = stall_share < TURNING_SHARE and push.current_a > 0 and push.effort * self._before.effort >= 0
        self._turned_rad = turns * (self._turned_rad + speed_rad_s * self._period_s)
        self._turned_s = turns * (self._turned_s + self._period_s)
        if self._turned_rad > SURELY_TURNED_RAD and self._turned_s > SURELY_TURNED_S:
            raise SafetyStop(
                "frozen encoder",
                f"The encoder of {self._joint.name!r} is frozen: its current shows that the motor turns, but the "
                "angle does not change. Replace the servo.",
            )

    def _bound(self, side: _Side, push: Push) -> float:
        way, demanded_duty = side.way, side.way * push.demanded_duty
        coasting_rad = self._speed_rad_s * (self._response.lag_s + push.delay_s + 1.5 * self._period_s)
        past_rad = way * (push.angle_rad + self._unseen_rad + coasting_rad - side.end_rad)
        side.hardest_duty = max(side.hardest_duty, way * push.duty)
        if side.tried_duty == -math.inf:
            if past_rad <= 0 or way * self._unseen_rad <= 0:
                return way * math.inf
            side.tried_duty, side.allowed_rad = demanded_duty, -math.inf
        moving_duty = self._moving_duty(side)
        firm_duty = max(moving_duty, self._lenient_duty)
        firm = demanded_duty > firm_duty
        # A shaft that merely sticks must get its whole push before it is given up.
        whole_duty = firm_duty if math.isnan(push.current_a) else moving_duty
        given_up = side.hardest_duty > whole_duty - HARDER_DUTY
        if past_rad > side.allowed_rad:
            retries = math.isnan(push.current_a) and RETRY_S <= side.withheld_s < RETRY_S + self._period_s
            harder = not given_up and (firm or demanded_duty > side.tried_duty + HARDER_DUTY)
            side.allowed_rad = past_rad + TRY_RAD if retries or harder else -math.inf
            side.tried_duty = max(demanded_duty, side.tried_duty) if harder else side.tried_duty
        if firm and given_up:
            self.withholding, side.withheld_s = True, side.withheld_s + self._period_s
        if past_rad > side.allowed_rad:
            # Friction holds the rest of a true load, and a load that was misjudged would keep the shaft creeping.
            return self._load_duty - way * min(max(way * self._load_duty, 0.0), self._friction_duty)
        return way * (moving_duty if side.withheld_s else whole_duty)

    def _moving_duty(self, side: _Side) -> float:
        """What moves any healthy shaft under the observed load."""
        error_duty = (LOAD_ERROR_RATIO - 1) * abs(self._load_duty) + MOST_FRICTION * self._friction_duty
        return side.way * self._load_duty + error_duty + FRICTION_FLOOR

    def _proven(self, side: _Side) -> bool:
        """Gears can hold a load by friction alone, so only a shaft that last went this way has shown what it needs."""
        return self._runs_rad[side.way] > PROVING_RAD

    def _stall_share(self, side: _Side, push: Push) -> float:
        """The current as a share of a stalled motor's, or NaN where it tells nothing."""
        effort, current_a = side.way * push.effort, push.current_a  # sampled together, whatever the loop's true gain
        if effort <= TELLING_DUTY:
            return math.nan
        if self._joint.model.senses_supply_current:
            current_a = (current_a - self._idle_a) / effort
        return current_a * self._response.duty_per_amp / effort

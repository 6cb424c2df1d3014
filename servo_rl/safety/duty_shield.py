"""The shield in PWM and current control, where the firmware limits neither position nor speed."""

import math

import numpy as np

from servo_rl.backend import Array, Command, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.safety.arrays import OUTWARDS, clip
from servo_rl.safety.duty_limit import Margins
from servo_rl.safety.guard import Guard
from servo_rl.safety.response import Response
from servo_rl.servos.current import supply_command

SPEED_SHARE = 0.8  # of the speed limit
MARGIN_RAD, MARGIN_SHARE = math.radians(1.5), 0.02  # the first is for each joint: joints throw each other about
QUICKER = 1.15
ARRIVED_COUNTS = 4
CHANGE_WORTH_COUNTING = 1e-4
BREAKAWAY_DUTY = 0.012  # by which friction can drop when a stuck shaft starts to slide
BORNE_JUMP_RAD_S = math.radians(20)


def slowest_limit_rad_s(bench: Bench) -> Array:
    """Per joint. A shaft that breaks away jumps, and only the servo's own loop is quick enough to catch it."""
    # By the model and not the twin, so that identifying a servo cannot change what its bench may do.
    free_speed_rad_s = np.array([joint.supply_v / joint.model.actuator.kt_nm_a for joint in bench.joints])
    return np.asarray((BREAKAWAY_DUTY * free_speed_rad_s - BORNE_JUMP_RAD_S) / (1 - SPEED_SHARE))


class PwmShield:
    speed_share = SPEED_SHARE

    def __init__(self, bench: Bench, response: Response, rigs: int, simulated: bool) -> None:
        _check_speed_limit(bench)
        self._response, span_rad = response, response.high_rad - response.low_rad
        margin_rad = np.minimum(MARGIN_RAD * len(span_rad), MARGIN_SHARE * span_rad)
        margins = Margins(self.speed_share, margin_rad, response.max_effort, quicker=QUICKER)
        self.guard = Guard(bench, response, rigs, margins, simulated)
        self.profile_speed_rad_s, self.integral_share = response.max_speed_rad_s, np.ones_like(span_rad)
        self._period_s = bench.period_s
        self._effort_cap = np.tile(response.max_effort, (rigs, 1))
        self._sent_duty, self._felt_duty = np.zeros_like(self._effort_cap), np.zeros_like(self._effort_cap)

    def reset(self, angle_rad: Array, rigs: Mask | slice) -> None:
        self.guard.reset(angle_rad, rigs)
        self._sent_duty[rigs] = self._felt_duty[rigs] = 0.0

    def limit(self, request: Array, reading: Reading) -> Command:
        self._observe(reading)
        return self._command(request, reading)

    def steer(self, target_rad: Array, reading: Reading) -> Command:
        self._observe(reading)
        arrived = np.abs(target_rad - reading.angle_rad) < ARRIVED_COUNTS * self._response.rad_per_count
        target_rad = np.where(arrived, reading.angle_rad, target_rad)  # or friction would make it hunt
        return self._command(self.guard.limit.duty_towards(target_rad, reading), reading)

    def release(self, reading: Reading) -> Command:
        self._observe(reading)
        return self._command(np.zeros_like(reading.angle_rad), reading)

    def _observe(self, reading: Reading) -> None:
        follow = self._period_s / (self._period_s + reading.delay_s)
        self._felt_duty += follow * (self._sent_duty - self._felt_duty)
        self.guard.observe(self._felt_duty, reading)

    def _bounds(self, demanded_duty: Array, reading: Reading) -> Array:
        """[2, rigs, joints]: the lowest and the highest duty."""
        guard, cap = self.guard, self._effort_cap
        bounds = guard.limit.bounds(guard.limit.speeds(reading, guard.belief.speed_share), reading)
        if guard.estimate and (blind := guard.blind_bounds(clip(demanded_duty, *bounds), reading)) is not None:
            bounds = clip(bounds, *blind)
        return clip(bounds, -cap, cap)

    def _command(self, wanted: Array, reading: Reading) -> Command:
        self._sent_duty = duty = clip(wanted, *self._bounds(wanted, reading))
        return Command(duty.copy(), self._effort_cap, np.abs(duty - wanted) > CHANGE_WORTH_COUNTING)


class CurrentShield(PwmShield):
    """The current loop raises duty as the shaft speeds up, so the duty bounds go to the servo as its PWM cap."""

    speed_share = 0.98 * SPEED_SHARE

    def __init__(self, bench: Bench, response: Response, rigs: int, simulated: bool) -> None:
        super().__init__(bench, response, rigs, simulated)
        self._max_current_a = np.array(bench.max_current_a)
        self._at_supply = np.array([joint.model.senses_supply_current for joint in bench.joints])
        self._room_duty = np.zeros((2, *self._effort_cap.shape))  # how far the loop may stray from the duty sent

    def reset(self, angle_rad: Array, rigs: Mask | slice) -> None:
        super().reset(angle_rad, rigs)
        self._room_duty[:, rigs] = 0.0

    def limit(self, request: Array, reading: Reading) -> Command:
        self._observe(reading)
        response, speed_rad_s, most_a = self._response, self.guard.observer.speed_rad_s, self._max_current_a
        current_a = clip(request, -most_a, most_a)
        wanted = current_a * response.duty_per_amp + speed_rad_s * response.back_emf_duty_s
        lowest, highest = self._bounds(wanted, reading)
        self._sent_duty = duty = clip(wanted, lowest, highest)
        limited = (duty != wanted) | (current_a != request)
        # The cap has no sign, so it keeps duty within the bounds only where they straddle zero.
        cap = np.where(wanted > 0, highest, -lowest)
        free = (duty == wanted) & (lowest <= 0) & (highest >= 0)
        supply_a, supply_cap = supply_command(current_a, cap, duty, speed_rad_s, most_a)
        current_a, cap = np.where(self._at_supply, supply_a, current_a), np.where(self._at_supply, supply_cap, cap)
        self._room_duty = free * (OUTWARDS * cap - duty)
        return Command(np.where(free, current_a, np.copysign(most_a, duty)), np.where(free, cap, np.abs(duty)), limited)

    def _observe(self, reading: Reading) -> None:
        drift = self._response.back_emf_duty_s * (reading.speed_rad_s - self.guard.observer.speed_rad_s)
        self._sent_duty = self._sent_duty + clip(drift, *self._room_duty)
        super()._observe(reading)

    def _command(self, wanted: Array, reading: Reading) -> Command:
        """A duty: the loop is asked for more current than the cap lets it reach."""
        duty, _, limited, _ = super()._command(wanted, reading)
        self._room_duty[:] = 0.0
        return Command(np.copysign(self._max_current_a, duty), np.abs(duty), limited)


def _check_speed_limit(bench: Bench) -> None:
    for joint, least_rad_s in zip(bench.joints, slowest_limit_rad_s(bench).tolist(), strict=True):
        if joint.limits.max_speed_rad_s < least_rad_s:
            raise SetupError(
                f"Without its own position loop the {joint.model.name} ({joint.name!r}) cannot be held to "
                f"{math.degrees(joint.limits.max_speed_rad_s):g}°/s: it is so fast a motor that friction makes it "
                f"jump. Use position control, or raise max_speed_deg_s to {math.ceil(math.degrees(least_rad_s))}."
            )

"""From a shaft's motion to the speeds and duties that are safe for it. Every control mode stands on this."""

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.safety.arrays import clip
from servo_rl.safety.dead_reckoning import DeadReckoning, Push
from servo_rl.safety.duty_limit import DutyLimit, Margins
from servo_rl.safety.load_estimate import LoadEstimate, claimed_belief
from servo_rl.safety.load_observer import LoadObserver
from servo_rl.safety.response import Response


class Guard:
    """Keeps the belief about the load up to date, and the limits with it.

    Args:
        bench: The rig, as it is claimed to be.
        response: Its joints in the shield's terms.
        rigs: How many copies of it there are.
        margins: What the control mode keeps in hand.
        simulated: Whether the rigs are drawn around the bench, so that there is nothing to learn.
    """

    def __init__(self, bench: Bench, response: Response, rigs: int, margins: Margins, simulated: bool) -> None:
        period_s, self._cap = bench.period_s, response.max_effort
        quick = response._replace(free_speed_rad_s=margins.quicker * response.free_speed_rad_s)
        self.observer = LoadObserver(quick, period_s, rigs, trusts_claim=simulated)
        self.limit = DutyLimit(quick, period_s, self.observer, margins)
        self.estimate = None if simulated else LoadEstimate(response, period_s, rigs)
        self.belief = claimed_belief(response)
        self.limit.believe(self.belief)
        self.reckonings = [
            DeadReckoning(joint, response.of_joint(index), period_s, margins.sets_angle)
            for index, joint in enumerate(() if simulated else bench.joints)
        ]

    def reset(self, angle_rad: Array, rigs: Mask | slice) -> None:
        self.observer.reset(angle_rad[rigs], rigs)
        self.limit.reset(rigs)
        if self.estimate:
            self.estimate.reset(angle_rad[rigs], rigs)
            self._believe(self.estimate, angle_rad)
        for reckoning, joint_rad in zip(self.reckonings, angle_rad[0].tolist(), strict=False):
            reckoning.reset(joint_rad)

    def observe(self, duty: Array, reading: Reading, duty_std: Array | float = 0.0) -> None:
        """Take in the step that `reading` ended, with its mean duty and how well that is known."""
        self._duty = duty
        self.observer.filter(duty, reading)
        if self.estimate and self.observer.moving.any():
            self.estimate.update(self.observer, duty_std)
            self._believe(self.estimate, reading.angle_rad)
        self.observer.explain(self.belief)

    def blind_bounds(self, demanded_duty: Array, reading: Reading) -> Array | None:
        """[2, 1, joints]: the duties that are safe even if an encoder has frozen. Only a driver's readings tell."""
        if reading.current_a is None or reading.effort is None:
            return None
        load_duty = self.observer.holding_duty(reading.angle_rad, self.belief)
        duties = self._duty, clip(demanded_duty, -self._cap, self._cap), load_duty, reading.effort
        facts = np.concatenate([reading.angle_rad, self.observer.speed_rad_s, *duties, reading.current_a])
        pushes = (Push._make([*each, reading.delay_s]) for each in facts.T.tolist())
        return np.array([each.bounds(push) for each, push in zip(self.reckonings, pushes, strict=True)]).T[:, None]

    def _believe(self, estimate: LoadEstimate, angle_rad: Array) -> None:
        self.belief = estimate.belief(angle_rad)
        self.limit.believe(self.belief)

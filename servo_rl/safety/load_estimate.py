"""What a joint really carries, learned from its own motion. The bench's load is only the first guess."""

import math
from itertools import compress

import numpy as np

from servo_rl.backend import Array
from servo_rl.safety.load_observer import CLAIM_ERROR, SLOPE_STEP_RAD, Belief, LoadObserver
from servo_rl.safety.one_joint import clip
from servo_rl.safety.response import JointResponse, Response

TERMS = 7
LAG, DAMPING, FRICTION, CLAIM, CONSTANT, SINE, COSINE = range(TERMS)

# Standard deviations, before any motion.
INERTIA_STD_ARMATURES, INERTIA_STD_KG_M2 = 6.0, 0.01  # the larger counts
DAMPING_STD = 0.25
FRICTION_STD = 0.5
CLAIM_STD = 0.6
CONSTANT_STD = 0.08
LOAD_STD = 0.4  # of the effort cap

# What the joint's equation leaves out, as standard deviations of duty.
NOISE_DUTY = 0.015
NOISE_SHARE = 0.05  # of the duty
JITTER_PER_S2 = 200.0  # one count of the encoder passes for this many counts per s² of acceleration
INDEPENDENT_S = 0.08  # readings that come closer together say less each
DRIFT_PER_ROOT_RAD, DRIFT_PER_ROOT_S = 0.01, 0.005
FORGETTING_S = 14_400.0

MARGIN = 2.1  # standard deviations
LAG_SHARES = (0.9, 1.15)  # gears lose more when they drive than when they brake
# The limits bear this much error, so no caution is needed for it.
BORNE_LAG_S = 0.08
BORNE_SLOPE_PER_S = 2.8  # a slope times the free speed
MOST_SLOPE_CAUTION_PER_S = 20.0  # more would make a light shaft oscillate
OBSERVER_LAG_S, BORNE_OVERSPEED = 0.15, 1.15

CONTRADICTING_MARGIN, CONTRADICTING_RATIO = 3.0, 1.6
CONTRADICTING_LAG_S, CONTRADICTING_DUTY = 0.04, 0.02
FINDINGS = ("it is harder to speed up", "it is easier to speed up", "it pulls with another torque")


def claimed_beliefs(response: Response) -> list[Belief]:
    """Per joint. They serve a simulator, whose rigs are drawn around the bench."""
    below_duty, above_duty = (1 + CLAIM_ERROR) * response.holding_duty(_ends_rad(response)) * [[1], [-1]]
    ones, slope_per_rad = np.ones_like(response.lag_s), -CLAIM_ERROR * response.gravity_duty
    columns = 0.8 * response.lag_s, (1 + CLAIM_ERROR) * response.lag_s, slope_per_rad, ones, below_duty, above_duty
    return [Belief(*row) for row in np.transpose(columns).tolist()]


def _ends_rad(response: Response) -> Array:
    return np.asarray(np.nan_to_num([response.low_rad, response.high_rad], posinf=0.0, neginf=0.0))


class LoadEstimate:
    """A Kalman filter on the terms of one joint's equation. A sine in any phase stands for a weight or a spring.

    Args:
        joints: What the bench claims of its joints.
        index: Which of them this is.
        period_s: The control period.
    """

    def __init__(self, joints: Response, index: int, period_s: float) -> None:
        response: JointResponse = joints.of_joint(index)
        self._response, self._period_s = response, period_s
        ends_rad, load_std = _ends_rad(joints), LOAD_STD * response.max_effort
        self._ends = np.transpose([ends_rad[:, index], joints.holding_duty(ends_rad)[:, index]]).tolist()
        unknown_s = max(INERTIA_STD_ARMATURES * response.bare_lag_s, INERTIA_STD_KG_M2 * response.lag_s_per_kg_m2)
        lag_std_s = math.hypot(unknown_s, response.lag_s / 2)
        stds = [lag_std_s, DAMPING_STD, FRICTION_STD, CLAIM_STD, CONSTANT_STD, load_std, load_std]
        self._first_covariance = np.diag(np.square(stds))
        self._regained = self._first_covariance * (period_s / FORGETTING_S)
        self._findings = False, False, False
        self.reset(0.0)

    @property
    def contradiction(self) -> str:
        """How the joint differs from the bench beyond doubt, or nothing."""
        return " and ".join(compress(FINDINGS, self._findings))

    def reset(self, angle_rad: float) -> None:
        self._terms = np.array([self._response.lag_s, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0])
        self._covariance, self._start_rad = self._first_covariance.copy(), angle_rad
        self._poses = np.zeros((4, TERMS))  # the inputs at the two ends and at the present pose, and their slope there
        self._poses[:2, CLAIM:] = [self._load_inputs(*end) for end in self._ends]

    def update(self, observer: LoadObserver, duty_std: float, push_duty: float = 0.0) -> None:
        """Learn from the latest step. A standing shaft teaches nothing.

        `duty_std` is how well its duty is known, and `push_duty` is how much of that went to a swinging pendulum.
        """
        if observer.moving:
            self._correct(observer, observer.duty.smoothed - push_duty, duty_std)
        # Uncertainty grows back with time, so that a load which is changed under torque is learned too.
        self._covariance *= 1 - self._period_s / FORGETTING_S
        self._covariance += self._regained
        drift = DRIFT_PER_ROOT_S**2 + DRIFT_PER_ROOT_RAD**2 * abs(observer.speed_rad_s.smoothed)
        self._covariance[CONSTANT, CONSTANT] += drift * observer.moving * self._period_s

    def belief(self, angle_rad: float, claimed_duty: float, claimed_beyond_duty: float) -> Belief:
        """The estimate, less a margin for its uncertainty. It also judges the bench's claim.

        By the bench, the two duties hold the load at `angle_rad`, and SLOPE_STEP_RAD beyond it.
        """
        response, poses = self._response, self._poses
        here = self._load_inputs(angle_rad, claimed_duty)
        beyond = self._load_inputs(angle_rad + SLOPE_STEP_RAD, claimed_beyond_duty)
        poses[2, CLAIM:] = here
        poses[3, CLAIM:] = [(far - near) / SLOPE_STEP_RAD for near, far in zip(here, beyond, strict=True)]
        low_duty, high_duty, here_duty, slope = poses.dot(self._terms).tolist()
        variances = poses.dot(self._covariance).dot(poses.T).diagonal().tolist()
        low_std, high_std, here_std, slope_std = [math.sqrt(abs(each)) for each in variances]
        lag_s, lag_std_s = self._lag_s()

        lag_margin_s = CONTRADICTING_MARGIN * lag_std_s + CONTRADICTING_LAG_S
        borne_duty = (CONTRADICTING_RATIO - 1) * abs(claimed_duty) + CONTRADICTING_DUTY
        self._findings = (
            lag_s - lag_margin_s > CONTRADICTING_RATIO * response.lag_s,
            lag_s + lag_margin_s < response.lag_s / CONTRADICTING_RATIO,
            abs(here_duty - claimed_duty) > CONTRADICTING_MARGIN * here_std + borne_duty,
        )

        # A load that falls away ahead of the shaft speeds it up before the observer has noticed.
        slope_std_per_s = slope_std * response.free_speed_rad_s
        caution_per_s = clip(MARGIN * slope_std_per_s - BORNE_SLOPE_PER_S, 0.0, MOST_SLOPE_CAUTION_PER_S)
        most_lag_s = LAG_SHARES[1] * lag_s + max(MARGIN * lag_std_s - BORNE_LAG_S, 0.0)
        return Belief(
            least_lag_s=max(LAG_SHARES[0] * lag_s - lag_std_s, 0.8 * response.bare_lag_s),
            most_lag_s=max(most_lag_s, response.bare_lag_s),
            slope_per_rad=slope - caution_per_s / response.free_speed_rad_s,
            speed_share=min(BORNE_OVERSPEED / (1 + OBSERVER_LAG_S * slope_std_per_s), 1.0),
            below_duty=low_duty + MARGIN * low_std,
            above_duty=MARGIN * high_std - high_duty,
        )

    def _correct(self, observer: LoadObserver, duty: float, duty_std: float) -> None:
        free_rad_s = self._response.free_speed_rad_s
        motion = observer.acceleration_rad_s2 / free_rad_s, observer.speed_rad_s.smoothed / free_rad_s
        load = self._load_inputs(observer.angle_rad.smoothed, observer.claimed_duty.smoothed)
        inputs = np.array([*motion, observer.gear_friction_duty.smoothed, *load])

        # At the heaviest that the load may be, or the encoder's steps would soon prove it light.
        lag_s, lag_std_s = self._lag_s()
        jitter = (abs(lag_s) + lag_std_s) * JITTER_PER_S2 * self._response.rad_per_count / free_rad_s
        noise = NOISE_DUTY**2 + (NOISE_SHARE * duty) ** 2 + observer.unrest + duty_std**2 + jitter * jitter

        links = self._covariance.dot(inputs)
        gains = links / (links.dot(inputs) + noise * (INDEPENDENT_S / self._period_s))
        self._terms += gains * (duty - self._terms.dot(inputs))
        self._covariance -= np.multiply.outer(gains, links)

    def _lag_s(self) -> tuple[float, float]:
        """And its standard deviation."""
        return self._terms.item(LAG), math.sqrt(abs(self._covariance.item(LAG, LAG)))

    def _load_inputs(self, angle_rad: float, claimed_duty: float) -> tuple[float, float, float, float]:
        """For the terms from CLAIM on."""
        turned_rad = angle_rad - self._start_rad
        return claimed_duty, 1.0, math.sin(turned_rad), 1 - math.cos(turned_rad)

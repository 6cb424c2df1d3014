"""What a joint really carries, learned from its own motion. The bench's load is only the first guess."""

from itertools import compress

import numpy as np

from servo_rl.backend import Array, Mask
from servo_rl.safety import load_observer as observed
from servo_rl.safety.arrays import clip
from servo_rl.safety.load_observer import CLAIM_ERROR, SLOPE_STEP_RAD, Belief, LoadObserver
from servo_rl.safety.response import Response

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


def claimed_belief(response: Response) -> Belief:
    """For a simulator, whose rigs are drawn around the bench."""
    outward_duty = (1 + CLAIM_ERROR) * response.holding_duty(_ends_rad(response)) * [[[1]], [[-1]]]
    ones, slope_per_rad = np.ones_like(response.lag_s), -CLAIM_ERROR * response.gravity_duty
    return Belief(0.8 * response.lag_s, (1 + CLAIM_ERROR) * response.lag_s, slope_per_rad, ones, outward_duty)


def _ends_rad(response: Response) -> Array:
    return np.asarray(np.nan_to_num([response.low_rad, response.high_rad], posinf=0.0, neginf=0.0)[:, None])


class LoadEstimate:
    """A Kalman filter on the terms of the joint's equation. A sine in any phase stands for a weight or a spring.

    Args:
        response: What the bench claims of its joints.
        period_s: The control period.
        rigs: How many rigs run side by side.
    """

    def __init__(self, response: Response, period_s: float, rigs: int) -> None:
        self._response, self._period_s = response, period_s
        ones, zeros, load_std = np.ones_like(response.lag_s), 0 * response.lag_s, LOAD_STD * response.max_effort
        unknown_s = np.maximum(
            INERTIA_STD_ARMATURES * response.bare_lag_s, INERTIA_STD_KG_M2 * response.lag_s_per_kg_m2
        )
        scales = np.outer([DAMPING_STD, FRICTION_STD, CLAIM_STD, CONSTANT_STD], ones)
        stds = [np.hypot(unknown_s, response.lag_s / 2), *scales, load_std, load_std]
        self._first_terms = np.array([response.lag_s, ones, ones, ones, zeros, zeros, zeros]).T
        self._first_covariance = np.eye(TERMS) * np.square(stds).T[:, None]
        shape = (rigs, len(ones))
        self._terms, self._covariance = np.zeros((*shape, TERMS)), np.zeros((*shape, TERMS, TERMS))
        self._start_rad = np.zeros(shape)
        self._poses_rad = np.zeros((4, *shape))  # the two ends, the present pose, and one just beyond it
        self._poses_rad[:2] = _ends_rad(response)
        self._findings = np.zeros((len(FINDINGS), *shape), bool)

    @property
    def contradictions(self) -> list[str]:
        """Per joint of the first rig: how it differs from the bench beyond doubt, or nothing."""
        return [" and ".join(compress(FINDINGS, found)) for found in self._findings[:, 0].T.tolist()]

    def reset(self, angle_rad: Array, rigs: Mask | slice) -> None:
        self._terms[rigs], self._covariance[rigs] = self._first_terms, self._first_covariance
        self._start_rad[rigs] = angle_rad

    def update(self, observer: LoadObserver, duty_std: Array | float) -> None:
        """Learn from the latest step. A standing shaft teaches nothing. `duty_std` is how well its duty is known."""
        response, signals, period_s = self._response, observer.signals, self._period_s
        duty, covariance = signals[observed.DUTY], self._covariance
        inputs = self._load_inputs(signals[observed.ANGLE], signals[observed.HOLDING])
        inputs[..., LAG] = signals[observed.ACCELERATION] / response.free_speed_rad_s
        inputs[..., DAMPING] = signals[observed.SPEED] / response.free_speed_rad_s
        inputs[..., FRICTION] = signals[observed.GEAR_FRICTION]

        # At the heaviest that the load may be, or the encoder's steps would soon prove it light.
        lag_s = np.abs(self._terms[..., LAG]) + self._lag_std_s
        jitter = lag_s * JITTER_PER_S2 * response.rad_per_count / response.free_speed_rad_s
        noise = NOISE_DUTY**2 + (NOISE_SHARE * duty) ** 2 + observer.unrest + duty_std**2 + jitter**2

        links = (covariance @ inputs[..., None])[..., 0]
        variance = (links * inputs).sum(axis=-1) + noise * (INDEPENDENT_S / period_s)
        gains = links * (observer.moving / variance)[..., None]
        self._terms += gains * (duty - (self._terms * inputs).sum(axis=-1))[..., None]
        covariance -= gains[..., None] * links[..., None, :]
        # Uncertainty grows back with time, so that a load which is changed under torque is learned too.
        covariance += (self._first_covariance - covariance) * (period_s / FORGETTING_S)
        drift = DRIFT_PER_ROOT_S**2 + DRIFT_PER_ROOT_RAD**2 * np.abs(signals[observed.SPEED])
        covariance[..., CONSTANT, CONSTANT] += drift * observer.moving * period_s

    def belief(self, angle_rad: Array) -> Belief:
        """The estimate, less a margin for its uncertainty. It also judges the bench's claim."""
        response, poses_rad = self._response, self._poses_rad
        poses_rad[2], poses_rad[3] = angle_rad, angle_rad + SLOPE_STEP_RAD
        claimed_duty = response.holding_duty(poses_rad)
        inputs = self._load_inputs(poses_rad, claimed_duty)
        inputs[3] = (inputs[3] - inputs[2]) / SLOPE_STEP_RAD
        low, high, here, slope = (inputs * self._terms).sum(axis=-1)
        stds = np.sqrt(np.abs(((self._covariance @ inputs[..., None])[..., 0] * inputs).sum(axis=-1)))
        lag_s, lag_std_s = self._terms[..., LAG], self._lag_std_s

        lag_margin_s = CONTRADICTING_MARGIN * lag_std_s + CONTRADICTING_LAG_S
        self._findings[0] = lag_s - lag_margin_s > CONTRADICTING_RATIO * response.lag_s
        self._findings[1] = lag_s + lag_margin_s < response.lag_s / CONTRADICTING_RATIO
        borne_duty = (CONTRADICTING_RATIO - 1) * np.abs(claimed_duty[2]) + CONTRADICTING_DUTY
        self._findings[2] = np.abs(here - claimed_duty[2]) > CONTRADICTING_MARGIN * stds[2] + borne_duty

        # A load that falls away ahead of the shaft speeds it up before the observer has noticed.
        slope_std_per_s = stds[3] * response.free_speed_rad_s
        caution_per_s = clip(MARGIN * slope_std_per_s - BORNE_SLOPE_PER_S, 0.0, MOST_SLOPE_CAUTION_PER_S)
        most_lag_s = LAG_SHARES[1] * lag_s + np.maximum(MARGIN * lag_std_s - BORNE_LAG_S, 0)
        return Belief(
            least_lag_s=np.maximum(LAG_SHARES[0] * lag_s - lag_std_s, 0.8 * response.bare_lag_s),
            most_lag_s=np.maximum(most_lag_s, response.bare_lag_s),
            slope_per_rad=slope - caution_per_s / response.free_speed_rad_s,
            speed_share=np.minimum(BORNE_OVERSPEED / (1 + OBSERVER_LAG_S * slope_std_per_s), 1.0),
            outward_duty=np.array([low, -high]) + MARGIN * stds[:2],
        )

    @property
    def _lag_std_s(self) -> Array:
        return np.asarray(np.sqrt(np.abs(self._covariance[..., LAG, LAG])))

    def _load_inputs(self, angle_rad: Array, claimed_duty: Array) -> Array:
        inputs, turned_rad = np.zeros((*angle_rad.shape, TERMS)), angle_rad - self._start_rad
        inputs[..., CLAIM], inputs[..., CONSTANT] = claimed_duty, 1.0
        inputs[..., SINE], inputs[..., COSINE] = np.sin(turned_rad), 1 - np.cos(turned_rad)
        return inputs

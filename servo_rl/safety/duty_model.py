"""What duty a speed needs, learned while running: the declared load and motor may be far from the true ones."""

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.safety.response import Response

SPEED, LOAD, FRICTION = range(3)

# Standard deviations.
SPEED_DOUBT = 0.2
LOAD_DOUBT = 0.4  # of the declared load
UNDECLARED_LOAD_DOUBT = 0.03  # duty
FRICTION_DOUBT = 0.6  # of the expected friction
NOISE_DUTY = 0.02
TRANSIENT_NOISE = 0.7  # of a change in duty that the shaft has not yet followed

FORGETTING_S = 60.0
TYPICAL_DELAY_S = 0.02
LOOK_AHEAD_S = 0.04  # to the middle of the time for which a command acts
STANDING_S = 2.0  # how soon doubt fades while a shaft stands still
MOVING_S = 0.1  # and returns once it moves
CREEP_RAD_S = 0.15  # below this speed friction is overcome only in part, so that a shaft can come to rest


class DutyModel:
    """A Kalman filter on duty = terms · (speed / free speed, load shape, direction of motion)."""

    def __init__(self, response: Response, period_s: float, top_speed_rad_s: float, rigs: int) -> None:
        self._creep_rad_s = min(CREEP_RAD_S, top_speed_rad_s / 2)
        self._response, self._period_s = response, period_s
        self._follow = -np.expm1(-period_s / (response.lag_s + TYPICAL_DELAY_S + period_s / 2))
        ones, friction = np.ones_like(response.lag_s), response.friction_duty
        load_doubt = np.hypot(LOAD_DOUBT * response.gravity_duty, UNDECLARED_LOAD_DOUBT)
        doubts = np.array([SPEED_DOUBT * ones, load_doubt, FRICTION_DOUBT * friction])
        self._first_terms = np.array([ones, response.gravity_duty, friction])[:, None]
        self._first_covariance = (np.eye(3)[:, :, None] * doubts**2)[:, :, None]
        shape = (rigs, len(ones))
        self._terms, self._covariance = np.zeros((3, *shape)), np.zeros((3, 3, *shape))
        self._shape, self.applied_duty = np.zeros(shape), np.zeros(shape)
        self._caution = np.ones(shape)
        # As the shaft feels them, after its lag.
        self._felt_duty, self._felt_shape, self._unrest = np.zeros(shape), np.zeros(shape), np.zeros(shape)

    def reset(self, rigs: Mask | slice) -> None:
        self._terms[:, rigs], self._covariance[:, :, rigs] = self._first_terms, self._first_covariance
        self._caution[rigs] = 1.0
        for values in (self._shape, self.applied_duty, self._felt_duty, self._felt_shape, self._unrest):
            values[rigs] = 0.0

    def update(self, reading: Reading) -> None:
        """Learn from what `applied_duty` did."""
        speed_rad_s, terms = reading.speed_rad_s, self._terms
        duty_step = self.applied_duty - self._felt_duty
        self._felt_duty += self._follow * duty_step
        self._felt_shape += self._follow * (self._shape - self._felt_shape)
        self._unrest += self._follow * (duty_step * duty_step - self._unrest)
        self._shape = self._response.load_shape(reading.angle_rad + LOOK_AHEAD_S * speed_rad_s)

        # Doubt could forbid every duty that would move the shaft, and then nothing would ever lessen it.
        standing = (speed_rad_s == 0) / STANDING_S
        moving = (np.abs(speed_rad_s) > self._creep_rad_s) / MOVING_S
        self._caution += (moving * (1 - self._caution) - standing * self._caution) * self._period_s

        # A still shaft teaches nothing, unless it has been pushed harder than friction should bear.
        push = self._felt_duty - terms[LOAD] * self._felt_shape
        direction = np.sign(np.where(speed_rad_s == 0, push, speed_rad_s))
        teaches = (speed_rad_s != 0) | (np.abs(push) > terms[FRICTION])
        inputs = np.array([speed_rad_s / self._response.free_speed_rad_s, self._felt_shape, direction])
        links = (self._covariance * inputs).sum(axis=1)
        # Readings that come closer together say less each.
        noise = (NOISE_DUTY**2 + TRANSIENT_NOISE**2 * self._unrest) * (LOOK_AHEAD_S / self._period_s)
        gains = links * (teaches / ((links * inputs).sum(axis=0) + noise))
        terms += gains * (self._felt_duty - (terms * inputs).sum(axis=0))
        terms[SPEED].clip(0.5, 1.5, out=terms[SPEED])
        terms[FRICTION].clip(0.0, None, out=terms[FRICTION])
        self._covariance -= gains[:, None] * links
        self._covariance += (self._first_covariance - self._covariance) * (self._period_s / FORGETTING_S)

    def duty_for(self, speed_rad_s: Array) -> tuple[Array, Array]:
        """The duty that holds this speed in the present pose, and its standard deviation."""
        terms, covariance, shape = self._terms, self._covariance, self._shape
        speed, direction = speed_rad_s / self._response.free_speed_rad_s, (speed_rad_s / self._creep_rad_s).clip(-1, 1)
        variance = (
            speed * (covariance[SPEED, SPEED] * speed + 2 * covariance[SPEED, LOAD] * shape)
            + shape * (covariance[LOAD, LOAD] * shape + 2 * covariance[LOAD, FRICTION] * direction)
            + direction * (covariance[FRICTION, FRICTION] * direction + 2 * covariance[SPEED, FRICTION] * speed)
        )
        duty = terms[SPEED] * speed + terms[LOAD] * shape + terms[FRICTION] * direction
        return duty, self._caution * np.sqrt(np.abs(variance))

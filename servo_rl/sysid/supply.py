"""Watching the supply during excitation. A USB port gives 500 mA, and a stalled XL330 draws 1.5 A."""

import math

import numpy as np

from servo_rl.backend import Reading
from servo_rl.bench import Bench
from servo_rl.servos.control import Mode
from servo_rl.servos.current import supply_loop_duty
from servo_rl.sysid.excitation import free_speed_rad_s, stiffness_per_rad

FIRST_EFFORT = 0.9  # of the bench's limit: a servo that stalls against the limit itself looks jammed
LEAST_EFFORT = 0.1
SAFE_DROP = 0.15  # of the voltage at rest
LEAST_DROP_V = 0.3  # the reading has steps of 0.1 V
SMOOTHING_S = 0.06  # single readings catch the ripple of the servo's PWM
PATIENCE_S = 0.15  # between one back-off and the next


class SupplyWatch:
    """Lowers the excitation's effort when the supply sags, and works out what the supply can bear."""

    def __init__(self, bench: Bench) -> None:
        self.effort = FIRST_EFFORT * bench.limits.max_effort  # the most that the excitation may use
        self._bench = bench
        self._rest_v = math.nan
        self._drop_v = self._worst_drop_v = self._waited_s = 0.0
        self._drops_by_draw = self._draws_squared = 0.0

    @property
    def efforts(self) -> list[float]:
        """The most that each joint may use."""
        return [min(self.effort, FIRST_EFFORT * joint.limits.max_effort) for joint in self._bench.joints]

    @property
    def share_of_effort(self) -> float:
        """How much of its first effort is left."""
        return self.effort / (FIRST_EFFORT * self._bench.limits.max_effort)

    def observe(self, reading: Reading, mode: Mode) -> None:
        if reading.supply_v is None:
            return
        supply_v = float(reading.supply_v.min())
        if math.isnan(self._rest_v):
            self._rest_v = supply_v
        if reading.command is None:
            return
        duty, draw = self._duty_and_draw(reading, mode)
        self._drops_by_draw += (self._rest_v - supply_v) * draw
        self._draws_squared += draw**2
        self._drop_v += (self._rest_v - supply_v - self._drop_v) * -math.expm1(-self._bench.period_s / SMOOTHING_S)
        self._worst_drop_v = max(self._worst_drop_v, self._drop_v)
        self._waited_s += self._bench.period_s
        if self._drop_v > 0.6 * self._safe_drop_v and self._waited_s > PATIENCE_S:
            self.effort = min(self.effort, max(0.8 * min(duty, self.effort), LEAST_EFFORT))
            self._waited_s = 0.0

    def suggested_max_effort(self) -> float | None:
        """The effort at which the supply would bear a stall, if that is below the bench's limit."""
        if self._worst_drop_v < 0.7 * LEAST_DROP_V or self._drops_by_draw <= 0:
            return None
        stall_drop_v = len(self._bench.joints) * self._drops_by_draw / self._draws_squared
        effort = max(math.floor(100 * math.sqrt(self._safe_drop_v / stall_drop_v)) / 100, LEAST_EFFORT)
        return effort if effort < self._bench.limits.max_effort else None

    @property
    def _safe_drop_v(self) -> float:
        rated_v = max(joint.model.supply_range_v[0] for joint in self._bench.joints)
        return max(min(SAFE_DROP * self._rest_v, self._rest_v - rated_v), LEAST_DROP_V)

    def _duty_and_draw(self, reading: Reading, mode: Mode) -> tuple[float, float]:
        """The largest duty in use, and the supply's current as a share of one servo's stall at full duty."""
        assert reading.command
        joints, (setpoint, cap, *_) = self._bench.joints, reading.command
        back_emf = reading.speed_rad_s / [free_speed_rad_s(joint) for joint in joints]
        if mode.sets_angle:
            duty = (setpoint - reading.angle_rad) * [stiffness_per_rad(joint) for joint in joints]
        elif mode.sets_current:
            goal = setpoint / self._bench.max_current_a * self._bench.max_effort
            at_supply = [joint.model.senses_supply_current for joint in joints]
            duty = np.where(at_supply, supply_loop_duty(goal, back_emf), goal + back_emf)
        else:
            duty = setpoint
        duty = np.clip(duty, -cap, cap)
        return float(np.abs(duty).max()), float(np.maximum(duty * (duty - back_emf), 0).sum())

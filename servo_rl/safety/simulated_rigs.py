"""The joints' shields on many rigs that are drawn around the bench, compiled by numba. Only simulators import this."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from servo_rl.backend import Array, Command, Mask, Reading
from servo_rl.kernels.jit import digest_of, exact_kernel, let_kernels_call
from servo_rl.safety import duty_shield, position_shield
from servo_rl.safety.duty_shield import DutyShield
from servo_rl.safety.load_observer import SLOPE_STEP_RAD
from servo_rl.safety.one_joint import COMPILABLE
from servo_rl.safety.position_shield import PositionShield
from servo_rl.safety.response import Response

let_kernels_call(COMPILABLE)
_DIGEST = digest_of(sorted({Path(inspect.getfile(function)) for function in COMPILABLE}))


class SimulatedRigs:
    """Its methods are as the `Shield`'s. It has nothing to learn, and no encoder to doubt.

    Args:
        response: What the bench claims of its joints.
        shields: One for each joint, which every rig gets a copy of.
        rigs: How many run side by side.
    """

    def __init__(self, response: Response, shields: Sequence[PositionShield | DutyShield], rigs: int) -> None:
        self._response, self._period_s = response, shields[0].guard.observer.period_s
        self._sets_angle = isinstance(shields[0], PositionShield)
        self._shields = np.array([[_values(shield) for shield in shields]], _dtype(shields[0])).repeat(rigs, axis=0)
        self._shares = self._shields["loop"]["integral_share"].copy() if self._sets_angle else None
        self.integral_share = np.ones(len(shields)) if self._shares is None else self._shares[0]
        self._guarded = not (self._sets_angle and self._shields["goal"]["suffices"].all())
        if len(shields) > 1:  # an arm's twin may need these when its bench does not, and by then it is under torque
            kernels, no_rigs, nothing = _kernels(self._sets_angle), self._shields[:0], np.empty((0, len(shields)))
            kernels.observe(no_rigs, nothing, nothing, 0.0, nothing)
            kernels.bound(no_rigs, nothing, nothing)

    def reset(self, angle_rad: Array, which: Mask | slice) -> None:
        rigs, angle_rad = np.arange(len(angle_rad))[which], angle_rad[which]
        _kernels(self._sets_angle).reset(self._shields, rigs, angle_rad, self._claimed(angle_rad))

    def limit(self, request: Array, reading: Reading) -> Command:
        kernels, shields, angle_rad = _kernels(self._sets_angle), self._shields, reading.angle_rad
        if self._guarded:
            halfway_rad = angle_rad - reading.speed_rad_s * (self._period_s / 2)
            halfway_duty, slope_per_rad = self._claimed(halfway_rad), np.zeros(shields.shape)
            if self._sets_angle:
                slope_per_rad = (self._claimed(halfway_rad + SLOPE_STEP_RAD) - halfway_duty) / SLOPE_STEP_RAD
            ahead_rad = kernels.observe(shields, angle_rad, reading.speed_rad_s, reading.delay_s, halfway_duty)
            kernels.bound(shields, self._claimed(ahead_rad), slope_per_rad)
        command = Command(np.empty(shields.shape), np.empty(shields.shape), np.empty(shields.shape, bool), self._shares)
        kernels.limit(shields, np.ascontiguousarray(request, float), angle_rad, *command[:3])
        return command

    def _claimed(self, angle_rad: Array) -> Array:
        return np.ascontiguousarray(self._response.holding_duty(angle_rad))


def _parts(state: Any) -> dict[str, Any]:
    """Of a dataclass or a named tuple, the fields that a record can hold."""
    names = [each.name for each in fields(state)] if is_dataclass(state) else state._fields
    return {name: getattr(state, name) for name in names if name != "mechanism"}


def _dtype(state: Any) -> np.dtype[Any]:
    if np.isscalar(state):
        return np.dtype(bool if isinstance(state, bool) else float)
    return np.dtype([(name, _dtype(part)) for name, part in _parts(state).items()], align=True)


def _values(state: Any) -> Any:
    return state if np.isscalar(state) else tuple(_values(part) for part in _parts(state).values())


class _Kernels(NamedTuple):
    reset: Callable[..., None]
    observe: Callable[..., Array]
    bound: Callable[..., None]
    limit: Callable[..., None]


@cache
def _kernels(sets_angle: bool) -> _Kernels:
    """Each runs the control mode's function of the same name on every joint of every rig."""
    mode: Any = position_shield if sets_angle else duty_shield
    reset_one, observe_one, bound_one, limit_one = mode.reset, mode.observe, mode.bound, mode.limit

    def reset(shields: Any, rigs: Any, angle_rad: Array, claimed_duty: Array) -> None:
        for row, joint in np.ndindex(angle_rad.shape):
            reset_one(shields[rigs[row], joint], angle_rad[row, joint], claimed_duty[row, joint])

    def observe(shields: Any, angle_rad: Array, speed_rad_s: Array, delay_s: float, claimed_duty: Array) -> Array:
        ahead_rad = np.empty(shields.shape)
        for at in np.ndindex(shields.shape):
            observe_one(shields[at], angle_rad[at], speed_rad_s[at], delay_s, claimed_duty[at])
            ahead_rad[at] = shields[at].guard.ahead_rad
        return ahead_rad

    def bound(shields: Any, trusted_duty: Array, slope_per_rad: Array) -> None:
        for at in np.ndindex(shields.shape):
            bound_one(shields[at], trusted_duty[at], slope_per_rad[at])

    def limit(shields: Any, request: Array, angle_rad: Array, setpoint: Array, cap: Array, limited: Mask) -> None:
        for at in np.ndindex(shields.shape):
            setpoint[at], cap[at], limited[at] = limit_one(shields[at], request[at], angle_rad[at])

    tag = f"{'position' if sets_angle else 'duty'}_{_DIGEST}"
    return _Kernels._make(exact_kernel(each, tag) for each in (reset, observe, bound, limit))

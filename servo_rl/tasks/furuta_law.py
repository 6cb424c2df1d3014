"""The textbook controller of a rotary pendulum: pump its energy, and catch it with a linear quadratic regulator.

The energy law is after Åström and Furuta, "Swinging up a pendulum by energy control", Automatica 36 (2000).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.tasks.base import Observation
from servo_rl.tasks.furuta import Furuta
from servo_rl.tasks.furuta_regulator import regulator


class LawGains(NamedTuple):
    """Each is positive and has no unit, so the defaults are a fair start on any pendulum."""

    pumping_gain: float = 12.0
    pumping_speed: float = 2.0  # of the model's swing speed
    spare_energy: float = 0.1  # aimed for, beyond what just reaches the top
    sine_weight: float = 0.4  # these two suit the law to a motor that sets speed rather than acceleration
    speed_weight: float = 0.3
    lead: float = 0.4  # how far ahead it looks, in the delay and half of the motor's lag
    centring: float = 0.2  # of the pendulum's rate
    catch_rad: float = 0.9
    arm_cost: float = 0.05  # the regulator's weights, beside the lean's
    effort_cost: float = 0.6
    delay_share: float = 1.0  # of the model's delay, which the regulator allows for
    friction_share: float = 0.5  # of the motor's dry friction, which it makes up for


class EnergyAndLqr:
    """An actor that reads `task`'s own observation, so it knows just what a policy knows.

    Args:
        task: Its model and its scales.
        gains: One set for all rigs, or one for each.
    """

    def __init__(self, task: Furuta, gains: Sequence[LawGains] = (LawGains(),)) -> None:
        self._task, self._gains = task, LawGains(*np.array(gains).T[:, :, None])
        regulators = {
            each: regulator(task.model, 1.0, each.arm_cost, each.effort_cost, each.delay_share * task.model.delay_s)
            for each in set(gains)
        }
        self._regulator = np.array([regulators[each] for each in gains])

    def __call__(self, observation: Observation) -> Array:
        task, model, gains = self._task, self._task.model, self._gains
        interface, columns = task.policy_interface, np.asarray(observation, float).T[:, :, None]
        seen = {
            name: signal.decode(each) for (name, signal), each in zip(interface.inputs.items(), columns, strict=True)
        }
        off_centre_rad, lean_rad = seen["position"] - task.centre_rad, np.arctan2(seen["sin_lean"], seen["cos_lean"])
        asked_rad_s = model.free_speed_rad_s * task.duty_for(seen["recent_action"], seen["speed"])
        state = np.hstack([off_centre_rad, seen["speed"], lean_rad, seen["lean_speed"], asked_rad_s])
        balancing_rad_s = (state * self._regulator).sum(axis=1, keepdims=True)

        swing = seen["lean_speed"] / (model.rate_rad_s * np.sqrt(seen["shortness"]))
        lack = gains.spare_energy - (swing * swing / 4 + (seen["cos_lean"] - 1) / 2)
        ahead = gains.lead * (model.delay_s + model.lag_s / 2) * model.rate_rad_s
        cos, sin = np.cos(lean_rad + ahead * swing), np.sin(lean_rad + ahead * swing)
        swing = swing + ahead * seen["sin_lean"]
        way = swing * cos + sin * (gains.sine_weight + gains.speed_weight * (swing * swing - cos))
        push = np.tanh(gains.pumping_gain * lack * way) + interface.inputs["first_push"].encode(seen["first_push"])
        pumping_rad_s = gains.pumping_speed * model.swing_speed_rad_s * push
        pumping_rad_s -= gains.centring * model.rate_rad_s * off_centre_rad

        duty = np.where(np.abs(lean_rad) < gains.catch_rad, balancing_rad_s, pumping_rad_s) / model.free_speed_rad_s
        duty = model.against_friction(duty, gains.friction_share)
        return np.asarray(interface.output.encode(task.request_for_duty(duty, seen["speed"])).clip(-1, 1))

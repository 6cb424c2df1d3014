"""A pendulum that swings freely on the end of a servo's level arm."""

import math
from functools import cached_property

import numpy as np

from servo_rl.backend import Array, Mask, Reading
from servo_rl.bench import Bench
from servo_rl.errors import SafetyStop
from servo_rl.servos.control import MODES, Control
from servo_rl.tasks.base import Obstacle, Task
from servo_rl.tasks.driving import Drive
from servo_rl.tasks.furuta_hanging import Damper
from servo_rl.tasks.furuta_model import FurutaModel, find_pendulum, furuta_model
from servo_rl.tasks.furuta_obstacles import worst_obstacle
from servo_rl.tasks.interface import Signal
from servo_rl.tasks.lean_estimate import LeanEstimate, wrapped

CATCHING_S = 1.5  # beyond three times the quickest swing-up, before the judging begins
LONGEST_EPISODE_S = 20.0
UPRIGHT_START_SHARE, HANGING_START_SHARE, START_RANGE_SHARE = 0.15, 0.35, 0.7  # in training. The rest start anywhere
NEAR_RAD, FINE_RAD = 0.45, 0.12
MEMORY_RADIANS, QUIET_SENSOR_RAD = 0.22, 0.002  # the estimate's memory, in radians of a swing. A noisier one needs more
STILL_ENERGY = 0.01  # `first_push` fades out at twice this
PLAY_RAD = math.radians(0.25)  # a turn back by twice this counts as a reversal
NEAR_SHARE, ENERGY_COST, OFF_CENTRE_COST, CHATTER_COST, REVERSAL_COST_S = 0.6, 1.2, 0.5, 0.1, 0.03
HANGING_FOR_S, SLOWEST_HANGING_S, CENTRED_SHARE = 0.2, 20.0, 0.4


class Furuta(Task):
    """Swing a rotary pendulum up and balance it. `error_rad` is the pendulum's angle from upright, by its sensor."""

    name = "furuta"
    controls = ("pwm", "current")
    builtin_bench = "furuta"
    joints = 1
    goal_size = 0
    allowed_miss = math.radians(15)
    episode_s = 8.0
    judged_s = 2.0
    training_share = 0.4
    sure_success_rate = 0.95  # or one lucky episode would keep a policy that rocks
    runs_on = True
    travel_cost = 3.0  # near the top, or the arm rocks to and fro as it balances

    def __init__(self, bench: Bench, control: Control | None = None, rigs: int = 1) -> None:
        self.passive_joints = (find_pendulum(bench),)
        super().__init__(bench, control, rigs)
        self.estimate = LeanEstimate(self.model, rigs, self.step_s)
        self._recent_action, self._play, self._reversal, self._roomy_way = np.zeros((4, rigs, 1))

    @cached_property
    def model(self) -> FurutaModel:
        """The pendulum and its arm in a few numbers, from which every scale follows."""
        return furuta_model(self.bench, self.moved[0], self.sensor_index(self.passive_joints[0]))

    def draw_pose(self, rng: np.random.Generator, count: int, training: bool) -> Array:
        share = START_RANGE_SHARE if training else CENTRED_SHARE
        return self.centre_rad + share * self.half_range_rad * rng.uniform(-1, 1, (count, 1))

    def draw_passive(self, rng: np.random.Generator, count: int, training: bool) -> dict[str, Array]:
        draw, kind = rng.uniform(-1, 1, (count, 1)), rng.random((count, 1))
        lean_rad = math.pi + math.radians(2) * draw
        if training:
            elsewhere_rad = np.where(kind < UPRIGHT_START_SHARE, NEAR_RAD / 2, math.pi) * draw
            lean_rad = np.where(kind > 1 - HANGING_START_SHARE, lean_rad, elsewhere_rad)
        return {self.passive_joints[0]: wrapped(self.model.upright_rad + lean_rad)}

    def begin(self, which: Mask, reading: Reading, rng: np.random.Generator, goal_rad: Array | None = None) -> None:
        super().begin(which, reading, rng, goal_rad)
        self.estimate.reset(which, self.passive(self.passive_joints[0]), self.speed_rad_s)
        self._recent_action[which] = self._play[which] = self._reversal[which] = 0.0
        self._roomy_way[which] = np.copysign(1.0, self.centre_rad - self.angle_rad[which])

    def advance(self, action: Array, reading: Reading, goal_rad: Array | None = None) -> None:
        super().advance(action, reading, goal_rad)
        self.estimate.update(
            self.passive(self.passive_joints[0]), self.speed_rad_s, self._signal("lean_speed").memory_s
        )
        kept = math.exp(-self.step_s / self._signal("recent_action").memory_s)
        self._recent_action = action + kept * (self._recent_action - action)
        self._roomy_way[self._roomy_way * self.scaled(self.angle_rad) > 0.5] *= -1
        play = np.minimum(np.maximum(self._play + self.speed_rad_s * (self.step_s / PLAY_RAD), -1.0), 1.0)
        self._play, self._reversal = play, np.abs(play - self._play) / 2

    def sense(self, reading: Reading) -> None:
        super().sense(reading)
        self.error_rad = wrapped(self.model.upright_rad - self.passive(self.passive_joints[0]).position)

    def declare_inputs(self) -> dict[str, Signal]:
        """The `near_` inputs fade away from the top, so that a linear law in these can both pump and balance."""
        model = self.model
        rate_rad_s, position = model.rate_rad_s, Signal.of("rad", self.half_range_rad, self.centre_rad)
        memory_s = MEMORY_RADIANS / rate_rad_s * max(model.noise_rad / QUIET_SENSOR_RAD, 1.0) ** 0.4
        return {
            "position": position,
            "speed": Signal.of("rad/s", 1.5 * model.swing_speed_rad_s),
            "cos_lean": Signal(""),
            "sin_lean": Signal(""),
            "lean_speed": Signal.of("rad/s", 1.5 * rate_rad_s, memory_s=memory_s),
            "energy": Signal.of("", 0.4, curve="tanh"),
            "pumping": Signal.of("rad/s", 0.2 * rate_rad_s, curve="tanh"),
            "pumping_ahead": Signal.of("", 0.2, curve="tanh"),
            "first_push": Signal.of("", STILL_ENERGY),
            "shortness": Signal.of("", 0.2, 1.0),
            "nearness": Signal.of("rad", NEAR_RAD),
            "near_position": Signal.of("rad", self.half_range_rad / 2),
            "near_speed": Signal.of("rad/s", 2 * FINE_RAD * model.kick_speed_rad_s),
            "near_lean": Signal.of("rad", FINE_RAD),
            "near_lean_speed": Signal.of("rad/s", FINE_RAD * rate_rad_s),
            "heading": Signal.of("rad/s", 0.02 * model.kick_speed_rad_s, curve="tanh"),
            "recent_action": Signal.of("", memory_s=model.delay_s),
            "last_action": Signal(""),
        }

    def input_values(self) -> dict[str, Array]:
        width_rad, still = self._signal("nearness").scale[0], self._signal("first_push").scale[0]
        estimate, lean_rad, energy = self.estimate, self.estimate.lean_rad, self.estimate.energy
        cos, sin, near = np.cos(lean_rad), np.sin(lean_rad), np.exp(-np.square(lean_rad / width_rad))
        return {
            "position": self.angle_rad,
            "speed": self.speed_rad_s,
            "cos_lean": cos,
            "sin_lean": sin,
            "lean_speed": estimate.free_speed_rad_s,
            "energy": energy,
            "pumping": -energy * estimate.free_speed_rad_s * cos,  # an acceleration of this sign adds what energy lacks
            "pumping_ahead": -energy * sin,
            "first_push": self._roomy_way * np.maximum(2 * still - 1 - energy, 0.0),  # or it might never start
            "shortness": estimate.shortness,
            "nearness": near * width_rad,
            "near_position": near * (self.angle_rad - self.centre_rad),
            "near_speed": near * self.speed_rad_s,
            "near_lean": near * lean_rad,
            "near_lean_speed": near * estimate.free_speed_rad_s,
            "heading": self.speed_rad_s,
            "recent_action": self._recent_action,
            "last_action": self.action,
        }

    def declare_output(self) -> tuple[str, Signal]:
        """A servo that is far stronger than its pendulum needs is not given its whole effort to explore with."""
        meaning, full = super().declare_output()
        share = min(self.model.kick_duty / self.own_joints[0].limits.max_effort, 1.0)
        return meaning, full if MODES[self.control].sets_angle else Signal.of(full.unit, share * full.scale[0])

    def reward(self) -> Array:
        lean_rad = np.abs(self.estimate.lean_rad)
        far = 1 - np.exp(-np.square(lean_rad / NEAR_RAD))
        away = NEAR_SHARE * far + (1 - NEAR_SHARE) / math.pi * lean_rad + ENERGY_COST * np.abs(self.estimate.energy)
        wear = OFF_CENTRE_COST * np.square(self.scaled(self.angle_rad)) + REVERSAL_COST_S / self.step_s * self._reversal
        wear += self.travel_cost * (1 - far) * np.abs(self.speed_rad_s) / self.model.kick_speed_rad_s
        return np.asarray(-(away + wear)[:, 0] - CHATTER_COST * self.chatter())

    def request_for_duty(self, duty: Array, speed_rad_s: Array) -> Array:
        """That duty, or in current control the current that it would drive at this speed."""
        if not MODES[self.control].sets_current:
            return duty
        joint = self.own_joints[0]
        return (duty * joint.supply_v - joint.actuator.kt_nm_a * speed_rad_s) / joint.actuator.resistance_ohm

    def duty_for(self, action: Array, speed_rad_s: Array) -> Array:
        """The duty that an action comes to at this speed."""
        at_zero, at_full = (self.request_for_duty(np.array(duty), speed_rad_s) for duty in (0.0, 1.0))
        return (self.policy_interface.output.decode(action) - at_zero) / (at_full - at_zero)

    def prepare_rig(self, drive: Drive) -> None:
        """Let the pendulum hang, with the arm near its centre."""
        if MODES[self.control].sets_angle:  # the stock controller, under which it never left the bottom
            return
        name, estimate = self.passive_joints[0], LeanEstimate(self.model, self.rigs, self.step_s)
        self.sense(drive.reading)
        estimate.reset(np.ones(self.rigs, bool), self.passive(name), self.speed_rad_s)
        damper, hung_s = Damper(self.model, estimate), 0.0
        for _ in range(math.ceil(SLOWEST_HANGING_S / self.step_s)):
            duty = damper.duty(self.angle_rad - self.centre_rad, self.speed_rad_s)
            self.sense(drive.tick(self.request_for_duty(duty, self.speed_rad_s)))
            estimate.update(self.passive(name), self.speed_rad_s, self._signal("lean_speed").memory_s)
            ready = damper.hangs & (np.abs(self.scaled(self.angle_rad)) < CENTRED_SHARE)
            if (hung_s := (hung_s + self.step_s) * ready.all()) >= HANGING_FOR_S:
                return
        raise SafetyStop(
            "pendulum not hanging",
            f"By its sensor, {name!r} has not come to hang in {SLOWEST_HANGING_S:g} s. See that it swings freely, and "
            "that its zero and the sign of its scale are right: `servo-rl calibrate` finds them.",
        )

    def _signal(self, name: str) -> Signal:
        """As the policy learned with it. A subclass may have left the input out."""
        return self.policy_interface.inputs.get(name) or Furuta.declare_inputs(self)[name]

    def _shortest_fair_episode_s(self) -> float:
        fair_s = math.ceil(3 * self.model.swinging_up_s + CATCHING_S + self.judged_s)
        return float(min(fair_s, LONGEST_EPISODE_S))

    def _worst_obstacle(self) -> Obstacle:
        return worst_obstacle(self.model, self.bench, self.own_joints[0])

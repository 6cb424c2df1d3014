"""The few numbers that tell one rotary pendulum from another, read off the bench's mechanism.

The lean is the pendulum's angle from upright, with the sign that makes this hold, whichever way the axes point:

    lean'' = rate² sin(lean) + coupling cos(lean) arm'' + whirl sin(lean) cos(lean) arm'²
"""

import math
from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.mechanism import WEIGHTLESS_NM

LEAST_COUPLING = 0.02
SLIDING_SHARE = 0.15  # of dry friction: a smaller duty is too unsure of its sign to be helped in full
LEAST_FREE_TURN_RAD = 2 * math.tau  # between end stops
USABLE_SPEED, USABLE_RANGE = 0.7, 0.7  # the shares of each that the shield leaves for swinging
STOPPING_S, STOPPING_LAGS = 0.12, 1.35  # it slows an arm that is this long from an end


class FurutaModel(NamedTuple):
    """By the twin, if there is one."""

    upright_rad: float  # the joint's own angle there
    way: float  # the lean for each radian of that joint: 1 or -1
    rate_rad_s: float  # of small swings, and of falling from upright
    coupling: float
    whirl: float
    damping_per_s: float
    stuck_rad: float  # how far from the bottom its bearing can hold it
    sensor_lag_s: float  # the mean age of a reading when it is first used
    noise_rad: float  # with that of the sensor's steps
    delay_s: float  # from a reading to the middle of the time for which its command acts
    free_speed_rad_s: float  # the arm's, at full duty
    lag_s: float  # how long the arm's speed takes to follow duty, with the pendulum locked
    recoil: float  # the arm's acceleration for a unit of the lean's
    dry_duty: float
    swing_speed_rad_s: float  # the most with which the arm can go to and fro in time with the pendulum
    swing_bound: str  # which limit sets that: "speed", "range" or "effort"

    def lean_rad(self, angle_rad: Array) -> Array:
        """From the joint's own angle, and not wrapped."""
        return self.way * (angle_rad - self.upright_rad)

    def against_friction(self, duty: Array, share: Array | float) -> Array:
        """That duty, and so much of what the motor's dry friction takes from it."""
        return np.asarray(duty + share * self.dry_duty * np.tanh(duty / (SLIDING_SHARE * self.dry_duty + 1e-9)))

    @property
    def kick_speed_rad_s(self) -> float:
        """The change in the arm's speed that gives a hanging pendulum half of the speed to reach the top."""
        return self.rate_rad_s / self.coupling

    @property
    def kick_duty(self) -> float:
        """What drives the arm to and fro at that speed."""
        return self.kick_speed_rad_s * math.hypot(1, self.rate_rad_s * self.lag_s) / self.free_speed_rad_s

    @property
    def swinging_up_s(self) -> float:
        """Roughly the least time that it takes."""
        half_swings = 1 + 1.5 * (self.kick_speed_rad_s / self.swing_speed_rad_s) ** 2
        return half_swings * math.pi / self.rate_rad_s


def find_pendulum(bench: Bench) -> str:
    """The name of the one measured hinge that a moving servo carries."""
    servos, carries = len(bench.joints), bench.full_mechanism.carries
    moved = np.asarray(carries[:servos, servos:][~bench.held].any(axis=0))
    names = [sensor.name for sensor, rides in zip(bench.sensors, moved, strict=True) if rides and not sensor.slides]
    if len(names) != 1:
        raise SetupError(
            f"furuta needs one pendulum that swings freely on the servo's arm, and the bench has {len(names)}. "
            "Describe it as a hinge, and give it a [[sensor]]. sim/furuta.toml shows how."
        )
    return names[0]


def furuta_model(bench: Bench, arm: int, sensor_index: int) -> FurutaModel:
    """`arm` and `sensor_index` count among the bench's servos and sensors."""
    mechanism, joint, sensor = bench.full_mechanism, bench.joints[arm], bench.sensors[sensor_index]
    pendulum, servo, known = len(bench.joints) + sensor_index, joint.actuator, sensor.known
    poses = np.tile(bench.resting_pose, (2, 1))
    poses[:, arm], poses[:, pendulum] = joint.middle_rad, 0.0
    weight_nm, hanging_rad = map(float, mechanism.swing(poses[0], pendulum))
    poses[:, pendulum] = hanging_rad + np.array([math.pi, math.pi / 2])
    upright, level = mechanism.mass_matrix(poses)
    inertia_kg_m2, shared_kg_m2 = upright[pendulum, pendulum], upright[arm, pendulum]
    if weight_nm < WEIGHTLESS_NM or abs(shared_kg_m2) < LEAST_COUPLING * inertia_kg_m2:
        raise SetupError(
            f"Turning {joint.name!r} cannot swing {sensor.name!r}. Its axis must lie level and along the arm, and its "
            "mass must be off that axis. Check the description."
        )
    if sensor.high_rad - sensor.low_rad < LEAST_FREE_TURN_RAD:
        raise SetupError(f"{sensor.name!r} has end stops, and furuta needs it to turn freely. Make it continuous.")
    rate_rad_s, arm_kg_m2 = math.sqrt(weight_nm / inertia_kg_m2), upright[arm, arm] + servo.armature_kg_m2
    stall_nm, braking_nm_s = (
        servo.stall_nm(joint.supply_v),
        servo.kt_nm_a**2 / servo.resistance_ohm + servo.viscous_nm_s,
    )
    free_speed_rad_s, lag_s = stall_nm / braking_nm_s, arm_kg_m2 / braking_nm_s
    top_speed_rad_s, swing_bound = min(
        (USABLE_SPEED * joint.limits.max_speed_rad_s, "speed"),
        (USABLE_RANGE * (joint.high_rad - joint.low_rad) / 2 / (STOPPING_S + STOPPING_LAGS * lag_s), "range"),
        (joint.limits.max_effort * free_speed_rad_s, "effort"),
    )
    return FurutaModel(
        upright_rad=hanging_rad + math.pi,
        way=-math.copysign(1.0, shared_kg_m2),
        rate_rad_s=rate_rad_s,
        coupling=abs(shared_kg_m2) / inertia_kg_m2,
        whirl=(level[arm, arm] - upright[arm, arm]) / inertia_kg_m2,
        damping_per_s=known.viscous_nm_s / inertia_kg_m2,
        stuck_rad=math.asin(min(known.coulomb_nm / weight_nm, 1.0)),
        sensor_lag_s=known.delay_s + min(1 / known.rate_hz, bench.period_s) / 2,
        noise_rad=math.hypot(known.noise_rad, known.step_rad / math.sqrt(12)),
        delay_s=servo.delay_s + bench.period_s / 2,
        free_speed_rad_s=free_speed_rad_s,
        lag_s=lag_s,
        recoil=abs(shared_kg_m2) / arm_kg_m2,
        dry_duty=(servo.coulomb_nm + servo.stribeck_nm) / stall_nm,
        swing_speed_rad_s=top_speed_rad_s / math.hypot(1, rate_rad_s * lag_s),
        swing_bound=swing_bound,
    )

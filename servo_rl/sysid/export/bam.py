"""A servo as the JSON of Rhoban's BAM (github.com/Rhoban/bam), with its M6 friction, for MuJoCo and mjlab."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench.twin import Twin
from servo_rl.kernels.jit import kernel
from servo_rl.kernels.smooth import clip
from servo_rl.recording import Log
from servo_rl.servos.models import Gains
from servo_rl.servos.parameters import Load
from servo_rl.sysid.export.refit import goals_rad, refit
from servo_rl.sysid.logged_servo import find_servo
from servo_rl.sysid.replay import replay

FORMAT_VERSION = 1
SIGNATURE = "servo_rl_format_version"
STEP_S, MOTION_S, DROP_S, ITERATIONS = 0.005, 8.0, 1.5, 25  # BAM's own step
# Its file names neither a gain nor a load, so the refit covers these times the usual ones.
GAIN_SHARES, LOAD_SHARES, REPEATS = (0.3, 0.6, 1.0, 1.8), (1.0, 1.0, 1.0, 0.4), 4
LIGHTEST_LOAD = 0.05  # of the stall torque
SWING_RAD, FASTEST_RAD_S = 1.8, 3.0  # past level, where the load is heaviest
SWING_HZ, RIPPLE_HZ = (0.06, 0.25), (0.5, 2.0)


class Firmware(NamedTuple):
    """What BAM's code fixes for one of its actuators."""

    name: str
    duty_per_p: float  # for each radian of error
    max_duty: float
    max_current_a: float = 1e6


STS3215 = Firmware("sts3215", 0.166, 0.97)  # the only one whose gain and goal speed are in the file
XL330 = Firmware("xl330", 4096 / math.tau / 256 / 885, 1.0, 1.75)
FIRMWARE = {
    "XL330-M077": XL330,
    "XL330-M288": XL330,
    "XL-320": Firmware("xl320", 0.05048199, 1.0),
    "MX-64": Firmware("mx64", 0.158, 0.9625),
    "MX-106": Firmware("mx106", 0.158, 0.9625),
}
# BAM's key, ours, and the least and the most that it may be.
FRICTION = (
    ("friction_base", "coulomb_nm", 0, 10),
    ("friction_viscous", "viscous_nm_s", 0, 10),
    ("friction_stribeck", "stribeck_nm", 0, 10),
    ("dtheta_stribeck", "stribeck_speed_rad_s", 0.01, 10),
    ("alpha", "stribeck_exponent", 0.5, 10),
    ("load_friction_motor", "motor_friction", 0, 0.9),
    ("load_friction_external", "external_friction", 0, 0.9),
    ("load_friction_motor_stribeck", "motor_stribeck", 0, 1),
    ("load_friction_external_stribeck", "external_stribeck", 0, 1),
    ("load_friction_motor_quad", "motor_quadratic_per_nm", 0, 1),
    ("load_friction_external_quad", "external_quadratic_per_nm", 0, 1),
)


class Servo(NamedTuple):
    """A twin, and how its servo is usually run."""

    twin: Twin
    gains: Gains
    supply_v: float
    load: Load  # as its logs would name it, without what the test rig adds


def to_bam(servos: Sequence[Servo], on_progress: Callable[[float], None]) -> tuple[dict[str, Any], float]:
    """One file for servos of one model, and its mean error in degrees against their twins on unseen motion."""
    firmware, rng = FIRMWARE.get(servos[0].twin.model, STS3215), np.random.default_rng(0)
    start, *bounds = np.mean([_terms(servo, firmware) for servo in servos], axis=0).T[:, None]
    fitted, unseen = (_Motions(servos, firmware, rng) for _ in range(2))
    (terms,) = refit(fitted.errors_rad, start, np.array(bounds), ITERATIONS, on_progress)
    keys = ["kt", "R", "armature", "q_offset", *(key for key, *_ in FRICTION), "error_gain_ratio", "max_velocity"]
    document = dict(zip(keys[: None if firmware is STS3215 else -2], terms.tolist(), strict=False))
    document |= {"model": "m6", "actuator": firmware.name, SIGNATURE: FORMAT_VERSION}
    return document, math.degrees(np.abs(unseen.errors_rad(terms[None])).mean())


def _terms(servo: Servo, firmware: Firmware) -> Array:
    """[terms, (first guess, least, most, typical size)], in the order in which `_rollouts` takes them."""
    ours, model = servo.twin.actuator, find_servo(servo.twin.model).model
    gain_ratio = ours.gain_ratio * model.duty_per_gain[0] / firmware.duty_per_p
    # Where the gain is fixed, other motor constants give the same stiffness and back-EMF damping.
    stiffer = 1.0 if firmware is STS3215 else gain_ratio
    motor = ours.kt_nm_a / stiffer, ours.resistance_ohm / stiffer**2, ours.armature_kg_m2
    stall_nm = ours.stall_nm(servo.supply_v)
    sizes = {
        "coulomb_nm": stall_nm / 30,
        "stribeck_nm": stall_nm / 30,
        "viscous_nm_s": ours.kt_nm_a**2 / ours.resistance_ohm,
    }
    rows = [(each, each / 10, 10 * each, each) for each in motor]
    offset_rad = servo.twin.rig.offset_rad
    rows.append((offset_rad, offset_rad - 0.03, offset_rad + 0.03, 0.02))
    for _, name, least, most in FRICTION:
        value = min(max(getattr(ours, name), least), most)
        rows.append((value, least, most, max(value, sizes.get(name, 0.2))))
    if firmware is STS3215:
        top_rad_s = 1 / max(ours.goal_s_per_rad, 0.02)
        rows += [(each, each / 10, 10 * each, each) for each in (gain_ratio, top_rad_s)]
    return np.array(rows)


class _Motions:
    """Our twins on a pendulum, as BAM tests a servo: each motion ends with the load dropped."""

    def __init__(self, servos: Sequence[Servo], firmware: Firmware, rng: np.random.Generator) -> None:
        self._firmware = firmware
        time_s, logs, angles_rad = np.arange(0, MOTION_S, STEP_S), list[Log](), []
        cases = itertools.product(GAIN_SHARES, LOAD_SHARES, range(REPEATS))
        for servo, (gain, load, repeat) in zip(itertools.cycle(servos), cases, strict=False):
            # Mostly at the supply of its logs, where the twin knows best when the servo stalls.
            supply_v = (repeat and servo.twin.supply_v) or servo.supply_v
            logs.append(_log(servo, gain, supply_v, load, time_s, rng))
            angles_rad.append(replay(servo.twin, logs[-1:]).traces[0].simulated_rad)
        self._ours_rad, self._goals_rad = np.array(angles_rad), np.array([log.setpoint for log in logs])
        self._cases = np.array([(log.gains.p, log.supply_v, *(log.load or Load())[:2]) for log in logs])
        self._driven_steps = int(logs[0].torque_on.sum())

    def errors_rad(self, terms: Array) -> Array:
        whole = np.append(terms[0], [1.0, 1e6])[: len(FRICTION) + 6]
        angles_rad = np.empty_like(self._ours_rad)
        _rollouts(whole, *self._firmware[1:], self._cases, self._goals_rad, self._driven_steps, angles_rad)
        return np.asarray((angles_rad - self._ours_rad)[:, ::4].reshape(1, -1))


def _log(servo: Servo, gain: float, supply_v: float, load: float, time_s: Array, rng: np.random.Generator) -> Log:
    goal_rad = goals_rad(time_s, -SWING_RAD, SWING_RAD, FASTEST_RAD_S, rng)
    if rng.random() < 0.6:  # wide swings with a ripple, like BAM's own recordings
        swing, ripple = (np.sin(math.tau * rng.uniform(*band) * time_s) for band in (SWING_HZ, RIPPLE_HZ))
        share = rng.uniform(0, 0.4)
        goal_rad = rng.choice([-1, 1]) * SWING_RAD * ((1 - share) * swing + share * ripple)
    goal_rad *= np.minimum(time_s / 1.5, 1.0)  # from hanging
    gravity_nm = max(servo.load.gravity_nm, LIGHTEST_LOAD * servo.twin.actuator.stall_nm(servo.supply_v))
    gains = servo.gains._replace(p=max(round(gain * servo.gains.p), 1))
    weight = Load(load * max(servo.load.inertia_kg_m2, 0.0), load * gravity_nm)
    columns = time_s, 0 * time_s, goal_rad, np.ones(len(time_s)), time_s < MOTION_S - DROP_S
    return Log(servo.twin.model, "position", gains, supply_v, 0.0, weight, *columns)


@kernel
def _rollouts(
    terms: Array, duty_per_p: float, max_duty: float, max_current_a: float,
    cases: Array, goals_rad: Array, driven_steps: int, angles_rad: Array,
) -> None:  # fmt: skip
    """BAM 1.0.2's control law, friction and integrator (Duclusaud, Passault, Padois and Ly, arXiv:2410.08650)."""
    kt, resistance, armature, offset_rad, base, viscous, stribeck, stribeck_speed, alpha = terms[:9]
    by_motor, by_load, still_by_motor, still_by_load, motor_squared, load_squared, gain_ratio, top_speed = terms[9:]
    for case in range(len(cases)):
        p_gain, supply_v, load_kg_m2, gravity_nm = cases[case]
        angle = speed = inner_goal = 0.0
        for step in range(goals_rad.shape[1]):
            angles_rad[case, step] = angle
            inner_goal += clip(goals_rad[case, step] - inner_goal, top_speed * STEP_S)
            drop_v = (inner_goal - angle) * p_gain * duty_per_p * gain_ratio * supply_v - kt * speed
            volts = clip(clip(drop_v, resistance * max_current_a) + kt * speed, max_duty * supply_v)
            motor = kt * (volts - kt * speed) / resistance if step < driven_steps else 0.0
            weight = -gravity_nm * math.sin(angle + offset_rad)
            static = stribeck + abs(still_by_load * weight - still_by_motor * motor)
            if motor * weight <= 0:
                static += load_squared * weight**2 if abs(weight) < abs(motor) else motor_squared * motor**2
            friction = base + abs(by_load * weight - by_motor * motor) + viscous * abs(speed)
            friction += static * math.exp(-(abs(speed / stribeck_speed) ** alpha))
            inertia = armature + load_kg_m2
            acceleration = (motor + weight - clip(inertia * speed / STEP_S + motor + weight, friction)) / inertia
            speed = clip(speed + acceleration * STEP_S, 100.0)
            angle += speed * STEP_S + acceleration * STEP_S**2 / 2

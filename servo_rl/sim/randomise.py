"""Parameters for a batch of rigs: the best estimate, or draws that cover what we do not know."""

import math
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from servo_rl.backend import Array
from servo_rl.bench import Bench, Joint
from servo_rl.bench.sensor import Sensor
from servo_rl.bench.twin import Member
from servo_rl.mechanism.passive import LATEST_SENSOR_S, Passive, as_passive_records
from servo_rl.servos.parameters import ACTUATOR, LOAD, MAX_DELAY_S, Actuator, Load, as_records

Parameters = tuple[NDArray[np.void], NDArray[np.void]]  # ACTUATOR and LOAD records, [rigs, joints]
Sensing = tuple[NDArray[np.void], Array]  # PASSIVE records, and the error of each sensor's zero: [rigs, sensors]
AnyMember = TypeVar("AnyMember")

MOTOR_TERMS = ("kt_nm_a", "resistance_ohm", "armature_kg_m2", "gain_ratio")
FRICTION_TERMS = ("viscous_nm_s", "coulomb_nm", "stribeck_nm", "motor_friction", "external_friction")
LOAD_TERMS = ("inertia_kg_m2", "gravity_nm")

# Half-widths as (motor, friction, load), each a fraction. Around a twin they stand for drift with heat and wear.
WIDE_SPREAD = (0.2, 0.35, 0.25)
TWIN_SPREAD = (0.04, 0.15, 0.04)
WIDE_DELAY_S = (0.003, 0.035)  # up to a 16 ms adapter at 57600 baud
TWIN_DELAY_SPREAD_S = 0.005
WIDE_MEMBERS, FITTED_PER_WIDE = 100, 2
OTHER_GAIN_SHARE = 0.3  # of the rigs
ADDED_DELAY_S = (-0.01, 0.04)  # added to a twin's

# A passive joint and its sensor. Half-widths are (size, friction), each as the logarithm of a factor.
WIDE_PASSIVE_SPREAD, TWIN_PASSIVE_SPREAD = (0.17, 1.0), (0.03, 0.4)
SENSOR_DELAY_SPREAD_S, TWIN_SENSOR_DELAY_SPREAD_S = 0.01, 0.004
SENSOR_NOISE_SPREAD = 0.7
ZERO_ERROR_RAD, ZERO_ERROR_M = math.radians(1.5), 0.002  # a magnet that is off centre bends the scale by about as much


def nominal(bench: Bench, rigs: int = 1) -> Parameters:
    actuators, loads = as_records([joint.actuator for joint in bench.joints], [joint.load for joint in bench.joints])
    return actuators.repeat(rigs, axis=0), loads.repeat(rigs, axis=0)


def randomised(bench: Bench, rigs: int, rng: np.random.Generator) -> Parameters:
    shape = (rigs, len(bench.joints))
    actuators, loads = np.empty(shape, ACTUATOR), np.empty(shape, LOAD)
    load_draw = rng.uniform(-1, 1, rigs)  # one for the rig: an arm's first joint carries its second
    member_draw = _shared_member_draw(bench, rigs, rng)
    for index, joint in enumerate(bench.joints):
        actuator, load = _members(joint, rigs, rng, member_draw)
        _spread(actuator, load, TWIN_SPREAD if joint.twin else WIDE_SPREAD, load_draw, rng)
        if joint.twin:
            delay_s = actuator["delay_s"] + rng.uniform(-TWIN_DELAY_SPREAD_S, TWIN_DELAY_SPREAD_S, rigs)
            actuator["delay_s"] = np.maximum(delay_s, 0.0)
        else:
            actuator["delay_s"] = rng.uniform(*WIDE_DELAY_S, rigs)
        if joint.other_gain_ratio != 1:
            actuator["gain_ratio"][rng.random(rigs) < OTHER_GAIN_SHARE] *= joint.other_gain_ratio
        actuators[:, index], loads[:, index] = actuator, load
    return actuators, loads


def nominal_passives(bench: Bench, rigs: int = 1) -> Sensing:
    passives = as_passive_records([sensor.known for sensor in bench.sensors]).repeat(rigs, axis=0)
    return passives, np.zeros(passives.shape)


def randomised_passives(bench: Bench, rigs: int, rng: np.random.Generator) -> Sensing:
    passives = np.stack([_drawn_passives(sensor, rigs, rng, wide=not sensor.twin) for sensor in bench.sensors], axis=1)
    most_error = [ZERO_ERROR_M if sensor.slides else ZERO_ERROR_RAD for sensor in bench.sensors]
    return passives, rng.uniform(-1, 1, passives.shape) * most_error


def with_wide_members(bench: Bench, rng: np.random.Generator) -> Bench:
    """The bench for training: each twin gains members that stray far from it.

    A policy that has met only its twin pushes its feedback to the edge, and shakes on a servo that differs a little.
    """
    member_draw = _shared_member_draw(bench, WIDE_MEMBERS, rng)
    load_draw = None if member_draw is None else rng.uniform(-1, 1, WIDE_MEMBERS)
    joints = tuple(_widened(joint, rng, member_draw, load_draw) for joint in bench.joints)
    return replace(bench, joints=joints, sensors=tuple(_widened_sensor(sensor, rng) for sensor in bench.sensors))


def with_gain_uncertainty(bench: Bench) -> Bench:
    """For training with no twin: some rigs are as stiff as the manual says, so that a policy cannot shake on one."""
    joints = (
        each if each.twin else replace(each, other_gain_ratio=each.model.manual_gain_ratio) for each in bench.joints
    )
    return replace(bench, joints=tuple(joints))


def _shared_member_draw(bench: Bench, rigs: int, rng: np.random.Generator) -> NDArray[np.int64] | None:
    """Where the twins were fitted together, only the loads of one member add up to links that could exist."""
    twins = [joint.twin for joint in bench.joints if joint.twin and joint.twin.correction]
    if len(twins) < len(bench.joints) or len({len(twin.members) for twin in twins}) > 1:
        return None
    return rng.integers(len(twins[0].members), size=rigs)


def _widened(
    joint: Joint, rng: np.random.Generator, member_draw: NDArray[np.int64] | None, load_draw: Array | None
) -> Joint:
    if joint.twin is None:
        return joint
    actuators, loads = _members(joint, WIDE_MEMBERS, rng, member_draw)
    _spread(actuators, loads, WIDE_SPREAD, rng.uniform(-1, 1, WIDE_MEMBERS) if load_draw is None else load_draw, rng)
    delay_s = actuators["delay_s"] + rng.uniform(*ADDED_DELAY_S, WIDE_MEMBERS)
    actuators["delay_s"] = delay_s.clip(0.0, MAX_DELAY_S - TWIN_DELAY_SPREAD_S)
    wide = [Member(Actuator(*a), Load(*b)) for a, b in zip(actuators.tolist(), loads.tolist(), strict=True)]
    return replace(joint, twin=replace(joint.twin, members=_outnumbering(joint.twin.members, wide)))


def _widened_sensor(sensor: Sensor, rng: np.random.Generator) -> Sensor:
    if sensor.twin is None:
        return sensor
    wide = [Passive(*each) for each in _drawn_passives(sensor, WIDE_MEMBERS, rng, wide=True).tolist()]
    return replace(sensor, twin=replace(sensor.twin, members=_outnumbering(sensor.twin.members, wide)))


def _outnumbering(fitted: tuple[AnyMember, ...], wide: list[AnyMember]) -> tuple[AnyMember, ...]:
    return (*fitted * math.ceil(FITTED_PER_WIDE * len(wide) / len(fitted)), *wide)


def _drawn_passives(sensor: Sensor, rigs: int, rng: np.random.Generator, *, wide: bool) -> NDArray[np.void]:
    members = sensor.twin.members if sensor.twin else (sensor.declared,)
    drawn, places = np.unique(rng.integers(len(members), size=rigs), return_inverse=True)
    passives: NDArray[np.void] = as_passive_records([members[index] for index in drawn])[0, places]
    size, friction = WIDE_PASSIVE_SPREAD if wide else TWIN_PASSIVE_SPREAD
    spreads = np.array([size, size, friction, friction, SENSOR_NOISE_SPREAD])[:, None]
    mass, length, viscous, coulomb, noise = np.exp(spreads * rng.uniform(-1, 1, (len(spreads), rigs)))
    inertia = mass * (length if sensor.slides else length**2)  # a slide has no length, so its rolling varies
    factors = {"mass_kg": mass, "length_m": length, "inertia_kg_m2": inertia, "noise_rad": noise}
    for term, factor in (factors | {"viscous_nm_s": viscous, "coulomb_nm": coulomb}).items():
        passives[term] *= factor
    later_s = (SENSOR_DELAY_SPREAD_S if wide else TWIN_SENSOR_DELAY_SPREAD_S) * rng.uniform(-1, 1, rigs)
    passives["delay_s"] = (passives["delay_s"] + later_s).clip(0.0, LATEST_SENSOR_S)
    return passives


def _spread(
    actuator: NDArray[np.void],
    load: NDArray[np.void],
    spreads: tuple[float, ...],
    load_draw: Array,
    rng: np.random.Generator,
) -> None:
    motor_spread, friction_spread, load_spread = spreads
    for terms, spread in ((MOTOR_TERMS, motor_spread), (FRICTION_TERMS, friction_spread)):
        for term, factor in zip(terms, rng.uniform(1 - spread, 1 + spread, (len(terms), len(load))), strict=True):
            actuator[term] *= factor
    for term in LOAD_TERMS:
        load[term] *= 1 + load_spread * load_draw


def _members(joint: Joint, rigs: int, rng: np.random.Generator, draw: NDArray[np.int64] | None) -> Parameters:
    members = joint.twin.members if joint.twin else [(joint.actuator, None)]
    # Only those drawn are converted, since a reset may need few rigs of a twin with many members.
    drawn, places = np.unique(rng.integers(len(members), size=rigs) if draw is None else draw, return_inverse=True)
    actuators, loads = as_records([members[i][0] for i in drawn], [joint.known_load(members[i][1]) for i in drawn])
    return actuators[0, places], loads[0, places]

"""The path of a rig with passive joints, as one log measured it, and what those joints did to the log's servo."""

import math
from dataclasses import replace

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.mechanism import Mechanism
from servo_rl.recording import Log
from servo_rl.sysid.prediction import INERTIA, PUSH, WEIGHT
from servo_rl.sysid.rig.coupling import USUAL_DELAY_S, MeasuredPath, couplings, idle_pose_rad

ROW_S = 0.01
FEWEST_READINGS = 8
STICKING_STEPS_PER_S = 30  # of a sensor: a slower joint may be standing still


def has_readings(log: Log, name: str) -> bool:
    return name in log.sensor_rates_hz and len(log.readings(name)[0]) >= FEWEST_READINGS


def period_s(log: Log) -> float:
    return float(np.median(np.diff(log.time_s)))


def wait_s(log: Log, rate_hz: float) -> float:
    """For how long, on average, a reading lay waiting for the log's next row."""
    return min(1 / rate_hz, period_s(log)) / 2


def row_times_s(log: Log) -> Array:
    return np.asarray(log.time_s[0] + ROW_S * np.arange(math.ceil(np.ptp(log.time_s) / ROW_S) + 2))


def rig_path(bench: Bench, log: Log) -> MeasuredPath:
    """At `row_times_s`, with each sensor's known delay taken out. A joint that the log lacks stands still."""
    times_s, driven = row_times_s(log), len(bench.joints)
    pose = np.tile(np.append(idle_pose_rad(bench), bench.resting_pose[driven:]), (len(times_s), 1))
    for index, joint in enumerate(bench.joints):
        if joint.name == log.joint_name:
            pose[:, index] = _smooth(times_s, log.time_s, log.angle_rad)
        elif joint.name in log.other_names:
            pose[:, index] = _smooth(times_s, *log.readings(joint.name))
    for index, sensor in enumerate(bench.sensors, driven):
        if has_readings(log, sensor.name):
            lag_s = sensor.known.delay_s + wait_s(log, sensor.known.rate_hz)
            pose[:, index] = _smooth(times_s + lag_s, *log.readings(sensor.name))
    # Second differences, so that a rollout in steps of a row adds them up to just this path.
    acceleration = np.pad(np.diff(pose, 2, axis=0), ((1, 1), (0, 0))) / ROW_S**2
    return MeasuredPath(pose, np.gradient(pose, ROW_S, axis=0), acceleration)


def with_passive_push(bench: Bench, log: Log) -> Log:
    """The log with what its servo felt beyond a load whose passive joints are fixed, so that it fits as a lever.

    A passive joint gives way when its servo accelerates. That counts as less inertia, and not as a push, for which
    a sensor's noise would have to be differentiated twice.
    """
    driven = len(bench.joints)
    free = [index for index, sensor in enumerate(bench.sensors, driven) if has_readings(log, sensor.name)]
    if not free:
        return log
    path = rig_path(bench, log)
    own, known = [joint.name for joint in bench.joints].index(log.joint_name), bench.without_servo_twins()
    inertias = known.full_mechanism.mass_matrix(path.pose_rad)
    torques = couplings(known.full_mechanism, [path])[..., WEIGHT].T
    for index in free:
        passive, speed = bench.sensors[index - driven].known, path.speed_rad_s[:, index]
        sliding = np.tanh(speed / (STICKING_STEPS_PER_S * passive.step_rad))
        torques[:, index] -= passive.viscous_nm_s * speed + passive.coulomb_nm * sliding
    shared = inertias[:, own, free]
    giving = np.linalg.solve(inertias[:, free][:, :, free], shared[..., None])[..., 0]
    felt_kg_m2 = inertias[:, own, own] - (giving * shared).sum(axis=1)
    push_nm = torques[:, own] - (giving * torques[:, free]).sum(axis=1)
    push_nm += known.mechanism.holding_nm(path.pose_rad[:, :driven])[:, own]
    push_nm -= (felt_kg_m2 - felt_kg_m2.mean()) * path.acceleration_rad_s2[:, own]
    return replace(
        log,
        push_nm=np.interp(log.time_s + USUAL_DELAY_S + period_s(log) / 2, row_times_s(log), push_nm),
        yielding_kg_m2=known.mechanism.mass_matrix(np.zeros(driven))[own, own] - float(felt_kg_m2.mean()),
    )


def accelerations(mechanism: Mechanism, path: MeasuredPath, joint: int, positions: Array) -> Array:
    """[rows, positions]: those of a frictionless passive joint, if it were there while the others went their path."""
    moved = np.arange(mechanism.joints) == joint
    paths = [path._replace(pose_rad=np.where(moved, position, path.pose_rad)) for position in positions]
    felt = couplings(mechanism, paths)[joint]
    return np.asarray(((felt[:, PUSH] + felt[:, WEIGHT]) / felt[:, INERTIA]).reshape(len(positions), -1).T)


def _smooth(wanted_s: Array, time_s: Array, values: Array) -> Array:
    """A cubic through the samples, which goes on straight for a moment past the ends."""
    time_s, firsts = np.unique(time_s, return_index=True)
    values, inside_s = values[firsts], wanted_s.clip(time_s[0], time_s[-1])
    slopes, left = np.gradient(values, time_s), np.searchsorted(time_s, inside_s).clip(1) - 1
    span_s, rise = np.diff(time_s)[left], np.diff(values)[left]
    share = (inside_s - time_s[left]) / span_s
    bend = (1 - share) * (slopes[left] * span_s - rise) - share * (slopes[left + 1] * span_s - rise)
    beyond = (wanted_s - inside_s).clip(-span_s, span_s) * np.interp(inside_s, time_s, slopes)
    return np.asarray(values[left] + share * (rise + (1 - share) * bend) + beyond)

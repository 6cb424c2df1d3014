"""`calibrate --sensor`: find each sensor's zero and direction, by moving its joint a little with a servo."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tomlkit.items import AoT

from servo_rl.backend import Array, Backend
from servo_rl.bench import Bench
from servo_rl.bench.sensor import Sensor
from servo_rl.driver.bench_writer import BenchDraft
from servo_rl.env.backends import BackendFactory, closing
from servo_rl.errors import SetupError
from servo_rl.sysid import excitation
from servo_rl.sysid.passive.excitation import swinging_share, tilted_slide

NUDGE_RAD = math.radians(5)  # either way
# (seconds, goal as a share of the reach)
NUDGES = np.array(
    [(1, 0), (1.01, 1), (1.5, 1), (1.51, -1), (2.4, -1), (2.41, 1), (2.7, 1), (2.71, -1), (3.6, -1), (3.61, 0), (6, 0)]
).T  # fmt: skip
TILT = np.array([(0.0, 0), (4.0, 1), (4.7, 1)]).T
SMOOTHING_S, LATEST_S, ROW_S = 0.05, 0.2, 0.01
LEAST_EXPLAINED = 0.7
STEEPEST_RAD, AT_END_S = math.radians(12), 0.7
LEAST_SCALE_RATIO = 0.55  # between the motion that a sensor shows and that of the description


def calibrate_file(path: Path, port: str | None, sensor_port: str | None, servo: BackendFactory) -> tuple[Sensor, ...]:
    """The file changes only if every sensor has been found. `sensor_port` is entered for all of them."""
    draft = BenchDraft(path)
    if not draft.ids:
        raise SetupError(f"There is no bench in {path}. Check the path.")
    document = draft.document()
    if not isinstance(tables := document.get("sensor"), AoT):
        raise SetupError(f"{path} has no [[sensor]] table. Add one with the `joint` that it measures, and its `scale`.")
    for table in tables if sensor_port else ():
        table["port"] = sensor_port
    bench = draft.checked(document)[1]
    sensors = calibrated_sensors(replace(bench, port=port or bench.port), servo)
    for table, sensor in zip(tables, sensors, strict=True):
        keys: dict[str, Any] = {"zero": sensor.zero, "scale": sensor.scale}
        table.update({key: value for key, value in keys.items() if table.get(key) != value})
    draft.write(document)
    return sensors


def calibrated_sensors(bench: Bench, servo: BackendFactory) -> tuple[Sensor, ...]:
    """A pendulum is nudged and left to swing. A ball is rolled to each of its end stops."""
    servos = [_servo_of(bench, index) for index in range(len(bench.sensors))]
    unknown = replace(bench, sensors=tuple(replace(sensor, calibrated=False) for sensor in bench.sensors))
    with closing(servo(unknown, "position")) as backend:
        return tuple(
            (_rolled if sensor.slides else _swung)(backend, bench, servos[index], index)
            for index, sensor in enumerate(bench.sensors)
        )


def _servo_of(bench: Bench, index: int) -> int:
    sensor, servos = bench.sensors[index], range(len(bench.joints))
    by_hand = "Enter its zero and the sign of its scale by hand."
    if any(joint.continuous for joint in bench.joints):
        raise SetupError(f"A continuous servo has no position control, which calibrating a sensor needs. {by_hand}")
    if not sensor.slides and bench.full_mechanism.parents[len(servos) + index] >= len(servos):
        raise SetupError(
            f"{sensor.name!r} hangs from another passive joint, so a nudge cannot show its direction. {by_hand}"
        )
    if sensor.slides and math.isinf(sensor.high_rad - sensor.low_rad):
        raise SetupError(f"The description gives {sensor.name!r} no end stops to roll against. {by_hand}")
    if sensor.slides:
        able = [servo for servo in servos if (tilted := tilted_slide(bench, servo)) and tilted[0] == index]
    else:
        able = [servo for servo in servos if swinging_share(bench, servo, index)]
    if not able:
        raise SetupError(
            f"By the description, no servo can {'tilt' if sensor.slides else 'swing'} {sensor.name!r}. {by_hand}"
        )
    return able[-1]


def _play(backend: Backend, bench: Bench, servo: int, index: int, times_s: Array, goals_rad: Array) -> Array:
    """[(time, the servo's angle, the sensor's position), steps]. The other servos go to their zeros."""
    pose_rad, reading, rows = np.clip(0.0, *bench.ranges_rad), backend.reset(), []
    for time_s in np.arange(0.0, times_s[-1], bench.period_s):
        pose_rad[servo] = np.interp(time_s, times_s, goals_rad)
        moves = list(map(excitation.staying, bench.joints, pose_rad.tolist()))
        reading = backend.step(np.array([excitation.requests(moves, 0.0, reading, bench.max_effort.tolist())]))
        assert reading.passive
        rows.append((reading.time_s, reading.angle_rad[0, servo], reading.passive.position[0, index]))
    return np.transpose(rows)


def _rolled(backend: Backend, bench: Bench, servo: int, index: int) -> Sensor:
    sensor, tilted, ends_m = bench.sensors[index], tilted_slide(bench, servo), []
    assert tilted
    _, level_rad, slope = tilted
    for way in np.copysign(STEEPEST_RAD, [-slope, slope]).tolist():
        time_s, _, position_m = _play(backend, bench, servo, index, TILT[0], level_rad + way * TILT[1])
        ends_m.append(float(np.median(position_m[time_s > time_s[-1] - AT_END_S])))
    ratio = (ends_m[1] - ends_m[0]) / (sensor.high_rad - sensor.low_rad)
    return _corrected(sensor, ratio, sum(ends_m) / 2, (sensor.low_rad + sensor.high_rad) / 2)


def _swung(backend: Backend, bench: Bench, servo: int, index: int) -> Sensor:
    """Fits the line: acceleration = ratio · drive − stiffness · (position − rest), for each delay."""
    sensor, mechanism, joint = bench.sensors[index], bench.full_mechanism, len(bench.joints) + index
    centre_rad, reach_rad = excitation.window(
        bench.joints[servo], float(backend.reset().angle_rad[0, servo]), NUDGE_RAD
    )
    time_s, *measured = _play(backend, bench, servo, index, NUDGES[0], centre_rad + reach_rad * NUDGES[1])
    bell = np.exp(-0.5 * np.square(np.linspace(-4, 4, round(8 * SMOOTHING_S / ROW_S) + 1)))
    rows_s = np.arange(time_s[0], time_s[-1], ROW_S)
    paths = np.array([np.convolve(np.interp(rows_s, time_s, each), bell / bell.sum(), "valid") for each in measured])
    (angle_rad, position), (servo_rad_s2, acceleration) = paths[:, 1:-1], np.diff(paths, 2) / ROW_S**2
    pose = bench.resting_pose.copy()
    pose[: len(bench.joints)], pose[servo] = np.clip(0.0, *bench.ranges_rad), angle_rad[-1]
    pose[joint] += mechanism.swing(pose, joint)[1]
    inertias, poses = (
        mechanism.mass_matrix(pose)[joint],
        np.where(np.arange(len(pose)) == servo, angle_rad[:, None], pose),
    )
    drive = -(inertias[servo] * servo_rad_s2 + mechanism.holding_nm(poses)[:, joint]) / inertias[joint]
    fits = []
    for late in range(round(LATEST_S / ROW_S)):
        terms = np.column_stack([np.pad(drive, (late, 0), "edge")[: len(drive)], -position, np.ones_like(drive)])
        factors = np.linalg.lstsq(terms, acceleration)[0]
        fits.append((float(np.var(terms @ factors - acceleration)), *factors.tolist()))
    misfit, ratio, stiffness, pull = min(fits)
    if misfit >= (1 - LEAST_EXPLAINED) * np.var(acceleration) or stiffness <= 0:
        raise SetupError(
            f"The sensor of {sensor.name!r} shows no swing, so nothing was changed. Check that the joint hangs and "
            "swings freely, and the sensor's column and scale."
        )
    return _corrected(sensor, ratio, pull / stiffness, float(pose[joint]))


def _corrected(sensor: Sensor, ratio: float, read: float, true: float) -> Sensor:
    """It reads `read` where the joint is at `true`, and shows `ratio` times each motion."""
    if not LEAST_SCALE_RATIO < abs(ratio) < 1 / LEAST_SCALE_RATIO:
        hint = f" The scale seems to be about {abs(sensor.scale / ratio):.2g}." if abs(ratio) > 1e-6 else ""
        raise SetupError(
            f"The sensor of {sensor.name!r} shows {abs(ratio):.2g} times the motion that the description expects, so "
            f"nothing was changed. Check its column and its scale, and that the joint moves freely.{hint}"
        )
    scale = sensor.scale * math.copysign(1.0, ratio)
    zero = sensor.to_number(read) - true / (scale * sensor.rad_per_unit)
    zero = zero if sensor.slides else zero % (360 / abs(scale))
    digits = math.ceil(math.log10(abs(scale) * sensor.rad_per_unit / sensor.declared.step_rad)) + 1
    return replace(sensor, zero=round(zero, digits), scale=scale)

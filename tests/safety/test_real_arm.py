"""The checks on recordings of a physical SO-101, with its duty worked out from the P law."""

import numpy as np
import pytest

from servo_rl.backend import TYPICAL_DELAY_S
from servo_rl.bench.file import parse_bench
from servo_rl.errors import SafetyStop
from servo_rl.safety.dead_reckoning import DeadReckoning, Push
from servo_rl.safety.health import HealthCheck, Sample
from servo_rl.safety.load_estimate import claimed_beliefs
from servo_rl.safety.load_observer import explain, filter_step, make_observer, reset_observer
from servo_rl.safety.response import response_of
from servo_rl.safety.stall import StallCheck

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll")
RATE_HZ = 50


def stops(path):
    """By joint: the cause and the time of its first stop. No load is declared, and each range is tight."""
    table = np.genfromtxt(path, delimiter=",", names=True, deletechars="")
    goals_rad, angles_rad = (
        np.radians([table[f"{name}.{column}_deg"] for name in JOINTS]).T for column in ("goal", "angle")
    )
    ends_deg = np.degrees(
        [np.minimum(goals_rad, angles_rad).min(axis=0), np.maximum(goals_rad, angles_rad).max(axis=0)]
    )
    servos = [
        {"name": name, "id": index, "model": "STS3215-12V", "gains": {"p": 16}, "range_deg": [low - 5, high + 5]}
        for index, (name, (low, high)) in enumerate(zip(JOINTS, ends_deg.T.tolist(), strict=True))
    ]
    bench = parse_bench({"servo": servos, "rate_hz": RATE_HZ, "limits": {"max_effort": 1.0}})
    response, step_s, found = response_of(bench), bench.period_s, {}
    duties = (response.stiffness_per_rad * (goals_rad[:-1] - angles_rad[1:])).clip(-1, 1)
    speeds_rad_s = np.diff(angles_rad, axis=0) / step_s
    for index, (joint, belief) in enumerate(zip(bench.joints, claimed_beliefs(response), strict=True)):
        own, observer = response.of_joint(index), make_observer(step_s, trusts_claim=False)
        reset_observer(observer, angles_rad[0, index], 0.0)
        health, stall = HealthCheck(joint), StallCheck(bench, "position", index)
        reckoning = DeadReckoning(joint, own, step_s, True)
        reckoning.reset(angles_rad[0, index])
        rows = np.array([table["time_s"][1:], *(each[:, index] for each in (angles_rad[1:], speeds_rad_s, duties))])
        for time_s, angle_rad, speed_rad_s, duty in rows.T.tolist():
            filter_step(observer, own, duty, angle_rad, speed_rad_s, 0.0)
            explain(observer, own, belief)
            load_duty = observer.offset_duty
            try:
                health.check_motion(angle_rad, angle_rad - speed_rad_s * step_s, step_s)
                reckoning.bounds(Push(angle_rad, speed_rad_s, duty, duty, load_duty, duty, np.nan, TYPICAL_DELAY_S))
                sample = Sample(angle_rad, speed_rad_s, duty, None, 12.0, 30.0, duty)
                stall.check(sample, speed_rad_s, step_s, reckoning.withholding)
            except SafetyStop as stop:
                found[joint.name] = stop.cause, time_s
                break
    return found


@pytest.mark.parametrize("folder", ["fit", "test"])
def test_no_healthy_recording_trips_a_check(reference_data, folder):
    paths = sorted((reference_data / "real_logs/so101" / folder).glob("*.csv.gz"))
    assert len(paths) == 8
    assert {path.name: found for path in paths if (found := stops(path))} == {}


def test_the_blocked_wrist_roll_is_a_jam(reference_data):
    found = stops(reference_data / "real_logs/so101/blocked/single_joint_wrist_roll.csv.gz")
    assert list(found) == ["wrist_roll"]
    cause, time_s = found["wrist_roll"]
    assert cause == "jam" and 52 < time_s < 62

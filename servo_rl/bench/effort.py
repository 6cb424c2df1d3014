"""The effort limit that each joint of an arm needs."""

import numpy as np

from servo_rl.bench import Bench
from servo_rl.bench.workspace import strength_nm
from servo_rl.mechanism import Array
from servo_rl.mechanism.correction import Correction, corrected
from servo_rl.mechanism.loads import extremes

PAYLOAD_SHARE = 0.3  # of the arm's moving mass: about 150 g for an SO-101
MOVING_EFFORT = 0.35  # beyond what lifts the load, for speed
EFFORTS = np.arange(1, 21) / 20


def payload_kg(bench: Bench) -> float:
    return PAYLOAD_SHARE * float(bench.mechanism.masses.mass_kg.sum())


def lifting_efforts(bench: Bench, carried_kg: float) -> Array:
    """Per joint: the least limit under which the shield allows its hardest pose, or infinity if there is none."""
    mechanism, servos = bench.mechanism, len(bench.joints)
    payloads = [Correction(payload_kg=carried_kg * (link == mechanism.tip_link)) for link in range(servos)]
    needed_nm = extremes(corrected(mechanism, payloads), *bench.ranges_rad).holding_nm
    lifts = np.array([strength_nm(bench, np.full(servos, effort)) for effort in EFFORTS]) > needed_nm + 1e-5
    return np.where(lifts.any(axis=0), EFFORTS[lifts.argmax(axis=0)], np.inf)


def effort_limits(bench: Bench) -> Array:
    return np.minimum(lifting_efforts(bench, payload_kg(bench)) + MOVING_EFFORT, 1.0).round(2)

"""An SO-101 as its owner has it: each horn fitted at any angle, and folded on the table."""

import numpy as np

from servo_rl.bench.file import parse_bench
from servo_rl.emulator import EmulatedBus

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
RANGES_DEG = ([-110, 110], [-100, 100], [-96, 96], [-95, 95], [-157, 162], [-10, 100])


def so101_keys(seed=0, model="STS3215-12V", **keys):
    zeros = np.random.default_rng(seed).integers(4096, size=len(JOINTS)).tolist()
    servos = [
        {"name": name, "id": index + 1, "model": model, "zero": zeros[index], "range_deg": RANGES_DEG[index]}
        for index, name in enumerate(JOINTS)
    ]
    return {"robot": "so101", "baud": 1_000_000, "servo": servos} | keys


def so101(seed=0, **keys):
    return parse_bench(so101_keys(seed, **keys))


def emulated_so101(seed=0, **truth):
    return EmulatedBus.from_bench(so101(seed), **truth)

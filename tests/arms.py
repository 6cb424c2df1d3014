"""Arms for tests and benchmarks."""

from servo_rl.bench.effort import effort_limits
from servo_rl.bench.file import parse_bench
from tests.emulated_arm import JOINTS as SO101_JOINTS
from tests.emulated_arm import so101_keys

GAINS = {"p": 16, "d": 32}


def so101(model="STS3215-12V", **keys):
    """With LeRobot's gains, and the gripper held."""
    servos = [{"name": name, "id": at, "model": model, "gains": GAINS} for at, name in enumerate(SO101_JOINTS, 1)]
    return parse_bench({"robot": "so101", "baud": 1_000_000, "servo": servos} | keys)


def calibrated_so101(seed=0, model="STS3215-12V", supply_v=12.0):
    """As `calibrate` leaves it: each horn fitted at any angle, and each joint's effort limit set by its load."""
    keys = so101_keys(seed, model, supply_v=supply_v)
    for servo, effort in zip(keys["servo"], effort_limits(parse_bench(keys)).tolist(), strict=True):
        servo |= {"gains": GAINS} | ({} if servo["name"] == "gripper" else {"max_effort": effort})
    return parse_bench(keys)

"""Arms for tests and benchmarks."""

from servo_rl.bench.file import parse_bench

SO101_JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")


def so101(model="STS3215-12V", **keys):
    """With LeRobot's gains, and the gripper held."""
    servos = [
        {"name": name, "id": at, "model": model, "gains": {"p": 16, "d": 32}, "hold": name == "gripper"}
        for at, name in enumerate(SO101_JOINTS, 1)
    ]
    return parse_bench({"robot": "so101", "baud": 1_000_000, "servo": servos} | keys)

"""Reinforcement learning on a real hobby servo."""

from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium

from servo_rl.errors import SafetyStop, ServoRLError, SetupError, TorqueNotConfirmed

if TYPE_CHECKING:
    from servo_rl.policy import Policy

__all__ = ["SafetyStop", "ServoRLError", "SetupError", "TorqueNotConfirmed", "load_policy"]

for _name in ("Reach", "Settle", "Track", "SwingUp", "Arm"):
    gymnasium.register(f"Servo{_name}-v0", "servo_rl.env.gym:ServoEnv", kwargs={"task": _name.lower()})


def load_policy(path: Path | str) -> "Policy":
    """Read a policy file, with NumPy alone and without unpickling anything."""
    from servo_rl.policy.file import load_policy as load  # here, so that `servo-rl --help` does not wait for it

    return load(path)

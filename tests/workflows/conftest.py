from pathlib import Path

import pytest

from servo_rl.policy.file import save_policy
from tests.commands import BENCH
from tests.policies import linear_policy


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    """A working folder with a bench file and two linear policies."""
    monkeypatch.chdir(tmp_path)
    Path("bench.toml").write_text(BENCH)
    save_policy(linear_policy("reach", goal=1.12), Path("reach.safetensors"))
    law = {"position": 0.22, "goal_speed": 0.42, "near_error": 0.05, "lasting_error": 0.03}
    save_policy(linear_policy("track", **law), Path("track.safetensors"))

import os
from pathlib import Path

import pytest

# Tests run side by side, so each keeps to one core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def private_wear_records(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVO_RL_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def reference_data():
    """The folder that holds `real_logs/` and `reference/wire_vectors.json`, which are not ours to ship."""
    folder = os.environ.get("SERVO_RL_TEST_DATA")
    if not folder:
        pytest.skip("SERVO_RL_TEST_DATA is not set")
    return Path(folder)

import sys
from pathlib import Path

import pytest

IN_A_PSEUDO_TERMINAL = ["test_commands.py", "test_terminal.py", "test_watch.py"]
collect_ignore = IN_A_PSEUDO_TERMINAL if sys.platform == "win32" else []


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def scripted(folder):
    return [sys.executable, str(Path(__file__).with_name("scripted_run.py")), str(folder)]

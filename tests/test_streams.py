"""What a program that calls `servo-rl` can rely on, whatever it does with the streams."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.commands import BENCH, SERVO_RL, outcome_of

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")


@pytest.fixture
def wear(tmp_path):
    (tmp_path / "bench.toml").write_text(BENCH)
    return [*SERVO_RL, "wear", "--bench", str(tmp_path / "bench.toml")]


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_a_reader_that_has_left_does_not_change_the_exit_code(wear, flags):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*wear, *flags], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@posix_only
def test_a_live_command_works_with_closed_streams():
    command = ["sh", "-c", '"$@" <&- 2>&-', "sh", *SERVO_RL, "eval", "missing.safetensors", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    assert done.returncode == 2
    assert "missing.safetensors" in json.loads(done.stdout)["message"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_result_that_a_full_disk_loses_is_an_error(wear):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*wear, "--json"], stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 2
    assert done.stderr.startswith("Error: Cannot write the output")


@pytest.mark.parametrize(("flags", "named"), [(("--episodes", 0), "--episodes"), (("--bakend", "mock"), "--bakend")])
def test_a_refused_command_line_still_gives_one_json_object(flags, named):
    outcome = outcome_of("eval", "policy.safetensors", *flags, exit_code=2)
    assert outcome["stopped"] == "error"
    assert named in outcome["message"]

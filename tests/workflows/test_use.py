"""`eval`, `run` and `wear`."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import BENCH, emulator_process, invoke, needs_pty, outcome_of

ON_MOCK = ("--backend", "mock", "--bench", "bench.toml")
# A Raspberry Pi install has none of these: see requirements-light.txt.
WITHOUT_HEAVY_LIBRARIES = (
    "import sys; sys.modules.update(dict.fromkeys("
    "['torch', 'numba', 'mujoco', 'pybullet', 'scipy', 'stable_baselines3', 'matplotlib', 'optuna', 'jinja2'])); "
    "from servo_rl.cli import main; main()"
)


def test_eval_sets_the_policy_beside_the_stock_controller():
    outcome = outcome_of("eval", "reach.safetensors", "--min-success", 0.95)
    assert outcome["policy"]["success_rate"] >= 0.95 > 0.7 > outcome["stock"]["success_rate"]
    assert outcome["policy"]["mean_error_deg"] < outcome["stock"]["mean_error_deg"] / 2
    assert outcome["policy"]["travel_deg"] > 20
    assert outcome == outcome_of("eval", "reach.safetensors")
    assert outcome != outcome_of("eval", "reach.safetensors", "--seed", 1)


def test_eval_exits_with_1_below_the_asked_success_and_says_when_stock_is_as_good():
    Path("bench.toml").write_text(BENCH.replace("0.08", "0.0"))
    result = invoke("eval", "reach.safetensors", "--bench", "bench.toml", "--min-success", 0.95)
    assert result.exit_code == 1
    assert "own controller is as good" in result.stdout


@pytest.mark.parametrize("policy", ["reach.safetensors", "track.safetensors"])
@pytest.mark.parametrize("time", [(), ("--seconds", 3)])
def test_run_ends_at_the_last_goal(policy, time):
    outcome = outcome_of("run", policy, *ON_MOCK, "--goal", 30, "--goal", -20, *time)
    assert outcome["goal_deg"] == -20
    assert outcome["angle_deg"] == pytest.approx(-20, abs=3)


def test_run_reads_goals_from_stdin_and_skips_bad_lines():
    result = invoke("run", "reach.safetensors", *ON_MOCK, "--goal", "-", "--json", stdin="10\r\n\nup\n99\n-20\n")
    assert result.exit_code == 0
    assert result.stderr.count("Skipped a goal") == 2
    assert '"goal_deg": -20.0' in result.stdout


def test_run_follows_the_tasks_own_targets_for_the_time_given():
    outcome = outcome_of("run", "track.safetensors", *ON_MOCK, "--seconds", 3, "--out", "watched")
    assert (outcome["steps"], outcome["stopped"]) == (75, "seconds")
    assert outcome["angle_deg"] == pytest.approx(outcome["goal_deg"], abs=2)
    assert Path("watched/events.jsonl").exists()


def test_a_spent_budget_ends_a_run_with_code_3_and_the_mock_leaves_no_wear():
    Path("bench.toml").write_text(BENCH + "[budget]\ntravel_deg = 300\n")
    outcome = outcome_of("run", "track.safetensors", *ON_MOCK, "--seconds", 600, exit_code=3)
    assert outcome["stopped"] == "budget"
    assert 100 < outcome["steps"] < 400
    assert outcome_of("wear", "--bench", "bench.toml")["servos"]["elbow"]["travel_deg"] == 0


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("eval", "absent.safetensors"), "Cannot read the policy file"),
        (("eval", "bench.toml"), "not a servo-rl policy"),
        (("eval", "reach.safetensors", "--backend", "servo"), "needs a bench file"),
        (("run", "reach.safetensors", "--bench", "bench.toml"), "names no port"),
        (("run", "reach.safetensors", "--bench", "bench.toml", "--port", "absent-port"), "absent-port"),
        (("run", "reach.safetensors", *ON_MOCK, "--goal", 75), "outside the range"),
        (("run", "reach.safetensors", *ON_MOCK, "--seconds", "nan"), "--seconds"),
        (("eval", "reach.safetensors", "--min-success", "nan"), "--min-success"),
        (("transfer", "reach", *ON_MOCK, "--out", "."), "already exists"),
        (("transfer", "swingup", *ON_MOCK), "continuous = true"),
        (("transfer", "reach", "--bench", "bench.toml", "--port", "absent-port", "--out", "new"), "absent-port"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(arguments, expected):
    before = {path for path in Path().iterdir() if path.name != "home"}
    result = invoke(*arguments)
    assert result.exit_code == 2
    assert expected in result.stderr
    assert "Traceback" not in result.stderr
    assert {path for path in Path().iterdir() if path.name != "home"} == before


@pytest.mark.parametrize("command", ["transfer", "eval reach.safetensors --task", "run reach.safetensors --task"])
def test_a_mistake_in_a_users_task_is_found_before_the_servo_is_armed(command):
    Path("mine.py").write_text("from servo_rl.tasks import Reach\nclass Mine(Reach):\n    def reward(self): self.typo")
    result = invoke(*command.split(), "mine.py:Mine", *ON_MOCK)
    assert result.exit_code == 2
    assert "failed at line 3: AttributeError" in result.stderr
    assert "TORQUE" not in result.stderr


@needs_pty
def test_scan_calibrate_and_run_need_no_heavy_library_and_wear_is_recorded():
    with emulator_process() as port:
        for command in (
            "scan",
            "calibrate --range-deg -60 60 --name wrist --out new.toml",
            "run reach.safetensors --bench new.toml --goal 30 --seconds 1",
        ):
            light = [sys.executable, "-c", WITHOUT_HEAVY_LIBRARIES, *command.split(), "--port", port]
            result = subprocess.run(light, capture_output=True, text=True, check=False)
            assert result.returncode == 0, result.stderr
    travel_deg = outcome_of("wear", "--bench", "new.toml")["servos"]["wrist"]["travel_deg"]
    assert travel_deg == pytest.approx(60, abs=6)  # to the goal, and back to put the undeclared load down
    assert "Left today" in invoke("wear", "--bench", "new.toml").stdout

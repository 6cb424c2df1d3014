"""`train` and `recipe` in simulation, as a user types them."""

import json
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

import servo_rl
from servo_rl.policy.file import save_policy
from tests.commands import BENCH, SERVO_RL, invoke, outcome_of
from tests.policies import linear_policy

EXAMPLE = f"{Path(__file__).parents[2] / 'sim' / 'custom_task.py'}:Glide"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


train = partial(outcome_of, "train")


def record(outcome):
    return json.loads(Path(outcome["run"], "run.json").read_text())


def test_a_run_folder_holds_the_policy_its_stages_and_its_settings():
    outcome = train("settle", "--set", "learning_rate=4e-3", "--seed", "3", "--max-time", "5m")
    assert (outcome["solved"], outcome["stopped"]) == (True, "solved")
    assert outcome["steps"] > 0 < outcome["seconds"]
    assert servo_rl.load_policy(outcome["policy"]).task == "settle"
    assert (record(outcome)["settings"]["learning_rate"], record(outcome)["seed"]) == (0.004, 3)
    stages = sorted(int(path.stem) for path in Path(outcome["run"], "stages").iterdir())
    assert (stages[0], stages[-1]) == (0, outcome["steps"])
    assert len(stages) >= 4


def test_tensorboard_gets_the_learning_curve():
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    outcome = train("settle", "--steps", "5000")
    curve = reader.EventAccumulator(f"{outcome['run']}/tensorboard").Reload().Scalars("eval/mean_error_deg")
    assert [point.step for point in curve] == [0, outcome["steps"]]


def test_a_printed_recipe_is_a_settings_file():
    printed = invoke("recipe", "arm", "--algo", "sac").stdout
    Path("mine.toml").write_text(
        "\ufeff" + printed.replace("n_critics = ", "n_critics = 3 # "), newline="\r\n", encoding="utf-8"
    )
    outcome = train("arm", "--settings", "mine.toml", "--set", "tau=0.5", "--goal", "20,-30", "--steps", "100")
    saved = record(outcome)
    assert (saved["algo"], saved["settings"]["n_critics"], saved["settings"]["tau"]) == ("sac", 3, 0.5)
    assert saved["evaluations"]["fast"]["traces"]["goal_deg"][0][0] == [20, -30]


def test_resume_keeps_the_runs_choices_and_counts_on():
    first = train("settle", "--algo", "sac", "--control", "pwm", "--set", "n_envs=50", "--steps", "500")
    second = train("--resume", first["run"], "--steps", "200")
    assert (second["run"], second["steps"]) == (first["run"], 700)
    assert (record(second)["control"], record(second)["settings"]["n_envs"]) == ("pwm", 50)
    assert "with algo sac, not ppo" in train("--resume", first["run"], "--algo", "ppo", exit_code=2)["message"]


def test_a_run_folder_never_chooses_code_to_run():
    run = train(EXAMPLE, "--steps", "10")["run"]
    assert servo_rl.load_policy(run).own_task == EXAMPLE
    assert "Name it" in train("--resume", run, exit_code=2)["message"]
    assert "Name it" in train("settle", "--resume", run, exit_code=2)["message"]
    assert train(EXAMPLE, "--resume", run, "--steps", "10")["steps"] == 20


def test_from_takes_the_policys_control_and_refuses_another_task():
    policy = train("settle", "--control", "pwm", "--steps", "10")["policy"]
    assert record(train("settle", "--from", policy, "--steps", "10"))["control"] == "pwm"
    assert "trained for settle" in train("track", "--from", policy, exit_code=2)["message"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a task"),
        (["track", "--set", "gama=0.9"], "Did you mean 'gamma'"),
        (["track", "--set", "tau=0.1"], "needs --algo sac"),
        (["track", "--set", "gamma=1.5"], "gamma cannot be '1.5'"),
        (["track", "--set", "learning_rate=nan"], "finite"),
        (["track", "--set", "gamma"], "KEY=VALUE"),
        (["track", "--set", "n_envs=16000", "--set", "n_steps=4000"], "n_envs × n_steps"),
        (["track", "--max-time", "soon"], "such as 90"),
        (["track", "--goal", "70"], "outside the range"),
        (["track", "--goal", "left"], "degrees"),
        (["track", "--settings", "missing.toml"], "Cannot read"),
        (["track", "--settings", "sac.toml", "--algo", "ppo"], "holds settings for sac"),
        (["track", "--settings", "newer.toml"], "newer servo-rl"),
        (["track", "--settings", "broken.toml"], "not valid TOML"),
        (["--resume", "."], "not a run folder"),
    ],
)
def test_a_mistake_gets_one_message_and_no_folder(arguments, message):
    for name, text in {"sac": 'algo = "sac"', "newer": "format_version = 99", "broken": "gamma: 1"}.items():
        Path(f"{name}.toml").write_text(text)
    assert message in train(*arguments, exit_code=2)["message"]
    assert not Path("runs").exists()


@pytest.mark.parametrize("backend", ["fast", "mock"])
@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("def reward(self): return -self.eror_rad", "failed at line 3: AttributeError"),
        ("def reward(self): return -self.error_rad", "one finite number for each rig"),
        ("def features(self): return {'x': self.error_rad * float('nan')}", "features gave NaN"),
        ("def terminated(self): return False", "one flag for each rig"),
    ],
)
def test_a_mistake_in_a_users_task_is_found_before_anything_starts(method, message, backend):
    Path("mine.py").write_text(f"from servo_rl.tasks import Settle\nclass Mine(Settle):\n    {method}\n")
    assert message in train("mine.py:Mine", "--backend", backend, exit_code=2)["message"]
    assert not Path("runs").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_leaves_the_best_policy_so_far():
    command = [*SERVO_RL, "train", "settle", "--set", "patience=999", "--out", "run", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None and len(list(Path("run/stages").glob("*.safetensors"))) < 3:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        outcome = json.loads(process.communicate()[0])
    assert (process.returncode, outcome["stopped"]) == (130, "interrupted")
    assert outcome["steps"] > 0
    untrained, best = (servo_rl.load_policy(path).network for path in ("run/stages/0.safetensors", outcome["policy"]))
    assert (untrained.layers[0][0] != best.layers[0][0]).any()


@pytest.mark.parametrize("backend", ["fast", "mock"])
def test_from_on_a_gentler_bench_keeps_the_scales_and_takes_the_new_limits(backend):
    start = linear_policy("settle", "pwm", near_error=0.3, speed=-0.2, position=0.3)
    save_policy(start, Path("start.safetensors"))
    Path("gentle.toml").write_text(BENCH.replace("60", "70") + "[limits]\nmax_speed_deg_s = 90\nmax_effort = 0.3\n")
    flags = ("--bench", "gentle.toml", "--backend", backend, "--steps", 10, "--set", "learning_rate=1e-9")
    first = train("settle", "--from", "start.safetensors", *flags)
    for outcome in (first, train("settle", "--from", first["policy"], *flags)):
        policy = servo_rl.load_policy(outcome["policy"])
        assert policy.controller().effort_cap == 0.3
        assert 0 < policy.controller()(0, 0, goal_deg=45) <= 0.3
        assert policy.controller()(5, 1, 5.2) == pytest.approx(start.controller()(5, 1, 5.2), abs=1e-4)
    # With no bench, it is evaluated on the new one. Its first bench still suits it.
    Path("first.toml").write_text(BENCH)
    on_first, on_gentle = (outcome_of("eval", first["run"], "--bench", each) for each in ("first.toml", "gentle.toml"))
    assert outcome_of("eval", first["run"]) == on_gentle != on_first

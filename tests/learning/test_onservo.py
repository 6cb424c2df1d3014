"""Learning on the mock: how little it takes, what it may spend, and what fine-tuning keeps."""

import itertools
import json
import math
from dataclasses import replace

import numpy as np
import pytest

from servo_rl.bench.builtin import builtin_bench
from servo_rl.driver.mock import MockBackend
from servo_rl.env.batch_env import BatchEnv
from servo_rl.errors import SafetyStop, SetupError
from servo_rl.event_bus import EventBus
from servo_rl.events import Notice, Score, State
from servo_rl.learning.onservo.agent import Agent
from servo_rl.policy.file import load_policy, save_policy
from servo_rl.sysid.logs.read import read_logs
from servo_rl.tasks import Reach, Settle
from servo_rl.workflows.train import train
from servo_rl.workflows.train_request import TrainRequest
from tests.learning import servo_runs
from tests.policies import linear_policy

BENCH = builtin_bench()
QUICK = ("gradient_steps=1",)


def run(out, task, event_bus=None, **flags):
    return train(TrainRequest(task=task, backend="mock", out=out, **flags), event_bus or EventBus()).summary()


def recorded(folder):
    logs = (json.loads(path.read_text()) for path in sorted((folder / "logs").glob("*.json")))
    return [log["episode"] for log in logs if "episode" in log]


@pytest.fixture
def asked(monkeypatch):
    """Every step that the servo is asked to take, by whichever controller."""
    requests, send = [], BatchEnv.send
    monkeypatch.setattr(BatchEnv, "send", lambda self, request: (requests.append(request), send(self, request))[1])
    return requests


@pytest.mark.parametrize(("algo", "moves", "goal_deg"), [("sac", 20, None), ("ppo", 250, None), (None, 10, 45.0)])
def test_reach_is_solved_in_few_moves_where_the_stock_controller_fails(algo, moves, goal_deg):
    task = Reach(BENCH)
    assert servo_runs.true_success_rate(task, None, 2, goal_deg, count=120) < 0.7
    result = servo_runs.learn(task, algo, 2, moves, goal_deg, judged_episodes=60)
    assert result.steps <= moves
    assert result.success_rate >= 0.95


def test_reach_stops_by_itself_within_25_moves_after_a_check_all_over_the_range(tmp_path):
    result = run(tmp_path, "reach", seed=3)
    assert (result["solved"], result["steps"]) == (True, 25)
    goals_deg = np.degrees([episode["goal_rad"][-1][0] for episode in recorded(tmp_path)[-15:]])
    assert np.sort(goals_deg) == pytest.approx(np.linspace(-50.4, 50.4, 15), abs=4.5)
    assert (np.diff(goals_deg) < 0).sum() > 3


@pytest.mark.parametrize(("miss_share", "moves"), [(0.3, 25), (0.7, 30)])
def test_only_a_precise_policy_is_spared_the_whole_check(tmp_path, monkeypatch, miss_share, moves):
    monkeypatch.setattr(Reach, "miss", lambda self: np.full(self.rigs, miss_share * self.tolerance))
    result = run(tmp_path, "reach", assignments=QUICK)
    assert (result["solved"], result["steps"]) == (True, moves)


def test_settle_in_pwm_control_stops_by_itself_within_three_minutes_of_steps():
    result = servo_runs.learn(Settle(BENCH, "pwm"), None, 1, None, judged_episodes=20)
    assert result.claims_solved
    assert result.steps <= 180 * BENCH.rate_hz
    assert result.success_rate >= 0.95


@pytest.mark.parametrize(
    ("task", "flags", "cap"),
    [
        ("reach", {}, 1),
        ("reach", {"goal_deg": (30.0,)}, 7),
        ("settle", {"control": "current"}, 73),
        ("track", {"control": "pwm"}, 130),
        ("swingup", {}, 160),
        ("arm", {"algo": "ppo", "assignments": ("n_epochs=1",)}, 60),
    ],
)
def test_the_cap_is_exact_and_too_few_steps_are_no_evidence(tmp_path, asked, task, flags, cap):
    outcome = run(tmp_path / "run", task, max_steps=cap, **{"assignments": QUICK} | flags)
    assert outcome["steps"] == len(asked) == cap
    assert sum(len(episode["action"][1:]) for episode in recorded(tmp_path / "run")) == cap
    assert (outcome["solved"], outcome["stopped"]) == (False, "steps")
    assert load_policy(outcome["policy"]).task == task


def test_a_failed_evaluation_and_the_stock_controller_count_against_the_cap(tmp_path, asked):
    event_bus, never_learns = EventBus(), ("eval_steps=100", "learning_rate=1e-9", "batch_size=2", *QUICK)
    events = event_bus.subscribe()
    outcome = run(tmp_path / "run", "track", event_bus, control="pwm", max_steps=4150, assignments=never_learns)
    assert outcome["steps"] == len(asked) == 4150
    assert not outcome["solved"]
    stock_logs = [log for log in read_logs([tmp_path / "run"]).values() if log.control == "position"]
    assert 0 < len(stock_logs) <= 4
    assert [each for each in events if isinstance(each, Score)][-1].stock_error_deg > 1


def test_a_time_cap_ends_the_run_with_a_policy(tmp_path):
    outcome = run(tmp_path / "run", "swingup", max_seconds=0.5, assignments=QUICK)
    assert (outcome["stopped"], outcome["solved"]) == ("time", False)
    assert load_policy(outcome["policy"]).task == "swingup"


def test_the_run_folder_says_what_the_servo_went_through(tmp_path):
    outcome = run(tmp_path / "run", "reach", max_steps=9, assignments=QUICK)
    record, logs = json.loads((tmp_path / "run" / "run.json").read_text()), read_logs([tmp_path / "run"]).values()
    assert len(logs) == 9 and all(log.emulated for log in logs)
    logged_deg = sum(np.degrees(np.abs(np.diff(log.angle_rad)).sum()) for log in logs)
    assert logged_deg <= record["wear"]["elbow"]["travel_deg"] * 1.05 <= 1.5 * logged_deg
    assert outcome["servo_seconds"] >= sum(log.time_s[-1] for log in logs)
    assert record["firmware"].keys() == {"elbow"}
    assert sorted(int(path.stem) for path in (tmp_path / "run" / "stages").iterdir()) == [1, 2, 4, 8, 9]


def test_the_servo_rests_or_is_off_during_every_update(tmp_path, monkeypatch):
    calls = []

    def note(owner, name):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: (calls.append(name), method(*arguments))[1])

    for owner, name in ((MockBackend, "step"), (MockBackend, "rest"), (MockBackend, "close"), (Agent, "update")):
        note(owner, name)
    event_bus = EventBus()
    events = event_bus.subscribe()
    run(tmp_path / "run", "settle", event_bus, control="pwm", max_steps=150, assignments=QUICK)
    assert [before for before, call in itertools.pairwise(calls) if call == "update"] == ["rest", "rest", "close"]
    assert sum(isinstance(each, State) and each.activity == "learning" for each in events) == 3


def test_no_recorded_step_spans_a_pause(tmp_path, monkeypatch):
    event_bus, rest, step, steps = EventBus(), MockBackend.rest, MockBackend.step, itertools.count(1)
    monkeypatch.setattr(
        MockBackend, "step", lambda *both: (next(steps) == 20 and event_bus.paused.set(), step(*both))[1]
    )
    monkeypatch.setattr(
        MockBackend, "rest", lambda self: (rest(self), self.bus.advance(0.05), event_bus.paused.clear())
    )
    outcome = run(tmp_path / "run", "settle", event_bus, max_steps=71, assignments=QUICK)
    assert outcome["steps"] == 71
    assert [len(episode["action"][1:]) for episode in recorded(tmp_path / "run")] == [20, 50]
    for log in read_logs([tmp_path / "run"]).values():
        assert np.diff(log.time_s).max() < 1.5 * BENCH.period_s


def test_exploration_is_smooth_and_its_limits_widen(tmp_path):
    wild = ("log_std_init=0", "learning_rate=1e-9", "eval_steps=100000", *QUICK)
    run(tmp_path / "run", "settle", control="pwm", max_steps=300, assignments=wild)
    actions = np.array([episode["action"][1:] for episode in recorded(tmp_path / "run")])[..., 0]
    peaks = np.abs(actions).max(axis=1)
    assert peaks[0] <= 0.3 < peaks[1] < peaks[2] < peaks[-1]
    assert np.corrcoef(actions[:, 1:].ravel(), actions[:, :-1].ravel())[0, 1] > 0.6


def test_a_users_reward_is_what_is_learned_whatever_its_scale(tmp_path):
    (tmp_path / "mirror.py").write_text(
        "from servo_rl.tasks import Reach\n"
        "class Mirror(Reach):\n"
        "    def reward(self):\n"
        "        return -500 * abs(self.angle_rad + self.goal_rad / 2)[:, 0]\n"
    )
    outcome = run(tmp_path / "run", f"{tmp_path / 'mirror.py'}:Mirror", max_steps=20)
    policy = load_policy(outcome["policy"])
    assert policy.own_task.endswith(":Mirror")
    assert policy([[0.0, 0.8], [0.0, -0.8]])[:, 0] == pytest.approx([-0.44, 0.44], abs=0.08)


def fine_tune(tmp_path, start, **flags):
    save_policy(start, tmp_path / "start.safetensors")
    return run(tmp_path / "run", start.task, start=tmp_path / "start.safetensors", **flags)


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_fine_tuning_acts_with_the_loaded_policy_at_once_and_improves_it(tmp_path, algo):
    start = linear_policy("reach", goal=0.7)
    outcome = fine_tune(tmp_path, start, algo=algo, max_steps=24)
    first = recorded(tmp_path / "run")[0]
    assert first["action"][1][0] == pytest.approx(0.7 * first["goal_rad"][0][0] / math.radians(60))
    assert outcome["steps"] == 24 and not outcome["kept_original"]
    before, after = (
        servo_runs.true_success_rate(Reach(BENCH), each, 1, count=30)
        for each in (start, load_policy(outcome["policy"]))
    )
    assert after > before + 0.3


def test_fine_tuning_keeps_the_original_when_the_result_is_worse(tmp_path):
    event_bus, start = EventBus(), linear_policy("reach", goal=1.11)
    events = event_bus.subscribe()
    ruinous = ("learning_rate=1", "gradient_steps=10")
    outcome = fine_tune(tmp_path, start, event_bus=event_bus, algo="sac", max_steps=16, assignments=ruinous)
    assert outcome["kept_original"]
    assert (tmp_path / "run" / "policy.safetensors").read_bytes() == (tmp_path / "start.safetensors").read_bytes()
    assert any(isinstance(each, Notice) and "not clearly better" in each.message for each in events)


def test_a_solved_original_that_is_kept_has_passed_an_evaluation_of_its_own(tmp_path):
    start = linear_policy("reach", goal=1.11)
    outcome = fine_tune(tmp_path, start, assignments=("eval_steps=8", "learning_rate=1e-9", "n_epochs=1"))
    assert outcome["solved"] and outcome["kept_original"]
    assert outcome["steps"] >= 2 * 20


def test_a_settings_file_for_simulation_does_not_set_the_pace_of_a_servo(tmp_path):
    (tmp_path / "tuned.toml").write_text('algo = "sac"\nlearning_rate = 0.0123\neval_steps = 77777\n')
    run(tmp_path / "run", "reach", settings=tmp_path / "tuned.toml", max_steps=1, assignments=QUICK)
    settings = json.loads((tmp_path / "run" / "run.json").read_text())["settings"]
    assert settings["learning_rate"] == 0.0123
    assert settings["eval_steps"] < 100


def test_a_policy_that_does_not_suit_the_bench_is_refused_before_anything_moves(tmp_path, asked):
    with pytest.raises(SetupError, match="rate"):
        fine_tune(tmp_path, replace(linear_policy("settle"), bench=replace(BENCH, rate_hz=50.0)))
    assert not asked and not (tmp_path / "run").exists()


def test_a_reward_that_is_sometimes_not_a_number_stops_the_run_and_spoils_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(Reach, "reward", lambda self: np.where(self.miss() < 0.002, np.nan, -self.miss()))
    with pytest.raises(SafetyStop, match="reward"):
        run(tmp_path / "run", "reach", max_steps=5)
    assert np.isfinite(load_policy(tmp_path / "run")([0.0, 0.5])).all()


def test_every_check_is_longer_than_the_last_and_on_targets_never_learned_from(tmp_path, monkeypatch):
    monkeypatch.setattr("servo_rl.learning.onservo.evaluator.ATTEMPT_EPISODES", 2)
    event_bus, never_learns = EventBus(), ("eval_steps=2", "learning_rate=1e-9", "batch_size=2", *QUICK)
    notices = []
    event_bus.emit = lambda event: isinstance(event, Notice) and notices.append(event.message)
    run(tmp_path / "run", "track", event_bus, max_steps=600, assignments=never_learns)
    train(TrainRequest(resume=tmp_path / "run", max_steps=2000), event_bus)
    lengths = [int(each.split()[-2]) for each in notices if each.startswith("Checking")]
    assert lengths[:2] == [2, 5]
    targets = [str(episode["goal_rad"]) for episode in recorded(tmp_path / "run")]
    assert len(set(targets)) == len(targets)

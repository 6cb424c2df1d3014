import re

import numpy as np
import pytest

from servo_rl.bench.file import parse_bench
from servo_rl.env.backends import BackendFactory
from servo_rl.env.evaluation import Evaluator
from servo_rl.tasks import Arm, Settle
from servo_rl.workflows.diagnosis import diagnose
from tests.arms import so101


class WholeRange(Settle):
    goal_fraction = 1.0


class Still(Settle):
    def miss(self):
        return np.abs(self.speed_rad_s[:, 0])


def advice_for(mass_kg, gain=None, range_deg=60, model="XL330-M288", kind=Settle):
    load = {"mass_kg": mass_kg, "length_m": 0.1, "vertical": True}
    servo = {"model": model, "range_deg": [-range_deg, range_deg], "load": load, "gains": {"p": gain} if gain else {}}
    task = kind(parse_bench({"servo": [servo]}))
    result = Evaluator(task, task.bench, BackendFactory("fast"), 8, 0).compare(lambda seen: 0 * seen[:, :1])
    return diagnose(task, task.bench, result)


@pytest.mark.parametrize(
    ("mass_kg", "gain", "range_deg", "words"),
    [
        (0.35, 4000, 60, "Lighten the load, or raise max_effort"),
        (0.9, 4000, 60, "Lighten the load, or use a stronger servo"),
        (0.1, 200, 60, "Raise gains.p to"),
        (0.0, 4000, 10, "more than backlash, friction and the encoder allow"),
    ],
)
def test_advice_names_the_cause_that_the_bench_shows(mass_kg, gain, range_deg, words):
    assert words in advice_for(mass_kg, gain, range_deg)


def test_a_task_with_goals_at_the_ends_of_the_range_is_advised_a_gain_that_is_enough():
    advice = advice_for(0.1, kind=WholeRange)
    gain = int(re.search(r"Raise gains.p to (\d+), or lower the task's goal_fraction", advice)[1])
    assert "gains.p" not in (advice_for(0.1, gain, kind=WholeRange) or "")


@pytest.mark.parametrize(("model", "mass_kg"), [("XL-320", 0.065), ("AX-12A", 0.4)])
def test_no_gain_is_advised_that_the_servo_cannot_take(model, mass_kg):
    assert "make up for that. Lighten the load, or" in advice_for(mass_kg, model=model, kind=WholeRange)


def test_a_task_with_its_own_miss_is_not_judged_by_the_error_of_its_joints():
    assert advice_for(0.0, 4000, 10, kind=Still) is None


@pytest.mark.parametrize("kind", [Settle, Arm])
def test_an_arm_is_not_told_to_widen_its_ranges(kind):
    task = kind(so101("STS3215", supply_v=5.0, limits={"max_effort": 1.0}))
    result = Evaluator(task, task.bench, BackendFactory("fast"), 8, 0).compare(lambda seen: 0 * seen[:, :5])
    advice = diagnose(task, task.bench, result)
    assert "gains.p" in advice and "range_deg" not in advice

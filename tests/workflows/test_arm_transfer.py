"""An SO-101 on the mock, with 100 g in its gripper that the bench does not declare."""

from pathlib import Path

import numpy as np
import pytest

import servo_rl
from servo_rl.env.backends import BackendFactory
from servo_rl.env.evaluation import Evaluator
from servo_rl.event_bus import EventBus
from servo_rl.events import State
from servo_rl.learning.first_law import first_law
from servo_rl.learning.recipes import recipe
from servo_rl.learning.sharing import Sharing
from servo_rl.learning.simulation import learn
from servo_rl.policy import Policy
from servo_rl.tasks import Arm, Track
from servo_rl.workflows.transfer import TransferRequest, transfer
from tests.arms import calibrated_so101
from tests.sysid.rigs import true_arm

BENCH, ROOT = calibrated_so101(), Path(__file__).parents[2]


def law_policy(task):
    sharing = Sharing.of(task)
    return Policy.trained_on(task, sharing.whole(first_law(task, sharing)))


def test_torque_stays_on_until_the_arm_is_parked_and_the_gripper_never_moves():
    bus, event_bus = true_arm(BENCH, 0, 0.1), EventBus()
    events, folded_rad, policy = event_bus.subscribe(), bus.angle_rad.copy(), law_policy(Track(BENCH))
    request = TransferRequest("track", BENCH, episodes=1, out=Path("run"), policy=policy)
    result = transfer(request, BackendFactory("mock", event_bus, bus))
    assert result.solved
    assert [event.torque for event in events if isinstance(event, State)].count("off") == 1
    assert np.degrees(bus.angle_rad) == pytest.approx(np.degrees(folded_rad), abs=8)
    assert result.wear["gripper"].travel_deg < 0.02 * result.wear["elbow_flex"].travel_deg
    assert result.servo_seconds > bus.stats.torque_s.max() + 0.5  # the fit and the checks took time too


def test_training_begins_as_the_first_law_and_its_frozen_actor_stays_so():
    task = Arm(BENCH)
    law, evaluator = law_policy(task).network, Evaluator(task, BENCH, BackendFactory("fast"), 32, 0)
    comparison = evaluator.compare(law)
    assert comparison.policy.tip_error_mm < min(3.0, comparison.stock.tip_error_mm / 4)
    event_bus = EventBus()
    events = event_bus.subscribe()
    learn(task, BENCH, recipe(task), max_steps=20_000, event_bus=event_bus)
    first, last = (event.mean_error_deg for event in events if hasattr(event, "mean_error_deg"))
    assert last < 1.3 * first


def test_learning_on_an_arms_servos_keeps_the_first_law_until_it_is_beaten_and_resumes():
    keys = {"backend": "mock", "progress": False, "set": ["gradient_steps=1"]}
    Path("arm.toml").write_text((ROOT / "hardware/so101.toml").read_text())
    first = servo_rl.train("arm", "arm.toml", steps=110, out="run", **keys)
    resumed = servo_rl.train(resume="run", steps=130, **keys)
    assert (first.steps, resumed.steps) == (110, 130)
    task = resumed.policy.task_for(servo_rl.load_bench("arm.toml"))
    observation = np.random.default_rng(0).uniform(-0.3, 0.3, (4, len(task.layout())))
    assert resumed.policy(observation) == pytest.approx(law_policy(task)(observation), abs=1e-6)

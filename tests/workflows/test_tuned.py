"""The stock controller with tuned gains, beside every result."""

from dataclasses import replace

import numpy as np
import pytest

import servo_rl
from servo_rl.bench.builtin import builtin_bench
from servo_rl.emulator import REALISTIC, EmulatedBus
from servo_rl.env.backends import BackendFactory, closing
from servo_rl.env.evaluation import Evaluator
from servo_rl.env.tuned_gains import tuned_gains, with_gains
from servo_rl.events import State
from servo_rl.servos.models import GAIN_REGISTERS, MODELS, Gains
from servo_rl.tasks import Settle, Track
from tests.commands import invoke, outcome_of

BENCH = builtin_bench()
STIFF = with_gains(BENCH, [Gains(4000, 2000, 1000)])


def gains_in(bus):
    return Gains(*(bus.servos[0][reg] for reg in GAIN_REGISTERS))


def test_eval_shows_and_names_the_tuned_gains():
    outcome = outcome_of("eval", "track.safetensors", "--episodes", 20, "--goals", "camera")
    errors_deg = [outcome[name]["mean_error_deg"] for name in ("policy", "tuned", "stock")]
    assert errors_deg[0] < errors_deg[1] < 0.6 * errors_deg[2]
    assert outcome["tuned"]["target_travel_deg"] == outcome["policy"]["target_travel_deg"]
    assert outcome["tuned"]["gains"]["elbow"]["p"] > 1000


def test_eval_says_when_tuned_gains_are_as_good_as_the_policy():
    assert "are as good as this policy" in invoke("eval", "reach.safetensors", "--episodes", 20).stdout
    refused = invoke("eval", "reach.safetensors", "--goals", "camera")
    assert refused.exit_code == 2 and "Only track" in refused.stderr


def test_the_gains_that_are_found_beat_hand_tuned_ones_on_the_mock():
    mock = BackendFactory("mock", mock_bus=EmulatedBus.from_bench(BENCH, imperfections=REALISTIC))
    evaluator = Evaluator(Track(BENCH), BENCH, mock, 1, 0)
    found, by_hand = (evaluator.tuned(each) for each in (tuned_gains(Track(BENCH), BENCH), [Gains(4000, 0, 1000)]))
    assert found.mean_error_deg < by_hand.mean_error_deg
    assert found.travel_deg < 1.15 * found.target_travel_deg


def test_a_held_joint_and_a_model_without_gains_keep_their_own():
    arm = builtin_bench("arm")
    held = replace(arm, joints=(arm.joints[0], replace(arm.joints[1], held=True)))
    moved, kept = tuned_gains(Settle(held), held)
    assert moved.p > kept.p and kept == arm.joints[1].gains
    model = MODELS["AX-12A"]
    plain = replace(BENCH, joints=(replace(BENCH.joints[0], model=model, gains=model.gains, supply_v=12.0),))
    assert tuned_gains(Settle(plain), plain) == [model.gains]


def test_gains_on_trial_are_written_and_then_put_back_even_after_an_error():
    connect = BackendFactory("mock")
    with pytest.raises(ZeroDivisionError), closing(connect(STIFF, "position")) as backend:
        backend.reset()
        assert gains_in(connect.mock_bus)[::2] == (4000, 1000)
        raise ZeroDivisionError
    assert gains_in(connect.mock_bus) == BENCH.joints[0].gains


def test_gains_change_under_torque_without_a_jerk():
    connect = BackendFactory("mock")
    events = connect.event_bus.subscribe()
    with connect.keeping_torque():
        with closing(connect(BENCH, "position")) as backend:
            backend.reset()
            for _ in range(30):
                backend.step(np.radians([[50.0]]))
        bus = connect.mock_bus
        before_rad = bus.angle_rad.copy()
        connect(STIFF, "position").rest()
        assert gains_in(bus)[::2] == (4000, 1000)
        assert np.degrees(abs(bus.angle_rad - before_rad)) < 1  # the goal was 6° above it
        connect(BENCH, "position").rest()
        assert gains_in(bus) == BENCH.joints[0].gains
        assert "off" not in [event.torque for event in events if isinstance(event, State)]


def test_gains_on_trial_raise_no_doubt_about_a_rightly_declared_load():
    result = invoke("eval", "track.safetensors", "--backend", "mock", "--episodes", 3)
    assert "tuned" in result.stdout and "is not as its" not in result.stderr


def test_a_transfer_with_no_time_left_simulates_the_tuned_gains_and_says_so(monkeypatch):
    monkeypatch.setattr("servo_rl.workflows.servo_checks.MOST_TORQUE_S", 40.0)
    result = servo_rl.transfer("track", backend="mock", progress=False)
    assert result.evaluations["mock"].tuned.simulated and not result.evaluations["mock"].policy.simulated
    assert result.evaluations["camera"].policy.mean_error_deg < result.evaluations["camera"].tuned.mean_error_deg
    assert "; simulated) give" in result.report.read_text()


def test_tuned_gains_are_never_so_stiff_that_one_count_kicks_the_motor():
    bench = builtin_bench()
    (gains,), (joint,) = tuned_gains(Settle(bench), bench), bench.joints
    assert 4000 <= gains.p <= 0.031 / (joint.model.duty_per_gain[0] * joint.model.rad_per_count)

"""`track` on goals as they really come."""

from itertools import pairwise

import gymnasium
import numpy as np
import pytest

from servo_rl.bench.builtin import builtin_bench
from servo_rl.emulator import REALISTIC, EmulatedBus
from servo_rl.errors import SetupError
from servo_rl.servos.models import Gains
from servo_rl.tasks.goal_estimate import GoalEstimate
from tests import goal_streams as streams
from tests.following import course, with_policy, with_stock
from tests.goal_streams import Sensor, stream_deg
from tests.policies import linear_policy

BENCH = builtin_bench()
LAW = linear_policy("track", position=0.22, goal_speed=0.5, goal_acceleration=0.1, near_error=0.05, lasting_error=0.03)


def estimates_deg(given_deg, rate_hz=25):
    """Angles and speeds, from goals of [steps, streams]."""
    given_rad, every = np.radians(given_deg)[..., None], np.ones(given_deg.shape[1], bool)
    estimate = GoalEstimate(len(every), 1 / rate_hz, np.array([-1.5]), np.array([1.5]), np.pi)
    estimate.reset(every, given_rad[0])
    rows = [(estimate.angle_rad, estimate.speed_rad_s)]
    for goal_rad in given_rad[1:]:
        estimate.update(goal_rad)
        rows.append((estimate.angle_rad, estimate.speed_rad_s))
    return np.degrees(rows)[..., 0].swapaxes(0, 1)


def drawn(draw_target, draw_sensor, rate_hz=25, seconds=8, count=16):
    """True and given goals."""
    rng, ticks_s = np.random.default_rng(0), np.arange(seconds * rate_hz) / rate_hz
    targets = [draw_target(rng) for _ in range(count)]
    given_deg = [stream_deg(rng, target, draw_sensor(rng), ticks_s) for target in targets]
    return np.transpose([target(ticks_s) for target in targets]), np.transpose(given_deg)


def travel(path):
    return np.abs(np.diff(path, axis=0)).sum(axis=0)


@pytest.mark.parametrize("rate_hz", [25, 100])
def test_smooth_goals_and_clean_steps_are_taken_as_they_are(rate_hz):
    true_deg, given_deg = drawn(lambda _: streams.two_sines, lambda _: Sensor(rate_hz, in_step=True), rate_hz, 3, 1)
    angle_deg, speed_deg_s = estimates_deg(given_deg, rate_hz)
    assert angle_deg == pytest.approx(true_deg)
    assert speed_deg_s[3:] == pytest.approx(np.diff(true_deg, axis=0)[2:] * rate_hz)
    _, given_deg = drawn(streams.steps, lambda _: Sensor(rate_hz), rate_hz, 4)
    angle_deg, speed_deg_s = estimates_deg(given_deg, rate_hz)
    assert angle_deg == pytest.approx(given_deg)
    assert not speed_deg_s.any()


def test_an_exact_goal_that_turns_quickly_is_taken_as_it_is():
    def quick(_):
        return lambda time_s: 25 * np.sin(4 * time_s) + 7 * np.sin(8 * time_s)

    true_deg, given_deg = drawn(quick, lambda _: Sensor(25, in_step=True), count=1)
    assert estimates_deg(given_deg)[0] == pytest.approx(true_deg)


@pytest.mark.parametrize("rate_hz", [20, 50, 200])
def test_the_estimate_is_nearer_to_the_target_than_the_samples_of_random_cameras(rate_hz):
    true_deg, given_deg = drawn(streams.waves, streams.any_camera, rate_hz)
    errors_deg = [
        np.abs(each - true_deg)[rate_hz:].mean(axis=0) for each in (estimates_deg(given_deg, rate_hz)[0], given_deg)
    ]
    assert (errors_deg[0] < 1.1 * errors_deg[1]).all()  # nothing can make up for an unknown delay
    assert errors_deg[0].mean() < 0.65 * errors_deg[1].mean()


@pytest.mark.parametrize("rate_hz", [25, 100])
def test_a_still_goal_seen_through_any_camera_gives_a_still_estimate(rate_hz):
    true_deg, given_deg = drawn(streams.still, streams.any_camera, rate_hz)
    angle_deg = estimates_deg(given_deg, rate_hz)[0][3 * rate_hz :]
    assert np.median(travel(angle_deg)) < 1
    assert np.abs(angle_deg - true_deg[0]).mean() < 0.15


@pytest.mark.parametrize("noise_deg", [0.0, 0.5])
@pytest.mark.parametrize("draw_target", [streams.waves, streams.still])
def test_false_detections_are_left_out_once_one_has_been_seen(draw_target, noise_deg):
    true_deg, given_deg = drawn(draw_target, lambda _: Sensor(30, noise_deg, false_share=0.1))
    misled = np.abs(estimates_deg(given_deg)[0] - true_deg)[75:] > 5
    assert misled.mean() < 0.005 < 0.05 < (np.abs(given_deg - true_deg) > 5).mean()


def test_a_stream_that_ends_leaves_the_estimate_on_its_last_value():
    _, given_deg = drawn(streams.waves, streams.any_camera, seconds=4)
    given_deg[-1, ::2] = 60
    angle_deg, speed_deg_s = estimates_deg(np.r_[given_deg, given_deg[[-1] * 40]])
    assert np.abs(angle_deg[-30:, ::2] - 60).max() < 1e-9
    assert angle_deg[-1] == pytest.approx(given_deg[-1])
    assert not speed_deg_s[-1].any()


def test_each_stream_is_estimated_as_if_it_were_alone():
    given_deg = np.hstack(
        [drawn(each, streams.any_camera, seconds=4, count=2)[1] for each in (streams.steps, streams.ramps)]
    )
    given_deg[40:85, 1], given_deg[:30, 2] = 5.0, 0.0
    alone = np.concatenate([estimates_deg(given_deg[:, [index]]) for index in range(4)], axis=2)
    assert estimates_deg(given_deg) == pytest.approx(alone, abs=1e-4)


def test_any_numbers_give_an_estimate_within_the_range():
    rng = np.random.default_rng(1)
    given_deg = rng.uniform(-85, 85, (300, 16)) * np.logspace(-12, 0, 16)
    given_deg = np.take_along_axis(given_deg, np.sort(rng.integers(300, size=(300, 16)), axis=0), axis=0)
    angle_deg, speed_deg_s = estimates_deg(given_deg)
    assert np.abs(angle_deg).max() <= np.degrees(1.5) and np.abs(speed_deg_s).max() <= 180


def test_on_the_mock_a_policy_beats_tuned_gains_on_a_noisy_goal_and_rests_on_a_still_one():
    bus, rng = EmulatedBus.from_bench(BENCH, imperfections=REALISTIC), np.random.default_rng(0)
    moving = course(BENCH, rng, lambda *_: streams.two_sines, Sensor(15, 0.5), 5)
    tuned = with_stock(bus, BENCH, moving, [Gains(4000, 0, 1000)])
    assert with_policy(bus, BENCH, moving, LAW).error_deg < 0.6 * tuned.error_deg
    still = course(BENCH, rng, lambda rng, _: streams.still(rng, 5), Sensor(30, 0.5), 4)
    assert with_policy(bus, BENCH, still, LAW).travel_deg_s < 1


def test_a_controller_gives_the_commands_that_the_env_does():
    given_deg = drawn(streams.waves, lambda _: Sensor(15, 0.5), seconds=2, count=1)[1][:, 0]
    controller, speed_deg_s = linear_policy("track", goal_speed=0.2).controller(), 0.0
    with gymnasium.make("ServoTrack-v0") as env:
        observation, info = env.reset(seed=0, options={"goal_deg": given_deg[0]})
        gaps_deg = []
        for goal_deg, next_deg in pairwise(given_deg):
            action, task = linear_policy("track", goal_speed=0.2)(observation), env.unwrapped.task
            request_deg = np.degrees(task.request(action[None])).item()
            gaps_deg.append(controller(info["angle_deg"], speed_deg_s, goal_deg) - request_deg)
            env.unwrapped.set_goal(goal_deg=next_deg)
            observation, *_, info = env.step(action)
            speed_deg_s = np.degrees(task.speed_rad_s).item()
    assert np.median(np.abs(gaps_deg)) < 1e-4  # the shield changes a few


@pytest.mark.parametrize(("goals", "values"), [("smooth", 100), ("camera", 100), ("steps", 4), ("still", 1)])
def test_the_env_draws_each_kind_of_goal_and_reports_the_true_one(goals, values):
    with gymnasium.make("ServoTrack-v0", goals=goals) as env:
        env.reset(seed=0)
        rows = [
            (env.step([0.0])[4]["goal_deg"], np.degrees(env.unwrapped.task.given_goal_rad).item()) for _ in range(100)
        ]
    true_deg, given_deg = np.transpose(rows)
    assert len(set(true_deg.round(6))) == values
    assert (np.abs(true_deg - given_deg).mean() > 0.1) == (goals in ("camera", "still"))


def test_only_track_has_kinds_of_goal():
    with pytest.raises(SetupError, match="Only track"):
        gymnasium.make("ServoSettle-v0", goals="camera")
    with pytest.raises(SetupError, match="camera"):
        gymnasium.make("ServoTrack-v0", goals="camra")

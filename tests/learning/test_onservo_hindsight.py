"""Replayed episodes must be ones that could really have happened."""

import numpy as np
import pytest

from servo_rl.bench.builtin import builtin_bench
from servo_rl.env.backends import open_backend
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.rollout import Trajectory
from servo_rl.learning.onservo.hindsight import Hindsight
from servo_rl.tasks import Arm, Settle, SwingUp, Track


def play(task, steps):
    """A recorded episode of small random actions, and the observations and rewards that the task gave."""
    batch_env = BatchEnv(task, open_backend("fast", task.bench, task.control), seed=0)
    observations, rewards = [batch_env.reset()[0]], []
    rows = [
        (task.angle_rad, task.speed_rad_s, task.effort, task.goal_rad.copy(), task.action, np.zeros_like(task.action))
    ]
    for action in np.random.default_rng(0).uniform(-0.3, 0.3, (steps, 1, task.joints)):
        observation, reward, _, _ = batch_env.step(action)
        observations.append(observation[0])
        rewards.append(reward[0])
        rows.append((task.angle_rad, task.speed_rad_s, task.effort, task.goal_rad.copy(), action, batch_env.request))
    no_sensors = np.zeros((steps + 1, 1, 0))
    return Trajectory(*np.stack(rows, axis=1), no_sensors, np.array([steps])), np.array(observations), np.array(rewards)


def relabel(task, episodes):
    return Hindsight(task, 4000, np.random.default_rng(0)).relabel(episodes)


@pytest.mark.parametrize(("kind", "control"), [(Settle, "pwm"), (Track, "position"), (Arm, "current"), (SwingUp, None)])
def test_the_episode_as_it_happened_is_among_the_replays(kind, control):
    task = kind(builtin_bench(kind.builtin_bench), control)
    episode, observations, rewards = play(task, 20)
    batch = relabel(task, [episode])
    replayed = np.column_stack([batch.observation, batch.action, batch.next_observation, batch.reward])
    for row in np.column_stack([observations[:-1], episode.action[1:, 0], observations[1:], rewards]):
        assert np.abs(replayed - row).max(axis=1).min() < 1e-5
    distinct = len(np.unique(replayed, axis=0))
    assert distinct == 20 if kind is SwingUp else distinct > 200


def test_an_offset_is_changed_with_the_goal_so_that_the_servo_is_asked_the_same():
    task = Settle(builtin_bench(), "position")
    episode, _, _ = play(task, 20)
    batch, layout = relabel(task, [episode]), task.layout()
    task.goal_rad = task.half_range_rad * batch.observation[:, [layout.index("position")]]
    task.goal_rad += task.half_range_rad * batch.observation[:, [layout.index("error")]]
    assert np.ptp(task.goal_rad) > 0.3
    assert np.abs(batch.action).max() <= 1
    assert np.abs(task.request(batch.action) - episode.request[1:, 0].T).min(axis=1).max() < 1e-5


def test_nothing_is_replayed_past_an_episodes_end_or_a_termination():
    class Brief(Settle):
        def terminated(self):
            return self.steps >= 8

        def reward(self):
            return self.steps.astype(float)

    task = Brief(builtin_bench(), "pwm")
    batch = relabel(task, [play(task, 3)[0], play(task, 20)[0]])
    counts = np.bincount(batch.reward.astype(int))
    assert len(counts) == 9
    assert counts[1] == counts[3] > counts[4] == counts[8] == batch.terminated.sum()

"""`gymnasium.make_vec`, the batched SB3 env, and `is_success`."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import vector

import servo_rl
from servo_rl.learning.vec_env import RigVecEnv
from servo_rl.tasks import Track
from tests.policies import linear_policy
from tests.random_benches import draw_case

pytestmark = pytest.mark.filterwarnings("error")


def shape_of(value):
    if isinstance(value, dict):
        return {key: shape_of(each) for key, each in value.items()}
    return value.tolist() if value.dtype == bool else (value.shape, value.dtype)


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("name", ["Arm", "SwingUp"])
def test_it_answers_as_the_synchronous_env_does(name, mode):
    """With no drive, each flag and each mask is the same in both."""
    options = {"id": f"Servo{name}-v0", "num_envs": 2, "control": "pwm"}
    ours = gymnasium.make_vec(**options, autoreset_mode=mode)
    theirs = gymnasium.make_vec(**options, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode})
    assert isinstance(ours, VectorEnv) and not isinstance(ours, SyncVectorEnv)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    answers = []
    for envs in (ours, theirs):
        answers.append([envs.reset(seed=0)])
        for _ in range(ours.task.episode_steps + 2):
            observation, reward, terminated, truncated, info = envs.step(np.zeros(envs.action_space.shape, np.float32))
            assert observation in envs.observation_space
            for each in (info, info.get("final_info", {})):
                each.pop("limited", None)
            answers[-1].append((observation, reward == 0, terminated, truncated, info))
            if mode is AutoresetMode.DISABLED and truncated.any():
                answers[-1].append(envs.reset(options={"reset_mask": truncated}))
    for our_step, their_step in zip(*answers, strict=True):
        assert list(map(shape_of, our_step)) == list(map(shape_of, their_step))


def test_rigs_that_end_apart_restart_apart_behind_gymnasiums_wrappers():
    envs, policy = gymnasium.make_vec("ServoReach-v0", 16, render_mode="rgb_array"), linear_policy("reach", goal=1.06)
    wrapped = vector.RecordEpisodeStatistics(vector.ClipAction(envs))
    wrapped = vector.DictInfoToList(vector.NormalizeReward(vector.NormalizeObservation(wrapped)))
    wrapped.reset(seed=list(range(16)))
    lengths, ended, found = np.zeros(16, int), np.zeros(16, bool), set()
    for _ in range(14):
        goals_deg = np.degrees(envs.task.goal_rad[:, 0])
        _, reward, terminated, truncated, infos = wrapped.step(policy(envs.task.observe()))
        assert [info["goal_deg"] != pytest.approx(goal) for info, goal in zip(infos, goals_deg, strict=True)] == list(
            ended
        )
        assert not (reward[ended].any() or terminated[ended].any())
        lengths, ended = np.where(ended, 0, lengths + 1), terminated | truncated
        for info, over, length in zip(infos, ended, lengths, strict=True):
            assert ("is_success" in info) == over
            if over:
                assert info["episode"]["l"] == length and info["is_success"] == (length == 1)
                found.add(length)
    assert found == {1, 10} and len(wrapped.render()) == 16


def test_a_seed_repeats_randomised_rigs_and_a_policy_notices_another_bench():
    envs = gymnasium.make_vec("ServoSettle-v0", 3, randomise=True)
    runs = [[envs.reset(seed=seed), *(envs.step(np.ones((3, 1))) for _ in range(5))][-1][0] for seed in (1, 1, 2)]
    assert np.array_equal(runs[0], runs[1]) and not np.array_equal(runs[0], runs[2])
    assert envs.reset(options={"goal_deg": 30})[1]["goal_deg"].tolist() == [30] * 3
    with pytest.raises(servo_rl.SetupError, match="pwm"):
        linear_policy("settle")(gymnasium.make_vec("ServoSettle-v0", 3, control="pwm").reset()[0])


def test_the_mock_gets_one_env_each():
    envs = gymnasium.make_vec("ServoSettle-v0", 2, backend="mock")
    assert envs.reset(seed=0)[0].shape[0] == 2 and isinstance(envs, SyncVectorEnv)
    envs.close()


@pytest.mark.parametrize(("name", "weights"), [("reach", {"goal": 1.05}), ("settle", {"near_error": 0.06})])
def test_is_success_is_the_test_that_eval_applies(name, weights):
    policy, rigs = linear_policy(name, **weights), 40
    expected = servo_rl.evaluate(policy, episodes=rigs, seed=3, progress=False).policy.successes
    envs, found = RigVecEnv.make(f"Servo{name.title()}-v0", rigs), {}
    envs.seed(3)
    observation = envs.reset()
    while len(found) < rigs:
        observation, _, _, infos = envs.step(policy(observation))
        found = {rig: info["is_success"] for rig, info in enumerate(infos) if "is_success" in info} | found
    assert 0 < expected.sum() < rigs and [found[rig] for rig in range(rigs)] == expected.tolist()


def test_track_is_judged_against_an_estimate_of_the_stock_controllers_error():
    class Spied(Track):
        def succeeded(self, misses, stock_misses):
            gaps.append(abs(stock_misses.mean() / misses.mean() - 1))  # a zero action is the stock controller
            return super().succeeded(misses, stock_misses)

    gaps = []
    for seed in range(6):
        bench = draw_case(seed, ordinary=True, controls=("position",)).bench
        with gymnasium.make("ServoTrack-v0", task=Spied, bench=bench) as env:
            env.reset(seed=seed)
            *during, last = (env.step(np.zeros(1, np.float32))[-1] for _ in range(env.unwrapped.task.episode_steps))
        assert not any("is_success" in info for info in during) and last["is_success"] is False
    assert np.median(gaps) < 0.1 and max(gaps) < 0.3


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_a_path_in_place_of_a_policy_names_the_function_that_loads_it(make):
    with pytest.raises(servo_rl.SetupError, match="load_policy"):
        make("ServoTrack-v0", policy="runs/track")

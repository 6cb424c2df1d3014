"""Other learners' actors come in, and go out as ONNX, with the actions of their source."""

import json
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import wrappers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize
from torch import nn

import servo_rl
from servo_rl import Policy, SetupError
from servo_rl.env.goal_env import GoalEnv
from servo_rl.learning.export.actor import TORCH_ACTIVATIONS
from tests.commands import invoke, outcome_of
from tests.policies import linear_policy

contrib = pytest.importorskip("sb3_contrib")
onnxruntime = pytest.importorskip("onnxruntime")

ACTIVATIONS = [
    *TORCH_ACTIVATIONS,
    *(nn.PReLU, nn.RReLU, nn.ReLU6, nn.Hardtanh, nn.Identity),
    *(partial(kind, 0.3) for kind in (nn.LeakyReLU, nn.ELU, nn.CELU, nn.Softplus, nn.Softshrink)),
    *(partial(nn.GELU, "tanh"), partial(nn.Threshold, 0.1, -0.2), lambda: nn.Sequential(nn.LayerNorm(16), nn.ReLU())),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def arm(**options):
    return gymnasium.make("ServoArm-v0", **options)


def make(kind, env, policy="MlpPolicy", **options):
    """With weights far enough from their start that every part of the actor matters."""
    if issubclass(kind, sb3.common.off_policy_algorithm.OffPolicyAlgorithm):
        options = {"buffer_size": 300, "learning_starts": 30, "batch_size": 16, "train_freq": 10} | options
    model = kind(policy, env, seed=0, device="cpu", **options)
    with torch.no_grad():
        for weights in model.policy.parameters():
            weights += torch.randn_like(weights) * 0.7 / weights.shape[-1] ** 0.5
    return model


def assert_acts_alike(model, env, policy):
    """Plays the wrapped env with the model. The policy and its ONNX file see what the innermost env does."""
    policy.save("policy.safetensors")
    servo_rl.export("policy.safetensors", to="onnx", out="policy.onnx")
    policy, session = servo_rl.load_policy("policy.safetensors"), onnxruntime.InferenceSession("policy.onnx")
    venv = env if hasattr(env, "num_envs") else DummyVecEnv([lambda: env])
    venv.training, task = False, venv.get_attr("task")[0]
    venv.seed(0)
    observation, actions = venv.reset(), []
    for _ in range(20):
        seen = task.observe()
        observation, _, (done,), _ = venv.step(model.predict(observation, deterministic=True)[0])
        if not done:
            actions.append(task.action)
            np.testing.assert_allclose(policy(seen), task.action, atol=1e-5)
            np.testing.assert_allclose(session.run(["actions"], {"obs": seen})[0], task.action, atol=1e-5)
    assert np.std(actions) > 1e-3


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *(
            (kind, {})
            for kind in (sb3.PPO, sb3.A2C, sb3.SAC, sb3.TD3, sb3.DDPG, contrib.TQC, contrib.TRPO, contrib.ARS)
        ),
        *((kind, {"use_sde": True}) for kind in (sb3.PPO, sb3.SAC, contrib.TQC)),
        (sb3.PPO, {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        (contrib.ARS, {"policy": "LinearPolicy"}),
        *((sb3.PPO, {"policy_kwargs": {"activation_fn": each, "net_arch": [16, 16]}}) for each in ACTIVATIONS),
    ],
)
def test_an_actor_gives_its_sources_actions(kind, options):
    env = arm()
    model = make(kind, env, **options)
    assert_acts_alike(model, env, Policy.from_sb3(model, env))


def test_batch_statistics_are_kept():
    env = arm()
    model = make(contrib.CrossQ, env, policy_kwargs={"net_arch": [16, 16]}, gradient_steps=9).learn(60)
    assert_acts_alike(model, env, Policy.from_sb3(model))


@pytest.mark.parametrize("kind", [sb3.A2C, sb3.TD3])
def test_vec_normalize_is_built_in_and_cannot_be_forgotten(kind):
    venv = VecNormalize(make_vec_env("ServoTrack-v0"), clip_obs=1.5)
    model = make(kind, venv).learn(60)
    model.save("model.zip")
    assert_acts_alike(model, venv, Policy.from_sb3(kind.load("model.zip"), venv))
    assert_acts_alike(model, venv, Policy.from_sb3(model, gymnasium.make("ServoTrack-v0")))
    with pytest.raises(SetupError, match="VecNormalize"):
        Policy.from_sb3(kind.load("model.zip"), gymnasium.make("ServoTrack-v0"))


class Shaped(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward - abs(self.unwrapped.task.action).sum(), *rest


class Smoothed(gymnasium.ActionWrapper):
    def action(self, action):
        return (action + self.unwrapped.task.action[0]) / 2


class Embedding(BaseFeaturesExtractor):
    def __init__(self, space, doubles=False):
        super().__init__(space, 12)
        self.layers, self.doubles = nn.Sequential(nn.Linear(space.shape[0], 12), nn.Dropout(), nn.SiLU()), doubles

    def forward(self, observations):
        return self.layers(observations) * (1 + self.doubles)


@pytest.mark.parametrize("kind", [sb3.PPO, sb3.SAC])
def test_wrappers_that_rescale_or_only_reward_are_taken(kind):
    env = wrappers.RescaleObservation(Shaped(arm()), np.float32(-3), np.float32(9))
    env = wrappers.RescaleAction(env, np.float32([-0.5, -2]), np.float32([1, 3]))
    env = wrappers.NormalizeObservation(env)
    env = wrappers.TransformObservation(env, lambda values: np.clip(values, -1.2, 1.2), env.observation_space)
    model = make(kind, env, policy_kwargs={"features_extractor_class": Embedding})
    env.reset(seed=0)
    for _ in range(50):
        env.step(env.action_space.sample())
    env.set_wrapper_attr("update_running_mean", False)
    assert_acts_alike(model, env, Policy.from_sb3(model, env))


@pytest.mark.parametrize(("name", "control"), [("Reach", "position"), ("Settle", "pwm")])
def test_a_model_that_learned_with_her_comes_in(name, control):
    env = GoalEnv(gymnasium.make(f"Servo{name}-v0", control=control))
    venv = VecNormalize(DummyVecEnv([lambda: env]), norm_obs_keys=["observation"])
    options = {"replay_buffer_class": sb3.HerReplayBuffer, "learning_starts": 110}
    model = make(sb3.SAC, venv, "MultiInputPolicy", **options).learn(130)
    assert set(model.replay_buffer.sample(200).rewards.flatten().tolist()) == {-1, 0}
    assert_acts_alike(model, venv, Policy.from_sb3(model))
    parts, info = env.reset(seed=0, options={"goal_deg": 30})
    assert [parts["desired_goal"], parts["achieved_goal"]] == pytest.approx([0.5, info["angle_deg"] / 60], abs=1e-6)


def test_her_is_refused_where_an_action_refers_to_the_goal():
    with pytest.raises(SetupError, match="pwm"):
        GoalEnv(gymnasium.make("ServoSettle-v0"))


def ppo(env, **policy_options):
    return make(sb3.PPO, env, policy_kwargs=policy_options)


@pytest.mark.parametrize(
    ("named", "arguments"),
    [
        ("LSTM", lambda: [make(contrib.RecurrentPPO, arm(), "MlpLstmPolicy")]),
        ("Softmax", lambda: [ppo(arm(), activation_fn=partial(nn.Softmax, 1))]),
        (
            "Embedding",
            lambda: [ppo(arm(), features_extractor_class=Embedding, features_extractor_kwargs={"doubles": 1})],
        ),
        ("VecFrameStack", lambda: [ppo(VecFrameStack(make_vec_env("ServoTrack-v0"), 2))]),
        ("FrameStackObservation", lambda: [ppo(wrappers.FrameStackObservation(arm(), 2))]),
        ("TimeAwareObservation", lambda: [ppo(wrappers.TimeAwareObservation(wrappers.TimeLimit(arm(), 9)))]),
        ("DelayObservation", lambda: [ppo(wrappers.DelayObservation(arm(), 1))]),
        ("StickyAction", lambda: [ppo(wrappers.StickyAction(arm(), 0.2))]),
        ("TransformObservation", lambda: [ppo(wrappers.TransformObservation(arm(), np.tanh, None))]),
        ("Smoothed", lambda: [ppo(Smoothed(arm()))]),
        ("Discrete", lambda: [make(sb3.DQN, "CartPole-v1")]),
        ("action space", lambda: [ppo("Pendulum-v1")]),
        ("not an env of servo-rl", lambda: [ppo("MountainCarContinuous-v0")]),
        ("observation_space", lambda: [ppo(arm()), gymnasium.make("ServoTrack-v0")]),
        ("position control", lambda: [ppo(arm()), arm(control="pwm")]),
        ("pickle", lambda: ["model.zip", arm()]),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(named, arguments):
    with pytest.raises(SetupError, match=named):
        Policy.from_sb3(*arguments())


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_envs_in_other_processes_are_taken_while_their_wrappers_are_known():
    remote = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    plain, sticky = (
        make_vec_env("ServoTrack-v0", wrapper_class=wrapper, **remote)
        for wrapper in (None, partial(wrappers.StickyAction, repeat_action_probability=0.5))
    )
    assert Policy.from_sb3(ppo(plain)).task == Policy.from_sb3(ppo(plain), gymnasium.make_vec("ServoTrack-v0")).task
    with pytest.raises(SetupError, match="StickyAction"):
        Policy.from_sb3(ppo(sticky), gymnasium.make("ServoTrack-v0"))
    plain.close(), sticky.close()
    with pytest.raises(SetupError, match="closed"):
        Policy.from_sb3(ppo(plain))


def test_a_zip_is_never_opened_and_its_refusal_names_the_way_in():
    ppo(arm()).save("model.zip")
    for command in (["eval"], ["run", "--backend", "mock"], ["train", "arm", "--from"], ["report"]):
        result = invoke(*command, "model.zip")
        assert result.exit_code == 2 and "Policy.from_sb3" in result.stderr


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_training_goes_on_from_a_network_of_another_kind(algo):
    """The source is a ReLU network under VecNormalize, taught a law that is far better than an untrained policy."""
    venv = VecNormalize(make_vec_env("ServoReach-v0"))
    venv.obs_rms.mean[:], venv.obs_rms.var[:] = 0.1, 0.25
    model = make(sb3.PPO, venv, policy_kwargs={"net_arch": [2], "activation_fn": nn.ReLU})
    hidden, output = model.policy.mlp_extractor.policy_net[0], model.policy.action_net
    hidden.weight.data, hidden.bias.data = torch.tensor([[0.0, 0.5], [0, -0.5]]), torch.tensor([0.1, -0.1])
    output.weight.data, output.bias.data = torch.tensor([[1.06, -1.06]]), torch.zeros(1)
    frozen = {"learning_rate": 1e-9, "eval_steps": 1000, "n_envs": 64}
    run = servo_rl.train("reach", from_=Policy.from_sb3(model), algo=algo, steps=3000, set=frozen, progress=False)
    imported, *_, imitation = run.curve
    assert imported.mean_error_deg < 5 and imitation.mean_error_deg == pytest.approx(imported.mean_error_deg, abs=0.3)


def test_onnx_says_what_its_numbers_mean_and_overwrites_only_itself():
    linear_policy("reach", goal=1.0).save("policy.safetensors")
    for _ in range(2):
        assert "shield" in outcome_of("export", "policy.safetensors", "--to", "onnx", "--out", "p.onnx")["notes"][0]
    facts = onnxruntime.InferenceSession("p.onnx").get_modelmeta().custom_metadata_map
    assert (facts["joint_names"], facts["observation_names"]) == ("elbow", "position,goal")
    assert json.loads(f"[{facts['observation_scales']},{facts['action_scale']}]") == pytest.approx([np.pi / 3] * 3)
    assert invoke("export", "policy.safetensors", "--to", "onnx", "--out", "policy.safetensors").exit_code == 2

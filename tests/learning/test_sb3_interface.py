"""What SB3 documents for PPO and SAC works on ours, and an option is never ignored."""

import copy

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common import callbacks
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger, configure
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from servo_rl.errors import SetupError
from servo_rl.learning.export import export_network
from servo_rl.learning.learners import make_learner
from servo_rl.learning.ppo import PPO
from servo_rl.learning.sac import SAC
from servo_rl.policy import Policy
from servo_rl.policy.file import load_policy, save_policy
from tests.learning.test_updates import PPO_SETTINGS, RIGS, SAC_SETTINGS, NoLocals, TorchNoise, make_env

STEPS = 8 * RIGS
both = pytest.mark.parametrize("kind", [PPO, SAC])


def make(kind, env=None, policy="MlpPolicy", policy_kwargs=None, **options):
    small = {"n_steps": 4, "n_epochs": 2} if issubclass(kind, sb3.PPO) else {"learning_starts": 20, "buffer_size": 500}
    small |= {"batch_size": 4 if env else 20, "seed": 0, "learning_rate": 0.003}
    model = kind(
        policy, env or make_env(), policy_kwargs={"net_arch": [8, 8]} | (policy_kwargs or {}), **small | options
    )
    model.set_logger(Logger(None, []))
    return model


def weights(model):
    return model.policy.parameters_to_vector()


def update(model):
    """With the same random numbers on our path as on SB3's."""
    set_random_seed(2)
    if isinstance(model, sb3.SAC):
        model.rng = TorchNoise(transposed=True)
        model.train(3, 16)
    else:
        model.batch_size = model.rollout_buffer.returns.size  # so that the order does not matter
        model.train()
    return weights(model)


class OwnBuffer(RolloutBuffer):
    pass


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


def lacks(kind, reason, **options):
    return pytest.param(kind, reason, options, id=f"{kind.__name__}-{reason}")


@pytest.mark.parametrize(
    ("kind", "reason", "options"),
    [
        lacks(PPO, "target_kl", target_kl=1e-6),
        lacks(PPO, "clip_range_vf", clip_range_vf=0.001),
        lacks(PPO, "rollout_buffer_class", rollout_buffer_class=OwnBuffer),
        lacks(PPO, "use_sde", use_sde=True, sde_sample_freq=2, policy_kwargs={"squash_output": True}),
        lacks(PPO, "optimizer_kwargs", policy_kwargs={"optimizer_kwargs": {"weight_decay": 0.1}}),
        lacks(PPO, "features_extractor_class", policy_kwargs={"features_extractor_class": Doubling}),
        lacks(PPO, "ELU", policy_kwargs={"activation_fn": nn.ELU}),
        lacks(PPO, "Discrete(2)", env="CartPole-v1"),
        lacks(SAC, "use_sde", use_sde=True, use_sde_at_warmup=True),
        lacks(SAC, "optimizer_class", policy_kwargs={"optimizer_class": torch.optim.RMSprop}),
        lacks(SAC, "share_features_extractor", policy_kwargs={"share_features_extractor": True}),
        lacks(SAC, "ELU", policy_kwargs={"activation_fn": nn.ELU}, ent_coef="auto_0.3"),
    ],
)
def test_an_option_that_numpy_lacks_gives_exactly_sb3s_result(kind, reason, options):
    ours, theirs = (make(each, **options).learn(STEPS) for each in (kind, kind.STOCK))
    assert ours.why_not_numpy() == reason
    np.testing.assert_array_equal(weights(ours), weights(theirs))


def test_hindsight_replay_with_dict_observations_gives_exactly_sb3s_result():
    def learned(kind):
        env = BitFlippingEnv(3, continuous=True, max_steps=3)
        return make(kind, env, "MultiInputPolicy", replay_buffer_class=sb3.HerReplayBuffer).learn(30)

    np.testing.assert_array_equal(weights(learned(SAC)), weights(learned(sb3.SAC)))


def test_an_option_of_a_later_sb3_is_noticed():
    class Later(sb3.PPO):
        def __init__(self, policy, env, novelty=0):
            pass

    model = make(PPO)
    model.STOCK, model.novelty = Later, 0
    assert model.why_not_numpy() is None
    model.novelty = 1
    assert model.why_not_numpy() == "novelty"


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (PPO, {"learning_rate": lambda left: 0.003 + 0.01 * left, "clip_range": lambda left: 0.001 + left}),
        (PPO, {"env": "Pendulum-v1", "policy_kwargs": {"activation_fn": nn.ReLU, "ortho_init": False}}),
        (PPO, {"policy_kwargs": {"net_arch": {"pi": [], "vf": [4, 5, 6]}, "log_std_init": -1}}),
        (SAC, {"train_freq": 2, "gradient_steps": -1, "action_noise": NormalActionNoise(np.zeros(2), np.ones(2))}),
        (SAC, {"env": "Pendulum-v1", "ent_coef": 0.1, "n_steps": 3, "policy_kwargs": {"n_critics": 3, "net_arch": []}}),
        (SAC, {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}),
        (SAC, {"env": lambda: VecNormalize(make_env())}),
    ],
)
@pytest.mark.filterwarnings("ignore:`n_steps=3` is ignored")  # SB3 says so of its own files too
def test_sb3_loads_our_file_and_goes_on_as_our_numpy_update_does(kind, options, tmp_path):
    if callable(options.get("env")):
        options = options | {"env": options["env"]()}
    ours = make(kind, **options).learn(STEPS)
    assert ours.why_not_numpy() is None
    ours.save(tmp_path / "model")
    heirs = [each.load(tmp_path / "model", ours.get_env()) for each in (kind.STOCK, kind)]
    before = weights(ours)
    wanted = update(ours)
    assert np.abs(wanted - before).max() > 1e-3
    for heir in heirs:
        heir.set_logger(ours.logger)
        buffer = "rollout_buffer" if kind is PPO else "replay_buffer"
        setattr(heir, buffer, getattr(ours, buffer))
        np.testing.assert_allclose(update(heir), wanted, atol=1e-5)  # a fresh Adam would be far from it


@pytest.mark.parametrize("settings", [PPO_SETTINGS, SAC_SETTINGS], ids=["ppo", "sac"])
def test_a_recipes_learner_is_saved_and_continued(settings, tmp_path):
    first = make_learner(settings, make_env(), 0).learn(240, NoLocals())
    first.save(tmp_path / "model")
    second = type(first).load(tmp_path / "model", make_env())
    second.set_logger(first.logger)
    observations = make_env().reset()
    np.testing.assert_array_equal(second.network()(observations), first.network()(observations))
    if isinstance(first, SAC):
        first.save_replay_buffer(tmp_path / "buffer")
        second.load_replay_buffer(tmp_path / "buffer")
        assert second.replay_buffer.size() == first.replay_buffer.size() > 0
    second.learn(240, NoLocals(), reset_num_timesteps=False)
    assert second.num_timesteps == 480
    assert np.abs(second.network()(observations) - first.network()(observations)).max() > 1e-3


@both
@pytest.mark.parametrize("edit", ["set_parameters", "load_from_vector", "deepcopy", "freeze", "optimizer"])
def test_the_update_follows_edits_to_the_torch_objects(kind, edit):
    ours, theirs = make(kind, "Pendulum-v1").learn(28), make(kind.STOCK, "Pendulum-v1").learn(28)
    buffer = "rollout_buffer" if kind is PPO else "replay_buffer"
    setattr(ours, buffer, getattr(theirs, buffer))
    ours.set_parameters(copy.deepcopy(theirs.get_parameters()))
    if kind is SAC:
        ours.log_ent_coef.data.copy_(theirs.log_ent_coef.data)
    assert ours.why_not_numpy() is None
    if edit == "deepcopy":
        ours = copy.deepcopy(ours)
    for model in (ours, theirs):
        part = model.policy if kind is PPO else model.critic
        if edit == "load_from_vector":
            model.policy.load_from_vector(weights(model) / 2)
        elif edit == "freeze":
            next(part.parameters()).requires_grad_(False)
        elif edit == "optimizer":
            part.optimizer = torch.optim.SGD(part.parameters(), 0.1)
    np.testing.assert_allclose(update(ours), update(theirs), atol=1e-5)


@both
def test_a_frozen_actor_is_not_ignored_by_sb3s_update(kind):
    model = make(kind, use_sde=True)
    model.actor_frozen = True
    with pytest.raises(SetupError, match="use_sde"):
        model.learn(STEPS)


@both
def test_callbacks_and_the_logger_see_whole_episodes(kind, tmp_path):
    seen = []

    def note(local, _):
        seen.append((local["rewards"][0], local["infos"][0]))
        return True

    model = make(kind, **({"train_freq": 8} if kind is SAC else {}))
    model.set_logger(configure(str(tmp_path), ["csv"]))
    chosen = [
        callbacks.ConvertCallback(note),
        callbacks.EvalCallback(make_env(), eval_freq=10, best_model_save_path=str(tmp_path), verbose=0),
        callbacks.CheckpointCallback(10, str(tmp_path), save_replay_buffer=True),
        callbacks.StopTrainingOnMaxEpisodes(1),
    ]
    model.learn(10**6, chosen, log_interval=1)
    model.logger.close()
    end = next(step for step, (_, info) in enumerate(seen) if "episode" in info)
    info = seen[end][1]
    assert info["episode"]["l"] == end + 1
    assert info["episode"]["r"] == pytest.approx(sum(reward for reward, _ in seen[: end + 1]), rel=1e-5)
    assert info["TimeLimit.truncated"] and info["terminal_observation"].shape == model.observation_space.shape
    columns = set((tmp_path / "progress.csv").read_text().splitlines()[0].split(","))
    assert {"rollout/ep_rew_mean", "eval/mean_reward", "train/n_updates", "time/fps"} <= columns
    assert kind.load(tmp_path / "rl_model_100_steps").num_timesteps == 100
    assert np.isfinite(evaluate_policy(kind.load(tmp_path / "best_model"), make_env())).all()


@both
def test_tensorboard_gets_the_losses(kind, tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    model = make(kind)
    model.tensorboard_log, model._custom_logger = str(tmp_path), False
    model.learn(30 * RIGS, tb_log_name="mine", log_interval=1).logger.close()
    tags = reader.EventAccumulator(str(tmp_path / "mine_1")).Reload().Tags()["scalars"]
    assert ("train/value_loss" if kind is PPO else "train/critic_loss") in tags


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (sb3.SAC, {"policy_kwargs": {"activation_fn": nn.ELU}}),
        (sb3.PPO, {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        (PPO, {"use_sde": True, "policy_kwargs": {"net_arch": []}}),
        (SAC, {"use_sde": True, "policy_kwargs": {"clip_mean": 0}}),
    ],
)
def test_a_policy_file_acts_as_the_model_that_it_came_from(kind, options, tmp_path):
    model, rng = make(kind, **options), np.random.default_rng(0)
    model.policy.load_from_vector(0.3 * rng.standard_normal(len(weights(model)), np.float32))
    task = model.get_env().batch_env.task
    save_policy(Policy.trained_on(task, export_network(model)), tmp_path / "policy")
    observations = 2 * rng.standard_normal((200, *model.observation_space.shape), np.float32)
    actions = load_policy(tmp_path / "policy")(observations)
    assert actions.dtype == np.float32 and np.mean(np.abs(actions) < 0.99) > 0.1
    np.testing.assert_allclose(actions, model.predict(observations, deterministic=True)[0], atol=1e-5)

"""Making a learner from its settings."""

from typing import Any

from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import GymEnv

from servo_rl.learning.mlp import ReluCriticPolicy, TanhActorPolicy
from servo_rl.learning.ppo import PPO
from servo_rl.learning.replay_buffer import RigReplayBuffer
from servo_rl.learning.sac import SAC
from servo_rl.learning.settings import PPOSettings, SACSettings, Settings
from servo_rl.learning.vec_env import RigVecEnv
from servo_rl.policy import Network

Learner = PPO | SAC


def make_learner(settings: Settings, env: GymEnv, seed: int, like: Network | None = None) -> Learner:
    """`env` is any env of SB3's. The actor has the shape of `like`, if that lets it `adopt` that network exactly."""
    like = like if like and like.is_plain("tanh") else None
    actor = [len(bias) for _, bias in like.layers[:-1]] if like else [settings.actor_width] * settings.actor_layers
    critic = [settings.critic_width] * 2
    common: dict[str, Any] = {"gamma": settings.gamma, "learning_rate": settings.learning_rate, "seed": seed}
    learner: Learner
    if isinstance(settings, PPOSettings):
        learner = _make_ppo(settings, env, {"pi": actor, "vf": critic}, common)
    else:
        learner = _make_sac(settings, env, {"pi": actor, "qf": critic}, common)
    learner.set_logger(Logger(None, []))  # SB3's default leaves a folder behind
    return learner


def _make_ppo(settings: PPOSettings, env: GymEnv, shape: dict[str, list[int]], common: dict[str, Any]) -> PPO:
    rollout_size = settings.n_steps * getattr(env, "num_envs", 1)
    learner = PPO(
        ReluCriticPolicy,
        env,
        n_steps=settings.n_steps,
        batch_size=rollout_size,
        n_epochs=settings.n_epochs,
        gae_lambda=settings.gae_lambda,
        clip_range=settings.clip_range,
        ent_coef=settings.ent_coef,
        vf_coef=settings.vf_coef,
        max_grad_norm=settings.max_grad_norm,
        policy_kwargs={"net_arch": shape, "log_std_init": settings.log_std_init},
        device="cpu",
        **common,
    )
    # Batches of equal size: a last one of a few transitions would make as large a step as a full one.
    learner.batch_size = -(-rollout_size // max(1, round(rollout_size / settings.batch_size)))
    return learner


def _make_sac(settings: SACSettings, env: GymEnv, shape: dict[str, list[int]], common: dict[str, Any]) -> SAC:
    assert env.action_space.shape is not None
    if isinstance(env, RigVecEnv):
        spans = {"n_steps": settings.n_steps, "gamma": settings.gamma, "seed": common["seed"]}
        replay: dict[str, Any] = {"replay_buffer_class": RigReplayBuffer, "replay_buffer_kwargs": spans}
    else:
        replay = {"n_steps": settings.n_steps}
    learner = SAC(
        TanhActorPolicy,
        env,
        buffer_size=settings.buffer_size,
        learning_starts=settings.learning_starts,
        batch_size=settings.batch_size,
        tau=settings.tau,
        gradient_steps=settings.gradient_steps,
        ent_coef=f"auto_{settings.ent_coef}" if settings.auto_entropy else settings.ent_coef,
        target_entropy=settings.target_entropy * env.action_space.shape[0],
        policy_kwargs={"net_arch": shape, "n_critics": settings.n_critics},
        device="cpu",
        **replay,
        **common,
    )
    learner.uniform_warm_up = not isinstance(env, RigVecEnv)
    learner.start_gently(settings.log_std_init)
    return learner

"""Stable-Baselines3's own PPO, given our batched simulator and our settings."""

from stable_baselines3 import PPO

from benchmarks.peers.race import Finish, PeerEnv, Referee, falling_rate

SAME_IN_PPO = ("n_steps", "n_epochs", "gamma", "gae_lambda", "clip_range", "ent_coef", "vf_coef", "max_grad_norm")


def ppo_options(settings, env) -> dict:
    """Our settings as the keywords of SB3's PPO and of SBX's."""
    rollout = settings.n_steps * env.num_envs
    # A batch that divides the rollout, or the last one would be of a few transitions.
    sizes = (size for size in range(2, rollout + 1) if rollout % size == 0)
    shape = {"pi": [settings.actor_width] * settings.actor_layers, "vf": [settings.critic_width] * 2}
    return {name: getattr(settings, name) for name in SAME_IN_PPO} | {
        "learning_rate": falling_rate(settings),
        "batch_size": min(sizes, key=lambda size: abs(size - settings.batch_size)),
        "policy_kwargs": {"net_arch": shape, "log_std_init": settings.log_std_init},
    }


def sb3_finish(task, settings, seed, cap_s) -> Finish:
    env = PeerEnv(task, settings, seed)
    model = PPO("MlpPolicy", env, seed=seed, device="cpu", **ppo_options(settings, env))
    return Referee(task, settings, seed, cap_s).finish(model)

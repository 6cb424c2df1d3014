"""The layers of an SB3 policy's actor, as stages."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from servo_rl.learning.export.stages import Stage, refusal, standardising
from servo_rl.learning.mlp import PPO_POLICIES, SAC_POLICIES

LIBRARIES = ("torch.", "stable_baselines3.", "sb3_contrib.", "servo_rl.")
IDLE = (nn.Identity, nn.Flatten, nn.Dropout, nn.AlphaDropout, nn.Sequential)  # outside training, and when empty
TORCH_ACTIVATIONS: dict[type[nn.Module], str] = {
    nn.Tanh: "tanh",
    nn.ReLU: "relu",
    nn.LeakyReLU: "leaky_relu",
    nn.ELU: "elu",
    nn.CELU: "elu",
    nn.SELU: "selu",
    nn.GELU: "gelu",
    nn.SiLU: "silu",
    nn.Mish: "mish",
    nn.Sigmoid: "sigmoid",
    nn.LogSigmoid: "log_sigmoid",
    nn.Softplus: "softplus",
    nn.Softsign: "softsign",
    nn.Hardsigmoid: "hardsigmoid",
    nn.Hardswish: "hardswish",
    nn.Tanhshrink: "tanhshrink",
    nn.Softshrink: "softshrink",
    nn.Hardshrink: "hardshrink",
}
# Those with arguments of their own, and what has no default form.
_STAGES: dict[type[nn.Module], Callable[[Any], Stage]] = {
    nn.LeakyReLU: lambda module: Stage("leaky_relu", module.negative_slope),
    nn.PReLU: lambda module: Stage("leaky_relu", _array(module.weight)),
    nn.RReLU: lambda module: Stage("leaky_relu", (module.lower + module.upper) / 2),
    nn.ELU: lambda module: Stage("elu", module.alpha),
    nn.CELU: lambda module: Stage("elu", module.alpha, module.alpha),
    nn.GELU: lambda _: Stage("gelu_tanh"),
    nn.Softplus: lambda module: Stage("softplus", module.beta),
    nn.Softshrink: lambda module: Stage("softshrink", module.lambd),
    nn.Hardshrink: lambda module: Stage("hardshrink", module.lambd),
    nn.Hardtanh: lambda module: Stage("clip", module.min_val, module.max_val),
    nn.ReLU6: lambda _: Stage("clip", 0, 6),
    nn.Threshold: lambda module: Stage("threshold", module.threshold, module.value),
}


def actor_stages(policy: BasePolicy) -> list[Stage]:
    """From the observation to the deterministic action, before that is clipped or stretched to its space."""
    if hasattr(policy, "lstm_actor"):
        raise refusal(f"the LSTM of {type(policy).__name__}", 'Use "MlpPolicy"')
    parts, squashes = _parts(policy)
    stages = [stage for part in parts for module in _leaves(part) for stage in _stages_of(module)]
    return [*stages, Stage("tanh")] if squashes else stages


def is_stock(policy: BasePolicy) -> bool:
    """Whether it is known to do nothing but what its layers show."""
    return type(policy) in PPO_POLICIES + SAC_POLICIES and type(_parts(policy)[0][0]) is FlattenExtractor


def unusual_classes(model: BaseAlgorithm) -> list[str]:
    kinds = (type(each) for each in (model, *model.policy.modules()))
    return list(dict.fromkeys(kind.__name__ for kind in kinds if not kind.__module__.startswith(LIBRARIES)))


def _parts(policy: Any) -> tuple[list[nn.Module], bool]:
    """By their attributes, so that sb3-contrib need not be imported. Also whether a tanh follows that is no module."""
    actor = getattr(policy, "actor", None)
    if hasattr(policy, "mlp_extractor") and hasattr(policy.mlp_extractor, "policy_net"):  # PPO, A2C, TRPO
        return [policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net], policy.squash_output
    if actor and hasattr(actor, "latent_pi"):  # SAC, TQC, CrossQ
        return [actor.features_extractor, actor.latent_pi, actor.mu], True
    if actor and hasattr(actor, "mu"):  # TD3, DDPG
        return [actor.features_extractor, actor.mu], False
    if hasattr(policy, "action_net") and not hasattr(policy, "mlp_extractor"):  # ARS
        return [policy.features_extractor, policy.action_net], False
    raise refusal(f"the actor of {' with '.join(type(each).__name__ for each in _own(policy))}", 'Use "MlpPolicy"')


def _own(policy: Any) -> list[object]:
    return [policy, *([policy.mlp_extractor] if hasattr(policy, "mlp_extractor") else [])]


def _leaves(module: nn.Module) -> Iterator[nn.Module]:
    children = list(module if isinstance(module, nn.Sequential) else module.children())  # the latter skips repeats
    for child in children:
        yield from _leaves(child)
    if not children:
        yield module


def _stages_of(module: Any) -> list[Stage]:
    kind = type(module)
    if kind in IDLE:
        return []
    if kind is nn.Linear:
        return [Stage("linear", _array(module.weight).T, _array(module.bias, np.zeros(module.out_features)))]
    if kind in TORCH_ACTIVATIONS and (kind not in _STAGES or repr(module) == repr(kind())):
        return [Stage(TORCH_ACTIVATIONS[kind])]
    if kind in _STAGES:
        return [_STAGES[kind](module)]
    if kind is nn.LayerNorm:
        return [Stage("layer_norm", module.eps), Stage("affine", _array(module.weight, 1), _array(module.bias, 0))]
    if kind is nn.BatchNorm1d and module.track_running_stats:
        return _batch_norm(module, module.running_mean, module.running_var, module.weight)
    if kind.__name__ == "BatchRenorm1d" and kind.__module__.startswith("sb3_contrib."):
        return _batch_norm(module, module.ra_mean, module.ra_var, module.scale)
    raise refusal(f"the layer {module}", "Use torch's own linear layers, activations and norms")


def _batch_norm(module: Any, mean: Any, variance: Any, scale: Any) -> list[Stage]:
    stages = standardising(_array(mean), np.sqrt(_array(variance) + module.eps))
    return [*stages, Stage("affine", _array(scale), _array(module.bias))] if module.affine else stages


def _array(tensor: Any, default: Any = None) -> Any:
    return default if tensor is None else tensor.numpy(force=True)

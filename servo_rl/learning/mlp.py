"""Forward and backward passes through a torch network's own weights, in NumPy.

At these sizes torch spends most of its time on dispatch and on the autograd graph, not on arithmetic.
Arrays here are [features, batch].
"""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from stable_baselines3.common.policies import ActorCriticPolicy, ContinuousCritic
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor, MlpExtractor
from stable_baselines3.sac.policies import Actor, SACPolicy
from torch import nn

from servo_rl.env import rollout
from servo_rl.learning.adam import FlatWeights
from servo_rl.policy import Floats, Network

SURE_ACTION = 0.995  # tanh never reaches 1
IMITATION_STEPS, IMITATION_BATCH, IMITATION_RATE = 3000, 256, 0.02
# All that a policy may be built of, for `Mlp` to stand in for it.
MODULES = (
    nn.Linear, nn.Tanh, nn.ReLU, nn.Sequential, nn.Flatten, FlattenExtractor, MlpExtractor, Actor, ContinuousCritic,
)  # fmt: skip


class ReluCriticPolicy(ActorCriticPolicy):
    """PPO's "MlpPolicy", whose critic has ReLU whatever the actor has."""

    def _build_mlp_extractor(self) -> None:
        super()._build_mlp_extractor()
        _swap_activations(self.mlp_extractor.value_net, nn.ReLU)


class TanhActorPolicy(SACPolicy):
    """SAC's "MlpPolicy", whose actor has tanh whatever the critics have."""

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Actor:
        actor = super().make_actor(features_extractor)
        _swap_activations(actor.latent_pi, nn.Tanh)
        return actor


PPO_POLICIES = (ActorCriticPolicy, ReluCriticPolicy)
SAC_POLICIES = (SACPolicy, TanhActorPolicy)


class Mlp:
    """A stack of linear layers with ReLU or tanh between them. Arrays are [features, batch].

    Args:
        weights: Holds the layers' values and gradients.
        modules: The torch layers, in order.
    """

    def __init__(self, weights: FlatWeights, modules: Iterable[nn.Module]) -> None:
        modules = list(modules)
        blocks = [weights.block(each.weight) for each in modules if isinstance(each, nn.Linear)]
        self.layers, self._gradients = [values for values, _ in blocks], [gradient for _, gradient in blocks]
        self._is_relu = any(isinstance(each, nn.ReLU) for each in modules)
        self._inputs: list[Floats] = []  # of each layer in the last pass, over a row of ones for the bias
        self._inputs_by_batch: dict[int, list[Floats]] = {}

    def __call__(self, inputs: Floats) -> Floats:
        batch = inputs.shape[1]
        if batch not in self._inputs_by_batch:
            self._inputs_by_batch[batch] = [np.ones((layer.shape[1], batch), np.float32) for layer in self.layers]
        self._inputs = kept = self._inputs_by_batch[batch]
        kept[0][:-1] = inputs
        for layer, below, above in zip(self.layers, kept, kept[1:], strict=False):
            hidden = np.dot(layer, below, out=above[:-1])
            if self._is_relu:
                hidden *= hidden > 0  # quicker than np.maximum
            else:
                np.tanh(hidden, out=hidden)
        return np.dot(self.layers[-1], kept[-1])  # type: ignore[no-any-return]

    @property
    def last_hidden(self) -> Floats:
        """What the output layer saw in the last pass, with the row of ones."""
        return self._inputs[-1]

    def backward(self, gradient: Floats, hidden_gradient: Floats | None = None) -> None:
        """Set the weights' gradients from the loss's gradient at the last pass's outputs.

        `hidden_gradient` comes from a second head on the last hidden layer.
        """
        for index in reversed(range(len(self.layers))):
            np.dot(gradient, self._inputs[index].T, out=self._gradients[index])
            if index:
                gradient = self._gradient_below(index, gradient, hidden_gradient)
                hidden_gradient = None

    def input_gradient(self, gradient: Floats, inputs: slice) -> Floats:
        """The loss's gradient at some of the last pass's inputs. The weights' gradients are left alone."""
        for index in range(len(self.layers) - 1, 0, -1):
            gradient = self._gradient_below(index, gradient)
        return self.layers[0][:, :-1][:, inputs].T @ gradient

    def adopt(self, actor: rollout.Actor, squash: Literal["tanh", "clip"], observations: Floats) -> None:
        """Act as `actor` does: exactly if it has this shape and squash, or else nearly so on `observations`."""
        if not (isinstance(actor, Network) and self._has_shape_of(actor)):
            self._imitate(actor, squash, observations)
            return
        for layer, (weights, biases) in zip(self.layers, actor.layers, strict=True):
            layer[:, :-1], layer[:, -1] = weights.T, biases
        if squash != actor.squash:
            actions = actor(observations).clip(-SURE_ACTION, SURE_ACTION)
            wanted, weight = (np.arctanh(actions), 1 - actions**2) if squash == "tanh" else (actions, actions * 0 + 1)
            gaps, hidden = wanted - self(observations.T).T, self.last_hidden.T
            for joint, row in enumerate(self.layers[-1]):
                row += np.linalg.lstsq(hidden * weight[:, [joint]], (gaps * weight)[:, joint], rcond=1e-3)[0]

    def _has_shape_of(self, network: Network) -> bool:
        same_shape = [layer[:, :-1].T.shape for layer in self.layers] == [each.shape for each, _ in network.layers]
        return same_shape and network.is_plain("relu" if self._is_relu else "tanh")

    def _imitate(self, actor: rollout.Actor, squash: Literal["tanh", "clip"], observations: Floats) -> None:
        """Least squares on the actions, by Adam with a step size that falls to nothing."""
        rng = np.random.default_rng(0)
        inputs, wanted = observations.T, np.asarray(actor(observations), np.float32).T
        means, squares = ([np.zeros_like(layer) for layer in self.layers] for _ in range(2))
        for step, rate in enumerate(np.linspace(IMITATION_RATE, 0, IMITATION_STEPS).tolist(), 1):
            batch = rng.integers(len(observations), size=IMITATION_BATCH)
            outputs, targets = self(inputs[:, batch]), wanted[:, batch]
            if squash == "tanh":  # the gradient of a cross-entropy, which does not vanish at the ends
                self.backward(np.tanh(outputs) - SURE_ACTION * targets)
            else:
                self.backward(np.where(np.abs(targets) < 1, outputs, outputs.clip(-1, 1)) - targets)
            for layer, gradient, mean, square in zip(self.layers, self._gradients, means, squares, strict=True):
                mean += 0.1 * (gradient - mean)
                square += max(0.01, 1 / step) * (gradient * gradient - square)
                layer -= rate * mean / (np.sqrt(square) + 1e-8)
        for gradient in self._gradients:
            gradient[:] = 0.0  # or PPO's optimiser would go on applying it while the actor is frozen

    def _gradient_below(self, index: int, gradient: Floats, extra: Floats | None = None) -> Floats:
        below: Floats = np.dot(self.layers[index][:, :-1].T, gradient)
        if extra is not None:
            below += extra
        hidden = self._inputs[index][:-1]
        if self._is_relu:
            below *= hidden > 0
        else:
            flatness = hidden * hidden
            below *= np.subtract(1, flatness, out=flatness)
        return below


def _swap_activations(network: nn.Sequential, activation: type[nn.Module]) -> None:
    for index, module in enumerate(network):
        if not isinstance(module, nn.Linear):
            network[index] = activation()

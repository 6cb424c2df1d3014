"""An SB3 actor as a policy's network, which runs without torch."""

import numpy as np
from gymnasium.spaces import Box, Space
from stable_baselines3.common.base_class import BaseAlgorithm

from servo_rl.env.gym import ServoEnv
from servo_rl.errors import SetupError
from servo_rl.learning.export.actor import actor_stages, is_stock, unusual_classes
from servo_rl.learning.export.stages import Stage, network_of, refusal
from servo_rl.learning.export.wrappers import Wrapping, wrapping_of
from servo_rl.policy import Network, Policy
from servo_rl.tasks import Task, own_task_name
from servo_rl.tasks.scaling import KEY, compare, labelled_dtype

CHECKED_OBSERVATIONS = 256
TOLERANCE = 5e-4  # far above float32's rounding in a wide network, and below what a servo can resolve


def export_network(model: BaseAlgorithm) -> Network:
    """A copy of the actor that acts as `predict(..., deterministic=True)` does, with its env's scaling built in.

    Raises SetupError, with the name of the cause, for a model that a `Network` cannot reproduce.
    """
    wrapping = wrapping_of(model, None)
    network = _network(model, wrapping)
    if wrapping.changes_values or not is_stock(model.policy):  # our trainers ask many times a second
        _check(network, model, wrapping)
    return network


def import_policy(model: object, env: object) -> Policy:
    """See `Policy.from_sb3`."""
    if not isinstance(model, BaseAlgorithm):
        raise SetupError(
            f"from_sb3 takes a Stable-Baselines3 model, not a {type(model).__name__}. Load a file with its own class "
            'first, as in PPO.load("model.zip"), and only if you trust it: that file is a pickle.'
        )
    if env is None and model.get_env() is None:
        raise SetupError("This model has no env. Pass the one that it was trained on: Policy.from_sb3(model, env).")
    wrapping = wrapping_of(model, env)
    network, task = _network(model, wrapping), wrapping.task()
    _check_task(model, task)
    _check(network, model, wrapping)
    policy = Policy.trained_on(task, network, own_task_name(type(task)))
    return policy.moved_to(wrapping.base.bench) if isinstance(wrapping.base, ServoEnv) else policy


def _network(model: BaseAlgorithm, wrapping: Wrapping) -> Network:
    actions = model.action_space
    if not (isinstance(actions, Box) and len(actions.shape) == 1):
        raise refusal(f"the action space {actions}", "Use a Box of one dimension")
    if not _is_unit(wrapping.actions):
        raise refusal(f"the action space {wrapping.actions}", "Use an env of servo-rl")
    stages = [*wrapping.observation_stages(), *actor_stages(model.policy)]
    if not _is_unit(actions):
        middle, half_range = (actions.high + actions.low) / 2, (actions.high - actions.low) / 2
        squashed = model.policy.squash_output
        stages.append(Stage("affine", half_range, middle) if squashed else Stage("clip", actions.low, actions.high))
    return network_of([*stages, *wrapping.action_stages()])


def _is_unit(space: Space[object]) -> bool:
    return isinstance(space, Box) and bool(np.all(space.low == -1) and np.all(space.high == 1))


def _check_task(model: BaseAlgorithm, task: Task) -> None:
    """A model's observation space keeps the label of the env that it was made for, even through its file."""
    learned, given = getattr(model.observation_space.dtype, "metadata", None), labelled_dtype(task).metadata
    if learned and given and KEY in learned and (difference := compare(learned[KEY], given[KEY])):
        words = difference if isinstance(difference, str) else "has other limits or another twin"
        raise SetupError(f"The model was not trained on this env, which {words}. Pass an env like its own.")


def _check(network: Network, model: BaseAlgorithm, wrapping: Wrapping) -> None:
    """Code of the user's own may do more than its layers show."""
    rng, space = np.random.default_rng(0), wrapping.observations
    sizes = np.geomspace(0.02, 2, CHECKED_OBSERVATIONS)[:, None]
    observations = (sizes * rng.standard_normal((len(sizes), *space.shape))).clip(space.low, space.high)
    observations = observations.astype(np.float32)
    with np.errstate(all="ignore"):
        ours = network(observations)
    if not np.isfinite(ours).all():
        raise SetupError("This model's actions are not finite: its training diverged. Train it again.")
    was_training = model.policy.training
    theirs = wrapping.inward(model.predict(wrapping.outward(observations), deterministic=True)[0]).clip(-1, 1)
    model.policy.set_training_mode(was_training)
    if not (gap := np.abs(ours - theirs).max()) <= TOLERANCE:
        names = " or ".join(unusual_classes(model)) or type(model.policy).__name__
        raise refusal(f"what {names} does beside its layers: actions differ by {gap:.2g}", "Use nn.Sequential layers")

"""A trained policy: a small network in NumPy, what its numbers mean, and the bench that it was trained for."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from servo_rl.bench import Bench
from servo_rl.bench.snapshot import to_snapshot
from servo_rl.errors import SetupError
from servo_rl.policy.controller import Controller
from servo_rl.policy.network import Floats as Floats
from servo_rl.policy.network import Network as Network
from servo_rl.servos.control import MODES, Control
from servo_rl.tasks import TASKS, Task, find_task
from servo_rl.tasks.interface import Interface
from servo_rl.tasks.scaling import compare, label_of, label_on, overrides_of

RANGE_SLACK_RAD = 1e-6
SAME_REST_RAD = 0.2


@dataclass(frozen=True)
class Policy:
    """Call it with an env's observation, or use its `controller` in your own loop.

    Attributes:
        network: Its weights.
        task: The built-in task that it learned or that its own task extends, or else its own task's name.
        control: The control mode that its actions are for.
        bench: The one that it last learned on, whose limits its controller holds.
        layout: A name for each number of the observation.
        interface: The scale of each input, and what an action means.
        own_task: A user's `file.py:Class`, as a reminder. It is never imported from here.
        first_bench: The one that it began to learn on, if that was another.
        overrides: What its own task replaces that it sees or does. None if an old file does not say.
    """

    network: Network
    task: str
    control: Control
    bench: Bench
    layout: tuple[str, ...]
    interface: Interface
    own_task: str | None = None
    first_bench: Bench | None = None
    overrides: tuple[str, ...] | None = ()

    @classmethod
    def trained_on(cls, task: Task, network: Network, own_task: str | None = None) -> "Policy":
        """The policy of a `network` that learned `task`. `own_task` is the `file.py:Class` of a user's task."""
        name, layout, overrides = task.builtin_name or task.name, tuple(task.layout()), overrides_of(type(task))
        return cls(network, name, task.control, task.bench, layout, task.policy_interface, own_task, None, overrides)

    @staticmethod
    def from_sb3(model: object, env: object = None) -> "Policy":
        """The deterministic actor of a Stable-Baselines3 or sb3-contrib model, checked against the model's own actions.

        `VecNormalize` and wrappers that rescale are built in, so the policy takes the unwrapped env's observations.
        Raises SetupError, with the name of the cause, for anything that it cannot reproduce.

        Args:
            model: Any with an MLP actor.
            env: The env or `VecEnv` that it was trained on, with its wrappers. By default the model's own.
        """
        from servo_rl.learning.export import import_policy  # here, because running a policy needs no torch

        return import_policy(model, env)

    def __repr__(self) -> str:
        return f"Policy({self.own_task or self.task}, {self.control} control, {self.network}, {self.bench})"

    def save(self, path: Path | str) -> None:
        """Write the policy file, which `servo_rl.load_policy` and every command read."""
        from servo_rl.policy.file import save_policy

        save_policy(self, Path(path))

    @property
    def task_bench(self) -> Bench:
        """The bench that its task is made for, whose ranges its goals lie in."""
        return self.first_bench or self.bench

    def moved_to(self, bench: Bench) -> "Policy":
        """As it is kept once it learns on `bench`: with that bench's limits, and its own scales."""
        same = to_snapshot(bench) == to_snapshot(self.task_bench)
        return replace(self, bench=bench, first_bench=None if same else self.task_bench)

    def __call__(self, observation: ArrayLike) -> Floats:
        """The action for one observation, or for a batch."""
        if np.shape(observation)[-1:] != (len(self.layout),):
            raise SetupError(
                f"This {self.task} policy takes {len(self.layout)} numbers, not an array of shape "
                f"{np.shape(observation)}. Pass the observation of its own env."
            )
        label = label_on(observation)
        observation = np.asarray(observation, np.float32).view(np.float32)  # so that the action has no label
        theirs = compare(self._label, label) if label else None
        if isinstance(theirs, str):
            own = f" and task={self._own_task_text}" if self.overrides else ""
            raise SetupError(
                f"This observation is from an env that {theirs}. Pass policy=policy{own} to gymnasium.make, "
                "or train a policy for that env."
            )
        return self._converted_action(observation, theirs) if theirs else self.network(observation)

    def controller(self, task: type[Task] | str | None = None) -> Controller:
        """For use in your own loop, with no env and no port. `task` is your own subclass, or "file.py:Class"."""
        if task is None and (self.overrides != () or self.task not in TASKS):
            raise SetupError(
                "This policy learned a task of your own, and its file never runs code. "
                f"Name the task: policy.controller({self._own_task_text})."
            )
        instance = self.task_for(self.bench, find_task(task) if isinstance(task, str) else task)
        return Controller(instance, self.network, self.bench.without_emulated_twins())

    def task_for(self, bench: Bench, task: type[Task] | None = None, control: Control | None = None) -> Task:
        """`task`, or else the built-in one, with this policy's own scales, after checking that it suits `bench`."""
        task = task or self.builtin_task()
        if (task.builtin_name or task.name) != self.task:
            remedy = f"Train one for {task.name}" if self.task in TASKS else self._naming_advice
            raise SetupError(f"The policy was trained for {self.task}, not {task.name}. {remedy}.")
        if control not in (None, self.control):
            raise SetupError(f"The policy was trained in {self.control} control, not {control}. Use {self.control}.")
        if mismatch := self._mismatch(bench):
            raise SetupError(f"The policy does not suit this bench: {mismatch}. Train one with this bench file.")
        bench.check_control(self.control)
        instance = self.scaled_task(task)
        if instance.passive_joints and (mismatch := _sensors_mismatch(instance.bench, bench)):
            raise SetupError(f"The policy does not suit this bench: {mismatch}. Train one with this bench file.")
        if tuple(instance.layout()) != self.layout or instance.action_size != self.interface.actions:
            remedy = f"Name its task with --task {self.own_task}" if self.own_task else "Use the task it was trained on"
            raise SetupError(f"The policy observes {', '.join(self.layout)}, which {task.__name__} does not. {remedy}.")
        if missing := [name for name in self.overrides or () if name not in overrides_of(task)]:
            raise SetupError(
                f"The policy learned a task with its own {' and '.join(missing)}, which {task.__name__} lacks. "
                f"{self._naming_advice}."
            )
        return instance

    def builtin_task(self) -> type[Task]:
        """The built-in task that it learned, or that its own extends."""
        if self.task not in TASKS:
            raise SetupError(f"The policy learned {self.task}, which is no built-in task. {self._naming_advice}.")
        return TASKS[self.task]

    def scaled_task(self, task: type[Task], rigs: int = 1) -> Task:
        """`task` with this policy's scales, whatever it would declare for a new one."""
        instance = task(self.task_bench, self.control, rigs)
        unknown = self.interface.inputs.keys() - instance.input_values().keys()
        if unknown and task.features is Task.features:  # a task's own `features` need not use them
            raise SetupError(
                f"The policy observes {min(unknown)}, which {task.__name__} does not. {self._naming_advice}."
            )
        # A file that does not say what its own task overrides does not know that task's bound either.
        bound = instance.observation_bound if self.overrides is None else self.interface.bound
        instance.policy_interface = replace(self.interface, bound=bound)
        return instance

    def _converted_action(self, observation: Floats, theirs: Interface) -> Floats:
        """For an env whose numbers stand for the same quantities on other scales."""
        ours, names, values = self.interface, np.array(self.layout), observation.astype(np.float64)
        for name, signal in ours.inputs.items():
            source, target = (theirs.output, ours.output) if name == "last_action" else (theirs.inputs[name], signal)
            if source.curve == "linear":
                values[..., names == name] = target.encode(source.decode(values[..., names == name]))
        action = self.network(values.clip(-ours.bound, ours.bound)).astype(np.float64)
        return theirs.output.encode(ours.output.decode(action)).clip(-1, 1).astype(np.float32)

    @cached_property
    def _label(self) -> str:
        return label_of(self.task, self.task_bench, self.control, self.interface, self.overrides or ())

    @property
    def _naming_advice(self) -> str:
        return f"Name its task with --task {self.own_task or 'file.py:Class'}, or with task= in Python"

    @property
    def _own_task_text(self) -> str:
        return repr(self.own_task) if self.own_task else "YourTask"

    def _mismatch(self, bench: Bench) -> str | None:
        own = self.bench
        if len(bench.joints) != len(own.joints):
            return f"it drives {len(own.joints)} joint(s), and the bench has {len(bench.joints)}"
        if bench.rate_hz != own.rate_hz:
            return f"its rate is {own.rate_hz:g} Hz, and the bench's rate_hz is {bench.rate_hz:g}"
        for trained, scaled, joint in zip(own.joints, self.task_bench.joints, bench.joints, strict=True):
            within = (
                joint.low_rad - RANGE_SLACK_RAD <= scaled.low_rad
                and scaled.high_rad <= joint.high_rad + RANGE_SLACK_RAD
            )
            if not (within or joint.held) or trained.continuous != joint.continuous:
                return f"its range is {scaled.range_text}, and that of {joint.name!r} is {joint.range_text}"
            if trained.held != joint.held:
                return f"it learned with hold = {str(trained.held).lower()} for {joint.name!r}"
            same_model = trained.model.name == joint.model.name
            if MODES[self.control].sets_angle and same_model and trained.gains != joint.gains:
                return f"it learned with {trained.gains}, and {joint.name!r} has {joint.gains}"
        return None


def _sensors_mismatch(own: Bench, bench: Bench) -> str | None:
    """A joint that turns the other way, or has another zero, would make a policy push the wrong way."""
    names = [", ".join(repr(sensor.name) for sensor in each.sensors) or "none" for each in (own, bench)]
    if names[0] != names[1]:
        return f"it learned with sensors on {names[0]}, and the bench has {names[1]}"
    same_axes = np.allclose(own.full_mechanism.axes, bench.full_mechanism.axes, atol=SAME_REST_RAD)
    servos = len(own.joints)
    offsets_m = [each.full_mechanism.offsets_m[servos:] for each in (own, bench)]
    same_side = (np.multiply(*offsets_m).sum(axis=1) >= 0).all()
    same_rest = (np.cos(own.resting_pose - bench.resting_pose)[servos:] > np.cos(SAME_REST_RAD)).all()
    return None if same_axes and same_side and same_rest else f"it learned with another axis or zero for {names[0]}"

"""Matplotlib figures. None uses pyplot, so none needs a screen."""

import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from servo_rl.bench import Bench, Joint
from servo_rl.env.evaluation import Comparison
from servo_rl.errors import SetupError
from servo_rl.events import Score, Trial
from servo_rl.files import write_atomically
from servo_rl.mechanism import ARM_JOINTS
from servo_rl.mechanism.angles import turn_rad
from servo_rl.policy import Policy
from servo_rl.ui.maps import policy_maps_of

# Okabe and Ito's colours, which colour-blind readers can tell apart. Each has its own dashes too.
LINES: tuple[dict[str, Any], ...] = (
    {"color": "#0072b2", "linestyle": "-"},
    {"color": "#d55e00", "linestyle": "--"},
    {"color": "#009e73", "linestyle": "-."},
    {"color": "#cc79a7", "linestyle": (0, (5, 1, 1, 1, 1, 1))},
    {"color": "#e69f00", "linestyle": (0, (8, 2))},
)
REFERENCE: dict[str, Any] = {"color": "#444444", "linestyle": ":", "linewidth": 1.3}
WIDTH_IN = 10.0
UNLIKE_LENGTHS = 30  # past this ratio, the shortest curve needs a logarithmic axis to be seen
SHOWN_EPISODES = 3
MAPS_ACROSS = 4


class Chart(Figure):
    """A figure that a notebook shows as it is."""

    def save(self, path: Path | str) -> None:
        """In the format that the file's name ends in, or else as a PNG."""
        write_atomically(Path(path), self._bytes(Path(path).suffix[1:].lower() or "png"))

    def _repr_png_(self) -> bytes:
        return self._bytes("png")

    def _bytes(self, kind: str) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format=kind)
        return picture.getvalue()


def policy_maps(policies: Mapping[str, Policy]) -> Chart:
    """A column for each policy: goal against position, shaded by action. For swingup, speed against angle."""
    columns = {label: policy_maps_of(policy) for label, policy in policies.items()}
    if not columns or not all(columns.values()):
        raise SetupError("A policy map needs a policy that observes what its built-in task does.")
    rows, across = max(map(len, columns.values())), len(columns)
    wraps = across == 1 and rows >= ARM_JOINTS  # one arm's joints go side by side
    if wraps:
        rows, across = math.ceil(rows / MAPS_ACROSS), math.ceil(rows / math.ceil(rows / MAPS_ACROSS))
    figure = Chart((min(2.6 * across + 1.2, WIDTH_IN), 2.6 * rows), layout="constrained")
    grid = figure.subplots(rows, across, squeeze=False)
    for column, (label, maps) in enumerate(columns.items()):
        grid[0, column].set_title(_literal(label), fontsize=10)
        for axes, each in zip(grid.flat if wraps else grid[:, column], maps, strict=False):
            extent = (each.x[0], each.x[-1], each.y[0], each.y[-1])
            image = axes.imshow(each.action, "RdBu_r", vmin=-1, vmax=1, origin="lower", extent=extent, aspect="auto")
            axes.set(xlabel=_literal(each.x_name), ylabel=_literal(each.y_name) if column == 0 else "")
            axes.tick_params(labelsize=8)
    for axes in grid.flat:
        axes.set_visible(bool(axes.images))
    figure.colorbar(image, ax=grid, label=f"action: {each.action_name}", ticks=[-1, 0, 1], aspect=20 * rows)
    return figure


def learning_curves(curves: Mapping[str, Sequence[Score]]) -> Chart:
    """Error and success against steps, and the return too if a user's task defines its own reward."""
    lasts = [scores[-1] for scores in curves.values()]
    figure, panels = _figure(columns=2 + any(last.mean_return is not None for last in lasts), height_in=3.0)
    error, success, *returns = panels
    for index, (label, scores) in enumerate(curves.items()):
        steps = [score.steps for score in scores]
        style = LINES[index % len(LINES)] | {"marker": "o" if len(scores) < 30 else "", "markersize": 3}
        error.plot(steps, [score.errors[0] for score in scores], label=_literal(label), **style)
        success.plot(steps, [100 * score.success_rate for score in scores], **style)
        for axes in returns:
            axes.plot(steps, np.array([score.mean_return for score in scores], float), **style)
            axes.set(xlabel="steps", ylabel="return")
    for index, stock in enumerate({float(f"{last.errors[1]:.4g}") for last in lasts if last.errors[1] is not None}):
        error.axhline(stock, label="" if index else "stock controller", **REFERENCE)
    measures = sorted({"mean error (°)" if last.mean_miss is None else "mean miss" for last in lasts})
    error.set(xlabel="steps", ylabel=" or ".join(measures))
    if "mean miss" not in measures:  # which may be zero, or below
        error.set_yscale("log")
        error.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        error.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    success.set(xlabel="steps", ylabel="success (%)", ylim=(-3, 103))
    lengths = [last.steps for last in lasts]
    for axes in panels:
        if max(lengths) > UNLIKE_LENGTHS * min(lengths) > 0:
            axes.set_xscale("symlog", linthresh=10)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return _with_legend(figure, error)


def episodes(goal_deg: Any, angles_deg: Mapping[str, Any], joints: Sequence[Joint], step_s: float | None) -> Chart:
    """Angles above errors, for each joint. Traces are [episode][step][joint]; a move has no `step_s`.

    An arm gets only its first episode, with each joint's error beside its angle.
    """
    goals = np.array(goal_deg, float)[: 1 if len(joints) >= ARM_JOINTS else None]
    count, steps, _ = goals.shape
    if len(joints) >= ARM_JOINTS:
        figure, flat = _figure(len(joints), 2, height_in=0.8 + 1.4 * len(joints), sharex=True)
        for axes in flat[1::2]:  # the last degree is what tells two controllers apart
            axes.set_yscale("symlog", linthresh=1)
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        flat[-2].set_xlabel("time (s)" if step_s else "move")
    else:
        figure, flat = _figure(2 * len(joints), count, height_in=3.9 * len(joints), sharex=True, sharey="row")
    grid, times = np.reshape(flat, (-1, 2, count)), np.arange(steps) * (step_s or 1)
    for joint, episode in np.ndindex(len(joints), count):
        (above, below), goal = grid[joint, :, episode], goals[episode, :, joint]
        for index, (label, trace) in enumerate(angles_deg.items()):
            if episode < len(trace):
                angle = np.array(trace[episode], float)[:, joint]
                error = angle - goal
                if joints[joint].continuous:  # whole turns do not count: it starts hanging, and is upright at ±180°
                    angle -= 360 * np.round(angle[0] / 360)
                    error = np.abs((error + 180) % 360 - 180)
                style = LINES[index % len(LINES)] | {"linewidth": 1.3, "marker": "" if step_s else "o"}
                above.plot(times, angle, label=_literal(label), **style)
                below.plot(times, error, **style)
        above.plot(times, goal, label="goal", **REFERENCE)
        if joints[joint].continuous:
            above.plot(times, goal - 360, **REFERENCE)
        below.axhline(0, **REFERENCE)
        grid[joint, 0, 0].set_ylabel(_literal(f"{joints[joint].name} (°)"))
        grid[joint, 1, 0].set_ylabel("error (°)")
        grid[0, 0, episode].set_title(f"episode {episode + 1}", fontsize=10)
        grid[-1, 1, episode].set(**{"xlabel": "time (s)"} if step_s else {"xlabel": "move", "xticks": times})
    return _with_legend(figure, flat[0])


def passive_episodes(positions: Mapping[str, Mapping[str, Any]], bench: Bench) -> Chart:
    """By label and then by joint, traces as [episode][step] in radians or metres."""
    first = next(iter(positions.values()))
    rests = dict(zip(bench.full_mechanism.names, bench.resting_pose, strict=True))
    sensors, count = [sensor for sensor in bench.sensors if sensor.name in first], len(next(iter(first.values())))
    figure, flat = _figure(len(sensors), count, height_in=0.8 + 2.2 * len(sensors), sharex=True, sharey="row")
    for (row, episode), axes in np.ndenumerate(flat.reshape(-1, count)):
        sensor, (unit, scale) = sensors[row], sensors[row].shown_in
        turns = not sensor.slides and math.isinf(sensor.high_rad)
        for index, (label, traces) in enumerate(positions.items()):
            for trace in traces.get(sensor.name, [])[episode : episode + 1]:
                shown = np.abs(turn_rad(rests[sensor.name], np.array(trace))) if turns else np.array(trace)
                style = LINES[index % len(LINES)] | {"linewidth": 1.3}
                axes.plot(bench.period_s * np.arange(len(trace)), scale * shown, label=_literal(label), **style)
        if turns:
            axes.set_yticks([0, 90, 180])
        axes.set_title(f"episode {episode + 1}" * (not row), fontsize=10)
        axes.set_ylabel(_literal(f"{sensor.name}{' from rest' * turns} ({unit.replace('deg', '°')})") * (not episode))
        axes.set_xlabel("time (s)" * (row == len(sensors) - 1))
    return _with_legend(figure, flat[0])


def beside_stock(comparison: Comparison, bench: Bench) -> Chart:
    """The first episodes of a policy and of the stock controller: of the passive joints, if the task reads any."""
    if comparison.policy.sensed:
        both = {"policy": comparison.policy, "stock controller": comparison.stock}
        return passive_episodes({label: each.passive_traces(SHOWN_EPISODES) for label, each in both.items()}, bench)
    policy, stock = comparison.policy.trajectory, comparison.stock.trajectory
    goal_deg, policy_deg, stock_deg = (
        np.degrees(trace.swapaxes(0, 1)[:SHOWN_EPISODES])
        for trace in (policy.goal_rad, policy.angle_rad, stock.angle_rad)
    )
    step_s = None if goal_deg.shape[1] == 2 else bench.period_s
    joints = [bench.joints[index] for index in comparison.policy.moved]
    return episodes(goal_deg, {"policy": policy_deg, "stock controller": stock_deg}, joints, step_s)


def twin_fits(fits: Mapping[str, Mapping[str, Sequence[float]]]) -> Chart:
    """By name: `time_s`, and `measured_deg` and `simulated_deg`, or the same in `_mm`."""
    figure, flat = _figure(2 * len(fits), height_in=1 + 2.6 * len(fits), sharex=True, height_ratios=(2, 1) * len(fits))
    for (name, fit), angle, error in zip(fits.items(), flat[::2], flat[1::2], strict=True):
        key, unit = ("mm", "mm") if "measured_mm" in fit else ("deg", "°")
        measured, simulated = fit[f"measured_{key}"], fit[f"simulated_{key}"]
        angle.plot(fit["time_s"], measured, label="measured", **LINES[0])
        angle.plot(fit["time_s"], simulated, label="twin", **LINES[1])
        angle.set(ylabel=_literal(f"{name} ({unit})"))
        error.plot(fit["time_s"], np.subtract(simulated, measured), color=REFERENCE["color"], linewidth=1)
        error.set(ylabel=f"twin's error ({unit})")
    flat[-1].set(xlabel="time (s)")
    return _with_legend(figure, flat[0])


def trial_scores(trials: Sequence[Trial]) -> Chart:
    """A pruned trial has no score, and leaves a gap."""
    figure, (axes,) = _figure(height_in=3.0)
    axes.plot(np.array([trial.score for trial in trials], float), "o", label="trial", color=LINES[0]["color"])
    axes.plot(np.array([trial.best_score for trial in trials], float), label="best so far", **LINES[1])
    axes.set(xlabel="finished trials", ylabel="score (lower is better)")
    return _with_legend(figure, axes)


def _figure(rows: int = 1, columns: int = 1, *, height_in: float, **layout: Any) -> tuple[Chart, Any]:
    figure = Chart((WIDTH_IN, height_in), layout="constrained")
    flat = figure.subplots(rows, columns, squeeze=False, **layout).ravel()
    for axes in flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e8e8e8")
        axes.tick_params(labelsize=8)
    return figure, flat


def _with_legend(figure: Chart, axes: Axes) -> Chart:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def _literal(text: str) -> str:
    """Matplotlib takes text between dollar signs for a formula, and hides a label that starts with an underscore."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")

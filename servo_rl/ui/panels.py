"""The dashboard's plots, each in a panel of a given size."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from rich import box
from rich.panel import Panel
from rich.segment import Segment, SegmentLines
from rich.style import Style
from rich.text import Text

from servo_rl.events import Motion, Score, Trial
from servo_rl.ui.plot import Plot, TextLine
from servo_rl.ui.status import RunStatus
from servo_rl.ui.words import error_words, position_words, printable, success_words, within_a_turn

OURS, GOAL, LIMIT, FAINT = Style(color="cyan"), Style(color="yellow"), Style(color="red"), Style(dim=True)
LABEL_COLUMNS = 7
BORDER = 2
SMALLEST_MISS = 1e-4
SMALLEST_ERROR_DEG = 0.01

Drawing = Callable[[int, int], Panel]  # given its columns and rows


def motion_panels(status: RunStatus) -> list[Drawing]:
    """An arm has its table, and gets a plot only of the joint that the arrow keys move."""
    if not status.motion:
        return []
    joints = [status.chosen_joint] if status.is_arm else range(len(status.motion[-1].names))
    passive = range(0 if status.is_arm else len(status.motion[-1].sensed))
    motion, simulated = list(status.motion), status.motion_is_simulated
    return [
        *(partial(_passive, motion, index, simulated) for index in passive),
        *(partial(_angle, motion, joint, simulated) for joint in joints),
    ]


def learning_panels(status: RunStatus) -> list[Drawing]:
    if status.trials:
        return [partial(_trials, list(status.trials))]
    return [partial(_learning, status.scores)] if status.scores else []


def _within_a_turn(angle_deg: float, goal_deg: float) -> float:
    """A continuous joint's angle, cut where it is neither hanging nor upright."""
    return (angle_deg - goal_deg + 270) % 360 + goal_deg - 270


def _latest(motion: Sequence[Motion], columns: int) -> tuple[Sequence[Motion], list[float]]:
    """Those that a panel has room for, and their places across it."""
    window = max(2 * (columns - BORDER - LABEL_COLUMNS), 100)
    shown = motion[-window:]
    return shown, [1 - age / (window - 1) for age in reversed(range(len(shown)))]


def _passive(motion: Sequence[Motion], index: int, simulated: bool, columns: int, rows: int) -> Panel:
    last, (shown, times) = motion[-1].sensed[index], _latest(motion, columns)
    positions, turns = [within_a_turn(each.sensed[index]) for each in shown], last.unit == "deg" and not last.ends
    low, high = (last.rest - 90, last.rest + 270) if turns else last.ends or (min(positions), max(positions))
    plot = _plot(columns, rows, low, high)
    for tick in (last.rest, last.rest + 180) if turns else ((low + high) / 2, low, high):
        plot.label(tick, f"{tick:.0f}{'°' if last.unit == 'deg' else 'mm'}")
    plot.curve(list(zip(times, positions, strict=True)), OURS, 180 if turns else math.inf)
    legend = Text(f"⠒⠒ sensor {position_words(last):>7}", OURS)
    return _panel(plot.lines(LABEL_COLUMNS), last.name + (", simulated" if simulated else ""), legend)


def _angle(motion: Sequence[Motion], joint: int, simulated: bool, columns: int, rows: int) -> Panel:
    last, (shown, times) = motion[-1], _latest(motion, columns)
    angles, goal_deg = [each.angle_deg[joint] for each in shown], last.goal_deg[joint]
    limits = last.range_deg[joint]
    low, high = limits or (goal_deg - 270, goal_deg + 90)
    plot = _plot(columns, rows, low, high)
    if limits:
        for limit in limits:
            plot.rule(limit, "╌", "limit", LIMIT)
    else:
        angles = [_within_a_turn(angle, goal_deg) for angle in angles]
    for tick in ((low + high) / 2, low, high) if limits else (goal_deg - 180, goal_deg):
        plot.label(tick, f"{round(tick)}°")
    plot.marks([(time, each.goal_deg[joint]) for time, each in zip(times, shown, strict=True)], "+", GOAL)
    plot.curve(list(zip(times, angles, strict=True)), OURS, math.inf if limits else 180)
    legend = Text.assemble((f"⠒⠒ angle {angles[-1]:6.1f}°", OURS), "  ", (f"++ goal {goal_deg:6.1f}°", GOAL))
    return _panel(plot.lines(LABEL_COLUMNS), last.names[joint] + (", simulated" if simulated else ""), legend)


def _learning(scores: Sequence[Score], columns: int, rows: int) -> Panel:
    """On a logarithmic scale, where the last degree shows as well as the first thirty."""
    last = scores[-1]
    floor, figure = (SMALLEST_ERROR_DEG, _degrees) if last.mean_miss is None else (SMALLEST_MISS, "{:.2g}".format)
    points = [(score.steps / max(last.steps, 1), math.log10(max(score.errors[0], floor))) for score in scores]
    levels = [level for _, level in points if math.isfinite(level)]
    stock = math.nan if last.errors[1] is None else math.log10(max(last.errors[1], floor))
    levels += [stock] if math.isfinite(stock) else []
    low, high = min(levels, default=0) - 0.05, max(levels, default=0) + 0.05
    plot = _plot(columns, rows, low, high)
    for level in (low, high):
        plot.label(level, figure(10**level))
    if math.isfinite(stock):
        plot.rule(stock, "╌", "stock controller", GOAL)
        plot.label(stock, figure(10**stock))
    plot.curve(points, OURS)
    legend = Text.assemble((f"⠒⠒ {error_words(last)}", OURS), f"  {success_words(last)}")
    return _panel(plot.lines(LABEL_COLUMNS), f"learning, {last.steps:,} steps", legend)


def _trials(trials: Sequence[Trial], columns: int, rows: int) -> Panel:
    best = trials[-1].best_score
    lines = [[Segment(f" {'trial':>6}  {'state':<10}{'score':>10}{'best':>10}", FAINT)]]
    for trial in trials[-(rows - BORDER - 1) :]:
        scores = "".join(f"{'-' if each is None else f'{each:.4g}':>10}" for each in (trial.score, trial.best_score))
        leads = trial.score is not None and trial.score == best
        row = f" {trial.number:>6}  {printable(trial.state.lower()):<10}{scores}{'  < best' if leads else ''}"
        lines.append([Segment(row, OURS if leads else None)])
    lines += [[] for _ in range(rows - BORDER - len(lines))]
    return _panel(lines, "trials, lower is better", Text("no score yet" if best is None else f"best so far {best:.4g}"))


def _plot(columns: int, rows: int, low: float, high: float) -> Plot:
    return Plot(columns - BORDER - LABEL_COLUMNS, rows - BORDER, low, high)


def _panel(lines: list[TextLine], title: str, legend: Text) -> Panel:
    heading = Text(printable(title), "bold not dim")
    legend.stylize("not dim")
    body = SegmentLines(lines, new_lines=True)
    return Panel(body, box.SQUARE, title=heading, title_align="left", subtitle=legend, border_style=FAINT, padding=0)


def _degrees(value: float) -> str:
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}°"

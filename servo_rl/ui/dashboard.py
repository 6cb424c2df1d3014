"""One frame of the dashboard. When room is short, what bears on safety is the last to go."""

import io
import time
from functools import cache, lru_cache

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.segment import Segment, SegmentLines
from rich.style import Style
from rich.text import Text

from servo_rl.events import Notice, ServoHealth
from servo_rl.ui.cells import BOLD, NEAR_BUDGET, WARNING, flagged, is_hot, shortened, spent
from servo_rl.ui.joint_table import joint_table
from servo_rl.ui.panels import FAINT, OURS, Drawing, learning_panels, motion_panels
from servo_rl.ui.plain import LEVEL_WORDS
from servo_rl.ui.plot import TextLine
from servo_rl.ui.status import RECENT_ENTRIES, RunStatus
from servo_rl.ui.words import (
    clock,
    duration,
    error_words,
    loop_words,
    position_words,
    printable,
    sensor_words,
    success_words,
)

KEY, FAULT = Style(bold=True, reverse=True), Style(color="red", bold=True)
BANNERS = {
    "safe": Style(color="green", reverse=True),
    "live": Style(color="yellow", reverse=True),
    "unknown": Style(color="red", reverse=True, bold=True),
}
LEVEL_STYLES = {"info": None, "warning": WARNING, "fault": FAULT}
TOP_DOWN = ("banner", "alerts", "stage", "plots", "angles", "servos", "sensors", "loop", "recent", "gap", "keys")
FULL_COLUMNS = 78  # below this, the short wordings are used
PLOT_COLUMNS, PLOT_ROWS = 39, 7  # the least that a plot needs


def frame(status: RunStatus, hints: dict[str, str], columns: int, rows: int) -> list[str]:
    """Exactly `rows` lines of `columns` cells, with their colours."""
    console = _console()
    console.size = (columns, rows)
    lines = [Segment.adjust_line_length(line, columns) for line in _layout(status, hints, columns, rows)]
    with console.capture() as capture:
        console.print(SegmentLines(lines, new_lines=True), end="", crop=False)
    return capture.get().splitlines()


@cache
def _console() -> Console:
    return Console(file=io.StringIO(), force_terminal=True, legacy_windows=False)


def _layout(status: RunStatus, hints: dict[str, str], columns: int, rows: int) -> list[TextLine]:
    kept: dict[str, list[TextLine]] = {}

    def room() -> int:
        return rows - sum(map(len, kept.values()))

    def keep(name: str, lines: list[TextLine]) -> None:
        kept[name] = lines[: room()]

    keep("banner", [_banner(status, columns)])
    keep("alerts", _alerts(status, columns)[: max(rows // 2, 1)])
    keep("keys", _keys(hints, columns))
    keep("stage", _stage(status, columns))
    keep("servos", joint_table(status, columns) if status.is_arm else _servos(status, columns))
    keep("loop", _loop(status, columns))
    keep("sensors", _sensors(status, columns))
    keep("plots", _plots(status, columns, room() - max(3, rows // 6)))
    keep("angles", [] if kept["plots"] else _angles(status))
    keep("recent", _recent(list(status.recent), columns, room()))
    keep("gap", [[] for _ in range(room())])
    return [line for name in TOP_DOWN for line in kept[name]]


def _banner(status: RunStatus, columns: int) -> TextLine:
    torque = status.torque
    style, headline = BANNERS[torque.danger], f" {torque.headline} "
    activity, title = f" {status.activity}", printable(status.title) + " "
    free = columns - len(headline) - len(activity)
    rest = " " * (free - cell_len(title)) + title if cell_len(title) < free else " " * free
    return [Segment(headline, style + BOLD), Segment(activity + rest, style)]


def _alerts(status: RunStatus, columns: int) -> list[TextLine]:
    torque = status.torque
    alerts = {torque.detail.upper(): FAULT} if torque.danger == "unknown" else {}
    if status.fault:
        alerts[f"FAULT: {status.fault}"] = FAULT
    if status.reason and status.reason not in status.fault:
        alerts[status.reason] = WARNING
    return [[Segment(f" {line}", style)] for alert, style in alerts.items() for line in _wrapped(alert, columns - 1)]


def _keys(hints: dict[str, str], columns: int) -> list[TextLine]:
    lines: list[TextLine] = []
    for key, action in hints.items():
        hint = [Segment(f" {key} ", KEY), Segment(f" {action}  " if columns >= FULL_COLUMNS else f"{action} ")]
        if not lines or Segment.get_line_length(lines[-1] + hint) > columns + 1:
            lines.append([])
        lines[-1] += hint
    return lines


def _stage(status: RunStatus, columns: int) -> list[TextLine]:
    name = printable(status.stage.name) if status.stage else status.torque.detail or "running"
    fraction = min(max(status.progress[-1].fraction, 0), 1) if status.progress else None
    figures = ["" if fraction is None else f"{fraction:.0%}", status.time_left]
    if status.started and columns >= FULL_COLUMNS:
        figures.append(f"{duration(time.time() - status.started.at_s)} so far")
    right = ", ".join(filter(None, figures)) + " "
    name = shortened(name, max(columns - len(right) - 2, 1))
    width = columns - cell_len(name) - len(right) - 5
    bar = [Segment(" " * (width + 4))] if fraction is None or width < 5 else _bar(fraction, width, margin="  ")
    return [[Segment(f" {name}", BOLD), *bar, Segment(right)]]


def _servos(status: RunStatus, columns: int) -> list[TextLine]:
    if not (servos := status.servos.values()):
        return []
    if columns < FULL_COLUMNS:
        return [_servo_in_brief(servo, columns) for servo in servos]
    name_columns = min(max(cell_len(name) for name in ["servo", *(each.name for each in servos)]), columns - 66)
    heading = f" {'servo':<{name_columns}}  {'temperature':<14}{'supply':<8}{'effort':<8}travel today"
    heading += "" if status.torque.danger == "live" else "  (all as last read)"
    return [[Segment(heading, FAINT)], *(_servo(servo, name_columns, columns) for servo in servos)]


def _servo(servo: ServoHealth, name_columns: int, columns: int) -> TextLine:
    name = set_cell_size(shortened(printable(servo.name), name_columns), name_columns)
    line = [
        Segment(f" {name}  ", BOLD),
        flagged(f"{servo.temp_c:.0f} of {servo.max_temp_c:.0f} °C", is_hot(servo), 14),
        Segment(f"{servo.supply_v:.1f} V".ljust(8) + f"{abs(servo.effort):.0%}".ljust(8)),
        flagged(f"{servo.travel_today_deg:,.0f}° of {servo.travel_budget_deg:,.0f}°", spent(servo) > NEAR_BUDGET, 23),
    ]
    return line + _bar(spent(servo), min(columns - Segment.get_line_length(line) - 1, 40))


def _servo_in_brief(servo: ServoHealth, columns: int) -> TextLine:
    figures = [
        flagged(f" {servo.temp_c:.0f}°C", is_hot(servo)),
        Segment(f" {servo.supply_v:.1f}V effort {abs(servo.effort):.0%}"),
        flagged(f" travel {spent(servo):.0%}", spent(servo) > NEAR_BUDGET),
    ]
    name = shortened(printable(servo.name), max(columns - Segment.get_line_length(figures) - 1, 5))
    return [Segment(f" {name}", BOLD), *figures]


def _sensors(status: RunStatus, columns: int) -> list[TextLine]:
    """A simulator's have a position, and no health."""
    figures = {each.name: [f"at {position_words(each)}"] for each in status.motion[-1].sensed} if status.motion else {}
    for name, health in status.sensors.items():
        figures[name] = figures.get(name, []) + sensor_words(health)
    gap = "   " if columns >= FULL_COLUMNS else " "
    return [
        [Segment(f" {shortened(printable(name), 14)}", BOLD), Segment(gap + gap.join(words))]
        for name, words in figures.items()
    ]


def _loop(status: RunStatus, columns: int) -> list[TextLine]:
    if (loop := status.loop) is None:
        return []
    full = " " + "   ".join(loop_words(loop))
    brief = f" {loop.rate_hz:.0f} Hz late {loop.late_steps} retries {loop.bus_retries} shield {loop.interventions}"
    return [[Segment(full if len(full) <= columns else brief)]]


def _plots(status: RunStatus, columns: int, rows: int) -> list[TextLine]:
    if rows < PLOT_ROWS or columns < PLOT_COLUMNS:
        return []
    motion, learning = motion_panels(status), learning_panels(status)
    if not (motion and learning):
        both = motion + learning
        side_by_side = len(both) == 2 and rows < 2 * PLOT_ROWS and columns >= 2 * PLOT_COLUMNS
        stacks = [both[:1], both[1:]] if side_by_side else [both]
    else:
        stacks = [motion, learning] if columns >= 2 * PLOT_COLUMNS else [motion + learning]
    widths = _shares(columns, len(stacks))
    drawn = [_stacked(stack, width, rows) for stack, width in zip(stacks, widths, strict=True)]
    return [[segment for part in parts for segment in part] for parts in zip(*drawn, strict=True)]


def _stacked(drawings: list[Drawing], columns: int, rows: int) -> list[TextLine]:
    console, drawings = _console(), drawings[: rows // (PLOT_ROWS - 1)]
    options = console.options.update_width(columns)
    return [
        line
        for draw, height in zip(drawings, _shares(rows, len(drawings)), strict=True)
        for line in console.render_lines(draw(columns, height), options)
    ]


def _angles(status: RunStatus) -> list[TextLine]:
    """What the plots would have said, where they do not fit."""
    lines = []
    if status.motion and not status.is_arm:
        motion = status.motion[-1]
        for name, angle, goal in zip(motion.names, motion.angle_deg, motion.goal_deg, strict=True):
            lines.append(f" {shortened(printable(name), 12)} at {angle:.1f}°, goal {goal:.1f}°")
    if status.scores:
        lines.append(f" {error_words(status.scores[-1])}, {success_words(status.scores[-1])}")
    if status.trials and (trial := status.trials[-1]).best_score is not None:
        lines.append(f" trial {trial.number}, best so far {trial.best_score:.4g}")
    return [[Segment(line)] for line in lines]


def _recent(notices: list[Notice], columns: int, rows: int) -> list[TextLine]:
    lines: list[TextLine] = []
    while notices and len(lines) < rows:
        notice = notices.pop()
        moment = f" {clock(notice.at_s)} "
        texts = _wrapped(LEVEL_WORDS[notice.level] + notice.message, columns - len(moment))[: rows - len(lines)]
        lines[:0] = (
            [Segment(" " * len(moment) if index else moment, FAINT), Segment(text, LEVEL_STYLES[notice.level])]
            for index, text in enumerate(texts)
        )
    return lines


@lru_cache(maxsize=2 * RECENT_ENTRIES)
def _wrapped(text: str, columns: int) -> list[str]:
    return [line.plain for line in Text(printable(text)).wrap(_console(), max(columns, 1))]


def _bar(fraction: float, width: int, margin: str = "") -> TextLine:
    full = round(min(fraction, 1) * width)
    return [Segment(margin + "█" * full, OURS), Segment("░" * (width - full) + margin, FAINT)]


def _shares(total: int, count: int) -> list[int]:
    return [(total + index) // count for index in range(count)]

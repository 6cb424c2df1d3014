"""The dashboard's view of an arm: one line for each joint, so that twelve fit in 80 by 24."""

import math

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment

from servo_rl.events import Motion, ServoHealth
from servo_rl.ui.cells import BOLD, NEAR_BUDGET, flagged, is_hot, shortened, spent
from servo_rl.ui.panels import FAINT, GOAL, OURS
from servo_rl.ui.plot import TextLine
from servo_rl.ui.status import RunStatus
from servo_rl.ui.words import printable

NAME_COLUMNS, ANGLES_COLUMNS, HEALTH_COLUMNS, LEAST_GAUGE_COLUMNS = 14, 16, 28, 8


def joint_table(status: RunStatus, columns: int) -> list[TextLine]:
    """As room shrinks, the gauge goes first and then the angles."""
    motion, names = status.motion[-1] if status.motion else None, status.joint_names
    health_columns = HEALTH_COLUMNS if status.servos else 0
    name_columns = min(max(map(cell_len, ["joint", *names])), NAME_COLUMNS, max(columns - health_columns - 2, 5))
    gauge_columns = columns - name_columns - ANGLES_COLUMNS - health_columns - 3
    motion = motion if gauge_columns >= -1 else None
    gauge_columns = gauge_columns if motion and gauge_columns >= LEAST_GAUGE_COLUMNS else 0
    heading = f" {'joint':<{name_columns}}"
    if motion:
        legend = "simulated" if status.motion_is_simulated else "● angle + goal"
        heading += f" {legend:^{gauge_columns}.{gauge_columns}}" * bool(gauge_columns) + f"{'angle':>8}{'goal':>8}"
    if status.servos:
        heading += "  temp  supply effort travel" if status.torque.danger == "live" else " as last read: effort travel"
    lines = [[Segment(heading, FAINT)]]
    for index, name in enumerate(names):
        mark = "›" if status.moves_goal and index == status.chosen_joint else " "
        line = [Segment(mark + set_cell_size(shortened(printable(name), name_columns), name_columns), BOLD)]
        if motion:
            line += _gauge(motion, index, gauge_columns) if gauge_columns else []
            line += [
                Segment(f"{motion.angle_deg[index]:7.1f}°", OURS),
                Segment(f"{motion.goal_deg[index]:7.1f}°", GOAL),
            ]
        lines.append(line + (_health(status.servos[name]) if name in status.servos else []))
    return lines


def _gauge(motion: Motion, joint: int, columns: int) -> TextLine:
    """The joint's range from end to end, or one turn."""
    limits = motion.range_deg[joint]
    low, high = limits or (-180, 180)
    cells = [Segment("├", FAINT), *[Segment("─", FAINT)] * (columns - 2), Segment("┤", FAINT)]
    for degrees, mark in ((motion.goal_deg[joint], Segment("+", GOAL)), (motion.angle_deg[joint], Segment("●", OURS))):
        share = (degrees - low) / ((high - low) or 1.0) if limits else (degrees - low) / 360 % 1
        if math.isfinite(share):
            cells[round(min(max(share, 0), 1) * (columns - 1))] = mark
    return [Segment(" "), *Segment.simplify(cells)]


def _health(servo: ServoHealth) -> TextLine:
    return [
        flagged(f"{servo.temp_c:4.0f}°C", is_hot(servo), 8),
        Segment(f"{servo.supply_v:4.1f} V{abs(servo.effort):7.0%}"),
        flagged(f"{spent(servo):6.0%}", spent(servo) > NEAR_BUDGET, 7),
    ]

"""The pieces that the dashboard's tables share."""

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style

from servo_rl.events import ServoHealth

BOLD, WARNING = Style(bold=True), Style(color="yellow", bold=True)
NEAR_LIMIT_C, NEAR_BUDGET = 5.0, 0.9


def flagged(text: str, near_limit: bool, width: int = 0) -> Segment:
    return Segment(f"{text}!".ljust(width), WARNING) if near_limit else Segment(text.ljust(width))


def is_hot(servo: ServoHealth) -> bool:
    return servo.temp_c >= servo.max_temp_c - NEAR_LIMIT_C


def spent(servo: ServoHealth) -> float:
    """The share of today's budget for travel."""
    return servo.travel_today_deg / servo.travel_budget_deg if servo.travel_budget_deg else 1.0


def shortened(text: str, columns: int) -> str:
    return text if cell_len(text) <= columns else set_cell_size(text, columns - 1) + "…"

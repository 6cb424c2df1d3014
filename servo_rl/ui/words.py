"""Figures and users' text, as every view words them."""

import time

from servo_rl.errors import shortened
from servo_rl.events import LoopHealth, Score, Sensed, SensorHealth, Trial

LONGEST_TEXT = 2000  # characters
MANY_EPISODES = 100


def printable(text: str) -> str:
    """One line with no control characters, so that a name or a path cannot steer or flood a terminal."""
    return "".join(
        each if each.isprintable() else " " if each in "\n\t" else "?" for each in shortened(text, LONGEST_TEXT)
    )


def duration(seconds: float) -> str:
    minutes, whole_seconds = divmod(max(round(seconds), 0), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {whole_seconds:02} s" if minutes else f"{whole_seconds} s"


def clock(at_s: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(at_s))


def sensor_words(sensor: SensorHealth) -> list[str]:
    return [f"{sensor.rate_hz:.0f} readings/s", f"{sensor.strays:,} stray"]


def position_words(sensed: Sensed, degrees: str = "°") -> str:
    return f"{within_a_turn(sensed):.1f}{degrees if sensed.unit == 'deg' else ' mm'}"


def within_a_turn(sensed: Sensed) -> float:
    """A pendulum's angle, cut where it is neither hanging nor upright."""
    if sensed.ends or sensed.unit != "deg":
        return sensed.position
    return (sensed.position - sensed.rest + 90) % 360 + sensed.rest - 90


def loop_words(loop: LoopHealth) -> list[str]:
    return [
        f"loop {loop.rate_hz:.1f} Hz",
        f"late steps {loop.late_steps:,}",
        f"bus retries {loop.bus_retries:,}",
        f"shield interventions {loop.interventions:,}",
    ]


def error_words(score: Score, degrees: str = "°") -> str:
    """The joints' error, or what a user's task measures."""
    error = f"error {score.mean_error_deg:.2f}{degrees}" if score.mean_miss is None else f"miss {score.mean_miss:.3g}"
    return error if score.mean_return is None else f"return {score.mean_return:.4g}, {error}"


def success_words(score: Score) -> str:
    """A rate from few episodes says little, so it comes with their count."""
    few = score.episodes and score.episodes < MANY_EPISODES
    return f"success {score.success_rate:.0%}" + (f" of {score.episodes}" if few else "")


def trial_words(trial: Trial) -> str:
    score = "" if trial.score is None else f", score {trial.score:.4g}"
    best = "" if trial.best_score is None else f", best so far {trial.best_score:.4g}"
    return f"Trial {trial.number}: {trial.state.lower()}{score}{best}"

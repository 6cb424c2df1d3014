"""Angles that repeat with each turn."""

import math

from servo_rl.mechanism import Array


def turn_rad(from_rad: Array, to_rad: Array) -> Array:
    """The shorter way round."""
    return (to_rad - from_rad + math.pi) % math.tau - math.pi

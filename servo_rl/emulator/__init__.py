"""Servos emulated down to their bytes: the `mock` backend in process, and `servo-rl emulate` on a pseudo-terminal."""

from servo_rl.emulator.board import emulated_reading
from servo_rl.emulator.bus import EmulatedBus
from servo_rl.emulator.imperfections import IDEAL, REALISTIC, Imperfections
from servo_rl.emulator.shafts import Spring

__all__ = ["IDEAL", "REALISTIC", "EmulatedBus", "Imperfections", "Spring", "emulated_reading"]

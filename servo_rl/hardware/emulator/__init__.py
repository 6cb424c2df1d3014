"""Servos emulated down to their bytes: the `mock` backend in process, and `servo-rl emulate` on a pseudo-terminal."""

from servo_rl.hardware.emulator.bus import EmulatedBus

__all__ = ["EmulatedBus"]

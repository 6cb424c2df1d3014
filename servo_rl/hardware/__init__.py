"""The driver, its control loop, and the emulator that stands in for a servo."""

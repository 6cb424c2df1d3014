"""Simulation: one actuator model, and the mechanisms that it drives."""

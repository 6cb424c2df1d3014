"""Fitting a passive joint and its sensor, and what that joint does to the servo that carries it."""

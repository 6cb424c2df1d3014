"""Servo models as data: register tables, ratings and default motor parameters."""

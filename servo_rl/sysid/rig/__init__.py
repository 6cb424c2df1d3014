"""Fitting and replaying a whole rig, whose joints all move at once."""

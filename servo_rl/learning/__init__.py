"""PPO and SAC, in simulation and on the servo."""

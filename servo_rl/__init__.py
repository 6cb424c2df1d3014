"""Reinforcement learning on a real hobby servo."""

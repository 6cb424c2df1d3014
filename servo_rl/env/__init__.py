"""A task on a backend. `Episodes` is the one loop; the Gymnasium env and SB3's `VecEnv` are views of it."""

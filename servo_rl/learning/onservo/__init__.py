"""Learning on the servo itself, where every move costs wear and so is used many times over."""

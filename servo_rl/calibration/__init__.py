"""From an unknown servo to a bench file and a twin."""

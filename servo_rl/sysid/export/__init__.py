"""A twin in the terms of other simulators, refitted to our own simulation of it where they lack a term."""

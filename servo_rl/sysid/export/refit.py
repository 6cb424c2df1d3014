"""Motion to compare two simulators on, and the search that makes one follow the other."""

from collections.abc import Callable

import numpy as np

from servo_rl.backend import Array

SLOWEST_RAD_S, MOVE_S = 0.02, (0.5, 2.0)
STEP_SHARE, PAUSE_SHARE = 0.1, 0.15  # of the moves
PROBE = 0.04  # of a term's typical size: wide, since friction makes the error ragged
DAMPINGS = (1e-3, 3e-2, 1.0)
PULL_RAD = 2e-5  # the error that is worth moving a term by its typical size
FLOOR_RAD = 1e-3  # errors count by their size, and below this by their square


def goals_rad(time_s: Array, low_rad: float, high_rad: float, fastest_rad_s: float, rng: np.random.Generator) -> Array:
    """Smooth moves from a creep to the fastest, with a step or a pause now and then."""
    goal_rad, start_s = np.full(len(time_s), rng.uniform(low_rad, high_rad)), 0.3
    while start_s < time_s[-1]:
        seconds, kind, here_rad = rng.uniform(*MOVE_S), rng.random(), goal_rad[-1]
        distance_rad = seconds * SLOWEST_RAD_S * (fastest_rad_s / SLOWEST_RAD_S) ** rng.random()
        way = 1 if rng.uniform(low_rad, high_rad) > here_rad else -1
        change_rad = np.clip(here_rad + way * distance_rad, low_rad, high_rad) - here_rad
        share = np.clip((time_s - start_s) / seconds, 0, 1)
        if kind < STEP_SHARE:
            goal_rad += change_rad / 2 * (share > 0)
        elif kind > STEP_SHARE + PAUSE_SHARE:
            goal_rad += change_rad * (1 - np.cos(np.pi * share)) / 2
        start_s += seconds
    return goal_rad


def refit(
    errors_rad: Callable[[Array], Array],
    start: Array,
    bounds: Array,
    iterations: int,
    on_round: Callable[[float], None],
) -> Array:
    """Levenberg-Marquardt on the mean absolute error, for several servos at once.

    Args:
        errors_rad: From terms [servos, terms] to errors [servos, samples]. A servo's depend mostly on its own terms.
        start: The terms to begin at, which are also where a term stays if no motion shows it.
        bounds: [(least, most, typical size), servos, terms].
        iterations: How many steps to take.
        on_round: Is given the share that is done, and may raise to stop the work.
    """
    low, high, size = bounds
    terms, eye = start.clip(low, high), np.eye(start.shape[1])
    errors = errors_rad(terms)

    def cost(terms: Array, errors: Array) -> Array:
        pull_rad = PULL_RAD * np.square((terms - start) / size).sum(axis=1)
        return np.asarray(np.nan_to_num(np.abs(errors).mean(axis=1), nan=np.inf) + pull_rad)

    for iteration in range(iterations):
        # Probes go up and down by turns, so that one ragged spot does not mislead every step.
        probes = PROBE * (-1) ** iteration * np.ones_like(terms)
        probes = np.where((terms + probes * size < low) | (terms + probes * size > high), -probes, probes)
        slopes = (
            np.stack([errors_rad(terms + unit * probes * size) - errors for unit in eye], axis=1) / probes[..., None]
        )
        weighted = np.nan_to_num(slopes / np.maximum(np.abs(errors), FLOOR_RAD)[:, None] / errors.shape[1])
        curvature = weighted @ np.nan_to_num(slopes).swapaxes(1, 2) + 2 * PULL_RAD * eye
        gradient = np.einsum("gts,gs->gt", weighted, errors) + 2 * PULL_RAD * (terms - start) / size
        free = ~(((terms <= low) & (gradient > 0)) | ((terms >= high) & (gradient < 0)))
        curvature, best, best_errors = curvature * np.maximum(free[..., None] & free[:, None], eye), terms, errors
        for damping in DAMPINGS:
            step = np.linalg.solve(curvature * (1 + damping * eye), -(gradient * free)[..., None])[..., 0]
            tried = (terms + size * step).clip(low, high)
            tried_errors = errors_rad(tried)
            better = (cost(tried, tried_errors) < cost(best, best_errors))[:, None]
            best, best_errors = np.where(better, tried, best), np.where(better, tried_errors, best_errors)
        terms, errors = best, best_errors if len(terms) == 1 else errors_rad(best)
        on_round((iteration + 1) / iterations)
    return terms

"""Running measurements in processes of their own."""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from benchmarks.table import Row

_FRESH = multiprocessing.get_context("spawn")


def in_parallel(function, *arguments) -> list:
    """Like `map`, with one process for each core."""
    with ProcessPoolExecutor(mp_context=_FRESH) as pool:
        return list(pool.map(function, *arguments))


def measured_apart(topic: str) -> list[Row]:
    """So that no topic inherits another's imports, threads or memory."""
    with ProcessPoolExecutor(1, _FRESH) as pool:
        return pool.submit(_measured, topic).result()


def _measured(topic: str) -> list[Row]:
    return importlib.import_module(f"benchmarks.{topic}").measure()

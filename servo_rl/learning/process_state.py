"""Learning borrows settings that the whole process shares, and gives them back as it found them."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

_LOCK = threading.RLock()
_BLAS_LIMIT = ExitStack()
_blas_users: list[object] = []


@contextmanager
def one_thread(pools: ThreadpoolController) -> Iterator[None]:
    """More threads only slow such small matrices down, and would make the result depend on the machine's cores.

    BLAS has one count for the process, so the last learner to leave restores it. OpenMP has one for each thread.
    """
    user = object()
    try:
        with _LOCK:
            _blas_users.append(user)
            if len(_blas_users) == 1:
                _BLAS_LIMIT.enter_context(pools.select(user_api="blas").limit(limits=1))
        with pools.select(user_api="openmp").limit(limits=1):
            yield
    finally:
        with _LOCK:
            _blas_users[:] = [other for other in _blas_users if other is not user]
            if not _blas_users:
                _BLAS_LIMIT.close()


@contextmanager
def global_generators_kept() -> Iterator[None]:
    """SB3 seeds them all when it makes a learner. Ours draw only their first weights from them."""
    with _LOCK, torch.random.fork_rng(devices=[]):
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002

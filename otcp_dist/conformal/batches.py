"""Run a function over an array's rows in batches that stay in cache, on every core."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from otcp_dist.arrays import Array


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_blas_thread() -> AbstractContextManager[Any]:
    """Our own threads fill the cores already, and BLAS sums in another order on another number of threads."""
    limit: AbstractContextManager[Any] = _libraries().limit(limits=1)
    return limit


@cache
def _libraries() -> Any:
    return ThreadpoolController()


def in_batches(function: Callable[[slice], Array], rows: int, size: int) -> Array:
    """Join the function's results for consecutive slices of the rows."""
    if rows <= size:
        return function(slice(None))
    with one_blas_thread(), ThreadPoolExecutor(cores()) as threads:
        return np.concatenate(
            list(threads.map(function, (slice(at, at + size) for at in range(0, rows, size))))
        )

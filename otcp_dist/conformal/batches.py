"""Run a function over an array's rows in batches that stay in cache, on every core."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from otcp_dist.arrays import Array


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_batches(function: Callable[[slice], Array], rows: int, size: int) -> Array:
    """Join the function's results for consecutive slices of the rows."""
    if rows <= size:
        return function(slice(None))
    with ThreadPoolExecutor(cores()) as threads:
        return np.concatenate(
            list(threads.map(function, (slice(at, at + size) for at in range(0, rows, size))))
        )

"""Keep the memory of one batch for the next.

This changes the whole process, so only the `otcp` command and its own workers ask for it. Other Dask workers
can, with `dask worker --preload otcp_dist.runtime.allocator`.
"""

import ctypes
import sys
from contextlib import suppress
from functools import cache

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


@cache
def reuse_freed_memory() -> None:
    """Set glibc's two thresholds to the highest values that it would move them to by itself.

    Below those, and above all under the setting that Dask gives its workers, each batch's arrays go back to
    the system and are faulted in again. That takes as long as the arithmetic on them.
    """
    if sys.platform == "linux":
        with suppress(AttributeError):  # Not every C library has mallopt.
            library = ctypes.CDLL(None)
            library.mallopt(_MMAP_THRESHOLD, 32 << 20)
            library.mallopt(_TRIM_THRESHOLD, 64 << 20)


def dask_setup(worker: object) -> None:
    """Dask calls this in each worker that preloads the module."""
    reuse_freed_memory()

"""Keep the memory of one batch for the next."""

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

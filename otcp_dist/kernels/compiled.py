"""How kernels are compiled: on first use, for one signature, and cached on disk."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numba.extending

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy"}
_SHARED_SOURCES = (Path(__file__), Path(__file__).with_name("simd.py"))


def kernel(*arguments: str) -> Callable[[Function], Function]:
    """Compile a function of these numba types. It releases the GIL and may not write to its arguments.

    Left to infer types, numba would compile again for each mix of read-only and writable arrays.
    """

    def decorate(function: Function) -> Function:
        @functools.cache
        def compiled() -> Any:
            # numba names a cached kernel after the function, and watches only the function's own file.
            function.__qualname__ = f"{function.__name__}_{_digest_of_parts(function)}"
            signatures = [tuple(map(_numba_type, arguments))]
            try:
                return numba.njit(signatures, cache=True, **_OPTIONS)(function)
            except RuntimeError:  # A read-only install with no writable home has nowhere to cache.
                return numba.njit(signatures, **_OPTIONS)(function)

        @functools.wraps(function)
        def call(*values: Any) -> Any:
            return compiled()(*values)

        return cast(Function, call)

    return decorate


def inlined(function: Function) -> Function:
    """Mark a part of a kernel."""
    return cast(Function, numba.njit(forceinline=True, error_model="numpy")(function))


def _numba_type(text: str) -> Any:
    """Read a type such as `f8` or `f4[:, ::1]`. An array is read-only, which a writable one converts to."""
    element, _, axes = text.partition("[")
    if not axes:
        return getattr(numba, element)
    layout = "A"
    if "::1" in axes:
        layout = "C" if axes.endswith("::1]") else "F"
    return numba.types.Array(getattr(numba, element), axes.count(",") + 1, layout, readonly=True)


def _digest_of_parts(function: Callable[..., Any]) -> str:
    """Digest every file that holds a part which the kernel may inline."""
    sources, unvisited = set(_SHARED_SOURCES), [function]
    while unvisited:
        for value in list(unvisited.pop().__globals__.values()):
            if numba.extending.is_jitted(value) and Path(value.py_func.__code__.co_filename) not in sources:
                sources.add(Path(value.py_func.__code__.co_filename))
                unvisited.append(value.py_func)
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()[:12]

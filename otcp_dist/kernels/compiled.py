"""How kernels are compiled: on first use, for one signature, and cached on disk."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.sigutils import normalize_signature

Function = TypeVar("Function", bound=Callable[..., Any])


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load a kernel without first importing all that numba can compile, a quarter of a short job."""
        rtsys.initialize(context)
        with suppress(OSError):  # The kernel is compiled instead.
            return self._load_overload(signature, context)


def kernel(*arguments: str) -> Callable[[Function], Function]:
    """Compile a function of these numba types. It releases the GIL and may not write to its arguments.

    Left to infer types, numba would compile again for each mix of read-only and writable arrays.
    """

    def decorate(function: Function) -> Function:
        @functools.cache
        def compiled() -> Any:
            types, _ = normalize_signature(f"({', '.join(arguments)},)")
            dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
            with suppress(RuntimeError):  # A read-only install with no writable home has nowhere to cache.
                dispatcher._cache = _Cache(function)
            dispatcher.compile(tuple(t.copy(readonly=True) if hasattr(t, "layout") else t for t in types))
            dispatcher.disable_compile()
            return dispatcher

        @functools.wraps(function)
        def call(*values: Any) -> Any:
            return compiled()(*values)

        return cast(Function, call)

    return decorate


def inlined(function: Function) -> Function:
    """Mark a part of a kernel."""
    return cast(Function, numba.njit(forceinline=True, error_model="numpy")(function))

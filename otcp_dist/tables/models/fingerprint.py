"""The fingerprint of a model that lives in a module, and so has no file whose bytes could be hashed.

It has two parts, joined by a plus. The first is all that format 1 stored: the hash of a function's source,
or of an object's pickle. The second covers what the model has learned, and is the same in every process.
A pickle is not: it holds memory addresses, counts of threads, and the padding between a tree's fields.
"""

import hashlib
import inspect
import pickle
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

import numpy as np

_LIBRARIES = ("sklearn", "xgboost", "lightgbm")
_INCIDENTAL = ("_stop_words_id", "n_threads")
"""Attributes in which scikit-learn notes the process that a model was fitted in."""


def fingerprint_of(model: Any) -> str:
    if inspect.isfunction(model):
        return _of_function(model)
    return f"{_pickle_hash(model)}+{_digest([model])}"


def is_same_model(found: str, expected: str) -> bool:
    """Compare fingerprints by the last part that the expected one has."""
    if "+" in expected:
        return found.partition("+")[2] == expected.partition("+")[2]
    return found.partition("+")[0] == expected


@lru_cache(maxsize=64)
def _of_function(function: FunctionType) -> str:
    """The answer is kept, since a function may change what it uses: it may load its weights when called."""
    source = inspect.getsource(function)
    return f"{_pickle_hash(source)}+{_digest([source, *_used_by(function, {function})])}"


def _used_by(function: FunctionType, seen: set[FunctionType]) -> Iterator[Any]:
    """Yield the weights, and the source of the helpers, that a function takes from its module.

    Lists, dictionaries and integers are left out: they are often caches and counters.
    """
    named = [function.__globals__.get(name) for name in _names_in(function.__code__)]
    for value in [*named, *inspect.getclosurevars(function).nonlocals.values()]:
        if inspect.isfunction(value) and value.__module__ == function.__module__ and value not in seen:
            seen.add(value)
            with suppress(OSError):  # A helper that was made at run time has no source.
                yield inspect.getsource(value)
            yield from _used_by(value, seen)
        elif isinstance(value, np.ndarray | float) or _is_from_library(value):
            yield value


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):  # A comprehension, or a function within the function.
            yield from _names_in(constant)


def _digest(values: list[Any]) -> str:
    digest = hashlib.sha256()
    for part in _contents(values, ()):
        digest.update(part)
        digest.update(b"\0")
    return digest.hexdigest()[:40]


def _contents(value: Any, within: tuple[int, ...]) -> Iterator[bytes]:
    """Yield the numbers and text that a value holds. `within` are the ids of the values around it."""
    if id(value) in within:
        return
    if isinstance(value, bytes | bytearray):
        yield bytes(value)
    elif isinstance(value, str | int | float | np.generic | None):
        yield str(value).encode()
    elif isinstance(value, np.ndarray) and value.dtype.kind not in "OV":
        yield value.tobytes()
    else:
        yield type(value).__name__.encode()
        for part in _parts(value):
            yield from _contents(part, (*within, id(value)))


def _parts(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        return [value[name] for name in value.dtype.names] if value.dtype.names else list(value.flat)
    if isinstance(value, dict):
        return [(key, value[key]) for key in sorted(value, key=str) if key not in _INCIDENTAL]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if inspect.isfunction(value) or inspect.isclass(value):
        return [value.__qualname__]
    if type(value).__name__ in ("KDTree", "BallTree"):  # They count their queries, and hold only the data.
        return [np.asarray(value.data)]
    with suppress(pickle.PicklingError, AttributeError, TypeError, ValueError):
        # A state that is a dictionary of attributes can be followed further. Any other is hashed as a pickle.
        _, arguments, state, *items = value.__reduce_ex__(2)
        if isinstance(state, dict) and not any(items):
            return [arguments, state]
    return [_pickle_hash(value)]


def _is_from_library(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in _LIBRARIES


def _pickle_hash(value: Any) -> str:
    import joblib

    try:
        return str(joblib.hash(value, "sha1"))
    except (pickle.PicklingError, AttributeError, TypeError):  # It holds a lambda, or a lock.
        return ""

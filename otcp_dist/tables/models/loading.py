"""Loading a model from a file or a module, once in each process, and taking its fingerprint."""

import copy
import hashlib
import importlib
import inspect
import io
import os
import re
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, Self

import numpy as np

from otcp_dist.errors import InputError
from otcp_dist.files import absolute, open_location
from otcp_dist.tables.models.answers import reason

_ATTRIBUTE = re.compile(r"(?:(?P<folder>.*)[/\\])?(?P<name>[\w.]+:[\w.]+)")
_LOADING = threading.Lock()


@dataclass(frozen=True)
class Address:
    """Where any worker finds a model."""

    name: str
    """A file's absolute location, or module:attribute."""
    folder: str | None
    """For a module, the folder to look in besides Python's own path."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a file's location, module:attribute, or FOLDER/module:attribute."""
        match = _ATTRIBUTE.fullmatch(text)
        if match is None or "://" in text or os.path.isfile(text):
            return cls(absolute(text), None)
        return cls(match["name"], absolute(match["folder"] or os.getcwd()))


def load(address: Address) -> tuple[Any, str]:
    """Return the model and its fingerprint."""
    try:
        with _LOADING:
            if address.folder is not None:
                return _from_module(address.name, address.folder)
            fs, path = open_location(address.name)
            return _from_file(address.name, fs.ukey(path))
    except (InputError, ConnectionError, TimeoutError):
        raise
    except (Exception, SystemExit) as error:  # Importing and unpickling run the user's code.
        raise InputError(
            f"--model {address.name} cannot be loaded ({reason(error)}). Give module:attribute, or a skops "
            "or joblib file."
        ) from error


@lru_cache(maxsize=8)
def load_verified(address: Address, fingerprint: str) -> Any:
    """Return the model that a job started with, for this process to predict with."""
    estimator, found = load(address)
    # What a function uses may differ harmlessly on a worker that has already called it.
    if not is_same_model(found, fingerprint.partition("+")[0]):
        raise InputError(
            f"--model {address.name} is different on a worker, or changed during the job. Run again."
        )
    # Predicting can change a model (a k-d tree counts its queries), and with it the fingerprint.
    return estimator if address.folder is None else copy.deepcopy(estimator)


def is_same_model(found: str, expected: str) -> bool:
    """Compare fingerprints. A function's is `source+uses`, of which format 1 stored only the first part."""
    return expected in (found, found.partition("+")[0])


@lru_cache(maxsize=8)
def _from_file(location: str, stamp: str) -> tuple[Any, str]:
    fs, path = open_location(location)
    content = fs.cat_file(path)
    if location.lower().endswith(".skops"):
        import skops.io

        # The user who names a file vouches for it, as with joblib.
        estimator = skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))
    else:
        import joblib

        estimator = joblib.load(io.BytesIO(content))
    return estimator, hashlib.sha256(content).hexdigest()


def _from_module(name: str, folder: str) -> tuple[Any, str]:
    import joblib

    module, _, attribute = name.partition(":")
    if folder not in sys.path:
        sys.path.append(folder)
    estimator: Any = importlib.import_module(module)
    for part in attribute.split("."):
        estimator = getattr(estimator, part)
    if inspect.isfunction(estimator):
        return estimator, _function_fingerprint(estimator)
    return estimator, str(joblib.hash(estimator, "sha1"))


@lru_cache(maxsize=64)
def _function_fingerprint(function: FunctionType) -> str:
    """A function pickles as its name alone, which would notice neither an edit nor new weights.

    The answer is kept, since calling the function may change the models that it uses.
    """
    import joblib

    source = str(joblib.hash(inspect.getsource(function), "sha1"))
    used = [joblib.hash(each, "sha1") for each in _used_by(function, {function})]
    return f"{source}+{joblib.hash(' '.join(used), 'sha1')}"


def _used_by(function: FunctionType, seen: set[FunctionType]) -> Iterator[Any]:
    """Yield the weights and the helpers' source that a function takes from its module.

    Lists, dictionaries and integers are left out: they are often caches and counters.
    """
    named = [function.__globals__.get(name) for name in _names_in(function.__code__)]
    for value in [*named, *inspect.getclosurevars(function).nonlocals.values()]:
        if inspect.isfunction(value) and value.__module__ == function.__module__ and value not in seen:
            seen.add(value)
            yield inspect.getsource(value)
            yield from _used_by(value, seen)
        elif isinstance(value, np.ndarray | float) or type(value).__module__.partition(".")[0] in (
            "sklearn",
            "xgboost",
            "lightgbm",
        ):
            yield value


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):  # A comprehension, or a function within the function.
            yield from _names_in(constant)

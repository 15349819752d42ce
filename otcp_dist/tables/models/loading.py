"""Loading a model from a file or a module, once in each process, and taking its fingerprint."""

import copy
import hashlib
import importlib
import inspect
import io
import json
import os
import re
import sys
import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from otcp_dist.errors import InputError
from otcp_dist.files import absolute, open_location
from otcp_dist.tables.models.answers import reason
from otcp_dist.tables.models.fingerprint import fingerprint_of, is_same_model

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
            f"--model {address.name} cannot be loaded ({reason(error)}). Give module:attribute, or a "
            "file of joblib, skops, XGBoost (.json, .ubj), LightGBM (.txt) or CatBoost (.cbm)."
        ) from error


@lru_cache(maxsize=8)
def load_verified(address: Address, fingerprint: str) -> Any:
    """Return the model that a job started with, for this process to predict with."""
    estimator, found = load(address)
    # What a function uses may differ harmlessly on a worker that has already called it.
    expected = fingerprint.partition("+")[0] if inspect.isfunction(estimator) else fingerprint
    if not is_same_model(found, expected):
        raise InputError(
            f"--model {address.name} is different on a worker, or changed during the job. Run again."
        )
    # Predicting may change an object, as by counting its calls, and with it the fingerprint.
    return estimator if address.folder is None else copy.deepcopy(estimator)


@lru_cache(maxsize=8)
def _from_file(location: str, stamp: str) -> tuple[Any, str]:
    fs, path = open_location(location)
    content = fs.cat_file(path)
    load_bytes = _LOADERS.get(location.rpartition(".")[2].lower(), _from_joblib)
    return load_bytes(content), hashlib.sha256(content).hexdigest()


def _from_joblib(content: bytes) -> Any:
    import joblib

    return joblib.load(io.BytesIO(content))


def _from_skops(content: bytes) -> Any:
    import skops.io

    # The user who names a file vouches for it, as with joblib.
    return skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))


def _from_xgboost(content: bytes) -> Any:
    import xgboost

    booster = xgboost.Booster(model_file=bytearray(content))
    # A wrapper that stopped early predicts with its best round, and a booster with all of them.
    saved_by = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
    if saved_by not in ("regressor", "classifier"):
        return booster
    wrapper = xgboost.XGBRegressor if saved_by == "regressor" else xgboost.XGBClassifier
    model = wrapper(enable_categorical=True)
    model.load_model(bytearray(content))
    return model


def _from_lightgbm(content: bytes) -> Any:
    import lightgbm

    return lightgbm.Booster(model_str=content.decode())


def _from_catboost(content: bytes) -> Any:
    import catboost

    has_classes = len(catboost.CatBoost().load_model(blob=content).classes_)
    return (catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor)().load_model(
        blob=content
    )


_LOADERS = {
    "skops": _from_skops,
    "json": _from_xgboost,
    "ubj": _from_xgboost,
    "txt": _from_lightgbm,
    "cbm": _from_catboost,
}


def _from_module(name: str, folder: str) -> tuple[Any, str]:
    module, _, attribute = name.partition(":")
    if folder not in sys.path:
        sys.path.append(folder)
    estimator: Any = importlib.import_module(module)
    for part in attribute.split("."):
        estimator = getattr(estimator, part)
    return estimator, fingerprint_of(estimator)

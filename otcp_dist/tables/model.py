"""A model in the loop: it is loaded once in each process, and known to the store by a fingerprint."""

import copy
import hashlib
import importlib
import inspect
import io
import os
import re
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Floats
from otcp_dist.errors import InputError
from otcp_dist.files import absolute, open_location
from otcp_dist.keys import as_text
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.tables.formats.memory import to_column
from otcp_dist.tables.names import Columns, listing
from otcp_dist.tables.table import Table

_ATTRIBUTE = re.compile(r"[\w.]+:[\w.]+")
_LOADING = threading.Lock()


@dataclass(frozen=True)
class Model:
    """The address of a model, and what it takes and gives."""

    address: str
    folder: str
    """Where the job was started. A module is also looked for there."""
    fingerprint: str
    features: tuple[str, ...]
    classes: tuple[str, ...]
    """Empty for a regression."""

    def predict(self, features: Sequence[pa.Array], classify: bool, where: str) -> Floats:
        """Return an (n, d) matrix of predictions, or of probabilities in the order of `classes`."""
        estimator = self._estimator()
        names = list(getattr(estimator, "feature_names_in_", self.features))
        frame = pa.Table.from_arrays(list(features), names=names).to_pandas(use_threads=False)
        # scikit-learn warns when given names that it was not fitted with.
        unnamed = hasattr(estimator, "n_features_in_") and not hasattr(estimator, "feature_names_in_")
        try:
            call = estimator.predict_proba if classify else getattr(estimator, "predict", estimator)
            answer = np.asarray(call(frame.to_numpy() if unnamed else frame), dtype=np.float64)
            return answer.reshape(len(frame), -1)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"{where}: the model failed ({_reason(error)}). Check --features.") from error

    def _estimator(self) -> Any:
        with _LOADING:
            return _verified(self.address, self.folder, self.fingerprint)


def open_model(table: Table, settings: ColumnSettings, remembered: Sequence[str] = ()) -> Model | None:
    """Load the model that the settings name, if any, and find its features in the table."""
    if settings.model is None:
        if settings.features:
            raise InputError("--features names the inputs of --model. Add --model, or use --adapt instead.")
        return None
    address = settings.model if _ATTRIBUTE.fullmatch(settings.model) else absolute(settings.model)
    with _LOADING:
        estimator, fingerprint = _load(address, os.getcwd())
    if not (hasattr(estimator, "predict") or hasattr(estimator, "predict_proba") or callable(estimator)):
        raise InputError(
            f"--model {settings.model} has no predict method. Give a fitted model or a function."
        )
    classes = getattr(estimator, "classes_", ())
    names = tuple(as_text(to_column("classes_", classes)).to_pylist()) if len(classes) else ()
    features = _features(table.columns, settings.features, remembered, estimator)
    return Model(address, os.getcwd(), fingerprint, features, names)


def bind_model(
    table: Table, settings: ColumnSettings, fingerprint: str | None, features: Sequence[str]
) -> Model | None:
    """Like `open_model`, but refuse any model other than the one that a version was calibrated with."""
    model = open_model(table, settings, features)
    if model and fingerprint and model.fingerprint != fingerprint:
        raise InputError(
            f"--model {settings.model} is not the model that this version was calibrated with (fingerprint "
            f"{model.fingerprint[:12]}, not {fingerprint[:12]}). Pass that model, or calibrate again."
        )
    return model


def _features(
    columns: Columns, given: Sequence[str], remembered: Sequence[str], estimator: Any
) -> tuple[str, ...]:
    fitted = [str(name) for name in getattr(estimator, "feature_names_in_", ())]
    if not given:
        if not (remembered or fitted):
            raise InputError("--model does not record the names of its inputs. List them with --features.")
        return tuple(columns.require(name, "--model needs it.") for name in remembered or fitted)
    chosen = Columns([column for _, column in columns.select(given, "--features")], "--features")
    # A glob follows the table's order, which need not be the model's.
    for order in (fitted, remembered):
        if len(order) == len(chosen.names) and all(map(chosen.find, order)):
            return tuple(chosen.require(name, "") for name in order)
    if fitted and (len(fitted) != len(chosen.names) or len(given) != len(fitted)):
        raise InputError(f"--model takes {listing(fitted)}, not {listing(chosen.names)}. Check --features.")
    return tuple(chosen.names)


@lru_cache(maxsize=8)
def _verified(address: str, folder: str, fingerprint: str) -> Any:
    estimator, found = _load(address, folder)
    if found != fingerprint:
        raise InputError(f"--model {address} is different on a worker, or changed during the job. Run again.")
    # Predicting can change a model (a k-d tree counts its queries), and with it the fingerprint.
    return copy.deepcopy(estimator) if _ATTRIBUTE.fullmatch(address) else estimator


def _load(address: str, folder: str) -> tuple[Any, str]:
    """Return the model and its fingerprint."""
    try:
        if _ATTRIBUTE.fullmatch(address):
            return _from_module(address, folder)
        fs, path = open_location(address)
        return _from_file(address, fs.ukey(path))
    except (InputError, ConnectionError, TimeoutError):
        raise
    except Exception as error:  # Importing and unpickling run the user's code, which may raise anything.
        raise InputError(
            f"--model {address} cannot be loaded ({_reason(error)}). Give module:attribute, or a skops or "
            "joblib file."
        ) from error


@lru_cache(maxsize=8)
def _from_file(address: str, stamp: str) -> tuple[Any, str]:
    fs, path = open_location(address)
    content = fs.cat_file(path)
    if address.lower().endswith(".skops"):
        import skops.io

        # The user who names a file vouches for it, as with joblib.
        estimator = skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))
    else:
        import joblib

        estimator = joblib.load(io.BytesIO(content))
    return estimator, hashlib.sha256(content).hexdigest()


def _from_module(address: str, folder: str) -> tuple[Any, str]:
    import joblib

    module, _, attribute = address.partition(":")
    if folder not in sys.path:
        sys.path.append(folder)
    estimator: Any = importlib.import_module(module)
    for name in attribute.split("."):
        estimator = getattr(estimator, name)
    # A function pickles as its name alone, which would not notice an edit.
    content = inspect.getsource(estimator) if inspect.isfunction(estimator) else estimator
    return estimator, str(joblib.hash(content, "sha1"))


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200].rstrip('.')}"

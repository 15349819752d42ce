"""Turn objects into the JSON and the named arrays that the schema describes, and back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

import numpy as np

from otcp_dist.arrays import Array
from otcp_dist.errors import InputError
from otcp_dist.store.schema import FORMAT, Record, records_of

_PLAIN: dict[str, tuple[type, ...]] = {"int": (int,), "float": (float, int), "bool": (bool,), "text": (str,)}
_UNSPOKEN = ("region", "shape", "inner")
"""Nearly every array lies under these fields, so its name leaves them out."""

_Path = tuple[str, ...]


def encode(value: Any, type_name: str, arrays: dict[str, Array] | None = None, path: _Path = ()) -> Any:
    """Return the value as JSON, and add its arrays to `arrays` under names made from their paths."""
    arrays = {} if arrays is None else arrays
    if value is None and type_name.endswith("?"):
        return None
    type_name = type_name.removesuffix("?")
    if type_name in _PLAIN:
        return _PLAIN[type_name][0](value)
    if type_name == "json":
        return value
    if type_name == "array":
        name = "_".join(part for part in path if part not in _UNSPOKEN)
        if arrays.setdefault(name, value) is not value:
            raise TypeError(f"Two arrays would be stored as {name}.")
        return {"array": name}
    if type_name.startswith("["):
        return [encode(item, type_name[1:-1], arrays, (*path, str(at))) for at, item in enumerate(value)]
    if type_name.startswith("{"):
        return {key: encode(item, type_name[1:-1], arrays, (*path, key)) for key, item in value.items()}
    record = _record_holding(value, type_name)
    stored = {"is": record.name} if record.tagged else {}
    for name, each in record.fields.items():
        attribute = each.attribute or name
        part = value.get(attribute) if record.holder is None else getattr(value, attribute)
        stored[name] = encode(part, each.type, arrays, (*path, name))
    return stored


def decode(
    stored: Any, type_name: str, url: str, arrays: Mapping[str, Array] | None = None, format: int = FORMAT
) -> Any:
    """Undo `encode`, or say in one line how the file at this URL departs from the schema.

    Fields that came after the JSON's `format` take the values that the schema gives them.
    """
    return _Decoder(url, format, arrays or {}).value(stored, type_name, ())


def _record_holding(value: Any, type_name: str) -> Record:
    holder = None if isinstance(value, dict) else f"{type(value).__module__}:{type(value).__qualname__}"
    for record in records_of(type_name):
        if record.holder == holder:
            return record
    raise TypeError(f"The schema has no {type_name} that is a {holder}.")


@dataclass(frozen=True)
class _Decoder:
    url: str
    format: int
    arrays: Mapping[str, Array] = field(repr=False)

    def value(self, stored: Any, type_name: str, path: _Path) -> Any:
        if stored is None and type_name.endswith("?"):
            return None
        type_name = type_name.removesuffix("?")
        if type_name == "json":
            return stored
        if type_name in _PLAIN:
            self._require(type(stored) in _PLAIN[type_name], type_name, path)
            return stored
        if type_name.startswith("["):
            self._require(isinstance(stored, list), "a list", path)
            return tuple(self.value(item, type_name[1:-1], path) for item in stored)
        self._require(isinstance(stored, dict), "an object", path)
        if type_name.startswith("{"):
            return {key: self.value(item, type_name[1:-1], path) for key, item in stored.items()}
        if type_name == "array":
            self._require(str(stored.get("array")) in self.arrays, "an array of the version", path)
            return np.ascontiguousarray(self.arrays[stored["array"]])
        return self._record(stored, type_name, path)

    def _record(self, stored: dict[str, Any], type_name: str, path: _Path) -> Any:
        record = next((r for r in records_of(type_name) if not r.tagged or r.name == stored.get("is")), None)
        if record is None:
            raise self._unknown(f"a kind of {type_name}, {str(stored.get('is'))[:60]!r},")
        fields, parts = record.fields, {}
        for name in stored.keys() - fields.keys() - {"is"}:
            raise self._unknown(f"a field, {'.'.join([*path, name])[:100]!r},")
        for name, each in fields.items():
            part = stored.get(name, each.before if each.since > self.format else None)
            parts[each.attribute or name] = self.value(part, each.type, (*path, name))
        return parts if record.holder is None else resolve_name(record.holder)(**parts)

    def _require(self, holds: bool, what: str, path: _Path) -> None:
        if not holds:
            raise InputError(
                f"{self.url} has been altered: {'.'.join(path)} should be {what}, so the store is damaged. "
                "Restore the file from a backup."
            )

    def _unknown(self, what: str) -> InputError:
        return InputError(
            f"{self.url} has {what} that store format {FORMAT} does not. If a later release wrote it, "
            "upgrade otcp-dist; otherwise restore the file from a backup."
        )

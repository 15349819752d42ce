"""The store's format, written out apart from the classes that use it.

Each module in this folder lists some `RECORDS`. A class or its fields can be renamed freely, since only
these lists say what is stored. A change to them is a new format: raise `FORMAT`, and see `store/upgrade.py`.

A field's type is written as one of:

    int, float, bool, text   a JSON value
    array                    the name of an array in the version's Zarr group
    json                     any JSON, which the reader does not interpret
    NAME                     the record of this name, or any record of this family
    A|B                      either of two records
    [T]                      a list
    {T}                      an object whose keys are the user's
    T?                       null, or left out, is allowed too
"""

import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

FORMAT = 2


@dataclass(frozen=True)
class Field:
    type: str
    attribute: str | None = None
    """What the class calls the field, if not by its stored name."""
    since: int = 1
    """The format that added the field."""
    before: Any = None
    """The JSON that stands in for it in earlier formats."""


@dataclass(frozen=True)
class Record:
    """One kind of JSON object in the store."""

    name: str
    holder: str | None
    """`module:Class`, which takes the fields as keywords. With None, the record is read as a dictionary."""
    declared: Mapping[str, str | Field]
    """Each field's stored name, with its type."""
    family: str | None = None
    """A field whose type is this may hold any record of the family."""
    tagged: bool = True
    """Whether the object names its own kind, under the key "is"."""
    since: int = 1

    @property
    def fields(self) -> dict[str, Field]:
        return {
            name: each if isinstance(each, Field) else Field(each) for name, each in self.declared.items()
        }


@cache
def by_module() -> dict[str, tuple[Record, ...]]:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return {name: importlib.import_module(f"{__name__}.{name}").RECORDS for name in names}


@cache
def records_of(type_name: str) -> tuple[Record, ...]:
    """Return the records that a field of this type may hold."""
    wanted = set(type_name.split("|"))
    everything = (record for records in by_module().values() for record in records)
    return tuple(record for record in everything if {record.name, record.family} & wanted)

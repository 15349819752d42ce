"""How the array layers fan work out without knowing where it runs."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Mapper: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]
"""Apply a function, which must pickle, to each item, and return the results in order."""

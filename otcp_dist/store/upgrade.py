"""Bring what an earlier release stored to today's format. It happens as a file is read, and changes no file.

A field that was only added needs no step here: the schema says since when, and what stands in for it before.
"""

from collections.abc import Callable
from typing import Any

from otcp_dist.errors import InputError
from otcp_dist.store.schema import FORMAT

Attributes = dict[str, Any]


def check_format(url: str, number: Any) -> int:
    """Return the format of a stored file, or refuse one that this release does not know."""
    if type(number) is not int or not 1 <= number <= FORMAT:
        raise InputError(
            f"{url} has store format {number!r}, and this release reads format {FORMAT} and earlier. "
            "Upgrade otcp-dist."
        )
    return number


def upgrade(attributes: Attributes, number: int) -> Attributes:
    """Return a version's attributes, of format `number`, as today's format arranges them."""
    for earlier in range(number, FORMAT):
        attributes = _STEPS[earlier](attributes)
    return attributes


def _from_format_1(attributes: Attributes) -> Attributes:
    """The task was a name. Now it is a record, which may have fields."""
    layout = attributes.get("layout", {})
    return attributes | {"layout": layout | {"task": {"is": layout.get("task")}}}


_STEPS: dict[int, Callable[[Attributes], Attributes]] = {1: _from_format_1}

"""Finding columns by name or glob. The exact spelling wins; otherwise case and spacing do not count."""

import difflib
import re
from collections.abc import Iterable, Sequence

from otcp_dist.errors import InputError
from otcp_dist.spelling import class_key, loose

__all__ = ["Columns", "class_key", "listing", "loose"]


def listing(names: Iterable[str], limit: int = 8) -> str:
    """Join names for a message of one line."""
    shown = [" ".join(name.split())[:60] for name in names]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit:,} more" if len(shown) > limit else "")


class Columns:
    """The column names of a table or of one file, which `where` names in messages.

    `spread` are the lists that appear as NAME_0, NAME_1 and so on. `find` also gives them whole.
    """

    def __init__(self, names: Iterable[str], where: str, spread: Iterable[str] = ()) -> None:
        self.names = list(names)
        self.where = where
        self._alike: dict[str, list[str]] = {}
        self._spread = [name for name in spread if name not in self.names]
        for name in [*self.names, *self._spread]:
            self._alike.setdefault(loose(name), []).append(name)

    def find(self, name: str) -> str | None:
        """Return the table's spelling of a column, or None if it has no such column."""
        alike = self._alike.get(loose(name), [])
        found = [other for other in alike if other == name] or alike
        if len(found) > 1:
            raise InputError(
                f"{self.where}: {len(found)} columns could be {name!r} ({listing(found)}). Rename one."
            )
        return found[0] if found else None

    def require(self, name: str, advice: str) -> str:
        """Return the table's spelling of a column that must be there."""
        found = self.find(name)
        if found is None:
            raise self.missing(name, advice)
        return found

    def missing(self, name: str, advice: str) -> InputError:
        """Return the error for a column that is not there."""
        nearest = sorted(self.names, key=lambda other: -difflib.SequenceMatcher(None, name, other).ratio())
        return InputError(f"{self.where} has no column {name!r} (it has {listing(nearest)}). {advice}")

    def matching(self, pattern: str) -> list[tuple[str, str]]:
        """Return (stem, column) for each match, in the table's order. The stem is what the wildcards match.

        >>> Columns(["id", "Y_price", "y area"], "data").matching("y_*")
        [('price', 'Y_price'), ('area', 'y area')]
        """
        expression = re.compile("".join(map(_translate, re.split(r"([*?]|[\s_]+)", pattern))), re.I | re.S)
        matches = ((expression.fullmatch(name.strip()), name) for name in self.names)
        return [("".join(m.groups()) or name, self.require(name, "")) for m, name in matches if m]

    def select(self, patterns: Sequence[str], flag: str, prefix: str = "") -> list[tuple[str, str]]:
        """Return (stem, column) for each name or glob of a flag. Every one of them must match."""
        stems: dict[str, str] = {}
        for pattern in patterns:
            for stem, column in self._select_one(pattern, flag, prefix):
                stems.setdefault(column, stem)
        return [(stem, column) for column, stem in stems.items()]

    def _select_one(self, pattern: str, flag: str, prefix: str) -> list[tuple[str, str]]:
        column = self.find(pattern)
        if column and column not in self._spread:
            return [(_without(prefix, column), column)]
        if re.search(r"[*?]", pattern):
            found = self.matching(pattern)
            if prefix and loose(pattern).startswith(f"{prefix}_"):
                found = [(_without(prefix, column), column) for _, column in found]
        else:  # A list column has been spread over NAME_0, NAME_1 and so on.
            found = self.matching(f"{pattern}_*")
            found = found if all(stem.isdecimal() for stem, _ in found) else []
        if not found:
            raise self.missing(pattern, f"Check {flag}.")
        return found


def _translate(token: str) -> str:
    if re.fullmatch(r"[\s_]+", token):
        return r"(?:[\s_]+|-)"
    return {"*": "(.*)", "?": "(.)"}.get(token) or re.escape(token)


def _without(prefix: str, column: str) -> str:
    name = column.strip()
    return (re.sub(rf"(?i)^{prefix}{_translate('_')}", "", name) if prefix else name) or name

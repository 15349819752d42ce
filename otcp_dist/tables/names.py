"""Finding columns by name or glob. The exact spelling wins; otherwise case and spacing do not count."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from otcp_dist.errors import InputError


def loose(name: str) -> str:
    """Return what two spellings of one name have in common.

    >>> loose(" Pred  Price")
    'pred_price'
    """
    return re.sub(
        r"[\s_]+|(?<=[^\W\d_])-(?=[^\W\d])", "_", unicodedata.normalize("NFC", name).strip()
    ).casefold()


def listing(names: Iterable[str], limit: int = 8) -> str:
    """Join names for a message of one line."""
    shown = [" ".join(name.split())[:60] for name in names]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit:,} more" if len(shown) > limit else "")


class Columns:
    """The column names of a table or of one file, which `where` names in messages."""

    def __init__(self, names: Iterable[str], where: str) -> None:
        self.names = list(names)
        self.where = where
        self._alike: dict[str, list[str]] = {}
        for name in self.names:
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
        if column := self.find(pattern):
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


def class_key(name: str) -> str:
    """Return what all spellings of one class have in common.

    >>> [class_key(name) for name in ("1", "1.0", "True", "Big Cat")]
    ['1', '1', '1', 'big_cat']
    """
    key = re.sub(r"^(-?\d+)[.,]0+$", r"\1", loose(name))
    return {"true": "1", "false": "0"}.get(key, key)

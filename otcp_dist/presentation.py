"""A job's result as rows of text, for a terminal or a Prefect artifact."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

MAX_ROWS = 60
_IN_TIME_ORDER = ("windows", "versions")


def sections(result: Mapping[str, Any]) -> Iterator[tuple[str, list[str], list[list[str]]]]:
    """Yield a title, headings and rows: first for the single values, then for each list of records."""
    tables = {key: value for key, value in result.items() if _is_table(value)}
    singles = [(key, value) for key, value in result.items() if key not in tables and key != "notes"]
    yield "", [], [[_label(key), text(value)] for key, value in singles if value not in (None, [], {})]
    for key, records in tables.items():
        columns = list(dict.fromkeys(column for record in records for column in record))
        title, shown = _cut(key, records)
        yield title, [*map(_label, columns)], [[text(record.get(c)) for c in columns] for record in shown]


def _cut(key: str, records: list[Any]) -> tuple[str, list[Any]]:
    """Return a table's title, and the records that there is room for."""
    if len(records) <= MAX_ROWS:
        return _label(key), records
    of_all = f"{MAX_ROWS} of {len(records):,}; --json has all"
    # Lists in time order matter most at their end. The others put what matters first.
    if key in _IN_TIME_ORDER:
        return f"{_label(key)} (the last {of_all})", records[-MAX_ROWS:]
    return f"{_label(key)} (the first {of_all})", records[:MAX_ROWS]


def text(value: Any) -> str:
    """Spell a value for reading.

    >>> text({"rows": 12000, "interval": [0.89512, 0.9049], "alarm": False})
    'rows 12,000; interval 0.8951, 0.9049; alarm no'
    """
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return _number(value)
        case list() | tuple():
            return ", ".join(map(text, value))
        case dict():
            return "; ".join(f"{_label(key)} {text(item)}" for key, item in value.items())
    # A control character in a user's column name must not drive the terminal.
    return "".join(character if character.isprintable() else " " for character in str(value))


def _number(value: float) -> str:
    """Show four figures, or more where a level or a coverage just under 1 would pass for 1.

    >>> _number(0.999968), _number(1.0), _number(12.3456)
    ('0.999968', '1', '12.35')
    """
    if 0.9995 < value < 1:
        return f"{value:.{1 - math.floor(math.log10(1 - value))}f}".rstrip("0")
    return f"{value:.4g}"


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _label(key: str) -> str:
    return text(key).replace("_", " ")

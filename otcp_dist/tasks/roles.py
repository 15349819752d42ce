"""Which columns a flag or a default prefix selects, and how they pair up with outputs or classes."""

from collections.abc import Callable, Sequence

from otcp_dist.errors import InputError
from otcp_dist.settings.base import flag
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.tables.names import Columns, loose
from otcp_dist.tasks.layout import Layout

CALIBRATED_WITH_IT = "The version was calibrated with it, so add it to the table."

_PREFIXES = {"target": "y", "prediction": "pred", "probability": "p", "logit": "logit", "score": "s"}


def chosen(columns: Columns, settings: ColumnSettings, field: str) -> list[tuple[str, str]]:
    """Return (name, column) for what a flag selects, or else for what has its default name or prefix."""
    given = getattr(settings, field)
    if field not in _PREFIXES:
        found = columns.require(given, f"Check {flag(field)}.") if given else columns.find(field)
        return [(field, found)] if found else []
    prefix = _PREFIXES[field]
    if given:
        return columns.select(given, flag(field), prefix)
    bare = columns.find(prefix)
    return columns.matching(f"{prefix}_*") or ([(prefix, bare)] if bare else [])


def required(
    columns: Columns, settings: ColumnSettings, field: str
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names and the columns of a part that a calibration cannot do without."""
    found = chosen(columns, settings, field)
    if not found:
        default = f"{_PREFIXES[field]}_*" if field in _PREFIXES else field
        raise columns.missing(default, f"Calibration needs it: add it, or name yours with {flag(field)}.")
    names, own = zip(*found, strict=True)
    return names, own


def pair(
    names: Sequence[str], found: list[tuple[str, str]], given: Sequence[str], key: Callable[[str], str]
) -> list[str | None]:
    """Match columns to names by their stems. Failing that, go by the order in which the user listed them."""
    exact = dict(found)
    alike = {key(stem): column for stem, column in found if stem not in names}
    by_stem = [exact.get(name) or alike.get(key(name)) for name in names]
    listed = len(given) == len(found) == len(names)
    bare = len(found) == len(names) == 1 and found[0][0] in _PREFIXES.values()
    numbered = bool(given) and [stem for stem, _ in found] == [str(i) for i in range(len(names))]
    in_order: list[str | None] = [column for _, column in found]
    agrees = all(column in (None, other) for column, other in zip(by_stem, in_order, strict=False))
    if (listed or bare or numbered) and agrees:
        return in_order
    return by_stem


def find_again(
    columns: Columns,
    settings: ColumnSettings,
    field: str,
    names: Sequence[str],
    remembered: Sequence[str | None],
    key: Callable[[str], str] = loose,
) -> list[str | None]:
    """Find a column for each name in another table, by the flag, the remembered spelling or the default."""
    given = getattr(settings, field)
    kept = [name and columns.find(name) for name in remembered] or [None] * len(names)
    found = chosen(columns, settings, field) if given or not all(kept) else []
    if given and all(kept) and set(kept) == {column for _, column in found}:
        return kept
    paired = pair(names, found, given, key)
    if given:
        return paired
    return [column or other for column, other in zip(kept, paired, strict=True)]


def usual_name(field: str, names: Sequence[str], remembered: Sequence[str | None], index: int) -> str:
    """Return what the column of one name was called at calibration, or else is called by default."""
    if remembered and remembered[index]:
        return str(remembered[index])
    return f"{_PREFIXES[field]}_{names[index]}"


def missing_prediction(layout: Layout, columns: Columns, field: str, index: int) -> InputError:
    """Return the error for a table that lacks one of the stored layout's predictions."""
    advice = f"Add it, or pass {flag(field)}."
    if layout.model_fingerprint:
        advice = "Pass the same --model as at calibration."
    return columns.missing(usual_name(field, layout.names, layout.predictions, index), advice)


def with_computed(columns: Columns, computed: Sequence[str | None]) -> Columns:
    """Add the columns that a model computes, in place of any that the table has under those names."""
    added = [name for name in computed if name]
    keys = {loose(name) for name in added}
    return Columns([*(name for name in columns.names if loose(name) not in keys), *added], columns.where)

"""The job file: top-level keys serve every command, and `[models.NAME]` overrides them for one model."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from otcp_dist.errors import InputError
from otcp_dist.settings.base import Settings

_LOCATIONS = ("data", "store", "out", "labels", "inbox", "outbox")


@dataclass(frozen=True)
class JobFile:
    shared: dict[str, Any]
    models: dict[str, dict[str, Any]]

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Keys are flags, with dashes or underscores. Relative locations start at the file's folder."""
        try:
            shared = tomllib.loads(Path(path).read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(
                f"{path}: {getattr(error, 'strerror', None) or error}. Check the job file."
            ) from None
        models = shared.pop("models", {})
        if not isinstance(models, dict) or not all(isinstance(table, dict) for table in models.values()):
            raise InputError(f"{path}: give each model a table of its own, such as [models.demand].")
        return cls(
            _tidy(shared, Path(path)), {name: _tidy(table, Path(path)) for name, table in models.items()}
        )

    def values(self, settings: type[Settings], name: str | None = None) -> dict[str, Any]:
        """Return the keys that these settings have, for the named model or else the only one."""
        name = name or self.shared.get("name") or (next(iter(self.models)) if len(self.models) == 1 else None)
        if self.models and name not in self.models:
            raise InputError(f"Pass --name with one of the job file's models: {', '.join(self.models)}.")
        values = self.shared | self.models.get(name or "", {}) | ({"name": name} if name else {})
        return {key: value for key, value in values.items() if key in settings.model_fields}


def _tidy(table: Mapping[str, Any], path: Path) -> dict[str, Any]:
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if unknown := sorted(values.keys() - _known_keys()):
        raise InputError(f"{path}: there is no setting called {unknown[0]!r}. Check its spelling.")
    for key in _LOCATIONS:
        if isinstance(location := values.get(key), str) and "://" not in location:
            values[key] = os.path.join(path.absolute().parent, os.path.expanduser(location))
    return values


def _known_keys() -> set[str]:
    from otcp_dist.settings.catalog import CATALOG
    from otcp_dist.settings.serve import ServeSettings

    kinds: list[type[Settings]] = [ServeSettings, *(entry.settings for entry in CATALOG.values())]
    return {key for settings in kinds for key in settings.model_fields}

"""The job file: top-level keys serve every command, and `[models.NAME]` overrides them for one model."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from otcp_dist.errors import InputError
from otcp_dist.settings.base import Settings
from otcp_dist.settings.catalog import CATALOG
from otcp_dist.settings.schedules import ServeSettings

SomeSettings = TypeVar("SomeSettings", bound=Settings)

_LOCATIONS = ("data", "store", "out", "labels", "inbox", "outbox", "gate", "model")
_MODULE_ATTRIBUTE = re.compile(r"(?P<package>\w+)[\w.]*:[\w.]+")


@dataclass(frozen=True)
class JobFile:
    """The settings in a TOML file, not yet validated. Each command takes the keys that it has flags for."""

    shared: dict[str, Any]
    """The top-level keys."""
    models: dict[str, dict[str, Any]]
    """The keys of each `[models.NAME]` table."""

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

    @property
    def names(self) -> list[str]:
        """The models that the file is about."""
        return list(self.models) or [self.shared.get("name", "default")]

    def values(self, settings: type[Settings], name: str | None = None) -> dict[str, Any]:
        """Return the keys that these settings have, for the named model or else the only one."""
        name = name or self.shared.get("name")
        if not name and len(self.models) == 1:
            [name] = self.models
        if self.models and name not in self.models:
            raise InputError(f"Pass --name with one of the job file's models: {', '.join(self.models)}.")
        values = dict(self.shared)
        if name:
            values |= self.models.get(name, {}) | {"name": name}
        return {key: value for key, value in values.items() if key in settings.model_fields}

    def parse(self, settings: type[SomeSettings], name: str) -> SomeSettings:
        """Return one model's settings, validated."""
        return settings.parse(self.values(settings, name))


def _tidy(table: Mapping[str, Any], path: Path) -> dict[str, Any]:
    values = {key.replace("-", "_"): value for key, value in table.items()}
    unknown = sorted(values.keys() - _known_keys())
    if unknown:
        raise InputError(f"{path}: there is no setting called {unknown[0]!r}. Check its spelling.")
    folder = path.absolute().parent
    for key in _LOCATIONS:
        location = values.get(key)
        if not isinstance(location, str) or "://" in location:
            continue
        if key == "model" and _is_installed_module(location, folder):
            continue
        values[key] = os.path.join(folder, os.path.expanduser(location))
    return values


def _is_installed_module(model: str, folder: Path) -> bool:
    """Whether this is `module:attribute`, with a module that does not lie beside the job file."""
    match = _MODULE_ATTRIBUTE.fullmatch(model)
    if match is None:
        return False
    package = folder / match["package"]
    return not (package.is_dir() or package.with_suffix(".py").is_file())


def _known_keys() -> set[str]:
    kinds: list[type[Settings]] = [ServeSettings, *(entry.settings for entry in CATALOG.values())]
    return {key for settings in kinds for key in settings.model_fields}

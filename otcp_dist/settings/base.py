"""What all settings share."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from otcp_dist.errors import InputError
from otcp_dist.files import without_credentials


def _as_text(value: Any) -> Any:
    return without_credentials(str(value)) if isinstance(value, PurePath | str) else value


def _as_list(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Location = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
"""A path or an fsspec URL."""
Data = Annotated[Any, BeforeValidator(_as_text)]
"""A location, or a table in memory."""
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
"""Column names or globs, as a list or separated by commas."""
Confidence = Annotated[float, Field(gt=0, lt=1)]


def flag(field: str) -> str:
    """Return the command-line spelling of a field.

    >>> flag("fit_rows")
    '--fit-rows'
    """
    return "--" + field.replace("_", "-")


class Settings(BaseModel):
    """Frozen and validated settings. A field's description is its `--help` text."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate the values, or raise an InputError of one line."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(_one_line(error)) from None

    @classmethod
    def of(cls, other: BaseModel, **changes: Any) -> Self:
        """Take from other settings the fields that were set there and exist here."""
        shared = other.model_fields_set & cls.model_fields.keys()
        return cls.parse({name: getattr(other, name) for name in shared} | changes)


def _one_line(error: ValidationError) -> str:
    problems = error.errors()
    place = problems[0]["loc"][:1]
    name = flag(str(place[0])) if place else ""
    if problems[0]["type"] == "missing" and len(problems[0]["loc"]) == 1:
        return f"{'DATA' if name == '--data' else name} is required."
    if problems[0]["type"] == "extra_forbidden":
        return f"There is no setting called {problems[0]['loc'][-1]!r}. Check its spelling."
    # A field with several allowed forms has one complaint for each of them.
    reasons = dict.fromkeys(p["msg"].removeprefix("Value error, ") for p in problems if p["loc"][:1] == place)
    return f"{name}: " * bool(name) + "; or ".join(reasons).rstrip(".") + "."


class Job(Settings):
    """Where a job runs."""

    workers: int | None = Field(
        None, ge=1, le=1024, description="Start a local Dask cluster of this many processes, not threads."
    )
    scheduler: str | None = Field(None, description="Run on the Dask cluster at this address.")
    scratch: Location | None = Field(
        None,
        description="A folder or URL for temporary files, which every worker must reach "
        "(default: the system's temporary folder, or with --scheduler the store).",
    )

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("--workers starts a cluster and --scheduler names one. Pass only one of them")
        return self


class StoreJob(Job):
    """A job on one model in a store."""

    store: Location = Field(description="The folder or URL that holds the versions.")
    name: str = Field("default", description="Which of the store's models.")


class VersionJob(StoreJob):
    """A job that applies one stored version."""

    version: str | int | None = Field(None, description="Use this version, not the current one.")
    confidence: Confidence | None = Field(None, description="Use this level, not the version's own.")

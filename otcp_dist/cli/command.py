"""Make a command from a catalog entry: each of its settings is a flag."""

import inspect
import os
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from otcp_dist.cli import display
from otcp_dist.settings.base import Job, Settings, flag
from otcp_dist.settings.catalog import Entry
from otcp_dist.settings.columns import CalibrationColumns
from otcp_dist.settings.config import JobFile
from otcp_dist.settings.fit import FitSettings

_PANELS: dict[str, type[Settings]] = {
    "Method": FitSettings,
    "Columns and files": CalibrationColumns,
    "Where it runs": Job,
}
_COMMON = {
    "config": Annotated[
        str | None, typer.Option(metavar="JOB.toml", help="Read settings from a job file; flags win.")
    ],
    "json": Annotated[bool | None, typer.Option("--json", help="Print the result as one JSON object.")],
    "prefect": Annotated[
        bool | None,
        typer.Option("--prefect", help="Run as a tracked Prefect flow.", rich_help_panel="Where it runs"),
    ],
}


def register(app: typer.Typer, entry: Entry) -> None:
    def command(config: str | None, json: bool | None, prefect: bool | None, **flags: Any) -> None:
        given = {
            key: ",".join(v) if isinstance(v, list) else v for key, v in flags.items() if v not in (None, [])
        }
        stored = JobFile.read(config).values(entry.settings, given.get("name")) if config else {}
        if given.keys() & {"workers", "scheduler"}:
            stored = {key: value for key, value in stored.items() if key not in ("workers", "scheduler")}
        job = entry.settings.parse(stored | given)
        display.finish(_as_flow(entry, job) if prefect else _directly(entry, job), bool(json))

    fields = entry.settings.model_fields
    annotations = {name: _annotation(name, field, name in entry.arguments) for name, field in fields.items()}
    _set_parameters(command, annotations | _COMMON)
    app.command(entry.name, help=entry.summary, epilog=epilog(*entry.examples))(command)


def epilog(*examples: str) -> str:
    return "\n\n".join(["Examples:", *examples])


def quiet_prefect() -> None:
    """Send Prefect's logs, tracebacks included, to its server alone. The command reports its own errors."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


def _directly(entry: Entry, job: Job) -> dict[str, Any]:
    from otcp_dist.cli.progress import watching
    from otcp_dist.runtime.session import run_job

    with watching() as watcher:
        return run_job(entry, job, watcher)


def _as_flow(entry: Entry, job: Job) -> dict[str, Any]:
    quiet_prefect()
    from otcp_flows.jobs import run_tracked

    return run_tracked(entry, job)


def _annotation(name: str, field: FieldInfo, positional: bool) -> Any:
    """Values stay text here. The settings convert them, so a flag and a job file give the same errors."""
    described = str(field.description)
    if field.annotation is bool:
        spellings = f"{flag(name)}/{flag('no_' + name)}" if field.default else flag(name)
        return Annotated[bool | None, typer.Option(spellings, help=described, rich_help_panel=_panel(name))]
    kind = str(field.annotation)
    choices = re.fullmatch(r"typing\.(?:Optional\[typing\.)?Literal\[([^]]*)\]+", kind)
    if choices:
        described += f" One of {choices[1]}."
    if not field.is_required() and field.default not in (None, (), ""):
        described += f" Default: {field.default}."
    if positional:
        return Annotated[str | None, typer.Argument(metavar=name.upper(), help=described)]
    option = partial(typer.Option, flag(name), help=described, rich_help_panel=_panel(name))
    if "tuple" in kind:
        return Annotated[list[str] | None, option(metavar="LIST")]
    return Annotated[str | None, option(metavar="N" if re.search(r"\b(int|float)\b", kind) else "TEXT")]


def _panel(name: str) -> str | None:
    return next((title for title, settings in _PANELS.items() if name in settings.model_fields), None)


def _set_parameters(function: Callable[..., None], annotations: dict[str, Any]) -> None:
    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in annotations.items()
    ]
    function.__annotations__ = annotations
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]

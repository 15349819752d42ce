"""The entry point of `otcp`."""

import atexit
import gc
import io
import os
import sys
from importlib import metadata
from typing import Annotated

import typer

from otcp_dist.cli import command, demo, serve
from otcp_dist.cli.help import Command, Group
from otcp_dist.errors import OtcpError
from otcp_dist.presentation import text
from otcp_dist.runtime.allocator import reuse_freed_memory
from otcp_dist.settings.catalog import CATALOG


def make_app(chosen: str = "") -> typer.Typer:
    """Build every command, or only the chosen one, which starts sooner."""
    app = typer.Typer(cls=Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    examples = (
        "otcp demo",
        "otcp calibrate history.parquet --store store",
        "otcp score new.parquet --store store --out scored",
    )

    @app.callback(epilog=command.epilog(*examples))
    def otcp(
        version: Annotated[
            bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
        ] = False,
    ) -> None:
        """Turn any model's predictions into joint regions or label sets with guaranteed coverage."""

    demo.register(app)
    for entry in [CATALOG[chosen]] if chosen in CATALOG else CATALOG.values():
        command.register(app, entry)
    if chosen not in CATALOG:
        serve.register(app)
    for each in app.registered_commands:
        each.cls = Command
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"otcp-dist {metadata.version('otcp-dist')}")
        raise typer.Exit


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the terminal cannot show must not stop a job.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Tasks fill the cores. BLAS threads would only compete with them, and take time to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for backend in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW"):  # POT would import each one that is installed.
        os.environ.setdefault(f"POT_BACKEND_DISABLE_{backend}", "1")
    reuse_freed_memory()
    # Importing makes many objects and little garbage. Searching them often would slow a short job.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        make_app(*sys.argv[1:2])(prog_name="otcp")
    except OtcpError as error:
        print(f"Error: {text(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)

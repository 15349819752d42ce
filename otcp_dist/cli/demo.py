"""`otcp demo`."""

import sys
from typing import Annotated

import typer

from otcp_dist.cli import command, display
from otcp_dist.settings.jobs import DemoJob


def register(app: typer.Typer) -> None:
    @app.command(epilog=command.epilog("otcp demo", "otcp demo /tmp/try --rows 50000"))
    def demo(
        folder: Annotated[
            str, typer.Argument(metavar="DIR", help="Where to write everything.")
        ] = "otcp-demo",
        rows: Annotated[int, typer.Option(help="How many rows to calibrate on.")] = 1_000_000,
        workers: Annotated[int | None, typer.Option(help="Processes in the local Dask cluster.")] = None,
        scheduler: Annotated[str | None, typer.Option(help="Use the Dask cluster at this address.")] = None,
        json: Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")] = False,
    ) -> None:
        """Make up predictions, and run the flows on them on a local Dask cluster."""
        job = DemoJob.parse({"dir": folder, "rows": rows, "workers": workers, "scheduler": scheduler})
        print("Starting Dask and Prefect. The first run also compiles the kernels.", file=sys.stderr)
        command.quiet_prefect()
        from otcp_flows.demo import run

        display.finish(run(job), json)

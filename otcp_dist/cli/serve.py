"""`otcp serve`: the one command that keeps running."""

import signal
import sys
from typing import Annotated

import typer

from otcp_dist.cli.command import epilog


def register(app: typer.Typer) -> None:
    app.command(epilog=epilog("otcp serve job.toml", "otcp serve job.toml --check"))(serve)


def serve(
    config: Annotated[str, typer.Argument(metavar="JOB.toml", help="The job file.")],
    port: Annotated[
        int,
        typer.Option(min=1, max=65535, help="The loopback port of the server started if none is configured."),
    ] = 4200,
    runs: Annotated[int, typer.Option(min=1, help="How many flow runs may go on at once.")] = 4,
    check: Annotated[
        bool, typer.Option("--check", help="Only check the job file and list its schedules.")
    ] = False,
) -> None:
    """Score, monitor and recalibrate on schedules, until stopped."""
    from otcp_flows import serving, supervisor

    deployments = serving.deployments_of(config)
    for deployment in deployments:
        cron, _ = serving.cron_of(deployment) or ("no schedule", None)
        print(f"{deployment.full_name}: {cron}", flush=True)
    if not check:
        # Until Prefect takes the signal over, it must still unwind, or the server would be left running.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        supervisor.serve(config, deployments, port, runs)

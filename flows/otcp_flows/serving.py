"""Turn a job file into Prefect deployments, and run them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
from prefect import Flow, serve
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import PrefectException
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from otcp_dist.errors import InputError, OtcpError
from otcp_dist.settings.config import JobFile
from otcp_dist.settings.serve import ArrivalsJob, RecalibrateJob, ServeSettings
from otcp_dist.store.versions import Store
from otcp_flows import scheduled


def deployments_of(config: str) -> list[RunnerDeployment]:
    """Check every model's settings, and return its deployments. No data is read."""
    path = Path(os.path.abspath(config))
    file, deployments = JobFile.read(path), []
    for name in file.models or [file.shared.get("name", "default")]:
        try:
            deployments += [_deployment(path, name, *each) for each in _schedules(file, name)]
        except InputError as error:
            raise InputError(f"{config}, model {name}: {error}") from None
    return deployments


def run(deployments: list[RunnerDeployment], limit: int) -> None:
    """Run the deployments until a signal stops this process. Each flow run is a process of its own."""
    try:
        # Paused deployments would stay paused after a restart.
        serve(*deployments, limit=limit, pause_on_shutdown=False, print_starting_message=False)
    except (httpx.HTTPError, PrefectException) as error:
        raise OtcpError(
            f"The Prefect server refused the deployments ({type(error).__name__}). Check its log."
        ) from None


def _schedules(file: JobFile, name: str) -> Iterator[tuple[Flow[..., None], str, str]]:
    settings = ServeSettings.parse(file.values(ServeSettings, name))
    labelled, arriving = file.values(RecalibrateJob, name), file.values(ArrivalsJob, name)
    if "data" not in labelled and "inbox" not in arriving:
        raise InputError(
            "there is nothing to serve. Set data, to monitor and recalibrate, or inbox, to score."
        )
    if "data" in labelled:
        Store(RecalibrateJob.parse(labelled).store, name)
        yield scheduled.watch, settings.monitor_cron, settings.timezone
        yield scheduled.recalibrate, settings.recalibrate_cron, settings.timezone
    if "inbox" in arriving:
        Store(ArrivalsJob.parse(arriving).store, name)
        yield scheduled.score_arrivals, settings.score_cron, settings.timezone


def _deployment(path: Path, name: str, flow: Flow[..., Any], cron: str, timezone: str) -> RunnerDeployment:
    try:
        schedules = [] if cron == "off" else [Cron(cron, timezone=timezone)]
    except ValueError:
        raise InputError(
            f"{cron!r} is not a schedule. Give five cron fields, such as '0 * * * *', or 'off'."
        ) from None
    # The next run does a skipped one's work, but an alarm asks for its recalibration only once.
    strategy = ConcurrencyLimitStrategy("ENQUEUE" if flow is scheduled.recalibrate else "CANCEL_NEW")
    return RunnerDeployment.from_flow(
        flow,
        name=f"{path.stem}-{name}",
        parameters={"config": str(path), "name": name},
        schedules=schedules,
        concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=strategy),
        entrypoint_type=EntrypointType.MODULE_PATH,
    )

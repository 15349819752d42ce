"""Turn a job file into Prefect deployments."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from croniter import croniter
from prefect import Flow
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from otcp_dist.errors import InputError
from otcp_dist.settings.config import JobFile
from otcp_dist.settings.schedules import ServeSettings
from otcp_dist.settings.serve import ArrivalsJob, RecalibrateJob
from otcp_flows import scheduled


def deployments_of(config: str) -> list[RunnerDeployment]:
    """Check every model's settings, and return its deployments. No data is read."""
    path = Path(os.path.abspath(config))
    file = JobFile.read(path)
    deployments = []
    for name in file.names:
        try:
            for flow, cron in _schedules(file, name):
                deployments.append(_deployment(path, file, name, flow, cron))
        except InputError as error:
            raise InputError(f"{config}, model {name}: {error}") from None
    return deployments


def cron_of(deployment: RunnerDeployment) -> tuple[str, str] | None:
    """Return a deployment's schedule and its time zone, or None if it is off."""
    if not deployment.schedules:
        return None
    schedule: Any = deployment.schedules[0].schedule
    return schedule.cron, schedule.timezone


def _schedules(file: JobFile, name: str) -> Iterator[tuple[Flow[..., None], str]]:
    settings = file.parse(ServeSettings, name)
    has_data, has_inbox = (
        "data" in file.values(RecalibrateJob, name),
        "inbox" in file.values(ArrivalsJob, name),
    )
    if not has_data and not has_inbox:
        raise InputError(
            "there is nothing to serve. Set data, to monitor and recalibrate, or inbox, to score."
        )
    if has_data:
        file.parse(RecalibrateJob, name)
        yield scheduled.watch, settings.monitor_cron
        yield scheduled.recalibrate, settings.recalibrate_cron
    if has_inbox:
        file.parse(ArrivalsJob, name)
        yield scheduled.score_arrivals, settings.score_cron


def _deployment(path: Path, file: JobFile, name: str, flow: Flow[..., Any], cron: str) -> RunnerDeployment:
    timezone = file.parse(ServeSettings, name).timezone
    schedules = []
    try:
        if cron != "off":
            schedules.append(Cron(cron, timezone=timezone))
            croniter(cron).get_next()  # Prefect accepts a schedule that never comes, such as 31 February.
    except ValueError:
        raise InputError(
            f"{cron!r} is not a schedule. Give five cron fields, such as '0 * * * *', or 'off'."
        ) from None
    # The next run does a skipped one's work, but a recalibration that an alarm asks for waits its turn.
    strategy = ConcurrencyLimitStrategy("ENQUEUE" if flow is scheduled.recalibrate else "CANCEL_NEW")
    return RunnerDeployment.from_flow(
        flow,
        name=f"{path.stem}-{name}",
        # `names.claim` tells its own deployments from others' by this.
        description=f"Model {name} of {path}, with the store {scheduled.store_of(file, name).url}",
        parameters={"config": str(path), "name": name},
        schedules=schedules,
        concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=strategy),
        entrypoint_type=EntrypointType.MODULE_PATH,
    )

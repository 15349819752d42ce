"""Keep the deployments of job files that share a Prefect server apart.

A deployment replaces any other of its name, so `a/job.toml` would take over the runs of `b/job.toml`.
"""

import time
from datetime import UTC, datetime, timedelta

from prefect import get_client
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound

from otcp_dist.store.cache import key_of

_LONGEST_POLL_GAP = timedelta(seconds=30)
"""A runner asks for work about every 10 seconds. One that has not asked for this long has stopped."""
_SETTLE_SECONDS = 2
"""Longer than another `otcp serve` takes between finding a name free and taking it."""


def claim(deployments: list[RunnerDeployment]) -> list[RunnerDeployment]:
    """Create the deployments. Where a model's name is in use for another job, it gets a longer one."""
    # A model that has once had its long name keeps it, and with it the history of its runs.
    taken = {each.name for each in deployments if _read(_lengthened(each)) or _is_served_by_another(each)}
    deployments = _renamed(deployments, taken)
    for deployment in deployments:
        deployment.apply()
    # Two that start together both find a name free. The one that was overwritten gives way.
    time.sleep(_SETTLE_SECONDS)
    return _renamed(deployments, {each.name for each in deployments if _other_holder(each)})


def _renamed(deployments: list[RunnerDeployment], names: set[str]) -> list[RunnerDeployment]:
    """A model's deployments are renamed together, since `watch` finds `recalibrate` by its own name."""
    return [_lengthened(each) if each.name in names else each for each in deployments]


def _lengthened(deployment: RunnerDeployment) -> RunnerDeployment:
    return deployment.model_copy(update={"name": f"{deployment.name}-{key_of(deployment.description)[:8]}"})


def _is_served_by_another(deployment: RunnerDeployment) -> bool:
    """Whether another job's runner still asks for work under this name."""
    first = _other_holder(deployment)
    if first is None:
        return False
    last_sign = max(filter(None, [first.last_polled, first.updated]))
    while datetime.now(UTC) < last_sign + _LONGEST_POLL_GAP:
        time.sleep(1)
        holder = _other_holder(deployment)
        if holder and holder.last_polled != first.last_polled:
            return True
    return False


def _other_holder(deployment: RunnerDeployment) -> DeploymentResponse | None:
    holder = _read(deployment)
    if holder and holder.description != deployment.description:
        return holder
    return None


def _read(deployment: RunnerDeployment) -> DeploymentResponse | None:
    with get_client(sync_client=True) as client:
        try:
            return client.read_deployment_by_name(deployment.full_name)
        except ObjectNotFound:
            return None

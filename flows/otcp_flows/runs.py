"""Keep the Prefect server's record of runs true.

A deployment has one slot, which its run holds until the server hears that it has ended. After a crash the
server never does, and would cancel every later run. So each run records its process, and `otcp serve` closes
the runs whose process is gone.
"""

import os
import socket
from datetime import UTC, datetime, timedelta
from uuid import UUID

import psutil
from prefect import get_client, runtime
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Crashed

ACTIVE = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
"""The states in which a run holds its deployment's slot."""

_LONGEST_START = timedelta(minutes=5)
"""A run's process starts in seconds. This is as long as Prefect itself keeps the slot for it."""


def record_process() -> None:
    """Note on the server which process the calling flow run is."""
    with get_client(sync_client=True) as client:
        client.update_flow_run(
            runtime.flow_run.id, infrastructure_pid=f"{socket.gethostname()}:{os.getpid()}"
        )


def request_once(deployment_name: str, reason: str) -> None:
    """Start a run, unless one for this reason is under way or has completed.

    Prefect's idempotency keys would not do: a run that crashed uses its key up, and all deployments of a flow
    share them.
    """
    tag = f"due-{reason}"
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment_by_name(deployment_name).id
        if not newest(client, deployment, [StateType.SCHEDULED, *ACTIVE, StateType.COMPLETED], tag):
            client.create_flow_run_from_deployment(deployment, tags=[tag])


def newest(
    client: SyncPrefectClient, deployment: UUID, states: list[StateType], tag: str | None = None
) -> list[FlowRun]:
    """Return the newest few of a deployment's runs that are in these states, and have the tag if given."""
    wanted = {"deployment_id": {"any_": [deployment]}, "state": {"type": {"any_": states}}}
    if tag:
        wanted["tags"] = {"all_": [tag]}
    return client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate(wanted), sort=FlowRunSort.START_TIME_DESC, limit=10
    )


def restart_lost(client: SyncPrefectClient, deployment: DeploymentResponse, serving_since: datetime) -> bool:
    """Close each run whose process is gone, and start another in its place. Return whether there was any."""
    limit = deployment.global_concurrency_limit
    active = newest(client, deployment.id, ACTIVE)
    if not active and limit and limit.active_slots:
        # As when someone deletes a crashed run in the UI.
        client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=0))
    found = False
    for run in active:
        # Read again, since a run that has just ended well has no process either.
        if _is_lost(run, serving_since) and client.read_flow_run(run.id).state_id == run.state_id:
            client.set_flow_run_state(run.id, Crashed(message="Its process is gone."), force=True)
            if run.state_type != StateType.CANCELLING:
                client.create_flow_run_from_deployment(deployment.id, tags=run.tags)
                found = True
    return found


def _is_lost(run: FlowRun, serving_since: datetime) -> bool:
    if run.state is None or run.state.timestamp < serving_since:
        return True
    if run.infrastructure_pid is None:
        return datetime.now(UTC) - run.state.timestamp > _LONGEST_START
    host, _, pid = run.infrastructure_pid.rpartition(":")
    return host == socket.gethostname() and not psutil.pid_exists(int(pid))

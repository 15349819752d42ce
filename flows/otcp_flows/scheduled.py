"""The flows that run unattended.

Their parameters are the path of a job file and a model's name. Each run reads the file again, and nothing in
it, such as a webhook, reaches the Prefect server.
"""

import logging
from collections.abc import Callable
from typing import Any

from prefect import Flow, State, flow, get_run_logger, runtime, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import FlowRun
from prefect.deployments import run_deployment
from prefect.logging.loggers import flow_run_logger
from prefect.task_engine import TaskRunTimeoutError

from otcp_dist.errors import InputError, OtcpError, SolverError
from otcp_dist.jobs.serve.notices import Notice, send
from otcp_dist.runtime.session import Result, run_job
from otcp_dist.settings.base import StoreJob
from otcp_dist.settings.catalog import CATALOG
from otcp_dist.settings.config import JobFile
from otcp_dist.settings.serve import ServeSettings
from otcp_dist.store.versions import Store
from otcp_flows.jobs import Tasks, publish_summary


def _no_traceback(record: logging.LogRecord) -> bool:
    """Our own errors say all there is to say in their one line."""
    if record.exc_info and isinstance(record.exc_info[1], OtcpError):
        record.exc_info = None
    return True


logging.getLogger("prefect.flow_runs").addFilter(_no_traceback)
logging.getLogger("prefect.task_runs").addFilter(_no_traceback)


def _report_failure(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    message = " ".join(str(state.message).split()).removeprefix("Flow run encountered an exception: ")
    notice = Notice("failure", f"{flow.name} failed. {message}", job=flow.name)
    model = flow_run.parameters
    if fault := _notify(notice, JobFile.read(model["config"]), model["name"]):
        flow_run_logger(flow_run, flow).warning(fault)


def _unattended(function: Callable[[str, str], None]) -> Flow[[str, str], None]:
    name = "otcp-scheduled-" + function.__name__.replace("_", "-")
    return flow(name=name, persist_result=False, on_failure=[_report_failure], on_crashed=[_report_failure])(
        function
    )


@_unattended
def watch(config: str, name: str) -> None:
    """Monitor the newest rows, and on an alarm ask for a recalibration."""
    if (due := _run("watch", config, name)["due"]) is None:
        return
    if deployment := runtime.deployment.name:
        # The server makes one run for each key, however often a standing alarm asks.
        run_deployment(f"{recalibrate.name}/{deployment}", idempotency_key=due, timeout=0, as_subflow=False)
    else:
        recalibrate(config, name)


@_unattended
def recalibrate(config: str, name: str) -> None:
    """Recalibrate as the policy asks, and promote through the gate."""
    _run("recalibrate", config, name)


@_unattended
def score_arrivals(config: str, name: str) -> None:
    """Score the files that have arrived."""
    _run("arrivals", config, name)


def _run(command: str, config: str, name: str) -> Result:
    entry, file = CATALOG[command], JobFile.read(config)
    job = entry.settings.parse(file.values(entry.settings, name))
    settings = ServeSettings.parse(file.values(ServeSettings, name))

    @task(
        name=command,
        retries=settings.retries,
        retry_delay_seconds=[settings.retry_seconds * 2**attempt for attempt in range(settings.retries)],
        retry_condition_fn=_may_pass,
        timeout_seconds=settings.timeout_hours * 3600,
        cache_policy=NO_CACHE,
        persist_result=False,
    )
    def attempt() -> Result:
        return run_job(entry, job, Tasks())

    try:
        result = attempt()
    except TaskRunTimeoutError:
        raise OtcpError(
            f"It was stopped after {settings.timeout_hours:g} hours. "
            "Check the cluster and the storage, or raise timeout_hours."
        ) from None
    for notice in Notice.of_result(result):
        get_run_logger().warning(notice.text)
        if fault := _notify(notice, file, name):
            get_run_logger().warning(fault)
    publish_summary(command, name, result)
    return result


def _may_pass(task: Any, task_run: Any, state: State[Any]) -> bool:
    """The same input would only fail in the same way again, and a run that hangs must be told of now."""
    return not isinstance(state.data, InputError | SolverError | TaskRunTimeoutError)


def _notify(notice: Notice, file: JobFile, name: str) -> str | None:
    job = StoreJob.parse(file.values(StoreJob, name))
    return send(notice, ServeSettings.parse(file.values(ServeSettings, name)).webhook, Store(job.store, name))

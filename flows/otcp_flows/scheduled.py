"""The flows that run unattended.

Their parameters are the path of a job file and a model's name. Each run reads the file again, and nothing in
it, such as a webhook, reaches the Prefect server.
"""

import logging
import os
from collections.abc import Callable
from typing import Any

from prefect import Flow, State, flow, get_run_logger, runtime, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import FlowRun
from prefect.logging.loggers import flow_run_logger

from otcp_dist.errors import InputError, OtcpError, SolverError
from otcp_dist.jobs.serve.notices import Notice, if_the_store_answers, send, send_unsent
from otcp_dist.jobs.serve.silence import silence
from otcp_dist.runtime.session import Result
from otcp_dist.settings.base import Job, StoreJob
from otcp_dist.settings.catalog import CATALOG
from otcp_dist.settings.config import JobFile
from otcp_dist.settings.schedules import ServeSettings
from otcp_dist.store.versions import Store
from otcp_flows import runs
from otcp_flows.job_process import TimedOut, run_in_process
from otcp_flows.jobs import Tasks, publish_summary
from otcp_flows.processes import SERVE_PID, end_with_serve


def _no_traceback(record: logging.LogRecord) -> bool:
    """Our own errors say all there is to say in their one line."""
    if record.exc_info and isinstance(record.exc_info[1], OtcpError):
        record.exc_info = None
    return True


logging.getLogger("prefect.flow_runs").addFilter(_no_traceback)
logging.getLogger("prefect.task_runs").addFilter(_no_traceback)


def store_of(file: JobFile, name: str) -> Store:
    return Store(file.parse(StoreJob, name).store, name)


def _report_failure(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    message = " ".join(str(state.message).split()).removeprefix("Flow run encountered an exception: ")
    notice = Notice("failure", f"{flow.name} failed. {message}")
    file, name = JobFile.read(flow_run.parameters["config"]), flow_run.parameters["name"]
    fault = send(notice, file.parse(ServeSettings, name).webhook, store_of(file, name))
    if fault:
        flow_run_logger(flow_run, flow).warning(fault)


def _unattended(function: Callable[[str, str], None]) -> Flow[[str, str], None]:
    name = "otcp-scheduled-" + function.__name__.replace("_", "-")
    as_flow = flow(
        name=name, persist_result=False, on_failure=[_report_failure], on_crashed=[_report_failure]
    )
    return as_flow(function)


@_unattended
def watch(config: str, name: str) -> None:
    """Monitor the newest rows, and on an alarm ask for a recalibration."""
    due = _run("watch", config, name)["due"]
    if due is None:
        return
    if runtime.deployment.name:
        runs.request_once(f"{recalibrate.name}/{runtime.deployment.name}", due)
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
    """Run one job, and tell the webhook and Prefect's UI what came of it."""
    if SERVE_PID in os.environ:
        end_with_serve()
        runs.record_process()
    file = JobFile.read(config)
    job, settings = file.parse(CATALOG[command].settings, name), file.parse(ServeSettings, name)
    store = store_of(file, name)
    _warn(send_unsent(settings.webhook, store))

    result = _run_with_retries(command, job, settings)

    quiet = if_the_store_answers(silence, store, job, settings.silence_hours)
    for notice in filter(None, [*Notice.of_result(result), quiet]):
        _warn(notice.text)
        _warn(send(notice, settings.webhook, store))
    publish_summary(command, name, result)
    return result


def _run_with_retries(command: str, job: Job, settings: ServeSettings) -> Result:
    @task(
        name=command,
        retries=settings.retries,
        retry_delay_seconds=[settings.retry_seconds * 2**attempt for attempt in range(settings.retries)],
        retry_condition_fn=_may_pass,
        cache_policy=NO_CACHE,
        persist_result=False,
    )
    def attempt() -> Result:
        return run_in_process(command, job, Tasks(), settings.timeout_hours)

    return attempt()


def _may_pass(task: Any, task_run: Any, state: State[Any]) -> bool:
    """The same input would only fail in the same way again, and a run that hangs must be told of now."""
    return not isinstance(state.data, InputError | SolverError | TimedOut)


def _warn(text: str | None) -> None:
    if text:
        get_run_logger().warning(text)

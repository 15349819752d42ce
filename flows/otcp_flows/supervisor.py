"""`otcp serve`: run the deployments until a signal stops this process, whatever else stops meanwhile."""

import asyncio
import contextvars
import logging
import os
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

import httpx
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import PrefectException
from prefect.runner import Runner

from otcp_dist.errors import OtcpError
from otcp_dist.jobs.serve.notices import Notice
from otcp_flows import names, server
from otcp_flows.processes import SERVE_PID
from otcp_flows.upkeep import Operator, Upkeep

_UPKEEP_SECONDS = 15
"""Or a second for each deployment if that is more, so that many models do not keep the server busy."""
_RESTART_SECONDS = 5

_log = logging.getLogger("prefect.otcp")


def serve(config: str, deployments: list[RunnerDeployment], port: int, limit: int) -> None:
    """Serve a job file's deployments. Each flow run is a process of its own, up to `limit` at once."""
    os.environ[SERVE_PID] = str(os.getpid())
    operator = Operator(config)
    try:
        with suppress(KeyboardInterrupt), server.connected(port) as url:
            supervisor = _Supervisor(_claim(deployments), operator, limit)
            print(f"Serving on {url.removesuffix('/api')}. Stop with Ctrl-C.", file=sys.stderr, flush=True)
            supervisor.run()
    except OtcpError as error:
        # Under a restart policy, nobody reads this error.
        operator.tell_all(Notice("failure", f"otcp serve could not start. {error}"))
        raise


def _claim(deployments: list[RunnerDeployment]) -> list[RunnerDeployment]:
    try:
        claimed = names.claim(deployments)
    except (httpx.HTTPError, PrefectException) as error:
        raise OtcpError(
            f"The Prefect server refused the deployments ({type(error).__name__}). Check its log."
        ) from None
    for wanted, given in zip(deployments, claimed, strict=True):
        if given.name != wanted.name:
            print(f"{wanted.full_name} is another job's, so this one is {given.full_name}", flush=True)
    return claimed


class _Supervisor:
    """Keeps a Prefect runner going, and sees to each deployment's upkeep beside it."""

    def __init__(self, deployments: list[RunnerDeployment], operator: Operator, limit: int) -> None:
        self._deployments, self._operator, self._limit = deployments, operator, limit
        self._upkeep = [Upkeep(deployment, operator) for deployment in deployments]
        self._serving_since = datetime.now(UTC)

    def run(self) -> None:
        # Upkeep has a thread of its own, since it must go on while the runner cannot.
        prefect_settings = contextvars.copy_context()
        threading.Thread(target=prefect_settings.run, args=[self._keep_up], daemon=True).start()
        while True:
            # Paused deployments would stay paused after a restart.
            runner = Runner(limit=self._limit, pause_on_shutdown=False)
            try:
                for deployment in self._deployments:
                    runner.add_deployment(deployment)
                asyncio.run(runner.start())
                return
            except Exception:  # A runner gives up when the server is away for a few minutes.
                if runner.stopping:
                    return
                # The traceback says something new only if the server is not the cause.
                _log.warning(
                    "Prefect's runner has stopped. Waiting for the server.", exc_info=server.answers()
                )
            # Its runs have ended with it.
            self._serving_since = datetime.now(UTC)
            time.sleep(_RESTART_SECONDS)
            while not server.answers():
                time.sleep(_RESTART_SECONDS)

    def _keep_up(self) -> None:
        while True:
            for upkeep in self._upkeep:
                try:
                    upkeep.check(self._serving_since)
                except Exception:  # Nothing else would notice that this thread had died.
                    _log.exception("The upkeep of %s failed.", upkeep.deployment.full_name)
            time.sleep(max(_UPKEEP_SECONDS, len(self._upkeep)))
            self._operator.check_job_file()

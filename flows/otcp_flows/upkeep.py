"""What `otcp serve` checks between runs: the troubles that no run is there to report."""

import logging
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import httpx
from croniter import croniter
from prefect import get_client
from prefect.client.schemas.objects import StateType
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import PrefectException

from otcp_dist.errors import InputError
from otcp_dist.jobs.serve.notices import Notice, send
from otcp_dist.settings.config import JobFile
from otcp_dist.settings.schedules import ServeSettings
from otcp_flows import runs
from otcp_flows.scheduled import store_of
from otcp_flows.serving import cron_of

_MISSED_RUNS = 2
"""One run may be missed in a restart. A second is news."""
_LATENESS = timedelta(minutes=2)
"""How long after its time a run may start, and not count as missed."""
_SIGNS_OF_LIFE = [*runs.ACTIVE, StateType.COMPLETED, StateType.FAILED, StateType.CRASHED]
"""A run in any of these states has done its work, or has told the webhook, or will."""

_log = logging.getLogger("prefect.otcp")


class Operator:
    """Whom to tell about each model: the webhooks of the job file, as it was when it could last be used."""

    def __init__(self, config: str) -> None:
        self._config = config
        self._file = JobFile.read(config)
        self._names = self._file.names
        self._told: set[tuple[str, str]] = set()
        """The store remembers that too, but it may be down."""

    def tell(self, name: str, notice: Notice) -> None:
        if (name, notice.key) in self._told:
            return
        _log.warning("Model %s: %s", name, notice.text)
        fault = send(notice, self._file.parse(ServeSettings, name).webhook, store_of(self._file, name))
        if fault:
            _log.warning(fault)
        else:
            self._told.add((name, notice.key))

    def tell_all(self, notice: Notice) -> None:
        for name in self._names:
            self.tell(name, notice)

    def check_job_file(self) -> None:
        """A run that cannot read the job file does not know whom to tell."""
        try:
            file = JobFile.read(self._config)
            for name in self._names:
                file.parse(ServeSettings, name)
                store_of(file, name)
        except InputError as error:
            self.tell_all(Notice("failure", f"The job file can no longer be used. {error}"))
        else:
            self._file = file


@dataclass
class Upkeep:
    """Looks after one deployment."""

    deployment: RunnerDeployment
    operator: Operator
    last_sign: datetime = field(default_factory=lambda: datetime.now(UTC))
    """When a run was last seen to be under way or to have ended, or else when `otcp serve` started."""

    def check(self, serving_since: datetime) -> None:
        """Restart lost runs, and tell the operator of those and of a schedule that has stalled."""
        name, flow = self.deployment.parameters["name"], self.deployment.flow_name
        advice = "Check that it is not paused, and that other runs do not take up all of --runs."
        try:
            with get_client(sync_client=True) as client:
                known = client.read_deployment_by_name(self.deployment.full_name)
                if runs.restart_lost(client, known, serving_since):
                    text = f"A run of {flow} was lost in a crash. It has been started again."
                    self.operator.tell(name, Notice("failure", text))
                for run in runs.newest(client, known.id, _SIGNS_OF_LIFE):
                    self.last_sign = max(self.last_sign, run.end_time or datetime.now(UTC))
        except (httpx.HTTPError, PrefectException):
            advice = "The Prefect server does not answer as it should. Check its log."
        cron = cron_of(self.deployment)
        if cron and datetime.now(UTC) > stalled_at(*cron, self.last_sign):
            text = f"{flow} has not run since {self.last_sign:%Y-%m-%d %H:%M} UTC. {advice}"
            self.operator.tell(name, Notice("silence", text))


def stalled_at(cron: str, timezone: str, last_run: datetime) -> datetime:
    """Return the time from which the schedule no longer explains that nothing has run."""
    times = croniter(cron, last_run.astimezone(ZoneInfo(timezone)))
    missed: list[datetime] = [times.get_next(datetime) for _ in range(_MISSED_RUNS)]
    return missed[-1] + _LATENESS

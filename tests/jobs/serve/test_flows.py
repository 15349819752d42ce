"""The scheduled flows, called in this process against a real server."""

import pytest
from distributed import Client, Event, LocalCluster

from otcp_dist.errors import InputError, OtcpError
from otcp_dist.files import StorageError
from otcp_dist.jobs.serve.recent import Recent
from tests.helpers import write
from tests.jobs.serve.stream import days_table, write_job


@pytest.fixture
def flows(prefect_server):
    from otcp_flows import scheduled  # isort: skip (before Prefect, so that its telemetry is off)
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: prefect_server}):
        yield scheduled


@pytest.fixture
def config(stream, webhook):
    extra = {"webhook": webhook.url, "retries": 2, "retry_seconds": 0, "policy": "alarm"}
    return write_job(stream.folder / "job.toml", stream.settings | extra)


@pytest.fixture
def surveys(monkeypatch):
    """One entry for each try. The first `surveys.faults` tries find the storage down."""

    class Tries(list):
        faults = 0

    def flaky(*arguments):
        tries.append(None)
        if len(tries) <= tries.faults:
            raise StorageError("The storage is down.")
        return survey(*arguments)

    tries, survey = Tries(), Recent.survey
    monkeypatch.setattr(Recent, "survey", flaky)
    return tries


def test_a_passing_fault_is_retried_and_wakes_nobody(flows, config, stream, webhook, surveys):
    surveys.faults = 2
    flows.recalibrate(config, "default")
    assert (len(surveys), stream.store.current(), webhook.received) == (3, "v1", [])


def test_a_lasting_fault_is_told(flows, config, webhook, surveys):
    surveys.faults = 99
    with pytest.raises(StorageError):
        flows.watch(config, "default")
    assert len(surveys) == 3
    assert "The storage is down." in webhook.received[0]["text"]


def test_a_run_that_hangs_is_stopped_and_told(flows, stream, webhook):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp", "processes": False}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        release = Event(client=client)
        blocker = client.submit(release.wait, 120, priority=1)
        extra = {"webhook": webhook.url, "scheduler": cluster.scheduler_address, "timeout_hours": 0.0005}
        with pytest.raises(OtcpError, match="stopped after"):
            flows.watch(write_job(stream.folder / "job.toml", stream.settings | extra), "default")
        release.set()
        assert blocker.result()
    assert ["raise timeout_hours" in body["text"] for body in webhook.received] == [True]


def test_bad_input_is_not_retried_and_is_told_once(flows, config, stream, webhook, surveys):
    write(days_table([16], [1, float("inf")]), stream.folder / "data/bad.parquet")
    for _ in range(2):
        with pytest.raises(InputError):
            flows.recalibrate(config, "default")
    assert (len(surveys), [body["event"] for body in webhook.received]) == (2, ["failure"])
    assert "bad.parquet, row 1" in webhook.received[0]["text"]


@pytest.mark.parametrize(
    ("shared", "model", "message"),
    [
        ({}, {"monitor_cron": "hourly"}, "model m: 'hourly' is not a schedule"),
        ({}, {"inbox": "in"}, "--outbox is required"),
        ({}, {"labels": "outcomes"}, "--outbox is required"),
        ({}, {"labels": "outcomes", "outbox": "out", "model": "m:f"}, "features of --model"),
        ({}, {"webhok": "x"}, "no setting called 'webhok'"),
        ({"data": "s3://id:hunter2@bucket"}, {}, "holds credentials"),
        ({"data": None}, {}, "nothing to serve"),
        ({"time": None}, {}, "--time is required"),
    ],
)
def test_a_bad_job_file_is_refused_before_anything_starts(stream, shared, model, message):
    from otcp_flows.serving import deployments_of

    settings = {key: value for key, value in (stream.settings | shared).items() if value is not None}
    with pytest.raises(InputError, match=message) as caught:
        deployments_of(write_job(stream.folder / "job.toml", settings, m=model))
    assert "hunter2" not in str(caught.value)

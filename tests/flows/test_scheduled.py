"""The scheduled flows, called in this process against a real server."""

import psutil
import pytest

from otcp_dist.errors import InputError, OtcpError
from tests.flows import models
from tests.helpers import write
from tests.jobs.serve.stream import Stream, days_table, write_job
from tests.services import wait_until


@pytest.fixture
def flows(prefect_client):
    from otcp_flows import scheduled

    return scheduled


@pytest.fixture
def stream(tmp_path, monkeypatch, webhook):
    """Sixteen calm days for a model that misbehaves on demand, and no version yet."""
    monkeypatch.setenv("MODEL_FOLDER", str(tmp_path))
    stream = Stream(tmp_path, models.SETTINGS | {"webhook": webhook.url, "retries": 1, "retry_seconds": 0})
    (tmp_path / "data").mkdir()
    # Two row groups in each of two files, so that the tasks run on the pool's threads.
    for first in (0, 8):
        table = models.with_features(days_table(range(first, first + 8)))
        write(table, tmp_path / f"data/{first}.parquet", row_group_size=1600)
    return stream


def job_file(stream, **changes):
    return write_job(stream.folder / "job.toml", stream.settings | changes)


def test_a_passing_fault_is_retried_and_wakes_nobody(flows, stream, webhook, prefect_client):
    (stream.folder / "die-1").touch()
    state = flows.recalibrate(job_file(stream), "default", return_state=True)
    assert state.is_completed()
    assert (len(models.callers(stream.folder)), stream.store.current(), webhook.received) == (2, "v1", [])

    def stages():
        run = state.state_details.flow_run_id
        return {
            task.name.rpartition("-")[0]
            for task in prefect_client.read_task_runs()
            if task.flow_run_id == run
        }

    wait_until(lambda: stages() >= {"recalibrate", "publish"}, "the job's stages to show as tasks", 60)


@pytest.mark.slow
def test_a_lasting_fault_is_told(flows, stream, webhook):
    for number in range(20):
        (stream.folder / f"die-{number}").touch()
    with pytest.raises(OtcpError, match="ended with status -9"):
        flows.recalibrate(job_file(stream), "default")
    assert len(models.callers(stream.folder)) == 2
    assert ["free memory" in body["text"] for body in webhook.received] == [True]


@pytest.mark.slow
@pytest.mark.parametrize("cluster", [{}, {"workers": 1}], ids=["threads", "a local cluster"])
def test_a_run_that_hangs_is_ended_and_told(flows, stream, webhook, cluster):
    (stream.folder / "hang").touch()
    before = set(psutil.Process().children(recursive=True))
    with pytest.raises(OtcpError, match=r"stopped after 0\.01 hours"):
        flows.recalibrate(job_file(stream, timeout_hours=0.01, **cluster), "default")
    assert ["raise timeout_hours" in body["text"] for body in webhook.received] == [True]
    [hung] = models.callers(stream.folder)
    wait_until(
        lambda: not psutil.pid_exists(hung) or psutil.Process(hung).status() == "zombie", "its end", 30
    )
    assert set(psutil.Process().children(recursive=True)) <= before


def test_bad_input_is_not_retried_and_is_told_once(flows, stream, webhook):
    write(models.with_features(days_table([16], [1, float("inf")])), stream.folder / "data/bad.parquet")
    for _ in range(2):
        with pytest.raises(InputError):
            flows.recalibrate(job_file(stream, retry_seconds=3600), "default")
    assert [body["event"] for body in webhook.received] == ["failure"]
    assert "bad.parquet, row 1" in webhook.received[0]["text"]


def test_a_run_that_finds_nothing_for_too_long_tells_of_the_silence(flows, stream, webhook):
    (stream.folder / "inbox").mkdir()
    flows.score_arrivals(job_file(stream, inbox="inbox", outbox="scored", silence_hours=1e-12), "default")
    assert [(body["event"], "No row has been scored" in body["text"]) for body in webhook.received] == [
        ("silence", True)
    ]

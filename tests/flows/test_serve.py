"""`otcp serve` as an operator runs it, with the Prefect server that it starts for itself."""

import os
import sys

import psutil
import pyarrow.parquet as pq
import pytest

from tests.helpers import write
from tests.jobs.serve.stream import Stream, days_table, write_job
from tests.services import Orchestrator, answers, free_port, running, wait_for_service, wait_until
from tests.store.samples import statuses

WATCH, RECALIBRATE = "otcp-scheduled-watch/job-demand", "otcp-scheduled-recalibrate/job-demand"


@pytest.mark.slow
def test_drift_is_caught_and_repaired_while_another_model_fails(tmp_path, webhook, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PREFECT_API")]:
        monkeypatch.delenv(name)
    stream = Stream(tmp_path, {"name": "demand", "policy": "alarm", "method": "otcp"})
    stream.arrive(range(16))
    shared = stream.settings | {"webhook": webhook.url, "monitor_cron": "off", "recalibrate_cron": "off"}
    demand = {"inbox": "inbox", "outbox": "scored", "score_cron": "* * * * *"}
    broken = {"data": "nowhere", "monitor_cron": "* * * * *"}
    config = write_job(tmp_path / "job.toml", shared, demand=demand, broken=broken)
    port, log = free_port(), tmp_path / "serve.log"
    prefect = Orchestrator(f"http://127.0.0.1:{port}/api")
    env = {"PREFECT_HOME": str(tmp_path / "prefect"), "PREFECT_RUNNER_POLL_FREQUENCY": "1"}

    def events(model):
        return [body["event"] for body in webhook.received if body["model"] == model]

    def watch(times):
        for _ in range(times):
            assert prefect.run(WATCH) == "COMPLETED", log.read_text()
        wait_until(lambda: set(prefect.states(RECALIBRATE)) == {"COMPLETED"}, "recalibration")
        return len(prefect.states(RECALIBRATE))

    with running([sys.executable, "-m", "otcp_dist", "serve", config, "--port", port], log, env) as serve:
        wait_for_service(serve, f"{prefect.url}/health", log)
        assert (watch(1), stream.store.current()) == (1, "v1")
        write(days_table([16]).drop_columns(["y_a", "y_b"]), tmp_path / "inbox/new.parquet")

        stream.arrive(range(16, 22))
        stream.arrive(range(22, 26), 2.5)
        assert stream.coverage(2.5) < 0.5
        assert (watch(2), stream.store.current(), events("demand")) == (2, "v2", ["alarm"])
        assert stream.coverage(2.5) == pytest.approx(0.9, abs=0.035)

        stream.arrive(range(26, 30), 1000)
        assert (watch(2), events("demand")) == (3, ["alarm", "alarm", "refused"])
        assert statuses(stream.store) == {"v1": "retired", "v2": "current", "v3": "refused"}

        # These two were started by their schedules alone.
        wait_until(lambda: events("broken") == ["failure"], "the broken model's notice")
        wait_until((tmp_path / "scored/new.parquet.scores/_SUCCESS").exists, "the scores")
        assert len(pq.read_table(tmp_path / "scored")) == 400
        assert "s3cr3t" not in prefect.everything() + log.read_text()

        assert "Traceback" not in log.read_text()

        started = psutil.Process(serve.pid).children(recursive=True)
        serve.terminate()
        assert serve.wait(90) == 0, log.read_text()
    wait_until(
        lambda: not [p for p in started if p.is_running() and p.status() != "zombie"], "its children", 30
    )
    assert not answers(f"http://127.0.0.1:{port}/api/health")

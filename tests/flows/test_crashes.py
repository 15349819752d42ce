"""`kill -9` in the middle of a run. With every schedule off, only the recovery can start another."""

import pytest

from tests.flows import models
from tests.flows.served import Served
from tests.helpers import write
from tests.jobs.serve.stream import Stream, days_table, write_job
from tests.services import wait_until

RECALIBRATE = "otcp-scheduled-recalibrate/job-default"


@pytest.mark.slow
def test_a_run_is_resumed_after_serve_is_killed_and_after_its_server_is(tmp_path, webhook, monkeypatch):
    monkeypatch.setenv("MODEL_FOLDER", str(tmp_path))
    schedules = {"monitor_cron": "off", "recalibrate_cron": "off"}
    stream = Stream(tmp_path, models.SETTINGS | schedules | {"webhook": webhook.url})
    write(models.with_features(days_table(range(16))), tmp_path / "data/days.parquet")
    (tmp_path / "hang").touch()

    def wait_for_run(number):
        wait_until(lambda: len(models.callers(tmp_path)) == number, f"run {number} to hang")

    with Served(write_job(tmp_path / "job.toml", stream.settings)) as served:
        served.start()
        served.prefect.start(RECALIBRATE)
        wait_for_run(1)

        served.kill()
        served.start()
        wait_for_run(2)
        [notice] = wait_until(lambda: webhook.received, "the notice")
        assert "lost in a crash" in notice["text"]

        # This run ends while there is no server to hear of it.
        served.kill_server()
        (tmp_path / "hang").unlink()
        wait_until(lambda: served.prefect.is_idle(RECALIBRATE), "the runs to end")
        assert stream.store.current() == "v1"
        assert served.prefect.run(RECALIBRATE) == "COMPLETED"
        served.stop()

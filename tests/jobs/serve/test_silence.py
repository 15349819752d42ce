from datetime import datetime, timedelta

import pytest

from otcp_dist.jobs.serve import silence as module
from otcp_dist.settings.catalog import CATALOG
from tests.helpers import write
from tests.jobs.serve.stream import days_table


@pytest.fixture
def told(stream, monkeypatch):
    """Runs a job now, and returns what would be told of it so many hours from now."""
    (stream.folder / "inbox").mkdir()
    stream.settings |= {"inbox": str(stream.folder / "inbox"), "outbox": str(stream.folder / "scored")}
    stream.run("recalibrate")

    def told(command, later, hours=None, **changes):
        class Later(datetime):
            @classmethod
            def now(cls, zone):
                return datetime.now(zone) + timedelta(hours=later)

        monkeypatch.setattr(module, "datetime", Later)
        stream.run(command)
        settings = CATALOG[command].settings
        known = {key: value for key, value in stream.settings.items() if key in settings.model_fields}
        notice = module.silence(stream.store, settings.parse(known | changes), hours)
        return notice and notice.text.partition(" since")[0]

    return told


def test_true_values_are_missed_after_two_windows_and_their_delay(stream, told):
    stream.arrive([16])
    assert [told("watch", 47), told("watch", 49)] == [None, "No row has been counted"]
    assert [bool(told("watch", later, label_delay=3)) for later in (119, 121)] == [False, True]
    assert [bool(told("watch", later, hours=80)) for later in (79, 81)] == [False, True]


def test_an_inbox_that_was_always_empty_is_awaited_from_the_first_run(told):
    assert [told("arrivals", later) for later in (0, 47, 49)] == [None, None, "No row has been scored"]


def test_a_scored_file_ends_the_silence(stream, told):
    assert [bool(told("arrivals", later)) for later in (-100, 0)] == [False, True]
    write(days_table([16]).drop_columns(["y_a", "y_b"]), stream.folder / "inbox/new.parquet")
    assert told("arrivals", 0) is None

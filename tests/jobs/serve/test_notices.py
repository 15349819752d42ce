import threading

import pytest
from pydantic import SecretStr

from otcp_dist.errors import InputError
from otcp_dist.jobs.serve import notices
from otcp_dist.jobs.serve.notices import Notice, send, send_unsent
from otcp_dist.settings.schedules import ServeSettings
from otcp_dist.store.versions import Store


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(notices, "_PAUSES", (0, 0, 0))


def test_an_alarm_is_told_once_for_each_version(webhook, tmp_path):
    for version, text in (("v1", "covered 60%"), ("v1", "covered 55%"), ("v2", "covered 70%")):
        assert send(Notice("alarm", text, version), SecretStr(webhook.url), Store(tmp_path)) is None
    assert [(body["event"], body["version"]) for body in webhook.received] == [
        ("alarm", "v1"),
        ("alarm", "v2"),
    ]


def test_a_notice_that_was_not_taken_is_sent_again_and_the_url_stays_secret(webhook, tmp_path):
    webhook.failures = 4
    faults = [send(Notice("alarm", "low", "v1"), SecretStr(webhook.url), Store(tmp_path)) for _ in range(3)]
    assert faults == ["The webhook did not take the alarm notice: HTTP 503.", None, None]
    assert len(webhook.received) == 1


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_is_no_delivery_and_a_later_run_sends_the_notice(webhook, tmp_path, status):
    webhook.failures, webhook.refusal = 6, status
    address, store = SecretStr(webhook.url), Store(tmp_path)
    notice = Notice("refused", "v2 was refused.", "v2")
    assert f"HTTP {status}. Set webhook to the address that it redirects to." in send(notice, address, store)
    assert f"HTTP {status}" in send_unsent(address, store)
    assert webhook.received == []

    assert [send_unsent(address, store), send_unsent(address, store), send(notice, address, store)] == [
        None
    ] * 3
    assert [body["text"] for body in webhook.received] == ["otcp, model default: v2 was refused."]


def test_a_recalibration_tells_of_the_alarm_that_it_saw_and_of_its_refusal():
    result = {
        "drift": {"version": "v1", "verdict": "Low."},
        "version": "v2",
        "refused": True,
        "reason": "Wide.",
    }
    assert Notice.of_result(result) == [
        Notice("alarm", "Low.", "v1"),
        Notice("refused", "v2 was refused. Wide.", "v2"),
    ]


def test_each_broken_window_is_told_once_however_many_runs_find_it(webhook, tmp_path):
    broken = [{"window": day, "reason": "y_a is stuck at 0."} for day in ("2024-01-05", "2024-01-06")]
    for result in (
        {"broken": broken[:1]},
        {"broken": broken},
        {"broken": broken, "stalled": "Too few rows."},
    ):
        for notice in Notice.of_result(result):
            send(notice, SecretStr(webhook.url), Store(tmp_path))
    assert [body["event"] for body in webhook.received] == ["broken", "broken", "failure"]
    assert "2024-01-06" in webhook.received[1]["text"]


def test_a_failure_is_told_though_the_store_hangs(webhook, tmp_path, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(notices, "_STORE_SECONDS", 0.05)
    store = Store(tmp_path)
    monkeypatch.setattr(store, "location", lambda *_: release.wait(60) and str(tmp_path / "late"))
    assert send(Notice("failure", "stopped"), SecretStr(webhook.url), store) is None
    release.set()
    assert len(webhook.received) == 1


def test_a_failure_is_told_though_the_store_is_out_of_reach(webhook, tmp_path):
    (tmp_path / "file").touch()
    send(Notice("failure", "no store"), SecretStr(webhook.url), Store(tmp_path / "file"))
    assert webhook.received[0]["text"] == "otcp, model default: no store"


def test_a_webhook_may_come_from_the_environment(monkeypatch, webhook):
    monkeypatch.setenv("OTCP_WEBHOOK", webhook.url)
    monkeypatch.setenv("TEAM_HOOK", webhook.url + "2")
    assert ServeSettings.parse({}).webhook.get_secret_value() == webhook.url
    assert ServeSettings.parse({"webhook": "$TEAM_HOOK"}).webhook.get_secret_value() == webhook.url + "2"


@pytest.mark.parametrize("url", ["$NOT_SET_s3cr3t", "ftp://127.0.0.1/s3cr3t"])
def test_a_bad_webhook_is_refused_and_not_repeated(url):
    with pytest.raises(InputError, match="http or https") as caught:
        ServeSettings.parse({"webhook": url})
    assert "s3cr3t" not in str(caught.value)

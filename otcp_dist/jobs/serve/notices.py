"""Tell a webhook what an operator must know, once each.

The store remembers which notices were delivered, and keeps the others for the next run to send.
"""

import json
import multiprocessing
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from http.client import HTTPException
from multiprocessing.pool import ThreadPool
from typing import Any, Literal, TypeVar
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

from pydantic import SecretStr

from otcp_dist.errors import OtcpError
from otcp_dist.files import delete_files, list_names, open_location, reaching, read_files, write_atomically
from otcp_dist.runtime.session import Result
from otcp_dist.store.cache import key_of, recall, remember
from otcp_dist.store.versions import Store

Value = TypeVar("Value")

_PAUSES = (0, 1, 3)
"""The seconds before each try: enough to outlast a blip. A longer outage is left to the next run."""
_WEBHOOK_SECONDS = 10
_STORE_SECONDS = 30
"""A store that hangs may be the very news, so a notice waits no longer than this for it."""


@dataclass(frozen=True)
class Notice:
    """One message to the operator."""

    event: Literal["alarm", "refused", "broken", "failure", "silence"]
    text: str
    version: str | None = None
    """The version that it is about, if any."""

    @classmethod
    def of_result(cls, result: Result) -> list["Notice"]:
        """Return what must be told of a result of `watch` or `recalibrate`."""
        notices = []
        if result.get("alarm"):
            notices.append(cls("alarm", result["verdict"], result["version"]))
        elif result.get("drift"):
            notices.append(cls("alarm", result["drift"]["verdict"], result["drift"]["version"]))
        if result.get("refused"):
            text = f"{result['version']} was refused. {result['reason']}"
            notices.append(cls("refused", text, result["version"]))
        for broken in result.get("broken", ()):
            text = f"The window of {broken['window']} is not learned from. {broken['reason']}"
            notices.append(cls("broken", text))
        if result.get("stalled"):
            notices.append(cls("failure", result["stalled"]))
        return notices

    @property
    def key(self) -> str:
        """Notices with the same key are the same news. Trouble that lasts is news again each day."""
        if self.event in ("failure", "silence"):
            return key_of(self.event, self.text, datetime.now(UTC).date().isoformat())
        return key_of(self.event, self.version or self.text)


def send(notice: Notice, webhook: SecretStr, store: Store) -> str | None:
    """Post a notice unless it has been posted. Return why it could not be, without giving the URL away."""
    key = notice.key
    if not webhook or if_the_store_answers(recall, store, f"sent/{key}", key):
        return None
    body = {
        "event": notice.event,
        "model": store.name,
        "store": store.url,
        "version": notice.version,
        "text": f"otcp, model {store.name}: {notice.text}",
    }
    data = json.dumps(body).encode()
    # Kept first, since the run may be killed while the webhook is slow.
    if_the_store_answers(_keep, store, key, data)
    fault = _deliver(key, data, webhook, store)
    if fault:
        return f"The webhook did not take the {notice.event} notice: {fault}."
    return None


def send_unsent(webhook: SecretStr, store: Store) -> str | None:
    """Post the notices that earlier runs could not. Return why that failed, if it did."""
    if not webhook:
        return None
    for key, data in if_the_store_answers(_unsent, store) or []:
        fault = _deliver(key, data, webhook, store)
        if fault:
            return f"The webhook still does not take an earlier notice: {fault}."
    return None


def _deliver(key: str, data: bytes, webhook: SecretStr, store: Store) -> str | None:
    for pause in _PAUSES:
        time.sleep(pause)
        fault = _post(webhook, data)
        if fault is None:
            if_the_store_answers(_mark_sent, store, key)
            return None
    return fault


class _NoRedirects(HTTPRedirectHandler):
    """Makes a redirect an error. urllib would follow it with a GET, and lose the notice."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def _post(webhook: SecretStr, data: bytes) -> str | None:
    try:
        request = Request(webhook.get_secret_value(), data, {"Content-Type": "application/json"})
        build_opener(_NoRedirects).open(request, timeout=_WEBHOOK_SECONDS).close()
    except HTTPError as error:
        error.close()
        if 300 <= error.code < 400:
            return f"HTTP {error.code}. Set webhook to the address that it redirects to"
        return f"HTTP {error.code}"
    except (OSError, HTTPException, ValueError) as error:
        return type(getattr(error, "reason", error)).__name__
    return None


def _keep(store: Store, key: str, data: bytes) -> None:
    fs, folder = open_location(store.location("cache", "unsent"))
    write_atomically(fs, f"{folder}/{key}.json", data)


def _unsent(store: Store) -> list[tuple[str, bytes]]:
    fs, folder = open_location(store.location("cache", "unsent"))
    keys = [name.removesuffix(".json") for name in list_names(fs, folder) if name.endswith(".json")]
    bodies = read_files(fs, [f"{folder}/{key}.json" for key in keys])
    # A file is gone if another run has just sent it.
    return [(key, data) for key, data in zip(keys, bodies, strict=True) if data is not None]


def _mark_sent(store: Store, key: str) -> None:
    remember(store, f"sent/{key}", key, True)
    fs, folder = open_location(store.location("cache", "unsent"))
    delete_files(fs, [f"{folder}/{key}.json"])


def if_the_store_answers(action: Callable[..., Value], store: Store, *arguments: Any) -> Value | None:
    """Return `action(store, *arguments)`, or None if the store fails or hangs."""
    try:
        # Unlike an executor's, this pool's thread is not waited for when the process exits.
        with reaching(store.url), ThreadPool(1) as pool:
            return pool.apply_async(action, (store, *arguments)).get(_STORE_SECONDS)
    except (OtcpError, multiprocessing.TimeoutError):
        return None

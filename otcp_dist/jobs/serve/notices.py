"""Tell a webhook about alarms, refusals and failures, once each."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from pydantic import SecretStr

from otcp_dist.errors import OtcpError
from otcp_dist.runtime.session import Result
from otcp_dist.store.cache import key_of, recall, remember
from otcp_dist.store.journal import to_json
from otcp_dist.store.versions import Store

_PAUSES = (0, 1, 3)


@dataclass(frozen=True)
class Notice:
    event: str
    text: str
    version: str | None = None
    job: str | None = None

    @classmethod
    def of_result(cls, result: Result) -> list["Notice"]:
        drift = result if result.get("alarm") else result.get("drift")
        notices = [cls("alarm", drift["verdict"], drift["version"])] if drift else []
        if result.get("refused"):
            notices.append(
                cls("refused", f"{result['version']} was refused. {result['reason']}", result["version"])
            )
        return notices

    @property
    def key(self) -> str:
        """A version's alarm is told once; a failure that lasts, once a day."""
        return key_of(self.version or [self.text, datetime.now(UTC).date().isoformat()])


def send(notice: Notice, webhook: SecretStr, store: Store) -> str | None:
    """Post a notice unless it has been posted. Return why it could not be, without giving the URL away."""
    name = "-".join(filter(None, ["notice", notice.event, notice.job]))
    if not webhook:
        return None
    with suppress(OtcpError):  # The store's being down may be the very news.
        if recall(store, name, notice.key):
            return None
    body = {"event": notice.event, "model": store.name, "store": store.url, "version": notice.version}
    request = to_json(body | {"text": f"otcp, model {store.name}: {notice.text}"})
    for pause in _PAUSES:
        time.sleep(pause)
        if (fault := _post(webhook, request)) is None:
            with suppress(OtcpError):
                remember(store, name, notice.key, True)
            return None
    return f"The webhook did not take the {notice.event} notice: {fault}."


def _post(webhook: SecretStr, body: bytes) -> str | None:
    try:
        with urlopen(
            Request(webhook.get_secret_value(), body, {"Content-Type": "application/json"}), timeout=10
        ):
            return None
    except HTTPError as error:
        error.close()
        return f"HTTP {error.code}"
    except (OSError, HTTPException, ValueError) as error:
        return type(getattr(error, "reason", error)).__name__

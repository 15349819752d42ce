"""The Prefect server that `otcp serve` talks to: the configured one, or else its own on loopback."""

import logging
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import httpx
from prefect import get_client
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from otcp_dist.errors import InputError, OtcpError

_START_SECONDS = 300
"""A first start makes the database, which takes minutes on a busy machine."""
_CONFIGURED_SECONDS = 30
"""Long enough for a server that restarts together with `otcp serve`, and short enough to report a typo."""
_STOP_SECONDS = 20
_DURABLE_LEASES = {
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem"
}
"""Prefect ends a run whose lease on its slot is gone. On disk, leases outlast a restart of the server."""

_log = logging.getLogger("prefect.otcp")


@contextmanager
def connected(port: int) -> Iterator[str]:
    """Yield the address of a server that answers."""
    configured = get_current_settings().api.url
    if configured:
        _wait_for_answer(_CONFIGURED_SECONDS, has_stopped=lambda: False)
        yield str(httpx.URL(configured).copy_with(username=None, password=None))
        return
    with closing(_OwnServer(port)) as server, temporary_settings({PREFECT_API_URL: server.url}):
        _wait_for_answer(_START_SECONDS, server.has_stopped)
        server.keep_running()
        yield server.url


def answers() -> bool:
    with get_client(sync_client=True) as client:
        return client.api_healthcheck() is None


class _OwnServer:
    """A whole Prefect server, since the embedded one runs no schedules."""

    def __init__(self, port: int) -> None:
        _require_free(port)
        self.url = f"http://127.0.0.1:{port}/api"
        self._port = port
        self._process = self._start()
        self._closing = threading.Event()
        self._restarter = threading.Thread(target=self._restart_when_stopped, daemon=True)

    def has_stopped(self) -> bool:
        return self._process.poll() is not None

    def keep_running(self) -> None:
        self._restarter.start()

    def close(self) -> None:
        self._closing.set()
        if self._restarter.is_alive():
            self._restarter.join()
        self._process.terminate()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()

    def _restart_when_stopped(self) -> None:
        while not self._closing.wait(1):
            if self.has_stopped():
                _log.warning("The Prefect server has stopped. Starting it again.")
                self._process = self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "otcp_flows.tied", "prefect", "server", "start"]
        command += ["--host", "127.0.0.1", "--port", str(self._port)]
        environment = _DURABLE_LEASES | os.environ | {"PREFECT_API_URL": self.url}
        if "PREFECT_API_AUTH_STRING" in environment:
            environment.setdefault("PREFECT_SERVER_API_AUTH_STRING", environment["PREFECT_API_AUTH_STRING"])
        # In a session of its own, Ctrl-C leaves it up until the runs have recorded that they were stopped.
        return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, start_new_session=True)


def _require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port}: {error.strerror}. Pass another --port, or name a server in PREFECT_API_URL."
        ) from None


def _wait_for_answer(seconds: float, has_stopped: Callable[[], bool]) -> None:
    deadline = time.monotonic() + seconds
    while not answers():
        if has_stopped():
            raise OtcpError(
                "The Prefect server stopped as it started. Run `prefect server start` to see why."
            )
        if time.monotonic() > deadline:
            raise OtcpError("The Prefect server does not answer. Check it, and PREFECT_API_URL.")
        time.sleep(1)
    try:
        with get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except httpx.HTTPStatusError as error:
        raise InputError(
            f"The Prefect server answered {error.response.status_code}. Check PREFECT_API_AUTH_STRING."
        ) from None

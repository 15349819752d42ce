"""The Prefect server that `otcp serve` talks to: the configured one, or else its own on loopback."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from prefect import get_client
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from otcp_dist.errors import InputError, OtcpError

_START_SECONDS = 180


@contextmanager
def connected(port: int) -> Iterator[str]:
    """Yield the address of a server that answers."""
    if url := get_current_settings().api.url:
        _wait(None)
        yield str(httpx.URL(url).copy_with(username=None, password=None))
        return
    # Prefect's embedded server runs no schedules, so this is a whole one.
    url = f"http://127.0.0.1:{_free(port)}/api"
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {"PREFECT_API_URL": url}
    if secret := environment.get("PREFECT_API_AUTH_STRING"):
        environment.setdefault("PREFECT_SERVER_API_AUTH_STRING", secret)
    # In a session of its own, Ctrl-C leaves it up until the runs have recorded that they were stopped.
    server = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, start_new_session=True)
    try:
        with temporary_settings({PREFECT_API_URL: url}):
            _wait(server)
            yield url
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()


def _free(port: int) -> int:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port}: {error.strerror}. Pass another --port, or name a server in PREFECT_API_URL."
        ) from None
    return port


def _wait(server: subprocess.Popen[bytes] | None) -> None:
    deadline = time.monotonic() + _START_SECONDS
    with get_client(sync_client=True) as client:
        while client.api_healthcheck() is not None:
            if server and server.poll() is not None:
                raise OtcpError(
                    "The Prefect server stopped as it started. Run `prefect server start` to see why."
                )
            if server is None or time.monotonic() > deadline:
                raise OtcpError("The Prefect server does not answer. Check it, and PREFECT_API_URL.")
            time.sleep(0.2)
        try:
            client.read_flows(limit=1)
        except httpx.HTTPStatusError as error:
            raise InputError(
                f"The Prefect server answered {error.response.status_code}. Check PREFECT_API_AUTH_STRING."
            ) from None

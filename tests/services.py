"""Real services for tests: each is a process of its own on loopback, with telemetry off."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import httpx
import psutil
import pytest

QUIET = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def program(name: str) -> str:
    """Return the path of a program, or skip the test."""
    path = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    return path or pytest.skip(f"{name} is not on PATH; .ci/run installs it")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition: Callable, what: str, seconds: float = 300):
    """Return the first true value of the condition."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


def answers(url: str) -> bool:
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def running(command: list, log: Path, env: dict | None = None, cwd=None) -> Iterator[subprocess.Popen]:
    """Run a command for the length of the block, then kill it and what it started."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=output,
            env=os.environ | QUIET | (env or {}),
            cwd=cwd,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in [
                psutil.Process(process.pid),
                *psutil.Process(process.pid).children(recursive=True),
            ]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_for_service(process: subprocess.Popen, url: str, log: Path) -> None:
    wait_until(lambda: answers(url) or process.poll() is not None, url)
    assert process.poll() is None, log.read_text()


class MinioServer:
    """An S3 server that can be stopped, and started again with the same data and address."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.address = folder, f"127.0.0.1:{free_port()}"
        self.env = QUIET | {
            "AWS_ACCESS_KEY_ID": f"id{secrets.token_hex(8)}",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    @contextmanager
    def up(self) -> Iterator[subprocess.Popen]:
        command = [program("minio"), "server", self.folder / "data", "--address", self.address]
        command += ["--certs-dir", self.folder / "certs"]
        env = {
            "MINIO_ROOT_USER": self.env["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.env["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        with running(command, log := self.folder / "minio.log", env) as process:
            wait_for_service(process, f"http://{self.address}/minio/health/cluster", log)
            yield process

    def connect(self, monkeypatch: pytest.MonkeyPatch) -> "Bucket":
        """Point this process and its children at the server, and make a bucket."""
        import s3fs

        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()  # An instance keeps the endpoint it was made with.
        name = f"test-{uuid.uuid4().hex[:12]}"
        s3fs.S3FileSystem().mkdir(name)
        return Bucket(f"s3://{name}", self.env)


@dataclass(frozen=True)
class Bucket:
    url: str
    env: dict[str, str]


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory) -> Iterator[MinioServer]:
    server = MinioServer(tmp_path_factory.mktemp("minio"))
    with server.up():
        yield server


@pytest.fixture
def minio(minio_server, monkeypatch) -> Bucket:
    """An empty bucket, with the environment set to reach it."""
    return minio_server.connect(monkeypatch)


@pytest.fixture(params=["disk", "s3"])
def anywhere(request, tmp_path) -> str:
    """An empty location, once on a local disk and once on S3."""
    return (
        str(tmp_path / "place")
        if request.param == "disk"
        else request.getfixturevalue("minio").url + "/place"
    )


class Orchestrator:
    """What an operator sees and does in a Prefect server's UI. A deployment is named `flow/name`."""

    def __init__(self, url: str, auth: str | None = None) -> None:
        self.url, self.auth = url, auth and tuple(auth.split(":"))

    def request(self, path: str, body: dict | None = None) -> httpx.Response:
        method = "GET" if body is None else "POST"
        for _ in range(20):
            response = httpx.request(
                method, self.url + path, json=body, auth=self.auth, trust_env=False, timeout=60
            )
            if response.status_code != 503:  # How the server says that SQLite is busy.
                break
            time.sleep(0.5)
        return response

    def deployment(self, name: str) -> dict:
        path = f"/deployments/name/{name}"
        wait_until(lambda: answers(f"{self.url}/health") and self.request(path).is_success, name)
        return self.request(path).json()

    def start(self, name: str) -> dict:
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.request(path, {"state": {"type": "SCHEDULED"}}).raise_for_status().json()

    def run(self, name: str) -> str:
        """Start a run, and return the state that it ends in."""
        run = self.start(name)

        def end() -> str | None:
            time.sleep(0.4)
            state = self.request(f"/flow_runs/{run['id']}").json()["state_type"]
            return None if state in ("SCHEDULED", "PENDING", "RUNNING") else state

        return wait_until(end, f"a run of {name}")

    def states(self, name: str) -> list[str]:
        runs = self.request(
            "/flow_runs/filter", {"deployments": {"id": {"any_": [self.deployment(name)["id"]]}}}
        )
        return [run["state_type"] for run in runs.json()]

    def is_idle(self, name: str) -> bool:
        """Whether every run of a deployment without a schedule has ended."""
        time.sleep(0.4)
        return not {"SCHEDULED", "PENDING", "RUNNING"} & set(self.states(name))

    def everything(self) -> str:
        """Return the text that the server holds: parameters, states, logs and artifacts."""
        text = ""
        for kind in ("deployments", "flow_runs", "task_runs", "logs", "artifacts"):
            offset = 0
            while page := self.request(f"/{kind}/filter", {"offset": offset}).raise_for_status().json():
                text, offset = text + str(page), offset + len(page)
        return text


@contextmanager
def serving_prefect(home: Path) -> Iterator[str]:
    """Run a Prefect server, and yield its API URL."""
    port, log = free_port(), home / "server.log"
    command = [program("prefect"), "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"]
    url = f"http://127.0.0.1:{port}/api"
    with running(command, log, {"PREFECT_HOME": str(home), "PREFECT_API_URL": url}) as process:
        wait_for_service(process, f"{url}/health", log)
        yield url


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory) -> Iterator[str]:
    with serving_prefect(tmp_path_factory.mktemp("prefect")) as url:
        yield url


@pytest.fixture
def prefect_client(prefect_server):
    """Points this process's flows at the server."""
    import otcp_flows  # noqa: F401, isort: skip (before Prefect, so that its telemetry is off)
    from prefect import get_client
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: prefect_server}), get_client(sync_client=True) as client:
        yield client


@pytest.fixture
def webhook():
    """A server that keeps what it is sent in `.received`, after failing as often as `.failures` says.

    It fails with the status `.refusal`, and sends the caller to a page that answers any GET.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.failures -= 1
            if server.failures < 0:
                server.received.append(body)
                self.send_response(204)
            else:
                self.send_response(server.refusal)
                self.send_header("Location", "/elsewhere")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.failures, server.refusal = [], 0, 503
        server.url = f"http://127.0.0.1:{server.server_port}/hook/s3cr3t-token"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()

"""The compose file's services as plain processes: the same commands and variables, moved to loopback."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import DEVNULL, Popen, run

import pytest

from tests.services import free_port, running, wait_until

_PORTS = {"postgres": 5432, "prefect": 4200, "dask-scheduler": 8786}


class Stack(ExitStack):
    """Each process gets an empty home, working and temporary folder of its own."""

    def __init__(self, deploy: Path, services: dict, s3: dict[str, str]) -> None:
        super().__init__()
        self.deploy, self.services, self.s3 = deploy, services, s3
        self.ports = {name: free_port() for name in _PORTS}
        self.extra: dict[str, str] = {}

    def local(self, text: str) -> str:
        for name, port in _PORTS.items():
            text = text.replace(f"{name}:{port}", f"127.0.0.1:{self.ports[name]}")
            text = text.replace(f"0.0.0.0:{port}", f"127.0.0.1:{self.ports[name]}")
            text = str(self.ports[name]) if text == str(port) else text
        text = "127.0.0.1" if text in ("0.0.0.0", "postgres") else text
        return text.replace("/etc/otcp-tls", f"{self.deploy}/tls").replace("/etc/otcp", str(self.deploy))

    def environment(self, service: str) -> dict[str, str]:
        given = {name: self.local(value) for name, value in self.services[service]["environment"].items()}
        return given | self.s3 | self.extra

    def start(self, service: str, *more: str) -> Popen:
        program, *arguments = map(self.local, self.services[service]["command"])
        home = tempfile.mkdtemp(prefix=f"{service}-", dir=self.deploy.parent)
        env = self.environment(service) | {"HOME": home, "TMPDIR": home, "PREFECT_HOME": home}
        command = [Path(sys.executable).with_name(program), *arguments, *more]
        return self.enter_context(running(command, self.log(service), env, cwd=home))

    def log(self, service: str) -> Path:
        return self.deploy.parent / f"{service}.log"

    def start_dask(self, *workers: tuple[str, ...]) -> list[Popen]:
        """Start the scheduler, and a worker for each tuple of extra arguments."""
        self.start("dask-scheduler")
        started = [self.start("dask-worker", *more) for more in workers]
        joined = self.log("dask-worker").read_text
        wait_until(lambda: joined().count("Registered to") >= len(workers), "the workers")
        return started

    def start_postgres(self) -> None:
        self.enter_context(
            _postgres(self.ports["postgres"], self.environment("postgres"), self.log("postgres"))
        )


@contextmanager
def _postgres(port: int, env: dict[str, str], log: Path) -> Iterator[None]:
    """Do what the image does with its variables: make the user, and a database of the same name."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    programs = Path(found or pytest.skip("PostgreSQL is not installed; .ci/run installs it")).resolve().parent
    # PostgreSQL refuses to run as root, and no other user can enter pytest's folders.
    as_user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] * (os.geteuid() == 0)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(env["POSTGRES_PASSWORD"])
        if as_user:
            os.chown(folder, 65534, 65534)
        user = ["--username", env["POSTGRES_USER"]]
        initdb = [
            programs / "initdb",
            "data",
            *user,
            "--pwfile=password",
            "--auth=scram-sha-256",
            "-E",
            "UTF8",
        ]
        run([*as_user, *initdb, "--no-sync"], cwd=folder, check=True, stdout=DEVNULL)
        address = ["-h", "127.0.0.1", "-p", str(port)]
        with running(
            [*as_user, programs / "postgres", "-D", "data", "-k", "", *address], log, cwd=folder
        ) as server:
            create = [programs / "createdb", *address, *user, env["POSTGRES_USER"]]
            password = {"PGPASSWORD": env["POSTGRES_PASSWORD"]}
            wait_until(lambda: run(create, env=password, stderr=DEVNULL).returncode == 0, "PostgreSQL", 60)
            yield
            server.send_signal(2)  # A fast shutdown, which frees its shared memory.
            server.wait(30)

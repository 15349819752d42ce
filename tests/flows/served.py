"""`otcp serve` as an operator runs it, with the Prefect server that it starts for itself."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.services import Orchestrator, answers, free_port, is_alive, running, wait_for_service, wait_until


class Served(ExitStack):
    """One job file, port and Prefect database, over any number of starts."""

    def __init__(self, config: str) -> None:
        super().__init__()
        self.config, self.port = config, free_port()
        self.log = Path(config).with_name("serve.log")
        self.prefect = Orchestrator(f"http://127.0.0.1:{self.port}/api")

    def start(self) -> None:
        assert "PREFECT_API_URL" not in os.environ
        command = [sys.executable, "-m", "otcp_dist", "serve", self.config, "--port", self.port]
        env = {"PREFECT_HOME": str(self.log.with_name("prefect")), "PREFECT_RUNNER_POLL_FREQUENCY": "2"}
        self.process = self.enter_context(running(command, self.log, env))
        wait_for_service(self.process, f"{self.prefect.url}/health", self.log)

    def descendants(self) -> list[psutil.Process]:
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill_server(self) -> None:
        [server] = [each for each in self.descendants() if is_alive(each) and "--port" in each.cmdline()]
        server.kill()

    def kill(self) -> None:
        """Give `otcp serve` alone a `kill -9`, and see that nothing it started is left."""
        started = self.descendants()
        self.process.kill()
        self._wait_for_the_end_of(started)

    def stop(self) -> None:
        started = self.descendants()
        self.process.terminate()
        assert self.process.wait(120) == 0, self.log.read_text()
        self._wait_for_the_end_of(started)

    def _wait_for_the_end_of(self, started: list[psutil.Process]) -> None:
        wait_until(lambda: not any(map(is_alive, started)), "its processes to end", 60)
        assert not answers(f"{self.prefect.url}/health")

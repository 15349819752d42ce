"""Processes that leave nothing behind, even when the one that started them gets `kill -9`."""

import os
import threading
import time
from contextlib import suppress

import psutil

SERVE_PID = "OTCP_SERVE_PID"
"""The variable in which `otcp serve` gives its process id to all that it starts."""

_POLL_SECONDS = 0.25
"""Far less than `otcp serve` takes to start, so that a new one never meets what the old one left."""


def kill_tree(pid: int) -> None:
    """Kill a process and all that it has started."""
    with suppress(psutil.NoSuchProcess):
        top = psutil.Process(pid)
        for process in [*top.children(recursive=True), top]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def end_with(pid: int) -> None:
    """From now on, kill this process and all that it has started as soon as another process is gone."""

    def wait_and_kill() -> None:
        with suppress(psutil.NoSuchProcess):
            other = psutil.Process(pid)
            while other.is_running() and other.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_POLL_SECONDS)
        kill_tree(os.getpid())

    threading.Thread(target=wait_and_kill, daemon=True).start()


def end_with_serve() -> None:
    """Do not outlive the `otcp serve` that started this process."""
    end_with(int(os.environ[SERVE_PID]))

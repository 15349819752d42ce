"""Run a job in a process of its own, so that a time-out can end it.

Python cannot stop a thread, so a task that hangs can be ended only with its process. The job's process
reports its stages through a pipe, and the caller's watcher sees them as if they ran in the caller.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import IO, Any, TypeVar, cast

from otcp_dist.errors import OtcpError
from otcp_dist.runtime.allocator import reuse_freed_memory
from otcp_dist.runtime.session import Result, Watcher, run_job
from otcp_dist.settings.base import Job
from otcp_dist.settings.catalog import CATALOG
from otcp_flows.processes import end_with, kill_tree

Value = TypeVar("Value")


class TimedOut(OtcpError):
    """A job ran for longer than it may, and was killed."""


@dataclass(frozen=True)
class Started:
    """A stage has begun. Stages may lie inside one another."""

    stage: str


@dataclass(frozen=True)
class Ended:
    """The innermost open stage has ended, or the job itself if none is open."""

    result: Any = None
    error: Exception | None = None


def run_in_process(command: str, job: Job, watcher: Watcher, hours: float) -> Result:
    """Return the job's result or raise its error, as `run_job` does. After so many hours, kill it."""
    # A job that is killed cannot delete its temporary files, so it gets a folder for them.
    with TemporaryDirectory(prefix="otcp-", ignore_cleanup_errors=True) as folder, _start(folder) as process:
        child = _JobProcess(process, watcher, hours)
        timer = threading.Timer(hours * 3600, child.time_out)
        timer.start()
        try:
            return child.run(command, job)
        finally:
            timer.cancel()
            child.kill()


def _start(temporary_folder: str) -> subprocess.Popen[bytes]:
    # Not multiprocessing, which would run the caller's main script again.
    command = [sys.executable, "-c", f"from {__name__} import main; main()"]
    # With the caller's import path, so that the job finds the same package and the same models.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": temporary_folder}
    # In a session of its own, Ctrl-C reaches the caller alone, which records the stop and kills the job.
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
    )


class _JobProcess:
    """The caller's end of the pipes."""

    def __init__(self, process: subprocess.Popen[bytes], watcher: Watcher, hours: float) -> None:
        self._process, self._watcher, self._hours = process, watcher, hours
        self._timed_out = False
        self._requests = cast(IO[bytes], process.stdin)
        self._reports = cast(IO[bytes], process.stdout)

    def run(self, command: str, job: Job) -> Result:
        _write(self._requests, (os.getpid(), command, job))
        result: Result = self._follow()
        return result

    def time_out(self) -> None:
        self._timed_out = True
        self.kill()

    def kill(self) -> None:
        if self._process.poll() is None:
            kill_tree(self._process.pid)

    def _follow(self) -> Any:
        """Show the watcher each stage inside the open one, until that one ends."""
        report = self._read()
        while isinstance(report, Started):
            # The job may carry on after a stage's error. If it does not, it reports the error again.
            with suppress(Exception):
                self._watcher.stage(report.stage, self._follow)
            report = self._read()
        if report.error:
            raise report.error
        return report.result

    def _read(self) -> Started | Ended:
        with suppress(EOFError, pickle.UnpicklingError):
            report: Started | Ended = pickle.load(self._reports)
            return report
        if self._timed_out:
            raise TimedOut(
                f"It was stopped after {self._hours:g} hours. "
                "Check the cluster and the storage, or raise timeout_hours."
            )
        raise OtcpError(
            f"Its process ended with status {self._process.wait()}. Check the log, and the free memory."
        )


def main() -> None:
    """Be the job's process."""
    # Whatever a user's model prints must not be taken for a report.
    reports = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    caller, command, job = pickle.load(sys.stdin.buffer)
    end_with(caller)
    reuse_freed_memory()
    try:
        report = Ended(result=run_job(CATALOG[command], job, _Reporter(reports)))
    except Exception as error:
        report = Ended(error=_portable(error))
    sys.stdout.flush()
    _write(reports, report)


class _Reporter(Watcher):
    def __init__(self, reports: IO[bytes]) -> None:
        self._reports = reports

    def stage(self, name: str, work: Callable[[], Value]) -> Value:
        _write(self._reports, Started(name))
        try:
            value = work()
        except Exception as error:
            _write(self._reports, Ended(error=_portable(error)))
            raise
        _write(self._reports, Ended())
        return value


def _portable(error: Exception) -> Exception:
    """Return an error that can be pickled. Ours can, as they come from Dask's workers in the same way."""
    if isinstance(error, OtcpError):
        return error
    plain = RuntimeError(f"{type(error).__name__}: {error}")
    plain.add_note("".join(traceback.format_exception(error)))
    return plain


def _write(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()

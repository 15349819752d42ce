"""A publisher in a process of its own, which races others or meets a fault: `publisher MODE STORE ...`."""

import itertools
import os
import resource
import signal
import sys

import zarr  # noqa: F401 (imported before any fork or race)

from otcp_dist.errors import OtcpError
from otcp_dist.store.versions import Store
from tests.store.samples import publish

_STEPS = {"open", "os.mkdir", "os.rename", "os.link", "os.remove"}


def at_step(step: int, url: str, fault) -> None:
    """Call `fault` just before the step-th system call on the store, or request to it."""
    steps = itertools.count()

    def count() -> None:
        if next(steps) == step:
            fault()

    if url.startswith("s3://"):
        from aiobotocore.httpsession import AIOHTTPSession

        send = AIOHTTPSession.send
        AIOHTTPSession.send = lambda *args: (count(), send(*args))[1]
    else:
        sys.addaudithook(lambda event, args: count() if event in _STEPS and url in str(args[0]) else None)


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def run_out_of_space() -> None:
    # From here on the kernel refuses to let any file of this process grow past ten bytes.
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))


def fault_each_step(url: str, fault) -> None:
    """For each step read from stdin, publish in a child that meets the fault there; print how it ended."""
    if url.startswith("s3://"):
        import s3fs  # noqa: F401
    for line in sys.stdin:
        if not (child := os.fork()):
            at_step(int(line), url, fault)
            try:
                publish(Store(url), mark=int(line) + 1)
            except OtcpError as error:
                os._exit(10 + error.exit_code)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def race(url: str, racer: int, times: int) -> None:
    store = Store(url)
    store.current()
    print("ready", flush=True)
    sys.stdin.readline()
    for mark in range(racer * times, (racer + 1) * times):
        print(publish(store, mark), mark)


if __name__ == "__main__":
    mode, url, *numbers = sys.argv[1:]
    if mode == "race":
        race(url, *map(int, numbers))
    else:
        fault_each_step(url, {"kill": die, "fill": run_out_of_space}[mode])

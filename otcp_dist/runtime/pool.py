"""Where tasks run: Dask's threads, a local Dask cluster, or any other. All run the same graphs."""

import itertools
import logging
import operator
import tempfile
import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cached_property, partial, reduce
from typing import Any, TypeVar

from otcp_dist.conformal.batches import cores
from otcp_dist.errors import InputError, OtcpError
from otcp_dist.files import absolute, delete_folder, open_location, reaching, without_credentials
from otcp_dist.runtime import allocator

Item = TypeVar("Item")
Value = TypeVar("Value")

_FAN_IN = 8


class Pool:
    """Functions and items must pickle. A task may run twice, so it loads by address and keeps no state."""

    def __init__(
        self,
        workers: int | None = None,
        scheduler: str | None = None,
        on_progress: Callable[[int, int], None] = lambda done, total: None,
        scratch: str | None = None,
    ) -> None:
        self.workers, self.scheduler, self._on_progress = workers, scheduler, on_progress
        self._scratch = scratch
        self._scratch_folders: list[str] = []
        self._cleanup = ExitStack()

    def close(self) -> None:
        self._cleanup.close()
        # Only now, since a task that outlives a failed one may write to them until the workers stop.
        for folder in self._scratch_folders:
            with suppress(OtcpError), reaching(folder):  # The job's own result or error matters more.
                delete_folder(*open_location(folder))

    def scratch(self) -> str:
        """Return a new folder that every worker can reach, and that `close` removes."""
        if self._scratch is not None:
            folder = f"{absolute(self._scratch).rstrip('/')}/_otcp_scratch_{uuid.uuid4().hex}"
        elif self.scheduler is None:
            folder = tempfile.mkdtemp(prefix="otcp-")
        else:
            raise InputError(
                "This job needs temporary files. Pass --scratch with a folder or a bucket that all of the "
                "cluster's workers reach."
            )
        self._scratch_folders.append(folder)
        return folder

    @property
    def address(self) -> str:
        """The cluster's, for other jobs to share. A local one is started if need be."""
        return str(self._client.scheduler.address)

    def map(self, function: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
        items = list(items)
        if self._runs_here(items):
            return [function(item) for item in items]
        return list(self._compute(self._tasks(function, items), items))

    def fold(
        self,
        function: Callable[[Item], Value],
        items: Iterable[Item],
        merge: Callable[[Value, Value], Value] = operator.add,
    ) -> Value:
        """Merge the results of one or more items in order, as a tree, so that few are in memory at once."""
        items = list(items)
        if self._runs_here(items):
            return reduce(merge, map(function, items))
        import dask

        tasks, merge_all = self._tasks(function, items), dask.delayed(_Opaque(merge).over, traverse=False)
        while len(tasks) > 1:
            tasks = [merge_all(*tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)]
        merged: Value = self._compute(tasks, items)[0]
        return merged

    def _runs_here(self, items: Sequence[Any]) -> bool:
        if not items:
            return True
        return len(items) == 1 and not (self.workers or self.scheduler or _holds_dask(items[0]))

    def _compute(self, tasks: list[Any], items: Sequence[Any]) -> Sequence[Any]:
        import dask

        compute: Callable[..., Sequence[Any]] = partial(
            dask.compute, *tasks, optimize_graph=False, traverse=False
        )
        if self.workers or self.scheduler:
            return self._on_cluster(compute)
        if _holds_dask(items[0]):
            return compute()  # The caller's own Dask settings apply: the partitions may live on a cluster.
        try:
            return compute(scheduler="threads", pool=self._threads)
        except Exception:
            # Tasks that are still running would write files after the job has cleared them away.
            self._threads.shutdown(cancel_futures=True)
            del self._threads
            raise

    def _on_cluster(self, compute: Callable[..., Sequence[Any]]) -> Sequence[Any]:
        from distributed import KilledWorker

        try:
            return compute(scheduler=self._client)
        except KilledWorker as error:
            raise OtcpError(
                f"A task's worker died at each try, the last time at {error.last_worker.address}. "
                "Give the workers more memory, or see their logs, and run the job again."
            ) from None

    def _tasks(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        import dask

        if not (self.workers or self.scheduler or _holds_dask(items[0])):
            function = self._reporting(function, len(items))
        # As one node of the graph, the function and all that it holds reach each worker once.
        shared, call = dask.delayed(_Opaque(function), traverse=False), dask.delayed(_call)
        return [call(shared, item if _holds_dask(item) else _Opaque(item)) for item in items]

    def _reporting(self, function: Callable[[Item], Value], total: int) -> Callable[[Item], Value]:
        done = itertools.count(1)

        def call_and_report(item: Item) -> Value:
            value = function(item)
            self._on_progress(next(done), total)
            return value

        return call_and_report

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return self._cleanup.enter_context(ThreadPoolExecutor(cores()))

    @cached_property
    def _client(self) -> Any:
        import dask
        from distributed import Client, LocalCluster

        if self.scheduler is None:
            # Dask's profiler wakes a hundred times a second, and nobody can see its findings here.
            self._cleanup.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))
            # The scheduler serves HTTP even with no dashboard, and on every interface unless told otherwise.
            cluster = LocalCluster(
                n_workers=self.workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                preload=[allocator.__name__],
                silence_logs=logging.CRITICAL,
            )
            return self._cleanup.enter_context(
                Client(self._cleanup.enter_context(cluster), set_as_default=False)
            )
        try:
            client = Client(without_credentials(self.scheduler), set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise OtcpError(
                f"No Dask scheduler answers at {self.scheduler}: {error}. Check --scheduler."
            ) from None
        self._cleanup.callback(client.close)
        try:
            client.wait_for_workers(1, timeout=600)
        except TimeoutError:
            raise OtcpError(
                f"The Dask cluster at {self.scheduler} has had no worker for ten minutes."
            ) from None
        return client


class _Opaque:
    """Keeps Dask from searching a value for tasks, or taking it for one."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def over(self, *results: Any) -> Any:
        return reduce(self.value, results)


def _call(function: _Opaque, item: Any) -> Any:
    return function.value(item.value if isinstance(item, _Opaque) else item)


def _holds_dask(item: Any) -> bool:
    """Whether this is a partition of a Dask DataFrame, whose own graph must join ours."""
    return any(hasattr(piece, "frame") for piece in getattr(item, "pieces", ()))

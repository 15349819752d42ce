"""One run of a job: its pool, and whoever watches its stages."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pkgutil import resolve_name
from typing import Any, ParamSpec, TypeAlias, TypeVar

from otcp_dist.conformal.batches import one_blas_thread
from otcp_dist.files import reaching
from otcp_dist.runtime.pool import Pool
from otcp_dist.settings.base import Job
from otcp_dist.settings.catalog import Entry

Result: TypeAlias = dict[str, Any]
"""Plain JSON types."""
Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


class Watcher:
    """Runs each stage. The CLI's shows progress, and a flow's makes each stage a Prefect task."""

    def stage(self, name: str, work: Callable[[], Value]) -> Value:
        return work()

    def progress(self, done: int, total: int) -> None:
        """Hear how many of the running stage's tasks have finished."""


@dataclass(frozen=True)
class Session:
    pool: Pool = field(default_factory=Pool)
    watcher: Watcher = field(default_factory=Watcher)

    def stage(
        self,
        name: str,
        function: Callable[Arguments, Value],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Value:
        return self.watcher.stage(name, partial(function, *args, **kwargs))

    def map(self, function: Callable[[Any], Value], items: Iterable[Any]) -> list[Value]:
        return self.pool.map(function, items)


@contextmanager
def open_session(job: Job, watcher: Watcher | None = None) -> Iterator[Session]:
    watcher = watcher or Watcher()
    # A cluster's workers need not see this machine's temporary folder, but they do reach the store.
    scratch = job.scratch or (getattr(job, "store", None) if job.scheduler else None)
    pool = Pool(job.workers, job.scheduler, watcher.progress, scratch)
    with one_blas_thread(), closing(pool):
        yield Session(pool, watcher)


def run_job(entry: Entry, job: Job, watcher: Watcher | None = None) -> Result:
    with reaching(f"The {entry.name} job"), open_session(job, watcher) as session:
        result: Result = resolve_name(entry.run)(job, session)
        return result

"""Show a job's stages on standard error, if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from otcp_dist.runtime.session import Watcher

Value = TypeVar("Value")


class _Bars(Watcher):
    def __init__(self, bars: Any) -> None:
        self._bars = bars
        self._running: list[Any] = []

    def stage(self, name: str, work: Callable[[], Value]) -> Value:
        self._running.append(self._bars.add_task(name, total=None))
        try:
            return work()
        finally:
            self._bars.remove_task(self._running.pop())

    def progress(self, done: int, total: int) -> None:
        if self._running:
            self._bars.update(self._running[-1], completed=done, total=total)


@contextmanager
def watching() -> Iterator[Watcher]:
    if not sys.stderr.isatty():
        yield Watcher()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        yield _Bars(bars)

"""Each job as a flow: one task for each stage, and a summary artifact.

A flow takes one parameter, `settings`: a dictionary with the keys of a job file.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from prefect import Flow, flow, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from otcp_dist.presentation import sections, text
from otcp_dist.runtime.session import Result, Watcher, run_job
from otcp_dist.settings.base import Job
from otcp_dist.settings.catalog import CATALOG, Entry
from otcp_flows.charts import publish_chart

Value = TypeVar("Value")


class Tasks(Watcher):
    """Runs each stage as a Prefect task."""

    def stage(self, name: str, work: Callable[[], Value]) -> Value:
        # With no arguments, there are no arrays for Prefect to search, hash or store.
        @task(name=name, cache_policy=NO_CACHE, persist_result=False)
        def stage() -> Value:
            return work()

        return stage()


@cache
def flow_of(name: str) -> Flow[[dict[str, Any]], Result]:
    entry = CATALOG[name]

    @flow(name=f"otcp-{name}", description=entry.summary, persist_result=False)
    def job_flow(settings: dict[str, Any]) -> Result:
        job = entry.settings.parse(settings)
        result = run_job(entry, job, Tasks())
        publish_summary(name, getattr(job, "name", "default"), result)
        return result

    return job_flow


def run_tracked(entry: Entry, job: Job) -> Result:
    return flow_of(entry.name)(job.model_dump(mode="json", exclude_unset=True))


def publish_summary(job: str, model: str, result: Result) -> None:
    lines = [f"# {job}"]
    for title, headings, rows in sections(result):
        headings = headings or ["", ""]
        lines += ["", f"## {_plain(title)}" * bool(title), "", _row(headings), "|---" * len(headings) + "|"]
        lines += map(_row, rows)
    lines += [f"\n{_plain(text(note))}" for note in result.get("notes", ())]
    key = re.sub(r"[^a-z0-9]+", "-", f"otcp-{job}-{model}".lower())
    create_markdown_artifact("\n".join(lines), key=key)
    publish_chart(key, result)


def _row(cells: list[str]) -> str:
    return "| " + " | ".join(map(_plain, cells)) + " |"


def _plain(words: str) -> str:
    """Keep users' names from being read as Markdown or HTML."""
    return re.sub(r"[\\`*_\[\]<>|&#!~]", lambda found: f"&#{ord(found[0])};", words)


def __getattr__(name: str) -> Any:
    """Give deployments an entry point for each job, such as `otcp_flows.jobs.calibrate`."""
    if name not in CATALOG:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return flow_of(name)

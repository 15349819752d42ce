"""What `score` counts as it writes. Each part keeps its totals as JSON, so that a resumed run has them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from otcp_dist.conformal.base import Assessment
from otcp_dist.conformal.thresholds.groups import OTHER
from otcp_dist.monitoring.coverage import Coverage
from otcp_dist.runtime.session import Result
from otcp_dist.tasks.base import Task
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows

Totals = dict[str, Any]


def totals_of(rows: Rows[Any], layout: Layout, assessment: Assessment[Any], written: int) -> Totals:
    totals = asdict(Coverage.of(assessment, rows.known)) | {"written": written, "skipped": rows.skipped}
    groups = assessment.predictor.groups.names
    if layout.group and groups[-1] == OTHER:
        totals["other"] = int(np.count_nonzero(assessment.group == len(groups) - 1))
    return totals | {name: each.sum().item() for name, each in layout.task.sums(assessment).items()}


def added(parts: Iterable[Totals]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for part in parts:
        totals.update(part)
    return totals


def summary(parts: Iterable[Totals], task: Task[Any]) -> Result:
    totals = added(parts)
    coverage = Coverage(**{each.name: totals[each.name] for each in fields(Coverage)})
    notes = []
    if totals["other"]:
        notes.append(f'{totals["other"]:,} rows of thin or unseen groups took the threshold of "{OTHER}".')
    counts = {"rows": totals["written"]} | {task.cases_are: coverage.rows}
    counts |= {"pending": coverage.pending, "skipped": totals["skipped"]}
    own = task.figures({name: np.array(total) for name, total in totals.items()})
    return counts | coverage.figures() | own | {"notes": notes}

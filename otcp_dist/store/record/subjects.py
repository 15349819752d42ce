"""What the record keeps of each version, so that its windows can be read after it has been pruned."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from otcp_dist.arrays import Ints
from otcp_dist.conformal.base import Predictor
from otcp_dist.monitoring.cells import Subject
from otcp_dist.monitoring.controller import threshold_curve
from otcp_dist.store import codec
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.journal import to_json
from otcp_dist.store.record.folder import Folder

WATCHED_GROUPS = 256
"""The largest groups get an alarm each. The others count in the overall alarm only."""


def watched_groups(predictor: Predictor[Any]) -> Ints:
    rows = predictor.order_statistics.rows
    return np.argsort(-rows, kind="stable")[: WATCHED_GROUPS if len(rows) > 1 else 0]


def subject_of(calibration: Calibration) -> Subject:
    predictor = calibration.predictor
    rows, group_rows = predictor.threshold_rows, predictor.order_statistics.rows
    return Subject(
        names=tuple(predictor.names),
        predicted=bool(calibration.layout.predictions),
        confidence=predictor.confidence,
        dimension=predictor.dimension,
        threshold_rows=rows,
        block_rows=rows / (calibration.facts.blocks_threshold or rows),
        ceiling=predictor.max_confidence,
        curve=tuple(threshold_curve(predictor)),
        groups={predictor.groups.names[code]: int(group_rows[code]) for code in watched_groups(predictor)},
        profile=calibration.details.profile,
    )


def read_subjects(folder: Folder, versions: Iterable[str]) -> dict[str, Subject]:
    names = {version: _name(version) for version in versions}
    files = folder.read(list(names.values()))
    return {
        version: folder.decode(name, data, "subject")
        for (version, name), data in zip(names.items(), files, strict=True)
    }


def keep_subjects(folder: Folder, subjects: Mapping[str, Subject]) -> None:
    """Store those that are not there yet."""
    found = folder.find([_name(version) for version in subjects])
    for (version, subject), data in zip(subjects.items(), found, strict=True):
        if data is None:
            folder.replace(_name(version), to_json(codec.encode(subject, "subject")))


def _name(version: str) -> str:
    return f"subjects/{version}.json"

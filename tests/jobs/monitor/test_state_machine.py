"""However rows are delivered, the history equals that of a plain dictionary."""

import os
import shutil
import tempfile
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import otcp_dist
from otcp_dist.jobs.monitor import assessing, drafts, recording, shares, spill
from otcp_dist.monitoring.watch import Watch
from otcp_dist.store.history import History
from otcp_dist.store.record import pages, runs
from otcp_dist.store.record.head import Head
from otcp_dist.store.versions import Store
from tests.helpers import write
from tests.streams import DAY, START

# Version 1 covers errors up to 1 and version 2 up to 10, at 0.9. At 0.5 they cover a tenth of that.
REACH = {("v1", 0.9): 1, ("v1", 0.5): 0.1, ("v2", 0.9): 10, ("v2", 0.5): 1}
ERRORS = st.sampled_from([None, 0.0, 0.5, 5.0, 50.0])
ROWS = st.lists(st.tuples(st.integers(0, 8), st.integers(0, 4), ERRORS), min_size=1, max_size=12)
"""Each is a day, an id, and an error or a gap. An id comes again on other days."""
FILES = st.lists(ROWS, min_size=1, max_size=3)


class Killed(BaseException):
    pass


def table_of(rows):
    days, ids, errors = zip(*rows, strict=True)
    times = START + np.array(days) * DAY
    return pa.table(
        {"id": ids, "time": times, "y_a": pa.array(errors, pa.float64()), "pred_a": [0.0] * len(ids)}
    )


@contextmanager
def killed_after(changes):
    """Let this many files be created or deleted. After that none can be, so nothing is cleared up."""
    left = [changes]

    def counted(function):
        def call(*args, **kwargs):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return function(*args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("fsync", "link", "replace", "unlink", "remove"):
            patch.setattr(os, name, counted(getattr(os, name)))
        yield


class Deliveries(RuleBasedStateMachine):
    def __init__(self, calibrated):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir=calibrated.parent))
        self.store = shutil.copytree(calibrated, self.folder / "store")
        self.current, self.written = "v2", 0
        self.rows = {}
        """For each day and id: who served it, whether `score` said so, and its latest error."""

    def files(self, files):
        """Write them so that the newest has the first name."""
        self.written += 1
        for age, rows in enumerate(files):
            path = write(table_of(rows), self.folder / f"in-{self.written}" / f"{9 - age}.parquet")
            os.utime(path, (age, age))
        return path.parent

    def told(self, files, serving=None):
        """Return the dictionary as it is after these files."""
        result = dict(self.rows)
        latest = {}
        for day, id, error in (row for rows in files for row in rows):
            latest[day, id] = latest.get((day, id)) if error is None else error
        for key, error in latest.items():
            own, scored, earlier = result.get(key, ((self.current, 0.9), False, None))
            if serving and not scored and (error is not None or earlier is None):
                own, scored = serving, True
            result[key] = (own, scored or serving == own, earlier if error is None else error)
        return result

    @rule(files=FILES, in_time_order=st.booleans())
    def deliver(self, files, in_time_order):
        if in_time_order:
            files = [sorted(rows, key=lambda row: row[0]) for rows in files]
        result = otcp_dist.monitor(self.files(files), self.store)
        known_before = sum(error is not None for _, _, error in self.rows.values())
        self.rows = self.told(files)
        assert result["rows"] - result["rows_new"] == known_before

    @rule(
        rows=ROWS.filter(lambda rows: any(error is not None for *_, error in rows)),
        level=st.sampled_from([0.5, 0.9]),
    )
    def score_and_label_late(self, rows, level):
        self.written += 1
        table, out = table_of(rows), self.folder / f"out-{self.written}"
        otcp_dist.score(table.drop_columns("y_a"), self.store, out, confidence=level)
        otcp_dist.monitor(out, self.store, labels=table.drop_columns("pred_a"))
        self.rows = self.told([rows], (self.current, level))

    @rule(rows=ROWS)
    def replace(self, rows):
        otcp_dist.monitor(table_of(rows), self.store, replace=True, version=self.current)
        days = {day for day, _, _ in rows}
        self.rows = {key: value for key, value in self.rows.items() if key[0] not in days}
        self.rows = self.told([rows])

    @rule()
    def change_version(self):
        self.current = "v1" if self.current == "v2" else "v2"
        otcp_dist.promote(self.current, self.store)

    @rule(rows=ROWS, changes=st.integers(0, 30))
    def kill(self, rows, changes):
        heads = Head.read(Store(self.store))[0]
        with killed_after(changes):
            otcp_dist.monitor(table_of(rows), self.store)
        if Head.read(Store(self.store))[0] > heads:
            self.rows = self.told([rows])

    @rule(slow=ROWS, quick=ROWS, step=st.sampled_from(["_merge", "_commit"]))
    def run_two_at_once(self, slow, quick, step):
        """The quick run goes from start to end while the slow one is about to take a step."""
        original = getattr(recording._Recording, step)
        with pytest.MonkeyPatch.context() as patch:

            def overtaken(*args):
                patch.undo()
                otcp_dist.monitor(table_of(quick), self.store)
                return original(*args)

            patch.setattr(recording._Recording, step, overtaken)
            otcp_dist.monitor(table_of(slow), self.store)
        for rows in (quick, slow):
            self.rows = self.told([rows])
        otcp_dist.monitor(table_of(slow), self.store)  # A run that changed nothing counts as the earlier.

    @invariant()
    def equals_the_dictionary(self):
        expected = defaultdict(lambda: [0, 0, 0, 0])
        for (day, _), ((version, level), _, error) in self.rows.items():
            totals = expected[day, version, level]
            totals[error is None] += 1
            totals[2] += error is not None and error <= REACH[version, level]
            totals[3] += error is not None and error <= REACH[version, 0.9]
        history = History.open(Store(self.store))
        cells, first = history.cells(), history.windows.index(int(START.astype(int)))
        found = {
            (c.window - first, c.version, c.confidence): [c.rows, c.pending, c.covered, c.member]
            for c in cells
        }
        assert found == expected

        # Resumed from checkpoints, the alarm and the controller are as if they had run from the start.
        watch, subjects = Watch(), history.subjects(cells)
        assert [watch.observe(c, subjects[c.version]).evidence for c in cells] == [c.evidence for c in cells]
        assert watch.standing == history.standing

    def teardown(self):
        """Once the killed runs count as abandoned, nothing of them is left, and nothing else is lost."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(runs, "_ABANDONED_AFTER", -1)
            runs.sweep(Store(self.store))
        history = History.open(Store(self.store))
        parts = history.tail(history.extent.start).parts
        left = {f"data/{path.name}" for path in self.store.glob("default/record/data/[0-9]*")}
        assert left == history.index.files() | {part.name for part in parts}
        assert not list(self.store.glob("default/record/scratch/*/*"))


def run_machine(tmp_path, monkeypatch, examples):
    for reach in (1, 10):
        errors = np.resize([0.1, -0.1] * 7 + [1, -1] * 3, 2000) * reach * np.linspace(0.99, 1.01, 2000)
        data = {"y_a": errors * 1.02, "pred_a": 0 * errors}
        otcp_dist.calibrate(data, tmp_path / "calibrated", method="box", adapt="off")
    # So small that a few rows are spilled, packed, sharded and paged as millions would be.
    monkeypatch.setattr(drafts, "PACKED_ROWS", 4)
    monkeypatch.setattr(assessing, "LEAST_ROWS", 1)
    monkeypatch.setattr(shares, "TASK_ROWS", 4)
    for name, value in {"_BLOCK_ROWS": 3, "_HELD_BYTES": 3000}.items():
        monkeypatch.setattr(spill, name, value)
    for name, value in {"_PAGE_WINDOWS": 3, "_LAST_PAGE_WINDOWS": 1, "_LAST_PAGE_MOST": 2}.items():
        monkeypatch.setattr(pages, name, value)
    chosen = settings(
        max_examples=examples,
        stateful_step_count=12,
        derandomize=True,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Deliveries(tmp_path / "calibrated"), settings=chosen)


def test_the_history_equals_a_dictionary(tmp_path, monkeypatch):
    run_machine(tmp_path, monkeypatch, examples=4)


@pytest.mark.slow
def test_the_history_equals_a_dictionary_in_many_more_runs(tmp_path, monkeypatch):
    run_machine(tmp_path, monkeypatch, examples=20)
